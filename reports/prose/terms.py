"""Plain explanations of the report's terms. The page shows each where it stands, and all formats list them."""

from collections.abc import Sequence

from ..layout.document import Item, Section, Table, Text

TERMS = {
    "PSNR": "How near a denoised slice is to its normal-dose reference, pixel by pixel. Higher is nearer. A blur can "
    "raise it, so it does not show that lesions survive.",
    "SSIM": "How like the reference a slice is in local brightness, contrast and structure. 1 is identical.",
    "GMSD": "How unevenly a slice's edges match the reference's. 0 is identical.",
    "FSIM": "How like the reference a slice is in its edges and corners. 1 is identical.",
    "VIF": "How much of the reference's information a slice keeps. It counts fine noise as detail, so the input can "
    "lead.",
    "VIFs": "A simpler form of VIF, computed on pixels.",
    "NRMSE": "The typical size of a pixel's error, as a share of the protocol's peak. 0 is identical.",
    "dB": "Decibels, the unit of PSNR. 1 dB more is 11% less error, and 3 dB more is 29% less.",
    "HU": "Hounsfield units, the scale of CT numbers. Water is 0, and air −1000.",
    "reference": "The same slice at the normal dose, against which every method is scored.",
    "control": "The untouched input, or a plain Gaussian blur. A useful method must beat both.",
    "compact": "Narrower or shallower than published, and briefly trained, so that it runs on a CPU.",
    "reconstructed": "Its paper leaves details open, and we had to infer them.",
    "protocol": "The window of HU within which slices are compared. Another window gives quite another PSNR.",
    "95% interval": "The range in which the true mean is likely to lie.",
    "95% CI": "The confidence interval: the range in which the true difference is likely to lie.",
    "Holm": "Holm's correction raises p to allow for making many tests at once. p is how often chance alone would give "
    "so large a difference, and a lead holds if it is at most 0.05.",
    "baseline": "The one method against which all others are tested.",
    "seed": "One repeat of a training, from other random numbers.",
    "SD": "The standard deviation: how widely values are spread.",
    "GMAC": "Billions of multiplications and additions: a network's work, whatever the hardware.",
    "fast path": "ldct-bench's own, quicker way to run some kinds of layer.",
    "CNR": "The contrast-to-noise ratio: an object's contrast, divided by the noise around it.",
    "NPS": "The noise power spectrum: how much of the noise is coarse, and how much is fine.",
    "TTF": "The task transfer function: how much contrast ever finer detail keeps, at the edge of an insert.",
    "d′": "How easily an object is found. 0 is guessing, and 2 picks the right image of two 92% of the time.",
}


def term_items(sections: Sequence[Section]) -> list[Item]:
    """List the terms that occur in these sections."""
    texts = [f"{text.lead} {text.text}" for section in sections for text in section.all(Text)]
    texts += [" ".join([table.caption, *table.header]) for section in sections for table in section.all(Table)]
    everything = " ".join(texts)
    meanings = (Text(TERMS[term], f"{term}:") for term in sorted(TERMS, key=str.lower) if term in everything)
    return [Text("", "What PSNR, HU and the other terms mean.", is_finding=True), *meanings]
