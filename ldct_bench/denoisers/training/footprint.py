"""How much of a device's memory a training takes, counted from what one small step keeps for its backward pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

WEIGHT_COPIES = 5
"""The weights, their gradients, Adam's two moments and the best step's copy."""
MARGIN = 1.25
"""For the backward pass's own tensors, and gaps between allocations."""
LIBRARY_BYTES = 1e9


@dataclass
class Footprint:
    activation_bytes: int = 0
    weight_bytes: int = 0

    def total_bytes(self, times_the_pixels: float = 1) -> float:
        return MARGIN * self.activation_bytes * times_the_pixels + WEIGHT_COPIES * self.weight_bytes + LIBRARY_BYTES


@contextmanager
def counting() -> Iterator[Footprint]:
    """Count the memory of a block that takes one step. The footprint is filled in as the block ends."""
    footprint, saved, weights = Footprint(), dict[int, Tensor](), dict[int, Tensor]()

    def note(tensor: Tensor) -> Tensor:
        base = tensor if tensor._base is None else tensor._base
        # Holding it keeps its address from being used again.
        (weights if isinstance(base, nn.Parameter) else saved)[tensor.untyped_storage()._cdata] = tensor.detach()
        return tensor.detach()

    with saved_tensors_hooks(note, lambda tensor: tensor):
        yield footprint
    footprint.activation_bytes, footprint.weight_bytes = (
        sum(tensor.untyped_storage().nbytes() for tensor in tensors.values()) for tensors in (saved, weights)
    )
