"""An ONNX file as an imported model. How to call its graph is read from the graph, or found by trial."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.data.index import dose_label
from ldct_bench.denoisers.module_trials import run_on_zeros
from ldct_bench.denoisers.onnx_model import OnnxModel
from ldct_bench.denoisers.stated_scale import StatedScale
from ldct_bench.nn.tiling import tile_shape
from ldct_bench.store.onnx_record import METADATA_KEY, OnnxRecord
from ldct_bench.store.weights import WeightsRecord
from ldct_bench.workflows.weights.imported import Imported

if TYPE_CHECKING:
    from onnx import ModelProto

    from ldct_bench.nn.onnx_graph import GraphInput

_IN_HU = StatedScale(hu_range=(0.0, 1.0))
_MULTIPLES_PX = (1, 2, 4, 8, 16, 32, 64, 128)
_TRIAL_PX = 64
_MOST_CHANNELS = 15
"""A longer axis is a side of the image, and a shorter one is not."""
_WIDEST_MARGIN_PX = 32


@dataclass(frozen=True, kw_only=True)
class _ImportedExport(Imported):
    """A file that `export` wrote. Reports describe it as they did the network, and its subjects stay guarded."""

    record: OnnxRecord

    def header(self, trained_on: Sequence[str], label: str, provenance: str) -> WeightsRecord:
        header, record = super().header(trained_on, label, provenance), self.record
        header.summary = record.summary.model_copy(deep=True)
        card = header.summary.card
        card.title = f"{card.title} (ONNX)"
        card.labels += [f"fixed to {dose_label(record.dose)}"] if record.dose else []
        card.departures += ["It was exported to ONNX, and runs in ONNX Runtime.", *self.departures]
        header.seen = sorted({*header.seen, *record.seen})
        header.seen_is_complete |= record.seen_is_complete
        card.subjects_unknown = not header.seen_is_complete
        return header


def _export_record(path: Path) -> OnnxRecord | None:
    if fix := registry.missing_requirement(OnnxModel):
        raise UsageError(fix)
    from ldct_bench.nn.onnx_graph import read_model

    metadata = {entry.key: entry.value for entry in read_model(path).metadata_props}
    try:
        return OnnxRecord.model_validate_json(metadata[METADATA_KEY]) if METADATA_KEY in metadata else None
    except ValidationError:
        raise UsageError(f"{path} is damaged, or from a newer ldct-bench: export it again, or upgrade") from None


def declared_scale(path: Path) -> StatedScale | None:
    """Return HU for a file that `export` wrote. No other file states its scale."""
    return _IN_HU if _export_record(path) else None


def _described(graph_input: "GraphInput") -> str:
    sides = ", ".join(str(side or "any") for side in graph_input.shape or ())
    return repr(graph_input.name) + ("" if graph_input.shape is None else f" of shape ({sides})")


def _image_first(model: "ModelProto", path: Path) -> list["GraphInput"]:
    """Return the graph's inputs, after putting the image before a second input that plainly is none."""
    from ldct_bench.nn.onnx_graph import FLOATS, graph_inputs

    def is_image(graph_input: "GraphInput") -> bool:
        shape = graph_input.shape
        return shape is None or (len(shape) == 4 and shape[1:] != (1, 1, 1))

    inputs = graph_inputs(model)
    if len(inputs) > 2 or not (image := next(filter(is_image, inputs), None)):
        raise UsageError(
            f"{path} takes {' and '.join(map(_described, inputs)) or 'nothing'}: export it so that it takes one image "
            "with four axes, such as (1, 1, rows, columns), and at most one input more"
        )
    if image.shape and image.shape[0] not in (None, 1):
        raise UsageError(f"{path} takes only batches of {image.shape[0]}: export it for a batch of one")
    if any(graph_input.element_type not in FLOATS for graph_input in inputs):
        raise UsageError(f"{path} has an input that is not float16, float32 or float64: export it with float inputs")
    model.graph.input.sort(key=lambda value: value.name != image.name)
    return graph_inputs(model)


def _second_input_shape(inputs: Sequence["GraphInput"], stated: Mapping[str, Any], path: Path) -> str | None:
    if len(inputs) == 1:
        return None if stated.get("second_input") is None else "channel"
    if stated.get("second_input") is None:
        raise UsageError(
            f"{path} also takes {_described(inputs[1])}: say what that is, with --set \"second_input='dose'\", "
            "or with 'noise' or a fixed number in place of 'dose'"
        )
    shape = inputs[1].shape
    if shape is None or len(shape) < 4:
        return {0: "number", 2: "column"}.get(1 if shape is None else len(shape), "batch")
    return "pixel" if shape[1:] == (1, 1, 1) else "map"


def _ways_to_call(image: "GraphInput", stated: Mapping[str, Any], other_channels: int) -> Iterator[dict[str, Any]]:
    """Yield the settings that the input's shape allows, the likeliest first."""
    _, *sides = image.shape or (None,) * 4
    axes = {"channels-first": (sides[0], sides[1:]), "channels-last": (sides[2], sides[:2])}
    for layout, (channels, size) in sorted(axes.items(), key=lambda entry: entry[1][0] or math.inf):
        is_plausible = (channels or 1) <= _MOST_CHANNELS < min(side or math.inf for side in size)
        if not (layout == stated["layout"] if "layout" in stated else is_plausible):
            continue
        way: dict[str, Any] = {"layout": layout, "neighbours": max(0, (channels or 1) - other_channels - 1) // 2}
        if fixed_px := next(filter(None, size), None):
            way["tile_px"] = tuple(side or fixed_px for side in size)
        if tile_px := stated.get("tile_px", way.get("tile_px")):
            yield way | {"margin_px": min(_WIDEST_MARGIN_PX, min(tile_shape(tile_px)) // 4)}
        else:
            multiples_px = [stated["multiple_px"]] if "multiple_px" in stated else _MULTIPLES_PX
            yield from (way | {"multiple_px": multiple_px} for multiple_px in multiples_px)


def _failure(network: OnnxModel) -> str | None:
    """Return why the graph does not map an image to one of its size when it is called in this way, or None.

    Each side is tried at two multiples that follow each other, which both fit only if every multiple does.
    """
    step_px = network.multiple_px
    least_px = step_px * math.ceil(_TRIAL_PX / step_px)
    shapes = [(least_px, least_px + 3 * step_px), (least_px + step_px, least_px + 2 * step_px)]
    for shape in [tile_shape(network.tile_px)] if network.tile_px else shapes:
        try:
            run_on_zeros(network, (1, 2 * network.neighbours + 1, *shape))
        except Exception as error:  # the runtime's errors have no base of their own
            return f"on {shape[0]}×{shape[1]} pixels, {' '.join(str(error).split())[:300]}"
    return None


def _working_network(model: "ModelProto", stated: Mapping[str, Any], path: Path) -> OnnxModel:
    inputs, outputs = _image_first(model, path), [output.name for output in model.graph.output]
    if stated.get("output", 0 if len(outputs) == 1 else None) not in range(len(outputs)):
        numbered = ", ".join(f"{number} is {name!r}" for number, name in enumerate(outputs))
        raise UsageError(f"say which output of {path} is the image, with --set output=NUMBER: {numbered}")
    second_shape = _second_input_shape(inputs, stated, path)
    second = {"second_input_shape": second_shape} if second_shape else {}
    opened, failures = dict[str, OnnxModel](), dict[str, str]()
    for way in _ways_to_call(inputs[0], stated, other_channels=int(second_shape == "channel")):
        network = OnnxModel(OnnxModel.configure(way, second, stated))
        if (first := opened.setdefault(way["layout"], network)) is network:
            network.open(model)
        network.module = first.module
        if (failure := _failure(network)) is None:
            return network
        failures[way["layout"]] = failure
    cause = next(iter(failures.values()), "its channels cannot be told from its sides: state the layout")
    raise UsageError(
        f"{path} takes {_described(inputs[0])}, and was not found to return one denoised slice ({cause}). It must take "
        "an odd number of slices as channels, and return one. If it takes only some sizes, say which with --set "
        "multiple_px=N or --set tile_px=N"
    )


def _tiles_in_words(network: OnnxModel) -> list[str]:
    if not network.tile_px:
        return []
    rows, columns = tile_shape(network.tile_px)
    return [
        f"It takes only {rows}×{columns} pixels. A slice of that size is denoised whole, and any other in tiles, of "
        f"which a margin of {network.margin_px} pixels is dropped."
    ]


def _choices(network: OnnxModel) -> Iterator[str]:
    settings = network.settings
    slices = f"{2 * network.neighbours + 1} consecutive slices" if network.neighbours else "one slice"
    yield f"It takes {slices}, {settings.layout.replace('-', ' ')}, and its weights are {network.precision}."
    if network.neighbours:
        yield "Its channels are taken to be the slice between its neighbours, in the order of the scan."
    if settings.second_input is not None:
        yield f"Its second input is {settings.second_input}, in the shape '{settings.second_input_shape}'."
    if network.multiple_px > 1:
        yield f"Its sides must be multiples of {network.multiple_px}, so others are padded by repeating the edge."
    yield from _tiles_in_words(network)


def _variant(name: str) -> str:
    """Return a name that tells two ONNX models apart, and can be part of a folder's."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")


def convert_onnx(path: Path, stated: Mapping[str, Any]) -> Imported:
    """Read an ONNX file as a network. Nothing in it is executed but ONNX's standard operators.

    Args:
        stated: Settings, with `scaling`. They overrule what is inferred.
    """
    record = _export_record(path)
    from ldct_bench.nn.onnx_graph import self_contained

    if record:
        stated = {"inner_scale": record.inner_scale.model_dump(), **stated}
    valid = OnnxModel.configure({"margin_px": 0}, stated).model_dump()
    network = _working_network(self_contained(path), {key: valid[key] for key in stated}, path)
    choices, departures = list(_choices(network)), _tiles_in_words(network)
    if not record:
        return Imported(network, _variant(path.stem), choices, departures)
    choices.append(f"It is ldct-bench's export of {record.key}, and is refused on the subjects that it was fitted on.")
    if record.dose:
        choices.append(f"It is fixed to {dose_label(record.dose)}, and every table will say so.")
    return _ImportedExport(network, _variant(record.key), choices, departures, record=record)
