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


class Wish(NamedTuple):
    """The reference and the input come with every slice."""

    summary: Summary
    number: int
    keys: Sequence[str]
    reason: str = ""


@dataclass
class Held:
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


def _around_largest_error(wish: Wish, body: Box, side_px: int) -> Box:
    """At most a square of the body: where the wish's methods are furthest from the reference."""
    if all(span.stop - span.start <= side_px for span in body):
        return body
    reference, protocol = (
        _hu(wish.summary, wish.number, REFERENCE),
        protocol_named(wish.summary.tested[wish.number].protocol),
    )
    outputs = (_hu(wish.summary, wish.number, key)[body] for key in wish.keys)
    squares = sum(np.square(protocol.clipped(hu) - protocol.clipped(reference[body])) for hu in outputs)
    in_square = ndimage.uniform_filter(squares, side_px, mode="constant")
    spans = []
    for centre, span in zip(np.unravel_index(in_square.argmax(), in_square.shape), body, strict=True):
        start = max(span.start, min(span.start + int(centre) - side_px // 2, span.stop - side_px))
        spans.append(slice(start, min(span.stop, start + side_px)))
    return spans[0], spans[1]


class Shelf:
    def __init__(self) -> None:
        self.slices: dict[int, Held] = {}

    @property
    def spent_bytes(self) -> int:
        return sum(len(text) for held in self.slices.values() for text in held.images.values())

    def take(self, wish: Wish, budget_bytes: float, side_px: int = SIDES_PX[0]) -> bool:
        """All of a wish, or nothing if that would pass the budget."""
        summary, number = wish.summary, wish.number
        if not (held := self.slices.get(number)):
            regions = summary.results.scoring.regions.get(number, ())
            body = enclosing(body_box(_hu(summary, number, REFERENCE)), *(region.box for region in regions))
            held = Held(summary, body, _around_largest_error(wish, body, side_px))
        wanted = dict.fromkeys((REFERENCE, *({INPUT} & set(summary.methods)), *wish.keys))
        keys = [key for key in wanted if key not in held.images]
        packed = in_threads(partial(_packed, summary, number, held.box), keys, lambda *_: None)
        if keys and self.spent_bytes + sum(map(len, packed)) > budget_bytes:
            return False
        held.images |= zip(keys, packed, strict=True)
        held.reasons += [wish.reason] if wish.reason and wish.reason not in held.reasons else []
        self.slices[number] = held
        return True

    def take_all(self, wishes: Sequence[Wish], budget_bytes: float, side_px: int = SIDES_PX[0]) -> bool:
        """It stops at the first that does not fit."""
        return all(self.take(wish, budget_bytes, side_px) for wish in wishes)

    def copy(self) -> "Shelf":
        other = Shelf()
        other.slices = {
            n: Held(h.summary, h.body, h.box, dict(h.images), list(h.reasons)) for n, h in self.slices.items()
        }
        return other


def _worst(summaries: Sequence[Summary], rank: int) -> Iterator[Wish]:
    """Those of the primary blocks come first."""
    blocks = [(summary, block) for summary in summaries for block in summary.blocks]
    for summary, block in sorted(blocks, key=lambda pair: pair[1] is not pair[0].primary_block):
        by_number = defaultdict(list)
        for key, worst in worst_slices(summary, block):
            if rank < len(worst):
                by_number[worst[rank][0]].append(key)
        for number, keys in by_number.items():
            titles = ", ".join(summary.methods[key].card.title for key in keys)
            under = "" if block.protocol == summary.tested[number].protocol else f" under the {block.protocol} protocol"
            yield Wish(
                summary, number, keys, f"the {RANKS[rank].lower().removesuffix(' slice')} slice of {titles}{under}"
            )


def _filled(cases: Mapping[Summary, Sequence[Case]], budget_bytes: float) -> Shelf:
    shelf, summaries = Shelf(), list(cases)
    for summary in summaries:
        for number in (number for number in summary.results.scoring.viewer_pairs if number in summary.tested):
            shelf.take(Wish(summary, number, list(summary.methods), "added by hand"), np.inf, 2**16)
    budget_bytes += shelf.spent_bytes
    by_rule = [[Wish(one, case.number, list(one.methods), case.rule) for case in own] for one, own in cases.items()]
    for side_px in SIDES_PX:
        if shelf.take(by_rule[0][0], shelf.spent_bytes + 0.45 * (budget_bytes - shelf.spent_bytes), side_px):
            break

    worst, limit_bytes = (
        list(_worst(summaries, 0)),
        shelf.spent_bytes + WORST_SHARE * (budget_bytes - shelf.spent_bytes),
    )
    for side_px in SIDES_PX:
        if (trial := shelf.copy()).take_all(worst, limit_bytes, side_px):
            break
    shelf = trial
    shelf.take_all([*(own[0] for own in by_rule[1:]), *(wish for own in by_rule for wish in own[1:])], budget_bytes)
    for rank in range(1, len(RANKS)):
        shelf.take_all(list(_worst(summaries, rank)), budget_bytes, side_px)
    whole = [Wish(held.summary, number, list(held.summary.methods)) for number, held in shelf.slices.items()]
    others = [
        Wish(one, n, list(one.methods)) for one in summaries for n in evenly_spaced(list(one.tested), MOST_SLICES)
    ]
    shelf.take_all([*whole, *others], budget_bytes)
    return shelf


def viewer_data(cases: Mapping[Summary, Sequence[Case]], budget_bytes: float) -> dict[str, Any]:
    """Slices that the user has added are whole, and come on top of the budget."""
    shelf, first, found = _filled(cases, budget_bytes), next(iter(cases)), []
    shapes = {number: (held.summary, held.summary.tested[number].shape) for number, held in shelf.slices.items()}
    for number, held in sorted(shelf.slices.items()):
        summary, entry = held.summary, held.summary.tested[number]
        name = summary.slice_names[entry.place]
        caption = f"Subject {entry.subject}, series {entry.series}, slice {entry.slice}, {dose_label(entry.dose)}"
        caption += f": {'; '.join(held.reasons)}." if held.reasons else "."
        if held.box != held.body:
            caption += " To bound the page's size it is cut to where the error is largest."
        alike = (other.body for n, other in shelf.slices.items() if shapes[n] == shapes[number])
        found.append(
            {
                "number": number,
                "name": name,
                "title": f"{entry.dataset}: {name}" if len(cases) > 1 else name,
                "dose": dose_label(entry.dose),
                "caption": caption,
                "window": protocol_named(entry.protocol).display_window_hu,
                "box": stage.box_data(held.box),
                "frame": stage.box_data(enclosing(*alike)),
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
        "slices": found,
        "tested": sum(len(summary.tested) for summary in cases),
    }
