"""The figures of the section on lesions and physics."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ldct_bench.core.scan import Image
from ldct_bench.imaging import phantoms
from ldct_bench.imaging.nps import Spectrum, ring_means
from ldct_bench.imaging.ttf import LEAST_CNR
from ldct_bench.task_quality import on_anatomy

from ..images.pictures import even_columns, mosaic, window_label
from ..layout.document import Figure
from ..layout.style import WIDTH_IN
from ..scores.charts import dots, legend_below, log_x, method_rows, panels_of
from .measurements import MeasuredMethod, Physics, printed
from .simulated import SimulatedPhysics
from .tables import OBSERVERS, observer_in_words

PICTURED = ((10.0, -20.0), (6.0, -40.0), (3.0, -40.0))
LESION_WINDOW_HU = 150.0
MOST_CURVES = 6


def _line_style(physics: Physics, method: MeasuredMethod, fraction: float, every: int = 1) -> dict[str, Any]:
    if method.fraction != fraction:  # the normal dose
        return {"color": "#222222", "linestyle": ":"}
    colour, marker = physics.colours[method.key], physics.markers[method.key]
    first = physics.keys.index(method.key) % every  # each method's marks fall between the others'
    return {"color": colour, "marker": marker, "markevery": (first, every), "markersize": 3}


def add_legend(drawing: Drawing, physics: Physics, shown: Sequence[MeasuredMethod]) -> None:
    keys = dict.fromkeys(method.key for method in shown)
    legend_below(drawing, [(physics.titles[key], physics.colours[key], physics.markers[key]) for key in keys])


def _by_method(
    physics: Physics, fraction: float, measure: str, panels: Mapping[str, str], label: str, *, percent: bool = False
) -> Drawing | None:
    """Draw a row per method and a panel per condition, with a line at the input. `panels` are titles by condition."""
    shown = [
        method
        for method in physics.at(fraction)
        if any(math.isfinite(physics.get(method, measure, name).value) for name in panels)
    ]
    if all(method.fraction != fraction for method in shown):
        return None
    drawing, all_axes = method_rows([physics.title(method, fraction) for method in shown], len(panels))
    for axes, (condition, title) in zip(all_axes, panels.items(), strict=True):
        dots(
            axes,
            [physics.get(method, measure, condition) for method in shown],
            [_line_style(physics, method, fraction)["color"] for method in shown],
        )
        if math.isfinite(
            input_value := physics.get(MeasuredMethod(physics.baseline, fraction), measure, condition).value
        ):
            axes.axvline(input_value, color="#222222", linewidth=0.6, linestyle="--")
        axes.set(title=title, xlabel=label)
        if percent:
            axes.set_xlim(left=min(0, axes.get_xlim()[0]))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
    return drawing


def _figure(
    name: str, what: str, physics: Physics, fraction: float, drawing: Drawing | None, tab: str = ""
) -> list[Figure]:
    caption = f"{what}, at {physics.dose_label(fraction)}. "
    caption += f"The dashed line is {physics.parts.unprocessed}, and any bar a 95% interval."
    return [Figure(name, caption, drawing, tab=tab)] if drawing else []


_LESIONS = {phantoms.size_and_contrast(mm, -20.0): f"Lesion of {mm:g} mm" for mm in on_anatomy.DIAMETERS_MM}


def contrast_kept(physics: Physics, fraction: float) -> list[Figure]:
    drawing = _by_method(physics, fraction, "contrast_recovery", _LESIONS, "Contrast kept ↑", percent=True)
    return _figure(
        "physics-recovery", "What is left of a lesion 20 HU darker than its tissue", physics, fraction, drawing
    )


def false_lesions(physics: Physics, fraction: float) -> list[Figure]:
    drawing = _by_method(
        physics, fraction, "false_positive_rate", _LESIONS, "Healthy places that look like it ↓", percent=True
    )
    return _figure("physics-false", "Lesion-free places that resemble a lesion of −20 HU", physics, fraction, drawing)


def detection(physics: Physics, fraction: float, observer: str) -> list[Figure]:
    panels = {name: f"Disc of {printed(name)}" for name in physics.parts.tasks[observer]}
    drawing = _by_method(physics, fraction, f"{observer}_dprime", panels, "Ease of finding, d′ ↑")
    what = f"How easily each faint disc is found by the {observer_in_words(observer)}"
    return _figure(f"physics-{observer}", what, physics, fraction, drawing, OBSERVERS[observer])


def edge_sharpness(physics: Physics, fraction: float) -> list[Figure]:
    panels = {edge: f"Edge of {printed(edge)}" for edge in physics.parts.charted_edges}
    drawing = _by_method(physics, fraction, "ttf_f50", panels, "Sharpness, f50 (cycles per mm) ↑")
    what = "The finest detail that keeps half its contrast"
    return _figure("physics-sharpness", what, physics, fraction, drawing, "Sharpness")


def hu_shifts(physics: Physics, fraction: float) -> list[Figure]:
    panels = {name: physics.parts.materials[name].replace("\n", ", ") for name in physics.parts.charted_materials}
    drawing = _by_method(physics, fraction, "hu_bias", panels, "Shift (HU)")
    return _figure("physics-hu", "How far each method moves the CT numbers", physics, fraction, drawing)


def draw_dose_curves(axes: Axes, physics: Physics, observer: str, task: str, full_dose: float, spread: float) -> None:
    """Draw each method's d′ against dose. Their marks are set apart by up to the factor `spread`, to hide no bar."""
    for place, key in enumerate(physics.keys):
        at_doses = [method for method in physics.measured if method.key == key]
        doses = np.array([full_dose * method.fraction for method in at_doses])
        value, low, high = np.reshape(
            [physics.get(method, f"{observer}_dprime", task) for method in at_doses], (-1, 3)
        ).T
        doses, value, low, high = (column[np.isfinite(value)] for column in (doses, value, low, high))
        style = _line_style(physics, MeasuredMethod(key, 0), 0)
        if key == physics.baseline and len(doses) > 1:
            axes.fill_between(doses, low, high, color="#dddddd", linewidth=0)
        else:
            doses *= spread ** (place / len(physics.keys) - 0.5)
            axes.vlines(doses, low, high, color=style["color"], linewidth=0.5)
        axes.plot(doses, value, **style)
    log_x(axes)


def detection_against_dose(physics: SimulatedPhysics, observer: str) -> list[Figure]:
    shown = [method for method, measurement in physics.measured.items() if f"{observer}_dprime" in measurement.arrays]
    if not shown or len(physics.fractions) < 2 or physics.record.stated_dose(physics.primary_fraction) is None:
        return []
    drawing, panels = panels_of(3, 4.9, rows=2)
    panels.pop().remove()
    for axes, name in zip(panels, phantoms.INSERT_NAMES, strict=True):
        draw_dose_curves(axes, physics, observer, name, 100, 1.45)
        ticks = [tick for tick in (1, 2.5, 5, 10, 25, 50, 100) if tick >= axes.get_xlim()[0]]
        axes.set(
            title="Mean of the four" if name == phantoms.ALL_INSERTS else printed(name), xlabel="Dose (%)", xticks=ticks
        )
    for axes in panels[::3]:
        axes.set_ylabel("d′ ↑")
    add_legend(drawing, physics, shown)
    caption = (
        f"How easily the faint discs are found at each dose by the {observer_in_words(observer)}, with 95% intervals. "
        "Marks are set a little apart along the "
        "dose axis. The input's curve ends at the normal dose. All methods see the same scans, so their "
        "differences are surer than the bars."
    )
    return [Figure(f"physics-{observer}-by-dose", caption, drawing, tab=OBSERVERS[observer])]


def _grid(columns: Sequence[str], rows: Sequence[tuple[str, Image, tuple[float, float]]]) -> Drawing:
    """Draw a row of small pictures per (label, images, window)."""
    side_in = (WIDTH_IN - 0.3) / max(len(columns), 7)
    drawing = Drawing((WIDTH_IN, 0.2 + side_in * len(rows)))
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
        axes.set_title(title, fontsize=min(6.5, 110 * side_in / len(title)), pad=2, y=1)
    return drawing


def lesion_pictures(physics: Physics, fraction: float) -> list[Figure]:
    shown, rows = physics.having("lesions", fraction), []
    for lesion in PICTURED if shown else ():
        pictures = np.array(
            [physics.measured[method].arrays["lesions"][on_anatomy.LESIONS.index(lesion)] for method in shown]
        )
        if np.isfinite(pictures).all():
            level_hu, name = np.median(pictures[0, 0]), printed(phantoms.size_and_contrast(*lesion))
            rows.append(
                (
                    f"{name}\nin the image",
                    pictures[:, 0],
                    (level_hu - LESION_WINDOW_HU / 2, level_hu + LESION_WINDOW_HU / 2),
                )
            )
            rows.append(("The lesion\nalone", pictures[:, 1], (1.25 * lesion[1], -0.25 * lesion[1])))
    if not rows:
        return []
    caption = (
        f"The first lesion of three kinds that was put into the test slices at {physics.dose_label(fraction)}, in "
        f"the middle of {on_anatomy.PICTURE_MM:g} mm. The window is {LESION_WINDOW_HU:g} HU wide. For the "
        "lesion alone, "
        "the output for the same slice without the lesion is subtracted, in a window of 1.5 times its contrast."
    )
    return [
        Figure(
            "physics-lesions",
            caption,
            _grid([physics.title(method, fraction) for method in shown], rows),
            has_images=True,
        )
    ]


def radial_spectra(physics: Physics, fraction: float) -> list[Figure]:
    if not (shown := physics.having("nps", fraction)):
        return []
    drawing, (absolute, shape) = panels_of(2, 3.1)
    for method in shown:
        spectrum = Spectrum(physics.measured[method].arrays["nps"], physics.pixel_mm(method))
        radial, style = ring_means(spectrum.values), _line_style(physics, method, fraction, max(6, len(physics.keys)))
        absolute.plot(spectrum.frequencies, radial, **style)
        shape.plot(spectrum.frequencies, radial / (radial.max() or 1), **style)
    for axes, title in ((absolute, "Noise power (HU²·mm²)"), (shape, "The same, each over its own peak")):
        axes.set(title=title, xlabel="Coarse to fine (cycles per mm)", ylim=(0, None))
    add_legend(drawing, physics, shown)
    dotted = f"; {physics.dose_label(1)} is dotted" * (shown[0].fraction != fraction)
    caption = (
        f"Noise power spectra in {physics.parts.medium} at {physics.dose_label(fraction)}{dotted}. A peak "
        "further left is a coarser, blotchier noise."
    )
    return [Figure("physics-nps", caption, drawing, tab="Spectra")]


def match(physics: SimulatedPhysics) -> Figure:
    noise_match, (drawing, (axes,)) = physics.record.match, panels_of(1, 1.9)
    frequencies = np.linspace(0, 0.5 / noise_match.scanner.pixel_mm, len(noise_match.data_texture))
    axes.plot(
        frequencies,
        noise_match.data_texture,
        "o",
        color="#D55E00",
        markersize=3,
        label=f"{noise_match.source.capitalize()} slices",
    )
    axes.plot(frequencies, noise_match.phantom_texture, color="#222222", label="Phantom")
    axes.set(xlabel="Coarse to fine (cycles per mm)", ylabel="Share of the noise power", ylim=(0, None))
    axes.legend()
    return Figure("physics-match", "The grain of the phantom's noise beside the data's, before any method.", drawing)


def noise_pictures(physics: Physics, fraction: float) -> list[Figure]:
    if not (shown := physics.having("nps", fraction)):
        return []
    limits = " or ".join(dict.fromkeys(f"±{0.5 / physics.pixel_mm(method):.2f}" for method in shown))
    arrays, columns = (
        [(physics.title(method, fraction), physics.measured[method].arrays) for method in shown],
        even_columns(len(shown), 7),
    )
    planes = [(title, np.fft.fftshift(by_name["nps"]) / (by_name["nps"].max() or 1)) for title, by_name in arrays]
    reach_hu = 10 * round(0.3 * max(physics.get(method, "noise_sd", "phantom").value for method in shown) + 0.5)
    where, window_hu = physics.dose_label(fraction), (-reach_hu, reach_hu)
    spectra = [
        Figure(
            "physics-nps-2d",
            f"2-D noise power spectra at {where}, each over its own peak, to {limits} cycles per mm.",
            mosaic(planes, (0, 1), columns, 0)[0],
            has_images=True,
            tab="Spectra in 2-D",
        )
    ]
    if not physics.having("example", fraction):
        return spectra
    return [
        *spectra,
        Figure(
            "physics-water",
            f"One scan at {where}, in the window {window_label(window_hu)} around {physics.parts.medium}.",
            mosaic([(title, by_name["example"]) for title, by_name in arrays], window_hu, columns, 0)[0],
            has_images=True,
            tab="What it looks like",
        ),
    ]


def transfer_curves(physics: Physics, fraction: float) -> list[Figure]:
    at_dose = physics.at(fraction, normal_dose=False)
    curves = {
        edge: {method: transfer for method in at_dose if (transfer := physics.transfer(method, edge)) is not None}
        for edge in physics.parts.edges
    }
    if not (curves := dict([item for item in curves.items() if item[1]][:MOST_CURVES])):
        return []
    shown = [method for method in at_dose if any(method in by_method for by_method in curves.values())]
    drawing, panels = panels_of(len(curves), 2.6, share_y=True)
    nyquist = max(0.5 / physics.pixel_mm(method) for method in shown)
    for axes, (edge, by_method) in zip(panels, curves.items(), strict=True):
        for method, transfer in by_method.items():
            axes.plot(
                physics.measured[method].arrays["ttf_frequencies"],
                transfer,
                **_line_style(physics, method, fraction, max(10, 2 * len(shown))),
                linestyle="-" if physics.get(method, "ttf_cnr", edge).value >= LEAST_CNR else "--",
            )
        axes.set(title=f"Edge of {printed(edge)}", xlabel="Cycles per mm", xlim=(0, 1.25 * nyquist), ylim=(0, 1.25))
        axes.xaxis.set_major_locator(MaxNLocator(3))
    panels[0].set_ylabel("Contrast kept")
    add_legend(drawing, physics, shown)
    caption = (
        "How much contrast ever finer detail keeps (the task transfer function), at "
        f"{physics.dose_label(fraction)}. A linear method "
        f"has the same curve in every panel; {physics.parts.unprocessed}'s is the scanner's own. "
        f"Dashed: a CNR under {LEAST_CNR:g}."
    )
    return [Figure("physics-ttf", caption, drawing, tab="The whole curves")]
