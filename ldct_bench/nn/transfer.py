"""Values for a GPU, by ways that do not make the host wait for it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ldct_bench.core.memory import free_host_bytes
from ldct_bench.core.scan import Image


def to_device(array: Image | Tensor, device: str) -> Tensor:
    """Return a copy on the device."""
    tensor = array.clone() if isinstance(array, Tensor) else torch.tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.startswith("cuda") else tensor.to(device)


def per_patch(patches: Tensor, values: Sequence[float]) -> Tensor:
    """Return one value for each of the patches, (patches, 1, 1, …), on their device."""
    column = patches.new_full((len(values), *[1] * (patches.ndim - 1)), values[0])
    for place, value in enumerate(values):
        if value != values[0]:
            column[place].fill_(value)
    return column


def free_bytes(device: str) -> int:
    """Return the device's free memory. Apple's GPU shares the host's."""
    return torch.cuda.mem_get_info(device)[0] if device.startswith("cuda") else free_host_bytes()
