// The cards beside a live comparison.
import { badge, h } from "./dom.js";

const TONES = { success: "good", failure: "bad" };
const SURPRISES_LISTED = 1;

function timing({ verdict_s, ended_s }) {
  const known = `Known ${verdict_s.toFixed(1)} s into the trial`;
  if (ended_s == null) return `${known}, which is still running.`;
  const lead_s = ended_s - verdict_s;
  return `${known}, ${Math.abs(lead_s).toFixed(1)} s ${lead_s >= 0 ? "before" : "after"} its end.`;
}

/** `choose(n)` shows free rollout n, and `chosen` is the one on show. */
export function verdict(model, trial, real, chosen, choose) {
  const title = h("h2", {}, "Imagined verdict");
  if (model?.not_free) return [title, h("p.quiet", {}, `Free mode is off: ${model.not_free}.`)];
  if (!trial) return [title, h("p.quiet", {}, "It comes from three rollouts inside the model.")];
  if (trial.trouble) return [title, h("p.notice.warn", {}, trial.trouble)];
  const rollouts = trial.free_steps.map((steps, n) => {
    const one = trial.verdicts[n];
    const words = one?.outcome ?? `${Math.min(100, Math.round((100 * steps) / trial.max_steps))}%`;
    const looks = { className: TONES[one?.outcome] ?? "", title: one?.reason ?? "", ariaPressed: n === chosen };
    return h("button", { ...looks, onpointerdown: () => choose(n) }, h("small", {}, String(n + 1)), words);
  });
  const word = h("p", { className: `word ${TONES[trial.verdict] ?? "quiet"}` }, trial.verdict ?? "imagining…");
  return [
    title,
    h(".outcomes", {}, word, real && h("span.quiet", {}, "real ", badge(real))),
    h(".rollouts", {}, rollouts),
    h("p.quiet", {}, trial.verdict ? timing(trial) : "Three rollouts from the first frame."),
    chosen >= 0 && trial.verdicts[chosen] && h("p.quiet", {}, trial.verdicts[chosen].reason),
  ];
}

export function surprises(model, trial) {
  const found = trial?.surprises ?? [];
  if (model && !model.flags_surprise) {
    return [h("h2", {}, "Surprise"), h("p.quiet", {}, "This model has no threshold; run vitac surprise.")];
  }
  const count = found.length ? badge(`${found.length} in this trial`, "bad") : badge("none", "good");
  return [
    h("h2", {}, "Surprise", trial && count),
    ...found.slice(-SURPRISES_LISTED).map((one) => h("p.reason", {}, `At ${one.seconds.toFixed(1)} s, ${one.reason}.`)),
  ];
}

function remark({ real, imagined, complete }) {
  if (!complete) return h("span.quiet", {}, "fault");
  if (!real || !imagined) return null;
  if (real === imagined) return h("span.quiet", {}, "agrees");
  return badge(`false ${imagined}`, imagined === "success" ? "bad" : "warn");
}

export function matchedTrials({ rows = [], summary = {} } = {}) {
  const count = (share) => Math.round(share * summary.matched);
  const lines = rows.map((row, index) => {
    const votes = row.votes.map((vote) => h("i", { className: `vote ${TONES[vote]}`, title: vote }));
    const cells = [String(index + 1), row.real ? badge(row.real) : "–", row.imagined ? votes : "–", remark(row)];
    return h("tr", { title: row.episode }, cells.map((cell) => h("td", {}, cell)));
  });
  const heads = ["", "real", "imagined", ""].map((name) => h("th", {}, name));
  return [
    h("h2", {}, "Matched trials", summary.matched > 0 && badge(`${count(summary.agreement)} of ${summary.matched} agree`, "imagined")),
    rows.length
      ? h(".scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, lines.reverse())))
      : h("p.quiet", {}, "Each trial's label fills a row."),
    summary.matched > 0 && h("p.quiet", {}, `False successes: ${count(summary.false_successes)}`),
  ];
}
