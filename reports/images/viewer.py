"""Which slices the page's viewer holds, within a budget, and their HU."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image
from ldct_bench.core.threads import in_threads
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Summary
from ldct_bench.imaging.body import body_box, enclosing
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.records import INPUT
from ldct_bench.viewer import stage

from ..scores.failures import RANKS, worst_slices
from .cases import Case

REFERENCE = ""
SIDES_PX = (640, 384, 256, 192, 128, 64)
"""A slice is cut to the first. The worst slices are cut to the first at which they all fit."""
WORST_SHARE = 0.8
MOST_SLICES = 200
Box = tuple[slice, slice]


class SliceRequest(NamedTuple):
    """A request to embed these methods' images of a test pair. The reference and the input come with every slice."""

    summary: Summary
    number: int
    keys: Sequence[str]
    reason: str = ""


@dataclass
class EmbeddedSlice:
    """A slice in the page. Its packed `images` are by method, and are cut to `box`, which lies within `body`."""

    summary: Summary
    body: Box
    box: Box
    images: dict[str, str] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)


def _hu(summary: Summary, number: int, key: str) -> Image:
    results = summary.results
    return (
        results.reference_hu(number) if key == REFERENCE else results.output_hu(summary.first_job(key, number), number)
    )


def _packed(summary: Summary, number: int, box: Box, key: str) -> str:
    return stage.packed(stage.deflated(_hu(summary, number, key)[box]))


def _around_largest_error(request: SliceRequest, body: Box, side_px: int) -> Box:
    """Return at most a square of the body: where the requested methods are furthest from the reference."""
    if all(span.stop - span.start <= side_px for span in body):
        return body
    reference, protocol = (
        _hu(request.summary, request.number, REFERENCE),
        protocol_named(request.summary.tested[request.number].protocol),
    )
    outputs = (_hu(request.summary, request.number, key)[body] for key in request.keys)
    squares = sum(np.square(protocol.clipped(hu) - protocol.clipped(reference[body])) for hu in outputs)
    in_square = ndimage.uniform_filter(squares, side_px, mode="constant")
    spans = []
    for centre, span in zip(np.unravel_index(in_square.argmax(), in_square.shape), body, strict=True):
        start = max(span.start, min(span.start + int(centre) - side_px // 2, span.stop - side_px))
        spans.append(slice(start, min(span.stop, start + side_px)))
    return spans[0], spans[1]


class EmbeddedSlices:
    """The slices in the page, by pair number."""

    def __init__(self) -> None:
        self.slices: dict[int, EmbeddedSlice] = {}

    @property
    def spent_bytes(self) -> int:
        return sum(len(text) for held in self.slices.values() for text in held.images.values())

    def add(self, request: SliceRequest, budget_bytes: float, side_px: int = SIDES_PX[0]) -> bool:
        """Add all of a request, or nothing if that would pass the budget. Return whether it was added."""
        summary, number = request.summary, request.number
        if not (held := self.slices.get(number)):
            regions = summary.results.scoring.regions.get(number, ())
            body = enclosing(body_box(_hu(summary, number, REFERENCE)), *(region.box for region in regions))
            held = EmbeddedSlice(summary, body, _around_largest_error(request, body, side_px))
        wanted = dict.fromkeys((REFERENCE, *({INPUT} & set(summary.methods)), *request.keys))
        keys = [key for key in wanted if key not in held.images]
        packed = in_threads(partial(_packed, summary, number, held.box), keys, lambda *_: None)
        if keys and self.spent_bytes + sum(map(len, packed)) > budget_bytes:
            return False
        held.images |= zip(keys, packed, strict=True)
        held.reasons += [request.reason] if request.reason and request.reason not in held.reasons else []
        self.slices[number] = held
        return True

    def add_all(self, requests: Sequence[SliceRequest], budget_bytes: float, side_px: int = SIDES_PX[0]) -> bool:
        """Add the requests up to the first that does not fit. Return whether all were added."""
        return all(self.add(request, budget_bytes, side_px) for request in requests)

    def copy(self) -> "EmbeddedSlices":
        other = EmbeddedSlices()
        other.slices = {
            n: EmbeddedSlice(held.summary, held.body, held.box, dict(held.images), list(held.reasons))
            for n, held in self.slices.items()
        }
        return other


def _worst_slice_requests(summaries: Sequence[Summary], rank: int) -> Iterator[SliceRequest]:
    """Request each method's worst slice of this rank. Those of the primary blocks come first."""
    blocks = [(summary, block) for summary in summaries for block in summary.blocks]
    for summary, block in sorted(blocks, key=lambda pair: pair[1] is not pair[0].primary_block):
        by_number = defaultdict(list)
        for key, worst in worst_slices(summary, block):
            if rank < len(worst):
                by_number[worst[rank][0]].append(key)
        for number, keys in by_number.items():
            titles = ", ".join(summary.methods[key].card.title for key in keys)
            under = "" if block.protocol == summary.tested[number].protocol else f" under the {block.protocol} protocol"
            yield SliceRequest(
                summary, number, keys, f"the {RANKS[rank].lower().removesuffix(' slice')} slice of {titles}{under}"
            )


def _embed_slices(cases: Mapping[Summary, Sequence[Case]], budget_bytes: float) -> EmbeddedSlices:
    embedded, summaries = EmbeddedSlices(), list(cases)
    for summary in summaries:
        for number in (number for number in summary.results.scoring.viewer_pairs if number in summary.tested):
            embedded.add(SliceRequest(summary, number, list(summary.methods), "added by hand"), np.inf, 2**16)
    budget_bytes += embedded.spent_bytes
    by_rule = [
        [SliceRequest(summary, case.number, list(summary.methods), case.rule) for case in chosen]
        for summary, chosen in cases.items()
    ]
    for side_px in SIDES_PX:
        if embedded.add(by_rule[0][0], embedded.spent_bytes + 0.45 * (budget_bytes - embedded.spent_bytes), side_px):
            break

    worst, limit_bytes = (
        list(_worst_slice_requests(summaries, 0)),
        embedded.spent_bytes + WORST_SHARE * (budget_bytes - embedded.spent_bytes),
    )
    for side_px in SIDES_PX:
        if (trial := embedded.copy()).add_all(worst, limit_bytes, side_px):
            break
    embedded = trial
    embedded.add_all(
        [*(requests[0] for requests in by_rule[1:]), *(request for requests in by_rule for request in requests[1:])],
        budget_bytes,
    )
    for rank in range(1, len(RANKS)):
        embedded.add_all(list(_worst_slice_requests(summaries, rank)), budget_bytes, side_px)
    whole = [SliceRequest(held.summary, number, list(held.summary.methods)) for number, held in embedded.slices.items()]
    others = [
        SliceRequest(summary, n, list(summary.methods))
        for summary in summaries
        for n in evenly_spaced(list(summary.tested), MOST_SLICES)
    ]
    embedded.add_all([*whole, *others], budget_bytes)
    return embedded


def viewer_data(cases: Mapping[Summary, Sequence[Case]], budget_bytes: float) -> dict[str, Any]:
    """Return the viewer's slices. Those that the user has added are whole, and come on top of the budget."""
    embedded, first, slices = _embed_slices(cases, budget_bytes), next(iter(cases)), []
    shapes = {number: (held.summary, held.summary.tested[number].shape) for number, held in embedded.slices.items()}
    for number, held in sorted(embedded.slices.items()):
        summary, entry = held.summary, held.summary.tested[number]
        name = summary.slice_names[entry.place]
        caption = f"Subject {entry.subject}, series {entry.series}, slice {entry.slice}, {dose_label(entry.dose)}"
        caption += f": {'; '.join(held.reasons)}." if held.reasons else "."
        if held.box != held.body:
            caption += " To bound the page's size it is cut to where the error is largest."
        alike = (other.body for n, other in embedded.slices.items() if shapes[n] == shapes[number])
        slices.append(
            {
                "number": number,
                "subject": f"{entry.dataset}: {entry.subject}",
                "title": f"{entry.dataset}: {name}" if len(cases) > 1 else name,
                "dose": dose_label(entry.dose),
                "caption": caption,
                "window": protocol_named(entry.protocol).display_window_hu,
                "box": stage.box_data(held.box),
                "frame": stage.box_data(enclosing(*alike) if held.box == held.body else held.box),
                "images": held.images,
            }
        )
    return {
        "names": [(REFERENCE, "Reference"), *((key, method.label) for key, method in first.methods.items())],
        "start": {
            "number": cases[first][0].number,
            "left": next(iter(first.methods)),
            "right": first.leader,
        },
        "slices": slices,
        "tested": sum(len(summary.tested) for summary in cases),
    }
