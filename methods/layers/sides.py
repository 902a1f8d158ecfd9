"""A setting for the side of a kernel."""

from typing import Annotated

from pydantic import AfterValidator


def _odd(side_px: int) -> int:
    if side_px < 3 or side_px % 2 == 0:
        raise ValueError("must be odd and at least 3")
    return side_px


OddSide = Annotated[int, AfterValidator(_odd)]
"""A kernel's side, such that equal padding on both sides keeps the image's size."""
