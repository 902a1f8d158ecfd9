// Drawing a stage. Its ground is black in every theme, as on a workstation.
const TOOL_COLOUR = "#e69f00", PATCH_COLOUR = "#ff4040", STAGE_FONT = "13px system-ui, sans-serif", LINE_PX = 17;

function greySheet(hu, { rows, columns }, [low, high]) {
  const grey = new ImageData(columns, rows), { data } = grey, sheet = new OffscreenCanvas(columns, rows), gain = 255 / (high - low);
  for (let n = 0; n < hu.length; n++) {
    data[4 * n] = data[4 * n + 1] = data[4 * n + 2] = (hu[n] - low) * gain;
    data[4 * n + 3] = 255;
  }
  sheet.getContext("2d").putImageData(grey, 0, 0);
  return sheet;
}

// Returns the pen of a blackened canvas, which takes the screen's pixels.
function sizedPen(canvas, width, height, density) {
  const pen = Object.assign(canvas, { width: width * density, height: height * density }).getContext("2d");
  pen.scale(density, density);
  pen.fillRect(0, 0, width, height);
  return Object.assign(pen, { font: STAGE_FONT, textBaseline: "middle" });
}

// Returns the edges between a mask's pixels and the others, in pixels of the slice.
function edgesOf({ box, pixels }) {
  const path = new Path2D(), isIn = (column, row) => pixels[placeIn(box, column, row)] ?? 0;
  for (let row = box.top; row <= box.top + box.rows; row++) {
    for (let column = box.left; column <= box.left + box.columns; column++) {
      if (isIn(column, row) !== isIn(column, row - 1)) { path.moveTo(column, row); path.lineTo(column + 1, row); }
      if (isIn(column, row) !== isIn(column - 1, row)) { path.moveTo(column, row); path.lineTo(column, row + 1); }
    }
  }
  return path;
}

// Breaks a text into lines: between words, and within one that is wider than a line.
function wrapped(pen, text, width) {
  const lines = [""], fits = (line) => pen.measureText(line.trimEnd()).width <= width;
  for (const piece of text.split(/(?<= )/).flatMap((word) => (fits(word) ? [word] : [...word]))) {
    if (lines.at(-1) && !fits(lines.at(-1) + piece)) lines.push("");
    lines[lines.length - 1] += piece;
  }
  return lines.map((line) => line.trimEnd());
}

// White on black, and never squeezed. A very long name loses its middle, since variants differ at their ends.
function drawLabel(pen, text, room, rightEdge) {
  const lines = wrapped(pen, text, room - 12);
  (lines.length > 3 ? [lines[0], "…", ...lines.slice(-2)] : lines).forEach((line, n) => {
    const width = pen.measureText(line).width + 10, left = rightEdge ? rightEdge - width : 0;
    pen.fillStyle = "#000";
    pen.fillRect(left, n * LINE_PX, width, LINE_PX + 3);
    pen.fillStyle = "#fff";
    pen.fillText(line, left + 5, (n + 0.5) * LINE_PX + 3);
  });
}

// The pen takes pixels of the slice, of which one is `scale` wide on the screen.
function drawOverlays(pen, { box, outlines }, patches, scale) {
  pen.beginPath();
  pen.rect(box.left, box.top, box.columns, box.rows);
  pen.clip();
  Object.assign(pen, { lineWidth: 2 / scale, lineCap: "square" });
  for (const outline of outlines) {
    pen.strokeStyle = outline.colour;
    pen.stroke((outline.edges ??= edgesOf(outline)));
  }
  pen.strokeStyle = PATCH_COLOUR;
  for (const { left, top, columns, rows } of patches) pen.strokeRect(left + 1 / scale, top + 1 / scale, columns - 2 / scale, rows - 2 / scale);
}

function drawCrosshair(pen, across, down, gap) {
  for (const [colour, rim] of [["#000", 1], ["#5ff", 0]]) {
    pen.fillStyle = colour;
    for (const offset of [-gap - 10, gap]) {
      pen.fillRect(across + offset - rim, down - 1 - rim, 10 + 2 * rim, 2 + 2 * rim);
      pen.fillRect(across - 1 - rim, down + offset - rim, 2 + 2 * rim, 10 + 2 * rim);
    }
  }
}

// `hasTools`: with the wipe's handle and the crosshair.
function drawStage(pen, stage, { hasTools }) {
  const { view, scene, sheets } = stage, { box, labels } = scene, { width, height, pane, scale, x, y } = stage.geometry();
  const split = { wipe: stage.wipe * width, both: pane }[view] ?? width, centreOf = (side) => pane / 2 + side * (width - pane);
  const within = (left, right, draw) => {
    pen.save();
    pen.beginPath();
    pen.rect(left, 0, right - left, height);
    pen.clip();
    draw();
    pen.restore();
  };
  pen.imageSmoothingEnabled = !stage.inPage || scale * devicePixelRatio < 2; // a workstation interpolates
  sheets.forEach((sheet, side) => within(side ? split : 0, side ? width : split, () => {
    pen.transform(scale, 0, 0, scale, centreOf(side) - x * scale, height / 2 - y * scale);
    pen.drawImage(sheet, box.left, box.top);
    drawOverlays(pen, scene, (view === "difference" ? scene.patches.flat() : scene.patches[side]) ?? [], scale);
  }));

  const crosshair = hasTools && stage.crosshair, gap = Math.max(4, scale / 2 + 1);
  const [across, down] = crosshair ? [(crosshair[0] + 0.5 - x) * scale, height / 2 + (crosshair[1] + 0.5 - y) * scale] : [];
  pen.fillStyle = TOOL_COLOUR;
  if (sheets.length > 1) { // the divider makes way for the crosshair
    const opening = view === "wipe" && Math.abs(centreOf(0) + across - split) < gap + 10 ? [down - gap - 14, down + gap + 14] : [0, 0];
    pen.fillRect(split - 1, 0, 2, clamp(opening[0], 0, height));
    pen.fillRect(split - 1, clamp(opening[1], 0, height), 2, height - clamp(opening[1], 0, height));
  }
  if (hasTools && view === "wipe") pen.fillRect(split - 16, height - 12, 32, 12);
  (view === "difference" ? [labels.join(" − ")] : labels).forEach((label, side) => drawLabel(pen, label, width / sheets.length, side && width));
  for (const side of !crosshair ? [] : view === "both" ? [0, 1] : [0]) {
    within(side * pane, (side + 1) * pane, () => drawCrosshair(pen, centreOf(side) + across, down, gap));
  }
}

function captionedPicture(stage, caption) {
  const { width, height } = stage.geometry(), canvas = document.createElement("canvas");
  const lines = caption.flatMap(({ name, colour }) => wrapped(sizedPen(canvas, 1, 1, 1), name, width - 10).map((text) => ({ text, colour })));
  const pen = sizedPen(canvas, width, height + LINE_PX * lines.length + 10, Math.max(2, devicePixelRatio));
  drawStage(pen, stage, { hasTools: false });
  lines.forEach(({ text, colour }, n) => Object.assign(pen, { fillStyle: colour }).fillText(text, 5, height + 5 + (n + 0.5) * LINE_PX));
  return canvas;
}
