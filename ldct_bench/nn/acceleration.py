"""Runs any module's layers the fastest way, for the length of a `with` block. Its weights are left as they are."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

Precision: TypeAlias = Literal["float32", "bfloat16"]

WINOGRAD_WIDTH = 12
"""With fewer channels in or out, the transforms cost about what they save."""
LINEAR_WIDTH = 48
"""Narrower linear layers are as fast as they are written."""
BFLOAT16_WIDTH = 32
"""Narrower layers keep float32. They include those that take or give the image."""

_paths_taken: ContextVar[set[str]] = ContextVar("fast paths taken")


def _note(path: str) -> None:
    _paths_taken.get(set()).add(path)


def has_tf32(device: str) -> bool:
    return device.startswith("cuda") and torch.cuda.get_device_capability(device)[0] >= 8


def has_bfloat16(device: str) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.startswith("cpu"):
        return bool(torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())
    return has_tf32(device)  # both came with the same GPUs


def _width(layer: nn.Module) -> int:
    plain = type(layer) in (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
    return min(layer.get_parameter("weight").shape[:2]) if plain and "weight" in layer._parameters else 0


def has_wide_layers(module: nn.Module) -> bool:
    return any(_width(layer) >= BFLOAT16_WIDTH for layer in module.modules())


def _in_bfloat16(forward: Callable[..., Tensor], input: Tensor, *more: Any, **named: Any) -> Tensor:
    """Only the matrix multiplications are rounded. Residuals, norms and solves between the layers stay float32."""
    _note("bfloat16")
    with torch.autocast(input.device.type, torch.bfloat16, cache_enabled=False):
        return forward(input, *more, **named).to(input.dtype)


def _is_ordinary(z: Tensor) -> bool:
    """Whether code outside torch can work on it."""
    transformed = torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active()
    return z.is_cpu and z.dtype == torch.float32 and not (z.is_nested or transformed)


def convolve_fastest(z: Tensor, weight: Tensor, bias: Tensor | None, pad: int, dilation: int) -> Tensor:
    """`conv2d` with a stride of one."""
    if _is_ordinary(z) and z.ndim == 4 and weight.dtype == z.dtype and min(weight.shape[:2]) >= WINOGRAD_WIDTH:
        from ldct_bench.nn import winograd

        fits = pad <= dilation * (weight.shape[2] - 1) and (bias is None or bias.shape == weight.shape[:1])
        if fits and winograd.pays(z, weight, pad, dilation):
            _note("Winograd")
            output: Tensor = winograd.Convolution.apply(z, weight, bias, pad, dilation)
            # A module that keeps the default layout may count on it, with `.view`.
            return output if z.stride(1) == 1 or weight.stride(1) == 1 else output.contiguous()
    return functional.conv2d(z, weight, bias, 1, pad, dilation)


def _is_square(layer: nn.Module) -> bool:
    """A convolution that treats rows and columns alike, with a stride of one and zeros outside."""
    if not (isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and _width(layer)) or isinstance(layer.padding, str):
        return False
    alike = all(len(set(pair)) == 1 for pair in (layer.kernel_size, layer.padding, layer.dilation))
    plain = (layer.stride, layer.groups, layer.padding_mode, layer.output_padding) == ((1, 1), 1, "zeros", (0, 0))
    return alike and plain and layer.padding[0] <= layer.dilation[0] * (layer.kernel_size[0] - 1)


def as_convolution(layer: Any) -> tuple[Tensor, Tensor | None, int, int]:
    """Weight, bias, padding and dilation of the `conv2d` that equals a square layer, transposed or not."""
    pad, dilation = layer.padding[0], layer.dilation[0]
    if not layer.transposed:
        return layer.weight, layer.bias, pad, dilation
    return layer.weight.transpose(0, 1).flip(2, 3), layer.bias, dilation * (layer.kernel_size[0] - 1) - pad, dilation


def _layer_forward(layer: nn.Module, input: Tensor, *more: Any, **named: Any) -> Any:
    return (
        type(layer).forward(layer, input, *more, **named)
        if more or named
        else convolve_fastest(input, *as_convolution(layer))
    )


def _linear_forward(layer: Any, input: Tensor) -> Tensor:
    """As a 1×1 convolution, whose library is up to twice as fast as the BLAS with AVX-512. With AVX2 it is slower."""
    ordinary = input.is_cpu and input.dtype == torch.float32 and not input.is_nested
    if not ordinary or input.numel() < 256 * layer.in_features:
        return functional.linear(input, layer.weight, layer.bias)
    _note("linear as 1×1")
    pixels = input.reshape(1, -1, 1, input.shape[-1]).contiguous().permute(0, 3, 1, 2)
    mixed = functional.conv2d(pixels, layer.weight[..., None, None], layer.bias)
    return mixed.permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)


def _dropout_forward(layer: nn.Dropout, input: Tensor) -> Tensor:
    """NumPy draws 16 bits for each element six times as fast as torch draws a mask. torch's generator seeds it."""
    dropped = round(layer.p * 2**16)
    if not (layer.training and 0 < dropped < 2**16 and _is_ordinary(input)) or layer.inplace:
        return nn.Dropout.forward(layer, input)
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(input.numel() // 4 + 1).view(np.uint16)
    gains = (bits[: input.numel()] >= dropped) * np.float32(2**16 / (2**16 - dropped))
    return input * torch.from_numpy(gains).view(input.shape)


def _is_strided_mixture(layer: nn.Module) -> bool:
    return type(layer) is nn.Conv2d and layer.kernel_size == (1, 1) != layer.stride and layer.padding == (0, 0)


def _subsampled_forward(layer: Any, input: Tensor) -> Tensor:
    """With a stride, oneDNN's AVX2 gradient of a narrow 1×1 layer on channels-last images writes outside its memory."""
    down, across = layer.stride
    return functional.conv2d(input[..., ::down, ::across], layer.weight, layer.bias, groups=layer.groups)


def _folded(layer: nn.Module, norm: Any, z: Tensor) -> Tensor:
    if norm.training:  # switched since, by a method that normalises by each slice's own statistics
        return torch.as_tensor(norm(layer(z)))
    _note("folded norms")
    weight, bias, *geometry = as_convolution(layer)
    statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
    return convolve_fastest(z, *fuse_conv_bn_weights(weight, bias, *statistics), *geometry)


def _rounded(layer: nn.Module, forward: Callable[..., Any], precision: Precision) -> Callable[..., Any]:
    return partial(_in_bfloat16, forward) if precision == "bfloat16" and _width(layer) >= BFLOAT16_WIDTH else forward


def _sequence_forward(sequence: nn.Sequential, precision: Precision) -> Callable[[Any], Any]:
    """With each batch norm folded into the convolution before it."""
    steps: list[Any] = []
    for layer in sequence:
        fixed = type(layer) is nn.BatchNorm2d and layer.running_mean is not None and not layer.training
        if fixed and steps and isinstance(before := steps[-1], nn.Module) and _is_square(before):
            hooked = any(
                one._forward_hooks or one._forward_pre_hooks or "forward" in vars(one) for one in (before, layer)
            )
            steps[-1:] = [before, layer] if hooked else [_rounded(before, partial(_folded, before, layer), precision)]
        else:
            steps.append(layer)
    return lambda z: reduce(lambda given, step: step(given), steps, z)


def _faster(layer: nn.Module, precision: Precision, fold_norms: bool) -> Callable[..., Any] | None:
    if fold_norms and type(layer) is nn.Sequential:
        return _sequence_forward(layer, precision)
    if precision == "bfloat16" and _width(layer) >= BFLOAT16_WIDTH:
        return partial(_in_bfloat16, layer.forward)
    if type(layer) is nn.Dropout:
        return partial(_dropout_forward, layer)
    if _is_strided_mixture(layer) and _width(layer) < BFLOAT16_WIDTH:
        return partial(_subsampled_forward, layer)
    if type(layer) is nn.Linear and _width(layer) >= LINEAR_WIDTH and get_cpu_capability() == "AVX512":
        return partial(_linear_forward, layer)
    return partial(_layer_forward, layer) if _is_square(layer) and _width(layer) >= WINOGRAD_WIDTH else None


@contextmanager
def accelerated(modules: Iterable[nn.Module], precision: Precision, *, fold_norms: bool) -> Iterator[set[str]]:
    """Wide convolutions go by Winograd's algorithm, or wide layers in bfloat16.

    Args:
        fold_norms: For inference. Batch norms go into the convolutions before them.

    Yields:
        The names of the fast paths that have been taken within the block.
    """
    layers = {layer for module in modules for layer in module.modules() if "forward" not in vars(layer)}
    changed = {layer: forward for layer in layers if (forward := _faster(layer, precision, fold_norms))}
    for layer, forward in changed.items():
        vars(layer)["forward"] = forward
    outer_paths = _paths_taken.set(paths := set[str]())
    try:
        yield paths
    finally:
        _paths_taken.reset(outer_paths)
        for layer in changed:
            del vars(layer)["forward"]
