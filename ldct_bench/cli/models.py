"""The commands that work on trained models. Each imports what it needs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import ldct_bench
from ldct_bench.cli.options import (
    WHOLE,
    ApplyTo,
    Cnr,
    DatasetFlags,
    Definitions,
    Executor,
    Masks,
    Metrics,
    Outputs,
    Plugins,
    Protocols,
    Rois,
    SfrcThreshold,
    Whole,
    arguments,
    code_files,
    named_folders,
)
from ldct_bench.core.errors import UsageError
from ldct_bench.core.spreadsheet import parse_toml

_Numbers = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


def evaluate(
    *sources: str,
    data: list[str] | None = None,
    out: Path | None = None,
    methods: str | None = None,
    test_subjects: str | None = None,
    unseen_only: bool | None = None,
    no_reference: bool | None = None,
    series: Path | None = None,
    test_slices: Whole = None,
    plugins: Plugins = None,
    config: Path | None = None,
    outputs: Outputs = None,
    apply_to: ApplyTo = None,
    rois: Rois = None,
    masks: Masks = None,
    protocols: Protocols = None,
    metrics: Metrics = None,
    cnr: Cnr = None,
    sfrc_threshold: SfrcThreshold = None,
    baseline: str | None = None,
    device: str | None = None,
    executor: Executor = None,
    keep_suspect_pairs: bool | None = None,
    dataset: DatasetFlags = DatasetFlags(),
) -> int:
    """Score trained models on any data, and train nothing. The same command again resumes it.

    Args:
        sources: Run folders, weights files, hub:NAME, or methods that need no training. NAME=SOURCE names one.
            With a FILE.zip from `share`, exactly its test slices are tested.
        data: A folder or CSV manifest of paired scans, or `simulated`. NAME=PATH names it. Repeatable.
        out: The folder to work in. Default: one under runs/.
        methods: Which of the run folders' methods, separated by commas. Default: all.
        test_subjects: Separated by commas. A data set that has none of them is tested whole.
        unseen_only: Leave out the subjects that any model has seen.
        no_reference: The scans have no normal dose. Measure without scoring, with the scanner's other reconstructions.
        series: With --no-reference, a CSV file that names each series' reconstruction, in place of its headers.
        test_slices: At most so many of each data set, drawn at random.
        config: A TOML file of settings, which flags override.
        baseline: The model that all are tested against. Default: the first source's best on its validation slices.
        device: auto (default), cpu, cuda for all GPUs, or some of them, such as cuda:0,2.
        keep_suspect_pairs: Run although some pairs look identical, mismatched, a slice apart, swapped or copied.
    """
    settings = arguments(locals() | {"outputs": named_folders(outputs)}, without=["sources"])
    from ldct_bench.cli.ranking import print_outcome

    status = print_outcome(results := ldct_bench.evaluate(*sources, **settings))
    if results.agreement:
        print(f"\n{results.agreement}")
    return status or int(bool(results.agreement and not results.agreement.holds))


def _settings(assignments: list[str]) -> dict[str, Any]:
    try:
        return parse_toml("\n".join(assignments), "--set")
    except UsageError as error:
        advice = "Write --set KEY=VALUE as in TOML, such as channels=64, tied=true or mode='fast'"
        raise UsageError(f"{error}. {advice}") from None


def import_checkpoint(
    checkpoint: Path,
    weights: Path,
    /,
    *,
    method: str = "",
    hu_range: _Numbers = None,
    network_range: _Numbers = None,
    clip: bool = False,
    mean_std: _Numbers = None,
    example: tuple[Path, Path] | None = None,
    example_dose: float = 0.25,
    trained_on: str = "",
    final_relu: Annotated[bool | None, Parameter(negative="--no-final-relu")] = None,
    key: str = "",
    assignments: Annotated[list[str] | None, Parameter(name="--set")] = None,
    plugins: Plugins = None,
    config: Definitions = None,
) -> None:
    """Turn another program's checkpoint or ONNX file into a weights file. Nothing in it is executed.

    Args:
        checkpoint: A state dict as .pth, .pt, .ckpt or safetensors, or an ONNX file.
        weights: The file to write.
        method: The network that a state dict is of.
        hu_range: LOW,HIGH: the HU that it saw as 0 and 1. Or min-max, for each slice's least and greatest; or
            per-slice, for each slice's mean and variance.
        network_range: What LOW and HIGH became, such as -1,1. Default: 0,1.
        clip: HU were first clipped to LOW and HIGH.
        mean_std: MEAN,SD, in HU: it saw (HU - MEAN) / SD. Or per-slice, for each slice's own.
        example: INPUT OUTPUT: a slice, and what your own program made of it, both in HU. The import must reproduce
            it, and finds the scale if none is stated.
        example_dose: The example's dose as a fraction, for a network that is told the dose.
        trained_on: The subjects that it was trained or validated on, separated by commas.
        final_relu: Whether it ends in an activation, where keys cannot tell.
        key: Which of several state dicts, such as ema or state_dict.generator.
        assignments: KEY=VALUE: a setting of the method that shapes do not tell. Repeatable.
    """
    keywords = arguments(locals(), without=["assignments", "config"])
    keywords |= {"settings": _settings(assignments or []), "plugins": code_files(plugins, config)}
    print(f"Written: {ldct_bench.import_checkpoint(**keywords)}")


def export(
    run: Path,
    file: Path,
    /,
    *,
    method: str = "",
    fold: Annotated[int, WHOLE] = 0,
    seed: Whole = None,
    dose: float | None = None,
    plugins: Plugins = None,
    config: Definitions = None,
) -> None:
    """Write a fitted method as one safetensors or ONNX file, which holds no path and confirms no private patient's ID.

    Args:
        run: A run folder; or a weights file, which is written anew in this way.
        file: If it ends in .onnx, a network is written as HU in and HU out, for other programs.
        method: Which of a run's methods.
        fold: Which fold's fit.
        seed: Which seed's fit. Default: the lowest.
        dose: For ONNX, of a network that depends on it: the dose that the file is for, such as 0.25.
    """
    code = code_files(plugins, config)
    print(f"Written: {ldct_bench.export(run, method, file, fold=fold, seed=seed, dose=dose, plugins=code)}")
