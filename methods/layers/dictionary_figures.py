"""Figures of what ECDAW-Net has learned: its atoms and windows, their spectra, and its iterates."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from ldct_bench import Exhibit, Image

WIDTH_IN = 7.2
MOST_ATOMS = 16
FFT_PX = 64
FLOOR_DB = -60


def _grid(rows: Mapping[str, tuple[Sequence[Image], str, float, float]], titles: Sequence[str]) -> Figure:
    """Draw a row per entry of (images, colour map, lowest value, highest value), each with its colour bar."""
    side_in = min(1.9, (WIDTH_IN - 1) / len(titles))
    figure = Figure((WIDTH_IN, len(rows) * max(0.75, side_in + 0.08) + 0.25), layout="constrained")
    panels = figure.subplots(len(rows), len(titles), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for axes_row, (label, (images, colours, low, high)) in zip(panels, rows.items(), strict=True):
        for axes, image in zip(axes_row, images, strict=True):
            shown = axes.imshow(image, cmap=colours, vmin=low, vmax=high, interpolation="none")
        axes_row[0].set_ylabel(label, fontsize=7)
        figure.colorbar(shown, ax=axes_row, shrink=0.85, aspect=12, pad=0.01).ax.tick_params(labelsize=6)
    for axes, title in zip(panels[0], titles, strict=True):
        axes.set_title(title, fontsize=7)
    return figure


def _signed(images: Image) -> tuple[Sequence[Image], str, float, float]:
    reach = float(np.abs(images).max())
    return list(images), "RdBu_r", -reach, reach


def power_spectra(atoms: Image) -> Image:
    """Return each atom's power spectrum, zero-padded and centred, as a share of its own peak."""
    power = np.abs(np.fft.fftshift(np.fft.fft2(atoms, (FFT_PX, FFT_PX)), axes=(1, 2))) ** 2
    relative: Image = power / power.max(axis=(1, 2), keepdims=True)
    return relative


def dictionary_exhibits(bare: Image, windows: Image) -> list[Exhibit]:
    """Draw the atoms D, their windows and their spectra. Both arguments are (atoms, k, k)."""
    titles = [str(n + 1) for n in range(min(MOST_ATOMS, len(bare)))]
    shown = slice(len(titles))
    which = f"The first {len(titles)} of {len(bare)} atoms" if len(bare) > len(titles) else f"All {len(bare)} atoms"
    rows = {"Atom D": bare, "Window w": windows, "w ⊙ D": bare * windows}
    atoms = _grid({label: _signed(images[shown]) for label, images in rows.items()}, titles)

    spectra = {"No window": power_spectra(bare), "Windowed": power_spectra(bare * windows)}
    decibels = {label: 10 * np.log10(power[shown] + 1e-12) for label, power in spectra.items()}
    maps = _grid({f"{label} (dB)": (list(db), "magma", FLOOR_DB, 0) for label, db in decibels.items()}, titles)

    frequencies = np.fft.fftshift(np.fft.fftfreq(FFT_PX))
    ring = (np.hypot(*np.meshgrid(frequencies, frequencies)) * FFT_PX).round()
    rings = np.arange(math.ceil(FFT_PX / 2) + 1)
    curves = Figure((WIDTH_IN, 2.2), layout="constrained")
    axes = curves.subplots()
    for (label, power), style in zip(spectra.items(), ("--", "-"), strict=True):
        radial = [power[:, ring == number].mean() for number in rings]
        axes.plot(rings / FFT_PX, 10 * np.log10(radial), style, color="#332288", label=label)
    axes.set_xlabel("Cycles per pixel", fontsize=7)
    axes.set_ylabel("Power (dB)", fontsize=7)
    axes.tick_params(labelsize=7)
    axes.legend(frameon=False, fontsize=7)
    same = "Both use the same learned D, so this shows what the window does to it, not what D would be without one."
    return [
        Exhibit("Atoms", f"{which} of the learned dictionary, their adaptive windows, and the products in use.", atoms),
        Exhibit(
            "Spectra",
            f"{which}: power spectra without and with the window, each against its own peak, from −0.5 to 0.5 cycles "
            f"per pixel. Leakage shows as side lobes along the axes. {same}",
            maps,
        ),
        Exhibit("Mean spectrum", f"The radial mean of those spectra, over all atoms. {same}", curves),
    ]


def stage_exhibit(low_hu: Image, estimates_hu: Sequence[Image], noise_hu: Sequence[Image]) -> Exhibit:
    """Draw at most five iterates, from the start to the last."""
    stages = np.unique(np.linspace(0, len(estimates_hu) - 1, 5).round().astype(int))
    rows: dict[str, tuple[Sequence[Image], str, float, float]] = {
        "Estimate Y (HU)": ([estimates_hu[t] for t in stages], "gray", -160.0, 240.0),
        "Noise map μ (HU)": ([noise_hu[t] for t in stages], "gray", -70.0, 70.0),
        "Removed X − Y (HU)": ([low_hu - estimates_hu[t] for t in stages], "gray", -70.0, 70.0),
    }
    caption = "Stage by stage: the estimate, the noise that the dictionary represents, and all that has been removed."
    return Exhibit("Stages", caption, _grid(rows, [f"Stage {t}" if t else "Start" for t in stages]), shows_scan=True)
