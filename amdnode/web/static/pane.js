// One pane of the viewer: an image, its outlines, and the zoom and pan that they share.

import { ask } from "./console.js";
import { drawDecisive, drawFovea, drawGrid, drawOutlines, legible } from "./drawing.js";
import { VolumeMap } from "./map.js";

const MOST_ZOOM = 16;
const CACHED_FRAMES = 24;

export class Pane {
  /** `settings` is shared by the panes: overlays, grid, redFree, contrast and brightness. */
  constructor(figure, settings) {
    Object.assign(this, { figure, settings });
    this.stage = this.part(".stage");
    this.slider = this.part(".frames input");
    this.map = new VolumeMap(this.part(".map"), (frame) => this.goTo(frame));
    this.slider.addEventListener("input", () => this.goTo(Number(this.slider.value)));
    this.part(".legend").addEventListener("change", () => this.draw());
    this.part(".decisive").addEventListener("click", () => this.nextLesion());
    new ResizeObserver(() => this.draw()).observe(this.stage);
    this.followPointer();
  }

  part(selector) {
    return this.figure.querySelector(selector);
  }

  /** Whatever is on screen goes first, so that no picture ever stands under another's label. */
  async open(image) {
    const query = new URLSearchParams(image.query);
    const view = (this.view = { query, frames: new Map(), zoom: null, lesion: -1 });
    this.image = image;
    this.figure.classList.toggle("earlier", !image.current);
    this.showControls(null);
    this.present(null, "");
    try {
      view.about = image.kept ? await loadKept(view) : await (await ask(`/image?${query}`)).json();
    } catch (error) {
      if (view === this.view) this.present(null, error.message);
      return;
    }
    if (view !== this.view) return;
    view.centre = [view.about.columns / 2, view.about.rows / 2];
    this.showControls(view.about);
    await this.goTo(view.about.start);
  }

  showControls(about) {
    const count = about?.frames.length ?? 0;
    this.part(".frames").hidden = count < 2;
    this.slider.max = Math.max(count - 1, 0);
    this.map.open(about, this.view.query);
    const entries = (about?.segments ?? []).map(({ number, label, colour }) => {
      const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: true, value: number });
      box.style.accentColor = legible(colour);
      const entry = document.createElement("label");
      entry.append(box, label);
      return entry;
    });
    this.part(".legend").replaceChildren(...entries);
    const rules = [...new Set(about?.decisive.map((lesion) => lesion.rule))];
    Object.assign(this.part(".decisive"), { hidden: !rules.length, textContent: `Ringed: ${rules.join("; ")} (L)` });
  }

  /** A frame, its outlines and its number change together. While one loads, only the latest wish is kept. */
  async goTo(wanted) {
    const view = this.view;
    if (!view?.about) return;
    this.slider.value = view.wanted = Math.min(Math.max(wanted, 0), view.about.frames.length - 1);
    if (view.loading) return;
    view.loading = true;
    let number;
    while (number !== view.wanted) {
      const frame = await this.load(view, (number = view.wanted));
      if (view !== this.view) return;
      this.present(frame, frame.problem);
    }
    view.loading = false;
    for (const near of [number + 1, number - 1, number + 2, number - 2]) {
      if (near in view.about.frames) this.load(view, near);
    }
  }

  step(by) {
    this.goTo(this.view?.wanted + by);
  }

  load(view, number) {
    if (!view.frames.has(number)) {
      const loading = fetchFrame(view, number);
      loading.then((frame) => frame.problem && view.frames.delete(number));
      view.frames.set(number, loading);
      if (view.frames.size > CACHED_FRAMES) view.frames.delete(view.frames.keys().next().value);
    }
    return view.frames.get(number);
  }

  present(frame, problem) {
    this.frame = frame;
    Object.assign(this.part(".alarm"), { textContent: problem, hidden: !problem });
    this.part(".frames output").textContent = frame ? this.view.about.frames[frame.number] : "";
    this.figure.dataset.frame = frame?.picture ? frame.number : "";
    this.draw();
  }

  /** Screen pixels for each of the image's columns, when all of it is shown. */
  get fit() {
    const { columns, rows, stretch } = this.view.about;
    return devicePixelRatio * Math.min(this.stage.clientWidth / columns, this.stage.clientHeight / rows / stretch);
  }

  /** From the image's pixels to the canvas's. */
  get matrix() {
    const { zoom, centre, about } = this.view;
    const { width, height } = this.part(".pixels");
    const scale = zoom ?? this.fit;
    return new DOMMatrix().translate(width / 2, height / 2).scale(scale, scale * about.stretch).translate(-centre[0], -centre[1]);
  }

  draw() {
    const [pixels, drawing] = [".pixels", ".drawing"].map((name) => {
      const canvas = this.part(name);
      canvas.width = devicePixelRatio * this.stage.clientWidth;
      canvas.height = devicePixelRatio * this.stage.clientHeight;
      return canvas.getContext("2d");
    });
    this.part(".zoom").textContent = "";
    if (!this.frame?.picture || this.figure.hidden) return;
    const { frame, matrix, settings } = this;
    const { about } = this.view;
    pixels.setTransform(matrix);
    Object.assign(pixels, { imageSmoothingEnabled: matrix.a < 4, imageSmoothingQuality: "high" });
    pixels.drawImage(frame.picture, 0, 0);
    this.tone();
    const hiddenOutlines = about.segments.length && !settings.overlays;
    this.part(".zoom").textContent = `${hiddenOutlines ? "outlines off · " : ""}${Math.round(100 * matrix.a)}%`;
    const centred = matrix.translate(0.5, 0.5); // places are given as the centres of pixels
    if (settings.grid) (this.image.kind === "OCT" ? drawFovea : drawGrid)(drawing, centred, about, frame.number);
    if (settings.overlays) {
      const chosen = about.segments.filter(({ number }) => this.part(`.legend [value="${number}"]`).checked);
      drawOutlines(drawing, centred, chosen, frame.outlines);
      drawDecisive(drawing, centred, about.decisive);
    }
    this.map.draw(frame.number, settings);
  }

  /** Contrast turns about each channel's own mean, so that it does not black out a dark fundus. */
  tone() {
    const { redFree, contrast, brightness } = this.settings;
    const plain = !redFree && contrast === 1 && brightness === 1;
    const means = plain ? [0, 0, 0] : (this.view.means ??= channelMeans(this.frame.picture));
    const rows = [0, 1, 2].flatMap((channel) => {
      const source = redFree ? 1 : channel;
      const row = [0, 0, 0, 0, brightness * means[source] * (1 - contrast)];
      row[source] = brightness * contrast;
      return row;
    });
    this.part("feColorMatrix").setAttribute("values", [...rows, 0, 0, 0, 1, 0].join(" "));
    this.part(".pixels").style.filter = plain ? "" : `url(#${this.part("filter").id})`;
  }

  /** The point under `fixed`, in the canvas's pixels, stays where it is. */
  zoomTo(zoom, fixed) {
    if (!this.frame?.picture) return;
    const under = () => this.matrix.inverse().transformPoint(fixed);
    const before = fixed && under();
    this.view.zoom = zoom > this.fit ? Math.min(zoom, MOST_ZOOM) : null;
    const after = fixed && under();
    this.moveBy(fixed ? before.x - after.x : 0, fixed ? before.y - after.y : 0);
  }

  zoomBy(factor, fixed) {
    if (this.frame?.picture) this.zoomTo(factor * this.matrix.a, fixed);
  }

  /** Between the whole image and its own pixels; a small image, which already shows them, is doubled. */
  toggleZoom(fixed) {
    if (this.frame?.picture) this.zoomTo(this.view.zoom ? 0 : this.fit < 1 ? 1 : 2 * this.fit, fixed);
  }

  /** In the screen's pixels. */
  pan(right, down) {
    if (this.frame?.picture) this.moveBy(right / this.matrix.a, down / this.matrix.d);
  }

  moveBy(...offsets) {
    const { about, zoom, centre } = this.view;
    const within = (size, axis) => Math.min(Math.max(centre[axis] + offsets[axis], 0), size);
    this.view.centre = [about.columns, about.rows].map((size, axis) => (zoom ? within(size, axis) : size / 2));
    this.draw();
  }

  nextLesion() {
    const lesions = this.view?.about?.decisive;
    if (!lesions?.length) return;
    this.view.lesion = (this.view.lesion + 1) % lesions.length;
    this.view.centre = lesions[this.view.lesion].centre;
    this.zoomTo(Math.max(this.view.zoom, 1, 3 * this.fit));
  }

  followPointer() {
    const { stage } = this;
    const place = (event) => ({ x: devicePixelRatio * event.offsetX, y: devicePixelRatio * event.offsetY });
    let last;
    stage.addEventListener("pointerdown", (event) => {
      stage.setPointerCapture(event.pointerId);
      last = place(event);
    });
    stage.addEventListener("pointermove", (event) => {
      if (!stage.hasPointerCapture(event.pointerId)) return;
      const now = place(event);
      this.pan(last.x - now.x, last.y - now.y);
      last = now;
    });
    stage.addEventListener("dblclick", (event) => this.toggleZoom(place(event)));
    stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      if (this.view?.about?.frames.length > 1 && !event.ctrlKey) this.step(Math.sign(event.deltaY));
      else this.zoomBy(Math.exp(-event.deltaY / 400), place(event));
    });
  }
}

/** The small picture that is kept of a purged visit has its outlines drawn in, and nothing else to describe. */
async function loadKept({ query, frames }) {
  const picture = await createImageBitmap(await (await ask(`/kept/picture?${query}`)).blob());
  frames.set(0, { number: 0, picture, outlines: {}, problem: "" });
  return { columns: picture.width, rows: picture.height, stretch: 1, frames: [""], start: 0, segments: [], decisive: [] };
}

/** Outlines that fail to load must never pass for an image with no lesions. */
async function fetchFrame({ query, about }, number) {
  const [picture, outlines] = await Promise.allSettled([
    ask(`/picture?${query}&frame=${number}`).then(async (response) => createImageBitmap(await response.blob())),
    about.blind ? {} : ask(`/outlines?${query}&frame=${number}`).then((response) => response.json()),
  ]);
  let problem = "";
  if (picture.reason) problem = `The image could not be loaded. ${picture.reason.message}`;
  else if (outlines.reason) problem = `The outlines could not be loaded, so lesions are not marked. ${outlines.reason.message}`;
  return { number, picture: picture.value, outlines: outlines.value ?? {}, problem };
}

/** From 0 to 1, leaving out the black surround. */
function channelMeans(picture, side = 64) {
  const context = new OffscreenCanvas(side, side).getContext("2d");
  context.drawImage(picture, 0, 0, side, side);
  const { data } = context.getImageData(0, 0, side, side);
  const lit = [...Array(side * side).keys()].filter((pixel) => data[4 * pixel] > 15);
  return [0, 1, 2].map((channel) => lit.reduce((sum, pixel) => sum + data[4 * pixel + channel], 0) / 255 / (lit.length || 1));
}
