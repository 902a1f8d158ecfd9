"""Concatenation that keeps the channels-last layout."""

import torch
from torch import Tensor


def joined(*maps: Tensor) -> Tensor:
    """Concatenate channels, channels-last. `torch.cat` leaves that layout if a part has one channel, at great cost."""
    return torch.cat([part.permute(0, 2, 3, 1) for part in maps], dim=-1).permute(0, 3, 1, 2)
