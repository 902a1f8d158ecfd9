"""One look for every figure, and one colour and marker per method."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from itertools import cycle
from string import ascii_lowercase
from typing import Any

from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.metrics.scores import METRICS

from .saving import styled

WIDTH_IN = 7.2
# Paul Tol's muted scheme, then colours of Okabe and Ito; both are made for colour-blind readers.
_COLOURS = (
    "#332288",
    "#88CCEE",
    "#44AA99",
    "#117733",
    "#999933",
    "#DDCC77",
    "#CC6677",
    "#882255",
    "#AA4499",
    "#E69F00",
    "#0072B2",
    "#D55E00",
)
_GREYS = ("#222222", "#999999")
_INK = "0.15"
_NAME_LETTERS = 30
_MARKERS = "osD^vP*X<>hpd"


def colours(summary: Summary) -> dict[str, str]:
    return colours_by_key({key: method.card.control for key, method in summary.methods.items()})


def colours_by_key(is_control: Mapping[str, bool]) -> dict[str, str]:
    controls, others = cycle(_GREYS), cycle(_COLOURS)
    return {key: next(controls if control else others) for key, control in is_control.items()}


def markers(summary: Summary) -> dict[str, str]:
    return markers_by_key(summary.methods)


def markers_by_key(keys: Iterable[str]) -> dict[str, str]:
    """Give each method a marker, since a dozen methods are too many to tell apart by colour alone."""
    return dict(zip(keys, cycle(_MARKERS)))


def metric_label(metric: str) -> str:
    """Return the label of one of the seven built-in metrics."""
    return METRICS[metric].label


def joined(names: Iterable[str]) -> str:
    """Join names as `a, b and c`."""
    *most, last = names
    return f"{', '.join(most)} and {last}" if most else last


def span_label(ends_hu: Iterable[float]) -> str:
    """Write `10 to 20` in whole HU, or one number if both ends round to it."""
    return " to ".join(dict.fromkeys(f"{hu:.0f}" for hu in ends_hu))


def shortened(name: str) -> str:
    """Cut a long name in its middle, since the variants of a sweep differ at their end."""
    half = _NAME_LETTERS // 2
    return name if len(name) <= _NAME_LETTERS else f"{name[: half - 1]}…{name[-half:]}"


def panel_letter(number: int) -> str:
    """Return (a) for the first panel, and (aa) after (z)."""
    return f"({ascii_lowercase[number % 26] * (1 + number // 26)})"


def protocol_label(protocol: str) -> str:
    return f"{protocol} protocol ({protocol_named(protocol).description})"


def scoring_label(block: Block) -> str:
    """Name the block's protocol, and its body part where the data has several."""
    return protocol_label(block.protocol) + (f", {block.part} scans" if block.part else "")


def block_label(block: Block) -> str:
    return f"{dose_label(block.dose)}, {scoring_label(block)}"


def tab_label(summary: Summary, block: Block, *, with_dose: bool = False) -> str:
    parts = [] if block.region == "whole" else [block.region]
    if with_dose:
        parts.append(dose_label(block.dose))
    if len({other.protocol for other in summary.blocks}) > 1:
        parts.append(block.protocol)
    if block.part not in ("", block.protocol):
        parts.append(f"{block.part} scans")
    return ", ".join(parts)


def place_label(summary: Summary, block: Block) -> str:
    """Name a block's dose, and whatever else sets it apart from the run's others."""
    others = tab_label(summary, block)
    return dose_label(block.dose) + f" ({others})" * bool(others)


def drawing(*, for_manuscript: bool = False) -> AbstractContextManager[None]:
    """Set the style in which figures are made and saved."""
    style: dict[str, Any] = {
        **dict.fromkeys(("figure.facecolor", "axes.facecolor", "patch.edgecolor"), "white"),
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
        **dict.fromkeys(("xtick.direction", "ytick.direction"), "out"),
        **dict.fromkeys(("xtick.top", "xtick.bottom", "ytick.left", "ytick.right"), False),
        **dict.fromkeys(("axes.grid", "axes.axisbelow", "axes.spines.left", "axes.spines.bottom"), True),
        "axes.edgecolor": "0.8",
        "patch.force_edgecolor": True,
        "grid.linestyle": "-",
        "lines.solid_capstyle": "round",
        "font.family": "DejaVu Sans",
        "font.size": 7,
        "axes.titlesize": 7.5,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "#e6e6e6",
        "grid.linewidth": 0.6,
        "legend.frameon": False,
        "lines.linewidth": 1.1,
        "lines.markersize": 4,
        "figure.constrained_layout.use": False,  # a chart asks for it, and a figure without it is drawn only once
        "figure.autolayout": False,
        "text.parse_math": False,  # a $ in a user's name is a dollar
        "text.usetex": False,
        "pdf.fonttype": 42,
        "svg.hashsalt": "ldct-bench",
        "axes.formatter.useoffset": False,
    }
    if for_manuscript:  # like Times, at the size of a caption
        style |= {"font.family": ["STIXGeneral", "DejaVu Sans"], "font.size": 9, "axes.titlesize": 8.5}
        style |= dict.fromkeys(("axes.spines.top", "axes.spines.right", "xtick.bottom", "ytick.left"), True)
        style |= dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6)
        style |= {"axes.grid": False, "axes.edgecolor": _INK, "grid.color": "0.8"}
    return styled(style)
