"""The Methods section: a paragraph each on the data, the methods, their training, the measures and the statistics."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ldct_bench.core.masks import WHOLE
from ldct_bench.core.names import counted
from ldct_bench.data.index import Index, dose_label
from ldct_bench.data.masks import LEAST_PIXELS, LEAST_SHARE
from ldct_bench.evaluation.manuscript import Manuscript
from ldct_bench.evaluation.paper_data import departures_from_paper
from ldct_bench.evaluation.selection import Pick, Selection
from ldct_bench.evaluation.summary import Method, Summary
from ldct_bench.metrics.paired import ALPHA
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.metrics.scores import METRICS
from ldct_bench.store.records import INPUT

from ..layout.style import joined
from ..prose import methodology, provenance
from ..prose.methodology import cite
from . import limits
from .kinds import Score, windowed
from .markup import name_of, names_of
from .quantity import Column
from .table import cited_name, scope

_SPELLED_OUT = {
    "psnr": "the peak signal-to-noise ratio (PSNR)",
    "ssim": "the structural similarity index (SSIM)",
    "gmsd": "the gradient magnitude similarity deviation (GMSD)",
    "fsim": "the feature similarity index (FSIM)",
    "vif": "the visual information fidelity in the wavelet domain (VIF)",
    "vifs": "the visual information fidelity in the pixel domain (VIFs)",
    "nrmse": "the root-mean-square error over the peak (NRMSE)",
    "rmse": "the root-mean-square error (RMSE)",
}
_SCHEDULES = {
    "cosine": "followed a cosine decay after a warm-up",
    "constant": "stayed constant",
    "geometric": "decayed geometrically",
    "halving": "was halved at set steps",
}
_EARLIER_RUN = re.compile(r"An earlier run on (.+) (tuned|fitted) \{\}\.")
"""How a weights file records the data of its fit."""


def _grouped(words: Mapping[Pick, str]) -> dict[str, list[Pick]]:
    return {text: [pick for pick in words if words[pick] == text] for text in words.values() if text}


def _each(words: Mapping[Pick, str]) -> str:
    """Write `8 for A and B, and 16 for C`, or `8` if all agree."""
    *most, last = (f"{text} for {names_of(picks)}" for text, picks in _grouped(words).items())
    return f"{'; '.join(most)}{';' if len(most) > 1 else ','} and {last}" if most else next(iter(words.values()))


def _doses(doses: Iterable[float | None]) -> str:
    distinct = list(dict.fromkeys(doses))
    shares = [f"{100 * dose:g}%" for dose in distinct if dose]
    stated = [f"{joined(shares)} of the normal dose"] if shares else []
    return " and ".join(stated + ["a lower dose" if not shares else "a further low dose"] * (None in distinct))


def _source(index: Index) -> str:
    return limits.in_authors_words(index.title) + cite(index.citation)


def _how_made(index: Index) -> str:
    """Say how the low doses came about, and the data's licence. The author knows the first where the run does not."""
    origin = "" if index.origin == "of unstated origin" else methodology.origin(index)
    return f"{origin} {methodology.licence(index)}".strip()


def _split_data(run: Summary) -> str:
    index = run.results.data.index
    sentences = [
        f"we used {_source(index)}, which pairs normal-dose slices with slices at {_doses(index.doses)}.",
        _how_made(index),
        f"{methodology.split_in_words(run)}.",
        *departures_from_paper(run),
    ]
    return " ".join(filter(None, sentences))


def _test_data(selection: Selection, ordinal: str) -> str:
    run = selection.runs[0]
    index, split = run.results.data.index, run.results.data.splits[0]
    subjects, doses = split.subjects(index, "test"), [block.dose for block in selection.blocks]
    slices = len({entry.place for entry in run.tested.values() if entry.dose in doses})
    who = counted(len(subjects), "subject") + f" ({', '.join(subjects)})" * (len(subjects) <= 3)
    held_out = "" if split.kind == "subjects" else " These are the slices that were held out of the training subject."
    return (
        f"The test set{ordinal} had {counted(slices, 'slice')} of {who} from {_source(index)}, at "
        f"{_doses(doses)}.{held_out} {_how_made(index)}"
    ).strip()


def _data(manuscript: Manuscript) -> list[str]:
    """Describe the split of each run that fitted a method, or else each test set."""
    selections, first = manuscript.selections, manuscript.selections[0]
    splits = {
        pick: _split_data(limits.with_marks(first, n))
        for n, picks in first.picks_by_run.items()
        if not first.runs[n].results.data.is_evaluation
        for pick in picks
    }
    if not (descriptions := _grouped(splits)):
        several = len(selections) > 1
        opening = [f"We tested on {len(selections)} data sets, and analysed each on its own."] * several
        return [*opening, *(_test_data(selection, f" “{selection.dataset}”" * several) for selection in selections)]
    if len(descriptions) == 1:
        sentences = [text[0].upper() + text[1:] for text in descriptions]
    else:
        sentences = [f"For {names_of(picks)}, {text}" for text, picks in descriptions.items()]
    return sentences + ["All methods were tested on the same slices."] * (len(first.picks_by_run) > 1)


def _origin(method: Method) -> str:
    """Say where a baseline that was not fitted here came from, as a sentence about `{}`."""
    job = method.jobs[0]
    if job.is_made_elsewhere:
        return "The images of {} were made by another program, whose training and tuning are not known to us."
    if method.brings_weights and not method.card.provenance:
        return "The weights of {} were taken as they came."
    return "" if _EARLIER_RUN.fullmatch(method.card.provenance) or "untuned" in method.marks else method.card.provenance


def _opening(manuscript: Manuscript) -> str:
    """Say what was compared with what. The author's variants are quoted, since their titles may be no nouns."""
    first, ours = manuscript.selections[0], list(manuscript.ours)
    family = {pick: (pick.run, first.method(pick).jobs[0].method) for pick in first.picks}
    variants = [pick for pick in first.picks if pick in ours[1:] and family[pick] == family[ours[0]]]
    ours = [pick for pick in ours if pick not in variants]
    others = [cited_name(manuscript, pick) for pick in first.picks if pick not in manuscript.ours and pick.key != INPUT]
    others += ["the untouched low-dose input"] * (Pick(0, INPUT) in first.picks)
    if variants:
        quoted = joined(f"“{name_of(pick)}”" for pick in variants)
        rivals = [f"the variant{'s' * (len(variants) > 1)} {quoted}", *([joined(others)] if others else [])]
        return f"We compared {names_of(ours)} with {', and with '.join(rivals)}."
    if ours and others:
        return f"We compared {names_of(ours)} with {joined(others)}."
    return f"We {'compared' if len(first.picks) > 1 else 'evaluated'} {joined([*map(name_of, ours), *others])}."


def _compared(manuscript: Manuscript, columns: Sequence[Column]) -> list[str]:
    first = manuscript.selections[0]
    others = [pick for pick in first.picks if pick not in manuscript.ours and pick.key != INPUT]
    versions = joined(sorted({job.version for pick in first.picks for job in first.method(pick).jobs}))
    sentences = [_opening(manuscript), f"All results were computed with ldct-bench {versions}."]
    for origin, picks in _grouped({pick: _origin(first.method(pick)) for pick in others}).items():
        sentences.append(limits.in_authors_words(origin).replace("{}", names_of(picks)))
    if departing := [pick for pick in others if (card := first.method(pick).card).citation and card.departures]:
        papers = "its publication" if len(departing) == 1 else "their publications"
        sentences.append(
            f"As run here, {names_of(departing)} depart{'s' * (len(departing) == 1)} from {papers} in some details."
        )
    sentences += limits.of_methods(manuscript, limits.seen_hu(columns))
    return [*sentences, *provenance.left_out(manuscript.left_out), *limits.not_shown(manuscript)]


def _recipes(selection: Selection) -> list[str]:
    """Describe the training of the networks that the training loop trained, here or in an earlier run."""
    methods = {pick: method for pick in selection.picks if provenance.budget(method := selection.method(pick))}
    if not methods:
        return []
    recipes = {pick: method.jobs[0].settings["training"] for pick, method in methods.items()}
    steps = {pick: provenance.budget(method).partition(" of ")[0] for pick, method in methods.items()}
    batches = {
        pick: f"{recipe['batch']} patches of {side}×{side} pixels"
        if (side := recipe["patch_px"])
        else counted(recipe["batch"], "whole slice")
        for pick, recipe in recipes.items()
    }
    rates = {pick: f"{recipe['learning_rate']:g}" for pick, recipe in recipes.items()}
    schedules = {pick: _SCHEDULES[recipe["schedule"]] for pick, recipe in recipes.items()}
    kept = {
        pick: "with the best validation PSNR" if recipe.get("keep") == "best" else "of the last step"
        for pick, recipe in recipes.items()
    }
    seeds = {
        pick: "one random seed" if method.seeds == 1 else f"{method.seeds} random seeds"
        for pick, method in methods.items()
    }
    if len(set(steps.values())) == 1:
        duration = f"{limits.who(list(methods), selection)} {limits.was(methods)} trained for {_each(steps)}."
    else:
        duration = f"Training ran for {_each(steps)}."
    sentences = [
        duration,
        f"A batch held {_each(batches)}.",
        f"The learning rate was {_each(rates)}.",
        f"It {_each(schedules)}.",
        f"We used {_each(seeds)}, and kept the weights {_each(kept)}.",
    ]
    facts = {pick: method.jobs[0].facts for pick, method in methods.items()}
    for pick, fact in facts.items():
        if before := fact.get("pretraining_steps"):
            sentences.append(f"Before that, {name_of(pick)} was pre-trained for {before:,.0f} steps.")
    if unpaired := [pick for pick, fact in facts.items() if fact.get("unpaired_slices")]:
        sentences.append(f"{names_of(unpaired)} {limits.was(unpaired)} also trained on scans without a reference.")
    return sentences


def _fit(method: Method, run: Summary) -> str:
    """Say on what a method was fitted, where `_recipes` does not, as a sentence about `{}` and `{was}`."""
    job = method.jobs[0]
    if earlier := _EARLIER_RUN.fullmatch(method.card.provenance):
        verb = "tuned" if earlier[2] == "tuned" else "trained" if method.steps else "fitted"
        return (
            f"{{}} {{was}} {verb} beforehand on {limits.in_authors_words(earlier[1])}, and {{was}} applied unchanged."
        )
    if run.results.data.is_evaluation or not method.fitted_on:
        return ""
    if method.card.only_tuned:
        return "The strength of {} was tuned on slices that were not tested."
    if not (provenance.budget(method) and job.curve):
        return "{} {was} fitted without any test slice."
    return ""


def _training(manuscript: Manuscript) -> list[str]:
    first, sentences = manuscript.selections[0], []
    methods = {pick: first.method(pick) for pick in first.picks}
    for text, picks in _grouped({pick: _fit(m, first.runs[pick.run]) for pick, m in methods.items()}).items():
        sentences.append(text.replace("{was}", limits.was(picks)).replace("{}", names_of(picks)))
    sentences = [*sentences, *_recipes(first)]
    doses = {pick: dose for pick, method in methods.items() if (dose := method.jobs[0].train_dose) != "all"}
    for dose, picks in _grouped(doses).items():
        sentences.append(f"{names_of(picks)} {limits.was(picks)} fitted at {dose_label(float(dose))} alone.")
    splits = [run for n in first.picks_by_run if not (run := first.runs[n]).results.data.is_evaluation]
    if not doses and any(len(run.results.data.index.doses) > 1 for run in splits) and sentences:
        sentences.append("One fit of each method served all doses.")
    if folded := [pick for pick, method in methods.items() if provenance.is_averaged_over_folds(method)]:
        sentences.append(f"For {names_of(folded)}, a slice's score is the mean over the folds that had not seen it.")
    if len(splits) < len(first.picks_by_run) and any(method.fitted_on for method in methods.values()):
        datasets = [dataset for run in first.runs for dataset in run.results.whole.data.datasets]
        what = "subject" if all(dataset.split == "subjects" for dataset in datasets) else "slice"
        sentences.append(f"No model was tested on a {what} that it is known to have been trained on.")
    runs = [limits.with_marks(first, n) for n in first.picks_by_run]
    sentences += [sentence for run in runs for sentence in methodology.searches(run)]
    if any(map(methodology.with_rival_variants, runs)):
        sentences.append("As several variants were scored on the test slices, the lead of the best one is optimistic.")
    return sentences


def _regions(scores: Sequence[Column]) -> list[str]:
    scoring = scores[0].place.selection.runs[0].results.scoring
    regions = [region for region in dict.fromkeys(column.place.block.region for column in scores) if region != WHOLE]
    sentences = []
    if boxes := [f"“{region}”" for region in regions if region not in scoring.masks]:
        sentences.append(
            f"Scores were also taken within the rectangular region{'s' * (len(boxes) > 1)} {joined(boxes)}."
        )
        sentences.append(scoring.region_rule)
    if masks := [f"“{region}”" for region in regions if region in scoring.masks]:
        sentences.append(
            f"Scores were also taken within the mask{'s' * (len(masks) > 1)} {joined(masks)}, on the slices where a "
            f"mask had at least {LEAST_PIXELS} pixels and {LEAST_SHARE:.0%} of its largest section."
        )
        in_masks = {column.quantity.name for column in scores if column.place.block.region in scoring.masks}
        if pooled := [METRICS[name].title for name in ("ssim", "gmsd", "fsim") if name in in_masks]:
            sentences.append(
                f"{joined(pooled)} {limits.was(pooled)} computed on the whole slice and pooled in the mask."
            )
    has_whole = any(column.place.block.region == WHOLE for column in scores)
    return sentences if has_whole else [sentences[0].replace("also ", "", 1), *sentences[1:]]


def _measures(manuscript: Manuscript, columns: Sequence[Column]) -> list[str]:
    scores, sentences = [column for column in columns if isinstance(column.quantity, Score)], []
    if scores:
        names = {
            _SPELLED_OUT.get(column.quantity.name, column.quantity.title)
            + "".join(map(cite, column.quantity.citations(column.place))): None
            for column in scores
        }
        sentences.append(f"Each output was scored against its normal-dose reference by {joined(names)}.")
        protocols = {column.place.selection.dataset: column.place.block.protocol for column in windowed(scores)}
        titles = dict.fromkeys(column.quantity.title for column in windowed(scores))
        clipped = "scoring" if len(windowed(scores)) == len(scores) else joined(titles)
        for protocol in dict.fromkeys(protocols.values()):
            datasets = [dataset for dataset in protocols if protocols[dataset] == protocol]
            where = f" in {joined(datasets)}" * (len(datasets) < len(protocols))
            if window_hu := protocol_named(protocol).window_hu:
                low, high = window_hu
                how = f"clipped to [{low:g}, {high:g}] HU, and the peak was {high - low:g} HU".replace("-", "−")
            else:
                how = "left unclipped, and the peak was the reference slice's maximum plus 1000 HU"
            sentences.append(f"For {clipped}{where}, both images were {how}.")
        sentences += _regions(scores)
    sentences += [sentence for column in columns for sentence in column.quantity.prose(column.place)]
    return list(dict.fromkeys(sentences))


def _statistics(manuscript: Manuscript, columns: Sequence[Column]) -> list[str]:
    first, sentences = manuscript.selections[0], []
    methods = [first.method(pick) for pick in first.picks]
    if scores := [column for column in columns if isinstance(column.quantity, Score)]:
        several = any(column.place.block.subjects > 1 for column in scores)
        levels = ["over seeds"] * any(method.seeds > 1 for method in methods)
        levels += ["over each subject's slices", "over subjects"] if several else ["over the test subject's slices"]
        spread = " Standard deviations are over slices." * manuscript.with_spread
        sentences.append(f"Scores were averaged {', then '.join(levels)}.{spread}")
    tested = [column for column in columns if column.reading.differs]
    for test in dict.fromkeys(column.quantity.test for column in tested):
        subset = [column for column in tested if column.quantity.test == test]
        opening = "Each" if len(subset) == len(columns) else f"In {scope(subset, columns)}, each"
        sentences.append(f"{opening} method was compared with {name_of(manuscript.baseline)} by {test}.")
    if any(column.reading.is_lead_chosen for column in tested):
        sentences.append(
            "The best method was also compared with the second best; as the scores chose that pair, it was given the "
            "largest p-value of the best against any other method."
        )
    if tested:
        sentences.append(
            f"Holm's correction was applied within each column, and p ≤ {ALPHA:g} was taken as significant."
        )
        if single := [pick for pick in first.picks if first.method(pick).steps and first.method(pick).seeds == 1]:
            who = limits.who(single, first).replace("All", "all")
            sentences.append(f"As {who} had one seed, the tests do not cover the variation between trainings.")
    if too_few := [column for column in columns if column.reading.subjects_needed]:
        needed = max(column.reading.subjects_needed for column in too_few)
        where = f" in {scope(too_few, columns)}" * bool(tested)
        sentences.append(f"No test of significance was made{where}, since that needs at least {needed} test subjects.")
    return sentences


def methods_paragraphs(manuscript: Manuscript, columns: Sequence[Column]) -> dict[str, list[str]]:
    """Return each paragraph's sentences for `Markup`, by its topic."""
    paragraphs = {
        "Data": _data(manuscript),
        "Compared methods": _compared(manuscript, columns),
        "Training": _training(manuscript),
        "Measures": _measures(manuscript, columns),
        "Statistics": _statistics(manuscript, columns),
    }
    return {topic: list(filter(None, sentences)) for topic, sentences in paragraphs.items() if any(sentences)}


def reminders(manuscript: Manuscript) -> list[str]:
    """Ask the author for what a Methods section needs and the runs do not record."""
    first, gaps = manuscript.selections[0], []
    indexes = [selection.runs[0].results.data.index for selection in manuscript.selections]
    if any(index.origin == "of unstated origin" for index in indexes):
        gaps.append("where your scans come from, and how their low doses were made")
    if undescribed := [pick for pick in manuscript.ours if _origin(first.method(pick))]:
        gaps.append(f"how you trained {names_of(undescribed)}")
    return [f"The runs do not record {gap}. Add that." for gap in gaps]


def departures(manuscript: Manuscript) -> list[str]:
    """Give an item for each method that departs from its paper. The author's own has none, unless it is rebuilt."""
    first, items = manuscript.selections[0], []
    for pick in first.picks:
        card = first.method(pick).card
        if card.reconstructed or (card.departures and pick not in manuscript.ours):
            items.append(
                f"{cited_name(manuscript, pick)}: {' '.join(filter(None, (card.reconstructed, *card.departures)))}"
            )
    return items
