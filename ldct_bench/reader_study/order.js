// The order in which a reader gets a page's items. An item's `after` is the code of its first showing, if it is a second.

// From 0 to 1. The same for a reader at every computer, and unrelated between readers.
function lot(...parts) {
  let hash = 2166136261;
  for (const letter of parts.join()) hash = Math.imul(hash ^ letter.charCodeAt(0), 16777619);
  for (const factor of [0x85ebca6b, 0xc2b2ae35]) hash = Math.imul(hash ^ (hash >>> 15), factor);
  return ((hash ^ (hash >>> 16)) >>> 0) / 2 ** 32;
}

// Returns `passed`, which are the items that the reader has been through, and then the others at random. A second showing
// comes a third of the page after the first, and at least five places. A slice does not follow itself, where that can be.
function shuffled(items, readerId, passed = []) {
  const lots = new Map(items.map((item) => [item, lot(readerId, item.code)]));
  const order = [...passed], places = new Map(passed.map((item, place) => [item.code, place]));
  const waiting = items.filter((item) => !places.has(item.code)).sort((a, b) => lots.get(a) - lots.get(b));
  const repeated = new Set(items.map((item) => item.after).filter(Boolean));
  const gap = Math.min(items.length - repeated.size, Math.max(5, Math.ceil(items.length / 3)));
  const sinceFirst = (item) => (item.after ? order.length - (places.get(item.after) ?? Infinity) : Infinity);
  while (waiting.length) {
    // With every first showing placed `gap` before the end, the last places can never be left to a repeat that is too soon.
    const firsts = waiting.filter((item) => repeated.has(item.code));
    const allowed = firsts.length && waiting.length - firsts.length <= gap ? firsts : waiting.filter((item) => sinceFirst(item) >= gap);
    const ofOtherSlices = allowed.filter((item) => item.case !== order.at(-1)?.case), perSlice = [];
    for (const item of waiting) perSlice[item.case] = (perSlice[item.case] ?? 0) + 1;
    const next = ofOtherSlices.find((item) => 2 * perSlice[item.case] > waiting.length) ?? ofOtherSlices[0] ?? allowed[0]
      ?? waiting.reduce((a, b) => (sinceFirst(b) > sinceFirst(a) ? b : a)); // only where `passed` leaves no room
    waiting.splice(waiting.indexOf(next), 1);
    places.set(next.code, order.push(next) - 1);
  }
  return order;
}

// What lies behind a reader keeps its order, also on a page that was made again. All that is new goes among the rest.
function orderFor(reader, items) {
  const byCode = new Map(items.map((item) => [item.code, item])), times = reader.ratingTimes;
  const earlier = reader.order.filter((code) => byCode.has(code));
  const reached = earlier.findLastIndex((code) => times.has(code) || code === reader.place);
  const rated = [...times.keys()].filter((code) => byCode.has(code)).sort((a, b) => times.get(a) - times.get(b));
  return shuffled(items, reader.id, [...new Set([...earlier.slice(0, reached + 1), ...rated])].map((code) => byCode.get(code)));
}
