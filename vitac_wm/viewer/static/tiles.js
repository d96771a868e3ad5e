// A tile shows one stream. A grid has a column for each stream, and a row for each run.
import { fill, h } from "./dom.js";

export class Tile {
  constructor(role) {
    this.canvas = h("canvas", { role: "img", ariaLabel: role });
    this.status = h("span.status");
    this.reason = h("span.reason", {}, "waiting");
    const caption = h("figcaption", {}, h("span", {}, role), this.status);
    this.element = h("figure.tile.blank", {}, this.canvas, this.reason, caption);
  }

  /** Draws an ImageBitmap or a video, or the box [left, top, width, height] of it. */
  draw(source, box = [0, 0, source.width, source.height]) {
    const [, , width, height] = box;
    if (this.canvas.width !== width || this.canvas.height !== height) {
      Object.assign(this.canvas, { width, height });
    }
    this.canvas.getContext("2d").drawImage(source, ...box, 0, 0, width, height);
    this.element.classList.remove("blank");
  }

  /** A gap is shown as one, never as the frame before it. */
  blank(reason) {
    this.reason.textContent = reason;
    this.element.classList.add("blank");
  }

  /** A few words in the corner. The tones "bad" and "warn" also frame the tile. */
  note(text, tone = "") {
    this.status.textContent = text;
    this.element.dataset.tone = tone;
  }
}

export class TileGrid {
  /** `sizes` gives [width, height] by role. Columns are as wide as makes all tiles equally tall. */
  constructor(sizes) {
    this.shapes = Object.entries(sizes).map(([role, [width, height]]) => [role, width / height]);
    this.element = h(".tiles");
    const shares = this.shapes.map(([, shape]) => shape);
    const total = shares.reduce((sum, share) => sum + share, 0);
    const columns = shares.map((share) => `minmax(0, ${(100 * share) / total}fr)`);
    this.element.style.setProperty("--columns", columns.join(" "));
    this.element.style.setProperty("--shape", total || 4);
  }

  /** Returns {element, tiles: by role, say(...children): what follows the title}. */
  addRow(title, { imagined = false } = {}) {
    const tiles = Object.fromEntries(this.shapes.map(([role]) => [role, new Tile(role)]));
    for (const [role, shape] of this.shapes) tiles[role].element.style.aspectRatio = shape;
    const remarks = h("span.remarks");
    const element = h(
      imagined ? "section.row.imagined" : "section.row",
      {},
      h("h3", {}, h("span.name", {}, title), remarks),
      h(".strip", {}, Object.values(tiles).map((tile) => tile.element)),
    );
    this.element.append(element);
    this.element.style.setProperty("--rows", this.element.childElementCount);
    return { element, tiles, say: (...children) => fill(remarks, ...children) };
  }
}
