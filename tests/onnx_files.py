"""Tiny ONNX files as other programs write them, and the way from one to a weights file."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import ldct_bench
from ldct_bench.workflows.weights.onnx_import import declared_scale

KERNEL = np.array([[1, 2, 0], [2, 6, 3], [0, 1, 1]]) / 16
"""Not symmetric, so that swapped rows and columns show."""
FREE = ("batch", 1, "rows", "columns")
node = helper.make_node


def imported(path, hu_range=(-1024, 3072), **settings):
    """Import an ONNX file, and return the weights file beside it."""
    (weights := path.with_suffix(".safetensors")).unlink(missing_ok=True)
    hu_range = None if declared_scale(path) else hu_range
    return ldct_bench.import_checkpoint(path, weights, hu_range=hu_range, settings=settings, quiet=True)


def graph(nodes, inputs, weights=None, outputs=("y",), number_type=np.float32):
    """Return a model. `inputs` are shapes by name, and `weights` arrays by name."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(number_type))
    body = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info(name, element, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, element, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(array, number_type), name) for name, array in (weights or {}).items()],
    )
    return helper.make_model(body, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def blur(shape=FREE, *, channels_last=False, slice_weights=(1,), number_type=np.float32):
    """Return a model that mixes its channels by `slice_weights`, and filters by `KERNEL` with zeros beyond the edge."""
    nodes = [node("Conv", ["x", "w"], ["y"], pads=[1] * 4)]
    if channels_last:
        nodes = [
            node("Transpose", ["x"], ["first"], perm=[0, 3, 1, 2]),
            node("Conv", ["first", "w"], ["blurred"], pads=[1] * 4),
            node("Transpose", ["blurred"], ["y"], perm=[0, 2, 3, 1]),
        ]
    return graph(nodes, {"x": shape}, {"w": [[KERNEL * share for share in slice_weights]]}, number_type=number_type)


def saved(model, path):
    """Write the model as it is, and no external data."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def external(location, name="w"):
    """Return `KERNEL` as a tensor whose numbers are in another file."""
    entries = [onnx.StringStringEntryProto(key="location", value=str(location))]
    return TensorProto(
        name=name, dims=[1, 1, 3, 3], data_type=TensorProto.FLOAT, data_location="EXTERNAL", external_data=entries
    )
