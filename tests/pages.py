"""Opening the project's pages in a browser, and compiling its LaTeX."""

import re
import subprocess
from contextlib import contextmanager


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


def reading(page):
    """The window, zoom and pixel that a viewer reports."""
    return [float(value) for value in re.findall(r"-?\d+\.?\d*", page.inner_text("output"))]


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
