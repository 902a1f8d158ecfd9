"""New values in a file's own type. Nothing wraps round, and NaN is never a pixel."""

import numpy as np


def quantised(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, rounded if `dtype` holds whole numbers; and which were clipped to the ends of its range."""
    if not np.isfinite(values).all():
        raise ValueError("NaN or infinity cannot be written as a pixel")
    if dtype.kind == "f":
        lowest, highest = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    else:
        values, lowest, highest = values.round(), float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
        highest = min(highest, float(np.nextafter(highest + 1, 0)))  # float64 rounds the largest int64 up
    return values.clip(lowest, highest).astype(dtype), (values < lowest) | (values > highest)
