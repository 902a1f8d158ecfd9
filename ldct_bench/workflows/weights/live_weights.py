"""A live `Model` as a registered method and a weights file, so that it takes the way of every other source."""

import hashlib
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, first_line
from ldct_bench.core.names import listed
from ldct_bench.core.progress import Display
from ldct_bench.core.settings import overlay
from ldct_bench.data.identity import stated_names
from ldct_bench.denoisers.wrapped import UsersTrained
from ldct_bench.store.weights import write_weights
from ldct_bench.workflows.weights.checking import checked
from ldct_bench.workflows.weights.imported import Imported
from ldct_bench.workflows.weights.live import Model


class _Function(nn.Module):
    """Calls a function of NumPy arrays. It gets (rows, columns), or (slices, rows, columns) with neighbours."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, image: Tensor, *second: Any) -> Tensor:
        output = self._function(image[0].squeeze(0).cpu().numpy().copy(), *map(float, second))
        if not isinstance(output, Tensor):
            output = torch.from_numpy(np.array(output, np.float32))
        return output.to(image)[None, None]


def _registered(model: Model) -> type[UsersTrained]:
    """Make a method that holds a pickle of the model. A job gets it as it gets a notebook's class."""
    module = model.denoiser if isinstance(model.denoiser, nn.Module) else _Function(model.denoiser)
    try:
        torch.save(module, stream := io.BytesIO(), pickle_module=cloudpickle)
    except Exception as error:  # of a user's object
        raise UsageError(
            f"{model.title} cannot be copied into a job's process ({first_line(error)}): save it as ONNX and "
            "`import` that, or as TorchScript and name that in a [define] table"
        ) from error
    pickled = stream.getvalue()

    class Live(UsersTrained):
        __module__ = "__main__"
        title, in_all, uses_device = model.title, False, isinstance(model.denoiser, nn.Module)

        def build(self) -> nn.Module:
            copy: nn.Module = torch.load(io.BytesIO(pickled), map_location="cpu", weights_only=False)
            return copy.float()

    return registry.register(f"live-{hashlib.sha256(pickled + model.title.encode()).hexdigest()[:8]}")(Live)


def write_live_weights(model: Model, folder: Path) -> tuple[Path, list[str]]:
    """Return the file, and the warnings from the check of its scale."""
    kind = _registered(model)

    def read(settings: Mapping[str, Any]) -> Imported:
        return Imported(kind(kind.configure(settings)))

    stated = overlay(model.scale.as_settings() if model.scale.is_stated else {}, model.settings or {})
    outcome = checked(read, stated, model.example, model.example_dose, Display(quiet=True))
    provenance = "The user's own program gave {} as it had trained it."
    arrays, header = outcome.contents(stated_names(listed(model.trained_on)), "imported", provenance)
    write_weights(weights := folder / f"{kind.name}-{len(list(folder.iterdir()))}.safetensors", arrays, header)
    return weights, [f"{model.title}: {warning}" for warning in outcome.warnings]
