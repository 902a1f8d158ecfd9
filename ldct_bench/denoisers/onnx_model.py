"""The method that runs an imported ONNX model. Its weights file holds the graph."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import NonNegativeInt
from torch import nn

from ldct_bench.core.errors import UsageError
from ldct_bench.core.scan import Image, Scan
from ldct_bench.core.settings import Settings
from ldct_bench.denoisers.denoiser import State
from ldct_bench.denoisers.intensity import IntensityScale, Scaling
from ldct_bench.denoisers.trained_module import TrainedModule, TrainedSettings

if TYPE_CHECKING:
    from onnx import ModelProto

    from ldct_bench.nn.onnx_session import GraphModule

INSTALL_THE_EXTRA = "ONNX needs more packages: run `pip install onnx onnxruntime onnxscript`"
Layout = Literal["channels-first", "channels-last"]
_GRAPH = "graph"
_LOW_PRECISION_SHARE = 0.2
"""One step of float16 is 1 HU where 4,096 HU are mapped to [0, 1], and each device rounds in other places."""


class InnerScale(Settings):
    """The scale inside a graph that `export` wrote, and the network units that it can return. None is no bound."""

    scaling: Scaling
    lowest: float | None = None
    highest: float | None = None

    def erased_hu(self, hu: Image) -> Image:
        lowest, highest = self.lowest, self.highest
        output_range = (-math.inf if lowest is None else lowest, math.inf if highest is None else highest)
        return IntensityScale(self.scaling).erased_hu(hu, output_range)


class OnnxSettings(TrainedSettings):
    """How the graph is called.

    Attributes:
        output: Which of the graph's outputs is the image, counted from 0.
        inner_scale: Lets `denoise` keep the air and bone that an exported network clips away.
    """

    layout: Layout = "channels-first"
    output: NonNegativeInt = 0
    inner_scale: InnerScale | None = None


class OnnxModel(TrainedModule):
    """The graph takes the module's place, so scale, padding, tiles and neighbours are those of any network."""

    settings: OnnxSettings
    if TYPE_CHECKING:  # the annotations are read at run time, also without the extra
        module: GraphModule
    name = "onnx"
    title = "ONNX"
    in_all = gpu_memory_is_torchs = False
    requires = dict.fromkeys(("onnx", "onnxruntime"), INSTALL_THE_EXTRA)
    why_no_onnx = "it is an imported ONNX model already"

    def build(self) -> nn.Module:
        raise UsageError("an ONNX model comes from its file: make weights of that with `ldct-bench import`")

    def open(self, model: "ModelProto") -> None:
        """Start the session. Unless that runs on the job's GPU, the job moves to the CPU, and is recorded so."""
        from ldct_bench.nn.onnx_session import GraphModule

        context, channels_last = self.context, self.settings.layout == "channels-last"
        try:
            self.module = GraphModule(model, context.device, channels_last=channels_last, output=self.settings.output)
        except Exception as error:  # the runtime's errors have no base of their own
            raise UsageError(
                f"ONNX Runtime cannot load the model ({' '.join(str(error).split())}): export it again, or upgrade "
                "onnxruntime"
            ) from error
        if context.device != "cpu" and not self.module.is_on_a_gpu:
            context.notes.append(
                f"the ONNX model runs on the CPU, since this ONNX Runtime cannot use {context.device}. For an NVIDIA "
                "GPU, install onnxruntime-gpu in place of onnxruntime"
            )
            context.device = "cpu"

    def state(self) -> State:
        return {_GRAPH: np.frombuffer(self.module.model.SerializeToString(), np.uint8)}

    def restore(self, state: State) -> None:
        """Check the graph again, since a weights file may come from anyone."""
        from ldct_bench.nn import onnx_graph

        model = onnx_graph.parsed(state[_GRAPH].tobytes(), name := "the graph in the weights file")
        onnx_graph.refuse_unsafe(model, name)
        self.open(model)

    def _weights_by_type(self) -> dict[str, int]:
        from ldct_bench.nn import onnx_graph

        return onnx_graph.weights_by_type(self.module.model) if "module" in vars(self) else {}

    def parameters(self) -> int:
        return sum(self._weights_by_type().values())

    @property
    def precision(self) -> str:
        """The type of most of its weights."""
        counts = self._weights_by_type()
        return max(counts, key=counts.__getitem__) if any(counts.values()) else "float32"

    def use_precision(self, precision: str) -> str:
        return self.precision

    @property
    def rounding_share(self) -> float:  # type: ignore[override]
        return 0.0 if self.precision in ("float32", "float64") else _LOW_PRECISION_SHARE

    def macs(self, scan: Scan) -> int | None:  # type: ignore[override]
        """Count one call of the graph, times the calls that the scan takes. All of those have one size."""
        from ldct_bench.nn import onnx_session

        if not onnx_session.can_count_macs(self.module.model):
            return None
        calls = []
        with self.module.register_forward_pre_hook(lambda _, arguments: calls.append(arguments)):
            self.denoise(scan)
        return len(calls) * onnx_session.count_macs(self.module.model, self.module.feeds(*calls[0]))

    def erased_hu(self, hu: Image) -> Image:
        return inner.erased_hu(hu) if (inner := self.settings.inner_scale) else super().erased_hu(hu)
