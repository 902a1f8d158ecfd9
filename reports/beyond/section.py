"""The section "Beyond PSNR": for each question a finding, what the measure means, and its table."""

from collections.abc import Sequence

from ldct_bench.evaluation.measures import MEASURES, measures_of
from ldct_bench.evaluation.slice_measures import BIASES, FLICKER, LESION, NOISE, SOFT_TISSUE_BIAS, TEXTURE
from ldct_bench.evaluation.summary import Summary

from ..layout.document import Heading, Item, Text, tabs
from . import across_slices, hallucination, measures, radiomics


def beyond_items(summary: Summary) -> list[Item]:
    primary, blocks = measures_of(summary, summary.primary_block), measures.measured_blocks(summary)

    def meaning(*names: str) -> Text:
        return Text(" ".join(MEASURES[name].meaning for name in names))

    def tables(kind: str, title: str, names: Sequence[str]) -> list[Item]:
        per_block = (measures.measure_table(measures_of(summary, block), kind, title, names) for block in blocks)
        return tabs([table for table in per_block if table])

    has_flicker, views = primary.has(FLICKER), across_slices.views(summary)
    parts: dict[str, list[Item]] = {
        "Lesions, noise and texture": [
            measures.lesion_finding(primary),
            measures.noise_finding(primary),
            measures.texture_finding(primary),
            *tables("beyond-psnr", "Lesions, noise and texture", (LESION, NOISE, TEXTURE)),
            meaning(LESION, NOISE, TEXTURE),
        ],
        "CT numbers": [
            measures.bias_finding(primary),
            *tables("hu-bias", "HU bias by tissue", list(BIASES)),
            meaning(SOFT_TISSUE_BIAS),
        ],
        "Invented structure": hallucination.items(summary),
        "Radiomics": radiomics.items(summary),
        "Across slices": [
            measures.flicker_finding(primary),
            *tabs(views),
            *tables("flicker", "Flicker from slice to slice", [FLICKER]),
            *([meaning(FLICKER)] if has_flicker else []),
        ],
    }
    return [item for title, items in parts.items() if items for item in (Heading(title), *items)]
