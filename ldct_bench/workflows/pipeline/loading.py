"""`ldct_bench.load`: a method that is ready to denoise, from whatever `ldct-bench denoise` takes."""

import re
from functools import partial
from pathlib import Path

from pydantic import NonNegativeInt

from ldct_bench.core.errors import UsageError
from ldct_bench.core.progress import Display
from ldct_bench.core.settings import Settings, validated
from ldct_bench.denoisers.applying import denoise_array
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.registry.loading import load_plugin
from ldct_bench.workflows.configs.config import path_argument
from ldct_bench.workflows.configs.keywords import FilePath, FilePaths, code_files
from ldct_bench.workflows.weights.models import fitted_model, is_weights_file, unfitted_model


class _Fit(Settings):
    """The arguments that choose a fit, and where it runs."""

    method: str
    fold: NonNegativeInt
    seed: NonNegativeInt | None
    device: str


def _names_a_method(source: str) -> bool:
    """Tell a method's name from a path. A weights file or a run folder of that name comes first."""
    is_path = is_weights_file(Path(source)) or Path(source, "run.json").exists()
    return bool(re.fullmatch(r"[\w: -]+", source)) and not is_path


def load(
    source: FilePath | None = None,
    method: str = "",
    *,
    fold: int = 0,
    seed: int | None = None,
    sigma_hu: float | None = None,
    device: str = "auto",
    plugins: FilePaths | None = None,
    config: FilePath | None = None,
    plugin: FilePath | None = None,
    quiet: bool = False,
) -> Denoiser:
    """Load a method, ready to denoise. Its `denoise` takes an array of HU, and gives what `ldct-bench denoise` writes.

    Args:
        source: A run folder or its `Results`, a weights file, or `hub:NAME`. Or the name of a method that needs no
            training, such as `ksvd`.
        method: Which of a run's methods: `redcnn`, `redcnn:tied` or, for one of several training doses, `redcnn@0.5`.
        fold: Which fold's fit.
        seed: Which seed's fit. By default, the lowest.
        sigma_hu: The noise level for a classical method. By default it is measured in each series.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        plugins: The files that define the method, if it is not built in. No code is ever taken from `source`.
        config: A config file. Only its `plugins` and its `[define]` tables are used.
        plugin: Another name for `plugins`.
        quiet: Show no progress and no notes, now or when it denoises an array.

    Raises:
        UsageError: There is no such method, or it no longer gives the output that its weights hold.

    Example:
        >>> redcnn = ldct_bench.load("runs/first", "redcnn")
        >>> redcnn.denoise(low_hu).shape == low_hu.shape
        True
        >>> ksvd = ldct_bench.load("ksvd", sigma_hu=20)
    """
    path = None if source is None else path_argument(source, "source")
    if isinstance(source, str) and not method and _names_a_method(source):
        path, method = None, source
    fit = validated(_Fit, {"method": method, "fold": fold, "seed": seed, "device": device}, "load")
    for file in (*code_files(plugins, config), *code_files(plugin, None)):
        load_plugin(file)
    if path:
        model = fitted_model(path, fit.method, fit.fold, fit.seed, fit.device, Display(quiet))
    elif not fit.method:
        raise UsageError("name a method, with its run folder if it has to be trained, or else a weights file")
    elif fit.fold or fit.seed:
        raise UsageError(f"a fold or a seed chooses among the fits of a run: name the run that holds {fit.method}")
    else:
        model = unfitted_model(fit.method, fit.device)
    if sigma_hu is not None:
        model.settings = model.configure(model.settings.model_dump(), {"sigma_hu": sigma_hu})
    model.context.denoise_array = partial(denoise_array, quiet=quiet)
    return model
