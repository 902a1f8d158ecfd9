"""An ONNX file as one checked graph that needs no other file. Importing this needs the `onnx` extra."""

import math
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, NodeProto, TensorProto, checker, external_data_helper, helper, inliner

from ldct_bench.core.errors import UsageError

MOST_BYTES = 2**31 - 2**20
"""A protobuf message ends at 2 GB."""
_STANDARD_DOMAINS = ("", "ai.onnx")
_NOTES = ("doc_string", "metadata_props")
FLOATS: dict[int, str] = {TensorProto.FLOAT16: "float16", TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"}
_WEIGHT_TYPES = FLOATS | {TensorProto.BFLOAT16: "bfloat16", TensorProto.INT8: "int8", TensorProto.UINT8: "int8"}


class GraphInput(NamedTuple):
    """`shape` has None for a size that is free, and is None itself if not even the rank is stated."""

    name: str
    element_type: int
    shape: tuple[int | None, ...] | None


def parts(message: Any) -> Iterator[Any]:
    """Yield a message and all within it: subgraphs, functions, attributes, sparse tensors and the rest."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None:
            continue
        value = getattr(message, field.name)
        if not isinstance(value, Message):
            for element in value:
                yield from parts(element)
        elif message.HasField(field.name):
            yield from parts(value)


def _external_tensors(model: ModelProto) -> list[TensorProto]:
    tensors = (part for part in parts(model) if isinstance(part, TensorProto))
    return [tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL]


def parsed(content: bytes, name: object) -> ModelProto:
    """Parse a model, and open no other file. `name` says in a message which it is."""
    model = ModelProto()
    try:
        model.ParseFromString(content)
        is_whole = bool(model.graph.output and model.opset_import)
    except DecodeError:
        is_whole = False
    if not is_whole:
        raise UsageError(f"{name} is damaged, or is no ONNX model: copy or export it again")
    model.DiscardUnknownFields()
    return model


def read_model(path: Path) -> ModelProto:
    """Read the file alone, with its metadata and without its external data."""
    if not path.is_file():
        raise UsageError(f"{path} is no file: check the path")
    return parsed(path.read_bytes(), path)


def _check_location(location: str, path: Path) -> None:
    steps = PureWindowsPath(location)  # which knows both kinds of slash, and drives
    if steps.anchor or ".." in steps.parts or not location.isprintable():
        raise UsageError(
            f"{path} takes weights from {location!r}, which is outside its folder, so it is not read: export the model "
            "again as one file"
        )
    file = path.parent.resolve() / location
    if not file.is_file():
        raise UsageError(f"{path} keeps its weights in {location!r}, which is missing: put that file beside it")
    if file.resolve() != file:
        raise UsageError(f"{path} takes weights from {location!r}, which is a link: put a copy of the file there")


def _take_in_external_data(model: ModelProto, path: Path) -> None:
    tensors, total_bytes = _external_tensors(model), path.stat().st_size
    for location in {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}:
        _check_location(location, path)
    for tensor in tensors:
        try:
            external_data_helper.load_external_data_for_tensor(tensor, str(path.parent.resolve()))
        except (checker.ValidationError, ValueError, OSError) as error:
            raise UsageError(f"the external data of {path} cannot be read ({error}): copy it again") from None
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
        if (total_bytes := total_bytes + len(tensor.raw_data)) > MOST_BYTES:
            raise UsageError(f"{path} has over 2 GB of weights, which one graph cannot hold: export it in float16")


def remove_notes(model: ModelProto) -> None:
    """Remove what exporters write beside the computation, since it holds their paths and stack traces."""
    model.ClearField("training_info")
    model.graph.name = "denoiser"
    for part in parts(model):
        for name in _NOTES:
            if name in part.DESCRIPTOR.fields_by_name:
                part.ClearField(name)


def refuse_unsafe(model: ModelProto, name: object) -> None:
    """Refuse a graph that would have the runtime open a file, or run anything but ONNX's standard operators."""
    if _external_tensors(model):
        raise UsageError(f"{name} refers to another file, so it is not run: import the model again")
    nodes = (part for part in parts(model) if isinstance(part, NodeProto))
    if custom := sorted({f"{node.domain}::{node.op_type}" for node in nodes if node.domain not in _STANDARD_DOMAINS}):
        raise UsageError(
            f"{name} uses the custom operator {custom[0]!r}, which is code and is never loaded: export the model with "
            "ONNX's standard operators alone"
        )


def self_contained(path: Path) -> ModelProto:
    """Read a model with its external data taken in, its functions written out and its notes removed."""
    model = read_model(path)
    _take_in_external_data(model, path)
    if model.functions:
        try:
            model = inliner.inline_local_functions(model, convert_version=True)
        except (checker.ValidationError, RuntimeError, ValueError) as error:
            raise UsageError(f"the functions in {path} are damaged ({error}): export it again") from None
    remove_notes(model)
    refuse_unsafe(model, path)
    return model


def graph_inputs(model: ModelProto) -> list[GraphInput]:
    """Return those that must be given. Older exporters list the weights as inputs too."""
    weights, inputs = {tensor.name for tensor in model.graph.initializer}, []
    for value in model.graph.input:
        if value.name not in weights:
            tensor = value.type.tensor_type
            shape = tuple(side.dim_value if side.dim_value > 0 else None for side in tensor.shape.dim)
            inputs.append(GraphInput(value.name, tensor.elem_type, shape if tensor.HasField("shape") else None))
    return inputs


def weights_by_type(model: ModelProto) -> dict[str, int]:
    """Count the numbers in the graph's stored arrays. Scalars and indices are no weights."""
    counts = dict.fromkeys(_WEIGHT_TYPES.values(), 0)
    for part in parts(model):
        if isinstance(part, TensorProto) and part.dims and part.data_type in _WEIGHT_TYPES:
            counts[_WEIGHT_TYPES[part.data_type]] += math.prod(part.dims)
    return counts


def with_shape_outputs(model: ModelProto, values: list[str]) -> ModelProto:
    """Return a copy whose only outputs are the shapes of these values, in order."""
    measuring = ModelProto()
    measuring.CopyFrom(model)
    measuring.graph.ClearField("output")
    for number, value in enumerate(values):
        measuring.graph.node.append(helper.make_node("Shape", [value], [name := f"ldct_bench_shape_{number}"]))
        measuring.graph.output.append(helper.make_tensor_value_info(name, TensorProto.INT64, [None]))
    return measuring
