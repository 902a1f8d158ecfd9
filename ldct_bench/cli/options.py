"""Flags that several commands share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, Token

from ldct_bench.core.errors import UsageError


def _whole_number(_: object, tokens: Sequence[Token]) -> int:
    """Convert a flag's value as the functions do. cyclopts would round 2.5 to 2."""
    text = tokens[0].value
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if float(text).is_integer():  # such as 1e5
            return int(float(text))
    raise ValueError(f"{text} is not a whole number.")


WHOLE = Parameter(converter=_whole_number)
Whole = Annotated[int | None, WHOLE]
Json = Annotated[bool, Parameter(help="Print JSON.")]
Plugins = Annotated[
    list[Path] | None, Parameter(name="--plugin", help="A Python file that registers a method or a metric. Repeatable.")
]
Definitions = Annotated[Path | None, Parameter(help="A config file, for its plugins and the methods that it defines.")]
Dose = Annotated[float | None, Parameter(help="The low dose as a fraction, where the files do not state it.")]
Rois = Annotated[Path | None, Parameter(help="Regions to score, as CSV or TOML; or auto, to pick them anew.")]
Masks = Annotated[
    Path | None,
    Parameter(help="A folder of label maps to score in: SUBJECT.nii.gz, or SUBJECT/liver.nii.gz. `none` drops them."),
]
Protocols = Annotated[
    list[str] | None,
    Parameter(
        name="--protocol", help="Also score under: abdomen, abdomen-50, lung, brain, wide, full-range, reference-peak."
    ),
]
Metrics = Annotated[
    str | None,
    Parameter(help="Also rmse, lpips, dists, sfrc, radiomics or a plugin's metric, with commas. `none` drops them."),
]
Cnr = Annotated[str | None, Parameter(help="SIGNAL,BACKGROUND: also give the contrast-to-noise ratio of two regions.")]
SfrcThreshold = Annotated[
    float | None, Parameter(help="Score by sFRC at this share of Nyquist. `--metrics sfrc` starts with 0.3168.")
]
Baseline = Annotated[
    str | None, Parameter(help="The method that all are tested against. Default: the best on validation.")
]
Outputs = Annotated[
    list[str] | None, Parameter(help="NAME=FOLDER of test slices that another program has denoised. Repeatable.")
]
ApplyTo = Annotated[Path | None, Parameter(help="Low-dose scans with no reference, on which to show every method.")]
Executor = Annotated[str | None, Parameter(help="local (default), or slurm to submit each job to a cluster.")]


def arguments(flags: Mapping[str, Any], *, without: Sequence[str] = ()) -> dict[str, Any]:
    """Return a command's `locals()` as the keyword arguments of its function, whose names its parameters have.

    A flag that was not given is left out, so that the function's default holds. Groups of flags are unpacked.
    Call it on the command's first line, before an import or an assignment adds to its locals.
    """
    keywords: dict[str, Any] = {}
    for name, value in flags.items():
        if isinstance(value, DatasetFlags):
            keywords[name] = arguments(vars(value))
        elif isinstance(value, ArrayFlags):
            keywords |= value.table()
        elif isinstance(value, DataFlags | FitFlags):
            keywords |= arguments(vars(value))
        elif value is not None and name not in without:
            keywords[name] = value
    return keywords


def code_files(plugins: list[Path] | None, config: Path | None) -> list[Path]:
    from ldct_bench.workflows.configs.config import code_files_of

    return [*(plugins or ()), *code_files_of(config)]


def named_folders(outputs: list[str] | None) -> dict[str, str] | None:
    folders = {name: folder for name, _, folder in (text.rpartition("=") for text in outputs or ())}
    if len(folders) < len(outputs or ()):
        raise UsageError("write --outputs NAME=FOLDER, with each name once")
    return folders or None


@Parameter(name="*")
@dataclass(frozen=True)
class ArrayFlags:
    """Flags for files other than DICOM.

    Args:
        hu_scale: SLOPE,INTERCEPT for arrays that are not in HU: HU = SLOPE * value + INTERCEPT.
        slice_axis: The axis along which 3-D arrays and volumes stack their slices.
        array: Which array of a .mat, .npz or HDF5 file: NAME, or LOW,FULL if it holds a pair.
    """

    hu_scale: str | None = None
    slice_axis: Whole = None
    array: str | None = None

    def table(self) -> dict[str, Any]:
        """Return the flags as keys of the `[dataset]` table."""
        return arguments(vars(self) | {"hu_scale": self.hu_scale and self.hu_scale.split(",")})


@Parameter(name="*")
@dataclass(frozen=True)
class DatasetFlags:
    """Flags that say how to read a data set.

    Args:
        thickness_mm: Mayo's slice thickness in mm: 3 (default) or 1.
        kernel: Mayo's kernel: B30 (default) or D45.
    """

    thickness_mm: Annotated[Whole, Parameter(name="--thickness")] = None
    kernel: str | None = None
    dose: Dose = None
    arrays: ArrayFlags = ArrayFlags()


@Parameter(name="*")
@dataclass(frozen=True)
class DataFlags:
    """Flags that choose and split the data.

    Args:
        config: A TOML file of settings, which flags override.
        preset: quick (default), standard or published.
        study: A study that `studies` lists, or the path of your own .toml file.
        test_subjects: Subjects to test on, separated by commas.
        validation_subjects: Subjects to validate on, separated by commas.
        folds: Cross-validate by subject, in this many folds.
    """

    config: Path | None = None
    preset: str | None = None
    study: str | None = None
    test_subjects: str | None = None
    validation_subjects: str | None = None
    folds: Whole = None
    plugins: Plugins = None
    dataset: DatasetFlags = DatasetFlags()

    def settings(self) -> dict[str, Any]:
        """Return the flags as arguments of `ldct_bench.run`."""
        return arguments(vars(self))


@Parameter(name="*")
@dataclass(frozen=True)
class FitFlags:
    """Flags for fitting.

    Args:
        methods: `all` (default), `extended` for more baselines, or names with commas, such as redcnn,ecdaw-net.
        data: A folder or CSV manifest of paired scans, or a name that `download` knows. Default: simulated scans.
        out: The folder to work in. Default: one under runs/, named after the data and the settings.
        steps: Training steps for every network.
        seed: The first training seed. Default: 0.
        device: auto (default), cpu, cuda for all GPUs, or some of them, such as cuda:0,2.
        unpaired: Low-dose scans, for methods that train without references.
        start_from: A weights file or hub:NAME that its network starts from. Repeatable.
        continue_from: An earlier run, whose networks train on from their weights, on its data and split.
        keep_suspect_pairs: Run although some pairs look identical, mismatched, a slice apart, swapped or copied.
    """

    methods: str | None = None
    data: Path | None = None
    out: Path | None = None
    steps: Whole = None
    seed: Whole = None
    device: str | None = None
    unpaired: Path | None = None
    start_from: list[Path] | None = None
    continue_from: Annotated[Path | None, Parameter(name="--continue")] = None
    keep_suspect_pairs: bool | None = None
