"""What limits a comparison, in sentences that the table, the figure and the methods text share."""

import math
from collections.abc import Sequence, Sized

from ldct_bench.core.names import counted
from ldct_bench.denoisers.departures import clipped_to
from ldct_bench.denoisers.intensity import Scaling
from ldct_bench.evaluation.manuscript import Manuscript
from ldct_bench.evaluation.selection import Pick, Selection
from ldct_bench.evaluation.summary import Method, Summary
from ldct_bench.metrics.protocols import protocol_named

from ..layout.style import joined
from ..prose import provenance
from .kinds import windowed
from .markup import name_of, names_of
from .quantity import Column

_HOW_IT_CAME_IN = {"imported", "verified", "made elsewhere", "not trained here", "ldct-benchmark's weights"}
"""Marks that limit nothing. The methods text says where a baseline's weights came from."""
_WAS = {
    "compact": "run in a compact version, below full size",
    "enlarged": "run in an enlarged version",
    "reconstructed": "reconstructed without the authors' code",
    "MSE only": "trained without the perceptual loss",
    "MSE for VGG": "trained with the MSE in place of the VGG loss",
    "no pre-training": "not pre-trained",
    "self-supervised": "trained without references",
    "warm start": "trained from another model's weights",
    "tuned": "given a search of hyperparameters",
    "untuned": "used at the default strength, without tuning",
    "re-projected": "given re-projected images in place of projections",
    "no neighbours": "given no neighbouring slices",
    "sees three slices": "given both neighbouring slices",
    "scale in doubt": "run with an intensity scale that may be misstated",
}
"""What a mark says, after `was` or `were`."""
_OF_THE_USER = {
    "The user's pairs": "our own data",
    "The user's own program gave {} as it had trained it.": "We trained {} with our own program.",
    " Its training subjects are as the user stated them.": "",
}


def in_authors_words(text: str) -> str:
    """Reword what a run folder says of “the user”, who is the author here."""
    for stored, spoken in _OF_THE_USER.items():
        text = text.replace(stored, spoken)
    return text


def was(picks: Sized) -> str:
    return "was" if len(picks) == 1 else "were"


def who(picks: Sequence[Pick], selection: Selection) -> str:
    """Name methods at the start of a sentence, or call them all networks."""
    networks = [
        pick for pick in selection.picks if selection.method(pick).steps or _has_weights(selection.method(pick))
    ]
    return "All networks" if len(picks) > 2 and set(picks) == set(networks) else names_of(picks)


def _has_weights(method: Method) -> bool:
    return bool((costs := method.jobs[0].costs) and costs.parameters) or method.jobs[0].is_made_elsewhere


def with_marks(selection: Selection, n: int) -> Summary:
    """Summarise the methods that one run gives, titled so that the report's sentences name them by `name_of`."""
    return Summary(selection.runs[n].results, {pick.key: name_of(pick) for pick in selection.picks_by_run[n]})


def seen_hu(columns: Sequence[Column], *shown_hu: tuple[float, float]) -> tuple[float, float] | None:
    """Return the range of HU that columns and display windows see, or None if a column is of unclipped images."""
    windows = [protocol_named(column.place.block.protocol).window_hu for column in windowed(columns)]
    if None in windows or len(windows) < sum(column.quantity.varies_with != "nothing" for column in columns):
        return None
    known = [*filter(None, windows), *shown_hu]
    return min((low for low, _ in known), default=math.inf), max((high for _, high in known), default=-math.inf)


def _predicates(method: Method, scored_hu: tuple[float, float] | None) -> list[str]:
    """Say of one method what limits it. Clipping does not, if it spares all the HU that are scored."""
    phrases, skipped = dict(_WAS), {*_HOW_IT_CAME_IN, "training subjects unknown"}
    if isinstance(stated := method.jobs[0].settings.get("scaling"), dict) and stated.get("clip"):
        scaling = Scaling.model_validate(stated)
        phrases[clipped_to(scaling)] = f"given images {clipped_to(scaling)}, which affects these results"
        if scored_hu and scaling.window_hu[0] <= scored_hu[0] and scored_hu[1] <= scaling.window_hu[1]:
            skipped.add(clipped_to(scaling))
    return [phrases.get(mark, f"run with a caveat ({mark})") for mark in method.marks if mark not in skipped]


def of_methods(manuscript: Manuscript, scored_hu: tuple[float, float] | None) -> list[str]:
    """Give one sentence for each limit, with all the methods that it holds for. `scored_hu` is from `seen_hu`."""
    first = manuscript.selections[0]
    groups: dict[str, dict[Pick, None]] = {}
    for selection in manuscript.selections:
        for pick in selection.picks:
            for predicate in _predicates(selection.method(pick), scored_hu):
                groups.setdefault(predicate, {})[pick] = None
    sentences = [f"{who(list(picks), first)} {was(list(picks))} {predicate}." for predicate, picks in groups.items()]
    if unknown := [pick for pick in first.picks if first.method(pick).has_unknown_training]:
        sentences.append(f"The training subjects of {names_of(unknown)} are unknown, and may include test subjects.")
    return sentences


def of_budgets(selection: Selection) -> list[str]:
    """Say in brief how the networks' training differs. The methods text has it in full."""
    trained = [method for method in map(selection.method, selection.picks) if method.steps]
    steps = sorted({count for method in trained for count in method.steps})
    seeds = sorted({method.seeds for method in trained})
    differences = [f"steps ({steps[0]:,} to {steps[-1]:,})"] if len(steps) > 1 else []
    differences += ["batches or patches"] * (len({provenance.budget(m).partition(" of ")[2] for m in trained}) > 1)
    differences += [f"seeds ({seeds[0]} to {seeds[-1]})"] if len(seeds) > 1 else []
    return [f"The networks' training differs in {joined(differences)}."] if differences else []


def of_data(manuscript: Manuscript) -> list[str]:
    """Say what limits the data. With several data sets, a sentence that holds for only some names them."""
    datasets: dict[str, dict[str, None]] = {}
    for selection in manuscript.selections:
        for n in selection.picks_by_run:
            for sentence in provenance.of_data(with_marks(selection, n)):
                datasets.setdefault(sentence, {})[selection.dataset] = None
        datasets.pop(f"Data set: {selection.dataset}.", None)  # captions name it
    return [
        sentence if len(names) == len(manuscript.selections) else f"In {joined(names)}, {lower_first(sentence)}"
        for sentence, names in datasets.items()
    ]


def not_shown(manuscript: Manuscript) -> list[str]:
    """Say how many methods are hidden, since choosing by the test scores flatters those that stay."""
    hidden = manuscript.selections[0].hidden
    verb = "was" if hidden == 1 else "were"
    return [f"We do not show {counted(hidden, 'other method')} that {verb} scored on the same slices."] * bool(hidden)


def lower_first(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
