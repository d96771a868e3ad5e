// A report's page. `report.py` joins this to the modules that it imports, in one file.
import { badge, brand, fill, h, listenForKeys } from "./dom.js";
import { Player } from "./player.js";

const content = JSON.parse(document.getElementById("content").textContent);
let player;

function filmed(row) {
  const video = h("video", { muted: true, src: `data:video/mp4;base64,${row.video}` });
  const after = (name) =>
    new Promise((resolve, reject) => {
      video.addEventListener(name, resolve, { once: true });
      video.onerror = () => reject(new Error("this browser cannot play H.264"));
    });
  const loaded = after("loadeddata");
  async function frame(step) {
    await loaded;
    video.currentTime = (step + 0.5) / row.rate_hz;
    await after("seeked");
    const missing = Object.keys(row.missing).filter((role) => row.missing[role].includes(step));
    return { picture: video, missing };
  }
  return { ...row, frame };
}

function cell(value) {
  if (value?.text !== undefined) return h("td", {}, badge(value.text, value.tone));
  return h("td", {}, ["success", "failure"].includes(value) ? badge(value) : String(value ?? "–"));
}

function section({ title, columns, rows, clips, note }) {
  const stage = h(".stage");
  const lines = rows.map((row) => h("tr", {}, row.map(cell)));
  function open(index) {
    const clip = clips[index];
    player?.pause();
    const opened = (player = new Player(clip.rows.map(filmed), clip.rows[0].rate_hz));
    opened.plot(clip.plots);
    opened.element.addEventListener("pointerdown", () => (player = opened));
    fill(stage, h("h2", {}, clip.title), opened.element);
    lines.forEach((line, other) => (line.ariaSelected = other === index));
  }
  clips.forEach((clip, index) => {
    if (!clip) return;
    const onclick = () => {
      open(index);
      stage.scrollIntoView({ block: "nearest", behavior: "smooth" });
      player.toggle();
    };
    const onkeydown = (event) => event.key === "Enter" && onclick();
    Object.assign(lines[index], { className: "plays", tabIndex: 0, onclick, onkeydown });
  });
  const hasClips = clips.some(Boolean);
  if (hasClips) open(clips.findIndex(Boolean));
  const head = h("thead", {}, h("tr", {}, columns.map((name) => h("th", {}, name))));
  const table = h(".scroll", {}, h("table", {}, head, h("tbody", {}, lines)));
  const words = [note, hasClips && "Choose a row to play it."].filter(Boolean).join(" ");
  const body = h(hasClips ? ".with-stage" : "div", {}, table, hasClips && stage);
  return h("section", {}, h("h2", {}, title), words && h("p.quiet", {}, words), body);
}

const figure = ({ label, value, note }) =>
  h(".figure", {}, h("span", {}, label), h("b", {}, value), h("small", {}, note));

document.title = `${content.title} · ViTac`;
document.body.append(
  h("header", {}, brand()),
  h(
    "main.report",
    {},
    h("h1", {}, content.title),
    h("p.quiet", {}, content.subtitle),
    h(".figures", {}, content.figures.map(figure)),
    content.notes.map((note) => h("p.notice", {}, note)),
    content.tables.map(section),
  ),
);
listenForKeys(() => player?.keys);
