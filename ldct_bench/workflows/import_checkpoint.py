"""`ldct-bench import`: a model that another program has trained, as a weights file."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import require_new_file
from ldct_bench.core.names import counted, listed
from ldct_bench.core.progress import Display
from ldct_bench.core.settings import overlay, validated
from ldct_bench.core.spreadsheet import within_limits
from ldct_bench.data.identity import stated_names
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.onnx_model import OnnxModel
from ldct_bench.denoisers.plain_module import PlainModule
from ldct_bench.denoisers.stated_scale import StatedScale, states_scale
from ldct_bench.registry.choices import Choice, choose
from ldct_bench.registry.loading import load_plugin
from ldct_bench.store.records import method_key
from ldct_bench.store.weights import write_weights
from ldct_bench.workflows.configs.keywords import FilePath, FilePaths, code_files
from ldct_bench.workflows.weights.checking import checked
from ldct_bench.workflows.weights.example import ExampleImage
from ldct_bench.workflows.weights.importing import convert
from ldct_bench.workflows.weights.models import is_onnx
from ldct_bench.workflows.weights.onnx_import import convert_onnx, declared_scale
from ldct_bench.workflows.weights.passing_on import header_to_pass_on


def _final_relu_setting(kind: type[Denoiser], final_relu: bool) -> dict[str, Any]:
    if issubclass(kind, PlainModule):
        return {"final_activation": "relu" if final_relu else "none"}
    if not (setting := getattr(kind, "final_activation_setting", "")):
        raise UsageError(f"{kind.name} has no final activation to choose: leave --final-relu out")
    return {setting: final_relu}


def import_checkpoint(
    checkpoint: FilePath,
    weights: FilePath,
    *,
    method: str = "",
    hu_range: str | Sequence[float] | None = None,
    network_range: str | Sequence[float] | None = None,
    clip: bool = False,
    mean_std: str | Sequence[float] | None = None,
    example: Sequence[ExampleImage] | None = None,
    example_dose: float = 0.25,
    trained_on: str | Sequence[str] = (),
    final_relu: bool | None = None,
    key: str = "",
    settings: Mapping[str, Any] | None = None,
    plugins: FilePaths = (),
    quiet: bool = False,
) -> Path:
    """Write another program's checkpoint or ONNX file as a weights file. Nothing in either is executed.

    State the scale on which the network saw HU, or give an example, or both.

    Args:
        checkpoint: A state dict as .pth, .pt, .ckpt or safetensors, or an ONNX file.
        weights: The file to write.
        method: The network that a state dict is of: built in, or defined in one of `plugins`.
        hu_range: The HU that it saw as 0 and as 1. `"min-max"` takes each slice's least and greatest, and
            `"per-slice"` each slice's mean and variance.
        network_range: What the ends of `hu_range` became, if not 0 and 1.
        clip: HU were first clipped to `hu_range`.
        mean_std: It saw (HU − mean) / SD. `"per-slice"` takes each slice's own.
        example: A slice, and what your own program made of it, as files or arrays of HU. The import must reproduce
            it within 1 HU RMS, and finds the scale if none is stated.
        example_dose: The example's, for a network that is told the dose.
        trained_on: The subjects that it was trained or validated on. Without them, tables say that they are unknown.
        final_relu: Whether it ends in an activation, where keys cannot tell.
        key: Which of several state dicts, such as `ema` or `state_dict.generator`.
        settings: The method's own, where shapes do not tell them.
        plugins: Python files, or config files with `[define]` tables.
        quiet: Print nothing.

    Returns:
        The weights file.

    Raises:
        UsageError: The file does not fit the network, or the example is not reproduced. Nothing is written.

    Example:
        >>> weights = ldct_bench.import_checkpoint("net.pth", "mine.safetensors", method="redcnn", hu_range=(0, 1))
    """
    source, target = Path(checkpoint), Path(weights)
    stated_scale = {"hu_range": hu_range, "network_range": network_range, "clip": clip, "mean_std": mean_std}
    scale, settings = validated(StatedScale, stated_scale, "import"), within_limits(dict(settings or {}), "settings")
    require_new_file(target)
    for plugin in code_files(plugins, None):
        load_plugin(plugin)
    if is_onnx(source):
        if method or key:
            raise UsageError(f"{source} holds its own architecture: leave --method and --key out")
        choice, read = Choice(OnnxModel), partial(convert_onnx, source)
        scale = scale if scale.is_stated else declared_scale(source) or scale
    elif method:
        choice = choose(method)
        read = partial(convert, source, choice, key=key)
    else:
        raise UsageError(f"name the network that {source} is of, such as --method redcnn. Only ONNX files need none")
    ending = {} if final_relu is None else _final_relu_setting(choice.kind, final_relu)
    defined = choice.kind.definition.get(choice.variant, {})
    stated = overlay(defined, scale.as_settings() if scale.is_stated else {}, settings, ending)
    if not states_scale(stated) and example is None:
        raise UsageError(
            "state the HU that the network saw as 0 and 1, such as --hu-range=-1024,3072, or let --example INPUT "
            "OUTPUT find its scale"
        )
    subjects = stated_names(listed(trained_on))

    with Display(quiet) as display:
        model = checked(read, stated, example, example_dose, display)
        provenance = "The weights of {} were imported from another program's checkpoint."
        arrays, header = model.contents(subjects, "imported", provenance)
        display.say(f"Read as {method_key(header.method, header.variant)}.")
        for line in (*model.imported.choices, *model.lines):
            display.say(line)
        if subjects:
            display.say(f"It will be refused on {counted(len(subjects), 'subject')}: {', '.join(subjects)}.")
        elif not header.seen_is_complete:
            display.say("Its training subjects are unknown, and every table will say so. To name them: --trained-on.")
        write_weights(target, arrays, header_to_pass_on(header, display))
    return target
