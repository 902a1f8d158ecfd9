"""What the methods share whose published recipe is ldct-benchmark's (Eulig et al., Med. Phys. 51(12), 2024)."""

from typing import Any

from ldct_bench import PLAIN_TRAINING

RECIPE_DEPARTURE = "The published recipe is ldct-benchmark's, but it keeps the weights of the best PSNR, not SSIM."


def peer_preset(rate: float, batch: int, patch_px: int, steps: int) -> dict[str, Any]:
    """Return a preset that trains by Adam at a constant rate, on standardised HU."""
    training = {"learning_rate": rate, "batch": batch, "patch_px": patch_px, "steps": steps}
    return {
        "scaling": {"offset_hu": 481.45419786099086 - 1024, "scale_hu": 502.18507379395044},
        "training": PLAIN_TRAINING | training | {"keep": "best", "validations": round(steps / 1000)},
    }
