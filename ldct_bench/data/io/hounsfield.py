"""Whether values can be HU. Files that state no scale, or a borrowed one, are judged by their histogram."""

import numpy as np

from ldct_bench.core.errors import UsageError

AS_HU = (1.0, 0.0)
"""The scale of values that are HU. A user who states it vouches for them."""


def judged_slices(count: int) -> slice:
    """Return which of a series' slices stand for all: about four, spread evenly."""
    return slice(count // 8, None, max(1, count // 4))


def _share(values: np.ndarray, low: float, high: float) -> float:
    return float(((values > low) & (values <= high)).mean())


def shows_air(values: np.ndarray) -> bool:
    """Tell whether, read as HU, a good part of the values is air."""
    return _share(values, -1100, -900) > 0.05 and not is_counts(values)


def is_grey(values: np.ndarray) -> bool:
    """Tell whether values run from 0 to 255, or a little beyond after resizing.

    The background piles up at zero, which noise would straddle.
    """
    background = _share(values, -3, 3)
    in_range = values.min() > -45 and values.max() < 300 and _share(values, 40, 300) > 0.05
    return bool(in_range and background > 0.15 and _share(values, -10, -3) < background / 4)


def is_counts(values: np.ndarray) -> bool:
    """Tell whether the values are raw counts, with air near zero.

    The body then reads as a mass of bone. A crop in HU has less of it, or fat around it.
    """
    seen = values[values > -1500]  # without padding
    if not seen.size or _share(seen, -1100, -700) > max(0.01, _share(seen, -400, 0)):  # a peak of air
        return False
    if _share(seen, -130, -70) > max(0.02, 1.5 * _share(seen, -70, -10)):
        return False
    dense = seen[seen > 300]
    offset = dense.size > 0.01 * seen.size and seen.min() > -300 and 850 < np.median(dense) < 1200  # tissue near 1000
    return bool(offset or _share(seen, 850, np.inf) > 0.15)


def is_under_a_borrowed_rescale(stored: np.ndarray, hu: np.ndarray, intercept: float) -> bool:
    """Tell whether a DICOM header's rescale does not belong to its pixels."""
    if (np.ptp(hu) < 345 and is_grey(stored)) or _share(hu, 10_000, np.inf) > 0.15 > _share(hu, -700, 300):
        return True
    if abs(intercept) < 500:  # with a scanner's intercept of −1024, a mass of bone is bone
        return is_counts(hu)
    air = stored[(stored > -1100) & (stored < -900)]  # the pixels are HU already; padding would have one value
    return bool(air.size and (air != np.median(air)).sum() > 0.03 * stored.size and intercept < 0)


def why_not_hu(values: np.ndarray) -> str | None:
    """Say why an array's values cannot be HU, if they cannot."""
    low, high = float(values.min()), float(values.max())
    normalised = max(-low, high) <= 30 or values.itemsize == 1
    if low >= 0 or high <= -1500 or normalised or is_grey(values) or is_counts(values):
        return f"its values run from {low:.4g} to {high:.4g}, while air is −1000 HU"
    return None


def wrapped_values(values: np.ndarray) -> np.ndarray:
    """Return the values that were negative before a cast to an unsigned type.

    They lie at the top of its range, with a gap below them that a scan stretched over that range would fill.
    """
    for end in (2**16, 2**32, 2**64):
        if values.min() >= 0 and 7 / 8 * end < float(values.max()) <= end:
            share_of_range = values.astype(np.float64) / end
            at_top = share_of_range > 7 / 8
            in_gap = (share_of_range > 1 / 8) & ~at_top & (share_of_range != 1 / 2)  # half is −32768, as padding
            if 100 * in_gap.sum() < at_top.sum():
                return np.asarray(values[at_top])
    return np.empty(0)


def cast_error(name: object, wrapped: np.ndarray) -> UsageError:
    return UsageError(
        f"{name} cannot be HU: its negative values were cast to an unsigned type, and wrapped round to about "
        f"{np.median(wrapped):.0f}. No scale undoes that: save it signed, or add 1024 and clip at 0 before the cast"
    )


def scale_to_hu(values: np.ndarray, stated: tuple[float, float] | None, name: object) -> tuple[float, float]:
    """Return the slope and intercept that make HU of an array's values: `stated`, unless they are HU already.

    Raises:
        UsageError: They are HU on neither scale, or might be on both. The message begins with `name`.
    """
    values = np.nan_to_num(values)
    if (wrapped := wrapped_values(values)).size:
        raise cast_error(name, wrapped)
    if stated == AS_HU:
        return AS_HU
    cause = why_not_hu(values)
    if stated is None:
        if cause:
            raise UsageError(
                f"{name} cannot be HU: {cause}. State its scale with --hu-scale SLOPE,INTERCEPT (hu_scale in Python "
                "or a config file), where HU = SLOPE · value + INTERCEPT; 1,0 says that it is HU after all"
            )
        return AS_HU
    scaled = values.astype(np.float64) * stated[0] + stated[1]
    if shows_air(values) and shows_air(scaled):
        raise UsageError(f"{name} is in HU already: drop --hu-scale, or bring all files to one scale")
    beyond_any_scan = _share(scaled, 10_000, np.inf) > 0.15
    if shows_air(values) or (beyond_any_scan and not cause):
        return AS_HU
    if beyond_any_scan or (0 < np.ptp(scaled) <= 2 and stated[0] <= 1):
        raise UsageError(
            f"{name} cannot be HU: under --hu-scale {stated[0]:g},{stated[1]:g} its values run from "
            f"{scaled.min():.6g} to {scaled.max():.6g}. Check the scale, which serves all files that are not HU"
        )
    return stated
