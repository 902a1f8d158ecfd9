// The viewer, and the links that lead to it. What it shows is kept by address.js.
const viewer = document.getElementById("viewer") && (() => {
  const REFERENCE = ".reference", NO_MASKS = ".none", VIEWS = ["wipe", "both", "difference"];
  const MASK_COLOURS = ["#56b4e9", "#f0e442", "#2fd6a0", "#e98fc1", "#b39dff", "#a6e22e", "#ffffff", "#ffc58a"];
  const STAGE_NAMES = ["zoom", "pan", "wipe", "pin", "window", "difference-window", "drag"];
  const data = JSON.parse(document.getElementById("viewer-data").textContent), names = new Map(data.names);
  const [anchor, anchorName] = names.has("") ? ["", "reference"] : ["input", "input"]; // every slice holds it
  const root = document.getElementById("viewer"), canvas = root.querySelector("canvas");
  const control = (name) => root.querySelector(`[name=${name}]`), part = (name) => root.querySelector(`.${name}`);
  const slices = data.slices.toSorted((a, b) => doses.indexOf(a.dose) - doses.indexOf(b.dose));
  const byNumber = new Map(slices.map((slice) => [slice.number, slice])), firstSlice = byNumber.get(data.start.number) ?? slices[0];
  const holds = (slice, key) => Object.hasOwn(slice.images, key), keyInAddress = (key) => key || REFERENCE;
  const titleOf = (slice) => (doses.length > 1 ? `${slice.title}, ${slice.dose}` : slice.title);
  let shown = null, loads = 0, unpacked = { slice: null };
  if (!slices.length) {
    root.replaceChildren(newElement("p", { textContent: "This page has no room for images. To add one: ldct-bench report RUN --slices SUBJECT:NUMBER" }));
    return { link };
  }

  const stage = new Stage(canvas, showReading, { inPage: true, adjusted: noteStage });
  stage.connect(control);

  function showReading() {
    const at = stage.probe(), readings = [stage.describe()];
    if (at) {
      const [left, right] = at.hu, reference = shown.reference[placeIn(shown.slice.box, at.column, at.row)];
      readings.push(`row ${at.row}, column ${at.column}: ${anchorName} ${reference} HU, left ${left} HU, right ${right} HU, difference ${left - right} HU`);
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
      const other = side === "left" ? anchor : held.at(-1);
      remarks.push(`This page does not hold this slice of ${names.get(key)}, so the ${side} is ${names.get(other)}.`);
      return other;
    });
    return { slice, keys, remarks, held };
  }

  // What is unpacked is kept for as long as the slice is on show.
  function imageOf(slice, key) {
    if (unpacked.slice !== slice) unpacked = { slice, images: new Map() };
    const { hu, bases } = slice.images[key], { images } = unpacked;
    if (!images.has(key)) images.set(key, Promise.all(bases.map((base) => imageOf(slice, base))).then((basesHu) => unpackHu(hu, slice.box, basesHu)));
    return images.get(key);
  }

  // Returns the chosen outlines, and each side's patches.
  async function overlaysOf(slice, keys) {
    const mask = (control("masks").value = address.choice("masks", [NO_MASKS, ...data.masks], ""));
    const hasBoxes = (control("patches").value = address.choice("patches", ["off"], "")) === "";
    const outlines = slice.outlines.filter(({ name }) => !mask || name === mask).map(async ({ name, box, pixels }) =>
      ({ name, box, pixels: await unpackMask(pixels, box), colour: MASK_COLOURS[data.masks.indexOf(name) % MASK_COLOURS.length] }));
    return { outlines: await Promise.all(outlines), patches: hasBoxes ? keys.map((key) => slice.images[key].patches) : [] };
  }

  // Returns the words and colour of each overlay. Patches that the cut hides are counted too.
  function legendOf({ box, outlines, patches, labels }, keys) {
    const overlaps = (patch) => patch.top < box.top + box.rows && box.top < patch.top + patch.rows && patch.left < box.left + box.columns && box.left < patch.left + patch.columns;
    const counts = patches.flatMap((boxes, side) => {
      if (!data.has_patches || ["", "input"].includes(keys[side]) || (side && keys[0] === keys[1])) return [];
      const outside = boxes.filter((patch) => !overlaps(patch)).length, count = `${boxes.length || "no"} sFRC ${boxes.length === 1 ? "patch" : "patches"}`;
      return { name: `${labels[side]} adds ${count}${outside ? `, ${outside} outside this cut` : ""}`, colour: PATCH_COLOUR };
    });
    const mask = control("masks").value, isAbsent = data.masks.includes(mask) && !outlines.length;
    return [...counts, ...outlines, ...(isAbsent ? [{ name: `${mask} is not in this image`, colour: "#aaa" }] : [])];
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
    const [reference, ...images] = await Promise.all([anchor, ...keys].map((key) => imageOf(slice, key)));
    const scores = await Promise.all(keys.map((key) => scoresOf(slice.number, key)));
    const scene = { box: slice.box, frame: slice.frame, window: slice.window, images, labels: keys.map((key) => names.get(key)), ...await overlaysOf(slice, keys) };
    if (ticket !== loads) return; // overtaken by a later choice
    shown = { slice, keys, reference, legend: legendOf(scene, keys) };
    part("legend").replaceChildren(...shown.legend.map(({ name, colour }) => newElement("li", { textContent: name, style: `--colour: ${colour}` })));
    Object.assign(part("other-dose"), { textContent: remarks.join(" "), hidden: !remarks.length });
    part("about").textContent = slice.caption + (held.length < names.size ? ` The page holds ${held.length} of its ${names.size} images.` : "");
    part("scores").textContent = [...new Set(scores)].filter(Boolean).join(" ");
    Object.assign(stage, stageInAddress());
    stage.show(scene);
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
    const name = [slice.title, slice.dose, ...keys.map((key) => key || "reference")].map((text) => text.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^(.{24}).+(.{16})$/u, "$1-$2"));
    const sides = stage.view === "difference" ? `${left} minus ${right}` : `Left: ${left}. Right: ${right}`;
    const caption = [{ name: `${slice.title}, ${slice.dose}. ${sides}. ${stage.describe()}`, colour: "#fff" }, ...shown.legend];
    savePicture(stage.picture(caption), [...name, stage.view].join("_"));
  }

  control("case").append(...slices.map((slice) => new Option(titleOf(slice), slice.number)));
  control("case").addEventListener("change", ({ target }) => chooseSlice(byNumber.get(Number(target.value))));
  for (const side of ["left", "right"]) {
    control(side).append(...data.names.map(([key, name]) => new Option(name, key)));
    control(side).addEventListener("change", ({ target }) => address.set({ [side]: keyInAddress(target.value) }));
  }
  control("masks").append(new Option("All", ""), new Option("None", NO_MASKS), ...data.masks.toSorted().map((name) => new Option(name, name)));
  control("masks").parentNode.hidden = !data.masks.length;
  control("patches").parentNode.hidden = !data.has_patches;
  for (const name of ["view", "masks", "patches"]) control(name).addEventListener("change", ({ target }) => address.set({ [name]: target.value }));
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
  address.subscribe(["dose", "slice", "left", "right", "view", "masks", "patches", ...STAGE_NAMES], load);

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
