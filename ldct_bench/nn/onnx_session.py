"""An ONNX graph as a torch module, run by ONNX Runtime. Importing this needs the `onnx` extra."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper
from torch import Tensor, nn

from ldct_bench.nn import onnx_graph

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or the runtime reports to its maker from the moment it loads
import onnxruntime

onnxruntime.disable_telemetry_events()

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_ONLY = 4
Shape = Sequence[int]
_MACS: dict[str, Callable[[Shape, Shape, Shape], int]] = {
    "Conv": lambda _, kernels, output: math.prod(output) * math.prod(kernels[1:]),
    "ConvTranspose": lambda images, kernels, _: math.prod(images) * math.prod(kernels[1:]),
    "MatMul": lambda left, _, output: math.prod(output) * left[-1],
    "Gemm": lambda left, _, output: math.prod(left) * output[1],
}
"""From the shapes of an operator's first two inputs and its output."""
_UNCOUNTED = ("Attention", "ConvInteger", "DeformConv", "Einsum", "GRU", "LSTM", "MatMulInteger", "QLinear", "RNN")


def open_session(model: ModelProto, device: str) -> Any:
    """Open a session with torch's thread count, which is the job's. It takes a GPU only if the runtime has CUDA."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), _FATAL_ONLY
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would take a core from torch
    providers: list[Any] = [_CPU]
    if device.startswith("cuda") and _CUDA in onnxruntime.get_available_providers():
        providers.insert(0, (_CUDA, {"device_id": torch.device(device).index or 0, "use_tf32": 0}))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    session.disable_fallback()  # to the CPU, after an error on the GPU and with nothing said
    return session


class GraphModule(nn.Module):
    """Maps (1, channels, rows, columns), and any second input, to one output of the graph in the same layout.

    Attributes:
        channels_last: The graph takes and returns (1, rows, columns, channels).
        output: The number of the graph's output that is the image.
    """

    def __init__(self, model: ModelProto, device: str, *, channels_last: bool = False, output: int = 0) -> None:
        super().__init__()
        self.model, self.channels_last, self.output = model, channels_last, output
        self.inputs, self.session = onnx_graph.graph_inputs(model), open_session(model, device)

    @property
    def is_on_a_gpu(self) -> bool:
        return _CUDA in self.session.get_providers()

    def feeds(self, image: Tensor, *second: Tensor | float) -> dict[str, NDArray[Any]]:
        """Return the graph's inputs by name, each in its own type."""
        values, feeds = [image.permute(0, 2, 3, 1) if self.channels_last else image, *second], {}
        for graph_input, value in zip(self.inputs, values, strict=True):
            array = value.cpu().numpy() if isinstance(value, Tensor) else value
            number_type = helper.tensor_dtype_to_np_dtype(graph_input.element_type)
            feeds[graph_input.name] = np.asarray(array, number_type, order="C")
        return feeds

    def forward(self, image: Tensor, *second: Tensor | float) -> Tensor:
        (array,) = self.session.run([self.model.graph.output[self.output].name], self.feeds(image, *second))
        output = torch.from_numpy(array).to(image)
        return output.permute(0, 3, 1, 2) if self.channels_last and output.ndim == 4 else output


def can_count_macs(model: ModelProto) -> bool:
    """Tell whether all its products are convolutions and matrix multiplications outside any loop or branch."""
    kinds = [part.op_type for part in onnx_graph.parts(model) if isinstance(part, NodeProto)]
    outermost = sum(node.op_type in _MACS for node in model.graph.node)
    return 0 < outermost == sum(kind in _MACS for kind in kinds) and not any(k.startswith(_UNCOUNTED) for k in kinds)


def count_macs(model: ModelProto, feeds: dict[str, NDArray[Any]]) -> int:
    """Count the multiply-accumulates of one call, from the shapes that its values really take."""
    nodes = [node for node in model.graph.node if node.op_type in _MACS]
    values = [value for node in nodes for value in (*node.input[:2], node.output[0])]
    shapes = open_session(onnx_graph.with_shape_outputs(model, values), "cpu").run(None, feeds)
    by_value = {value: shape.tolist() for value, shape in zip(values, shapes, strict=True)}
    return sum(_MACS[node.op_type](*(by_value[value] for value in (*node.input[:2], node.output[0]))) for node in nodes)
