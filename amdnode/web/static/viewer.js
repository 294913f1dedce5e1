// The two panes, what each shows, and the keys and buttons that work them.

import { isCommand, say } from "./console.js";
import { Pane } from "./pane.js";

const LEVELS = { contrast: [1, 1.8, 3], brightness: [1, 1.5, 2.5, 0.7] };
const PAN_PX = 120;

export class Viewer {
  constructor(holder) {
    this.images = JSON.parse(holder.dataset.images);
    this.current = this.images.filter((image) => image.current);
    this.settings = { overlays: true, grid: false, redFree: false, contrast: 1, brightness: 1 };
    this.panes = [...holder.children].map((figure) => this.makePane(figure));
    document.querySelector(".toolbar").addEventListener("click", (event) => this.press(event.target.closest("button")));
    this.strip = [...document.querySelectorAll(".strip button")];
    for (const [place, button] of this.strip.entries()) button.addEventListener("click", () => this.choose(this.current[place]));
    document.addEventListener("keydown", (event) => isCommand(event) && this.obey(event));
    /** Settles when the first images are on screen, or have failed. */
    this.opened = this.showStudy();
  }

  makePane(figure) {
    const pane = new Pane(figure, this.settings);
    const select = pane.part("select");
    for (const { eye, label, date, current } of this.images) {
      select.add(new Option(current ? `${eye} · ${label}` : `${date} · ${eye} · ${label}`));
    }
    select.addEventListener("change", () => {
      this.show(pane, this.images[select.selectedIndex]);
      select.blur();
    });
    for (const name of ["pointerdown", "wheel", "focusin"]) {
      figure.addEventListener(name, () => this.activate(pane), { passive: true });
    }
    return pane;
  }

  /** Each eye's most telling image, the right eye on the left. With one eye, its two most telling. */
  showStudy() {
    const ranked = (this.current.length ? this.current : this.images).toSorted((one, other) => other.rank - one.rank);
    const [first] = ranked;
    const second = ranked.find(({ side }) => side !== first.side) ?? ranked.find(({ kind }) => kind !== first.kind) ?? ranked[1];
    const chosen = this.images.filter((image) => image === first || image === second);
    this.panes[1].figure.hidden = !second;
    this.activate(this.panes[chosen.indexOf(first)]);
    return Promise.all(chosen.map((image, place) => this.show(this.panes[place], image)));
  }

  show(pane, image) {
    pane.figure.hidden = false;
    pane.part("select").selectedIndex = this.images.indexOf(image);
    const opening = pane.open(image);
    this.markStrip();
    return opening;
  }

  /** In the pane that has the same eye, unless it is on screen already. */
  choose(image) {
    const visible = [this.active, this.other].filter((pane) => !pane.figure.hidden);
    const showing = visible.find((pane) => pane.image === image);
    this.activate(showing ?? visible.find((pane) => pane.image.current && pane.image.side === image.side) ?? this.active);
    if (!showing) this.show(this.active, image);
  }

  /** Which of this visit's images are on screen, and which have not been yet. */
  markStrip() {
    for (const [place, button] of this.strip.entries()) {
      const shown = this.panes.some((pane) => !pane.figure.hidden && pane.image === this.current[place]);
      button.ariaPressed = shown;
      if (shown) button.classList.remove("unseen");
    }
  }

  activate(chosen) {
    this.active = chosen;
    this.other = this.panes.find((pane) => pane !== chosen);
    for (const pane of this.panes) pane.figure.classList.toggle("active", pane === chosen);
  }

  press(button) {
    if (button?.dataset.switch) {
      button.ariaPressed = this.settings[button.dataset.switch] = !this.settings[button.dataset.switch];
      this.redraw();
    } else if (button?.dataset.command) {
      this[button.dataset.command](button);
    }
  }

  redraw() {
    for (const pane of this.panes) pane.draw();
  }

  cycle(name) {
    const levels = LEVELS[name];
    this.settings[name] = levels[(levels.indexOf(this.settings[name]) + 1) % levels.length];
    this.redraw();
  }

  contrast(button) {
    this.cycle("contrast");
    button.ariaPressed = this.settings.contrast !== 1;
  }

  zoom() {
    this.active.toggleZoom();
  }

  enlarge(button) {
    if (this.other.image) button.ariaPressed = this.other.figure.hidden = !this.other.figure.hidden;
    this.markStrip();
  }

  /** Beside the active image, the same eye at the visit before. Each press goes further back, and the last returns. */
  compare(button) {
    if (!this.active.image.current && this.other.image) this.activate(this.other);
    const { side, kind } = this.active.image;
    const earlier = this.images.filter((image) => image.earlier && image.side === side && image.kind === kind);
    const next = earlier.toReversed()[earlier.toReversed().indexOf(this.other.image) + 1];
    button.ariaPressed = Boolean(next);
    document.querySelector("[data-command=enlarge]").ariaPressed = false;
    if (next) this.show(this.other, next);
    else if (earlier.length) this.showStudy();
    else say("The node holds no earlier image of this eye and kind. To compare a purged one, send its study again.");
  }

  turn(by) {
    const { current, active } = this;
    if (current.length) this.show(active, current.at((current.indexOf(active.image) + by) % current.length));
  }

  swap() {
    if (!this.other.image) return;
    [this.active.figure.hidden, this.other.figure.hidden] = [this.other.figure.hidden, false];
    this.activate(this.other);
    this.markStrip();
  }

  obey(event) {
    const { active } = this;
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (arrow) {
      if (event.target.matches("input:not([type=checkbox]), select")) return;
      if (event.shiftKey) active.pan(PAN_PX * arrow[0], PAN_PX * arrow[1]);
      else if (arrow[0]) this.turn(arrow[0]);
      else active.step(arrow[1]);
      return event.preventDefault();
    }
    const commands = {
      "+": () => active.zoomBy(1.5),
      "=": () => active.zoomBy(1.5),
      "-": () => active.zoomBy(1 / 1.5),
      b: () => this.cycle("brightness"),
      l: () => active.nextLesion(),
      x: () => this.swap(),
    };
    commands[event.key.toLowerCase()]?.();
  }
}
