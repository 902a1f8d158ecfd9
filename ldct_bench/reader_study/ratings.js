// Keeping ratings, in the browser and in the reader's file.

// Each rating is an entry of its own, so that no tab ever writes over another's work.
class Store {
  #unstored = new Map();

  constructor(study) {
    this.prefix = `ldct-bench:${study}:`;
    this.set("probe", 1);
  }

  get isKept() { return !this.#unstored.size; }

  get(key) {
    if (this.#unstored.has(key)) return this.#unstored.get(key);
    try { return JSON.parse(localStorage.getItem(this.prefix + key)); } catch { return null; }
  }

  set(key, value) {
    try {
      localStorage.setItem(this.prefix + key, JSON.stringify(value));
      this.#unstored.delete(key);
    } catch { this.#unstored.set(key, value); }
  }

  // What follows `start` in the keys that begin with it.
  keysUnder(start) {
    const own = Store.everyKey().filter((key) => key.startsWith(this.prefix)).map((key) => key.slice(this.prefix.length));
    return [...new Set([...own, ...this.#unstored.keys()])].filter((key) => key.startsWith(start)).map((key) => key.slice(start.length));
  }

  static everyKey() {
    try { return Object.keys(localStorage); } catch { return []; }
  }
}

// What a page asks, and which grades the study allows. As `_grades` in ratings.py.
class Questions {
  constructor({ items, criteria, scales }) {
    this.design = items[0].pictures.length > 1 ? "choices" : "ratings";
    this.codes = new Set(items.map((item) => item.code));
    this.criteria = criteria.map(({ name }) => name);
    this.scales = { ratings: new Map(scales.ratings), choices: new Map(scales.choices) };
  }

  // It is 0 for what was never asked of that image. A criterion that only a later page knows may have any scale.
  highestGrade(code, criterion) {
    const highest = Math.max(...Object.values(this.scales).map((scales) => scales.get(criterion) ?? 0));
    return !highest ? 9 : this.codes.has(code) ? this.scales[this.design].get(criterion) ?? 0 : highest;
  }
}

// As `reader_id` in ratings.py.
const readerId = (name) => name.normalize("NFKC").trim().replace(/\s+/g, " ").toUpperCase().toLowerCase();

// One reader's. A rating is [grade, time in ms], with a time of 0 where that is not known.
class Ratings {
  constructor(store, questions, name) {
    Object.assign(this, { store, questions });
    this.id = encodeURIComponent(readerId(name));
    this.name = store.get(`name:${this.id}`) ?? name.trim();
  }

  static readers(store, questions) { return store.keysUnder("name:").map((id) => new Ratings(store, questions, store.get(`name:${id}`))); }

  // A grade beyond its scale, which earlier pages took from a file, counts as none, so that it is asked again.
  #entry(code, criterion) {
    const entry = this.store.get(`rating:${this.id}:${code}:${criterion}`);
    return entry?.[0] <= this.questions.highestGrade(code, criterion) ? entry : null;
  }

  grade(code, criterion) { return this.#entry(code, criterion)?.[0]; }
  get #rated() { return this.store.keysUnder(`rating:${this.id}:`).map((key) => key.split(":")); }

  // By code, when each item was last rated.
  get ratingTimes() {
    const times = new Map();
    for (const [code, criterion] of this.#rated) times.set(code, Math.max(times.get(code) ?? 0, this.#entry(code, criterion)?.[1] ?? 0));
    return times;
  }

  // The codes of the last page of this design that the reader had, in their order, and the one that was open.
  get order() { return this.store.get(`${this.questions.design}-order:${this.id}`) ?? []; }
  set order(codes) { this.store.set(`${this.questions.design}-order:${this.id}`, codes); }
  get place() { return this.store.get(`${this.questions.design}-place:${this.id}`); }
  set place(code) { this.store.set(`${this.questions.design}-place:${this.id}`, code); }
  get view() { return this.store.get(`${this.questions.design}-view:${this.id}`); }
  set view(view) { this.store.set(`${this.questions.design}-view:${this.id}`, view); }

  // Random codes tell this reader from others of the name. They travel in the saved file, to another browser too.
  get codes() { return this.store.keysUnder(`code:${this.id}:`).sort(); }
  addCode(code) { this.store.set(`code:${this.id}:${code}`, 1); }
  #ensureCode() {
    if (!this.codes.length) this.addCode(`r-${[...crypto.getRandomValues(new Uint8Array(6))].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`);
  }

  // Whether a saved file may be another person's of this name. As `continues` and `began_apart` in ratings.py.
  beganApartFrom(file) {
    const shared = file.ratings.map(([code, criterion, grade, time]) => ({ own: this.#entry(code, criterion), grade, time })).filter(({ own }) => own);
    if (file.codes.some((code) => this.codes.includes(code)) || shared.some(({ own, grade, time }) => time && own[0] === grade && own[1] === time)) return false;
    return Boolean(this.#rated.length && this.codes.length && file.codes.length) || shared.some(({ own, grade, time }) => own[0] !== grade || (own[1] && time));
  }

  // The later one stays. Returns whether it is another than before.
  take(code, criterion, grade, time) {
    const own = this.#entry(code, criterion);
    if (own && own[1] >= time) return false;
    this.store.set(`name:${this.id}`, this.name);
    this.store.set(`rating:${this.id}:${code}:${criterion}`, [grade, time]);
    return own?.[0] !== grade;
  }

  // Later than the rating that it corrects, even if this computer's clock is behind.
  rate(code, criterion, grade) {
    this.#ensureCode();
    this.take(code, criterion, grade, Math.max(Date.now(), (this.#entry(code, criterion)?.[1] ?? 0) + 1));
  }

  // With the ratings of the study's earlier pages too.
  csv(pageCodes) {
    this.#ensureCode();
    const readerCodes = this.codes.join(" ");
    const codes = new Set([...pageCodes, ...this.#rated.map(([code]) => code)]);
    const criteria = [...new Set([...this.questions.criteria, ...this.#rated.map(([, criterion]) => criterion)])];
    // The apostrophe keeps a spreadsheet from running a name as a formula.
    const name = `"${this.name.replace(/^[=+\-@']/, "'$&").replaceAll('"', '""')}"`;
    const rows = [...codes].map((code) => {
      const entries = criteria.map((criterion) => this.#entry(code, criterion) ?? []);
      return [name, code, ...entries.map(([grade]) => grade), ...entries.map(([, time]) => (time ? new Date(time).toISOString() : "")), readerCodes];
    });
    return `\ufeff${[["reader", "image", ...criteria, ...criteria.map((one) => `${one}_time`), "reader_code"], ...rows].join("\r\n")}\r\n`;
  }
}

// Pages of format 1 kept one entry for each set of images and reader, without times. Their codes still hold.
// Returns the readers whose entries contradict each other.
function takeOverEarlierPages(store, questions) {
  const found = new Map(), disputed = new Set();
  for (const key of Store.everyKey().filter((one) => /^[0-9a-f]{16}:/.test(one))) {
    let ratings;
    try { ratings = Object.entries(JSON.parse(localStorage.getItem(key)).ratings); } catch { continue; }
    const reader = new Ratings(store, questions, key.slice(17));
    for (const [code, grades] of ratings.some(([one]) => questions.codes.has(one)) ? ratings : []) {
      for (const [criterion, grade] of Object.entries(grades)) {
        const name = `earlier:${reader.id}:${code}:${criterion}`;
        found.set(name, { reader, code, criterion, grades: new Set([...found.get(name)?.grades ?? [], Number(grade)]) });
      }
    }
  }
  for (const [name, { reader, code, criterion, grades: [grade, rival] }] of found) {
    if (rival && !reader.grade(code, criterion)) disputed.add(reader.name);
    if (rival || store.get(name) === grade) continue;
    if (store.get(name)) reader.rate(code, criterion, grade); // corrected there since
    else reader.take(code, criterion, grade, 0);
    store.set(name, grade);
  }
  return disputed;
}

function cellsOf(text, separator) {
  const rows = [[]], pattern = new RegExp(` *(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*)) *(${separator}|\\r\\n|\\n|\\r|$)`, "gy");
  for (const [, quoted, bare, end] of text.matchAll(pattern)) {
    rows.at(-1).push((quoted?.replaceAll('""', '"') ?? bare).trim());
    if (end !== separator) rows.push([]);
  }
  return rows.filter((cells) => cells.some(Boolean));
}

// A saved file's reader with their codes, and its ratings as [code, criterion, grade, time]. It throws what to tell the reader.
// `order` is that of the reader's images, if a page like this one saved the file.
function readSavedFile(text, questions) {
  const { codes, criteria: pageCriteria } = questions;
  const plain = (heading) => heading.toLowerCase().replace(/[^a-z]/g, "");
  const isHeader = (cells) => ["reader", "image"].every((name) => cells.map(plain).includes(name));
  const lines = [",", ";", "\t"].map((separator) => cellsOf(text.replace(/^\ufeff/, ""), separator)).find((rows) => rows.some(isHeader));
  if (!lines) throw new Error("That is not a file that this page saved.");
  const header = lines.find(isHeader), rows = lines.slice(lines.indexOf(header) + 1).filter((cells) => !isHeader(cells));
  const cell = (cells, name) => cells[header.map(plain).indexOf(plain(name))] ?? "";
  const criteria = header.map((heading) => pageCriteria.find((one) => plain(one) === plain(heading)) ?? heading.toLowerCase())
    .filter((name) => pageCriteria.includes(name) || header.map(plain).includes(`${plain(name)}time`));
  const names = rows.map((cells) => cell(cells, "reader").replace(/^'(?=[=+\-@'])/, ""));
  if (!rows.some((cells) => codes.has(cell(cells, "image").toLowerCase()))) throw new Error("That file is of another study: none of its images is on this page.");
  const readerCodes = new Set(rows.map((cells) => cell(cells, "reader_code").toLowerCase()).filter(Boolean));
  if (new Set(names.map(readerId)).size > 1 || readerCodes.size > 1 || !names[0]) throw new Error("That file is not one reader's. Load the file that you saved yourself.");
  const ratings = rows.flatMap((cells) => criteria.filter((name) => cell(cells, name)).map((name) => {
    if (!/^[1-9]([.,]0+)?$/.test(cell(cells, name)) || !/^img-[0-9a-f]+$/i.test(cell(cells, "image"))) throw new Error(`That file is damaged: it has “${cell(cells, name)}” as a rating of “${cell(cells, "image")}”.`);
    const code = cell(cells, "image").toLowerCase(), grade = parseInt(cell(cells, name), 10), highest = questions.highestGrade(code, name);
    const rule = highest ? `where the grades go from 1 to ${highest}. Correct that cell, or empty it` : "which was not asked of that image. Empty that cell";
    if (grade > highest) throw new Error(`That file has ${grade} as “${name}” of ${code}, ${rule}. Nothing was loaded.`);
    return [code, name, grade, Date.parse(cell(cells, `${name}time`)) || 0];
  }));
  const images = rows.map((cells) => cell(cells, "image").toLowerCase()), order = readerCodes.size && codes.has(images[0]) ? images : null;
  return { name: names[0], codes: [...readerCodes].join().match(/r-[0-9a-f]{12}/g) ?? [], ratings, order };
}
