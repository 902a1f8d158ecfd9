"""The section "Beyond PSNR": for each question a finding, what the measure means, and its table."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ldct_bench.evaluation.measures import MEASURES, Measures, measures_of
from ldct_bench.evaluation.slice_measures import BIASES, FLICKER, LESION, NOISE, SOFT_TISSUE_BIAS, TEXTURE
from ldct_bench.evaluation.summary import Summary

from ..layout.document import Heading, Item, Text, tabs
from . import across_slices, hallucination, measures, radiomics


def beyond_items(summary: Summary) -> list[Item]:
    primary, blocks = measures_of(summary, summary.primary_block), summary.dose_blocks

    def meaning(*names: str) -> Text:
        return Text(" ".join(MEASURES[name].meaning for name in names))

    def findings(finding_of: Callable[[Measures], Text], *, is_finding: bool = False) -> list[Text]:
        """Give the finding at each dose. One that is the same at all, such as why there is none, stands once."""
        texts = [replace(finding_of(measures_of(summary, block)), is_finding=is_finding) for block in blocks]
        if len(set(texts)) == 1:
            return texts[:1]
        return [text.of_block(summary, block) for text, block in zip(texts, blocks, strict=True)]

    def tables(kind: str, title: str, names: Sequence[str]) -> list[Item]:
        per_block = (measures.measure_table(measures_of(summary, block), kind, title, names) for block in blocks)
        return tabs([table for table in per_block if table])

    has_flicker, views = primary.has(FLICKER), across_slices.views(summary)
    parts: dict[str, list[Item]] = {
        "Lesions, noise and texture": [
            *findings(measures.lesion_finding, is_finding=True),
            *findings(measures.noise_finding),
            *findings(measures.texture_finding, is_finding=not primary.has(LESION)),
            *tables("beyond-psnr", "Lesions, noise and texture", (LESION, NOISE, TEXTURE)),
            meaning(LESION, NOISE, TEXTURE),
        ],
        "CT numbers": [
            *findings(measures.bias_finding),
            *tables("hu-bias", "HU bias by tissue", list(BIASES)),
            meaning(SOFT_TISSUE_BIAS),
        ],
        "Invented structure": hallucination.items(summary),
        "Radiomics": radiomics.items(summary),
        "Across slices": [
            *findings(measures.flicker_finding),
            *tabs(views),
            *tables("flicker", "Flicker from slice to slice", [FLICKER]),
            *([meaning(FLICKER)] if has_flicker else []),
        ],
    }
    return [item for title, items in parts.items() if items for item in (Heading(title), *items)]
