"""From the author's names to the table's columns, in their groups."""

from collections.abc import Sequence
from typing import NamedTuple

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.masks import WHOLE
from ldct_bench.core.names import canonical
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.manuscript import Manuscript
from ldct_bench.evaluation.selection import Selection, has_dose
from ldct_bench.evaluation.summary import Summary

from .kinds import Cost, Measure, Score
from .quantity import Column, Place, Quantity
from .radiomics import Concordance
from .studied import PhysicsResult, Preference, Rating

KINDS: dict[str, Sequence[type[Quantity]]] = {
    "": (Score, Cost, Measure),
    "radiomics": (Concordance,),
    "physics": (PhysicsResult,),
    "rating": (Rating,),
    "preference": (Preference,),
}
"""By what their names begin with, before a colon."""


class _Wish(NamedTuple):
    """A quantity, and where the author wants it. `regions` are the table's groups unless it `is_pinned` to one."""

    quantity: Quantity
    places: list[Place]
    is_pinned: bool


def _offered(runs: Sequence[Summary], prefix: str) -> list[Quantity]:
    return list(dict.fromkeys(quantity for kind in KINDS[prefix] for run in runs for quantity in kind.offered(run)))


def _available(quantities: Sequence[Quantity], runs: Sequence[Summary]) -> list[Quantity]:
    return [
        quantity
        for quantity in quantities
        if not all(quantity.lack(run, block) for run in runs for block in run.blocks)
    ]


def find_quantity(name: str, runs: Sequence[Summary]) -> Quantity:
    """Find a quantity by name. If the runs have none of its kind, any of that kind serves to say how to get one."""
    prefix = canonical(name.partition(":")[0])
    offered = _offered(runs, prefix if prefix in KINDS else "")
    if matches := [quantity for quantity in offered if canonical(quantity.name) == canonical(name)]:
        return [*_available(matches, runs), *matches][0]
    if not (names := [quantity.name for quantity in _available(offered, runs)]):
        return offered[0]
    if prefix in KINDS:
        names = [other for other in names if canonical(other).startswith(f"{canonical(name)}:")] or names
    else:
        names += [f"{other}:NAME" for other in KINDS if other and _available(_offered(runs, other), runs)]
    raise unknown("column", name, dict.fromkeys(names))


def _regions(selections: Sequence[Selection]) -> list[str]:
    """List the regions and masks that are scored at the table's doses, after the whole slice."""
    scored = [
        block.region
        for selection in selections
        for block in selection.runs[0].region_blocks
        if any((block.family, block.dose) == (whole.family, whole.dose) for whole in selection.blocks)
    ]
    return list(dict.fromkeys([WHOLE, *scored]))


def _matching(name: str, known: Sequence[str]) -> str | None:
    return name if name in known else next((other for other in known if canonical(other) == canonical(name)), None)


def _group_regions(manuscript: Manuscript) -> list[str]:
    known = _regions(manuscript.selections)
    if [name.lower() for name in manuscript.regions] == ["all"]:
        return known
    if stray := next((name for name in manuscript.regions if not _matching(name, known)), None):
        raise UsageError(f"{unknown('region', stray, known)}. `ldct-bench report` adds others by --masks or --rois")
    return list(dict.fromkeys(filter(None, (_matching(name, known) for name in manuscript.regions)))) or [WHOLE]


def _in_regions(place: Place, regions: Sequence[str]) -> list[Place]:
    whole = place.block
    blocks = {WHOLE: whole} | {
        block.region: block
        for block in place.selection.runs[0].region_blocks
        if (block.family, block.dose) == (whole.family, whole.dose)
    }
    return [Place(place.selection, blocks[region]) for region in regions if region in blocks]


def _wish(text: str, manuscript: Manuscript, regions: Sequence[str]) -> _Wish:
    """Read `NAME` or `NAME@WHERE`, which keeps the column to one region, data set or dose."""
    name, *pins = map(str.strip, text.split("@"))
    selections, pinned_region = manuscript.selections, None
    quantity = find_quantity(name, [run for selection in selections for run in selection.runs])
    places = [Place(selection, block) for selection in selections for block in selection.blocks]
    known_regions, datasets = _regions(selections), [selection.dataset for selection in selections]
    for pin in pins:
        if region := _matching(pin, known_regions):
            pinned_region = region
        elif dataset := _matching(pin, datasets):
            places = [place for place in places if place.selection.dataset == dataset]
        elif at_dose := [place for place in places if has_dose(place.block, pin)]:
            places = at_dose
        else:
            doses = dict.fromkeys(f"{place.block.dose:g}" for place in places if place.block.dose)
            raise unknown("region, data set or dose of this table", pin, [*known_regions, *datasets, *doses])
    if (pins and quantity.varies_with == "nothing") or (pinned_region and quantity.varies_with != "region"):
        raise UsageError(
            f"{quantity.name} is not measured by region{', data set or dose' * (not pinned_region)}: "
            f"write it without @{pinned_region or pins[0]}"
        )
    if quantity.varies_with == "region":
        wanted = [pinned_region] if pinned_region else regions
        places = [in_region for place in places for in_region in _in_regions(place, wanted)]
    if not places:
        raise UsageError(f"no test slice is in all of what {text} names: leave out an @")
    return _Wish(quantity, places[:1] if quantity.varies_with == "nothing" else places, bool(pinned_region))


def _measured(wish: _Wish) -> list[Place]:
    """Keep the places at which it is measured. It must be measured at one, and there by every run."""
    quantity = wish.quantity
    places = [place for place in wish.places if not all(quantity.lack(run, block) for run, block, _ in place.sources())]
    for place in places or wish.places:
        for run, block, _ in place.sources():
            if lack := quantity.lack(run, block):
                where = f" in {block.region}" * (block.region != WHOLE) + f" at {dose_label(block.dose)}"
                raise UsageError(f"{run.results.path} has no {quantity.name}{where}: {lack}")
    return places


def columns_of(manuscript: Manuscript) -> list[Column]:
    """Read a column for each quantity at each of its places.

    Data sets, doses and regions make the groups, in that order. What does not vary with one of them comes after those
    groups.
    """
    selections, regions = manuscript.selections, _group_regions(manuscript)
    has_doses = len({block.dose for selection in selections for block in selection.blocks}) > 1
    columns: dict[tuple[str, str], tuple[tuple[int, ...], Column]] = {}
    for wish in (_wish(text, manuscript, regions) for text in manuscript.metrics):
        quantity = wish.quantity
        is_by_region = len(regions) > 1 and quantity.varies_with == "region" and not wish.is_pinned
        for place in _measured(wish):
            region, doses = place.block.region, [block.dose for block in place.selection.blocks]
            group = [place.selection.dataset] * (len(selections) > 1) + [dose_label(place.block.dose)] * has_doses
            group += ["whole slice" if region == WHOLE else region] * is_by_region
            order = selections.index(place.selection), doses.index(place.block.dose)
            order_in_dose = regions.index(region) if is_by_region else len(regions)
            if quantity.varies_with == "nothing" and (group or len(regions) > 1):
                group, order = [], (len(selections), 0)
            title = quantity.title if is_by_region or region == WHOLE else f"{quantity.title} in {region}"
            reading = quantity.read(place, manuscript.baseline, with_spread=manuscript.with_spread)
            column = Column(quantity, place, title, ", ".join(group), reading)
            columns.setdefault((title, column.group), ((*order, order_in_dose), column))
    return [column for _, column in sorted(columns.values(), key=lambda ordered: ordered[0])]
