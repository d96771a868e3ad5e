// The Record tab: every stream with its health, the keys, and an earlier start to match.
import { Controls, recorderState, redraw } from "./controls.js";
import { api, badge, button, h, request, toast, useStyle } from "./dom.js";
import { rig as rigHeard, stopWatching, told, watch } from "./live.js";
import { Tile } from "./tiles.js";

const TONES = { ok: "", warning: "warn", error: "bad" };

/** An earlier episode's first frames over the cameras. They fade out while one is recorded. */
class Overlay {
  constructor(tiles) {
    this.canvases = Object.entries(tiles).map(([role, tile]) => [role, h("canvas.overlay"), tile]);
    for (const [, canvas, tile] of this.canvases) tile.canvas.after(canvas);
    this.name = h("span.start.quiet");
    const steps = [button("Earlier", "←", () => this.step(-1)), button("Later", "→", () => this.step(1))];
    this.element = h("section.card.buttons.matching", {}, h("b", {}, "Match a start"), steps, this.name);
    this.show(null);
  }

  /** The episodes and "none" make a ring. */
  async step(by) {
    const ring = [null, ...(await api("starts"))];
    const place = (Math.max(0, ring.indexOf(this.chosen)) + by + ring.length) % ring.length;
    await this.show(ring[place], `${place} of ${ring.length - 1}: `);
  }

  async show(episode, count) {
    this.chosen = episode;
    this.name.textContent = episode ? count + episode : "none";
    for (const [, canvas] of this.canvases) canvas.hidden = true;
    for (const [role, canvas] of episode ? this.canvases : []) {
      const asked = request(`starts/picture?${new URLSearchParams({ episode, role })}`);
      const response = await asked.catch((error) => toast(error.message, "warn"));
      if (!response) continue;
      const bitmap = await createImageBitmap(await response.blob());
      if (this.chosen !== episode) return;
      Object.assign(canvas, { width: bitmap.width, height: bitmap.height, hidden: false });
      canvas.getContext("2d").drawImage(bitmap, 0, 0);
    }
  }
}

function figure(value, words) {
  return h(".figure", {}, h("b", {}, value), words);
}

function figures({ recorder, folder }) {
  const own = recorder?.[""];
  const minutes = Number(own?.minutes_left);
  const room = minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h`;
  return [
    [own?.episodes ?? "–", "episodes kept in this session"],
    [String(folder?.episodes ?? "–"), "in the folder"],
    [folder ? `${folder.free_gb} GB` : "–", `left on the disk${minutes >= 0 ? `: ${room} of recording` : ""}`],
  ];
}

export async function mount(panel) {
  const [rig] = await Promise.all([rigHeard(), useStyle("live.css")]);
  const tiles = {};
  for (const [role, [width, height]] of Object.entries(rig.sizes)) {
    tiles[role] = new Tile(role);
    Object.assign(tiles[role].element.style, { aspectRatio: width / height, flexGrow: (100 * width) / height });
    tiles[role].element.style.setProperty("--shape", width / height);
  }
  const overlay = new Overlay(Object.fromEntries(rig.cameras.map((role) => [role, tiles[role]])));
  const [state, health, warning, counts] = [h(".state"), h(".buttons.health"), h(".warnings"), h(".figures")];
  const [controls, jog] = [new Controls(), h("p.jog")];
  panel.append(
    h(".live", {},
      h("header.task", {}, h("div", {}, h("p.quiet", {}, rig.task), h("h1", {}, rig.instruction || rig.task)), state),
      h(".streams", {}, Object.values(tiles).map((tile) => tile.element)),
      health, warning, counts, rig.cameras.length > 0 && overlay.element, jog,
    ),
    controls.element,
  );

  function showHealth() {
    const { "": own, ...streams } = told.recorder ?? {};
    const rate = ({ rate_hz }) => (rate_hz ? `${Math.round(rate_hz)} Hz` : "");
    for (const [role, tile] of Object.entries(tiles)) {
      tile.note(rate(streams[role] ?? {}), TONES[streams[role]?.level] ?? "");
      if (!told.connected) tile.blank("not connected");
    }
    const others = Object.entries(streams).filter(([name, one]) => !tiles[name] && (one.rate_hz || TONES[one.level]));
    const chips = others.map(([name, one]) => [`${name} ${rate(one)}`, TONES[one.level] || "good"]);
    redraw(health, chips, () => chips.map((chip) => badge(...chip)));
    const tone = TONES[own?.level];
    redraw(warning, [own?.message, tone], () => (tone ? h("p", { className: `notice ${tone}` }, own.message) : []));
    redraw(state, recorderState(), () => badge(...recorderState()));
    redraw(counts, figures(told), () => figures(told).map((parts) => figure(...parts)));
    panel.classList.toggle("recording", own?.state === "recording");
  }

  const viewer = {
    view: "record",
    followsComparisons: true,
    draw: ({ role, box }, picture) => (box ? tiles[role].draw(picture, box) : tiles[role].blank("no frames")),
    update() {
      controls.update();
      showHealth();
      redraw(jog, told.operator?.jog_help, () => told.operator?.jog_help);
    },
  };
  const keys = { ArrowLeft: () => overlay.step(-1), ArrowRight: () => overlay.step(1) };
  return { keys, show: () => watch(viewer), hide: stopWatching };
}
