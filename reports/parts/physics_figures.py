"""The figures of the section on lesions and physics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure as Drawing
from matplotlib.ticker import MaxNLocator

from ldct_bench.core.scan import Image
from ldct_bench.evaluation.physics import on_anatomy
from ldct_bench.imaging import phantoms
from ldct_bench.imaging.nps import Spectrum, ring_means
from ldct_bench.imaging.ttf import LEAST_CNR
from ldct_bench.store.records import INPUT

from .charts import log_x, method_legend, panels_of
from .document import Figure
from .physics_data import MeasuredMethod, Physics, printed
from .pictures import even_columns, mosaic, window_label
from .style import WIDTH_IN, colours, markers

PICTURED = ((10.0, -20.0), (6.0, -40.0), (3.0, -40.0))
LESION_WINDOW_HU = 150.0


def _look(physics: Physics, one: MeasuredMethod, every: int = 1) -> dict[str, Any]:
    if one.is_normal_dose:
        return {"color": "#222222", "linestyle": ":"}
    colour, marker = colours(physics.summary)[one.key], markers(physics.summary)[one.key]
    return {"color": colour, "marker": marker, "markevery": every, "markersize": 3}


def _legend(drawing: Drawing, physics: Physics, shown: Sequence[MeasuredMethod]) -> None:
    method_legend(drawing, physics.summary, list(dict.fromkeys(one.key for one in shown)))


def detection_against_dose(physics: Physics, observer: str, title: str) -> list[Figure]:
    shown = [one for one, found in physics.measured.items() if f"{observer}_dprime" in found.arrays]
    if not shown or physics.record.stated_dose(physics.home) is None:
        return []
    drawing, panels = panels_of(3, 4.9, rows=2)
    panels.pop().remove()
    for axes, name in zip(panels, phantoms.INSERT_NAMES, strict=True):
        for place, key in enumerate(physics.keys):
            own = [one for one in shown if one.key == key]
            percent = np.array([100 * one.fraction for one in own])
            value, low, high = np.reshape([physics.get(one, f"{observer}_dprime", name) for one in own], (-1, 3)).T
            look = _look(physics, MeasuredMethod(key, 0))
            if key == INPUT:
                axes.fill_between(percent, low, high, color="#dddddd", linewidth=0)
            else:
                percent *= 1.012 ** (place - len(physics.keys) / 2)  # apart, so that no bar hides another
                axes.vlines(percent, low, high, color=look["color"], linewidth=0.5)
            axes.plot(percent, value, **look)
        log_x(axes)
        ticks = [tick for tick in (1, 2.5, 5, 10, 25, 50, 100) if tick >= axes.get_xlim()[0]]
        axes.set(
            title="Mean of the four" if name == phantoms.ALL_INSERTS else printed(name), xlabel="Dose (%)", xticks=ticks
        )
    for axes in panels[::3]:
        axes.set_ylabel("d′ ↑")
    _legend(drawing, physics, shown)
    caption = (
        f"Detectability of the faint inserts for the {title} observer, with 95% intervals. The input's curve ends at "
        "the normal dose. All methods see the same scans, so their differences are surer than the bars."
    )
    return [Figure(f"physics-{observer}", caption, drawing, tab=title)]


def _grid(columns: Sequence[str], rows: Sequence[tuple[str, Image, tuple[float, float]]]) -> Drawing:
    """A row of small pictures per (label, images, window)."""
    side_in = (WIDTH_IN - 0.3) / max(len(columns), 7)
    drawing = Drawing((WIDTH_IN, 0.2 + side_in * len(rows)))
    drawing.set_layout_engine("none")
    width_in, height_in = drawing.get_size_inches()
    spacing = {
        "left": 0.3 / width_in,
        "right": (0.3 + side_in * len(columns)) / width_in,
        "bottom": 0,
        "top": 1 - 0.2 / height_in,
        "wspace": 0.04,
        "hspace": 0.04,
    }
    panels = drawing.subplots(len(rows), len(columns), squeeze=False, gridspec_kw=spacing)
    for row, (label, images, (low, high)) in zip(panels, rows, strict=True):
        for axes, image in zip(row, images, strict=True):
            axes.imshow(image, cmap="gray", vmin=low, vmax=high, interpolation="none")
            axes.set_axis_off()
        row[0].annotate(
            label,
            (0, 0.5),
            (-2, 0),
            "axes fraction",
            "offset points",
            ha="right",
            va="center",
            ma="center",
            rotation=90,
            fontsize=5,
        )
    for axes, title in zip(panels[0], columns, strict=True):
        axes.set_title(title, fontsize=min(6.5, 110 * side_in / len(title)), pad=2)
    return drawing


def lesion_pictures(physics: Physics) -> list[Figure]:
    shown, rows = physics.having("lesions", physics.home), []
    for lesion in PICTURED if shown else ():
        pictures = np.array(
            [physics.measured[one].arrays["lesions"][on_anatomy.LESIONS.index(lesion)] for one in shown]
        )
        if np.isfinite(pictures).all():
            level_hu, name = np.median(pictures[0, 0]), printed(phantoms.size_and_contrast(*lesion))
            rows.append(
                (f"{name}\nas seen", pictures[:, 0], (level_hu - LESION_WINDOW_HU / 2, level_hu + LESION_WINDOW_HU / 2))
            )
            rows.append(("minus\nits twin", pictures[:, 1], (1.25 * lesion[1], -0.25 * lesion[1])))
    if not rows:
        return []
    caption = (
        f"The first lesion of three kinds that was put into the test slices at {physics.dose_label(physics.home)}, in "
        f"the middle of {on_anatomy.PICTURE_MM:g} mm. As seen, the window is {LESION_WINDOW_HU:g} HU wide. Beneath, "
        "the output for the same slice without the lesion is subtracted, in a window of 1.5 times its contrast."
    )
    return [
        Figure(
            "physics-lesions",
            caption,
            _grid([physics.title(one) for one in shown], rows),
            has_images=True,
        )
    ]


def radial_spectra(physics: Physics) -> Figure:
    shown, found = physics.at(physics.home), physics.record.match
    drawing, (absolute, shape, matched) = panels_of(3, 2.9)
    for one in shown:
        spectrum = Spectrum(physics.measured[one].arrays["nps"], found.scanner.pixel_mm)
        radial = ring_means(spectrum.values)
        absolute.plot(spectrum.frequencies, radial, **_look(physics, one, 6))
        shape.plot(spectrum.frequencies, radial / (radial.max() or 1), **_look(physics, one, 6))
    frequencies = np.linspace(0, 0.5 / found.scanner.pixel_mm, len(found.data_texture))
    matched.plot(
        frequencies, found.data_texture, "o", color="#D55E00", markersize=3, label=f"{found.source.capitalize()} slices"
    )
    matched.plot(frequencies, found.phantom_texture, color="#222222", label="Phantom")
    matched.legend()
    for axes, title in (
        (absolute, "NPS (HU²·mm²)"),
        (shape, "NPS over its peak"),
        (matched, "The match, as shares of one"),
    ):
        axes.set(title=title, xlabel="Cycles per mm", ylim=(0, None))
    _legend(drawing, physics, shown)
    caption = (
        f"Radial noise power spectra in water at {physics.dose_label(physics.home)}; the normal dose is dotted. A peak "
        "further left is a coarser, blotchier noise. Right: the unprocessed phantom's texture beside the data's."
    )
    return Figure("physics-nps", caption, drawing, tab="Radial")


def noise_pictures(physics: Physics) -> list[Figure]:
    shown, pixel_mm = physics.at(physics.home), physics.record.match.scanner.pixel_mm
    arrays, columns = [(physics.title(one), physics.measured[one].arrays) for one in shown], even_columns(len(shown), 7)
    planes = [(title, np.fft.fftshift(own["nps"]) / (own["nps"].max() or 1)) for title, own in arrays]
    reach_hu = 10 * round(0.3 * max(physics.get(one, "noise_sd", "phantom").value for one in shown) + 0.5)
    where, window_hu = physics.dose_label(physics.home), (-reach_hu, reach_hu)
    return [
        Figure(
            "physics-nps-2d",
            f"2-D noise power spectra at {where}, each over its own peak, to ±{0.5 / pixel_mm:.2f} cycles per mm.",
            mosaic(planes, (0, 1), columns, 0)[0],
            has_images=True,
            tab="2-D",
        ),
        Figure(
            "physics-water",
            f"One scan of the water disc at {where}, in the window {window_label(window_hu)}.",
            mosaic([(title, own["example"]) for title, own in arrays], window_hu, columns, 0)[0],
            has_images=True,
            tab="A scan",
        ),
    ]


def transfer_curves(physics: Physics) -> Figure:
    shown, nyquist = physics.at(physics.home, normal_dose=False), 0.5 / physics.record.match.scanner.pixel_mm
    drawing, panels = panels_of(len(phantoms.CONTRASTS_HU), 2.6, share_y=True)
    for place, (axes, hu) in enumerate(zip(panels, phantoms.CONTRASTS_HU, strict=True)):
        for one in shown:
            arrays, trusted = physics.measured[one].arrays, physics.get(one, "ttf_cnr", f"{hu} HU").value >= LEAST_CNR
            axes.plot(
                arrays["ttf_frequencies"],
                arrays["ttf"][place],
                **_look(physics, one, 10),
                linestyle="-" if trusted else "--",
            )
        axes.set(title=f"{hu} HU", xlabel="Cycles per mm", xlim=(0, 1.25 * nyquist), ylim=(0, 1.25))
        axes.xaxis.set_major_locator(MaxNLocator(3))
    panels[0].set_ylabel("TTF")
    _legend(drawing, physics, shown)
    caption = (
        f"Task transfer functions at {physics.dose_label(physics.home)}, by the contrast of the edge. A linear method "
        f"has the same curve in every panel; the input's is the scanner's own. Dashed: a CNR under {LEAST_CNR:g}."
    )
    return Figure("physics-ttf", caption, drawing)
