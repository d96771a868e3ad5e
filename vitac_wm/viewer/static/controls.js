// The recorder's and the arm's state and keys, as both live tabs show them.
import { badge, button, fill, h } from "./dom.js";
import { press, told } from "./live.js";

const EPISODE_KEYS = [
  [" ", "Start", "space"],
  ["s", "Success", "s", "good"],
  ["f", "Failure", "f", "bad"],
  ["\n", "Stop", "enter"],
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
    this.element = h("section.controls", { hidden: true }, h(".buttons", {}, keys), this.state, this.arm, this.notes);
  }

  update() {
    const { operator, tab } = told;
    this.element.hidden = !operator;
    if (!operator) return;
    redraw(this.arm, operator.arm_keys, () =>
      Object.entries(operator.arm_keys).map(([key, words]) => {
        const label = ARM_LABELS[key] ?? words[0].toUpperCase() + words.slice(1);
        return keyButton(key, label, key, { e: "warn", x: "bad hold" }[key]);
      }),
    );
    const state = ARM_STATES[operator.arm];
    const holder = operator.in_charge && (operator.in_charge === tab ? "from this tab" : "from another tab");
    redraw(this.state, [state, holder, operator.reason], () => [
      state && badge(...state),
      h("span.quiet", {}, holder || operator.reason),
    ]);
    const lines = [operator.notes.at(-1), operator.jog_help];
    redraw(this.notes, lines, () => [h("span", {}, lines[0]), h("span.jog", {}, lines[1])]);
  }
}
