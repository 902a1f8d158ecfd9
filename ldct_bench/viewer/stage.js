// One or two images in HU on a canvas. Zoom, pan, window and crosshair belong to the stage, and outlast a change of image.
//
//   new Stage(canvas, changed, { inPage, adjusted })
//       `changed` is called after each drawing and each move of the pointer; `adjusted` after the user has changed
//       the zoom, pan, wipe, window or crosshair. `inPage` leaves the bare wheel and a swipe to the page, for
//       scrolling, and lets a click pin the crosshair. Without it the crosshair goes as soon as the pointer is used.
//   show({ box, frame, window, images, labels, outlines, patches })
//       `box` is what the images cover and `frame` what a zoom of 1 shows, both { top, left, rows, columns }.
//       Optional: `outlines` are { name, colour, box, pixels }, and `patches` has a list of boxes for each image.
//   view, drag             "single", "wipe", "both" or "difference"; "pan" or "window".
//   window, setWindow()    [low, high] in HU. setWindow(null) follows the scene again.
//   crosshair, pin()       [column, row] or null. pin(null) removes it, as Escape does.
//   resetView(), reset()   The first undoes zoom, pan, wipe and crosshair, as the key 0 does; the second, the window too.
//   probe(), describe()    The pixel that is pointed at; the window and zoom in words.
//   picture(caption)       A canvas to save: the view without handle or crosshair, over lines of { name, colour }.
//   key(event)             Acts on a key, and returns whether it was the stage's.
//   connect(control)       Wires up the controls that `control(name)` returns:
//       window             a select of "low,high", "" for any other window, and optionally "scene";
//       drag               a select; in, out, reset: buttons, of which the last calls resetView();
//       width, level       optional: <input type="number" step="any">, which show the window and take a typed one.
//                          Keys that are typed there are not for key(), nor for the page's own shortcuts;
//       unpin              optional: a button that removes the crosshair, and is disabled without one.

function saveFile(name, content) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([content].flat())) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

// Returns the place of a slice's pixel in an array that covers `box`, or -1.
function placeIn(box, column, row) {
  const down = row - box.top, across = column - box.left;
  return down >= 0 && down < box.rows && across >= 0 && across < box.columns ? down * box.columns + across : -1;
}

// Returns [low, high], within what 16 bits of HU can need, and as short as an address holds them.
function windowOf(width, level) {
  const half = clamp(width, 1, 65536) / 2, centre = clamp(level, -32768, 32768);
  return [centre - half, centre + half].map((hu) => Math.round(1000 * hu) / 1000);
}

class Stage {
  static MOST_ZOOM = 40;
  view = "single";
  drag = "pan";
  zoom = 1;
  pan = [0, 0]; // from the frame's centre, in pixels of the slice
  wipe = 0.5;
  windows = { images: null, difference: null }; // null follows the scene
  pointer = null; // on the canvas
  crosshair = null;

  constructor(canvas, changed, { inPage, adjusted = () => {} }) {
    Object.assign(this, { canvas, changed, inPage, adjusted });
    followGestures(this);
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  get #kind() { return this.view === "difference" ? "difference" : "images"; }
  get window() { return this.windows[this.#kind] ?? (this.view === "difference" ? [-70, 70] : this.scene.window); }

  show(scene) {
    this.scene = { outlines: [], patches: [], ...scene };
    this.paint();
  }

  // Takes a change that the user has made.
  adjust(values) {
    Object.assign(this, values);
    if (this.scene) this.pan = this.#heldPan();
    if ("windows" in values) this.paint();
    else this.draw();
    this.adjusted();
  }

  setWindow(window) { this.adjust({ windows: { ...this.windows, [this.#kind]: window } }); }
  pin(crosshair) { this.adjust({ crosshair }); }
  resetView() { this.adjust({ zoom: 1, pan: [0, 0], wipe: 0.5, crosshair: null }); }

  reset() {
    this.resetView();
    this.adjust({ windows: { images: null, difference: null } });
  }

  paint() {
    if (!this.scene) return;
    const { box, images } = this.scene, [first, second] = images;
    const shown = this.view === "difference" ? [Int32Array.from(first).map((hu, n) => hu - second[n])] : images;
    this.sheets = shown.map((hu) => greySheet(hu, box, this.window));
    this.draw();
  }

  draw() {
    const { canvas } = this;
    if (!this.scene) return;
    canvas.style.touchAction = this.inPage && this.zoom === 1 && this.drag === "pan" ? "pan-y" : "none";
    drawStage(sizedPen(canvas, canvas.clientWidth, canvas.clientHeight, devicePixelRatio), this, { hasTools: true });
    this.changed();
  }

  picture(caption) { return captionedPicture(this, caption); }

  // The pan goes as far as shows the frame's edge, so a zoom of 1 is always centred.
  #heldPan() {
    const { frame } = this.scene, share = (1 - 1 / this.zoom) / 2;
    return [frame.columns, frame.rows].map((size, axis) => clamp(this.pan[axis], -share * size, share * size));
  }

  // x and y are the slice's point at the centre of each pane, so that panes zoom and pan together.
  geometry() {
    const { frame } = this.scene, width = this.canvas.clientWidth, height = this.canvas.clientHeight, pan = this.#heldPan();
    const pane = this.view === "both" ? width / 2 : width;
    const scale = this.zoom * Math.min(pane / frame.columns, height / frame.rows);
    return { width, height, pane, scale, x: frame.left + frame.columns / 2 + pan[0], y: frame.top + frame.rows / 2 + pan[1] };
  }

  // Returns how far a point of the canvas is from the centre of its pane.
  fromCentre([across, down]) {
    const { height, pane } = this.geometry();
    return [across - (this.view === "both" && across >= pane ? 1.5 : 0.5) * pane, down - height / 2];
  }

  slicePoint(offset) {
    const { scale, x, y } = this.geometry();
    return [x + offset[0] / scale, y + offset[1] / scale];
  }

  pixelAt(point) { return this.slicePoint(this.fromCentre(point)).map(Math.floor); }

  // Shows a point of the slice at an offset from the panes' centres.
  place(point, offset, zoom = this.zoom) {
    this.zoom = zoom < 1.001 ? 1 : Math.min(zoom, Stage.MOST_ZOOM);
    const { frame } = this.scene, { scale } = this.geometry();
    this.adjust({ pan: [point[0] - offset[0] / scale - frame.left - frame.columns / 2, point[1] - offset[1] / scale - frame.top - frame.rows / 2] });
  }

  // About a point of the canvas, or else towards the crosshair, or else about the centre.
  zoomBy(factor, about) {
    if (!this.scene) return;
    const offset = about ? this.fromCentre(about) : [0, 0];
    this.place(!about && this.crosshair ? this.crosshair.map((index) => index + 0.5) : this.slicePoint(offset), offset, this.zoom * factor);
  }

  // In pixels of the screen: across widens the window, and down raises its level.
  windowBy(across, down) {
    const [low, high] = this.window;
    this.setWindow(windowOf(Math.max(10, (high - low) * Math.exp(across / 200)), low + (high - low) * (0.5 + down / 400)));
  }

  // The pixel under the crosshair or the pointer, with each image's HU there and the names of the outlines around it.
  probe() {
    if (!this.scene || (!this.crosshair && !this.pointer)) return null;
    const { box, images, outlines } = this.scene, [column, row] = this.crosshair ?? this.pixelAt(this.pointer);
    const place = placeIn(box, column, row), around = outlines.filter((outline) => outline.pixels[placeIn(outline.box, column, row)]);
    return place < 0 ? null : { row, column, hu: images.map((hu) => hu[place]), names: around.map(({ name }) => name) };
  }

  describe() {
    const [low, high] = this.window.map(Math.round);
    return `Window ${low} to ${high} HU · zoom ${this.zoom.toFixed(1)}×`;
  }

  // The view follows the crosshair, as far as it can pan.
  #moveCrosshair([across, down], step) {
    const { box } = this.scene, [column, row] = this.crosshair ?? this.slicePoint([0, 0]).map(Math.floor);
    this.crosshair = [clamp(column + step * across, box.left, box.left + box.columns - 1), clamp(row + step * down, box.top, box.top + box.rows - 1)];
    this.zoomBy(1);
  }

  key(event) {
    if (!this.scene || event.metaKey || (event.ctrlKey && !event.altKey)) return false; // both together are AltGr
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key], wipe = { ",": -0.05, ".": 0.05 }[event.key];
    if (arrow && event.shiftKey) this.windowBy(20 * arrow[0], 20 * arrow[1]);
    else if (arrow) this.#moveCrosshair(arrow, event.altKey ? 1 : Math.ceil(24 / this.geometry().scale));
    else if (factor) this.zoomBy(factor);
    else if (wipe) this.adjust({ wipe: clamp(this.wipe + wipe, 0.01, 0.99) });
    else if (event.key === "0") this.resetView();
    else if (event.key === "Escape" && this.crosshair) this.pin(null);
    else return false;
    event.preventDefault();
    return true;
  }

  connect(control) {
    const presets = control("window"), fields = [control("width"), control("level")].filter(Boolean), unpin = control("unpin");
    presets.addEventListener("change", () => presets.value && this.setWindow(presets.value === "scene" ? null : presets.value.split(",").map(Number)));
    control("drag").addEventListener("change", ({ target }) => this.adjust({ drag: target.value }));
    control("in").addEventListener("click", () => this.zoomBy(1.5));
    control("out").addEventListener("click", () => this.zoomBy(1 / 1.5));
    control("reset").addEventListener("click", () => this.resetView());
    unpin?.addEventListener("click", () => this.pin(null));

    let shownWindow = null; // the fields are filled only when it changes, so that typing is not disturbed
    const widthAndLevel = ([low, high] = this.window) => [high - low, (low + high) / 2];
    fields.forEach((field, n) => field.addEventListener("change", () => {
      if (!this.scene) return;
      const isValid = Number.isFinite(field.valueAsNumber) && (n > 0 || field.valueAsNumber > 0);
      shownWindow = null;
      if (isValid) this.setWindow(windowOf(...widthAndLevel().with(n, field.valueAsNumber)));
      else this.changed();
    }));

    const changed = this.changed;
    this.changed = () => {
      const values = [...presets.options].map(({ value }) => value), window = this.window.join();
      presets.value = [this.windows[this.#kind] ? window : "scene", window, ""].find((value) => values.includes(value));
      control("drag").value = this.drag;
      if (window !== shownWindow) fields.forEach((field, n) => { field.value = Math.round(2 * widthAndLevel()[n]) / 2; });
      shownWindow = window;
      if (unpin) unpin.disabled = !this.crosshair;
      changed();
    };
  }
}
