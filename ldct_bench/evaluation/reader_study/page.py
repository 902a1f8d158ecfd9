"""An offline page that shows a run's images blinded."""

import base64
import io
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image as Picture

from ldct_bench.core.errors import unknown
from ldct_bench.core.files import digest, write_text
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image
from ldct_bench.evaluation.reader_study.ratings import CRITERIA, REFERENCE, fingerprint
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.folder import read_array
from ldct_bench.store.records import BlindedImage, ReaderKey


def _cases(
    summary: Summary, keys: Sequence[str], count: int, dose: float | None
) -> Iterator[tuple[str, str, Image, str]]:
    """(case, method, HU, protocol) for test slices spread evenly, and for each scan that has no reference."""
    results, home = summary.results, summary.home
    entries = results.data.index.entries
    numbers = [number for number in results.data.tested if entries[number].dose == (dose or home.dose)]
    if not numbers:
        raise unknown("dose", f"{dose:g}", [f"{known:g}" for known in results.data.index.doses if known])
    for number in evenly_spaced(numbers, count):
        case, protocol = f"test {number}", entries[number].protocol
        yield case, REFERENCE, results.reference_hu(number), protocol
        for key in keys:
            yield case, key, results.output_hu(summary.first_job(key, number), number), protocol
    for number in evenly_spaced(range(len(results.applied.scans)), count):
        for key in keys:
            if (job := summary.first_job(key)).applied == results.applied.fingerprint:
                stack = read_array(results.folder.job(job).applied(number))
                yield f"applied {number}", key, stack[len(stack) // 2], home.protocol


def _png(hu: Image, protocol: str) -> str:
    """Every image is made the same way, and carries nothing but its pixels."""
    saved = io.BytesIO()
    Picture.fromarray(protocol_named(protocol).grey(hu, hu).clip(0, 255).round().astype(np.uint8)).save(saved, "png")
    return base64.b64encode(saved.getvalue()).decode()


def write_page(summary: Summary, keys: Sequence[str], cases: int, dose: float | None) -> Path:
    """Write readers/index.html, and add its images to the key in readers.json."""
    folder = summary.results.folder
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
