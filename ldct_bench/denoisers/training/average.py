"""A moving average of a module's weights and batch-norm statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ldct_bench.denoisers.training.recipe import Recipe


def _float_tensors(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]


@torch.no_grad()
def update(average: list[Tensor], module: nn.Module, recipe: Recipe, steps_done: int) -> None:
    """Move `average` towards the module's weights, if the recipe says so. It is empty until averaging starts."""
    if not recipe.average_decay or steps_done < recipe.average_from:
        return
    if not average:
        average += [tensor.clone() for tensor in _float_tensors(module)]
    elif (steps_done - recipe.average_from) % recipe.average_every == 0:
        for mean, tensor in zip(average, _float_tensors(module), strict=True):
            mean.lerp_(tensor, 1 - recipe.average_decay)


@torch.no_grad()
def load(average: list[Tensor], module: nn.Module) -> None:
    for mean, tensor in zip(average, _float_tensors(module), strict=False):
        tensor.copy_(mean)


@contextmanager
def in_use(average: list[Tensor], module: nn.Module) -> Iterator[None]:
    trained = [tensor.detach().clone() for tensor in _float_tensors(module)] if average else []
    load(average, module)
    try:
        yield
    finally:
        load(trained, module)
