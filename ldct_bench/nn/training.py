"""Parts of losses and of initial weights that several kinds of network share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


def gradient_penalty(critic: Callable[[Tensor], Tensor], real: Tensor, generated: Tensor) -> Tensor:
    """Return mean (‖∇D(z)‖₂ − 1)² (Gulrajani et al., 2017).

    There is one point z per patch, drawn evenly between the real and the generated one.
    """
    share = torch.rand(len(real), *[1] * (real.ndim - 1), device=real.device)
    between = torch.lerp(generated, real, share).detach().requires_grad_()
    (gradient,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    penalty: Tensor = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
    return penalty


@torch.no_grad()
def start_as_identity(layers: Sequence[nn.Conv2d]) -> None:
    """Make two channels carry +x and −x to the end of a chain of convolutions, with ReLUs between and no skip."""
    for layer in layers:
        layer.weight[:2] = 0
        if layer.bias is not None:
            layer.bias[:2] = 0
        centre = layer.weight[..., layer.kernel_size[0] // 2, layer.kernel_size[1] // 2]
        if layer is layers[0]:
            centre[0, 0], centre[1, 0] = 1, -1
        elif layer is layers[-1]:
            centre[0, 0], centre[0, 1] = 1, -1
        else:
            centre[0, 0], centre[1, 1] = 1, 1
