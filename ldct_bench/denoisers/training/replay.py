"""A training step as a CUDA graph, which the host launches with one call in place of thousands."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ldct_bench.denoisers.training.patches import Batch

WARM_UP_STEPS = 2
"""Before a step is recorded. They make the optimisers' state, and all else that is built on first use."""


class ReplayedStep:
    """Runs `step` as written at first, then records its kernels once and replays them on every later batch.

    Only the pixels, the learning rates and torch's random numbers change from one replay to the next.
    """

    def __init__(self, step: Callable[[Batch], Tensor], optimizers: Sequence[torch.optim.Optimizer], device: str):
        self._step, self._optimizers, self._steps_done = step, optimizers, 0
        self._rates = [torch.zeros((), device=device) for _ in self._groups]
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        self._recorded: tuple[Batch, Tensor] | None = None

    @property
    def _groups(self) -> list[dict[str, Any]]:
        """Look the groups up anew, since an optimiser replaces them when it loads a checkpoint."""
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    @contextmanager
    def _rates_on_device(self) -> Iterator[None]:
        """Let the optimisers read their rates from tensors. A number would be frozen into the graph."""
        originals = [{key: group[key] for key in ("lr", "capturable")} for group in self._groups]
        for group, rate in zip(self._groups, self._rates, strict=True):
            group.update(lr=rate, capturable=True)
        try:
            yield
        finally:
            for group, original in zip(self._groups, originals, strict=True):
                group.update(original)

    def _warm_up(self, batch: Batch) -> Tensor:
        """Take a step on the stream that will record, as CUDA's libraries require."""
        torch.cuda.synchronize(batch.low.device)
        with self._rates_on_device(), torch.cuda.stream(self._stream):
            losses = self._step(batch)
        torch.cuda.synchronize(batch.low.device)
        return losses

    def _record(self, batch: Batch) -> tuple[Batch, Tensor]:
        """Return the tensors that the graph reads its patches from, and writes its losses to. Nothing is run."""
        inputs = replace(batch, low=batch.low.clone(), reference=batch.reference.clone())
        with self._rates_on_device(), torch.cuda.graph(self._graph, stream=self._stream):
            return inputs, self._step(inputs)

    def __call__(self, batch: Batch) -> Tensor:
        for group, rate in zip(self._groups, self._rates, strict=True):
            rate.fill_(group["lr"])
        self._steps_done += 1
        if self._steps_done <= WARM_UP_STEPS:
            return self._warm_up(batch)
        inputs, losses = self._recorded = self._recorded or self._record(batch)
        inputs.low.copy_(batch.low)
        inputs.reference.copy_(batch.reference)
        self._graph.replay()
        return losses.clone()
