// The viewer, and the links that lead to it. What it shows is kept by address.js.
const viewer = document.getElementById("viewer") && (() => {
  const REFERENCE = ".reference", VIEWS = ["wipe", "both", "difference"];
  const STAGE_NAMES = ["zoom", "pan", "wipe", "pin", "window", "difference-window", "drag"];
  const data = JSON.parse(document.getElementById("viewer-data").textContent), names = new Map(data.names);
  const root = document.getElementById("viewer"), canvas = root.querySelector("canvas");
  const control = (name) => root.querySelector(`[name=${name}]`), part = (name) => root.querySelector(`.${name}`);
  const slices = data.slices.toSorted((a, b) => doses.indexOf(a.dose) - doses.indexOf(b.dose));
  const byNumber = new Map(slices.map((slice) => [slice.number, slice])), firstSlice = byNumber.get(data.start.number);
  const holds = (slice, key) => Object.hasOwn(slice.images, key), keyInAddress = (key) => key || REFERENCE;
  const titleOf = (slice) => (doses.length > 1 ? `${slice.title}, ${slice.dose}` : slice.title);
  let shown = null, loads = 0;

  const stage = new Stage(canvas, showReading, { inPage: true, adjusted: noteStage });
  stage.connect(control);

  function showReading() {
    const at = stage.probe(), readings = [stage.describe()];
    if (at) {
      const [left, right] = at.hu, reference = shown.reference[placeIn(shown.slice.box, at.column, at.row)];
      readings.push(`row ${at.row}, column ${at.column}: reference ${reference} HU, left ${left} HU, right ${right} HU, difference ${left - right} HU`);
      if (at.names.length) readings.push(`in ${at.names.join(", ")}`);
    }
    root.querySelector("output").textContent = readings.join(" · ");
  }

  function noteStage() {
    const rounded = (values, atFirst = "") => {
      const text = [values ?? []].flat().map((value) => Number(value.toFixed(3))).join();
      return text === atFirst ? null : text;
    };
    address.note({
      zoom: rounded(stage.zoom, "1"), pan: rounded(stage.pan, "0,0"), wipe: rounded(stage.wipe, "0.5"), pin: rounded(stage.crosshair),
      window: rounded(stage.windows.images), "difference-window": rounded(stage.windows.difference), drag: stage.drag === "pan" ? null : stage.drag,
    });
  }

  function stageInAddress() {
    const within = (name, atFirst, low, high) => clamp(address.numbers(name, 1)?.[0] ?? atFirst, low, high);
    const windowAt = (name) => {
      const [low, high] = address.numbers(name, 2) ?? [];
      return low < high ? windowOf(high - low, low / 2 + high / 2) : null;
    };
    return {
      view: address.choice("view", VIEWS, "wipe"), drag: address.choice("drag", ["window"], "pan"),
      zoom: within("zoom", 1, 1, Stage.MOST_ZOOM), pan: address.numbers("pan", 2) ?? [0, 0], wipe: within("wipe", 0.5, 0.01, 0.99),
      crosshair: address.numbers("pin", 2)?.map(Math.floor) ?? null, windows: { images: windowAt("window"), difference: windowAt("difference-window") },
    };
  }

  // Returns what to show, and remarks on where that is not what was chosen. The choice stays, for the next dose or slice.
  function choiceInAddress() {
    const title = address.get("slice") ?? firstSlice.title, dose = chosenDose(), remarks = [];
    const same = slices.filter((slice) => slice.title === title), atThisDose = slices.filter((slice) => slice.dose === dose);
    const slice = same.find((slice) => slice.dose === dose) ?? atThisDose.find((slice) => slice.subject === same[0]?.subject)
      ?? atThisDose.find((slice) => slice.title === firstSlice.title) ?? atThisDose[0] ?? same[0] ?? firstSlice;
    if (slice.title !== title || slice.dose !== dose) { // an address's own words are never shown
      remarks.push(`This page does not hold ${same.length ? title : "the slice that the address names"} at ${dose}, so this is ${slice.title} at ${slice.dose}.`);
    }
    const held = [...names.keys()].filter((key) => holds(slice, key));
    const keys = ["left", "right"].map((side) => {
      const key = [...names.keys()].find((key) => keyInAddress(key) === address.get(side)) ?? data.start[side];
      if (holds(slice, key)) return key;
      const other = side === "left" ? "" : held.at(-1);
      remarks.push(`This page does not hold this slice of ${names.get(key)}, so the ${side} is ${names.get(other)}.`);
      return other;
    });
    return { slice, keys, remarks, held };
  }

  async function load() {
    const { slice, keys, remarks, held } = choiceInAddress(), ticket = ++loads;
    control("case").value = slice.number;
    control("view").value = stageInAddress().view;
    ["left", "right"].forEach((side, n) => {
      for (const option of control(side).options) option.disabled = !holds(slice, option.value);
      control(side).value = keys[n];
    });
    root.ariaBusy = true;
    const [reference, ...images] = await Promise.all(["", ...keys].map((key) => unpackHu(slice.images[key], slice.box)));
    const scores = await Promise.all(keys.map((key) => scoresOf(slice.number, key)));
    if (ticket !== loads) return; // overtaken by a later choice
    shown = { slice, keys, reference };
    Object.assign(part("other-dose"), { textContent: remarks.join(" "), hidden: !remarks.length });
    part("about").textContent = slice.caption + (held.length < names.size ? ` The page holds ${held.length} of its ${names.size} images.` : "");
    part("scores").textContent = [...new Set(scores)].filter(Boolean).join(" ");
    Object.assign(stage, stageInAddress());
    stage.show({ box: slice.box, frame: slice.frame, window: slice.window, images, labels: keys.map((key) => names.get(key)) });
    root.ariaBusy = false;
  }

  // Another dose changes the height of what is above, and the viewer stays where it is.
  function chooseSlice({ title, dose }) {
    const top = root.getBoundingClientRect().top;
    address.set({ slice: title, ...(dose !== chosenDose() && { dose: doseInAddress(dose) }) });
    scrollBy(0, root.getBoundingClientRect().top - top);
  }

  function save() {
    const { slice, keys } = shown, [left, right] = keys.map((key) => names.get(key));
    const name = [slice.title, slice.dose, ...keys.map((key) => key || "reference")].map((text) => text.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 48));
    const sides = stage.view === "difference" ? `${left} minus ${right}` : `Left: ${left}. Right: ${right}`;
    savePicture(stage.picture([`${slice.title}, ${slice.dose}. ${sides}.`, stage.describe()]), [...name, stage.view].join("_"));
  }

  control("case").append(...slices.map((slice) => new Option(titleOf(slice), slice.number)));
  control("case").addEventListener("change", ({ target }) => chooseSlice(byNumber.get(Number(target.value))));
  for (const side of ["left", "right"]) {
    control(side).append(...data.names.map(([key, name]) => new Option(name, key)));
    control(side).addEventListener("change", ({ target }) => address.set({ [side]: keyInAddress(target.value) }));
  }
  control("view").addEventListener("change", ({ target }) => address.set({ view: target.value }));
  control("save").addEventListener("click", save);
  canvas.addEventListener("keydown", (event) => {
    const step = { PageDown: 1, PageUp: -1 }[event.key];
    if (!step) return stage.key(event);
    event.preventDefault();
    const { slice } = choiceInAddress(), next = slices[slices.indexOf(slice) + step];
    if (next?.dose === slice.dose) address.set({ slice: next.title });
    else say(`This is the ${step > 0 ? "last" : "first"} slice that the page holds at ${slice.dose}.`);
  });
  part("holds").textContent = `This page holds ${slices.length} of ${data.tested} test slices${doses.length > 1 ? ", counting each dose" : ""}`;
  part("held").textContent = `${slices.map(titleOf).join("; ")}.`;
  address.subscribe(["dose", "slice", "left", "right", "view", ...STAGE_NAMES], load);

  // Makes the slice's name in `element` a link, if the page holds that method's image of it.
  // The link shows all of that image beside the reference, whatever the viewer was last used for.
  function link(element, number, key) {
    const slice = byNumber.get(number);
    if (!slice || !holds(slice, key)) {
      element.title = `Not in this page. To add it: ldct-bench report RUN --slices ${element.textContent}`;
      return;
    }
    const query = new URLSearchParams({ dose: doseInAddress(slice.dose), slice: slice.title, left: REFERENCE, right: key, view: "both" });
    for (const name of STAGE_NAMES) query.set(name, "");
    element.replaceChildren(newElement("a", { href: `?${query}#viewer`, textContent: element.textContent, title: "Show it in the viewer" }));
  }
  for (const element of all("[data-pair]")) link(element, Number(element.dataset.pair), element.dataset.method);
  return { link };
})();
