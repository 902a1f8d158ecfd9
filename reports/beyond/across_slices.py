"""Coronal and sagittal views, through the longest stretch of consecutive test slices."""

import numpy as np

from ldct_bench.core.scan import Image
from ldct_bench.core.threads import in_threads
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Summary
from ldct_bench.imaging.body import body_box
from ldct_bench.metrics.protocols import protocol_named

from ..images.pictures import even_columns, footnote, mosaic, titled, window_label
from ..layout.document import Figure

LEAST_SLICES, MOST_SLICES = 5, 80
"""Every method's output of each slice is read, so their number is bounded."""


def _stretch(summary: Summary) -> list[int]:
    """Return the middle pairs of the longest run of consecutive test slices in the primary block."""
    block, stretches = summary.primary_block, list[list[int]]()
    for number in sorted(summary.pair_numbers[place, block.dose] for place in block.by_input_psnr()):
        if not (stretches and stretches[-1][-1] == number - 1 and summary.tested[number].follows):
            stretches.append([])
        stretches[-1].append(number)
    longest = max(stretches, key=len)
    return longest[max(0, (len(longest) - MOST_SLICES) // 2) :][:MOST_SLICES]


def _with_square_pixels(lines_hu: Image, rows_per_slice: float) -> Image:
    """Repeat or drop whole lines, since interpolation would hide a flicker. The last slice comes to the top."""
    rows = max(1, round(len(lines_hu) * rows_per_slice))
    return np.asarray(lines_hu[((np.arange(rows) + 0.5) * len(lines_hu) / rows).astype(int)[::-1]])


def views(summary: Summary) -> list[Figure]:
    """Draw both views through the middle of the body, or none if too few slices are consecutive."""
    if not summary.results.has_pixels or len(numbers := _stretch(summary)) < LEAST_SLICES:
        return []
    results, first, last = summary.results, summary.tested[numbers[0]], summary.tested[numbers[-1]]
    rows, columns = body_box(results.reference_hu(numbers[len(numbers) // 2]))
    row, column = (rows.start + rows.stop) // 2, (columns.start + columns.stop) // 2

    def lines_of(key: str | None) -> tuple[Image, Image]:
        """Read a method's slices, or the reference's, and keep one row and one column of each."""
        slices_hu = (
            results.output_hu(summary.first_job(key, n), n) if key else results.reference_hu(n) for n in numbers
        )
        across, down = zip(*((hu[row, columns].copy(), hu[rows, column].copy()) for hu in slices_hu), strict=True)
        return np.stack(across), np.stack(down)

    reference, *outputs = in_threads(lines_of, [None, *summary.methods])
    step_mm = abs((last.position_mm or 0) - (first.position_mm or 0)) / (len(numbers) - 1)
    is_to_scale = bool(step_mm and first.spacing_mm)
    window_hu, figures = protocol_named(summary.primary_block.protocol).display_window_hu, []
    for axis, (view, where) in enumerate((("Coronal", f"row {row}"), ("Sagittal", f"column {column}"))):
        scale = step_mm / first.usual_spacing_mm[1 - axis] if is_to_scale else 2
        images = [
            ("Reference", reference[axis]),
            *titled(summary, {key: lines[axis] for key, lines in zip(summary.methods, outputs, strict=True)}),
        ]
        panels = [(title, _with_square_pixels(lines_hu, scale)) for title, lines_hu in images]
        drawing, _ = mosaic(panels, window_hu, even_columns(len(panels), 3), lines=0)
        caption = (
            f"{view} view at {where}, through slices {first.slice} to {last.slice} of {first.subject}, "
            f"{dose_label(first.dose)}. Horizontal bands that the reference lacks are flicker. The last slice is at "
            f"the top{'' if is_to_scale else ', and the height is not to scale'}. Window {window_label(window_hu)}."
        )
        figures.append(Figure(view.lower(), caption + footnote(summary), drawing, has_images=True, tab=view))
    return figures
