// The page: the one dose, tabs, folds, links, figures and printing. What is chosen is kept by address.js.
const doseChoice = document.getElementById("dose"), doses = [...doseChoice.options].map((option) => option.value);
const primaryDose = doseChoice.querySelector("[selected]")?.value ?? doses[0] ?? "";
const doseInAddress = (dose) => dose.replace("% dose", "");
const chosenDose = () => doses.find((dose) => doseInAddress(dose) === address.get("dose")) ?? primaryDose;
const fitTables = (root) => all(".table:not([hidden])", root).forEach(fitTable);
let pageWidth = innerWidth, printing = false;

// Returns which of the options to show, and what to say if it is not at the chosen dose.
function atDose(options, doseOf) {
  const shown = [chosenDose(), "", primaryDose].map((dose) => options.find((option) => doseOf(option) === dose)).find(Boolean) ?? options[0];
  const other = doseOf(shown) && doseOf(shown) !== chosenDose();
  return [shown, other ? `This is at ${doseOf(shown)}. There is none at ${chosenDose()}.` : ""];
}

// An element of the class `at-dose` is shown only at its `data-dose`.
function showDose() {
  doseChoice.value = chosenDose();
  for (const element of all(".at-dose[data-dose]")) element.hidden = ![chosenDose(), ""].includes(element.dataset.dose);
  all(".at-dose:not([hidden])").forEach((element) => fitTables(element));
}
doseChoice.addEventListener("change", () => address.set({ dose: doseInAddress(doseChoice.value) }));
address.subscribe(["dose"], showDose);

// A group of tabs is known in the address by its first panel's name.
const panelsOf = (group) => all(":scope > figure", group), tabsName = (group) => `tab.${panelsOf(group)[0].dataset.name}`;
const showGroups = all(".tabs").map((group) => {
  const panels = panelsOf(group), names = [...new Set(panels.map((panel) => panel.dataset.tab))];
  const note = newElement("p", { className: "other-dose" }), choices = newElement("div", { className: "choices", role: "group" });
  const show = () => {
    const chosen = address.choice(tabsName(group), names, panels[Number(group.dataset.first)].dataset.tab);
    const [shown, remark] = atDose(panels.filter((panel) => panel.dataset.tab === chosen), (panel) => panel.dataset.dose);
    for (const panel of panels) panel.hidden = panel !== shown;
    [...choices.children].forEach((button, n) => button.setAttribute("aria-pressed", names[n] === chosen));
    Object.assign(note, { textContent: remark, hidden: !remark });
    fitTables(group);
  };
  choices.append(...names.map((name) => newElement("button", { type: "button", textContent: name, onclick: () => address.set({ [tabsName(group)]: name }) })));
  group.prepend(...(names.length > 1 ? [choices] : []), note);
  address.subscribe(["dose", tabsName(group)], show);
  return show;
});

// The address lists the folds that are not as the page has them at first, by id or else by number.
const folds = all("details").map((element, n) => ({ element, name: element.id || String(n), isOpenAtFirst: element.open }));
const foldsInAddress = (isOpen) => folds.filter((fold) => isOpen(fold.element) !== fold.isOpenAtFirst).map((fold) => fold.name).join();
function showFolds() {
  const toggled = address.get("folds")?.split(",") ?? [];
  for (const { element, name, isOpenAtFirst } of folds) element.open = isOpenAtFirst !== toggled.includes(name);
  fitTables();
}
address.subscribe(["folds"], showFolds);
document.addEventListener("toggle", () => printing || address.set({ folds: foldsInAddress((fold) => fold.open) }), true);

// Returns the dose, tabs and folds at which an element is on show.
function stateShowing(target) {
  const state = { folds: foldsInAddress((fold) => fold.open || fold.contains(target)) };
  for (let element = target; element; element = element.parentElement) {
    const isPanel = element.matches(".tabs > figure"), { dose, tab } = element.dataset;
    if (isPanel && element.hidden) state[tabsName(element.parentElement)] = tab;
    if ((isPanel || element.matches(".at-dose")) && element.hidden && doses.includes(dose)) state.dose ??= doseInAddress(dose);
  }
  return state;
}

function elementAt({ hash }) {
  return all("[id]").find(({ id }) => hash === `#${id}` || hash === `#${encodeURIComponent(id)}`);
}

// The keyboard goes on from there, as after any link.
function scrollToElement(target) {
  const focused = target.querySelector(":scope > canvas[tabindex]") ?? target;
  if (focused.tabIndex < 0) focused.tabIndex = -1;
  focused.focus({ preventScroll: true });
  target.scrollIntoView();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"], a[href^="?"]'), url = link && new URL(link.getAttribute("href"), "file:///");
  const target = url && elementAt(url);
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  address.go({ ...stateShowing(target), ...Object.fromEntries(url.searchParams) }, target.id);
  scrollToElement(target);
});

// An address that was sent or typed leads to its fragment, and what it states holds. At one that was visited
// before, the browser itself returns to where the reader was.
function arrive() {
  const target = !history.state && elementAt(location);
  if (!target) return;
  const needed = Object.entries(stateShowing(target)).filter(([name]) => name === "folds" || address.get(name) === null);
  address.set(Object.fromEntries(needed));
  scrollToElement(target);
}
addEventListener("popstate", arrive);
// After Back the browser scrolls first, and the viewer above then regains its height. That must not move the page again.
addEventListener("popstate", () => { document.documentElement.style.overflowAnchor = "none"; });
doseChoice.addEventListener("input", () => { document.documentElement.style.overflowAnchor = ""; });
queueMicrotask(arrive); // once the other scripts have built their parts

addEventListener("resize", () => {
  if (pageWidth !== innerWidth && !printing) fitTables();
  pageWidth = innerWidth;
});

// Paper has what is on show, what is folded, and all that report.tex has.
function layOutFor(paper) {
  if (paper === printing) return;
  document.documentElement.classList.toggle("printing", (printing = paper));
  if (!paper) return [showDose, ...showGroups, showFolds].forEach((show) => show());
  for (const figure of all("[data-printed]")) figure.hidden = false;
  for (const { element } of folds) element.open = true;
  fitTables();
}
addEventListener("beforeprint", () => layOutFor(true));
addEventListener("afterprint", () => layOutFor(false));
matchMedia("print").addEventListener("change", ({ matches }) => layOutFor(matches));

const savePicture = (canvas, name) => canvas.toBlob((blob) => saveFile(`${name}.png`, blob));
