"""The paragraph that says how the numbers came about, and its references."""

from ldct_bench.contract.denoiser import Citation
from ldct_bench.statistics.summary import Method, Summary

from .style import counted, protocol_label

_TIP = "IEEE Transactions on Image Processing"
METRIC_CITATIONS = (
    Citation(
        "wang2004ssim",
        "Z. Wang and A. C. Bovik and H. R. Sheikh and E. P. Simoncelli",
        "Image quality assessment: from error visibility to structural similarity",
        f"{_TIP} 13(4):600–612",
        2004,
    ),
    Citation(
        "xue2014gmsd",
        "W. Xue and L. Zhang and X. Mou and A. C. Bovik",
        "Gradient magnitude similarity deviation: a highly efficient perceptual image quality index",
        f"{_TIP} 23(2):684–695",
        2014,
    ),
    Citation(
        "zhang2011fsim",
        "L. Zhang and L. Zhang and X. Mou and D. Zhang",
        "FSIM: a feature similarity index for image quality assessment",
        f"{_TIP} 20(8):2378–2386",
        2011,
    ),
    Citation(
        "sheikh2006vif",
        "H. R. Sheikh and A. C. Bovik",
        "Image information and visual quality",
        f"{_TIP} 15(2):430–444",
        2006,
    ),
)
_ORIGINS = {
    "scanned": "The low doses were scanned separately",
    "inserted by the provider": "The low doses were inserted by the provider, so they contain the reference's noise",
    "simulated here": "The low doses were simulated here, and contain the reference's noise",
    "of unstated origin": "Whether the low doses were scanned or simulated is not stated",
}


def cite(citation: Citation | None) -> str:
    return f" [@{citation.key}]" if citation else ""


def references(summary: Summary) -> list[Citation]:
    cited = [summary.results.data.index.citation, *(method.card.citation for method in summary.methods.values())]
    return list({citation.key: citation for citation in (*cited, *METRIC_CITATIONS) if citation}.values())


def data_paragraph(summary: Summary) -> str:
    index, folds = summary.results.data.index, summary.results.run.split
    doses = ", ".join(f"{100 * dose:g}%" if dose else "an unstated" for dose in index.doses)

    def part(role: str) -> str:
        subjects = folds[0][role]["subjects"]
        who = ", ".join(subjects) if len(subjects) <= 3 else counted(len(subjects), "subject")
        return counted(folds[0][role]["pairs"], "pair") + (f" ({who})" if folds[0]["kind"].endswith("subjects") else "")

    how = {
        "subjects": "by subject",
        "test subjects": "by subject, except that validation uses other slices of the training subjects",
        "blocks": "into contiguous blocks of the only subject, at least 10 mm apart and the same at every dose",
        "leaking": "by slice, so that test slices lie next to training slices and the split leaks",
    }[folds[0]["kind"]]
    sizes = f"{part('train')} for training, {part('validation')} for validation and {part('test')} for testing"
    if len(folds) > 1:
        how, sizes = f"{how} into {len(folds)} folds, which share training data", f"the first has {sizes}"
    for key, role in (("train_pairs", "train"), ("test_slices", "test")):
        held = len({index.entries[number].place for number in getattr(summary.results.data.splits[0], role)})
        if held < (asked := summary.results.run.settings.get(key) or 0):
            sizes += f"; {asked} {role} slices were asked for, and these {held} are all there are"
    source = f"Data: {index.title}{cite(index.citation)}, at {doses} dose."
    return f"{source} {_ORIGINS[index.origin]}. The data was split {how}: {sizes}."


def budget(method: Method) -> str:
    job = method.jobs[0]
    recipe = job.settings.get("training")
    if not (isinstance(recipe, dict) and job.costs and job.costs.steps and "patch_px" in recipe):
        return ""
    what = f"patches of {recipe['patch_px']}×{recipe['patch_px']}" if recipe["patch_px"] else "whole slices"
    return f"{job.costs.steps:,} steps of {recipe['batch']} {what}"


def _methods(summary: Summary) -> str:
    methods, listed = list(summary.methods.values()), []
    for method in methods:
        seeds = counted(method.seeds, "seed") if method.seeds > 1 or method.jobs[0].curve else ""
        unpaired = "also on unpaired scans" if method.jobs[0].facts.get("unpaired_slices") else ""
        details = "; ".join(filter(None, (", ".join(method.marks), budget(method), unpaired, seeds)))
        listed.append(method.card.title + cite(method.card.citation) + (f" ({details})" if details else ""))
    versions = " and ".join(sorted({job.version for method in methods for job in method.jobs}))
    preset = summary.results.run.settings["preset"]
    single = any(method.jobs[0].train_dose != "all" for method in methods)
    tuned = ", ".join(f"{m.card.title} ({counted(n, 'trial')})" for m in methods if (n := m.jobs[0].tuning_trials))
    sentences = (
        f"With ldct-bench {versions} (preset {preset}) we compared {', '.join(listed)}.",
        "A dose after @ is the only one that a method was fitted on." if single else "One fit serves all doses.",
        f"Settings were searched on validation slices for {tuned}, and for no other method."
        if tuned
        else "No method had a search of its settings.",
        "Checkpoints and the strength of classical methods were never chosen on test slices.",
        "How the results made elsewhere were trained and tuned is not known." * any(not m.fitted_here for m in methods),
    )
    return " ".join(filter(None, sentences))


def _departures(summary: Summary) -> str:
    told = [
        f"{method.card.title}: {' '.join(filter(None, (method.card.reconstructed, *method.card.departures)))}"
        for method in summary.methods.values()
        if method.card.departures or method.card.reconstructed
    ]
    return f"Departures from the papers. {' '.join(told)}" if told else ""


def methods_paragraphs(summary: Summary) -> list[str]:
    """How the run was made, and then the departures."""
    protocols = " and the ".join(map(protocol_label, dict.fromkeys(block.protocol for block in summary.blocks)))
    scoring = (
        f"Each slice was scored against its normal-dose reference under the {protocols}, by PSNR, SSIM "
        "[@wang2004ssim], GMSD [@xue2014gmsd], FSIM [@zhang2011fsim], VIF in the wavelet and the pixel domain (VIFs) "
        "[@sheikh2006vif], and RMSE over the peak (NRMSE)."
    )
    return [f"{data_paragraph(summary)} {_methods(summary)} {scoring}", _departures(summary)]
