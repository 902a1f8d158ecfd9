"""Faster ways to compute torch's functions, for the length of a `with` block. No module is touched."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import _engine_run_backward
from torch.backends import mkldnn
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Precision: TypeAlias = Literal["float32", "bfloat16"]

WINOGRAD_WIDTH = 12
"""With fewer channels in or out, the transforms cost about what they save."""
ONE_OUTPUT_WIDTH = 12
"""With fewer channels in, a layer that has one output is as fast as it is written."""
MIXTURE_WIDTH = 12
"""Narrower linear and 1×1 layers are as fast as they are written."""
ONEDNN_ELEMENTS = 20_480
"""torch gives oneDNN no single image of this size or less."""
BFLOAT16_WIDTH = 32
"""Narrower layers keep float32. They include those that take or give the image."""


def has_tf32(device: str) -> bool:
    return device.startswith("cuda") and torch.cuda.get_device_capability(device)[0] >= 8


def has_bfloat16(device: str) -> bool:
    """Tell whether the hardware has it. Emulated, it is slower than float32."""
    if device.startswith("cpu"):
        return bool(mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())
    return has_tf32(device)  # both came with the same GPUs


def _width(weight: Tensor) -> int:
    return min(weight.shape[:2]) if weight.ndim > 1 else 0


def has_wide_layers(module: nn.Module) -> bool:
    layers = (layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear))
    return any(_width(layer.weight) >= BFLOAT16_WIDTH for layer in layers)


def _is_ordinary(images: Tensor) -> bool:
    """Tell whether code outside torch can work on it."""
    transformed = torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active()
    return images.is_cpu and images.dtype == torch.float32 and not (images.is_nested or transformed)


def _suits_onednn(images: Tensor, weight: Tensor) -> bool:
    """Tell whether oneDNN mixes these channels faster than the BLAS, as it does up to twice with AVX-512."""
    if _width(weight) < MIXTURE_WIDTH or images.numel() <= max(ONEDNN_ELEMENTS, 255 * weight.shape[1]):
        return False
    return bool(get_cpu_capability() == "AVX512" and mkldnn.is_available() and mkldnn.enabled)


def _is_per_output(bias: Tensor | None, weight: Tensor) -> bool:
    return bias is None or bias.shape == weight.shape[:1]


def _on_both_axes(value: Any) -> int | None:
    """Return a stride, padding or dilation as one number, if it treats rows and columns alike."""
    numbers = set(value) if isinstance(value, tuple | list) else {value}
    return numbers.pop() if len(numbers) == 1 and not isinstance(value, str) else None


class _FastPaths(TorchFunctionMode):
    """Each path takes the arguments of torch's function, and returns None where that should run instead."""

    def __init__(self, precision: Precision, taken: set[str]) -> None:
        self._precision, self._taken = precision, taken
        self._paths: dict[Callable[..., Any], Callable[..., Tensor | None]] = {
            functional.conv2d: self._conv2d,
            functional.conv_transpose2d: self._conv_transpose2d,
            functional.linear: self._linear,
            functional.dropout: self._dropout,
        }

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        named = named or {}
        if function in self._paths and not torch.compiler.is_compiling():
            if self._precision == "bfloat16" and function is not functional.dropout:
                images, weight = (*arguments, *(named[name] for name in ("input", "weight") if name in named))[:2]
                if _width(weight) >= BFLOAT16_WIDTH and images.dtype == torch.float32:
                    self._taken.add("bfloat16")
                    with torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False):
                        return function(*arguments, **named).float()
            if (output := self._paths[function](*arguments, **named)) is not None:
                return output
        return function(*arguments, **named)

    def _conv2d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        pad, spread, is_strided = _on_both_axes(padding), _on_both_axes(dilation), _on_both_axes(stride) != 1
        if is_strided and pad == 0 and weight.shape[2:] == (1, 1) and _width(weight) < BFLOAT16_WIDTH:
            # With a stride, oneDNN's AVX2 gradient of such a layer on channels-last images writes outside its memory.
            down, across = np.broadcast_to(stride, 2).tolist()
            return functional.conv2d(input[..., ::down, ::across], weight, bias, groups=groups)
        if is_strided or groups != 1 or pad is None or not spread:
            return None
        if not (_is_ordinary(input) and _is_ordinary(weight) and input.ndim == weight.ndim == 4):
            return None
        if not _is_per_output(bias, weight):
            return None
        if weight.shape[2:] == (1, 1):
            pays = pad == 0 and input.stride(1) == 1 and _suits_onednn(input, weight)
            return self._mixture(input, weight, bias) if pays else None
        if len(weight) == spread == 1:
            return self._to_one_channel(input, weight, bias, pad)
        if _width(weight) < WINOGRAD_WIDTH:
            return None
        from ldct_bench.nn import winograd

        if not (0 <= pad <= spread * (weight.shape[2] - 1) and winograd.pays(input, weight, pad, spread)):
            return None
        self._taken.add("Winograd")
        output: Tensor = winograd.Convolution.apply(input, weight, bias, pad, spread)
        # A module that keeps the default layout may count on it, with `.view`.
        return output if input.stride(1) == 1 or weight.stride(1) == 1 else output.contiguous()

    def _mixture(self, images: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Take a 1×1 layer by oneDNN. On one thread torch would choose the BLAS, unless the layer is dilated."""
        self._taken.add("oneDNN 1×1")
        return functional.conv2d(images, weight, bias, dilation=(2, 1))

    def _to_one_channel(self, images: Tensor, weight: Tensor, bias: Tensor | None, pad: int) -> Tensor | None:
        """Mix the channels for each tap, and add the shifted mixtures. The direct sum uses one lane of each vector."""
        _, inputs, taps, across = weight.shape
        if inputs < ONE_OUTPUT_WIDTH or taps != across or not 0 <= pad < taps <= min(images.shape[2:]) // 4:
            return None
        self._taken.add("tap by tap")
        mixtures = weight.flip(2, 3).flatten(2).mT.expand(len(images), -1, -1).bmm(images.flatten(2))
        size = tuple(side + 2 * pad - taps + 1 for side in images.shape[2:])
        output = functional.fold(mixtures, size, taps, padding=taps - 1 - pad)
        return output if bias is None else output + bias

    def _conv_transpose2d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Tensor | None:
        """Run a transposed convolution as a convolution by the mirrored kernels, which it equals at a stride of one."""
        pad, spread = _on_both_axes(padding), _on_both_axes(dilation)
        is_plain = (_on_both_axes(stride), _on_both_axes(output_padding), groups) == (1, 0, 1)
        if not (is_plain and spread and _is_ordinary(input)) or pad is None:
            return None
        if _width(weight) < WINOGRAD_WIDTH and weight.shape[1] != 1:
            return None
        rest = spread * (weight.shape[2] - 1) - pad
        if rest < 0 or weight.shape[2] != weight.shape[3]:
            return None
        mirrored = (input, weight.transpose(0, 1).flip(2, 3), bias, 1, rest, spread)
        output = self._conv2d(*mirrored)
        return functional.conv2d(*mirrored) if output is None else output

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        """Take it as a 1×1 convolution."""
        if not (_is_ordinary(input) and _suits_onednn(input, weight) and _is_per_output(bias, weight)):
            return None
        pixels = input.reshape(1, 1, -1, input.shape[-1]).contiguous().permute(0, 3, 1, 2)
        mixed = self._mixture(pixels, weight[..., None, None], bias)
        return mixed.permute(0, 2, 3, 1).contiguous().view(*input.shape[:-1], -1)

    def _dropout(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor | None:
        """Draw the mask with NumPy, which is six times as fast as torch. torch's generator seeds it."""
        dropped = round(p * 2**16)
        if not (training and 0 < dropped < 2**16 and _is_ordinary(input)) or inplace:
            return None
        bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(input.numel() // 4 + 1).view(np.uint16)
        gains = (bits[: input.numel()] >= dropped) * np.float32(2**16 / (2**16 - dropped))
        return input * torch.from_numpy(gains).view(input.shape)


def fast_paths(device: str, precision: Precision, taken: set[str]) -> AbstractContextManager[Any]:
    """Compute wide convolutions by Winograd's algorithm, or wide layers in bfloat16.

    Args:
        taken: Gathers the names of the paths that the block takes.
    """
    return _FastPaths(precision, taken) if device == "cpu" or precision != "float32" else nullcontext()


def backward(loss: Tensor, weights: Sequence[Tensor]) -> None:
    """Add the gradients, as `loss.backward` does.

    That would leave the fast paths, and a checkpointed layer would be computed again in another way than at first.
    """
    _engine_run_backward(
        (loss,), (torch.ones_like(loss),), False, False, tuple(weights), allow_unreachable=True, accumulate_grad=True
    )
