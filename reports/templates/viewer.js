// The viewer, and the links that lead to it.
const viewer = document.getElementById("viewer") && (() => {
  const data = JSON.parse(document.getElementById("viewer-data").textContent), names = new Map(data.names);
  const root = document.getElementById("viewer"), canvas = root.querySelector("canvas");
  const control = (name) => root.querySelector(`[name=${name}]`), part = (name) => root.querySelector(`.${name}`);
  const slices = new Map(data.slices.map((slice) => [slice.number, slice])), wanted = { ...data.start };
  let loads = 0;

  const stage = new Stage(canvas, () => {
    const at = stage.probe(), [left, right] = at?.hu ?? [];
    const reading = at ? ` · row ${at.row}, column ${at.column}: left ${left} HU, right ${right} HU, difference ${left - right} HU` : "";
    root.querySelector("output").textContent = stage.describe() + reading;
  }, { inPage: true });
  stage.view = "wipe";
  stage.connect(control);

  // A slice that lacks a wanted method shows one that it has, and the choice is kept for the next slice.
  async function load() {
    const slice = slices.get(wanted.number), ticket = ++loads, held = [...names.keys()].filter((key) => key in slice.images);
    const keys = [wanted.left in slice.images ? wanted.left : "", wanted.right in slice.images ? wanted.right : held.at(-1)];
    control("case").value = slice.number;
    ["left", "right"].forEach((side, n) => {
      for (const option of control(side).options) option.disabled = !(option.value in slice.images);
      control(side).value = keys[n];
    });
    const images = await Promise.all(keys.map((key) => unpackHu(slice.images[key], slice.box)));
    const scores = await Promise.all(keys.map((key) => scoresOf(slice.number, key)));
    if (ticket !== loads) return; // overtaken by a later choice
    const lacking = held.length < names.size ? ` The page holds ${held.length} of its ${names.size} images.` : "";
    part("about").textContent = slice.caption + lacking;
    part("scores").textContent = [...new Set(scores)].filter(Boolean).join(" ");
    stage.show({ ...slice, images, labels: keys.map((key) => names.get(key)) });
  }

  function want(choice) {
    Object.assign(wanted, choice);
    load();
  }

  function followDose() {
    const { title, dose } = slices.get(wanted.number), alike = data.slices.filter((slice) => slice.dose === doseChoice.value);
    if (dose !== doseChoice.value && alike.length) want({ number: (alike.find((slice) => slice.title === title) ?? alike[0]).number });
  }

  function chooseSlice(number, more = {}) {
    want({ number, ...more });
    if (slices.get(number).dose === doseChoice.value) return;
    const before = root.getBoundingClientRect().top;
    doseChoice.value = slices.get(number).dose;
    doseChoice.dispatchEvent(new Event("change"));
    scrollBy(0, root.getBoundingClientRect().top - before);
  }

  const doses = [...doseChoice.options].map((option) => option.value);
  const ordered = [...data.slices].sort((a, b) => doses.indexOf(a.dose) - doses.indexOf(b.dose));
  const titleOf = (slice) => (doses.length > 1 ? `${slice.title}, ${slice.dose}` : slice.title);
  control("case").append(...ordered.map((slice) => new Option(titleOf(slice), slice.number)));
  control("case").addEventListener("change", ({ target }) => chooseSlice(Number(target.value)));
  for (const side of ["left", "right"]) {
    control(side).append(...data.names.map(([key, name]) => new Option(name, key)));
    control(side).addEventListener("change", ({ target }) => want({ [side]: target.value }));
  }
  control("view").addEventListener("change", ({ target }) => { stage.view = target.value; stage.paint(); });
  control("save").addEventListener("click", () => savePicture(canvas, "viewer"));
  canvas.addEventListener("keydown", (event) => {
    const step = { PageDown: 1, PageUp: -1 }[event.key];
    if (!step) return stage.key(event);
    event.preventDefault();
    chooseSlice((ordered[ordered.indexOf(slices.get(wanted.number)) + step] ?? wanted).number);
  });
  doseChoice.addEventListener("change", followDose);
  part("holds").textContent = `This page holds ${data.slices.length} of ${data.tested} test slices${doses.length > 1 ? ", counting each dose" : ""}`;
  part("held").textContent = `${ordered.map(titleOf).join("; ")}.`;
  queueMicrotask(load);

  // Makes the slice's name in `element` a link, if the page holds that method's image of it.
  function link(element, number, key) {
    if (!(key in (slices.get(number)?.images ?? {}))) {
      element.title = `Not in this page. To add it: ldct-bench report RUN --slices ${element.textContent}`;
      return;
    }
    const anchor = newElement("a", { href: "#viewer", textContent: element.textContent, title: "Show it in the viewer" });
    Object.assign(anchor.dataset, { view: number, method: key });
    element.replaceChildren(anchor);
  }
  for (const element of all("[data-pair]")) link(element, Number(element.dataset.pair), element.dataset.method);
  document.addEventListener("click", (event) => {
    const { view, method } = event.target.dataset;
    if (view === undefined) return;
    event.preventDefault();
    chooseSlice(Number(view), { right: method, ...(wanted.left === method && { left: "" }) });
    root.scrollIntoView();
    canvas.focus({ preventScroll: true });
  });
  return { link };
})();
