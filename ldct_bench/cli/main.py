"""The `ldct-bench` command. Each command imports what it needs, so that `--help` is quick."""

import io
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from ldct_bench import __version__
from ldct_bench.errors import UsageError

app = App(
    name="ldct-bench",
    help="Train and compare low-dose CT denoisers.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

HuScale = Annotated[
    str | None, Parameter(help="SLOPE,INTERCEPT for arrays that are not in HU: HU = SLOPE * value + INTERCEPT.")
]
SliceAxis = Annotated[int | None, Parameter(help="The axis along which 3-D .npy files stack their slices.")]
Plugins = Annotated[list[Path] | None, Parameter(help="A Python file that registers a method. Repeatable.")]
Json = Annotated[bool, Parameter(help="Print JSON.")]
Thickness = Annotated[int | None, Parameter(help="Mayo's slice thickness in mm: 3 (default) or 1.")]
Kernel = Annotated[str | None, Parameter(help="Mayo's kernel: B30 (default) or D45.")]
Dose = Annotated[float | None, Parameter(help="The low dose as a fraction, where the files do not state it.")]
Folds = Annotated[int | None, Parameter(help="Cross-validate by subject, in this many folds.")]
TestSubjects = Annotated[str | None, Parameter(help="Subjects to test on, separated by commas.")]
ValidationSubjects = Annotated[str | None, Parameter(help="Subjects to validate on, separated by commas.")]
Config = Annotated[Path | None, Parameter(help="A TOML file of settings, which flags override.")]
Study = Annotated[str | None, Parameter(help="A study that `studies` lists, or the path of your own .toml file.")]
Rois = Annotated[Path | None, Parameter(help="Regions to score, as CSV or TOML.")]
Protocols = Annotated[
    list[str] | None, Parameter(help="Also score under: abdomen, lung, brain, wide, full-range, reference-peak.")
]
Ratings = Annotated[list[Path] | None, Parameter(help="CSV files that readers saved.", consume_multiple=True)]
Baseline = Annotated[
    str | None, Parameter(help="The method that all are tested against. Default: the best on validation.")
]


def _dataset(hu_scale: str | None, **others: Any) -> dict[str, Any]:
    """The flags that stand for keys of the `[dataset]` table."""
    values = others | {"hu_scale": hu_scale.split(",") if hu_scale else None}
    return {key: value for key, value in values.items() if value is not None}


def _load_plugins(paths: Sequence[Path] | None) -> None:
    from ldct_bench.contract import registry

    for path in paths or ():
        registry.load_plugin(path)


@app.command
def run(
    *,
    methods: str | None = None,
    data: Path | None = None,
    out: Path | None = None,
    preset: str | None = None,
    study: Study = None,
    train_doses: str | None = None,
    config: Config = None,
    steps: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: Folds = None,
    device: str | None = None,
    test_subjects: TestSubjects = None,
    validation_subjects: ValidationSubjects = None,
    rois: Rois = None,
    protocol: Protocols = None,
    baseline: Baseline = None,
    apply_to: Path | None = None,
    plugin: Plugins = None,
    thickness: Thickness = None,
    kernel: Kernel = None,
    dose: Dose = None,
    hu_scale: HuScale = None,
    slice_axis: SliceAxis = None,
    keep_suspect_pairs: bool = False,
) -> int:
    """Fit, score and report.

    Args:
        methods: `all` (default), or names separated by commas, such as redcnn,ecdaw-net.
        data: A folder or CSV manifest of paired scans. Default: simulated scans.
        out: The run folder. Default: one under runs/, named after the data and the settings.
        preset: quick (default), standard or published.
        train_doses: Fit once per dose, such as 0.5,0.25,all. Default: one fit for all doses.
        steps: Training steps for every network.
        seed: The first training seed. Default: 0.
        seeds: Repeat every method with this many seeds.
        device: auto (default), cpu, cuda or cuda:N.
        apply_to: Low-dose scans with no reference, on which to show every fitted method.
        keep_suspect_pairs: Run although some pairs look identical or mismatched.
    """
    from ldct_bench.cli.ranking import print_ranking
    from ldct_bench.jobs import runner

    results = runner.run(
        methods,
        config=config,
        data=data,
        out=out,
        preset=preset,
        study=study,
        train_doses=train_doses,
        steps=steps,
        seed=seed,
        seeds=seeds,
        folds=folds,
        device=device,
        test_subjects=test_subjects,
        validation_subjects=validation_subjects,
        rois=rois,
        protocols=protocol,
        baseline=baseline,
        apply_to=apply_to,
        plugins=plugin,
        keep_suspect_pairs=keep_suspect_pairs or None,
        dataset=_dataset(hu_scale, slice_axis=slice_axis, thickness_mm=thickness, kernel=kernel, dose=dose),
    )
    print_ranking(results)
    return 1 if results.failed else 0


@app.command
def report(
    run: Path, /, *, rois: Rois = None, protocol: Protocols = None, baseline: Baseline = None, ratings: Ratings = None
) -> None:
    """Write a run's reports again, with more protocols, regions or ratings if asked. Trains nothing."""
    from ldct_bench.cli.ranking import print_ranking
    from ldct_bench.jobs import publishing

    print_ranking(publishing.report(run, rois=rois, protocols=protocol, baseline=baseline, ratings=ratings or ()))


@app.command
def readers(run: Path, /, *, methods: str = "", cases: int = 5, dose: float | None = None) -> None:
    """Write an offline page on which readers rate a run's images, blinded.

    Args:
        methods: Names separated by commas. Default: all. The input and the reference are always shown.
        cases: How many test slices.
        dose: Which dose. Default: the one nearest 0.25.
    """
    from ldct_bench.readers.page import write_reader_page

    page = write_reader_page(run, [name for name in methods.split(",") if name.strip()], cases, dose)
    print(f"Give readers this file alone: {page}\nAdd what they save with: ldct-bench report RUN --ratings FILE.csv")


@app.command
def studies(*, json: Json = False) -> None:
    """List the built-in studies. Copy one's file to write your own."""
    from ldct_bench.cli.output import print_json, print_table
    from ldct_bench.studies import built_in, read_study

    found = [{"name": name, "title": read_study(path).title, "file": str(path)} for name, path in built_in().items()]
    if json:
        print_json(found)
    else:
        print_table(["name", "title", "file"], (study.values() for study in found), text_columns=3)


@app.command
def methods(*, json: Json = False, plugin: Plugins = None) -> None:
    """List the methods, with their parameters at the published size."""
    from ldct_bench.cli.output import print_json, print_table
    from ldct_bench.contract import registry

    _load_plugins(plugin)
    found: list[dict[str, Any]] = [
        {
            "name": kind.name,
            "title": kind.title,
            "parameters": kind().parameters(),
            "variants": list(kind.variants),
            "unavailable": registry.missing_requirement(kind),
        }
        for kind in registry.methods()
    ]
    if json:
        print_json(found)
        return
    rows = [(m["name"], m["title"], ", ".join(m["variants"]), f"{m['parameters']:,}") for m in found]
    print_table(["name", "title", "variants", "parameters"], rows, text_columns=3)
    for method in (method for method in found if method["unavailable"]):
        print(f"{method['name']} is unavailable: {method['unavailable']}")


@app.command
def data(
    path: Path,
    /,
    *,
    json: Json = False,
    config: Config = None,
    study: Study = None,
    folds: Folds = None,
    test_subjects: TestSubjects = None,
    validation_subjects: ValidationSubjects = None,
    thickness: Thickness = None,
    kernel: Kernel = None,
    dose: Dose = None,
    hu_scale: HuScale = None,
    slice_axis: SliceAxis = None,
    plugin: Plugins = None,
) -> None:
    """Say what a folder holds, how it would be split, and which pairs look wrong."""
    from ldct_bench.cli.output import print_data, print_json
    from ldct_bench.jobs.config import resolve_config
    from ldct_bench.progress import Display
    from ldct_bench.tools.describe import describe

    dataset = _dataset(hu_scale, slice_axis=slice_axis, thickness_mm=thickness, kernel=kernel, dose=dose)
    split = {"folds": folds, "test_subjects": test_subjects, "validation_subjects": validation_subjects}
    settings = resolve_config(config, {"data": path, "study": study, "dataset": dataset, "plugins": plugin} | split)
    _load_plugins(settings.plugins)
    with Display() as display:
        found = describe(settings, display.step)
    (print_json if json else print_data)(found)


@app.command
def score(
    reference: Path,
    test: Path,
    /,
    *,
    json: Json = False,
    protocol: str = "abdomen",
    hu_scale: HuScale = None,
    slice_axis: SliceAxis = None,
) -> None:
    """Score two files or folders against each other.

    Args:
        protocol: abdomen, lung, brain, wide, full-range or reference-peak.
    """
    from ldct_bench.cli.output import print_json, print_scores
    from ldct_bench.data.discovery import array_settings
    from ldct_bench.tools.compare import score_files

    scores = score_files(reference, test, protocol, array_settings(_dataset(hu_scale, slice_axis=slice_axis)))
    if json:
        print_json(scores)
    else:
        print_scores(scores, protocol)


@app.command
def denoise(
    input: Path,
    output: Path,
    /,
    *,
    method: str,
    run: Path | None = None,
    sigma_hu: float | None = None,
    dose: Dose = None,
    fold: int = 0,
    seed: int | None = None,
    device: str = "auto",
    plugin: Plugins = None,
    hu_scale: HuScale = None,
    slice_axis: SliceAxis = None,
) -> None:
    """Denoise a file or folder into the folder OUTPUT, in the same format.

    Args:
        method: The method's name.
        run: The run folder in which it was fitted. Classical methods need none.
        sigma_hu: The noise level for a classical method. Default: measured in the scan.
        fold: Which fold's fit to use.
        seed: Which seed's fit to use. Default: the lowest.
        device: auto, cpu, cuda or cuda:N.
    """
    from ldct_bench.data.discovery import array_settings
    from ldct_bench.jobs.fitted import load
    from ldct_bench.tools.denoise import denoise_files, unfitted

    _load_plugins(plugin)
    denoiser = load(run, method, fold=fold, seed=seed, device=device) if run else unfitted(method)
    if sigma_hu is not None:
        denoiser.settings = denoiser.configure(denoiser.settings.model_dump(), {"sigma_hu": sigma_hu})
    settings = array_settings(_dataset(hu_scale, slice_axis=slice_axis))
    written = denoise_files(input, output, denoiser, dose=dose, settings=settings)
    print(f"Files written to {output}: {len(written)}")


@app.command
def simulate(
    path: Path,
    output: Path,
    /,
    *,
    doses: str = "0.25",
    seed: int = 0,
    pixel_mm: float | None = None,
    hu_scale: HuScale = None,
    slice_axis: SliceAxis = None,
) -> None:
    """Make lower doses from normal-dose scans, as a paired set that `run --data OUTPUT` reads.

    Args:
        doses: Fractions separated by commas, such as 0.5,0.25.
        seed: Seeds the inserted noise.
        pixel_mm: The pixel size, for files that state none.
    """
    from ldct_bench.data.discovery import array_settings
    from ldct_bench.tools.simulate import simulate_files

    try:
        fractions = [float(dose) for dose in doses.split(",")]
    except ValueError:
        raise UsageError(f"cannot read the doses {doses!r}: write fractions, as in --doses 0.5,0.25") from None
    settings = array_settings(_dataset(hu_scale, slice_axis=slice_axis))
    manifest = simulate_files(path, output, fractions, seed=seed, pixel_mm=pixel_mm, settings=settings)
    print(f"Pairs listed in {manifest}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 success, 1 some job failed, 2 bad usage or input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        error.verbose = False
        return _fail(f"{error} See --help.", 2)
    except UsageError as error:
        return _fail(str(error), 2)
    except OSError as error:
        return _fail(f"{error.strerror or error}: {error.filename or ''}", 1)
    except KeyboardInterrupt:
        return _fail("interrupted. For a run, the same command goes on from the jobs that have finished", 130)
    return int(status or 0)


def _fail(message: str, status: int) -> int:
    print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
    return status
