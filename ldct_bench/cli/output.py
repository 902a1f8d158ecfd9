"""What the commands print on standard output."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ldct_bench.data.index import ROLES, dose_label
from ldct_bench.metrics.optional import OPTIONAL
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.metrics.scores import METRICS


def print_json(value: Any) -> None:
    """Strict JSON: an undefined score is null, and the PSNR of identical images 1e999, which parses as ∞."""
    text = json.dumps(value, indent=2)
    print(re.sub(r"(?m)(?<=: )(NaN|Infinity)(?=,?$)", lambda m: "null" if m[1] == "NaN" else "1e999", text))


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]], text_columns: int = 1) -> None:
    """Plain columns that are never cut or wrapped, so that no digit is lost in a narrow terminal or a log."""
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            c.ljust(w) if n < text_columns else c.rjust(w) for n, (c, w) in enumerate(zip(line, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


def number(value: float | None, decimals: int) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{decimals}f}"


def print_scores(scores: dict[str, float], protocol: str) -> None:
    print(f"Protocol {protocol}: {protocol_named(protocol).description}")
    cards = METRICS | {name: kind.card() for name, kind in OPTIONAL.items()}
    print_table(["metric", "mean"], [(cards[m].title, number(v, cards[m].decimals)) for m, v in scores.items()])


def print_data(found: dict[str, Any]) -> None:
    if found["pairs"]:
        print(f"{found['title']}: {found['pairs']} pairs; low dose {found['origin']}\n")
        rows = [
            (scan["subject"], dose_label(scan["dose"]), scan["protocol"], scan["pairs"], number(scan["input_psnr"], 2))
            for scan in found["scans"]
        ]
        print_table(["subject", "dose", "protocol", "pairs", "input PSNR (dB)"], rows, text_columns=3)
    else:
        print(found["title"])
    how = {
        "subjects": "by subject",
        "test subjects": "by subject, validating on the training subjects' other slices",
        "blocks": "into blocks at least 10 mm apart",
        "leaking": "by slice, which leaks",
        "as given": "as the folders give it; they name no subjects, so nothing is tested for significance",
    }
    for fold, split in enumerate(found.get("split", ())):
        print(f"\nSplit {how[split['kind']]}" + (f", fold {fold}" if len(found["split"]) > 1 else "") + ":")
        for role in ROLES:
            print(f"  {role:<10}  {split[role]['pairs']:>5} pairs  {', '.join(split[role]['subjects'])}")
    if found["passed_over"]:
        print("\nPassed over: " + ", ".join(f"{kind}: {count}" for kind, count in found["passed_over"].items()))
    if found["warnings"]:
        print("", *(f"note: {warning}" for warning in found["warnings"]), sep="\n")
