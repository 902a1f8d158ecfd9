"use strict";

async function inflate(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate-raw"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The inverse of `deflated` in __init__.py.
async function unpackHu(base64, { rows, columns }) {
  const bytes = await inflate(base64), hu = new Int16Array(rows * columns);
  for (let row = 0, n = 0; row < rows; row++) {
    for (let column = 0, along = 0; column < columns; column++, n++) {
      const zigzag = bytes[n] | (bytes[n + hu.length] << 8);
      along += (zigzag >> 1) ^ -(zigzag & 1);
      hu[n] = along + (row ? hu[n - columns] : 0);
    }
  }
  return hu;
}

function saveFile(name, content) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([content].flat())) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

// One or two images in HU on a canvas. Zoom, pan and window belong to the stage, and so outlast a change of image.
// A scene has `box` (what `images` cover) and `frame` (what a zoom of 1 shows), both {top, left, rows, columns}.
class Stage {
  view = "single"; // or wipe, both, difference
  drag = "pan"; // or window
  zoom = 1;
  pan = [0, 0];
  wipe = 0.5;
  windows = { images: null, difference: null }; // null follows the scene
  pointer = null;
  crosshair = false;
  #touches = new Map();
  #dragging = null;

  // `inPage`: the bare wheel and a swipe are left to the page, for scrolling.
  constructor(canvas, changed, { inPage }) {
    Object.assign(this, { canvas, changed, inPage });
    canvas.addEventListener("pointerdown", (event) => this.#press(event));
    canvas.addEventListener("pointermove", (event) => this.#move(event));
    canvas.addEventListener("lostpointercapture", (event) => {
      this.#touches.delete(event.pointerId);
      this.#dragging = null;
    });
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    for (const name of ["touchstart", "touchmove"]) {
      canvas.addEventListener(name, (event) => event.touches.length > 1 && event.cancelable && event.preventDefault(), { passive: false });
    }
    canvas.addEventListener("wheel", (event) => {
      if (!this.scene || (inPage && !event.ctrlKey && !event.metaKey)) return;
      event.preventDefault();
      this.zoomBy(Math.exp(-clamp(event.deltaY, -40, 40) / 120), [event.offsetX, event.offsetY]);
    }, { passive: false });
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  get #kind() { return this.view === "difference" ? "difference" : "images"; }
  get window() { return this.windows[this.#kind] ?? (this.view === "difference" ? [-70, 70] : this.scene.window); }

  show(scene) {
    this.scene = scene;
    this.paint();
  }

  setWindow(window) {
    this.windows[this.#kind] = window;
    this.paint();
  }

  reset() {
    Object.assign(this, { zoom: 1, pan: [0, 0], wipe: 0.5, windows: { images: null, difference: null } });
    this.paint();
  }

  paint() {
    if (!this.scene) return;
    const { box, images: [first, second] } = this.scene, [low, high] = this.window, gain = 255 / (high - low);
    const images = this.view === "difference" ? [Int32Array.from(first, (hu, n) => hu - second[n])] : this.scene.images;
    this.sheets = images.map((hu) => {
      const grey = new ImageData(box.columns, box.rows), sheet = new OffscreenCanvas(box.columns, box.rows);
      for (let n = 0; n < hu.length; n++) {
        grey.data[4 * n] = grey.data[4 * n + 1] = grey.data[4 * n + 2] = (hu[n] - low) * gain;
        grey.data[4 * n + 3] = 255;
      }
      sheet.getContext("2d").putImageData(grey, 0, 0);
      return sheet;
    });
    this.draw();
  }

  // x and y are the slice's point at the centre of each pane, so that panes zoom and pan together.
  #geometry() {
    const { frame } = this.scene, width = this.canvas.clientWidth, height = this.canvas.clientHeight;
    const pane = this.view === "both" ? width / 2 : width;
    const scale = this.zoom * Math.min(pane / frame.columns, height / frame.rows);
    return { width, height, pane, scale, x: frame.left + frame.columns / 2 + this.pan[0], y: frame.top + frame.rows / 2 + this.pan[1] };
  }

  #slicePoint([across, down]) {
    const { height, pane, scale, x, y } = this.#geometry();
    return [x + ((across % pane) - pane / 2) / scale, y + (down - height / 2) / scale];
  }

  // The pixel under the pointer or the crosshair, with each image's HU there.
  probe() {
    const { box, images } = this.scene, { x, y } = this.#geometry();
    if (!this.crosshair && !this.pointer) return null;
    const [column, row] = (this.crosshair ? [x, y] : this.#slicePoint(this.pointer)).map(Math.floor);
    const down = row - box.top, across = column - box.left;
    if (!(down >= 0 && down < box.rows && across >= 0 && across < box.columns)) return null;
    return { row, column, hu: images.map((hu) => hu[down * box.columns + across]) };
  }

  describe() {
    const [low, high] = this.window.map(Math.round);
    return `Window ${low} to ${high} HU · zoom ${this.zoom.toFixed(1)}×`;
  }

  draw() {
    if (!this.scene) return;
    const { canvas, view, scene: { box, labels } } = this, { width, height, pane, scale, x, y } = this.#geometry();
    const pen = canvas.getContext("2d"), split = { wipe: this.wipe * width, both: pane }[view] ?? width;
    canvas.style.touchAction = this.inPage && this.zoom === 1 && this.drag === "pan" ? "pan-y" : "none";
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.fillRect(0, 0, width, height);
    pen.imageSmoothingEnabled = !this.inPage || scale * devicePixelRatio < 2; // a workstation interpolates
    pen.fillStyle = "#e69f00";
    this.sheets.forEach((sheet, side) => {
      const centre = pane / 2 + side * (width - pane);
      pen.save();
      pen.beginPath();
      pen.rect(side ? split : 0, 0, side ? width - split : split, height);
      pen.clip();
      pen.drawImage(sheet, centre + (box.left - x) * scale, height / 2 + (box.top - y) * scale, box.columns * scale, box.rows * scale);
      for (const offset of this.crosshair ? [-14, 5] : []) {
        pen.fillRect(centre + offset, height / 2 - 0.5, 9, 1);
        pen.fillRect(centre - 0.5, height / 2 + offset, 1, 9);
      }
      pen.restore();
    });
    if (this.sheets.length > 1) pen.fillRect(split - 1, 0, 2, height);
    if (view === "wipe") pen.fillRect(split - 6, height / 2 - 16, 12, 32);
    Object.assign(pen, { font: "13px system-ui, sans-serif", shadowColor: "#000", shadowBlur: 4 });
    (view === "difference" ? [labels.join(" − ")] : labels).forEach((label, side) => {
      pen.textAlign = side ? "right" : "left";
      pen.fillText(label, side ? width - 8 : 8, 18, width / this.sheets.length - 16);
    });
    this.changed();
  }

  // In pixels of the slice.
  #panBy(across, down) {
    const { frame } = this.scene;
    this.pan = [clamp(this.pan[0] + across, -frame.columns / 2, frame.columns / 2), clamp(this.pan[1] + down, -frame.rows / 2, frame.rows / 2)];
  }

  zoomBy(factor, about) {
    const before = about && this.#slicePoint(about);
    this.zoom = clamp(this.zoom * factor, 1, 40);
    if (this.zoom < 1.001) this.zoom = 1;
    if (about) this.#panBy(...this.#slicePoint(about).map((after, axis) => before[axis] - after));
    this.draw();
  }

  // In pixels of the screen: across widens the window, and down raises its level.
  #windowBy(across, down) {
    const [low, high] = this.window, centre = low + (high - low) * (0.5 + down / 400);
    const half = clamp(((high - low) / 2) * Math.exp(across / 200), 5, 10000);
    this.setWindow([centre - half, centre + half]);
  }

  #press(event) {
    if (!this.scene) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.#touches.set(event.pointerId, (this.pointer = [event.offsetX, event.offsetY]));
    const reach = event.pointerType === "touch" ? 28 : 16;
    const onLine = this.view === "wipe" && Math.abs(event.offsetX - this.wipe * this.canvas.clientWidth) < reach;
    const scrolls = event.pointerType === "touch" && this.canvas.style.touchAction === "pan-y";
    this.#dragging = event.shiftKey || event.button === 2 ? "window" : onLine ? "wipe" : scrolls ? null : this.drag;
    this.crosshair = false;
    this.draw();
  }

  #move(event) {
    if (!this.scene) return;
    const now = (this.pointer = [event.offsetX, event.offsetY]), last = this.#touches.get(event.pointerId);
    const hadCrosshair = this.crosshair, { scale } = this.#geometry();
    this.crosshair = false;
    if (!last) return hadCrosshair ? this.draw() : this.changed();
    this.#touches.set(event.pointerId, now);
    const [across, down] = [now[0] - last[0], now[1] - last[1]];
    const other = [...this.#touches].find(([id]) => id !== event.pointerId)?.[1];
    if (other) {
      const apart = (point) => Math.max(1, Math.hypot(point[0] - other[0], point[1] - other[1]));
      this.#panBy(-across / 2 / scale, -down / 2 / scale);
      return this.zoomBy(apart(now) / apart(last), [(now[0] + other[0]) / 2, (now[1] + other[1]) / 2]);
    }
    if (this.#dragging === "window") return this.#windowBy(across, down);
    if (this.#dragging === "wipe") this.wipe = clamp(now[0] / this.canvas.clientWidth, 0.01, 0.99);
    if (this.#dragging === "pan") this.#panBy(-across / scale, -down / scale);
    this.draw();
  }

  // Whether the key was one of the stage's.
  key(event) {
    if (!this.scene || event.metaKey || (event.ctrlKey && !event.altKey)) return false; // both together are AltGr
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key], wipe = { ",": -0.05, ".": 0.05 }[event.key];
    if (arrow && event.shiftKey) this.#windowBy(20 * arrow[0], 20 * arrow[1]);
    else if (arrow) {
      const step = event.altKey ? 1 : Math.ceil(24 / this.#geometry().scale);
      this.#panBy(step * arrow[0], step * arrow[1]);
      this.crosshair = true;
    } else if (factor) this.zoomBy(factor);
    else if (wipe) this.wipe = clamp(this.wipe + wipe, 0.01, 0.99);
    else if (event.key === "0") this.reset();
    else return false;
    event.preventDefault();
    this.draw();
    return true;
  }

  // The select `window`, whose values are "low,high" or "" for none of them, the select `drag`, and three buttons.
  connect(control) {
    control("window").addEventListener("change", ({ target }) => target.value && this.setWindow(target.value.split(",").map(Number)));
    control("drag").addEventListener("change", ({ target }) => { this.drag = target.value; this.draw(); });
    control("in").addEventListener("click", () => this.zoomBy(1.5));
    control("out").addEventListener("click", () => this.zoomBy(1 / 1.5));
    control("reset").addEventListener("click", () => this.reset());
    const changed = this.changed;
    this.changed = () => {
      control("window").value = this.window.join();
      if (control("window").selectedIndex < 0) control("window").value = "";
      changed();
    };
  }
}
