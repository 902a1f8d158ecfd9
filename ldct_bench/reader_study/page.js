// The readers' page.
const byId = (id) => document.getElementById(id), data = JSON.parse(byId("data").textContent);
const made = (tag, properties) => Object.assign(document.createElement(tag), properties);
const questions = new Questions(data), { criteria, codes } = questions, fields = [...document.querySelectorAll("fieldset")];
const isChoice = questions.design === "choices", noun = isChoice ? "pair" : "image";
const store = new Store(data.study), main = document.querySelector("main"), dialog = byId("dialog");
const control = (name) => byId("view").querySelector(`[name=${name}]`);
// `shown` is the item on the screen. It is null while the next one loads, and nothing can be rated then.
// `cursor` is the criterion that comes next. It is -1 on opening a rated item, and one beyond the last after rating that.
let reader, order, place, shown = null, cursor = 0, isSaved = true, unpacked = new Map();
const marked = () => Math.min(Math.max(cursor, 0), criteria.length - 1);

function showReading() {
  const at = stage.probe();
  document.querySelector("output").textContent = stage.describe() + (at ? ` · ${at.hu.join(" | ")} HU` : "");
}

function keepView() {
  const { zoom, pan, windows, drag } = stage;
  if (reader) reader.view = { zoom, pan, windows, drag };
}

const stage = new Stage(document.querySelector("canvas"), showReading, { inPage: false, adjusted: keepView });
stage.view = isChoice ? "both" : "single";
stage.connect(control);

// A choice is kept as the place of the picture in its item, whichever side this reader saw it on.
const isSwapped = (item) => isChoice && lot(reader.id, item.code, "side") < 0.5;
const sided = (item, grade) => (grade && isSwapped(item) ? 3 - grade : grade);
const lacking = (item, who = reader) => criteria.filter((name) => !who.grade(item.code, name));
const stateOf = (item) => ({ 0: "rated", [criteria.length]: "unrated" })[lacking(item).length] ?? "partly";
const ratedBy = (who) => data.items.filter((item) => !lacking(item, who).length).length;

// How many items were not on the page that this reader last had.
function addedFor(who) {
  const earlier = new Set(who.order);
  return earlier.size && data.items.filter((item) => !earlier.has(item.code) && lacking(item, who).length).length;
}

function refresh() {
  for (const note of document.querySelectorAll(".unstored")) note.hidden = store.isKept;
  if (!reader) return listReaders();
  const item = order[place], done = ratedBy(reader), skipped = order.slice(0, place).filter((one) => lacking(one).length).length;
  criteria.forEach((name, n) => {
    const field = fields[n], grade = sided(item, reader.grade(item.code, name));
    for (const radio of field.querySelectorAll("input")) radio.checked = Number(radio.value) === grade;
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

// Says what the reader might otherwise miss. It stays until the next image.
const notify = (text) => (byId("notice").textContent = text);

// The tab's history holds who is reading, and where, for Back and reload. The address holds nothing, since it may be passed on.
function remember() {
  history.replaceState(reader && store.isKept ? { study: data.study, name: reader.name, code: order[place].code } : null, "");
}

const imagesOf = (item) => unpacked.get(item) ?? Promise.all(item.pictures.map((name) => unpackHu(byId(name).textContent, data.cases[item.case].box)));

async function go(to) {
  const item = order[(place = to)], { box, window } = data.cases[item.case];
  [shown, reader.place] = [null, item.code];
  delete main.dataset.code;
  notify("");
  moveCursor(criteria.indexOf(lacking(item)[0]));
  remember();
  // With its neighbours unpacked beforehand, the next image is there before the next key.
  const nearby = [item, order[place + 1], order[unratedFrom(place + 1)], order[place - 1]].filter(Boolean);
  unpacked = new Map([...new Set(nearby)].map((near) => [near, imagesOf(near)]));
  const images = await imagesOf(item);
  if (!reader || order[place] !== item) return; // overtaken
  stage.show({ box, window, frame: data.frame, images: isSwapped(item) ? [images[1], images[0]] : images, labels: isChoice ? ["1", "2"] : [] });
  [shown, main.dataset.code] = [item, item.code];
}

function moveCursor(to) {
  cursor = to;
  refresh();
  fields[marked()].scrollIntoView({ block: "nearest" });
}

function rate(number, grade) {
  const highest = questions.highestGrade(order[place].code, criteria[number]);
  if (!shown || grade > highest) {
    notify(`${grade} was not counted: ${shown ? `the keys are 1 to ${highest}` : `the ${noun} was not there yet`}. Please check your answers.`);
    return moveCursor(cursor);
  }
  reader.rate(shown.code, criteria[number], sided(shown, grade));
  isSaved = false;
  moveCursor(number + 1);
}

// A dialog gives the focus back to what had it. On the button that opened it, Enter would open it again.
function openDialog(element) {
  stage.canvas.focus();
  element.showModal();
  element.scrollTop = 0;
}

// The first choice has the focus. Escape closes it, and does nothing.
function ask(text, choices, map = []) {
  const button = ([textContent, act, className]) => made("button", { textContent, className: className ?? "", onclick: () => { dialog.close(); act?.(); } });
  dialog.querySelector("p").textContent = text;
  byId("map").replaceChildren(...map.map(button));
  dialog.querySelector(".buttons").replaceChildren(...choices.map(button));
  openDialog(dialog);
  dialog.querySelector(".buttons button").focus();
}

const unratedFrom = (start) => [...order.keys()].map((n) => (start + n) % order.length).find((n) => lacking(order[n]).length);

function nextUnrated() {
  const ahead = unratedFrom(place + 1);
  if (ahead !== undefined) go(ahead);
}

function whatIsMissing() {
  const [unrated, partly] = ["unrated", "partly"].map((state) => order.filter((item) => stateOf(item) === state).length);
  return `Of ${order.length} ${noun}s, ${unrated} ${unrated === 1 ? "is" : "are"} not rated${partly ? `, and ${partly} only in part` : ""}.`;
}

const mapOf = (shows) => order.map((item, n) => [n + 1, () => go(n), stateOf(item)]).filter(([, , state]) => shows(state));

function download() {
  const name = `ratings-${reader.name.replace(/[^\p{L}\p{M}\p{N}-]+/gu, "_")}${isChoice ? "-choices" : ""}.csv`;
  saveFile(name, reader.csv(order.map((item) => item.code)));
  isSaved = true;
  ask(`Your browser is saving ${name} among its downloads. Please send that file to whoever gave you this page.`, [["Close", null, "main"]]);
}

function save() {
  if (ratedBy(reader) === order.length) return download();
  const first = () => go(order.findIndex((item) => lacking(item).length));
  ask(whatIsMissing(), [["Go to the first of them", first, "main"], ["Save anyway", download], ["Cancel"]], mapOf((state) => state !== "rated"));
}

// `code` is the item to open. Without it, or if the page has grown, the next unrated one opens.
function begin(ratings, code) {
  const added = addedFor(ratings);
  [reader, byId("start").hidden, main.hidden] = [ratings, true, false];
  order = orderFor(reader, data.items);
  reader.order = order.map((item) => item.code);
  const last = order.findIndex((item) => item.code === (code ?? reader.place));
  go(code && last >= 0 && !added ? last : unratedFrom(Math.max(0, last)) ?? Math.max(0, last));
  if (added) notify(`${added} ${noun}${added === 1 ? " is" : "s are"} new since you were last here. Your ratings are kept.`);
  keepView();
  stage.canvas.focus();
}

function resume({ name, code }) {
  const ratings = new Ratings(store, questions, name);
  Object.assign(stage, ratings.view);
  begin(ratings, code);
}

function leave() {
  [reader, shown, byId("start").hidden, main.hidden, byId("reader").value, byId("message").textContent] = [null, null, false, true, "", ""];
  stage.reset();
  remember();
  refresh();
  byId("reader").focus({ preventScroll: true });
}

function listReaders() {
  const progress = (who) => `${ratedBy(who)} of ${codes.size} rated${addedFor(who) ? `, ${addedFor(who)} new` : ""}`;
  byId("known").replaceChildren(...Ratings.readers(store, questions).map((who) =>
    made("button", { type: "button", textContent: `Go on as ${who.name} (${progress(who)})`, onclick: () => begin(who) })));
}

function loadFile(owner, { name, codes: readerCodes, ratings, order: savedOrder }) {
  for (const code of readerCodes) owner.addCode(code);
  const taken = ratings.filter((rating) => owner.take(...rating)).length;
  const kept = ratings.filter(([code, criterion, grade]) => owner.grade(code, criterion) !== grade).length;
  if (taken && savedOrder) owner.order = savedOrder;
  begin(owner);
  ask(`${taken} of ${name}'s ratings were loaded.${kept ? ` For ${kept}, this browser has another that is not older, and keeps it.` : ""}`, [["Go on", null, "main"]]);
}

const actions = {
  next: () => (place + 1 < order.length ? go(place + 1) : save()),
  previous: () => go(Math.max(0, place - 1)),
  unrated: nextUnrated,
  overview: () => ask(`${whatIsMissing()} Those are framed.`, [["Close", null, "main"]], mapOf(() => true)),
  save,
  help: () => openDialog(byId("guide")),
  leave: () => (isSaved || store.isKept ? leave() : ask("This browser keeps nothing, and you have not saved.", [["Save file", download, "main"], ["Cancel"]])),
};
for (const [id, act] of Object.entries(actions)) byId(id).addEventListener("click", act);
// After a click or a tap, the keys are the study's again.
main.addEventListener("click", ({ detail, target }) => detail && !dialog.open && !byId("guide").open && !target.closest("select, .number") && stage.canvas.focus());
byId("view").addEventListener("change", ({ target }) => target.matches("select") && stage.canvas.focus());

byId("start").addEventListener("submit", (event) => {
  event.preventDefault();
  const ratings = new Ratings(store, questions, byId("reader").value);
  if (!Ratings.readers(store, questions).some(({ id }) => id === ratings.id)) return begin(ratings);
  ask(`${ratings.name} has rated ${ratedBy(ratings)} of ${codes.size} in this browser. Is that you?`, [["Yes, go on", () => begin(ratings), "main"], ["No, I will use another name"]]);
});
byId("form").addEventListener("change", ({ target }) => rate(criteria.indexOf(target.name), Number(target.value)));
byId("load").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", async ({ target }) => {
  const text = await target.files[0].text(), typed = byId("reader").value.trim();
  target.value = "";
  try {
    const file = readSavedFile(text, questions), owner = new Ratings(store, questions, file.name);
    if (typed && readerId(typed) !== readerId(file.name)) throw new Error(`That file is ${file.name}'s, and you typed ${typed}. Nothing was loaded.`);
    if (!owner.beganApartFrom(file)) return loadFile(owner, file);
    ask(`This browser has other ratings under the name ${owner.name}, begun apart from that file. Are both yours? If not, go on in another browser.`,
      [["No, load nothing", null, "main"], ["Yes, keep my later grades", () => loadFile(owner, file)]]);
  } catch (error) { byId("message").textContent = error.message; }
});

document.addEventListener("keydown", (event) => {
  if (!reader || document.querySelector("dialog[open]")) return;
  if (event.target.matches(".number input")) return ["Enter", "Escape"].includes(event.key) && stage.canvas.focus();
  if (event.target.matches("select") && /^(Arrow.*|Home|End| )$/.test(event.key)) return; // a list that was closed keeps the focus
  if (event.target.matches("button") && ["Enter", " "].includes(event.key)) return;
  if (stage.key(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  const digit = /^[1-9]$/.exec(event.key)?.[0];
  const nextWindow = () => {
    const list = control("window");
    list.selectedIndex = list.selectedIndex + 2 < list.length ? list.selectedIndex + 1 : 0; // the last entry is no choice
    list.dispatchEvent(new Event("change"));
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

for (const name of ["storage", "pageshow"]) addEventListener(name, refresh);
addEventListener("beforeunload", (event) => { if (!store.isKept && !isSaved) event.preventDefault(); });
const disputed = takeOverEarlierPages(store, questions);
if (disputed.size) byId("message").textContent = `${[...disputed].join(" and ")} gave some images different grades on two earlier pages. Those are left open, to be rated again.`;
else if (history.state?.study === data.study) resume(history.state);
if (!reader) byId("reader").focus({ preventScroll: true }); // the instructions come first
refresh();
