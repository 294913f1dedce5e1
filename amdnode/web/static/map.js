// A volume seen from the front, turned as a photograph shows the fundus. Pointing at it moves through the volume.

import { ask } from "./console.js";
import { etdrs, stroke } from "./drawing.js";

const SECTOR_RADII_MM = { centre: 0, inner: 1.08, outer: 2.3 };

export class VolumeMap {
  constructor(canvas, onChoice) {
    this.canvas = canvas;
    const choose = (event) => {
      if (event.type === "pointerdown") canvas.setPointerCapture(event.pointerId);
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      const scale = canvas.width / canvas.clientWidth;
      const { y } = this.matrix.inverse().transformPoint({ x: scale * event.offsetX, y: scale * event.offsetY });
      const distances = this.volume.places.map((place) => Math.abs(place - y));
      onChoice(distances.indexOf(Math.min(...distances)));
    };
    canvas.addEventListener("pointerdown", choose);
    canvas.addEventListener("pointermove", choose);
  }

  async open(about, query) {
    const volume = (this.volume = about?.map);
    this.canvas.hidden = !volume;
    this.shown = null;
    this.canvas.getContext("2d").reset();
    if (!volume) return;
    const kinds = about.segments.length ? ["projection", "lesions"] : ["projection"];
    const load = async (kind) => createImageBitmap(await (await ask(`/map?${query}&kind=${kind}`)).blob());
    volume.layers = await Promise.all(kinds.map(load)).catch(() => "failed");
    if (volume === this.volume && this.shown) this.draw(...this.shown);
  }

  /** From millimetres along and across the B-scans, to the canvas. */
  get matrix() {
    const { width, places, axes } = this.volume;
    const side = this.canvas.width;
    return new DOMMatrix()
      .translate(side / 2, side / 2)
      .scale(side / Math.max(width, places.at(-1)))
      .multiply(new DOMMatrix([...axes.flat(), 0, 0]))
      .translate(-width / 2, -places.at(-1) / 2);
  }

  draw(frame, settings) {
    if (!this.volume) return;
    this.shown = [frame, settings];
    const { width, places, layers, fovea } = this.volume;
    const { matrix } = this;
    const context = this.canvas.getContext("2d");
    context.reset();
    if (layers === "failed") return this.write(context, "The map did not load", this.canvas.width / 2, 40);
    context.setTransform(matrix);
    for (const layer of layers?.slice(0, settings.overlays ? 2 : 1) ?? []) context.drawImage(layer, 0, 0, width, places.at(-1));
    context.resetTransform();
    stroke(context, matrix, new Path2D(`M0 ${places[frame]}h${width}`), "#74cf97", 3);
    if (settings.grid && fovea) this.drawThickness(context, matrix.transformPoint({ x: fovea[0], y: fovea[1] }));
  }

  drawThickness(context, { x, y }) {
    const { thickness, nasal } = this.volume;
    const perMm = Math.hypot(this.matrix.a, this.matrix.b);
    const directions = { superior: [0, -1], inferior: [0, 1], nasal: [nasal, 0], temporal: [-nasal, 0] };
    stroke(context, new DOMMatrix(), etdrs([x, y], perMm), "#cfe3ff");
    for (const [name, micrometres] of Object.entries(thickness)) {
      const [ring, side] = name.split("_");
      if (!(ring in SECTOR_RADII_MM)) continue;
      const [right, down] = (directions[side] ?? [0, -1]).map((part) => part * SECTOR_RADII_MM[ring] * perMm);
      this.write(context, micrometres, x + right, y + down);
    }
  }

  write(context, text, x, y) {
    Object.assign(context, { font: "bold 21px system-ui", textAlign: "center", textBaseline: "middle" });
    Object.assign(context, { strokeStyle: "#000", lineWidth: 5, fillStyle: "#fff" });
    context.strokeText(text, x, y);
    context.fillText(text, x, y);
  }
}
