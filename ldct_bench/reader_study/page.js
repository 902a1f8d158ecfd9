// The readers' page.
const byId = (id) => document.getElementById(id), data = JSON.parse(byId("data").textContent);
const made = (tag, properties) => Object.assign(document.createElement(tag), properties);
const criteria = data.criteria.map(({ name }) => name), codes = new Set(data.items.map((item) => item.code));
const isChoice = data.items[0].pictures.length > 1, noun = isChoice ? "pair" : "image";
const store = new Store(data.study), main = document.querySelector("main"), dialog = byId("dialog");
const control = (name) => byId("view").querySelector(`[name=${name}]`);
// `shown` is the item on the screen. It is null while the next one loads, and nothing can be rated then.
// `cursor` is the criterion that comes next. It is -1 on opening a rated item, and one beyond the last after rating that.
let reader, order, place, shown = null, cursor = 0, isSaved = true;
const marked = () => Math.min(Math.max(cursor, 0), criteria.length - 1);

const stage = new Stage(document.querySelector("canvas"), () => {
  const at = stage.probe();
  document.querySelector("output").textContent = stage.describe() + (at ? ` · ${at.hu.join(" | ")} HU` : "");
}, { inPage: false });
stage.view = isChoice ? "both" : "single";
stage.connect(control);

// From 0 to 1. The same for a reader at every computer, and unrelated between readers.
function draw(...parts) {
  let hash = 2166136261;
  for (const letter of [reader.id, ...parts].join()) hash = Math.imul(hash ^ letter.charCodeAt(0), 16777619);
  for (const factor of [0x85ebca6b, 0xc2b2ae35]) hash = Math.imul(hash ^ (hash >>> 15), factor);
  return ((hash ^ (hash >>> 16)) >>> 0) / 2 ** 32;
}

// Random, except that a slice does not follow itself and a second showing comes well after the first, where that can be.
function ownOrder() {
  const lots = new Map(data.items.map((item) => [item, draw(item.code)]));
  const waiting = [...data.items].sort((a, b) => lots.get(a) - lots.get(b)), taken = [], places = new Map();
  while (waiting.length) {
    const since = (item) => (item.after ? taken.length - (places.get(item.after) ?? Infinity) : Infinity);
    const rested = (item) => since(item) >= data.items.length / 4;
    const next = waiting.find((item) => rested(item) && item.case !== taken.at(-1)?.case) ?? waiting.find(rested) ?? waiting.reduce((a, b) => (since(b) > since(a) ? b : a));
    waiting.splice(waiting.indexOf(next), 1);
    places.set(next.code, taken.push(next));
  }
  return taken;
}

// A choice is kept as the place of the picture in its item, whichever side this reader saw it on.
const isSwapped = (item) => isChoice && draw(item.code, "side") < 0.5;
const sided = (item, grade) => (grade && isSwapped(item) ? 3 - grade : grade);
const lacking = (item, who = reader) => criteria.filter((name) => !who.grade(item.code, name));
const stateOf = (item) => ({ 0: "rated", [criteria.length]: "unrated" })[lacking(item).length] ?? "partly";
const ratedBy = (who) => data.items.filter((item) => !lacking(item, who).length).length;

function refresh() {
  for (const note of document.querySelectorAll(".unstored")) note.hidden = store.isKept;
  if (!reader) return listReaders();
  const item = order[place], done = ratedBy(reader), skipped = order.slice(0, place).filter((one) => lacking(one).length).length;
  criteria.forEach((name, n) => {
    const field = byId("form").children[n], grade = sided(item, reader.grade(item.code, name));
    for (const radio of field.elements) radio.checked = Number(radio.value) === grade;
    field.classList.toggle("marked", n === Math.max(cursor, 0));
    field.querySelector("legend span").textContent = (!isChoice && data.criteria[n].grades[grade - 1]) || "";
  });
  const { question, grades } = data.criteria[marked()], scale = isChoice ? "" : grades.map((words, n) => `${n + 1}\xa0${words}`).join(" · ");
  const advice = done === order.length ? "All are rated. Please save the file, and send it." : lacking(item).length ? "" : "Enter goes on.";
  byId("hint").textContent = advice || `${question} ${scale}`;
  byId("name").textContent = reader.name;
  byId("place").textContent = `${noun} ${place + 1} of ${order.length}; ${done} rated${skipped ? `, ${skipped} skipped` : ""}`;
  Object.assign(document.querySelector("progress"), { max: order.length, value: done });
  byId("previous").disabled = place === 0;
  byId("unrated").disabled = done === order.length;
  byId("save").classList.toggle("main", done === order.length);
}

async function go(to) {
  const item = order[(place = to)], { box, window } = data.cases[item.case];
  [shown, cursor, reader.place] = [null, criteria.indexOf(lacking(item)[0]), item.code];
  delete main.dataset.code;
  refresh();
  const images = await Promise.all(item.pictures.map((name) => unpackHu(byId(name).textContent, box)));
  if (!reader || order[place] !== item) return; // overtaken
  stage.show({ box, window, frame: data.frame, images: isSwapped(item) ? images.reverse() : images, labels: isChoice ? ["1", "2"] : [] });
  [shown, main.dataset.code] = [item, item.code];
}

function moveCursor(to) {
  cursor = to;
  byId("form").children[marked()].scrollIntoView({ block: "nearest" });
  refresh();
}

function rate(number, grade) {
  if (!shown || grade > (isChoice ? 2 : data.criteria[number].grades.length)) return refresh();
  reader.rate(shown.code, criteria[number], sided(shown, grade));
  isSaved = false;
  moveCursor(number + 1);
}

// The first choice has the focus. Escape closes it, and does nothing.
function ask(text, choices, map = []) {
  const button = ([textContent, act, className]) => made("button", { textContent, className: className ?? "", onclick: () => { dialog.close(); act?.(); } });
  dialog.querySelector("p").textContent = text;
  byId("map").replaceChildren(...map.map(button));
  dialog.querySelector(".buttons").replaceChildren(...choices.map(button));
  dialog.showModal();
  dialog.querySelector(".buttons button").focus();
}

function nextUnrated() {
  const ahead = [...order.keys()].map((n) => (place + 1 + n) % order.length).find((n) => lacking(order[n]).length);
  if (ahead !== undefined) go(ahead);
}

function whatIsMissing() {
  const [unrated, partly] = ["unrated", "partly"].map((state) => order.filter((item) => stateOf(item) === state).length);
  return `Of ${order.length} ${noun}s, ${unrated} ${unrated === 1 ? "is" : "are"} not rated${partly ? `, and ${partly} only in part` : ""}.`;
}

const mapOf = (shows) => order.map((item, n) => [n + 1, () => go(n), stateOf(item)]).filter(([, , state]) => shows(state));

function download() {
  const name = `ratings-${reader.name.replace(/[^\p{L}\p{M}\p{N}-]+/gu, "_")}.csv`;
  saveFile(name, reader.csv(order.map((item) => item.code), criteria));
  isSaved = true;
  ask(`Your browser is saving ${name} among its downloads. Please send that file to whoever gave you this page.`, [["Close", null, "main"]]);
}

function save() {
  if (ratedBy(reader) === order.length) return download();
  const first = () => go(order.findIndex((item) => lacking(item).length));
  ask(whatIsMissing(), [["Go to the first of them", first, "main"], ["Save anyway", download], ["Cancel"]], mapOf((state) => state !== "rated"));
}

function begin(ratings) {
  [reader, byId("start").hidden, main.hidden] = [ratings, true, false];
  order = ownOrder();
  const last = order.findIndex((item) => item.code === reader.place);
  go(last >= 0 ? last : Math.max(0, order.findIndex((item) => lacking(item).length)));
  stage.canvas.focus();
}

function leave() {
  [reader, shown, byId("start").hidden, main.hidden, byId("reader").value, byId("message").textContent] = [null, null, false, true, "", ""];
  stage.reset();
  refresh();
  byId("reader").focus();
}

function listReaders() {
  byId("known").replaceChildren(...Ratings.readers(store).map((one) =>
    made("button", { type: "button", textContent: `Go on as ${one.name} (${ratedBy(one)} of ${codes.size})`, onclick: () => begin(one) })));
}

function loadFile(owner, { name, codes: readerCodes, ratings }) {
  for (const code of readerCodes) owner.addCode(code);
  const taken = ratings.filter((rating) => owner.take(...rating)).length;
  const kept = ratings.filter(([code, criterion, grade]) => owner.grade(code, criterion) !== grade).length;
  begin(owner);
  ask(`${taken} of ${name}'s ratings were loaded.${kept ? ` For ${kept}, this browser has another that is not older, and keeps it.` : ""}`, [["Go on", null, "main"]]);
}

const actions = {
  next: () => (place + 1 < order.length ? go(place + 1) : save()),
  previous: () => go(Math.max(0, place - 1)),
  unrated: nextUnrated,
  overview: () => ask(`${whatIsMissing()} Those are framed.`, [["Close", null, "main"]], mapOf(() => true)),
  save,
  help: () => byId("guide").showModal(),
  leave: () => (isSaved || store.isKept ? leave() : ask("This browser keeps nothing, and you have not saved.", [["Save file", download, "main"], ["Cancel"]])),
};
for (const [id, act] of Object.entries(actions)) byId(id).addEventListener("click", act);
// After a click or a tap, the keys are the study's again.
main.addEventListener("click", ({ detail, target }) => detail && !dialog.open && !byId("guide").open && !target.closest("select") && stage.canvas.focus());
byId("view").addEventListener("change", () => stage.canvas.focus());
dialog.addEventListener("close", () => reader && !dialog.open && stage.canvas.focus());

byId("start").addEventListener("submit", (event) => {
  event.preventDefault();
  const ratings = new Ratings(store, byId("reader").value);
  if (!Ratings.readers(store).some(({ id }) => id === ratings.id)) return begin(ratings);
  ask(`${ratings.name} has rated ${ratedBy(ratings)} of ${codes.size} in this browser. Is that you?`, [["Yes, go on", () => begin(ratings), "main"], ["No, I will use another name"]]);
});
byId("form").addEventListener("change", ({ target }) => rate(criteria.indexOf(target.name), Number(target.value)));
byId("load").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", async ({ target }) => {
  const text = await target.files[0].text(), typed = byId("reader").value.trim();
  target.value = "";
  try {
    const file = readSavedFile(text, codes, criteria), owner = new Ratings(store, file.name);
    if (typed && readerId(typed) !== readerId(file.name)) throw new Error(`That file is ${file.name}'s, and you typed ${typed}. Nothing was loaded.`);
    if (!owner.beganApartFrom(file)) return loadFile(owner, file);
    ask(`This browser has other ratings under the name ${owner.name}, begun apart from that file. Are both yours? If not, go on in another browser.`,
      [["No, load nothing", null, "main"], ["Yes, keep my later grades", () => loadFile(owner, file)]]);
  } catch (error) { byId("message").textContent = error.message; }
});

document.addEventListener("keydown", (event) => {
  if (!reader || document.querySelector("dialog[open]") || event.target.matches("select")) return;
  if (event.target.matches("button") && ["Enter", " "].includes(event.key)) return;
  if (stage.key(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  const digit = /^[1-9]$/.exec(event.key)?.[0];
  const nextWindow = () => {
    const { options, selectedIndex } = control("window");
    stage.setWindow(options[1 + (selectedIndex % (options.length - 1))].value.split(",").map(Number));
  };
  const keys = {
    enter: actions.next, n: actions.next, pagedown: actions.next, p: actions.previous, pageup: actions.previous, u: nextUnrated,
    o: actions.overview, s: save, h: actions.help, w: nextWindow, backspace: () => moveCursor(cursor < 0 ? criteria.length - 1 : Math.max(0, cursor - 1)),
  };
  const act = digit ? () => rate(marked(), Number(digit)) : keys[event.key.toLowerCase()];
  if (!act) return;
  event.preventDefault();
  if (!event.repeat) act(); // a key that is held down would rate or skip image after image
});

addEventListener("storage", refresh);
addEventListener("beforeunload", (event) => { if (!store.isKept && !isSaved) event.preventDefault(); });
const disputed = takeOverEarlierPages(store, codes);
if (disputed.size) byId("message").textContent = `${[...disputed].join(" and ")} gave some images different grades on two earlier pages. Those are left open, to be rated again.`;
refresh();
