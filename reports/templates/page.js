"use strict";
for (const tabs of document.querySelectorAll(".tabs")) {
  const buttons = [...tabs.querySelector(".choices").children];
  const panels = [...tabs.querySelectorAll(":scope > figure")];
  const select = (chosen) => buttons.forEach((button, n) => {
    button.setAttribute("aria-pressed", n === chosen);
    panels[n].hidden = n !== chosen;
  });
  buttons.forEach((button, n) => button.addEventListener("click", () => select(n)));
  select(Number(tabs.dataset.first));
}

// The first click puts the best first; missing values stay last either way.
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0], column = heading.cellIndex;
    const sorted = heading.getAttribute("aria-sort");
    const rising = sorted ? sorted === "descending" : !heading.textContent.includes("↑");
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
    const sign = rising ? 1 : -1;
    body.append(...[...body.rows].sort((first, second) => {
      const a = first.cells[column], b = second.cells[column];
      if (a.dataset.value === undefined) return sign * a.textContent.localeCompare(b.textContent);
      const x = Number(a.dataset.value), y = Number(b.dataset.value);
      return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
    }));
  });
}
