"""A fitted network as an ONNX file that takes and returns HU, written only if it gives what `denoise` gives."""

import math
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ldct_bench.core.errors import UsageError, first_line
from ldct_bench.core.files import write_bytes
from ldct_bench.core.progress import Display
from ldct_bench.core.scan import Image, Scan, check_dose
from ldct_bench.core.version import __version__
from ldct_bench.data.index import dose_label
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.denoisers.onnx_model import INSTALL_THE_EXTRA, InnerScale, OnnxModel
from ldct_bench.denoisers.onnx_tracing import INPUT, OUTPUT, traced
from ldct_bench.denoisers.predictor import Predictor
from ldct_bench.denoisers.probe import ROUNDING_HU, rms_apart_hu
from ldct_bench.imaging.toy_scans import phantom
from ldct_bench.nn.tiling import tile_shape
from ldct_bench.registry.models import load_model
from ldct_bench.store.cards import method_card, title_of
from ldct_bench.store.onnx_record import METADATA_KEY, OnnxRecord
from ldct_bench.store.records import method_key
from ldct_bench.store.weights import FitSummary, WeightsRecord
from ldct_bench.workflows.weights.passing_on import header_to_pass_on

CHECKED_SHAPES = ((90, 75), (512, 512))
"""Neither is the traced one. The first needs padding, and the second is what most scans have."""
_METAL_HU = 3071.0


def _refusal(name: str, cause: str) -> UsageError:
    return UsageError(f"{name} cannot be exported to ONNX, since {cause}: export it as .safetensors")


def _slices_with_metal(network: Predictor, shape: tuple[int, int], dose: float | None) -> Scan:
    scan = phantom(1, (2 * network.neighbours + 1, *shape))[0]
    scan.hu[:, shape[0] // 3 : shape[0] // 3 + 4, shape[1] // 3 : shape[1] // 3 + 4] = _METAL_HU
    return replace(scan, dose=dose)


def _middle_hu(network: Predictor, scan: Scan) -> Image:
    with network.without_fast_paths():
        middle_hu: Image = network.denoise(scan)[len(scan.hu) // 2]
    return middle_hu


def _exportable(method: Denoiser) -> Predictor:
    if not isinstance(method, Predictor):
        raise _refusal(method.name, "it is no network")
    if method.why_no_onnx:
        raise _refusal(method.name, method.why_no_onnx)
    if method.overrides("denoise"):
        raise _refusal(method.name, "it has a `denoise` of its own, which works on arrays and cannot be traced")
    if method.for_series(lambda: _slices_with_metal(method, CHECKED_SHAPES[0], None)) is not method:
        raise _refusal(method.name, "it measures each series before it denoises a slice")
    return method


def _depends_on_dose(network: Predictor) -> bool:
    tenth, half = (_slices_with_metal(network, CHECKED_SHAPES[0], dose) for dose in (0.1, 0.5))
    return not np.array_equal(_middle_hu(network, tenth), _middle_hu(network, half))


def _slices_needed(network: Predictor, dose: float | None) -> int:
    """Return one if its neighbours change nothing, as for a network that only trains on them."""
    scan = _slices_with_metal(network, CHECKED_SHAPES[0], dose)
    alone = list(scan.slices())[network.neighbours]
    return 1 if np.array_equal(_middle_hu(network, scan), _middle_hu(network, alone)) else len(scan.hu)


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return first_line(error)[:300]


def _apart_hu(session: Any, network: Predictor, slices: int, dose: float | None) -> dict[tuple[int, int], float]:
    """Return how far the graph's output lies from `denoise`'s, by the shape of the slice."""
    apart_hu = {}
    for shape in (*CHECKED_SHAPES, *([tile_shape(network.tile_px)] if network.tile_px else [])):
        scan = _slices_with_metal(network, shape, dose)
        if slices == 1:
            scan = list(scan.slices())[network.neighbours]
        apart_hu[shape] = rms_apart_hu(session.run(None, {INPUT: scan.hu[None]})[0][0, 0], _middle_hu(network, scan))
    return apart_hu


def _record(network: Predictor, header: WeightsRecord, dose: float | None) -> OnnxRecord:
    card = method_card(network, title_of(type(network), header.variant, "all"))
    summary = header.summary or FitSummary(card=card, fitted_on=["train"])
    header = header_to_pass_on(header.model_copy(update={"summary": summary}), Display(quiet=True))
    assert header.summary is not None
    lowest, highest = (bound if math.isfinite(bound) else None for bound in network.output_range())
    return OnnxRecord(
        key=method_key(header.method, header.variant),
        dose=dose,
        inner_scale=InnerScale(scaling=network.settings.scaling, lowest=lowest, highest=highest),
        seen=header.seen,
        seen_is_complete=header.subjects_are_known,
        summary=header.summary,
    )


def _usage(slices: int, dose: float | None) -> str:
    channels = f" Its channels are {slices} consecutive slices, and the middle one is denoised." if slices > 1 else ""
    return (
        f"It takes {INPUT}, float32 HU of shape (1, {slices}, rows, columns), and returns {OUTPUT}, of shape "
        f"(1, 1, rows, columns).{channels}{f' It is for scans at {dose_label(dose)}.' if dose else ''}"
    )


def write_onnx(weights: Path, header: WeightsRecord, target: Path, dose: float | None, display: Display) -> None:
    """Export the network in `weights`. `header` is theirs, with what their run folder knows besides."""
    if not all(map(find_spec, (*OnnxModel.requires, "onnxscript"))):
        raise UsageError(INSTALL_THE_EXTRA)
    check_dose(dose)
    from ldct_bench.nn import onnx_graph, onnx_session

    network = _exportable(load_model(weights, Context()))
    if not _depends_on_dose(network):
        display.warn([f"{network.name} gives the same at every dose, so the dose is not used"] if dose else [])
        dose = None
    elif dose is None:
        raise UsageError(
            f"{network.name}'s output depends on the dose, and an ONNX file is for one: state it, such as --dose "
            "0.25 for a quarter"
        )
    traced_dose = dose or (header.probe.dose if header.probe else None)
    slices = _slices_needed(network, traced_dose)
    display.say(f"Tracing {network.name} and checking its graph, which can take minutes.")
    try:
        model = traced(network, slices, traced_dose)
        onnx_graph.remove_notes(model)
        onnx_graph.refuse_unsafe(model, "its graph")
        apart_hu = _apart_hu(onnx_session.open_session(model, "cpu"), network, slices, traced_dose)
    except Exception as error:  # of a user's code, of the exporter or of the runtime
        raise _refusal(network.name, f"its graph cannot be made or run at any size ({_first_cause(error)})") from error
    (rows, columns), worst_hu = max(apart_hu.items(), key=lambda entry: entry[1])
    if worst_hu > ROUNDING_HU:
        raise _refusal(
            network.name,
            f"its graph is {worst_hu:.2g} HU off on a {rows}×{columns} slice, as when code draws random numbers or "
            "branches on a size",
        )
    model.producer_name, model.producer_version, model.doc_string = "ldct-bench", __version__, _usage(slices, dose)
    model.metadata_props.add(key=METADATA_KEY, value=_record(network, header, dose).model_dump_json())
    write_bytes(target, model.SerializeToString())
    display.say(f"{model.doc_string}\nOn synthetic slices it is within {worst_hu:.1g} HU RMS of `denoise`.")
