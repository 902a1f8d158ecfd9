"""The questions that are asked of every phantom, each with a finding in plain words, a figure and a table."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..layout.document import Figure, Item, Table, tabs
from . import figures, findings, tables
from .measurements import Physics


def per_dose(physics: Physics, *makers: Callable[[Physics, float], Sequence[Table | Figure]]) -> list[Item]:
    """Make the items at each dose, as tabs. Print has every dose's tables, and the leading dose's figures."""
    items: list[Table | Figure] = []
    for fraction in sorted(physics.fractions, key=lambda fraction: fraction != physics.primary_fraction):
        for item in (item for make in makers for item in make(physics, fraction)):
            if isinstance(item, Figure) and fraction != physics.primary_fraction:
                item = replace(item, name=tables.at_dose(item.name, fraction), printed=False)
            items.append(replace(item, dose=physics.dose_label(fraction)))
    return tabs(items)


def image_quality(physics: Physics) -> dict[str, list[Item]]:
    """Answer the questions on noise, sharpness and CT numbers."""
    return {
        "How much noise is left, and of what kind?": [
            *findings.noise(physics),
            *per_dose(physics, figures.radial_spectra, figures.noise_pictures),
            *per_dose(physics, tables.noise),
        ],
        "Do edges stay sharp?": [
            *findings.sharpness(physics) * bool(physics.parts.edges),
            *per_dose(physics, figures.edge_sharpness, figures.transfer_curves),
            *per_dose(physics, tables.sharpness),
        ],
        "Do CT numbers stay true?": [
            *findings.accuracy(physics),
            *per_dose(physics, figures.hu_shifts),
            *per_dose(physics, tables.accuracy),
            *per_dose(physics, tables.ct_numbers),
        ],
    }
