"""The viewer of a hard run: two data sets, a failed job, a long name, cut slices, masks and sFRC patches."""

import re

import nibabel
import numpy as np
import pytest
from conftest import forgetting_plugins
from jinja2.utils import htmlsafe_json_dumps
from pages import offline_context, reading, settled
from playwright.sync_api import expect
from scipy import ndimage

import ldct_bench
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reports import html_page
from ldct_bench.reports.images.cases import choose_cases
from ldct_bench.reports.images.embedding import page_bytes
from ldct_bench.reports.images.viewer import viewer_data

pytestmark = pytest.mark.slow

LONG_TITLE = "A <b>very</b> long name for a denoiser that pastes two squares " + "x" * 70 + " end"
PLUGIN = f"""
from ldct_bench import Denoiser, register

@register("paster")
class Paster(Denoiser):
    title = "{LONG_TITLE}"

    def denoise(self, scan):
        hu = scan.hu.copy()
        hu[:, 88:104, 88:104] += 300
        hu[:, 24:40, 216:232] += 200
        return hu

@register("broken")
class Broken(Denoiser):
    def denoise(self, scan):
        if scan.hu.shape[-1] == 256:  # which the probe is not
            raise RuntimeError("no")
        return scan.hu
"""
SHAPE, CUT_BYTES = (128, 256), 135_000
LIVER = np.s_[70:110, 20:100]  # which reaches out of any small cut around the first square
COLOURED = """(colour) => {
  const canvas = document.querySelector("#viewer canvas"), { width, height } = canvas, places = [];
  const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, width, height).data.buffer);
  pixels.forEach((pixel, n) => pixel === colour && places.push([n % width, Math.floor(n / width)]));
  return places;
}"""
PATCH_ABGR, FIRST_MASK_ABGR = 0xFF4040FF, 0xFFE9B456


def write_volume(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(values.T.astype(np.int16), np.diag([-1, -1, 3, 1])).to_filename(path)


def write_dataset(folder, subject, noise_hu_by_dose, slices):
    """The noise grows from slice to slice at a quarter dose, and falls at half dose."""
    rng, lines = np.random.default_rng(slices), ["subject,low,full,dose"]
    full_hu = 40 + 300 * ndimage.gaussian_filter(rng.normal(size=(slices, *SHAPE)), (0, 2, 2))
    write_volume(folder / "full.nii", full_hu)
    for n, (dose, noise_hu) in enumerate(noise_hu_by_dose.items()):
        write_volume(folder / f"low{n}.nii", full_hu + rng.normal(0, np.reshape(noise_hu, (-1, 1, 1)), full_hu.shape))
        lines.append(f"{subject},low{n}.nii,full.nii,{dose}")
    (folder / "pairs.csv").write_text("\n".join(lines))
    return folder / "pairs.csv"


@pytest.fixture(scope="module")
def hard_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hard")
    (folder / "plugin.py").write_text(PLUGIN)
    data = {
        "Soft & <i>": write_dataset(folder / "soft", "p1", {0.25: [3, 4, 5], 0.5: [4, 3, 2]}, 3),
        "Sharp": write_dataset(folder / "sharp", "p2", {0.25: [5]}, 1),
    }
    liver = np.zeros((3, *SHAPE))
    liver[:, *LIVER] = 1
    write_volume(folder / "masks/p1/liver.nii.gz", liver)
    options = {"data": data, "masks": folder / "masks", "metrics": "sfrc", "plugins": folder / "plugin.py"}
    with forgetting_plugins(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(html_page, "viewer_data", lambda cases, _: viewer_data(cases, CUT_BYTES))
        results = ldct_bench.evaluate(["paster", "broken"], out=folder / "run", quiet=True, **options)
    assert {job.method for job in results.failed} == {"broken"}
    return results


@pytest.fixture(scope="module")
def tab(browser):
    with offline_context(browser) as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def url(hard_run):
    return (hard_run.path / "report/index.html").as_uri()


@pytest.fixture(scope="module")
def cases(hard_run):
    return {summary: choose_cases(summary) for summary in map(Summary, hard_run.by_dataset.values())}


@pytest.mark.parametrize("budget_bytes", [600, 30_000, CUT_BYTES, 400_000])
def test_the_data_keeps_within_any_budget_and_uses_it(cases, budget_bytes):
    data = viewer_data(cases, budget_bytes)
    assert budget_bytes - 90_000 < page_bytes(data) <= budget_bytes  # a whole slice takes less than that
    assert bool(data["slices"]) == (budget_bytes > 600)


def test_a_page_without_room_for_images_says_so(hard_run, cases, tab, tmp_path):
    html = (hard_run.path / "report/index.html").read_text(encoding="utf-8")
    empty = re.sub(r'(?<=id="viewer-data">)[^<]*', lambda _: htmlsafe_json_dumps(viewer_data(cases, 0)), html)
    (path := tmp_path / "index.html").write_text(empty, encoding="utf-8")
    tab.goto(f"{path.as_uri()}#per-slice")
    expect(tab.locator("#viewer")).to_contain_text("no room for images")
    expect(tab.locator("#per-slice td").first).to_be_visible()


def open_worst_slice(page, url):
    page.goto(f"{url}?scores.method=paster#per-slice")
    settled(page).click("#per-slice td a")
    assert "it is cut" in settled(page).inner_text("#viewer .about")
    return int(page.input_value("[name=case]"))


def slice_extent(page, colour):
    """Return the first and last row and column that a colour is drawn around, as the readout names them."""
    places, canvas, corners = np.array(page.evaluate(COLOURED, colour)), page.locator("#viewer canvas"), []
    places = places[places[:, 0] > canvas.bounding_box()["width"] / 2]
    for x, y in (places.min(axis=0) + 3, places.max(axis=0) - 2):
        canvas.hover(position={"x": int(x), "y": int(y)})
        corners += reading(page)[3:5]
    return corners


def test_a_cut_slice_has_its_hu_outline_and_patches_in_their_places(hard_run, tab, url):
    number = open_worst_slice(tab, url)
    cut = tab.evaluate("JSON.parse(document.getElementById('viewer-data').textContent).slices")
    top, left, rows, columns = next(held["box"] for held in cut if held["number"] == number).values()
    assert LIVER[1].start < left < LIVER[1].stop < left + columns
    patch = [max(top, 64), max(left, 64), min(top + rows, 128) - 1, min(left + columns, 128) - 1]
    assert slice_extent(tab, FIRST_MASK_ABGR) == [max(top, 70), left, min(top + rows, 110) - 1, 99]
    assert tab.inner_text("#viewer output").endswith("in liver")
    *_, row, column, reference, _, right, _ = map(int, reading(tab))
    summary = Summary(hard_run.by_dataset["Soft & <i>"])
    images = hard_run.reference_hu(number), hard_run.output_hu(summary.first_job("paster", number), number)
    assert [reference, right] == [hu[row, column].round() for hu in images]
    assert slice_extent(tab, PATCH_ABGR) == patch
    middle = tab.locator("#viewer canvas").bounding_box()["width"] / 2
    assert min(x for x, _ in tab.evaluate(COLOURED, PATCH_ABGR)) > middle  # the reference has none
    across = [x for x, _ in tab.evaluate(COLOURED, FIRST_MASK_ABGR)]
    assert sum(x < min(across) + 3 for x in across) < 20  # the cut is not drawn as the liver's edge
    assert f"{LONG_TITLE} adds 2 sFRC patches, 1 outside this cut" in tab.inner_text("#viewer .legend")

    tab.select_option("[name=masks]", label="None")
    tab.select_option("[name=patches]", label="Hidden")
    tab.reload()
    assert [settled(tab).evaluate(COLOURED, colour) for colour in (PATCH_ABGR, FIRST_MASK_ABGR)] == [[], []]


def test_a_slice_that_another_dose_lacks_is_replaced_with_notice_and_comes_back(tab, url):
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(f"{url}#viewer")
    assert "broken" not in settled(tab).inner_text("[name=right]").lower()
    tab.select_option("[name=case]", label=(title := tab.inner_text("[name=case] option:has-text('Sharp')")))
    notice, about = tab.locator("#viewer .other-dose"), settled(tab).inner_text("#viewer .about")
    tab.select_option("#dose", "50% dose")
    expect(notice).to_have_text(re.compile(rf"does not hold {title.split(',')[0]} at 50% dose, so this is Soft & <i>"))
    tab.select_option("#dose", "25% dose")
    expect(tab.locator("#viewer .about")).to_have_text(about)
    assert tab.locator("#viewer").evaluate("viewer => viewer.scrollWidth <= viewer.clientWidth")
    assert tab.locator("#viewer :is(b, i)").count() == 0
    tab.set_viewport_size({"width": 1366, "height": 768})


def test_in_firefox_a_cut_slice_opens_with_its_overlays(firefox, url):
    open_worst_slice(firefox, url)
    assert all(firefox.evaluate(f"({COLOURED})({colour}).length") > 100 for colour in (PATCH_ABGR, FIRST_MASK_ABGR))
    firefox.press("#viewer canvas", *["ArrowLeft"] * 4)
    assert firefox.inner_text("#viewer output").endswith("in liver")
