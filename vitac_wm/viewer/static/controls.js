// The recorder's and the arm's state and keys, as both live tabs show them.
import { badge, button, fill, h } from "./dom.js";
import { press, told } from "./live.js";

const EPISODE_KEYS = [
  [" ", "Start", "space"],
  ["s", "Success", "s", "good"],
  ["f", "Failure", "f", "bad"],
  ["\n", "End", "enter"],
  ["d", "Discard", "d"],
];
const ARM_LABELS = { x: "Hold the arm", h: "Home" };
const ARM_STATES = {
  disabled: ["arm held", ""],
  waiting: ["arm enabled", "warn"],
  following: ["arm enabled", "warn"],
  homing: ["arm going home", "warn"],
  fault: ["arm fault", "bad"],
};

/** It takes no focus, or a pedal's space or enter would press it again. A double click is one. */
function keyButton(key, label, shown, tone) {
  const click = (event) => (event.detail === 1 || key === "x") && press(key, event);
  const element = button(label, shown, click, tone);
  return Object.assign(element, { tabIndex: -1, onmousedown: (event) => event.preventDefault() });
}

/** Leaves the element alone unless `facts` differ, so that no button changes under a click. */
export function redraw(element, facts, children) {
  const text = JSON.stringify(facts ?? null);
  if (element.facts !== text) fill(Object.assign(element, { facts: text }), children());
}

export function recorderState() {
  const own = told.recorder?.[""];
  if (!told.connected) return ["not connected", "bad"];
  if (!own) return ["no recorder", ""];
  if (own.state === "recording") return [`● recording ${Math.floor(own.seconds)} s`, "bad"];
  return own.state === "ready" ? ["ready", "good"] : ["waiting for the rig", "warn"];
}

export class Controls {
  constructor() {
    const keys = EPISODE_KEYS.map((parts) => keyButton(...parts));
    this.arm = h(".buttons.arm");
    this.state = h("span.arm-state");
    this.notes = h(".notes", { role: "log" });
    const rows = [h(".told", {}, this.notes, this.state), h(".keys", {}, h(".buttons", {}, keys), this.arm)];
    this.element = h("footer.controls", { hidden: true }, rows);
  }

  update() {
    const { operator, tab } = told;
    this.element.hidden = !operator;
    if (!operator) return;
    redraw(this.arm, operator.arm_keys, () =>
      Object.entries(operator.arm_keys).sort(([a], [b]) => (a === "x") - (b === "x")).map(([key, words]) => {
        const label = ARM_LABELS[key] ?? words[0].toUpperCase() + words.slice(1);
        return keyButton(key, label, key, { e: "warn", x: "bad hold" }[key]);
      }),
    );
    const state = told.connected ? ARM_STATES[operator.arm] : ["arm unknown", "bad"];
    const holder = operator.in_charge && (operator.in_charge === tab ? "from this tab" : "from another tab");
    redraw(this.state, [state, holder, operator.reason], () => [
      state && badge(...state),
      h("span.quiet", {}, holder || operator.reason),
    ]);
    redraw(this.notes, operator.notes, () => operator.notes.slice(-2).map((note) => h("p", {}, note)));
  }
}
