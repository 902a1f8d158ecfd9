"""One training on several devices: each rank takes its share of every batch, and DDP averages the gradients."""

from collections.abc import Iterator, Sequence

from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ldct_bench.denoisers.training.patches import Batch


class _NextLoss(nn.Module):
    """What DDP wraps: one optimiser's weights, whichever modules and methods a loss uses them through."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)

    def forward(self, losses: Iterator[Tensor]) -> Tensor:
        if (loss := next(losses, None)) is None:
            raise ValueError("losses() gave fewer losses than there are optimisers")
        return loss


class Ranks:
    """With a single rank, it passes everything through."""

    def __init__(self, rank: int, count: int, weights: Sequence[Sequence[Tensor]], batch: int) -> None:
        self.count = count
        self._share = slice(batch * rank // count, batch * (rank + 1) // count)
        self._weight = (self._share.stop - self._share.start) * count / batch
        self._wrapped = [
            DistributedDataParallel(_NextLoss(some), find_unused_parameters=True) for some in weights if count > 1
        ]

    def share(self, batch: Batch) -> Batch:
        return Batch(batch.low[self._share], batch.reference[self._share], batch.doses[self._share])

    def losses(self, losses: Iterator[Tensor]) -> Iterator[Tensor]:
        """Weighted, so that the mean over unequal shares is the mean over the batch."""
        for wrapped in self._wrapped:
            yield wrapped(losses) * self._weight
        yield from losses  # on several ranks, only what follows the last `yield` is left to run

    def mean(self, loss: Tensor) -> float:
        if self.count > 1:
            distributed.all_reduce(loss := loss.detach() / self.count)
        return loss.item()
