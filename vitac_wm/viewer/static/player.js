// Plays rows of streams in step, above their plots. Review and reports differ only in their rows.
import { badge, h } from "./dom.js";
import { Plot } from "./plot.js";
import { TileGrid } from "./tiles.js";

const SPEEDS = [1, 2, 4, 0.25, 0.5];

export class Player {
  /**
   * A row is {title, imagined, badge, note, steps, boxes: by role, frame(step)}. A frame resolves
   * to {picture, missing: roles, reason}, and its picture holds each role in that role's box.
   */
  constructor(rows, rateHz, ...controls) {
    Object.assign(this, { rows, rateHz, step: 0, speed: 1, plots: new Map() });
    this.steps = Math.max(1, ...rows.map((row) => row.steps));
    const sizes = {};
    for (const [role, box] of rows.flatMap((row) => Object.entries(row.boxes))) {
      sizes[role] ??= box.slice(2);
    }
    const grid = new TileGrid(sizes);
    this.views = rows.map((row) => grid.addRow(row.title, row));
    rows.forEach((row, index) => {
      this.views[index].say(row.badge && badge(row.badge.text, row.badge.tone), row.note);
    });
    this.playButton = h("button.play", { ariaLabel: "Play", onclick: () => this.toggle() });
    this.slider = h("input", { type: "range", ariaLabel: "Step", max: this.steps - 1, value: 0 });
    this.slider.oninput = () => this.scrub(this.slider.valueAsNumber);
    this.clock = h("output.clock");
    this.speedButton = h("button.speed", { title: "Speed", onclick: () => this.#nextSpeed() }, "1×");
    this.plotArea = h(".plots");
    const transport = [this.playButton, this.slider, this.clock, this.speedButton, ...controls];
    this.element = h(".player", {}, grid.element, h(".transport", {}, transport), this.plotArea);
    const stride = (event) => (event.shiftKey ? Math.round(rateHz) : 1);
    this.keys = {
      " ": () => this.toggle(),
      ArrowLeft: (event) => this.scrub(this.step - stride(event)),
      ArrowRight: (event) => this.scrub(this.step + stride(event)),
      Home: () => this.scrub(0),
      End: () => this.scrub(this.steps - 1),
    };
    this.refresh();
  }

  /** Adds values, by plot and then by line, at the steps from `start` on. */
  plot(plots, start = 0) {
    for (const [title, lines] of Object.entries(plots)) {
      if (!this.plots.has(title)) {
        const plot = new Plot(title, { steps: this.steps, onSeek: (step) => this.scrub(step) });
        this.plots.set(title, plot);
        this.plotArea.append(plot.element);
        plot.cursor(this.step);
      }
      this.plots.get(title).set(lines, start);
    }
  }

  scrub(step) {
    this.pause();
    this.#seek(step);
  }

  toggle() {
    if (this.timer) return this.pause();
    const first = this.step === this.steps - 1 ? 0 : this.step;
    const began = performance.now();
    // The clock sets the step, so a slow link skips frames and the motion keeps its pace.
    const tick = () => {
      this.timer = requestAnimationFrame(tick);
      const seconds = (this.speed * (performance.now() - began)) / 1000;
      const step = first + Math.floor(seconds * this.rateHz);
      if (step !== this.step) this.#seek(step);
      if (step >= this.steps - 1) this.pause();
    };
    this.playButton.ariaLabel = "Pause";
    tick();
  }

  pause() {
    cancelAnimationFrame(this.timer);
    this.timer = null;
    this.playButton.ariaLabel = "Play";
  }

  #nextSpeed() {
    this.speed = SPEEDS[(SPEEDS.indexOf(this.speed) + 1) % SPEEDS.length];
    this.speedButton.textContent = `${this.speed}×`;
    if (!this.timer) return;
    this.pause();
    this.toggle();
  }

  #seek(step) {
    this.slider.value = this.step = Math.max(0, Math.min(this.steps - 1, step));
    this.slider.style.setProperty("--done", `${(100 * this.step) / Math.max(1, this.steps - 1)}%`);
    this.refresh();
  }

  /** One step is fetched at a time, and then the newest that was asked for. */
  async refresh() {
    this.isStale = true;
    if (this.isFetching) return;
    this.isFetching = true;
    while (this.isStale) {
      this.isStale = false;
      const { step } = this;
      const fetching = this.rows.map((row) =>
        row.frame(Math.max(0, Math.min(step, row.steps - 1))).catch((error) => ({ reason: error.message })),
      );
      this.#show(step, await Promise.all(fetching));
    }
    this.isFetching = false;
  }

  #show(step, frames) {
    frames.forEach(({ picture, missing, reason = "no frame" }, index) => {
      const { boxes, steps } = this.rows[index];
      for (const [role, tile] of Object.entries(this.views[index].tiles)) {
        if (!boxes[role]) tile.blank("not in this run");
        else if (!picture || missing.includes(role)) tile.blank(reason);
        else tile.draw(picture, boxes[role]);
        tile.note(step >= steps ? "ended" : "");
      }
      picture?.close?.();
    });
    this.plots.forEach((plot) => plot.cursor(step));
    const seconds = (count) => (count / this.rateHz).toFixed(1);
    this.clock.value = `${seconds(step)} / ${seconds(this.steps - 1)} s · step ${step}`;
    this.element.dataset.step = step;
  }
}
