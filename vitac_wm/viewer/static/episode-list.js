// Review's list of episodes, with its views and filters. Only the lines in sight are built.
import { badge, fill, h } from "./dom.js";

const LINE_PX = 52;
const certainty = ({ verdict }) => (verdict ? Math.abs(verdict.success_probability - 0.5) : 1);
const kindOf = (problem) => problem.split(";")[0].replace(/\b\d[\d,.]*/g, "…");

const VIEWS = {
  Episodes: (all) => all.filter((entry) => !entry.discarded),
  Dreams: (all) =>
    all
      .filter((entry) => !entry.discarded && entry.source === "imagined")
      .sort((one, other) => certainty(one) - certainty(other)),
  Trash: (all) => all.filter((entry) => entry.discarded),
};
// For each filter, the choices that an entry falls under.
const FILTERS = {
  Task: (entry) => (entry.id ? [entry.task] : []),
  Source: (entry) => (entry.id ? [entry.source] : []),
  Outcome: (entry) => [entry.outcome ?? "unlabelled"],
  Problem: ({ problems }) => (problems.length ? ["any", ...problems.map(kindOf)] : ["none"]),
};

export class EpisodeList {
  constructor(onChoose) {
    Object.assign(this, { onChoose, all: [], matching: [], view: "Episodes", chosen: null });
    this.views = h(".views");
    this.filters = Object.keys(FILTERS).map((name) => h("select", { name, ariaLabel: name }));
    for (const filter of this.filters) {
      filter.onchange = () => this.#filter();
      // After a choice by mouse, the keys belong to the player again.
      filter.onpointerdown = () => filter.addEventListener("change", filter.blur, { once: true });
    }
    this.lines = h(".lines", { role: "listbox", ariaLabel: "Episodes" });
    this.scroller = h(".scroller", { onscroll: () => this.#drawLines() }, this.lines);
    new ResizeObserver(() => this.#drawLines()).observe(this.scroller);
    this.count = h("span.count");
    const hint = h("span", {}, h("kbd", {}, "↑↓"), " choose ", h("kbd", {}, "space"), " play");
    const parts = [this.views, h(".filters", {}, this.filters), this.scroller];
    this.element = h("aside", {}, parts, h("footer", {}, this.count, hint));
  }

  set(entries) {
    this.all = entries;
    this.#filter(entries.find((entry) => entry.key === this.chosen?.key), true);
  }

  move(by) {
    const next = this.matching[this.matching.indexOf(this.chosen) + by];
    if (next) this.#choose(next);
  }

  /** After a discard or a restore. An entry that was only relabelled keeps its place. */
  moved(entry, isChosen) {
    if (isChosen) return this.#filter(entry);
    const index = this.matching.indexOf(entry);
    this.matching = this.matching.filter((other) => other !== entry);
    if (entry !== this.chosen) return this.draw();
    this.#choose(this.matching[index] ?? this.matching.at(-1));
  }

  #filter(wanted = this.chosen, isNew = false) {
    const active = this.filters.filter((filter) => filter.selectedIndex > 0);
    this.matching = VIEWS[this.view](this.all).filter((entry) =>
      active.every(({ name, value }) => FILTERS[name](entry).includes(value)),
    );
    const next = this.matching.includes(wanted) ? wanted : this.matching[0];
    if (isNew || next !== this.chosen) this.#choose(next);
    else this.draw();
  }

  #choose(entry) {
    this.chosen = entry;
    this.draw();
    const top = LINE_PX * this.matching.indexOf(entry);
    const { scrollTop, clientHeight } = this.scroller;
    this.scroller.scrollTop = Math.min(top, Math.max(scrollTop, top + LINE_PX - clientHeight));
    this.onChoose(entry);
  }

  draw() {
    const viewButton = ([name, pick]) => {
      const onclick = () => {
        this.view = name;
        for (const filter of this.filters) filter.selectedIndex = 0;
        this.#filter(null);
      };
      const count = h("small", {}, pick(this.all).length);
      return h("button", { onclick, ariaPressed: name === this.view }, name, count);
    };
    fill(this.views, Object.entries(VIEWS).map(viewButton));
    const inView = VIEWS[this.view](this.all);
    for (const filter of this.filters) {
      const kept = filter.selectedIndex > 0 ? [filter.value] : [];
      const choices = [...new Set([...inView.flatMap(FILTERS[filter.name]), ...kept])].sort();
      const options = choices.map((value) => h("option", { value }, value));
      fill(filter, h("option", {}, `${filter.name}: all`), options);
      filter.selectedIndex = 1 + choices.indexOf(kept[0]);
      filter.classList.toggle("active", kept.length > 0);
    }
    const order = this.view === "Dreams" ? ", least certain first" : ` of ${inView.length}`;
    this.count.textContent = `${this.matching.length}${order}`;
    this.lines.style.height = `${LINE_PX * this.matching.length}px`;
    this.#drawLines();
  }

  #drawLines() {
    const first = Math.floor(this.scroller.scrollTop / LINE_PX);
    const seen = this.matching.slice(first, first + 2 + this.scroller.clientHeight / LINE_PX);
    this.lines.style.paddingTop = `${LINE_PX * first}px`;
    fill(this.lines, seen.map((entry) => this.#line(entry)));
  }

  #line(entry) {
    const { verdict, problems } = entry;
    const chance = verdict && `${Math.round(100 * verdict.success_probability)}%`;
    const line = h(
      ".line",
      { role: "option", ariaSelected: entry === this.chosen, title: entry.name },
      h("b", {}, entry.task ?? "unreadable"),
      h(
        "span.marks",
        {},
        problems.length > 0 && badge("problem", "warn"),
        entry.source === "imagined" && badge(chance ?? "imagined", "imagined"),
        entry.id && badge(entry.outcome ?? "unlabelled"),
      ),
      h("small", {}, entry.name.split("/").at(-1).replace(/\.mcap$/, "")),
      h("small.marks", {}, entry.id && `${entry.seconds.toFixed(1)} s`),
    );
    line.style.height = `${LINE_PX}px`;
    line.onclick = () => this.#choose(entry);
    return line;
  }
}
