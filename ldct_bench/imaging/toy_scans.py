"""Small scans that need no data: an ordinary one, and those that are possible but hard on a denoiser."""

import numpy as np
from scipy import ndimage

from ldct_bench.core.scan import PADDING_HU, Scan


def phantom(seed: int, shape: tuple[int, int, int]) -> tuple[Scan, Scan]:
    """Return low and full dose of a soft-tissue body in air, with a bone."""
    rng = np.random.default_rng(seed)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape[1:]), indexing="ij")
    clean = np.select([np.hypot(x - 0.3, y) < 0.15, np.hypot(x, y) < 0.8], [800.0, 50.0], -1000.0)
    full = clean + rng.normal(0, 8, shape)
    positions = tuple(2.0 * number for number in range(shape[0]))
    return Scan(full + rng.normal(0, 15, shape), (0.8, 0.8), positions, 0.25), Scan(full, (0.8, 0.8), positions, 1.0)


def hard_scans(side_px: int = 64) -> dict[str, Scan]:
    """Return scans by what each holds. All lie within a scanner's range of −1024 to 3071 HU."""
    body, rng = phantom(3, (1, side_px, side_px))[0].hu[0], np.random.default_rng(4)
    y, x = np.meshgrid(*[np.linspace(-1, 1, side_px)] * 2, indexing="ij")
    discs = (np.hypot(x + 0.3, y) < 0.25) | (np.hypot(x, y - 0.75) < 0.12)  # the second touches the air
    ringing = body + 2 * (body - ndimage.gaussian_filter(body, 1.0))
    slices = {
        "dense bone": np.where(discs, body + 2050, body),
        "metal": np.where(discs, 3071, body),
        "a sharp kernel": ringing + rng.normal(0, 60, body.shape),
        "a slice of air": rng.normal(-1000, 10, body.shape),
        "a slice of padding": np.full(body.shape, PADDING_HU),
    }
    return {name: Scan(hu.clip(PADDING_HU, 3071), (0.8, 0.8), (0.0,), 0.25) for name, hu in slices.items()}
