"""Helpers for the layers of a method's torch module."""

from ldct_bench.nn.tiling import crop_like, in_strips, is_traced, pad_to, tiled
from ldct_bench.nn.training import gradient_penalty, start_as_identity
from ldct_bench.nn.transfer import per_patch

__all__ = [
    "crop_like",
    "gradient_penalty",
    "in_strips",
    "is_traced",
    "pad_to",
    "per_patch",
    "start_as_identity",
    "tiled",
]
