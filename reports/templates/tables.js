// Tables: fitting them to the page, sorting, copying and saving.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const newElement = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);

function say(text) {
  const line = document.getElementById("said");
  line.textContent = text;
  clearTimeout(say.timer);
  say.timer = setTimeout(() => { line.textContent = ""; }, 3000);
}

// No number is ever cut off or scrolled away: SDs move under their means, and columns that still do not fit go on below.
function fitTable(figure) {
  const holder = figure.querySelector(".parts"), [table, ...copies] = holder.children;
  if (!table || !holder.clientWidth) return;
  copies.forEach((copy) => copy.remove());
  all("th[hidden], td[hidden]", table).forEach((cell) => { cell.hidden = false; });
  const names = all("tr > :first-child", table), least = Math.min(136, 0.33 * holder.clientWidth);
  names.forEach((cell) => { cell.style.minWidth = figure.closest("#per-slice") ? "" : `${least}px`; });
  const fits = (part) => part.offsetWidth <= holder.clientWidth;
  holder.classList.remove("tight");
  if (fits(table)) return;
  holder.classList.add("tight");
  if (fits(table)) return;
  const columns = [...table.rows[0].cells].map((_, n) => n).slice(1), whole = table.cloneNode(true);
  const only = (part, shown) => {
    for (const row of part.rows) [...row.cells].forEach((cell, n) => { cell.hidden = n > 0 && !shown.includes(n); });
    return part;
  };
  for (let part = table; columns.length; part = columns.length && holder.appendChild(whole.cloneNode(true))) {
    let count = 1;
    while (count < columns.length && fits(only(part, columns.slice(0, count + 1)))) count++;
    count = Math.ceil(columns.length / Math.ceil(columns.length / count)); // parts of about equal width
    if (whole.rows[0].cells[columns[count]]?.matches("[data-joined]")) count += count > 1 ? -1 : 1; // an interval stays whole
    only(part, columns.splice(0, count));
  }
}

const plain = (cell) => cell.textContent.replace(/\s+/g, " ").trim();

// A method's name without its variant. The variants of a sweep keep the report's order, which is that of their values.
const stem = (cell) => plain(cell).split(":")[0];

// Sorts the rows by one column. Missing values stay last either way.
function sortTable(figure, title, column, rising) {
  const table = figure.querySelector("table"), headings = [...table.rows[0].cells], sign = rising ? 1 : -1;
  const heading = headings.find((cell) => plain(cell) === title) ?? headings[column];
  if (!heading) return;
  headings.forEach((cell) => cell.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort((first, second) => {
    const a = first.cells[heading.cellIndex], b = second.cells[heading.cellIndex];
    if (a.dataset.value === undefined && b.dataset.value === undefined) {
      return sign * (stem(a).localeCompare(stem(b), "en", { numeric: true }) || first.dataset.row - second.dataset.row);
    }
    const [x, y] = [a, b].map(({ dataset }) => (heading.dataset.best === "zero" ? Math.abs : Number)(dataset.value));
    return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
  }));
  fitTable(figure);
}

// The first click puts the best first. The order holds for the same table at every dose and under every tab.
function sortBy(heading) {
  const sorted = heading.getAttribute("aria-sort"), title = plain(heading), clickedFigure = heading.closest("figure");
  const rising = sorted ? sorted === "descending" : heading.dataset.best !== "high", hadFocus = heading === document.activeElement;
  for (const figure of all(".table", clickedFigure.parentNode)) sortTable(figure, title, heading.cellIndex, rising);
  if (hadFocus) clickedFigure.querySelector(`th[data-column="${heading.dataset.column}"]:not([hidden])`).focus({ preventScroll: true });
  const ends = heading.dataset.best === "zero" ? ["nearest zero", "furthest from zero"] : ["lowest", "highest"];
  say(`Sorted by ${title.replace(/ [↑↓]$/, "")}, ${ends[rising ? 0 : 1]} first.`);
}

// Returns the text for a spreadsheet, which knows no typographic minus and would run a name as a formula.
function pasteable(text) {
  if (/^[+−]?[\d.,]+%?($| )/.test(text)) return text.replaceAll("−", "-").replace(/^\+/, "").replace(/^-(?=.* )/, "−");
  return text.replace(/^[=+\-@"']/, "'$&");
}

let storedExports;
// Returns {text, csv, tex}, with the rows in the order on show. A table that a script fills sets its own `exported`.
async function exported(figure) {
  if (figure.exported) return figure.exported();
  storedExports ??= JSON.parse(new TextDecoder().decode(await inflate(document.getElementById("exports").textContent)));
  const { text, csv, tex } = storedExports[figure.dataset.name];
  const order = [...figure.querySelector("tbody").rows].map((row) => Number(row.dataset.row));
  return {
    text: [text[0], ...order.map((row) => text[1 + row]), text.at(-1)].map((cells) => cells.map(pasteable).join("\t")).join("\n"),
    csv: csv[0] + order.map((row) => csv[1 + row]).join(""),
    tex: tex.map((piece) => (typeof piece === "string" ? piece : order.map((row) => piece[row]).join(""))).join(""),
  };
}

document.addEventListener("click", async ({ target }) => {
  const heading = target.closest("th[data-column]"), figure = target.closest("figure"), { copy, save } = target.dataset;
  if (heading) sortBy(heading);
  if (save) saveFile(`${figure.dataset.name}.${save}`, (await exported(figure))[save]);
  if (copy) {
    const text = (await exported(figure))[copy];
    await (navigator.clipboard?.writeText(text) ?? Promise.reject()).then(() => say("Copied."), () => say("This browser does not let a page copy. Save it instead."));
  }
});
// A number of the scorecard leads to its table, where its method's row is then marked.
document.addEventListener("click", ({ target }) => {
  const link = target.closest(".opening td a");
  if (!link) return;
  all("tr.evidence").forEach((row) => row.classList.remove("evidence"));
  const names = all("td:first-child b", document.getElementById(link.getAttribute("href").slice(1)));
  for (const name of names) name.closest("tr").classList.toggle("evidence", name.textContent === link.closest("tr").dataset.method);
});
document.addEventListener("keydown", (event) => {
  if (!event.target.matches("th[data-column]") || !["Enter", " "].includes(event.key)) return;
  event.preventDefault();
  sortBy(event.target);
});
