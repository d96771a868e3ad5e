// The Review tab: the list beside the chosen episode, and the changes that a person can make.
import { api, badge, button, fill, h, request, toast, useStyle } from "./dom.js";
import { EpisodeList } from "./episode-list.js";
import { Player } from "./player.js";

const EPISODES = "review/episodes";

export async function mount(panel) {
  await useStyle("review.css");
  return new Review(panel);
}

class Review {
  constructor(panel) {
    Object.assign(this, { changes: Promise.resolve(), opening: Promise.resolve(), discarded: [] });
    this.list = new EpisodeList((entry) => this.#open(entry));
    this.contactButton = button("Contact", "C", () => this.#toggleContact(), "bad");
    this.contactButton.ariaPressed = true;
    [this.heading, this.notes, this.stage] = [h(".heading"), h(".notes"), h("div")];
    fill(panel, this.list.element, h("article", {}, this.heading, this.notes, this.stage));
  }

  get keys() {
    return {
      ...this.player?.keys,
      ArrowUp: () => this.list.move(-1),
      ArrowDown: () => this.list.move(1),
      s: () => this.#change("success"),
      f: () => this.#change("failure"),
      u: () => this.#change("unlabelled"),
      d: () => this.#change("discarded"),
      r: () => this.#change("restored"),
      c: () => this.#toggleContact(),
    };
  }

  async show() {
    this.list.set(await api(EPISODES));
  }

  hide() {
    this.player?.pause();
    this.shown = null;
  }

  #toggleContact() {
    this.contactButton.ariaPressed = this.contactButton.ariaPressed !== "true";
    this.player?.refresh();
  }

  #open(entry) {
    this.player?.pause();
    this.player = null;
    const shown = (this.shown = { entry });
    fill(this.notes, entry?.problems.map((problem) => h("p.notice.warn", {}, problem)));
    this.#describe(entry);
    // The last episode's pictures keep the page still, but must not pass for this one's.
    this.stage.className = "leaving";
    if (!entry?.id) return fill(this.stage);
    // One at a time, so that an arrow key held down opens only where it stops.
    const opened = this.opening.then(() => this.shown === shown && api(`${EPISODES}/${entry.key}`));
    this.opening = opened.catch(() => {});
    opened
      .then((episode) => this.shown === shown && this.#play(shown, episode))
      .catch((error) => this.shown === shown && this.#note(error.message, "bad"));
  }

  #note(text, tone = "warn") {
    this.notes.append(h("p", { className: `notice ${tone}` }, text));
  }

  async #play(shown, { rows, rate_hz }) {
    const address = `${EPISODES}/${shown.entry.key}`;
    let isAwaited = false; // a frame was asked for before it was imagined
    const frameOf = (row) => async (step) => {
      const query = this.contactButton.ariaPressed === "true" ? "?contact" : "";
      const response = await request(`${address}/rows/${row}/${step}${query}`);
      isAwaited ||= response.status === 204;
      if (response.status === 204) return { reason: "imagining…" };
      const missing = response.headers.get("Missing-Streams").split(" ");
      return { picture: await createImageBitmap(await response.blob()), missing };
    };
    const playable = rows.map((row, index) => ({ ...row, frame: frameOf(index) }));
    const player = (this.player = new Player(playable, rate_hz, this.contactButton));
    fill(this.stage, player.element).className = "";
    for (let known = 0, done = false; !done; ) {
      const work = await api(`${address}/work/${known}`);
      if (this.shown !== shown) return;
      for (const piece of work.pieces) {
        if (piece.note) this.#note(piece.note);
        else player.plot(piece.plots, piece.start);
      }
      [known, done] = [known + work.pieces.length, work.done];
      // A needless frame would hold up a scrub. In the end, contact may be known that was not.
      if (!player.timer && (isAwaited || done)) {
        isAwaited = false;
        player.refresh();
      }
    }
    player.element.classList.add("complete");
  }

  #describe(entry) {
    if (!entry) return fill(this.heading, h("p.quiet", {}, "No episodes here."));
    const choice = (label, key, outcome, tone) => {
      const element = button(label, key, () => this.#change(outcome), tone);
      const isChosen = (entry.outcome ?? "unlabelled") === outcome;
      return Object.assign(element, { ariaPressed: isChosen, disabled: !entry.id });
    };
    const facts = [
      entry.name,
      entry.policy && `policy ${entry.policy}`,
      entry.model && `model ${entry.model}`,
      entry.created && new Date(entry.created).toLocaleString(),
    ];
    const source = entry.source && badge(entry.source, entry.source === "imagined" && "imagined");
    const title = h("h2", {}, entry.instruction || entry.task || "Unreadable");
    fill(
      this.heading,
      h(".title", {}, title, source),
      h(
        ".buttons",
        {},
        choice("Success", "S", "success", "good"),
        choice("Failure", "F", "failure", "bad"),
        choice("Unlabelled", "U", "unlabelled"),
        entry.discarded
          ? button("Restore", "R", () => this.#change("restored"))
          : button("Discard", "D", () => this.#change("discarded")),
      ),
      h("p.facts", {}, facts.filter(Boolean).join("  ·  ")),
      entry.verdict && verdictOf(entry),
    );
  }

  /** Changes go in order, each to the episode that was chosen when its key was pressed. */
  #change(to) {
    const { chosen } = this.list;
    const apply = async () => {
      const isUndo = to === "restored" && !chosen?.discarded;
      const entry = isUndo ? this.discarded.findLast((one) => one.discarded) : chosen;
      const isMove = to === "discarded" || to === "restored";
      if (!entry || (to === "discarded" && entry.discarded) || !(isMove || entry.id)) return;
      Object.assign(entry, await api(`${EPISODES}/${entry.key}`, { to }));
      if (to === "discarded") this.discarded.push(entry);
      if (isMove) {
        toast(to === "discarded" ? "Moved to the trash. R brings it back." : "Restored.");
        return this.list.moved(entry, isUndo);
      }
      this.list.draw();
      if (entry !== this.list.chosen) return;
      this.#describe(entry);
      if (this.list.view === "Dreams") this.list.move(1);
    };
    this.changes = this.changes.then(apply).catch((error) => toast(error.message, "bad"));
  }
}

function verdictOf({ verdict, outcome, relabelled }) {
  const isOverruled = outcome !== verdict.outcome;
  return h(
    "p.notice.imagined.verdict",
    {},
    h("b", {}, "Judge"),
    badge(verdict.outcome),
    !verdict.plausible && badge("implausible", "warn"),
    h("span.quiet", {}, `${Math.round(100 * verdict.success_probability)}% likely a success`),
    h("span", {}, verdict.reason),
    relabelled && badge(isOverruled ? "overruled" : "confirmed", isOverruled && "warn"),
  );
}
