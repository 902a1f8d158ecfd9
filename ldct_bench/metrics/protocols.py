"""Named rules for clipping and peak. The window alone moves PSNR by up to 18 dB."""

from dataclasses import dataclass

import numpy as np

from ldct_bench.core.errors import unknown
from ldct_bench.core.scan import Image

_AIR_HU = -1000.0
_ABDOMEN_HU = (-160, 240)


@dataclass(frozen=True)
class Protocol:
    """Clips to `window_hu` and maps it to 0..255.

    Without a window nothing is clipped, and zero attenuation (−1000 HU) to the reference slice's maximum
    maps to 0..255: WavResNet's authors score attenuation images against that peak.
    """

    name: str
    window_hu: tuple[float, float] | None

    @property
    def description(self) -> str:
        if self.window_hu is None:
            return "unclipped, peak = the reference slice's maximum + 1000 HU"
        low, high = self.window_hu
        return f"clipped to [{low:g}, {high:g}] HU, peak {high - low:g} HU".replace("-", "−")

    @property
    def display_window_hu(self) -> tuple[float, float]:
        """What images are shown in: the abdomen's window where the protocol has none."""
        return self.window_hu or _ABDOMEN_HU

    def black_and_white_hu(self, reference_hu: Image) -> tuple[float, float]:
        return self.window_hu or (_AIR_HU, max(float(reference_hu.max()), _AIR_HU + 1))

    def clipped(self, hu: Image) -> Image:
        """Return a copy in float64, clipped to the window."""
        return np.clip(hu.astype(np.float64), *self.window_hu or (-np.inf, np.inf))

    def grey(self, hu: Image, reference_hu: Image) -> Image:
        """Return `hu` in float64 on the 0..255 scale, unrounded."""
        low, high = self.black_and_white_hu(reference_hu)
        grey = (hu.astype(np.float64) - low) * (255 / (high - low))
        return np.clip(grey, 0, 255) if self.window_hu else grey


PROTOCOLS = {
    entry.name: entry
    for entry in (
        Protocol("abdomen", _ABDOMEN_HU),
        Protocol("abdomen-50", (-150, 250)),  # ldct-benchmark's: a level of 50
        Protocol("lung", (-1350, 150)),
        Protocol("brain", (0, 80)),
        Protocol("wide", (-1000, 1000)),
        Protocol("full-range", (-1024, 3072)),
        Protocol("reference-peak", None),
    )
}


def protocol_named(name: str) -> Protocol:
    if name.lower() not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    return PROTOCOLS[name.lower()]
