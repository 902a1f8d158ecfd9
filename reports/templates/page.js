// The page: the one dose, tabs, figures and printing.
const doseChoice = document.getElementById("dose"), primaryDose = doseChoice.querySelector("[selected]")?.value;
const fitTables = (root) => all(".table:not([hidden])", root).forEach(fitTable);

// Returns which of the options to show, and what to say if it is not at the chosen dose.
function atDose(options, doseOf) {
  const shown = [doseChoice.value, "", primaryDose].map((dose) => options.find((option) => doseOf(option) === dose)).find(Boolean) ?? options[0];
  const other = doseOf(shown) && doseOf(shown) !== doseChoice.value;
  return [shown, other ? `This is at ${doseOf(shown)}. There is none at ${doseChoice.value}.` : ""];
}

const groups = all(".tabs").map((group) => {
  const panels = all(":scope > figure", group), names = [...new Set(panels.map((panel) => panel.dataset.tab))];
  const note = newElement("p", { className: "other-dose" }), choices = newElement("div", { className: "choices", role: "group" });
  let chosen = panels[Number(group.dataset.first)].dataset.tab;
  const show = () => {
    const [shown, remark] = atDose(panels.filter((panel) => panel.dataset.tab === chosen), (panel) => panel.dataset.dose);
    for (const panel of panels) panel.hidden = panel !== shown;
    [...choices.children].forEach((button, n) => button.setAttribute("aria-pressed", names[n] === chosen));
    Object.assign(note, { textContent: remark, hidden: !remark });
    fitTables(group);
  };
  choices.append(...names.map((name) => newElement("button", { type: "button", textContent: name, onclick: () => { chosen = name; show(); } })));
  group.prepend(...(names.length > 1 ? [choices] : []), note);
  return show;
});
const showGroups = () => groups.forEach((show) => show());
doseChoice.addEventListener("change", showGroups);
showGroups();

let pageWidth = innerWidth, printing = false;
addEventListener("resize", () => {
  if (pageWidth !== innerWidth && !printing) fitTables();
  pageWidth = innerWidth;
});

// Paper has what is on show, and all that report.tex has.
function layOutFor(paper) {
  if (paper === printing) return;
  document.documentElement.classList.toggle("printing", (printing = paper));
  if (!paper) return showGroups();
  for (const figure of all("[data-printed]")) figure.hidden = false;
  fitTables();
}
addEventListener("beforeprint", () => layOutFor(true));
addEventListener("afterprint", () => layOutFor(false));
matchMedia("print").addEventListener("change", ({ matches }) => layOutFor(matches));

const savePicture = (canvas, name) => canvas.toBlob((blob) => saveFile(`${name}.png`, blob));

document.addEventListener("click", ({ target }) => {
  const figure = target.closest("figure"), image = figure?.querySelector("img");
  if ("enlarge" in target.dataset) target.setAttribute("aria-pressed", figure.classList.toggle("enlarged"));
  if (target.dataset.picture === "svg") {
    saveFile(`${figure.dataset.name}.svg`, Uint8Array.from(atob(image.src.split(",")[1]), (letter) => letter.charCodeAt(0)));
  }
  if (target.dataset.picture === "png") {
    const scale = image.src.startsWith("data:image/svg") ? 300 / 96 : 1;
    const canvas = newElement("canvas", { width: scale * image.naturalWidth, height: scale * image.naturalHeight });
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    savePicture(canvas, figure.dataset.name);
  }
});
