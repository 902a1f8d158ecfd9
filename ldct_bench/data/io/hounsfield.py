"""Whether values can be HU. Files that state no scale, or a borrowed one, are judged by their histogram."""

import numpy as np


def _share(values: np.ndarray, low: float, high: float) -> float:
    return float(((values > low) & (values <= high)).mean())


def shows_air(values: np.ndarray) -> bool:
    """Whether, read as HU, a good part of the values is air."""
    return _share(values, -1100, -900) > 0.05 and not is_counts(values)


def is_grey(values: np.ndarray) -> bool:
    """0 to 255, or a little beyond after resizing. The background piles up at zero, which noise would straddle."""
    background = _share(values, -3, 3)
    in_range = values.min() > -45 and values.max() < 300 and _share(values, 40, 300) > 0.05
    return bool(in_range and background > 0.15 and _share(values, -10, -3) < background / 4)


def is_counts(values: np.ndarray) -> bool:
    """Air lies near zero, so the body reads as a mass of bone. A crop in HU has less of it, or fat around it."""
    seen = values[values > -1500]  # without padding
    if not seen.size or _share(seen, -1100, -700) > max(0.01, _share(seen, -400, 0)):  # a peak of air
        return False
    if _share(seen, -130, -70) > max(0.02, 1.5 * _share(seen, -70, -10)):
        return False
    dense = seen[seen > 300]
    offset = dense.size > 0.01 * seen.size and seen.min() > -300 and 850 < np.median(dense) < 1200  # tissue near 1000
    return bool(offset or _share(seen, 850, np.inf) > 0.15)


def is_under_a_borrowed_rescale(stored: np.ndarray, hu: np.ndarray, intercept: float) -> bool:
    """For DICOM: whether the header's rescale does not belong to its pixels."""
    if (np.ptp(hu) < 345 and is_grey(stored)) or _share(hu, 10_000, np.inf) > 0.15 > _share(hu, -700, 300):
        return True
    if abs(intercept) < 500:  # with a scanner's intercept of −1024, a mass of bone is bone
        return is_counts(hu)
    air = stored[(stored > -1100) & (stored < -900)]  # the pixels are HU already; padding would have one value
    return bool(air.size and (air != np.median(air)).sum() > 0.03 * stored.size and intercept < 0)


def why_not_hu(values: np.ndarray) -> str | None:
    """Why an array's values cannot be HU, if they cannot."""
    low, high = float(values.min()), float(values.max())
    normalised = max(-low, high) <= 30 or values.itemsize == 1
    if low >= 0 or high <= -1500 or normalised or is_grey(values) or is_counts(values):
        return f"its values run from {low:.4g} to {high:.4g}, while air is −1000 HU"
    return None
