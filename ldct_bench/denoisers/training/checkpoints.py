"""Checkpoints, from which a training resumes bit for bit after its process has ended."""

import json
import math
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from ldct_bench.core.files import write_bytes

if TYPE_CHECKING:
    from torch import Tensor

KEPT = 2
"""So that a damaged checkpoint costs one interval, not the whole training."""


@dataclass(frozen=True)
class Checkpoint:
    """A training's state after `step`. `values` has a JSON form."""

    step: int
    tensors: dict[str, "Tensor"]
    values: dict[str, Any]


def _checksum(tensors: Mapping[str, "Tensor"], values: str) -> str:
    import torch

    total = zlib.crc32(values.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


class Checkpoints:
    """One job's checkpoints.

    A fit may train several times, as in pre-training; each time is a phase, counted from one.
    """

    def __init__(self, folder: Path, every_seconds: float, tell: Callable[[str], None]) -> None:
        self.folder, self._every_seconds, self._tell = folder, every_seconds, tell
        self._phase, self._due, self._training, self._stopping = 0, 0.0, False, False
        self.earlier_seconds = 0.0
        """What earlier processes spent on the steps that were taken over from them."""

    def interrupt(self, *_: object) -> None:
        """Handle a signal to stop. A training first ends its step and saves."""
        self._stopping = True
        if not self._training:
            raise KeyboardInterrupt

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob(f"phase{self._phase}-step*.safetensors"))

    def _latest(self) -> Checkpoint | None:
        for path in reversed(self._files()):
            try:
                with safe_open(path, "pt") as file:
                    header = file.metadata() or {}
                    tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                if header["checksum"] == _checksum(tensors, header["values"]):
                    values = json.loads(header["values"])
                    return Checkpoint(values.pop("step"), tensors, values)
            except (SafetensorError, KeyError):  # an error of the disk may pass, and must not cost the training
                pass
            self._tell(f"the checkpoint {path.name} is damaged, so its steps are taken again")
        return None

    @contextmanager
    def phase(self, fits: Callable[[Checkpoint], bool]) -> Iterator[Checkpoint | None]:
        """Begin the next phase, and yield its latest checkpoint, if it has one."""
        self._phase += 1
        latest = self._latest()
        if latest and not fits(latest):
            self._tell("its checkpoint holds a module that is not there before the first step, so it started again")
            latest = None
        if latest:
            self.earlier_seconds += latest.values["seconds"]
            self._tell(f"resumed from step {latest.step:,}")
        self._due, self._training = time.monotonic() + self._every_seconds, True
        try:
            yield latest
        finally:
            self._training = False
        if self._stopping:
            raise KeyboardInterrupt

    @property
    def due(self) -> bool:
        return self._stopping or time.monotonic() >= self._due

    def save(self, checkpoint: Checkpoint | None) -> None:
        """Write a checkpoint, and then raise `KeyboardInterrupt` if a signal has asked to stop."""
        if checkpoint:
            self._write(checkpoint)
        elif self._due < math.inf:
            self._due = math.inf
            self._tell("its weights fit no checkpoint, so an interruption starts it again")
        if self._stopping:
            raise KeyboardInterrupt

    def _write(self, checkpoint: Checkpoint) -> None:
        from safetensors.torch import save

        started, path = time.monotonic(), self.folder / f"phase{self._phase}-step{checkpoint.step:09d}.safetensors"
        tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in checkpoint.tensors.items()}
        values = json.dumps(checkpoint.values | {"step": checkpoint.step})
        write_bytes(path, save(tensors, {"values": values, "checksum": _checksum(tensors, values)}))
        # Any with a later step were damaged.
        for old in set(self._files()) - set([file for file in self._files() if file <= path][-KEPT:]):
            with suppress(PermissionError):  # one that a backup holds goes with the next
                old.unlink()
        # On a slow disk they come less often, so that saving takes a twentieth of the time at most.
        self._due = time.monotonic() + max(self._every_seconds, 19 * (time.monotonic() - started))
