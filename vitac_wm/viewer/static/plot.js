// Lines over steps, with a cursor and the values under it. A null is a gap.
import { fill, h } from "./dom.js";

const LINE_COLOURS = ["#5ad1e6", "#f5b85c", "#b79cff", "#6fdc9b", "#f58fb8", "#c9d1e0"];
const PLOT_MARGIN = 13;

/** Of the steps that share a pixel, only the lowest, the highest and a gap's ends show. */
export function visibleSteps(line, stepsPerPixel) {
  const [steps, span] = [[], Math.max(1, Math.ceil(stepsPerPixel))];
  for (let first = 0; first < line.length; first += span) {
    const kept = new Set();
    let low, high;
    for (let step = first; step < first + span; step++) {
      if (line[step] == null) continue;
      if (line[step - 1] == null || line[step + 1] == null) kept.add(step);
      if (!(line[low] <= line[step])) low = step;
      if (!(line[high] >= line[step])) high = step;
    }
    if (low != null) steps.push(...[...kept.add(low).add(high)].sort((one, other) => one - other));
  }
  return steps;
}

export class Plot {
  /** `steps` is the width. `limit` draws a threshold. `onSeek(step)` follows a drag. */
  constructor(title, { steps, limit = null, onSeek = null }) {
    Object.assign(this, { steps, limit, lines: new Map(), step: null });
    this.canvas = h("canvas", { role: "img", ariaLabel: title });
    this.legend = h(".legend");
    this.mark = h(".cursor", { hidden: true });
    const area = h(onSeek ? ".area.seeks" : ".area", {}, this.canvas, this.mark);
    this.element = h("figure.plot", {}, h("figcaption", {}, title), area, this.legend);
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    area.onpointerdown = area.onpointermove = (event) => {
      if (!onSeek || !event.buttons) return;
      area.setPointerCapture(event.pointerId);
      const { left, width } = area.getBoundingClientRect();
      onSeek(Math.round(((event.clientX - left) / width) * (this.steps - 1)));
    };
  }

  /** Puts values, by line, at the steps from `start` on. */
  set(lines, start = 0) {
    for (const [name, values] of Object.entries(lines)) {
      if (!this.lines.has(name)) this.lines.set(name, []);
      values.forEach((value, index) => (this.lines.get(name)[start + index] = value));
    }
    this.redraw();
  }

  /** Adds one step, by line, and scrolls once the plot is full. */
  push(values) {
    const length = Math.max(0, ...[...this.lines.values()].map((line) => line.length));
    const names = new Set([...this.lines.keys(), ...Object.keys(values)]);
    this.set(Object.fromEntries([...names].map((name) => [name, [values[name] ?? null]])), length);
    if (length >= this.steps) this.lines.forEach((line) => line.shift());
  }

  clear() {
    this.lines.clear();
    this.redraw();
  }

  cursor(step) {
    this.step = step;
    this.mark.hidden = false;
    this.mark.style.left = `${(100 * step) / Math.max(1, this.steps - 1)}%`;
    this.#writeLegend();
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.#draw();
      this.#writeLegend();
    });
  }

  #writeLegend() {
    const entries = [...this.lines].map(([name, line], index) => {
      const value = line[this.step ?? line.length - 1];
      const text = value == null ? "–" : value.toFixed(Math.abs(value) < 100 ? 1 : 0);
      const entry = h("span", {}, name, h("b", {}, text.replace(/^-0\.0$/, "0.0")));
      entry.style.setProperty("--line", LINE_COLOURS[index % LINE_COLOURS.length]);
      return entry;
    });
    fill(this.legend, entries);
  }

  #range() {
    let [low, high] = this.limit == null ? [Infinity, -Infinity] : [0, 1.25 * this.limit];
    for (const line of this.lines.values()) {
      for (const value of line) {
        if (value == null) continue;
        low = Math.min(low, value);
        high = Math.max(high, value);
      }
    }
    // Noise on a still line must not fill the plot.
    const lacking = Math.max(0, 1 - (high - low)) / 2;
    return low > high ? [0, 1] : [low - lacking, high + lacking];
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (!width) return;
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const [low, high] = this.#range();
    const x = (step) => (step / Math.max(1, this.steps - 1)) * width;
    const y = (value) => PLOT_MARGIN + ((high - value) / (high - low)) * (height - 2 * PLOT_MARGIN);
    pen.fillStyle = "#ffffff1a";
    if (low < 0 && high > 0) pen.fillRect(0, y(0), width, 1);
    pen.fillStyle = "#ff6b7a";
    for (let at = 0; this.limit != null && at < width; at += 8) pen.fillRect(at, y(this.limit), 4, 1);
    Object.assign(pen, { lineWidth: 1.5, lineJoin: "round", lineCap: "round" });
    [...this.lines.values()].forEach((line, index) => {
      pen.strokeStyle = LINE_COLOURS[index % LINE_COLOURS.length];
      pen.beginPath();
      for (const step of visibleSteps(line, this.steps / this.canvas.width)) {
        if (line[step - 1] == null) pen.moveTo(x(step), y(line[step]));
        pen.lineTo(x(step), y(line[step]));
      }
      pen.stroke();
    });
    Object.assign(pen, { font: "10px system-ui, sans-serif", fillStyle: "#8b94a7" });
    const digits = high - low < 10 ? 1 : 0;
    pen.fillText(high.toFixed(digits), 0, 9);
    pen.fillText(low.toFixed(digits), 0, height - 1);
  }
}
