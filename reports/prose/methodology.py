"""The paragraph that says how the numbers came about, and its references."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ldct_bench.core.citation import Citation
from ldct_bench.core.names import counted
from ldct_bench.data.index import Index, dose_label
from ldct_bench.evaluation.paper_data import departures_from_paper
from ldct_bench.evaluation.summary import Method, Summary
from ldct_bench.metrics.metric import MetricCard

from ..layout.style import joined, protocol_label
from .provenance import budget, is_averaged_over_folds, left_out

_TIP = "IEEE Transactions on Image Processing"
METRIC_CITATIONS = {
    "ssim": Citation(
        "wang2004ssim",
        "Z. Wang and A. C. Bovik and H. R. Sheikh and E. P. Simoncelli",
        "Image quality assessment: from error visibility to structural similarity",
        f"{_TIP} 13(4):600–612",
        2004,
    ),
    "gmsd": Citation(
        "xue2014gmsd",
        "W. Xue and L. Zhang and X. Mou and A. C. Bovik",
        "Gradient magnitude similarity deviation: a highly efficient perceptual image quality index",
        f"{_TIP} 23(2):684–695",
        2014,
    ),
    "fsim": Citation(
        "zhang2011fsim",
        "L. Zhang and L. Zhang and X. Mou and D. Zhang",
        "FSIM: a feature similarity index for image quality assessment",
        f"{_TIP} 20(8):2378–2386",
        2011,
    ),
    "vif": Citation(
        "sheikh2006vif",
        "H. R. Sheikh and A. C. Bovik",
        "Image information and visual quality",
        f"{_TIP} 15(2):430–444",
        2006,
    ),
}
_ROLES = {"train": "training", "validation": "validation", "test": "testing"}
_ORIGINS = {
    "scanned": "The low doses were scanned separately",
    "inserted by the provider": "The low doses were inserted by the provider, so they contain the reference's noise",
    "simulated here": "The low doses were simulated here, and contain the reference's noise",
    "of unstated origin": "Whether the low doses were scanned or simulated is not stated",
}


def cite(citation: Citation | None) -> str:
    return f" [@{citation.key}]" if citation else ""


def titles(methods: Iterable[Method]) -> str:
    return joined(method.card.title for method in methods)


def metric_citation(name: str, card: MetricCard) -> Citation | None:
    return METRIC_CITATIONS.get(name.replace("vifs", "vif"), card.citation)


def references(summaries: Sequence[Summary]) -> list[Citation]:
    cards = [method.card for method in summaries[0].methods.values()]
    indexes = [summary.results.data.index for summary in summaries]
    cited = [citation for index in indexes for citation in (index.citation, index.attribution)]
    cited += [citation for card in cards for citation in (card.citation, card.weights_citation)]
    cited += [metric_citation(name, card) for name, card in summaries[0].primary_block.metrics.items()]
    return list({citation.key: citation for citation in cited if citation}.values())


def origin(index: Index) -> str:
    return f"{_ORIGINS[index.origin]}."


def licence(index: Index) -> str:
    return f"The data{cite(index.attribution)} is {index.attribution.licence}." if index.attribution else ""


def _origin_and_licence(index: Index) -> str:
    return f"{origin(index)} {licence(index)}".strip()


def _tested_data(summary: Summary) -> str:
    """Describe the test data of one of an evaluation's data sets."""
    data = summary.results.data
    index, split = data.index, data.splits[0]
    subjects = split.subjects(index, "test")
    who = ", ".join(subjects) if len(subjects) <= 3 else counted(len(subjects), "subject")
    doses = ", ".join(dict.fromkeys(dose_label(index.entries[number].dose) for number in split.test))
    which = (
        "" if split.kind == "subjects" else " They are the slices that the models' run held out of its only subject."
    )
    name = "Test data" if summary.results.whole is summary.results else f"Test data “{index.selected}”"
    size = counted(len(split.test), "pair")
    source = f"{name}: {index.title}{cite(index.citation)}"
    return f"{source}; {size} ({who}) at {doses}.{which} {_origin_and_licence(index)}"


def _is_trained(summary: Summary) -> bool:
    return any(method.fitted_on and not method.card.only_tuned for method in summary.methods.values())


def _used_roles(summary: Summary) -> set[str]:
    return {role for method in summary.methods.values() for role in method.fitted_on}


def split_in_words(summary: Summary) -> str:
    """Say how a run's data was split, into the parts that its methods used, without a full stop."""
    folds = summary.results.run.split

    def part(role: str) -> str:
        subjects = folds[0][role]["subjects"]
        who = ", ".join(subjects) if len(subjects) <= 3 else counted(len(subjects), "subject")
        return counted(folds[0][role]["pairs"], "pair") + (f" ({who})" if folds[0]["kind"].endswith("subjects") else "")

    how = {
        "subjects": "by subject",
        "test subjects": "by subject, except that validation used other slices of the training subjects",
        "blocks": "into contiguous blocks of the only subject, at least 10 mm apart and the same at every dose",
        "leaking": "by slice, so that test slices lie next to training slices and the split leaks",
        "as given": "as its folders give it, which name no subjects, so a patient may lie in two parts",
    }[folds[0]["kind"]]
    used = _used_roles(summary)
    if _is_trained(summary):
        sizes = joined(f"{part(role)} for {purpose}" for role, purpose in _ROLES.items() if role in {*used, "test"})
    else:
        tuning = [f"{joined(part(role) for role in sorted(used))} for tuning, and "] if used else []
        sizes = "".join([*tuning, f"{part('test')} for testing"])
    if len(folds) > 1:
        how, sizes = f"{how} into {len(folds)} folds, which share training data", f"the first has {sizes}"
    return f"The data was split {how}: {sizes}"


def data_paragraph(summary: Summary) -> str:
    index, split = summary.results.data.index, split_in_words(summary)
    for key, role in (("train_pairs", "train"), ("test_slices", "test")):
        held = len({index.entries[number].place for number in getattr(summary.results.data.splits[0], role)})
        if role in {*_used_roles(summary), "test"} and held < (asked := summary.results.run.settings.get(key) or 0):
            split += f"; {asked} {role} slices were asked for, and these {held} are all there are"
    doses = ", ".join(f"{100 * dose:g}%" if dose else "an unstated" for dose in index.doses)
    source = f"Data: {index.title}{cite(index.citation)}, at {doses} dose."
    untrained = "" if _is_trained(summary) else " No method was trained here."
    return f"{source} {_origin_and_licence(index)} {split}.{untrained}"


def with_rival_variants(summary: Summary) -> list[Method]:
    """List the methods of which the run has scored more than one variant."""
    scored = {(job.method, job.variant) for job in summary.results.jobs if job.status == "done"}
    variants = Counter(name for name, _ in scored)
    return [method for method in summary.methods.values() if variants[method.jobs[0].method] > 1]


def _variants(summary: Summary) -> list[str]:
    if not (alike := with_rival_variants(summary)):
        return []
    which = f"{titles(alike)} are variants" if len(alike) > 1 else f"{titles(alike)} is one of several variants"
    return [f"{which}, each scored on the test slices, so the best one's lead is optimistic."]


def searches(summary: Summary) -> list[str]:
    """Say what is known of how settings were chosen. Nothing here knows what was tried in another folder."""
    methods = list(summary.methods.values())
    tuned = [f"{m.card.title} ({counted(n, 'trial')})" for m in methods if (n := m.jobs[0].tuning_trials)]
    redone = [method for method in methods if summary.results.was_superseded(method.jobs[0])]
    sentences = []
    if tuned:
        sentences.append(
            f"Settings were searched on validation slices for {', '.join(tuned)}, and for no other method."
        )
    if redone:
        sentences.append(f"For {titles(redone)}, earlier settings or code had been run on the same split.")
    return sentences


def _choices(methods: Sequence[Method]) -> list[str]:
    """Say how each method's weights or strength were chosen, vouching only for what the engine itself chose."""
    groups: dict[str, list[Method]] = {}
    for method in methods:
        job = method.jobs[0]
        if method.card.provenance:
            sentence = method.card.provenance
        elif job.is_made_elsewhere:
            sentence = "How the results of {} were trained and tuned is not known."
        elif budget(method) and job.curve:
            best = job.settings["training"].get("keep") == "best"
            which = "with the best validation PSNR were" if best else "of the last step were"
            sentence = f"For {{}}, the weights {which} kept."
        elif method.card.only_tuned:
            sentence = "The strength of {} was tuned on slices that are not tested."
        elif method.fitted_on:
            sentence = "The fit of {} was given no test slice; what it brought from elsewhere is not known."
        elif method.brings_weights or not (job.costs and job.costs.parameters == 0):
            sentence = "Nothing of {} was fitted here, and how its weights or settings were chosen is not known."
        else:
            continue
        groups.setdefault(sentence, []).append(method)
    return [sentence.replace("{}", titles(group)) for sentence, group in groups.items()]


def compared(summary: Summary, methods: Sequence[Method]) -> str:
    listed = []
    for method in methods:
        all_seeds = method.seeds == method.planned_seeds
        seeds = counted(method.seeds, "seed") if all_seeds and (method.seeds > 1 or method.steps) else ""
        unpaired = "also on unpaired scans" if method.jobs[0].facts.get("unpaired_slices") else ""
        details = "; ".join(filter(None, (", ".join(method.marks), budget(method), unpaired, seeds)))
        listed.append(method.card.title + cite(method.card.citation) + (f" ({details})" if details else ""))
    versions = " and ".join(sorted({job.version for method in methods for job in method.jobs}))
    is_evaluation = summary.results.data.is_evaluation
    preset = "" if is_evaluation else f" (preset {summary.results.run.settings['preset']})"
    sentences = [f"With ldct-bench {versions}{preset} we compared {', '.join(listed)}."]
    if is_evaluation:
        whole_subjects = all(dataset.split == "subjects" for dataset in summary.results.whole.data.datasets)
        what = "subject" if whole_subjects else "slice"
        sentences.append(f"Nothing was trained or tuned here, and no model met a {what} that it is known to have seen.")
    if folded := [method for method in methods if is_averaged_over_folds(method)]:
        sentences.append(f"For {titles(folded)}, a slice's score is the mean over the folds that did not see it.")
    if short := [method for method in methods if method.seeds < method.planned_seeds]:
        sentences.append(f"The other seeds of {titles(short)} failed or are unfinished, and are left out.")
    sentences += left_out(summary.left_out.values())
    if any(method.jobs[0].train_dose != "all" for method in methods):
        sentences.append("A dose after @ is the only one that a method was fitted on.")
    elif (
        not is_evaluation and len(summary.results.data.index.doses) > 1 and any(method.fitted_on for method in methods)
    ):
        sentences.append("One fit serves all doses.")
    return " ".join([*sentences, *_choices(methods), *searches(summary), *_variants(summary)])


def departures(methods: Iterable[Method]) -> str:
    sentences = [
        f"{method.card.title}: {' '.join(filter(None, (method.card.reconstructed, *method.card.departures)))}"
        for method in methods
        if method.card.departures or method.card.reconstructed
    ]
    return f"Departures from the papers. {' '.join(sentences)}" if sentences else ""


def data_of(summaries: Sequence[Summary]) -> str:
    is_evaluation = summaries[0].results.data.is_evaluation
    if is_evaluation:
        return " ".join(map(_tested_data, summaries))
    return " ".join([data_paragraph(summaries[0]), *departures_from_paper(summaries[0])])


def scoring(summary: Summary, protocols: Iterable[str]) -> str:
    spelled_out = {
        "vif": "VIF in the wavelet domain",
        "vifs": "VIF in the pixel domain (VIFs)",
        "nrmse": "RMSE over the peak (NRMSE)",
    }
    shown = summary.primary_block.metrics
    names = joined(
        spelled_out.get(name, card.title) + cite(metric_citation(name, card)) for name, card in shown.items()
    )
    under = " and the ".join(map(protocol_label, dict.fromkeys(protocols)))
    sentence = f"Each slice was scored against its normal-dose reference under the {under}, by {names}."
    if any(block.subjects > 1 for block in summary.blocks):
        sentence += " Methods were ranked by the mean over subjects of each subject's mean score."
    return " ".join([sentence, *(card.description for card in shown.values() if card.description)])


def methods_paragraphs(summaries: Sequence[Summary]) -> list[str]:
    """Return a paragraph on how the run was made, and one on the departures. `summaries` are of its data sets."""
    methods = list(summaries[0].methods.values())
    summary, protocols = summaries[0], [block.protocol for of_dataset in summaries for block in of_dataset.blocks]
    return [
        f"{data_of(summaries)} {compared(summary, methods)} {scoring(summary, protocols)}",
        departures(methods),
    ]
