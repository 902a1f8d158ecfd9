// Every slice's scores: a chart and a table for one method at a time.
const perSlice = JSON.parse(document.getElementById("per-slice-data")?.textContent ?? "null");

// The inverse of `_packed` in formats/per_slice.py: for each metric, each method's scores by slice.
function unpackScores(block) {
  return (block.unpacked ??= Promise.all(Object.entries(block.scores).map(async ([metric, text]) => {
    const planes = await inflate(text), count = planes.length / 8, slices = block.number.length;
    const values = new Float64Array(planes.map((_, n) => planes[(n % 8) * count + (n >> 3)]).buffer);
    return [metric, new Map(perSlice.methods.map(({ key }, n) => [key, values.subarray(n * slices, (n + 1) * slices)]))];
  })).then(Object.fromEntries));
}

const digits = (value, metric) => (Number.isFinite(value) ? (value + 0).toFixed(perSlice.metrics[metric].decimals).replace(/^-(?=[0.]+$)/, "") : "");
const shownDigits = (value, metric) => digits(value, metric).replace("-", "−") || "n/a";

async function scoresOf(number, key) {
  const block = perSlice?.blocks.find((block) => block.number.includes(number)), method = perSlice?.methods.find((method) => method.key === key);
  if (!block || !method) return "";
  const scores = await unpackScores(block), place = block.number.indexOf(number);
  const texts = Object.keys(scores).slice(0, 2).map((metric) => `${perSlice.metrics[metric].title} ${shownDigits(scores[metric].get(key)[place], metric)}`);
  return `${method.label[0]}: ${texts.join(", ")}${method.averaged ? ", as a mean over its fits" : ""}.`;
}

// Returns the colour that a CSS variable has now, in a form that a canvas takes.
function themeColour(element, name) {
  element.style.color = `var(${name})`;
  return getComputedStyle(element).color;
}

if (document.getElementById("per-slice")) {
  const ROWS = 10, root = document.getElementById("per-slice"), figure = root.querySelector(".table"), canvas = root.querySelector("canvas");
  const control = (name) => root.querySelector(`[name=${name}]`), methods = perSlice.methods.filter(({ key }) => key !== "input");
  let state, first = 0, chosenPlace = -1, updates = 0;

  const nameOf = (place, spelling = 0) => `${state.block.owners[state.block.owner[place]][spelling]}:${state.block.slice[place]}`;
  const gainsOf = (key) => state.scores[state.metric].get(key).map((value, place) => value - state.scores[state.metric].get("input")[place]);

  function chart() {
    const width = canvas.clientWidth, height = canvas.clientHeight, pen = canvas.getContext("2d"), count = state?.order.length;
    if (!width || !state) return;
    const [ink, soft, rule, paper] = ["--ink", "--soft", "--line", "--paper"].map((name) => themeColour(canvas, name));
    const lines = methods.map(({ key }) => gainsOf(key));
    let [low, high] = [0, 0];
    for (const gain of lines.flatMap((line) => [...line]).filter(Number.isFinite)) [low, high] = [Math.min(low, gain), Math.max(high, gain)];
    const font = "11px system-ui, sans-serif";
    const title = wrapped(Object.assign(pen, { font }), `${state.method.label[0]}: ${perSlice.metrics[state.metric].label[0]} minus the input's`, width - 68);
    const top = 9 + 13 * title.length;
    const x = (place) => 62 + ((place + 0.5) / count) * (width - 68), y = (gain) => top + ((high - gain) / (high - low || 1)) * (height - top - 24);
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio, points: [x, y] });
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.fillStyle = paper;
    pen.fillRect(0, 0, width, height);
    Object.assign(pen, { font, textBaseline: "middle", fillStyle: soft, strokeStyle: ink });
    const exact = (high - low || 1) / 4, power = 10 ** Math.floor(Math.log10(exact)), step = power * [1, 2, 5, 10].find((factor) => factor * power >= exact);
    title.forEach((line, n) => pen.fillText(line, 62, 8 + 13 * n));
    pen.fillText(nameOf(0), 62, height - 8);
    pen.textAlign = "right";
    if (count > 1) pen.fillText(nameOf(count - 1), width - 6, height - 8);
    for (let tick = Math.ceil(low / step); tick * step <= high; tick++) {
      pen.fillStyle = soft;
      pen.fillText(shownDigits(tick * step, state.metric), 56, y(tick * step));
      pen.fillStyle = tick ? rule : ink;
      pen.fillRect(62, y(tick * step), width - 68, 1);
    }
    const radius = count > 300 ? 1.3 : 3.5, dot = (place, gain, size) => { pen.beginPath(); pen.arc(x(place), y(gain), size, 0, 7); };
    Object.assign(pen, { fillStyle: soft, globalAlpha: 0.4 });
    for (const line of lines) line.forEach((gain, place) => pen.fillRect(x(place) - radius / 2, y(gain) - radius / 2, radius, radius));
    Object.assign(pen, { fillStyle: state.method.colour, globalAlpha: 1, lineWidth: radius / 5 });
    state.gains.forEach((gain, place) => { dot(place, gain, radius); pen.fill(); pen.stroke(); }); // the rim shows on any paper
    pen.lineWidth = 1.5;
    if (chosenPlace >= 0) { dot(chosenPlace, state.gains[chosenPlace], 7); pen.stroke(); }
  }

  function rowsOf(places, spelling, format) {
    const metrics = Object.keys(state.scores), card = perSlice.metrics[state.metric];
    return [
      ["Slice", `${card.label[spelling]}, minus the input's`, ...metrics.map((metric) => perSlice.metrics[metric].label[spelling])],
      ...places.map((place) => [nameOf(place, spelling), format(state.gains[place], state.metric), ...metrics.map((metric) => format(state.scores[metric].get(state.method.key)[place], metric))]),
    ];
  }

  function page() {
    const places = state.order.slice(first, first + ROWS), [header, ...rows] = rowsOf(places, 0, shownDigits), table = newElement("table");
    table.createTHead().insertRow().append(...header.map((textContent) => newElement("th", { scope: "col", textContent })));
    const body = table.createTBody();
    rows.forEach((cells, n) => {
      const row = Object.assign(body.insertRow(), { className: places[n] === chosenPlace ? "found" : "" });
      row.append(...cells.map((textContent) => newElement("td", { textContent })));
      viewer?.link(row.cells[0], state.block.number[places[n]], state.method.key);
      [...row.cells].slice(1).forEach((cell) => { cell.dataset.value = cell.textContent; });
    });
    figure.querySelector(".parts").replaceChildren(table);
    root.querySelector(".place").textContent = `${first + 1} to ${first + places.length} of ${state.order.length}`;
    control("previous").disabled = first === 0;
    control("next").disabled = first + ROWS >= state.order.length;
    fitTable(figure);
    chart();
  }

  async function update() {
    root.ariaBusy = true;
    for (const select of selects) select.value = address.choice(inAddress(select), [...select.options].map(({ value }) => value), atFirst.get(select));
    const [block, remark] = atDose(perSlice.blocks.filter(({ tab }) => tab === control("block").value), ({ dose }) => dose), ticket = ++updates;
    const scores = await unpackScores(block), metric = control("metric").value, sign = perSlice.metrics[metric].higher ? 1 : -1;
    if (ticket !== updates) return;
    state = { block, scores, metric, method: methods.find(({ key }) => key === control("method").value) };
    const gains = (state.gains = gainsOf(state.method.key));
    state.order = block.number.map((_, place) => place);
    if (control("order").value === "worst") state.order.sort((a, b) => isNaN(gains[a]) - isNaN(gains[b]) || sign * (gains[a] - gains[b]) || 0);
    const fewer = Object.keys(scores).length < Object.keys(perSlice.metrics).length ? " The other metrics are in scores.csv." : "";
    Object.assign(root.querySelector(".other-dose"), { textContent: remark, hidden: !remark });
    figure.querySelector("figcaption").textContent = `${state.method.label[0]}. ${block.caption[0]}${viewer ? " An underlined slice opens in the viewer." : ""}${fewer}`;
    const [row] = address.numbers("scores.row", 1) ?? [1];
    [first, chosenPlace] = [ROWS * Math.floor(clamp(row - 1, 0, state.order.length - 1) / ROWS), -1];
    page();
    root.ariaBusy = false;
  }

  // Exports all slices, and not only those on show.
  figure.exported = () => {
    const quoted = (cell) => (/[",\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell), sheet = rowsOf(state.order, 1, digits);
    const [header, ...rows] = rowsOf(state.order, 2, (value, metric) => (Number.isFinite(value) ? `$${digits(value, metric)}$` : "n/a")).map((cells) => `${cells.join(" & ")} \\\\\n`);
    const floats = Array.from({ length: Math.ceil(rows.length / 50) }, (_, n) =>
      `\\begin{table*}[tp]\n\\centering\n\\caption{${state.method.label[2]}. ${state.block.caption[2]}}\n\\fontsize{8}{9.6}\\selectfont\n\\setlength{\\tabcolsep}{4pt}\n` +
      `\\begin{tabular}{@{}l${"r".repeat(sheet[0].length - 1)}@{}}\n\\toprule\n${header}\\midrule\n${rows.slice(50 * n, 50 * n + 50).join("")}\\bottomrule\n\\end{tabular}\n\\end{table*}\n`);
    const unrounded = rowsOf(state.order, 1, (value) => (Number.isFinite(value) ? String(value) : ""));
    const withCaption = unrounded.map((cells, n) => [...cells, ["Caption", `${state.method.label[1]}. ${state.block.caption[0]}`][n] ?? ""]);
    return {
      text: sheet.map((cells) => cells.join("\t")).join("\n"),
      csv: `\ufeff${withCaption.map((cells) => `${cells.map(quoted).join()}\r\n`).join("")}`,
      tex: `% Needs \\usepackage{booktabs}, and nothing else.\n${floats.join("\\clearpage\n")}`,
    };
  };

  const tabs = [...new Set(perSlice.blocks.map((block) => block.tab))];
  control("block").append(...tabs.map((tab) => new Option(tab, tab)));
  control("block").parentNode.hidden = tabs.length < 2;
  control("method").append(...methods.map(({ key, label }) => new Option(label[0], key, false, key === perSlice.leader)));
  control("metric").append(...Object.keys(perSlice.blocks[0].scores).map((metric) => new Option(perSlice.metrics[metric].title, metric)));
  const selects = all("select", root), atFirst = new Map(selects.map((select) => [select, select.value])), inAddress = ({ name }) => `scores.${name}`;
  for (const select of selects) select.addEventListener("change", () => address.set({ [inAddress(select)]: select.value, "scores.row": null }));
  function turnTo(row) {
    first = row;
    address.note({ "scores.row": row ? row + 1 : null });
    page();
  }
  control("previous").addEventListener("click", () => turnTo(first - ROWS));
  control("next").addEventListener("click", () => turnTo(first + ROWS));
  control("save").addEventListener("click", () => savePicture(canvas, "scores-per-slice"));
  canvas.addEventListener("click", ({ offsetX, offsetY }) => {
    const [x, y] = canvas.points, away = (place) => Math.hypot(x(place) - offsetX, y(state.gains[place]) - offsetY || 0);
    chosenPlace = state.order.reduce((nearest, place) => (away(place) < away(nearest) ? place : nearest));
    turnTo(ROWS * Math.floor(state.order.indexOf(chosenPlace) / ROWS));
  });
  new ResizeObserver(chart).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", chart);
  new MutationObserver(chart).observe(document.documentElement, { attributes: true }); // a theme that is chosen in the page
  address.subscribe(["dose", "scores.row", ...selects.map(inAddress)], update);
}
