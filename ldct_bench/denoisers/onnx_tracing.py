"""A network's own way to denoise a slice, traced into an ONNX graph that takes HU and returns HU."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ldct_bench.denoisers.predictor import Predictor

if TYPE_CHECKING:
    from onnx import ModelProto

INPUT, OUTPUT = "low_dose_hu", "denoised_hu"
TRACED_SHAPE = (147, 173)
"""Odd and unequal, so that the trace takes no coincidence for a rule."""


class _HuToHu(nn.Module):
    """Maps (1, slices, rows, columns) to (1, 1, rows, columns). One slice alone stands for its neighbours too."""

    def __init__(self, network: Predictor, dose: float | None) -> None:
        super().__init__()
        self.network, self.dose, self.parts = network, dose, nn.ModuleList(network.all_modules())

    def forward(self, hu: Tensor) -> Tensor:
        slices_hu = hu[0].expand(2 * self.network.neighbours + 1, -1, -1)
        return self.network._denoise_middle(slices_hu, self.dose).hu[None, None].float()


@contextmanager
def _silenced() -> Iterator[None]:
    """Hide the exporter's advice to torch's developers, and the partial graph that it prints when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def traced(network: Predictor, slices: int, dose: float | None) -> "ModelProto":
    """Return the graph, in float32 and with free rows and columns. It is not yet checked against `denoise`."""
    free = torch.export.Dim.DYNAMIC
    with _silenced(), network._evaluating():
        program = torch.export.export(
            _HuToHu(network, dose).eval(),
            (torch.zeros(1, slices, *TRACED_SHAPE),),
            dynamic_shapes=({2: free, 3: free},),
            strict=False,
        )
        exported = torch.onnx.export(program, dynamo=True, input_names=[INPUT], output_names=[OUTPUT], verbose=False)
    assert exported is not None
    model: ModelProto = exported.model_proto
    for value in (*model.graph.input, *model.graph.output):
        for side, name in zip(value.type.tensor_type.shape.dim[2:], ("rows", "columns"), strict=True):
            side.dim_param = name
    model.graph.ClearField("value_info")  # its shapes hold for the traced size, and the runtime would plan by them
    return model
