"""One training on several devices: each rank takes its share of every batch, and DDP averages the gradients."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ldct_bench.denoisers.training.patches import Batch


def _next_loss(losses: Iterator[Tensor]) -> Tensor:
    if (loss := next(losses, None)) is None:
        raise ValueError("losses() gave fewer losses than there are updates")
    return loss


class _NextLoss(nn.Module):
    """What DDP wraps: one optimiser's weights, whichever modules and methods a loss uses them through."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self, losses: Iterator[Tensor]) -> Tensor:
        return _next_loss(losses)


class Ranks:
    """The processes that share a training. With a single rank, it passes everything through."""

    def __init__(self, rank: int, count: int, weights: Sequence[Sequence[Tensor]], batch: int) -> None:
        self.count = count
        self._share = (batch * rank // count, batch * (rank + 1) // count)
        self._wrapped = [
            DistributedDataParallel(_NextLoss(optimizer_weights), find_unused_parameters=True)
            for optimizer_weights in weights
            if count > 1
        ]

    def share(self, batch: Batch) -> Batch:
        return batch.part(*self._share)

    def gathering(self, optimizer: int, *, is_last_part: bool) -> AbstractContextManager[None]:
        """Return the context for a loss and its backward pass.

        The ranks exchange gradients after a batch's last part alone.
        """
        return self._wrapped[optimizer].no_sync() if self._wrapped and not is_last_part else nullcontext()

    def next_loss(self, optimizer: int, losses: Iterator[Tensor]) -> Tensor:
        loss: Tensor = self._wrapped[optimizer](losses) if self._wrapped else _next_loss(losses)
        return loss

    def mean(self, losses: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(losses := losses / self.count)
        return losses
