// The Compare tab: real above imagined, how far they differ, the verdict, and the matched trials.
import { Controls, recorderState, redraw } from "./controls.js";
import { badge, button, fill, h, useStyle } from "./dom.js";
import { errors, rig as rigHeard, stopWatching, told, watch } from "./live.js";
import { Plot } from "./plot.js";
import { TileGrid } from "./tiles.js";
import { matchedTrials, surprises, verdict } from "./verdicts.js";

const FREE = ["free_1", "free_2", "free_3"];
const PACES = {
  starting: ["model starting", ""],
  "on time": ["model on time", "good"],
  behind: ["model too slow: skipping ahead", "warn"],
  silent: ["model does not answer", "bad"],
};
const SURPRISE_SHOWN_S = 2;

/** The tiles and their error traces, which have the model's streams and sizes. */
class Stage {
  constructor(sizes, rig) {
    const grid = new TileGrid(sizes);
    this.rows = { real: grid.addRow("Real"), imagined: grid.addRow("Imagined", { imagined: true }) };
    const plot = (role) => [role, new Plot("Shadow error", { steps: rig.max_steps + 1 })];
    this.plots = new Map(Object.keys(sizes).map(plot));
    grid.element.append(h(".strip.traces", {}, [...this.plots.values()].map((one) => one.element)));
    Object.assign(this, { element: grid.element, steps: { real: {}, imagined: {} }, rate_hz: rig.rate_hz });
  }

  draw({ row, role, step, box }, picture, whyBlank) {
    const tile = this.rows[row].tiles[role];
    if (!tile) return;
    this.steps[row][role] = step;
    if (box) tile.draw(picture, box);
    else tile.blank(row === "real" ? "no frames" : whyBlank);
    const old = this.steps.real[role] - this.steps.imagined[role];
    this.rows.imagined.tiles[role].note(old > 0 ? `${Math.round((1000 * old) / this.rate_hz)} ms old` : "");
  }

  explainGaps(row, words) {
    for (const [role, tile] of Object.entries(this.rows[row].tiles)) {
      if (!told.connected || !this.steps[row][role]) tile.blank(words);
    }
  }
}

export async function mount(panel) {
  const [rig] = await Promise.all([rigHeard(), useStyle("live.css")]);
  const [about, state, modes, place] = [h("p.quiet"), h(".state"), h(".buttons.modes"), h(".stage")];
  const [verdictCard, flag, table] = [h("section.card.verdict"), h("div"), h("section.card.matched")];
  const level = new Plot("Departure, as a share of the threshold", { steps: rig.max_steps + 1, limit: 1 });
  const controls = new Controls();
  const surpriseCard = h("section.card.surprise", {}, flag, level.element);
  panel.append(
    h(".live.comparing", {},
      h("header.task", {}, h("div", {}, about, h("h1", {}, rig.instruction || rig.task)), state, modes),
      place,
      h("aside", {}, verdictCard, surpriseCard, table),
    ),
    controls.element,
  );
  let stage, sizesShown, plotted = {};

  function choose(view) {
    viewer.view = view;
    watch(viewer);
  }

  function whyBlank() {
    const { pace, model, trial } = told.compare ?? {};
    if (!told.connected) return "not connected";
    if (viewer.view !== "shadow" && model?.not_free) return "free mode is off";
    if (!told.comparing || pace === "starting") return "waiting for the model";
    if (pace !== "on time") return pace === "silent" ? "no answer" : "skipped";
    if (!trial?.running) return "waiting for a trial";
    return viewer.view === "shadow" ? "waiting for a plan" : trial.verdict ? "ended" : "imagining";
  }

  function showStage({ model, trial }) {
    const sizes = model?.sizes ?? rig.sizes;
    if (sizesShown !== (sizesShown = JSON.stringify(sizes))) {
      fill(place, (stage = new Stage(sizes, rig)).element);
      plotted = {};
    }
    const free = FREE.indexOf(viewer.view);
    stage.rows.real.say(trial ? `trial ${trial.number}${trial.running ? "" : ", ended"}` : "", " · contact is red");
    stage.rows.imagined.say(
      free < 0
        ? "shadow: the real policy's actions, from the real frames at each chunk"
        : `free ${free + 1} of 3: the policy inside the model, from the first frame alone`,
    );
    stage.explainGaps("imagined", whyBlank());
    if (!told.connected) stage.explainGaps("real", "not connected");
  }

  function plotErrors(trial) {
    if (plotted.first_ns !== trial?.first_ns) {
      plotted = { first_ns: trial?.first_ns, until_ns: trial?.first_ns };
      [level, ...stage.plots.values()].forEach((plot) => plot.clear());
    }
    for (const step of errors.filter(({ time_ns }) => time_ns > plotted.until_ns)) {
      const at = Math.round(((step.time_ns - trial.first_ns) * rig.rate_hz) / 1e9);
      if (at > rig.max_steps) break;
      for (const [role, error] of Object.entries(step.errors)) stage.plots.get(role)?.set({ [role]: [error] }, at);
      level.set({ level: [step.level] }, at);
      plotted.until_ns = step.time_ns;
    }
    // The flag is up for a step or two, which is too short to see.
    const last = trial?.running && trial.surprises.at(-1);
    const isRecent = last && (plotted.until_ns - trial.first_ns) / 1e9 - last.seconds < SURPRISE_SHOWN_S;
    panel.classList.toggle("surprised", Boolean(isRecent));
    for (const [role, tile] of Object.entries(stage.rows.real.tiles)) {
      tile.note(...(isRecent && last.stream === role ? ["surprise", "bad"] : [""]));
    }
  }

  const viewer = {
    view: "shadow",
    draw: (tile, picture) => stage.draw(tile, picture, whyBlank()),
    update() {
      const compare = told.compare ?? {};
      const { model, trial } = compare;
      controls.update();
      showStage(compare);
      plotErrors(trial);
      const names = model && `policy ${compare.policy} · model ${model.name.replace(/@[0-9a-f]+$/, "")}`;
      redraw(about, names, () => [rig.task, names].filter(Boolean).join(" · "));
      const pace = told.connected && (told.comparing ? PACES[compare.pace] : ["no comparison is running", ""]);
      const skips = trial?.skipped && [`${trial.skipped} of ${trial.plans} plans skipped`, "warn"];
      const chips = [skips, pace, recorderState()].filter(Boolean);
      redraw(state, chips, () => chips.map((chip) => badge(...chip)));
      redraw(modes, viewer.view, () =>
        [["Shadow", "shadow"], ["Free", FREE[0]]].map(([label, view]) => {
          const isChosen = (view === "shadow") === (viewer.view === "shadow");
          return Object.assign(button(label, "", () => choose(view)), { ariaPressed: isChosen });
        }),
      );
      const real = told.table?.rows.find((row) => row.episode === trial?.episode)?.real;
      const chosen = FREE.indexOf(viewer.view);
      const facts = [model, { ...trial, plans: 0, skipped: 0, surprises: 0 }, real, chosen];
      redraw(verdictCard, facts, () => verdict(model, trial, real, chosen, (n) => choose(FREE[n])));
      redraw(flag, [model, trial?.surprises], () => surprises(model, trial));
      level.element.hidden = !model?.flags_surprise;
      if (table.shown !== (table.shown = told.table ?? null)) fill(table, matchedTrials(told.table));
    },
  };
  const next = () => choose(FREE[FREE.indexOf(viewer.view) + 1] ?? "shadow");
  return { keys: { m: next }, show: () => watch(viewer), hide: stopWatching };
}
