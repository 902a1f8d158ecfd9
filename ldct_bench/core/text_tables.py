"""Tables as plain text."""

import math
from collections.abc import Iterable, Sequence


def aligned(header: Sequence[str], rows: Iterable[Iterable[object]], text_columns: int = 1) -> str:
    """Lay out columns that are never cut or wrapped, so that no digit is lost in a narrow terminal or a log.

    Args:
        text_columns: How many of the first columns are aligned left. The others hold numbers.
    """
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, column: int) -> str:
        return cell.ljust(widths[column]) if column < text_columns else cell.rjust(widths[column])

    return "\n".join("  ".join(map(padded, line, range(len(line)))).rstrip() for line in lines)


def number(value: float | None, decimals: int) -> str:
    """Write a number, or a dash if it is missing."""
    return "-" if value is None or math.isnan(value) else f"{value:.{decimals}f}"
