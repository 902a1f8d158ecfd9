"""The scorecard as a report's table, with the answer above it and a chart of the gains in its rows."""

import math
from dataclasses import replace

from matplotlib.ticker import MaxNLocator

from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.costs import duration
from ldct_bench.evaluation.measures import MEASURES
from ldct_bench.evaluation.scorecard import Reading, Row, Scorecard
from ldct_bench.evaluation.slice_measures import BIASES, SOFT_TISSUE_BIAS
from ldct_bench.store.records import INPUT

from ..layout.document import MISSING, Cell, estimate_cell, file_name, interval, is_leading_dose, number
from ..layout.opening import Axis, Opening, OpeningColumn, OpeningRow
from ..layout.style import block_label, tab_label
from ..prose.provenance import left_out, of_data
from .tables import name_cell


def _axis(card: Scorecard) -> Axis:
    """Span zero, every gain and every interval, with round ticks."""
    ends_db = [0.0, *(end for row in card.rows for end in row.gain_db if math.isfinite(end))]
    low_db, high_db = (min(ends_db), max(ends_db)) if any(ends_db) else (0.0, 1.0)
    margin_db = 0.03 * (high_db - low_db)
    ticks_db = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low_db, high_db)
    low_db, high_db = low_db - margin_db, high_db + margin_db
    return Axis(low_db, high_db, [round(float(tick), 9) + 0.0 for tick in ticks_db if low_db <= tick <= high_db])


def _reading_cell(reading: Reading) -> Cell:
    cell = estimate_cell(reading.estimate, MEASURES[reading.measure].pattern)
    return replace(cell, worrying=reading.is_worrying)


def _detail(reading: Reading) -> str:
    """Say what a cell has no room for: its interval and its limit, or why it is empty."""
    measure = MEASURES[reading.measure]
    if reading.why_missing:
        return f"Not measured: {reading.why_missing}."
    span = interval(reading.estimate, measure.pattern)
    sentences = [f"{measure.title}{f': 95% interval {span}' * bool(span)}."]
    return " ".join(sentences + [f"Marked, since it is {measure.worry}."] * reading.is_worrying)


def _name_cell(row: Row) -> Cell:
    """Give the name with its marks. Training budgets would crowd the rows, so the remarks have them."""
    marks = (*["control"] * row.method.card.control, *row.method.marks)
    return Cell(row.method.card.title, note=", ".join(marks), marks=marks)


def _budgets(card: Scorecard) -> list[str]:
    steps = {count for row in card.rows for count in row.method.steps}
    return [f"Networks were trained for {min(steps):,} to {max(steps):,} steps."] if len(steps) > 1 else []


def _opening_row(card: Scorecard, row: Row) -> OpeningRow:
    readings = [row.readings[column.measure] for column in card.columns]
    time = Cell(duration(row.seconds), row.seconds) if math.isfinite(row.seconds) else Cell(MISSING, math.nan)
    return OpeningRow(
        row.rank,
        row.standing,
        _name_cell(row),
        number(row.psnr_db, ".2f"),
        estimate_cell(row.gain_db, "+.2f") if row.method.key != INPUT else number(row.gain_db.value, ".2f"),
        [*(replace(_reading_cell(reading), note=reading.tissue) for reading in readings), time],
        [*map(_detail, readings), ""],
    )


def _flat_row(card: Scorecard, row: Row, shown: OpeningRow) -> list[Cell]:
    """Give the row for a spreadsheet or a plain table, where words and numbers stand in for the chart."""
    cells = [name_cell(card.summary, row.method.key), shown.psnr, shown.gain, Cell(row.standing)]
    for column in card.columns:
        reading = row.readings[column.measure]
        cells += [_reading_cell(reading), *([Cell(BIASES[reading.measure])] if column.measure in BIASES else [])]
    return [*cells, number(row.seconds, ".3f")]


def _flat_header(card: Scorecard) -> list[str]:
    header = ["Method", "PSNR (dB) ↑", "Gain (dB) ↑", "Against\nthe leader"]
    for column in card.columns:
        header += [f"{column.title} (HU)", "In"] if column.measure in BIASES else [column.title]
    return [*header, "s/slice"]


def opening(card: Scorecard, limits: str, suffix: str) -> Opening:
    """Lay out a scorecard. `suffix` ends the names of its data set's tables, to which its cells lead."""
    summary, block = card.summary, card.block
    measured = next(
        other
        for other in (summary.primary_block, *summary.blocks)
        if (other.part, other.dose) == (block.part, block.dose)
    )
    columns = [
        OpeningColumn(
            column.title,
            column.hint,
            file_name("hu-bias" if column.measure == SOFT_TISSUE_BIAS else "beyond-psnr", measured) + suffix,
        )
        for column in card.columns
    ]
    rows = [_opening_row(card, row) for row in card.rows]
    remarks = [f"Means over subjects, at {block_label(block)}.", *card.notes, *_budgets(card)]
    remarks += filter(None, [card.time_note])
    if any(column.measure in BIASES for column in card.columns):
        remarks.insert(1, "HU bias is that of soft tissue, unless another is named.")
    legend = [f"Gain is PSNR minus the input's; {card.interval_note}.", f"Limits: {limits}"]
    legend += filter(None, [card.test_note])
    legend += [f"! marks {card.worry_note}."] * bool(card.worry_note)
    is_tested = bool(block.comparisons(summary.baseline))
    return Opening(
        file_name("scorecard", block),
        " ".join([f"Scorecard at {card.where}.", *remarks, *legend]),
        _flat_header(card),
        [_flat_row(card, row, shown) for row, shown in zip(card.rows, rows, strict=True)],
        tab_label(summary, block),
        dose_label(block.dose),
        printed=is_leading_dose(summary, block),
        headline=card.headline,
        price=card.price,
        limits=limits,
        axis=_axis(card),
        shown_rows=rows,
        psnr_column=OpeningColumn("PSNR", "in dB", file_name("scores", block) + suffix),
        gain_column=OpeningColumn(
            "Gain over the input",
            "in dB: higher is nearer the normal-dose scan",
            file_name("differences-psnr" if is_tested else "scores", block) + suffix,
        ),
        columns=[*columns, OpeningColumn("Time", "per slice", "costs")],
        interval_note=card.interval_note,
        test_note=card.test_note,
        worry_note=card.worry_note,
        remarks=" ".join([*remarks, *left_out(summary.left_out.values()), *of_data(summary)]),
    )
