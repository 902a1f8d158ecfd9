"""What Python packs for the viewer, the browser unpacks exactly."""

import numpy as np
import pytest
from scans import low_and_full
from scipy import ndimage

from ldct_bench.viewer import stage

UNPACK_CHAIN = """async ([texts, box]) => {
  const images = [];
  for (const text of texts) images.push(await unpackHu(text, box, images.slice()));
  return images.map((hu) => hu.join());
}"""


@pytest.fixture(scope="module")
def blank_page(browser):
    page = browser.new_page()
    page.add_script_tag(content=stage.script())
    yield page
    page.close()


def related_images(shape):
    low, full = low_and_full(3, shape)
    return [low, full, ndimage.gaussian_filter(low, 1), ndimage.median_filter(low, 3) + 0.3]


@pytest.mark.parametrize(
    "images",
    [
        related_images((131, 157)),  # large enough for weights by class
        related_images((40, 23)),
        np.random.default_rng(0).choice([-1e6, -32_768, -1, 0, 32_767, 1e6], (3, 150, 140)),
        np.random.default_rng(0).normal(0, 9000, (3, 30, 1)),
        np.full((2, 1, 1), 7.0),
        np.zeros((2, 1, 9)),
    ],
)
def test_whole_hu_come_back_exactly(blank_page, images):
    streams = [stage.deflated(hu, list(images[:n])) for n, hu in enumerate(images)]
    texts = [stage.packed(stream, like_bytes=70_000 * (n == 1)) for n, stream in enumerate(streams)]
    rows, columns = images[0].shape
    unpacked = blank_page.evaluate(UNPACK_CHAIN, [texts, {"rows": rows, "columns": columns}])
    for text, hu in zip(unpacked, images, strict=True):
        assert np.array_equal(np.array(text.split(","), int), np.rint(hu).clip(-32_768, 32_767).ravel())


def test_a_mask_comes_back_exactly(blank_page):
    pixels = np.random.default_rng(0).random((13, 21)) < 0.5
    unpack = "async (text) => [...await unpackMask(text, { rows: 13, columns: 21 })]"
    assert blank_page.evaluate(unpack, stage.packed_mask(pixels)) == pixels.ravel().tolist()


def test_noise_costs_its_entropy_and_what_a_base_predicts_costs_little():
    noise_hu = np.random.default_rng(0).normal(-1000, 20, (200, 200)).round()  # air, as around a body
    entropy_bits = np.log2(20 * np.sqrt(2 * np.pi * np.e))
    assert 8 * len(stage.deflated(noise_hu)) / noise_hu.size < entropy_bits + 0.4
    blurred_bits = 8 * len(stage.deflated(ndimage.uniform_filter(noise_hu, 3), [noise_hu])) / noise_hu.size
    assert blurred_bits < 1 + 0.4  # a Huffman code spends a bit even on the commonest error
