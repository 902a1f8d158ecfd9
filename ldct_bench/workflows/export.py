"""`ldct-bench export`: one fitted method as a weights file or an ONNX model that can be passed on."""

from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import require_new_file
from ldct_bench.core.progress import Display
from ldct_bench.registry.loading import load_plugin
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord
from ldct_bench.store.weights import read_weights, write_weights
from ldct_bench.workflows.configs.keywords import FilePath, FilePaths, code_files
from ldct_bench.workflows.weights.models import fitted_job, is_onnx, is_weights_file, refuse_other_fit, weights_file
from ldct_bench.workflows.weights.passing_on import header_to_pass_on, weights_of_job


def export(
    run: FilePath,
    method: str = "",
    file: FilePath | None = None,
    *,
    fold: int = 0,
    seed: int | None = None,
    dose: float | None = None,
    plugins: FilePaths = (),
    quiet: bool = False,
) -> Path:
    """Write one fitted method as a safetensors file, for `evaluate`, `load`, `denoise` and `--start-from`.

    The file holds no path, and lets nobody confirm a private patient's ID.

    Args:
        run: A run folder; or a weights file, which is written anew in this way.
        method: Which of a run's. A weights file needs none.
        file: The file to write. If it ends in `.onnx`, a network is written as HU in and HU out, for other programs.
        seed: By default, the lowest.
        dose: For ONNX, of a network whose output depends on it: the dose that the file is for, such as 0.25.
        plugins: For ONNX: the files that define the network, if it is not built in.

    Example:
        >>> file = ldct_bench.export("runs/first", "redcnn", "redcnn.safetensors")
    """
    if not file:
        raise UsageError("name the file to write: export(RUN, METHOD, FILE), or export(WEIGHTS, file=FILE)")
    source, target, display = Path(run), Path(file), Display(quiet)
    require_new_file(target)
    if is_onnx(source):
        raise UsageError(f"{source} is an ONNX model: to make a weights file of it, use `ldct-bench import`")
    if dose is not None and not is_onnx(target):
        raise UsageError("a weights file serves every dose: leave the dose out, or name a file that ends in .onnx")
    for plugin in code_files(plugins, None):
        load_plugin(plugin)
    if is_weights_file(source):
        weights, notes = weights_file(source)
        display.warn(notes)
        header, state = read_weights(weights)
        refuse_other_fit(source, header, method, fold, seed)
    else:
        folder = RunFolder.existing(source)
        weights = folder.weights(job := fitted_job(folder, method, fold, seed))
        header, state = weights_of_job(folder, job, folder.read(DataRecord))
    if is_onnx(target):
        from ldct_bench.workflows.weights.onnx_export import write_onnx  # which loads torch

        write_onnx(weights, header, target, dose, display)
    else:
        write_weights(target, state, header_to_pass_on(header, display))
    return target
