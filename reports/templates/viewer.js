"use strict";
(() => {
  const data = JSON.parse(document.getElementById("viewer-data").textContent);
  const root = document.getElementById("viewer"), canvas = root.querySelector("canvas");
  const control = (name) => root.querySelector(`[name=${name}]`);
  // x and y are the image's point at the centre of each pane, so panes zoom and pan together.
  const state = { low: 0, high: 1, zoom: 1, x: 0, y: 0, wipe: 0.5, pointer: null };
  let shown, pixels, pictures;

  // The inverse of `pack` in parts/viewer.py.
  async function unpack(text) {
    const packed = new Blob([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))]).stream();
    const bytes = new Uint8Array(await new Response(packed.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer());
    const hu = new Int16Array(bytes.length / 2);
    for (let n = 0, value = 0; n < hu.length; n++) {
      const zigzag = bytes[n] | (bytes[n + hu.length] << 8);
      hu[n] = value += (zigzag >> 1) ^ -(zigzag & 1);
    }
    return hu;
  }

  function picture(hu) {
    const image = new ImageData(shown.columns, shown.rows), gain = 255 / (state.high - state.low);
    for (let n = 0; n < hu.length; n++) {
      image.data[4 * n] = image.data[4 * n + 1] = image.data[4 * n + 2] = (hu[n] - state.low) * gain;
      image.data[4 * n + 3] = 255;
    }
    const sheet = new OffscreenCanvas(shown.columns, shown.rows);
    sheet.getContext("2d").putImageData(image, 0, 0);
    return sheet;
  }

  function geometry() {
    const width = canvas.clientWidth, height = canvas.clientHeight;
    const pane = control("view").value === "both" ? width / 2 : width;
    return { width, height, pane, scale: state.zoom * Math.min(pane / shown.columns, height / shown.rows) };
  }

  function imagePoint([x, y]) {
    const { height, pane, scale } = geometry();
    return [state.x + ((x % pane) - pane / 2) / scale, state.y + (y - height / 2) / scale];
  }

  function readOut() {
    let text = `Window ${Math.round(state.low)} to ${Math.round(state.high)} HU · zoom ${state.zoom.toFixed(1)}×`;
    const [column, row] = state.pointer ? imagePoint(state.pointer).map(Math.floor) : [-1, -1];
    if (row >= 0 && row < shown.rows && column >= 0 && column < shown.columns) {
      const [left, right] = pixels.map((hu) => hu[row * shown.columns + column]);
      text += ` · row ${row + shown.top}, column ${column + shown.left}: left ${left} HU, right ${right} HU, difference ${left - right} HU`;
    }
    root.querySelector("output").textContent = text;
  }

  function draw() {
    if (!pictures) return;
    const { width, height, pane, scale } = geometry(), view = control("view").value, pen = canvas.getContext("2d");
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.imageSmoothingEnabled = scale * devicePixelRatio < 2;
    const split = { wipe: state.wipe * width, both: pane, difference: width }[view];
    pictures.forEach((sheet, side) => {
      pen.save();
      pen.beginPath();
      pen.rect(side ? split : 0, 0, side ? width - split : split, height);
      pen.clip();
      const centre = pane / 2 + side * (width - pane);
      pen.drawImage(sheet, centre - state.x * scale, height / 2 - state.y * scale, shown.columns * scale, shown.rows * scale);
      pen.restore();
    });
    pen.fillStyle = "#e69f00";
    if (view !== "difference") pen.fillRect(split - 1, 0, 2, height);
    if (view === "wipe") pen.fillRect(split - 6, height / 2 - 16, 12, 32);
    const names = ["left", "right"].map((side) => data.names[control(side).value]);
    pen.font = "13px system-ui, sans-serif";
    pen.shadowColor = "#000";
    pen.shadowBlur = 4;
    (view === "difference" ? [names.join(" − ")] : names).forEach((name, side) => {
      pen.textAlign = side ? "right" : "left";
      pen.fillText(name, side ? width - 8 : 8, 18, view === "difference" ? width - 16 : width / 2 - 16);
    });
    readOut();
  }

  function setWindow(low, high) {
    Object.assign(state, { low, high });
    control("window").value = `${low},${high}`;
    if (control("window").selectedIndex < 0) control("window").value = "";
    const [left, right] = pixels;
    pictures = (control("view").value === "difference" ? [left.map((hu, n) => hu - right[n])] : pixels).map(picture);
    draw();
  }

  const homeWindow = () => (control("view").value === "difference" ? [-70, 70] : shown.window);

  function reset() {
    Object.assign(state, { zoom: 1, x: shown.columns / 2, y: shown.rows / 2, wipe: 0.5 });
    setWindow(...homeWindow());
  }

  async function load() {
    const wanted = () => ["case", "left", "right"].map((name) => control(name).value);
    const [number, ...sides] = wanted(), next = data.cases[number];
    const loaded = await Promise.all(sides.map((side) => unpack(next.images[side])));
    if (String(wanted()) !== String([number, ...sides])) return; // overtaken by a later choice
    const fresh = next !== shown;
    [shown, pixels] = [next, loaded];
    root.querySelector("figcaption span").textContent = shown.caption;
    if (fresh) reset(); else setWindow(state.low, state.high);
  }

  function zoom(factor, about) {
    const before = about && imagePoint(about);
    state.zoom = Math.min(40, Math.max(1, state.zoom * factor));
    if (about) {
      const after = imagePoint(about);
      state.x += before[0] - after[0];
      state.y += before[1] - after[1];
    }
    draw();
  }

  let dragging = null;
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    state.pointer = [event.offsetX, event.offsetY];
    const onLine = control("view").value === "wipe" && Math.abs(event.offsetX - state.wipe * canvas.clientWidth) < 16;
    dragging = event.shiftKey || event.button === 2 ? "window" : onLine ? "wipe" : control("drag").value;
    readOut();
  });
  canvas.addEventListener("pointermove", (event) => {
    const [x, y] = state.pointer ?? [event.offsetX, event.offsetY];
    const dx = event.offsetX - x, dy = event.offsetY - y;
    state.pointer = [event.offsetX, event.offsetY];
    if (dragging === "window") {
      const span = state.high - state.low, centre = state.low + span * (0.5 + dy / 400);
      const half = Math.max(5, (span / 2) * Math.exp(dx / 200));
      return setWindow(centre - half, centre + half);
    }
    if (dragging === "wipe") state.wipe = Math.min(0.99, Math.max(0.01, event.offsetX / canvas.clientWidth));
    if (dragging === "pan") {
      state.x -= dx / geometry().scale;
      state.y -= dy / geometry().scale;
    }
    if (dragging) draw(); else if (shown) readOut();
  });
  canvas.addEventListener("lostpointercapture", () => { dragging = null; });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // the bare wheel scrolls the page
    event.preventDefault();
    zoom(Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 120), [event.offsetX, event.offsetY]);
  }, { passive: false });

  data.cases.forEach((one, n) => control("case").add(new Option(one.title, n)));
  for (const side of ["left", "right"]) data.names.forEach((name, n) => control(side).add(new Option(name, n)));
  control("left").value = 1;
  control("right").value = data.leader;
  for (const name of ["case", "left", "right"]) control(name).addEventListener("change", load);
  control("view").addEventListener("change", () => setWindow(...homeWindow()));
  control("window").addEventListener("change", ({ target }) => target.value && setWindow(...target.value.split(",").map(Number)));
  control("in").addEventListener("click", () => zoom(1.5));
  control("out").addEventListener("click", () => zoom(1 / 1.5));
  control("reset").addEventListener("click", reset);
  new ResizeObserver(draw).observe(canvas);
  load();
})();
