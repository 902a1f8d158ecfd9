"""What a table or figure must say about the run, since it is often read alone."""

from collections.abc import Collection, Iterable, Sequence

from ldct_bench.core.names import counted
from ldct_bench.evaluation.summary import Method, Summary

NOISE_MARGIN = 1.25
"""A fit on one dose has a single noise level, so that of another data set counts as the same within this factor."""


def _steps(method: Method) -> str:
    return " to ".join(f"{count:,}" for count in method.steps) + (" step" if method.steps == (1,) else " steps")


def budget(method: Method) -> str:
    """Describe the training budget. It is empty for a method that the training loop did not train."""
    recipe = method.jobs[0].settings.get("training")
    if not (isinstance(recipe, dict) and method.steps and "patch_px" in recipe):
        return ""
    what = f"patches of {recipe['patch_px']}×{recipe['patch_px']}" if recipe["patch_px"] else "whole slices"
    before = method.jobs[0].facts.get("pretraining_steps")
    return f"{_steps(method)} of {recipe['batch']} {what}" + (
        f", after {before:,.0f} of pre-training" if before else ""
    )


def is_averaged_over_folds(method: Method) -> bool:
    """Tell whether it is an evaluated model of several folds, more than one of which may test a slice."""
    return len(method.jobs) > method.seeds and bool(method.jobs[0].model)


def marks(methods: Iterable[Method], method: Method) -> list[str]:
    """Return what stands beside a name in a table: the method's marks, and its steps and seeds where others differ."""
    others = [other for other in methods if other.steps]
    labels = list(method.marks)
    if method.steps and len({other.steps for other in others}) > 1:
        labels.append(_steps(method))
    if method.steps and method.seeds == method.planned_seeds and len({other.planned_seeds for other in others}) > 1:
        labels.append(counted(method.seeds, "seed"))
    return labels


def outside_fitted_noise(summary: Summary, method: Method) -> list[tuple[float | None, float]]:
    """Return an evaluated data set's doses, with their noise in HU, that lie outside what a strength was tuned on."""
    if not (fitted_hu := method.card.fitted_noise_hu):
        return []
    (dataset,) = summary.results.data.datasets
    return [
        (dose, hu)
        for dose, hu in dataset.noise_hu
        if not fitted_hu[0] / NOISE_MARGIN <= hu <= fitted_hu[1] * NOISE_MARGIN
    ]


def left_out(titles: Collection[str]) -> list[str]:
    """Return a sentence on the methods that have no scores, if there are any."""
    return [f"Left out, since they failed or are unfinished: {', '.join(titles)}."] if titles else []


def of_methods(methods: Sequence[Method], *, names_are_marked: bool) -> list[str]:
    """Return the caveats on the methods. Where names stand without their `marks`, as in a figure, give those too."""
    sentences = []
    if not names_are_marked:
        marked = [
            f"{method.card.title}: {', '.join(labels)}" for method in methods if (labels := marks(methods, method))
        ]
        sentences += [f"{'; '.join(marked)}."] if marked else []
    budgets = {budget(method).partition(" of ")[2] for method in methods if method.steps}
    if len(budgets) > 1:
        sentences.append("Batches or patches differ between the networks.")
    if any(method.card.citation and method.card.departures for method in methods):
        sentences.append("Methods depart from their papers as the methods section lists.")
    if unknown := [method.card.title for method in methods if method.has_unknown_training]:
        sentences.append(f"The training subjects of {', '.join(unknown)} are unknown, and may include these.")
    return sentences


def caveat(summary: Summary, keys: Collection[str], *, names_are_marked: bool, across_datasets: bool = False) -> str:
    """Return the sentences that end the caption of a table or figure of these methods."""
    methods = [method for key, method in summary.methods.items() if key in keys]
    sentences = [*of_methods(methods, names_are_marked=names_are_marked), *left_out(summary.left_out.values())]
    return " ".join(sentences if across_datasets else [*sentences, *of_data(summary)])


def of_data(summary: Summary) -> list[str]:
    methods, sentences = list(summary.methods.values()), []
    index = summary.results.data.index
    if summary.results.whole is not summary.results:
        sentences.append(f"Data set: {index.selected}.")
    if foreign := [method.card.title for method in methods if outside_fitted_noise(summary, method)]:
        sentences.append(f"Some of this data's noise lies outside what {', '.join(foreign)} had for tuning.")
    reprojecting = [method.card.title for method in methods if method.card.uses_projections]
    if reprojecting and not any(entry.projections for entry in index.selected_entries):
        sentences.append(f"This data has no projections for {', '.join(reprojecting)}.")
    if index.origin == "simulated here":
        sentences.append("The low doses are simulated.")
    if index.leaks:
        sentences.append("The split leaks.")
    return sentences
