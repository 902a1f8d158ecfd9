// What the mouse, a pen and fingers do to a stage.
function followGestures(stage) {
  const CLICK_PX = 5, { canvas } = stage, pressed = new Map(); // each pointer's place on the canvas
  const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]), middle = (a, b) => [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];
  let gesture = null;

  function pointOf({ clientX, clientY }) {
    const { left, top } = canvas.getBoundingClientRect();
    return [clientX - left - canvas.clientLeft, clientY - top - canvas.clientTop];
  }

  // A gesture holds one point of the slice under the pointer, whichever pane or divider that then crosses.
  function holding(start, offset) {
    const point = stage.slicePoint(offset);
    return (now, zoom) => stage.place(point, offset.map((value, axis) => value + now[axis] - start[axis]), zoom);
  }

  function dragOf(event, start) {
    const { wipe } = stage, isTouch = event.pointerType === "touch", hold = holding(start, stage.fromCentre(start));
    const isOnLine = stage.view === "wipe" && Math.abs(start[0] - wipe * canvas.clientWidth) < (isTouch ? 28 : 16);
    const moves = {
      window: (now, last) => stage.windowBy(now[0] - last[0], now[1] - last[1]),
      wipe: (now) => stage.adjust({ wipe: clamp(wipe + (now[0] - start[0]) / canvas.clientWidth, 0.01, 0.99) }),
      pan: (now) => hold(now),
    };
    const move = moves[event.shiftKey || event.button === 2 ? "window" : isOnLine ? "wipe" : stage.drag];
    return { move, start, isClick: event.button === 0, before: { wipe, windows: stage.windows } };
  }

  // Fingers on two panes have no one point between them, so they zoom about the centre.
  function pinchOf(first, second) {
    const { zoom } = stage, start = middle(first, second), offset = middle(stage.fromCentre(first), stage.fromCentre(second));
    const { pane } = stage.geometry(), isAcross = stage.view === "both" && first[0] < pane !== second[0] < pane;
    const hold = holding(start, isAcross ? [0, offset[1]] : offset), span = Math.max(1, apart(first, second));
    return { move: () => hold(middle(...pressed.values()), (zoom * apart(...pressed.values())) / span) };
  }

  function point(event) {
    stage.pointer = pointOf(event);
    if (stage.crosshair && !stage.inPage) stage.pin(null);
    else stage.changed();
    return stage.pointer;
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (!stage.scene) return;
    canvas.setPointerCapture(event.pointerId);
    pressed.set(event.pointerId, point(event));
    if (gesture?.before) stage.adjust(gesture.before); // the first finger of a pinch was not dragging
    gesture = pressed.size === 1 ? dragOf(event, stage.pointer) : pinchOf(...pressed.values());
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!stage.scene) return;
    const now = point(event), last = pressed.get(event.pointerId);
    if (!last || !gesture || (gesture.isClick && apart(now, gesture.start) < CLICK_PX)) return;
    pressed.set(event.pointerId, now);
    gesture.isClick = false;
    gesture.move(now, last);
  });
  canvas.addEventListener("pointerup", () => {
    if (!gesture?.isClick || !stage.inPage) return;
    const pixel = stage.pixelAt(gesture.start), reach = Math.max(0.5, CLICK_PX / stage.geometry().scale);
    const isOnCrosshair = stage.crosshair && apart(pixel, stage.crosshair) < reach;
    stage.pin(isOnCrosshair || placeIn(stage.scene.box, ...pixel) < 0 ? null : pixel);
  });
  canvas.addEventListener("lostpointercapture", (event) => {
    pressed.delete(event.pointerId);
    gesture = pressed.size > 1 ? pinchOf(...pressed.values()) : null;
  });
  canvas.addEventListener("pointerleave", ({ pointerType }) => {
    if (!stage.scene || (pointerType === "touch" && !stage.inPage)) return; // there, a tap's reading stays
    stage.pointer = null;
    stage.changed();
  });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  for (const name of ["touchstart", "touchmove"]) {
    canvas.addEventListener(name, (event) => event.touches.length > 1 && event.cancelable && event.preventDefault(), { passive: false });
  }
  canvas.addEventListener("wheel", (event) => {
    if (!stage.scene || (stage.inPage && !event.ctrlKey && !event.metaKey)) return;
    event.preventDefault();
    stage.zoomBy(Math.exp(-clamp(event.deltaY, -40, 40) / 120), pointOf(event));
  }, { passive: false });
}
