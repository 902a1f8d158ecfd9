"""Which slices the page's viewer holds, within a budget."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.evaluation.summary import Summary
from ldct_bench.imaging.body import body_box, enclosing
from ldct_bench.metrics.protocols import protocol_named

from ..scores.failures import RANKS, worst_slices
from .cases import Case
from .embedding import REFERENCE, Box, EmbeddedSlice, outlines, page_bytes, slice_hu

SIDES_PX = (640, 384, 256, 192, 128, 64)
"""A slice is cut to the first. The worst slices are cut to the first at which they all fit."""
FIRST_SHARE, WORST_SHARE = 0.45, 0.8
"""Of what is left of the budget, the most for the slice that is shown at first, and then for the worst slices."""
MOST_SLICES = 200


class SliceRequest(NamedTuple):
    """A request to embed these methods' images of a test pair. The reference and the input come with every slice."""

    summary: Summary
    number: int
    keys: Sequence[str]
    reason: str = ""


def _around_largest_error(request: SliceRequest, body: Box, side_px: int) -> Box:
    """Return at most a square of the body: where the requested methods are furthest from the reference."""
    if all(span.stop - span.start <= side_px for span in body):
        return body
    reference, protocol = (
        slice_hu(request.summary, request.number, REFERENCE),
        protocol_named(request.summary.tested[request.number].protocol),
    )
    outputs = (slice_hu(request.summary, request.number, key)[body] for key in request.keys)
    squares = sum(np.square(protocol.clipped(hu) - protocol.clipped(reference[body])) for hu in outputs)
    in_square = ndimage.uniform_filter(squares, side_px, mode="constant")
    spans = []
    for centre, span in zip(np.unravel_index(in_square.argmax(), in_square.shape), body, strict=True):
        start = max(span.start, min(span.start + int(centre) - side_px // 2, span.stop - side_px))
        spans.append(slice(start, min(span.stop, start + side_px)))
    return spans[0], spans[1]


@dataclass
class EmbeddedSlices:
    """The slices in the page by pair number, and the bytes that they take."""

    has_several_datasets: bool
    slices: dict[int, EmbeddedSlice] = field(default_factory=dict)
    spent_bytes: int = 0

    def _empty_slice(self, request: SliceRequest, side_px: int) -> EmbeddedSlice:
        summary, number = request.summary, request.number
        entry, regions = summary.tested[number], summary.results.scoring.regions.get(number, ())
        name = summary.slice_names[entry.place]
        body = enclosing(body_box(slice_hu(summary, number, REFERENCE)), *(region.box for region in regions))
        box = _around_largest_error(request, body, side_px)
        title = f"{entry.dataset}: {name}" if self.has_several_datasets else name
        return EmbeddedSlice(summary, number, title, body, box, outlines(summary, number, box))

    def add(self, request: SliceRequest, budget_bytes: float, side_px: int = SIDES_PX[0]) -> bool:
        """Add all of a request, or nothing if that would pass the budget. Return whether it was added."""
        earlier = self.slices.get(request.number)
        held = earlier or self._empty_slice(request, side_px)
        reasons = tuple(filter(None, dict.fromkeys((*held.reasons, request.reason))))
        held = replace(held, images=held.images_with(request.keys), reasons=reasons)
        spent_bytes = self.spent_bytes + held.size_bytes() - (earlier.size_bytes() if earlier else 0)
        if spent_bytes > budget_bytes:
            return False
        self.slices[request.number], self.spent_bytes = held, spent_bytes
        return True

    def add_all(self, requests: Iterable[SliceRequest], budget_bytes: float, side_px: int = SIDES_PX[0]) -> bool:
        """Add the requests up to the first that does not fit. Return whether all were added."""
        return all(self.add(request, budget_bytes, side_px) for request in requests)

    def copy(self) -> "EmbeddedSlices":
        return replace(self, slices=dict(self.slices))

    def share_of_rest(self, share: float, budget_bytes: float) -> float:
        """Return the budget that allows this share of what is not yet spent."""
        return self.spent_bytes + share * (budget_bytes - self.spent_bytes)

    def frame(self, held: EmbeddedSlice) -> Box:
        """Return what a zoom of 1 shows: a cut slice itself, or else all bodies in slices of its size."""
        shapes = {number: (other.summary, other.summary.tested[number].shape) for number, other in self.slices.items()}
        bodies = (other.body for number, other in self.slices.items() if shapes[number] == shapes[held.number])
        return enclosing(*bodies) if held.box == held.body else held.box


def _every_method(summary: Summary, number: int, reason: str = "") -> SliceRequest:
    """Request all methods. The leader is shown at first, so it comes first, which unpacks soonest."""
    return SliceRequest(summary, number, sorted(summary.methods, key=lambda key: key != summary.leader), reason)


def _worst_slice_requests(summaries: Sequence[Summary], rank: int) -> Iterator[SliceRequest]:
    """Request each method's worst slice of this rank. Those of the primary blocks come first."""
    blocks = [(summary, block) for summary in summaries for block in summary.blocks if summary.has_reference]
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
    embedded, summaries = EmbeddedSlices(len(cases) > 1), list(cases)
    for summary in summaries:
        for number in (number for number in summary.results.scoring.viewer_pairs if number in summary.tested):
            embedded.add(_every_method(summary, number, "added by hand"), np.inf, 2**16)
    budget_bytes = max(0, budget_bytes) + embedded.spent_bytes

    by_rule = [[_every_method(summary, case.number, case.rule) for case in chosen] for summary, chosen in cases.items()]
    first = by_rule[0][0]
    for request, side_px in product((first, first._replace(keys=first.keys[:1])), SIDES_PX):
        if embedded.add(request, embedded.share_of_rest(FIRST_SHARE, budget_bytes), side_px):
            break

    worst = list(_worst_slice_requests(summaries, 0))
    for side_px in SIDES_PX:
        if (trial := embedded.copy()).add_all(worst, embedded.share_of_rest(WORST_SHARE, budget_bytes), side_px):
            break
    embedded = trial
    other_cases = [*(requests[0] for requests in by_rule[1:]), *(case for requests in by_rule for case in requests[1:])]
    embedded.add_all(other_cases, budget_bytes)
    for rank in range(1, len(RANKS)):
        embedded.add_all(_worst_slice_requests(summaries, rank), budget_bytes, side_px)

    whole = [_every_method(held.summary, number) for number, held in embedded.slices.items()]
    others = [
        _every_method(summary, number)
        for summary in summaries
        for number in evenly_spaced(list(summary.tested), MOST_SLICES)
    ]
    embedded.add_all([*whole, *others], budget_bytes)
    embedded.add_all((request._replace(keys=request.keys[:1]) for request in [*whole, *others]), budget_bytes)
    return embedded


def viewer_data(cases: Mapping[Summary, Sequence[Case]], budget_bytes: float) -> dict[str, Any]:
    """Return the viewer's data, whose JSON is within the budget, if that holds at least the methods' names.

    The slices that the user has added are whole, and come on top of the budget.
    """
    first = next(iter(cases))
    labels = {key: method.label for summary in cases for key, method in summary.methods.items()}
    data = {
        "names": [*[(REFERENCE, "Reference")] * first.has_reference, *labels.items()],
        "start": {"number": cases[first][0].number, "left": next(iter(first.methods)), "right": first.leader},
        "masks": first.results.scoring.masks,
        "has_patches": bool(first.results.scoring.sfrc_threshold),
        "tested": sum(len(summary.tested) for summary in cases),
        "slices": [],
    }
    embedded = _embed_slices(cases, budget_bytes - page_bytes(data))
    return data | {"slices": [held.data(embedded.frame(held)) for _, held in sorted(embedded.slices.items())]}
