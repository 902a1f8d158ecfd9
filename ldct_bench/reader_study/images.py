"""The images of a reader study, and whether one that was rated is still the run's."""

import numpy as np

from ldct_bench.core.files import digest
from ldct_bench.core.scan import Image
from ldct_bench.data.io.images import pixel_hash
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.folder import read_array
from ldct_bench.store.reader_key import REFERENCE, BlindedImage
from ldct_bench.store.records import INPUT


def case_number(case: str) -> int:
    return int(case.split()[1])


def is_test(case: str) -> bool:
    """Tell whether a case is a test slice, and not the middle of a scan that has no reference."""
    return case.startswith("test")


def belongs_to(summary: Summary, case: str) -> bool:
    """Tell whether a case is of this data set. An evaluation's first also gets the scans without a reference."""
    return case_number(case) in summary.tested if is_test(case) else summary.results.is_first_dataset


def shown_hu(summary: Summary, case: str, method: str) -> Image | None:
    """Return the image that readers see, in whole HU. None if the run has no such image."""
    results, number = summary.results, case_number(case)
    if is_test(case) and number in summary.tested and method in (REFERENCE, *summary.methods):
        hu = (
            results.reference_hu(number)
            if method == REFERENCE
            else results.output_hu(summary.first_job(method, number), number)
        )
    elif not is_test(case) and method in summary.methods and number < len(results.applied.scans):
        if (job := summary.first_job(method)).applied != results.applied.fingerprint:
            return None
        stack = read_array(results.folder.job(job).applied(number))
        hu = stack[len(stack) // 2]
    else:
        return None
    return np.rint(hu).astype(np.int32).astype(np.float32)


def shown_hash(summary: Summary, case: str, methods: tuple[str, ...]) -> str:
    """Return a hash of what a case shows of these methods. It is empty if the run lacks one of the images."""
    images = [hu for method in methods if (hu := shown_hu(summary, case, method)) is not None]
    return digest(list(map(pixel_hash, images))) if len(images) == len(methods) else ""


def _is_current_without_pixels(summary: Summary, image: BlindedImage) -> bool:
    """Go by the records. `share` has marked outdated images, and elsewhere any of a refitted method may be one."""
    results, keys = summary.results, set(image.methods) - {REFERENCE}
    if not keys <= set(summary.methods) or not (
        is_test(image.case) or case_number(image.case) < len(results.applied.scans)
    ):
        return False
    return results.is_bundle or not any(results.was_superseded(summary.first_job(key)) for key in keys)


def is_current(summary: Summary, image: BlindedImage) -> bool:
    if not summary.results.has_pixels:
        return _is_current_without_pixels(summary, image)
    now = shown_hash(summary, image.case, image.methods)
    if image.pixels or not now:
        return bool(now) and now == image.pixels
    if is_test(image.case) and image.method in (REFERENCE, INPUT):  # no fit changes these
        return True
    applied = "" if is_test(image.case) else summary.results.applied.fingerprint
    return image.source == digest(summary.first_job(image.method).spec(), applied)
