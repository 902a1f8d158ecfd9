// The page's state. It lives in the address's query, so that Back, a reload and a sent link all restore it.
//
//   address.get(name)                        The text under a name, or null. Anyone can write an address, so check it:
//   address.choice(name, allowed, fallback)  the text if it is among `allowed`;
//   address.numbers(name, count)             that many finite numbers, or null.
//   address.subscribe(names, listener)       Calls the listener now, and whenever one of the names changes.
//   address.set({ name: value })             Changes the state. null or "" removes a name.
//   address.note({ name: value })            The same for what is already on show: no listener is called.
//   address.go({ name: value }, id)          The same as `set`, as a step that Back undoes, and with the fragment #id.
//
// A control calls `set`, and its listener changes the page, the control included. page.js makes a link such as
// href="#id" or href="?name=value#id" a step, and opens whatever hides the element.
const address = (() => {
  const PAUSE_MS = 150; // browsers refuse a page that rewrites its address ten times a second
  const subscriptions = [];
  let query = new URLSearchParams(location.search), pause = null, isWritten = true;

  function write(method = "replaceState", fragment = location.hash) {
    const search = String(query).replaceAll("%2C", ",").replaceAll("%3A", ":");
    isWritten = true;
    try {
      history[method]({ isVisited: true }, "", Object.assign(new URL(location), { search, hash: fragment }));
    } catch { /* A preview in another program has no address to write to. The page works without. */ }
  }

  function writeSoon() {
    isWritten = false;
    if (pause) return;
    write();
    pause = setTimeout(() => { pause = null; if (!isWritten) writeSoon(); }, PAUSE_MS);
  }

  // Returns the query as it was.
  function change(values) {
    const before = new URLSearchParams(query);
    for (const [name, value] of Object.entries(values)) {
      if (String(value ?? "")) query.set(name, value);
      else query.delete(name);
    }
    return before;
  }

  function announce(before) {
    const due = subscriptions.filter(({ names }) => names.some((name) => before.get(name) !== query.get(name)));
    for (const { listener } of due) listener();
  }

  addEventListener("popstate", () => {
    const before = query;
    [query, isWritten] = [new URLSearchParams(location.search), true];
    announce(before);
  });

  return {
    get: (name) => query.get(name),
    choice: (name, allowed, fallback) => (allowed.includes(query.get(name)) ? query.get(name) : fallback),
    numbers(name, count) {
      const numbers = query.get(name)?.split(",").map((text) => (text.trim() ? Number(text) : NaN)) ?? [];
      return numbers.length === count && numbers.every(Number.isFinite) ? numbers : null;
    },
    subscribe(names, listener) {
      subscriptions.push({ names, listener });
      listener();
    },
    set(values) {
      const before = change(values);
      write();
      announce(before);
    },
    note(values) {
      if (String(change(values)) !== String(query)) writeSoon();
    },
    go(values, id) {
      write();
      const before = change(values), fragment = `#${encodeURIComponent(id)}`;
      if (String(before) !== String(query) || fragment !== location.hash) write("pushState", fragment);
      announce(before);
    },
  };
})();
