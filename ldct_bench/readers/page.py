"""`ldct-bench readers`: an offline page that shows a run's images blinded."""

import base64
import io
import os
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image as Picture

from ldct_bench.contract import registry
from ldct_bench.contract.scan import Image
from ldct_bench.errors import UsageError, unknown
from ldct_bench.readers.ratings import CRITERIA, REFERENCE, fingerprint
from ldct_bench.scoring.protocols import protocol_named
from ldct_bench.statistics.summary import Summary
from ldct_bench.store.files import digest, write_text
from ldct_bench.store.folder import read_array
from ldct_bench.store.records import BlindedImage, ReaderKey
from ldct_bench.store.results import Results
from ldct_bench.training.validation import spread

MOST_IMAGES = 600


def _cases(
    summary: Summary, keys: Sequence[str], count: int, dose: float | None
) -> Iterator[tuple[str, str, Image, str]]:
    """(case, method, HU, protocol) for test slices spread evenly, and for each scan that has no reference."""
    results, home = summary.results, summary.home
    entries = results.data.index.entries
    numbers = [number for number in results.data.tested if entries[number].dose == (dose or home.dose)]
    if not numbers:
        raise unknown("dose", f"{dose:g}", [f"{known:g}" for known in results.data.index.doses if known])
    for number in spread(numbers, count):
        case, protocol = f"test {number}", entries[number].protocol
        yield case, REFERENCE, results.reference_hu(number), protocol
        for key in keys:
            yield case, key, results.output_hu(summary.first_job(key, number), number), protocol
    for number in spread(range(len(results.applied.scans)), count):
        for key in keys:
            if (job := summary.first_job(key)).applied == results.applied.fingerprint:
                stack = read_array(results.folder.job(job).applied(number))
                yield f"applied {number}", key, stack[len(stack) // 2], home.protocol


def _png(hu: Image, protocol: str) -> str:
    """Every image is made the same way, and carries nothing but its pixels."""
    saved = io.BytesIO()
    Picture.fromarray(protocol_named(protocol).grey(hu, hu).clip(0, 255).round().astype(np.uint8)).save(saved, "png")
    return base64.b64encode(saved.getvalue()).decode()


def write_reader_page(
    run: str | os.PathLike[str], methods: Sequence[str] = (), cases: int = 5, dose: float | None = None
) -> Path:
    """Write readers/index.html. The key to its images stays beside that folder, in readers.json.

    Args:
        methods: By default all. The input and the reference are always among the images.
        cases: How many test slices.
        dose: By default the one nearest a quarter.
    """
    results = Results(Path(run))
    summary, folder = Summary(results), results.folder
    if cases < 1 or not summary.blocks:
        raise UsageError("there is nothing to show: ask for at least one case, of a run that has finished")
    known = {registry.canonical(key): key for key in summary.methods}
    if stray := next((name for name in methods if registry.canonical(name) not in known), None):
        raise unknown("method in this run", stray, summary.methods)
    keys = [key for name, key in known.items() if not methods or name in map(registry.canonical, ("input", *methods))]
    if min(cases, summary.home.slices) * (len(keys) + 1) > MOST_IMAGES:
        raise UsageError(f"that would be over {MOST_IMAGES} images for each reader: ask for fewer cases or methods")

    with folder.locked():
        # Codes are kept from page to page, so that ratings already made stay valid.
        key_file = folder.read(ReaderKey) if folder.has(ReaderKey) else ReaderKey()
        codes = {image.model_dump_json(): code for code, image in key_file.images.items()}
        shown = {}
        for case, method, hu, protocol in _cases(summary, keys, cases, dose):
            image = BlindedImage(case=case, method=method, source=fingerprint(summary, method, case))
            code = codes.get(image.model_dump_json()) or f"img-{secrets.token_hex(6)}"
            key_file.images[code], shown[code] = image, _png(hu, protocol)
        folder.write(key_file)
        images = sorted(shown.items())  # the codes are random, so this order is
        template = jinja2.Template((Path(__file__).parent / "page.html").read_text(encoding="utf-8"), autoescape=True)
        path = folder.path / "readers" / "index.html"
        write_text(path, template.render(criteria=CRITERIA, data={"study": digest(sorted(shown)), "images": images}))
    return path
