"""Make the manual's pictures: `python tools/make_pictures.py RUN`, where RUN is from `ldct-bench run --methods all`.

It needs Chromium, and works on a copy of the run, whose report it writes anew.
"""

import io
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import Page, sync_playwright

import ldct_bench

IMAGES = Path(__file__).parents[1] / "docs/images"
WIDTH_PX, HEIGHT_PX = 1366, 768


def save(png: bytes, name: str) -> None:
    picture = Image.open(io.BytesIO(png)).convert("RGB")
    picture.thumbnail((WIDTH_PX, 2 * WIDTH_PX))
    picture.save(IMAGES / f"{name}.webp", quality=80, method=6)


def photograph_report(page: Page, run: Path) -> None:
    page.goto((run / "report/index.html").as_uri())
    page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
    page.add_style_tag(content=".tools { display: none } #answer { min-height: 100vh }")
    card = page.locator("#answer .opening:not([hidden])").bounding_box()
    assert card
    save(page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH_PX, "height": card["y"] + card["height"] + 20}), "report")
    page.add_style_tag(content="nav { display: none }")
    page.set_viewport_size({"width": WIDTH_PX, "height": 2 * HEIGHT_PX})  # so that no figure is cut off
    page.get_by_role("link", name="Open all").click()
    save(page.locator("#trade-off figure:not([hidden]) img").screenshot(), "gain-lesions")
    save(page.locator("#table-scores-abdomen-dose25").screenshot(), "scores")
    save(page.locator("#figure-slices-1 img").screenshot(), "simulated")


def photograph_reader_page(page: Page, run: Path) -> None:
    page.set_viewport_size({"width": WIDTH_PX, "height": HEIGHT_PX})
    page.goto(ldct_bench.write_reader_page(run, methods="redcnn", cases=10, repeats=0.1).as_uri())
    page.fill("#reader", "Reader 1")
    page.click("#start button.main")
    page.wait_for_timeout(1000)
    save(page.screenshot(), "readers")


def main(original: Path) -> None:
    if ldct_bench.Results(original).run.settings["data"]:
        sys.exit("The pictures are published, so give a run on simulated scans: one that was made without --data.")
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        run = Path(shutil.copytree(original, Path(scratch, "run")))
        ldct_bench.report(run)
        paper = ldct_bench.paper(run, out=Path(scratch, "paper"), methods="gaussian,redcnn", rename={"redcnn": "Ours"})
        save((paper / "figure.png").read_bytes(), "paper")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH_PX, "height": HEIGHT_PX})
        photograph_report(page, run)
        photograph_reader_page(page, run)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
