// Explains a term where it stands: on pointing at it, tapping it, or reaching it by Tab.
{
  const meanings = JSON.parse(document.getElementById("terms-data").textContent), tip = document.getElementById("meaning");
  const pattern = new RegExp(`(?<![\\w-])(${Object.keys(meanings).join("|")})(?![\\w-])`, "g");

  // Marks each term's first place in an element. In a caption it is no stop for Tab, since the section Terms has them all.
  function markTerms(element) {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), nodes = [], seen = new Set();
    while (walker.nextNode()) if (!walker.currentNode.parentElement.closest("a")) nodes.push(walker.currentNode);
    for (const node of nodes) {
      const pieces = node.data.split(pattern).map((text, n) => {
        if (n % 2 === 0 || seen.has(text)) return text;
        seen.add(text);
        return newElement("abbr", { textContent: text, tabIndex: element.matches("p") ? 0 : -1 });
      });
      if (pieces.length > 1) node.replaceWith(...pieces);
    }
  }
  all("main p, figure[id] > figcaption, .legend li")
    .filter((element) => !element.closest("#terms, #viewer, #per-slice")).forEach(markTerms);
  for (const heading of all("th[data-column]")) heading.title = meanings[heading.textContent.match(pattern)?.[0]] ?? "";

  function explain({ target }) {
    tip.hidden = !target.matches?.("abbr");
    if (tip.hidden) return;
    tip.textContent = meanings[target.textContent];
    const place = target.getBoundingClientRect(), isLow = place.bottom + tip.offsetHeight + 12 > innerHeight;
    tip.style.left = `${scrollX + clamp(place.left, 8, document.documentElement.clientWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${scrollY + (isLow ? place.top - tip.offsetHeight - 6 : place.bottom + 6)}px`;
  }
  for (const kind of ["mouseover", "focusin", "click"]) document.addEventListener(kind, explain);
  document.addEventListener("keydown", ({ key }) => { if (key === "Escape") tip.hidden = true; });
}
