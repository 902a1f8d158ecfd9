"""What the commands print on standard output."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ldct_bench.core.text_tables import aligned, number
from ldct_bench.data.index import ROLES, dose_label
from ldct_bench.metrics.optional import OPTIONAL, SFRC
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.metrics.scores import METRICS
from ldct_bench.metrics.sfrc import CT_THRESHOLD


def print_json(value: Any) -> None:
    """Print strict JSON: an undefined score is null, and the PSNR of identical images 1e999, which parses as ∞."""
    text = json.dumps(value, indent=2)
    print(re.sub(r"(?m)(?<=: )(NaN|Infinity)(?=,?$)", lambda word: "null" if word[1] == "NaN" else "1e999", text))


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]], text_columns: int = 1) -> None:
    """Print a table whose first `text_columns` are aligned left."""
    print(aligned(header, rows, text_columns))


def print_scores(scores: dict[str, float], protocol: str, sfrc_threshold: float | None = None) -> None:
    print(f"Protocol {protocol}: {protocol_named(protocol).description}")
    cards = METRICS | {name: kind.card() for name, kind in OPTIONAL.items()}
    by_mask: dict[str, dict[str, str]] = {}
    for key, mean in scores.items():
        mask, _, metric = key.rpartition("/")
        by_mask.setdefault(mask, {})[cards[metric].title] = number(mean, cards[metric].decimals)
    print_table(["metric", "mean"], by_mask.pop("").items())
    if SFRC.name in scores:
        print(f"sFRC is flagged patches per slice, unclipped. {SFRC(sfrc_threshold or CT_THRESHOLD).threshold_note}")
    if by_mask:
        print()
        print_table(["mask", *next(iter(by_mask.values()))], [(mask, *row.values()) for mask, row in by_mask.items()])


def print_data(description: dict[str, Any]) -> None:
    """Print what `ldct_bench.describe` returns."""
    if description["pairs"]:
        print(f"{description['title']}: {description['pairs']} pairs; low dose {description['origin']}\n")
        rows = [
            (scan["subject"], dose_label(scan["dose"]), scan["protocol"], scan["pairs"], number(scan["input_psnr"], 2))
            for scan in description["scans"]
        ]
        print_table(["subject", "dose", "protocol", "pairs", "input PSNR (dB)"], rows, text_columns=3)
    else:
        print(description["title"])
    how = {
        "subjects": "by subject",
        "test subjects": "by subject, validating on the training subjects' other slices",
        "blocks": "into blocks at least 10 mm apart",
        "leaking": "by slice, which leaks",
        "as given": "as the folders give it; they name no subjects, so nothing is tested for significance",
    }
    for fold, split in enumerate(description.get("split", ())):
        print(f"\nSplit {how[split['kind']]}" + (f", fold {fold}" if len(description["split"]) > 1 else "") + ":")
        for role in ROLES:
            print(f"  {role:<10}  {split[role]['pairs']:>5} pairs  {', '.join(split[role]['subjects'])}")
    if description["passed_over"]:
        print("\nPassed over: " + ", ".join(f"{kind}: {count}" for kind, count in description["passed_over"].items()))
    if description["warnings"]:
        print("", *(f"note: {warning}" for warning in description["warnings"]), sep="\n")
