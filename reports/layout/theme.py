"""The colours of figures in the page's dark theme. Scans are never recoloured."""

import colorsys
import re

import numpy as np
from matplotlib.colors import to_hex, to_rgb

DARK_PAPER, DARK_INK = "#15181e", "#e4e7ec"
"""As `--paper` and `--ink` of page.css."""
LEAST_LUMA, _LUMA_WEIGHTS = 0.42, (0.2126, 0.7152, 0.0722)


def on_dark(colour: str) -> str:
    """Return the colour for dark paper. Greys swap ink for paper, and a dark hue is made lighter."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*to_rgb(colour))
    if not saturation:
        red, green, blue = (
            ink + (paper - ink) * lightness for ink, paper in zip(to_rgb(DARK_INK), to_rgb(DARK_PAPER), strict=True)
        )
        return to_hex((red, green, blue))
    while (shown := np.array(colorsys.hls_to_rgb(hue, lightness, saturation))) @ _LUMA_WEIGHTS < LEAST_LUMA:
        lightness += 0.02
    return to_hex(tuple(shown))


def with_dark_style(svg: str) -> str:
    """Add a style that recolours the lines, areas and letters of matplotlib's SVG on a dark screen."""
    rules = (
        f'[style*="{paint}: {colour}"]{{{paint}:{on_dark(colour)}!important}}'
        for paint, colour in dict.fromkeys(re.findall(r"(fill|stroke): (#[0-9a-f]{6})", svg))
    )
    style = f'<style id="dark">@media screen and (prefers-color-scheme:dark){{{"".join(rules)}}}</style>'
    return svg.replace("</svg>", f"{style}</svg>")
