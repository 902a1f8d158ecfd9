"""Opening the project's pages in a browser, and compiling its LaTeX."""

import base64
import itertools
import json
import re
import subprocess
import time
from contextlib import contextmanager, suppress

from websockets.sync.client import connect

PATIENCE_S = 30
KEYS = {  # WebDriver's codes
    "Backspace": "\ue003", "Tab": "\ue004", "Enter": "\ue006", "Shift": "\ue008", "Control": "\ue009", "Alt": "\ue00a",
    "Escape": "\ue00c", "PageUp": "\ue00e", "PageDown": "\ue00f", "End": "\ue010", "Home": "\ue011",
    "ArrowLeft": "\ue012", "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015",
}  # fmt: skip


@contextmanager
def offline_context(browser, **options):
    """It fails on a script's error, and on any request that leaves the file."""
    context, problems = browser.new_context(offline=True, **{"viewport": {"width": 1366, "height": 768}} | options), []
    context.set_default_timeout(20_000)
    context.on("weberror", lambda error: problems.append(error.error))
    context.on("request", lambda one: one.url.startswith(("file:", "data:", "blob:")) or problems.append(one.url))
    try:
        yield context
    finally:
        context.close()
    assert not problems


class FirefoxPage:
    """A tab of a stock Firefox, which Playwright cannot drive, over WebDriver BiDi. Clicks, keys and touches are real.

    Its methods are named as Playwright's. Only `wait_for_function` and what takes a selector wait.
    """

    def __init__(self, socket, downloads):
        self.socket, self.downloads, self.numbers, self.errors = socket, downloads, itertools.count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.tab = self.send("browsingContext.getTree")["contexts"][0]["context"]

    def send(self, method, **params):
        number = next(self.numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(PATIENCE_S))).get("id") != number:
            if reply["params"].get("type") == "javascript" and reply["params"]["level"] == "error":
                self.errors.append(reply["params"]["text"])
        if reply["type"] == "error":
            raise RuntimeError(f"{method}: {reply['message']}")
        return reply["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def reload(self):
        self.send("browsingContext.reload", context=self.tab, wait="complete")

    def go_back(self):
        self.send("browsingContext.traverseHistory", context=self.tab, delta=-1)

    def set_viewport_size(self, size):
        self.send("browsingContext.setViewport", context=self.tab, viewport=size)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.send("browsingContext.captureScreenshot", context=self.tab)["data"]))

    def evaluate(self, expression):
        as_json = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        result = self.send("script.evaluate", expression=as_json, target={"context": self.tab}, awaitPromise=True)
        if result["type"] == "exception":
            raise RuntimeError(result["exceptionDetails"]["text"])
        return json.loads(result["result"]["value"])

    def wait_for_function(self, expression):
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            with suppress(RuntimeError):  # a page is loading, or the element is not there yet
                if value := self.evaluate(expression):
                    return value
            time.sleep(0.03)
        raise TimeoutError(f"Never true: {expression}. Script errors: {self.errors}")

    def _of(self, selector, expression):
        return self.wait_for_function(f"(element => [{expression}])(document.querySelector({json.dumps(selector)}))")[0]

    def inner_text(self, selector):
        return self._of(selector, "element.innerText")

    def input_value(self, selector):
        return self._of(selector, "element.value")

    def _act(self, *sources):
        self.send("input.performActions", context=self.tab, actions=list(sources))

    def drag(self, *paths, pointer="mouse"):
        """Move pointers at once, each from (x, y) to (x, y). `pointer` may be "touch"."""
        sources = []
        for n, (a, b, c, d) in enumerate(paths):
            shares = [0] if (a, b) == (c, d) else [step / 5 for step in range(6)]
            start, *moves = ({"type": "pointerMove", "x": a + (c - a) * s, "y": b + (d - b) * s} for s in shares)
            actions = [start, {"type": "pointerDown", "button": 0}, *moves, {"type": "pointerUp", "button": 0}]
            kind = {"type": "pointer", "id": f"{pointer}{n}", "parameters": {"pointerType": pointer}}
            sources.append(kind | {"actions": actions})
        self._act(*sources)

    def centre(self, selector):
        """Scroll to an element, and return its centre in the window."""
        box = self._of(selector, "(element.scrollIntoView({block: 'center'}), element.getClientRects()[0].toJSON())")
        return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)

    def click(self, selector):
        self.drag(self.centre(selector) * 2)

    def tap(self, selector):
        self.drag(self.centre(selector) * 2, pointer="touch")

    def keys(self, *chords):
        """Press keys where the focus is, such as "4", "Enter" or "Shift+ArrowUp"."""
        actions = []
        for chord in chords:
            codes = [KEYS.get(key, key) for key in re.split(r"\+(?=.)", chord)]
            actions += [{"type": "keyDown", "value": code} for code in codes]
            actions += [{"type": "keyUp", "value": code} for code in reversed(codes)]
        self._act({"type": "key", "id": "keyboard", "actions": actions})

    def press(self, selector, *chords):
        self._of(selector, "element.focus()")
        self.keys(*chords)

    def fill(self, selector, text):
        self._of(selector, "(element.focus(), element.select())")
        self.keys(*text)

    def select_option(self, selector, value):
        """Choose by the arrow keys, since the open list is no part of the page."""
        place = (
            f"[...element.options].filter(option => !option.disabled).findIndex(o => o.value === {json.dumps(value)})"
        )
        self.press(selector, "Home", *["ArrowDown"] * self._of(selector, place))
        assert self.input_value(selector) == value

    def downloaded(self, selector):
        """Click a button, and return the file that it saves."""
        before, deadline = set(self.downloads.iterdir()), time.monotonic() + PATIENCE_S
        self.click(selector)
        while time.monotonic() < deadline:
            paths = list(set(self.downloads.iterdir()) - before)
            if len(paths) == 1 and paths[0].suffix != ".part" and paths[0].stat().st_size:
                return paths[0]
            time.sleep(0.03)
        raise TimeoutError(f"{selector} saved nothing")


@contextmanager
def started_firefox(executable, folder):
    """Yield the tab of a Firefox that has a new profile in `folder`, and looks up no host."""
    (downloads := folder / "downloads").mkdir()
    settings = {
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
        "dom.ipc.processPrelaunch.enabled": False,
    }
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in settings.items())
    (folder / "user.js").write_text("".join(lines), encoding="utf-8")
    command = [executable, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port=0", "about:blank"]
    log, deadline = folder / "log.txt", time.monotonic() + 4 * PATIENCE_S
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            while not (listening := re.search(rb"BiDi listening on (ws://\S+)\s", log.read_bytes())):
                assert process.poll() is None and time.monotonic() < deadline, log.read_bytes()
                time.sleep(0.05)
            with connect(f"{listening[1].decode()}/session", proxy=None, max_size=None) as socket:
                yield FirefoxPage(socket, downloads)
        finally:
            process.kill()


def settled(page):
    """Return a report's page, in either browser, once its viewer and every slice's scores show what was chosen."""
    page.wait_for_function("document.querySelectorAll(':is(#viewer, #per-slice)[aria-busy=false]').length === 2")
    return page


def reading(page):
    """The window, zoom and pixel that a viewer reports."""
    return [float(value) for value in re.findall(r"-?\d+\.?\d*", page.inner_text("output").partition(" · in ")[0])]


def touch(page, *paths):
    """Fingers that move at once, each from (x, y) to (x, y)."""
    session = page.context.new_cdp_session(page)
    for step in range(11):
        points = [
            {"x": a + (c - a) * step / 10, "y": b + (d - b) * step / 10, "id": n}
            for n, (a, b, c, d) in enumerate(paths)
        ]
        session.send("Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points})
    page.wait_for_timeout(150)  # so that it is no fling
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def downloaded(page, button, folder):
    with page.expect_download() as download:
        button.click()
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def text_of_pdf(program, path):
    return subprocess.run(
        [program("pdftotext"), "-layout", path, "-"], capture_output=True, text=True, check=True
    ).stdout


def compiled(program, folder, name):
    """The text and the log of NAME.tex."""
    for _ in range(2):
        command = [program("pdflatex"), "-halt-on-error", name]
        done = subprocess.run(
            command, cwd=folder, input="", capture_output=True, text=True, errors="replace", check=False
        )
        assert done.returncode == 0, done.stdout[-2000:]
    return text_of_pdf(program, folder / f"{name}.pdf"), done.stdout
