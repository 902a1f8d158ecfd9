"""One slice as the page's viewer gets it: its packed HU, its masks, and the patches that each method adds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from scipy import ndimage

from ldct_bench.core.scan import Image
from ldct_bench.core.threads import in_threads
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.hallucination import added_patches
from ldct_bench.evaluation.regions import region_pixels
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.records import INPUT
from ldct_bench.viewer import stage

REFERENCE = ""
CHAIN_LENGTH = 12
"""To show an output, the page unpacks at most this many."""
Box = tuple[slice, slice]


def slice_hu(summary: Summary, number: int, key: str) -> Image:
    results = summary.results
    return (
        results.reference_hu(number) if key == REFERENCE else results.output_hu(summary.first_job(key, number), number)
    )


def page_bytes(value: object) -> int:
    """Return how much of the page a value takes, as JSON."""
    return len(htmlsafe_json_dumps(value))


def _bases(earlier: Sequence[str]) -> list[str]:
    """Choose among a slice's earlier images those that predict the next: the first, and the last two outputs."""
    outputs = [key for key in earlier if key not in (REFERENCE, INPUT)]
    return [*earlier[:1], *outputs[len(outputs) // CHAIN_LENGTH * CHAIN_LENGTH :][-2:]]


class PackedImage(NamedTuple):
    """`hu` is unpacked with the images that `bases` names. `patches` are the sFRC patches that the method adds."""

    hu: str
    bases: list[str]
    patches: list[dict[str, int]]


def outlines(summary: Summary, number: int, box: Box) -> list[dict[str, Any]]:
    """Pack the masks that reach into `box`. Each has a pixel more around it, so that a cut is not drawn as its edge."""
    results, packed = summary.results, []
    around = tuple(slice(max(0, span.start - 1), span.stop + 1) for span in box)
    for name, pixels in region_pixels(results.folder, results.scoring, number, summary.tested[number]).items():
        if name in results.scoring.masks and pixels[box].any():
            near = np.zeros(pixels.shape, np.uint8)
            near[around] = pixels[around]
            (extent,) = ndimage.find_objects(near)
            packed.append({"name": name, "box": stage.box_data(extent), "pixels": stage.packed_mask(pixels[extent])})
    return packed


@dataclass(frozen=True)
class EmbeddedSlice:
    """A slice in the page. Its `images` are by method, and are cut to `box`, which lies within `body`."""

    summary: Summary
    number: int
    title: str
    body: Box
    box: Box
    outlines: list[dict[str, Any]]
    images: dict[str, PackedImage] = field(default_factory=dict)
    reasons: tuple[str, ...] = ()

    def images_with(self, keys: Sequence[str]) -> dict[str, PackedImage]:
        """Return the slice's images and these methods'. The input and the reference are always among them."""
        summary, number = self.summary, self.number
        reference = [REFERENCE] if summary.has_reference else []
        order = list(dict.fromkeys((*self.images, *({INPUT} & set(summary.methods)), *reference, *keys)))

        def pack(key: str) -> PackedImage:
            bases = _bases(order[: order.index(key)])
            hu, *bases_hu = (slice_hu(summary, number, other)[self.box] for other in (key, *bases))
            is_output = key not in (REFERENCE, INPUT)
            patches = added_patches(summary.results, summary.first_job(key, number), number) if is_output else []
            boxes = [stage.box_data(patch.box) for patch in patches]
            return PackedImage(stage.packed(stage.deflated(hu, bases_hu)), bases, boxes)

        lacking = order[len(self.images) :]
        return self.images | dict(zip(lacking, in_threads(pack, lacking), strict=True))

    def data(self, frame: Box) -> dict[str, Any]:
        """Return the slice for viewer.js. `frame` is what a zoom of 1 shows."""
        entry = self.summary.tested[self.number]
        caption = f"Subject {entry.subject}, series {entry.series}, slice {entry.slice}, {dose_label(entry.dose)}"
        caption += f": {'; '.join(self.reasons)}." if self.reasons else "."
        if self.box != self.body:
            what = "error" if self.summary.has_reference else "change"
            caption += f" To bound the page's size it is cut to where the {what} is largest."
        return {
            "number": self.number,
            "subject": f"{entry.dataset}: {entry.subject}",
            "title": self.title,
            "dose": dose_label(entry.dose),
            "caption": caption,
            "window": protocol_named(entry.protocol).display_window_hu,
            "box": stage.box_data(self.box),
            "frame": stage.box_data(frame),
            "outlines": self.outlines,
            "images": {key: image._asdict() for key, image in self.images.items()},
        }

    def size_bytes(self) -> int:
        """Return the most that the slice takes of the page, whatever its frame."""
        side_px = max(self.summary.tested[self.number].shape)
        return page_bytes(self.data((slice(side_px, 2 * side_px),) * 2)) + len(", ")
