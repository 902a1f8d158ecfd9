"""Batch norm at no cost in inference."""

from typing import Any

from torch import Tensor, nn


def _can_fold(conv: nn.Module, norm: nn.Module) -> bool:
    """Tell whether the norm has fixed statistics, and nothing watches what passes between the two."""
    if type(conv) is not nn.Conv2d or type(norm) is not nn.BatchNorm2d or norm.training:
        return False
    is_hooked = any(layer._forward_hooks or layer._forward_pre_hooks for layer in (conv, norm))
    return norm.affine and norm.track_running_stats and not is_hooked


def _folded(conv: Any, norm: Any, z: Tensor) -> Tensor:
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    offset = -norm.running_mean if conv.bias is None else conv.bias - norm.running_mean
    output: Tensor = conv._conv_forward(z, gain[:, None, None, None] * conv.weight, gain * offset + norm.bias)
    return output


class FoldingSequential(nn.Sequential):
    """Runs its layers in turn. In evaluation, a batch norm goes into the kernels of the convolution before it."""

    def forward(self, input: Tensor) -> Tensor:
        z, layers = input, list(self)
        while layers:
            layer = layers.pop(0)
            z = _folded(layer, layers.pop(0), z) if layers and _can_fold(layer, layers[0]) else layer(z)
        return z
