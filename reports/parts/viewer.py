"""The HU that the page's viewer shows, packed small and within a fixed budget."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ldct_bench.core.scan import Image
from ldct_bench.evaluation.summary import Summary

from .cases import Case

BUDGET_BYTES = 9_000_000
MOST_SIDE_PX = 640


def pack(hu: Image) -> str:
    """Whole HU as zigzag-coded differences between neighbours: low bytes, then high bytes; zlib; base64."""
    values = np.clip(hu.round(), -16_000, 16_000).astype(np.int32).ravel()
    steps = np.diff(values, prepend=0)
    zigzag = ((steps << 1) ^ (steps >> 31)).astype("<u2")
    return base64.b64encode(zlib.compress(zigzag.view(np.uint8).reshape(-1, 2).T.tobytes())).decode()


def viewer_data(summary: Summary, cases: Sequence[Case], leader: str) -> dict[str, Any]:
    """As many cases as fit the budget, and always one. Larger slices are cut to their centre."""
    packed: list[dict[str, Any]] = []
    spent = 0
    for case in cases:
        top, left = (max(0, side - MOST_SIDE_PX) // 2 for side in case.reference.shape)
        images = [
            hu[top : top + MOST_SIDE_PX, left : left + MOST_SIDE_PX] for hu in (case.reference, *case.outputs.values())
        ]
        pixels = [pack(hu) for hu in images]
        spent += sum(map(len, pixels))
        if packed and spent > BUDGET_BYTES:
            break
        cut = f" Cut to the central {MOST_SIDE_PX} pixels." if top or left else ""
        rows, columns = images[0].shape
        title = f"{case.entry.dataset}: {case.title}" if summary.results.whole is not summary.results else case.title
        about = {"title": title, "caption": case.caption + cut, "window": case.window_hu}
        packed.append(about | {"rows": rows, "columns": columns, "top": top, "left": left, "images": pixels})
    names = ["Reference", *(method.label for method in summary.methods.values())]
    return {"names": names, "leader": 1 + list(summary.methods).index(leader), "cases": packed}
