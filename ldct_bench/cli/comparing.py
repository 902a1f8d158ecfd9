"""The commands that compare methods. Each imports what it needs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import ldct_bench
from ldct_bench.cli.options import (
    WHOLE,
    ApplyTo,
    Baseline,
    Cnr,
    DataFlags,
    Definitions,
    Executor,
    FitFlags,
    Json,
    Metrics,
    Outputs,
    Plugins,
    Protocols,
    Rois,
    Whole,
    arguments,
    code_files,
    named_folders,
)


def run(
    *,
    fit: FitFlags = FitFlags(),
    split: DataFlags = DataFlags(),
    seeds: Whole = None,
    train_doses: str | None = None,
    outputs: Outputs = None,
    apply_to: ApplyTo = None,
    rois: Rois = None,
    protocols: Protocols = None,
    metrics: Metrics = None,
    cnr: Cnr = None,
    baseline: Baseline = None,
    executor: Executor = None,
    dry_run: bool = False,
) -> int:
    """Fit, score and report. The same command again resumes it.

    Args:
        seeds: Repeat every method with this many seeds.
        train_doses: Fit once per dose, such as 0.5,0.25,all. Default: one fit for all doses.
        dry_run: Show the jobs and the time, memory and disk that they need, and write nothing.
    """
    settings = arguments(locals() | {"outputs": named_folders(outputs)}, without=["dry_run"])
    from ldct_bench.cli.ranking import print_outcome

    if dry_run:
        ldct_bench.dry_run(**settings)
        return 0
    return print_outcome(ldct_bench.run(**settings))


def status(run: Path, /, *, json: Json = False) -> None:
    """Show where a run's jobs stand, here or in SLURM."""
    from ldct_bench.cli.output import print_json, print_table

    table = ldct_bench.status(run)
    if json:
        print_json(table.to_dict("records"))
        return
    shown = table.loc[:, (table != "").any()]
    print_table(list(shown.columns), shown.to_numpy(), text_columns=5)
    print("\n" + (", ".join(f"{count} {state}" for state, count in table["state"].value_counts().items()) or "No jobs"))


def physics(
    run: Path,
    /,
    *,
    methods: str | None = None,
    doses: str | None = None,
    crops: Whole = None,
    pixel_mm: float | None = None,
    dataset: str | None = None,
    plugins: Plugins = None,
    config: Definitions = None,
    device: str = "auto",
    dry_run: bool = False,
) -> int:
    """Measure what a run's methods do to noise, sharpness, HU and faint lesions, and add it to the reports.

    Args:
        methods: Names separated by commas. Default: every fitted method. The controls are always measured.
        doses: `all` for the curve over the run's doses, or fractions such as 0.5,0.25. Default: the one nearest 0.25.
        crops: Per class and insert, at least. Default: 800. Under 200, no d′ is reported.
        pixel_mm: The pixel size, for scans that do not state theirs.
        dataset: Which of an evaluation's data sets. Default: the first.
        device: auto (default), cpu, cuda or cuda:N.
        dry_run: Show the time that it needs, and stop.
    """
    settings = arguments(locals() | {"plugins": code_files(plugins, config)}, without=["config"])
    from ldct_bench.cli.ranking import print_physics

    results = ldct_bench.measure_physics(**settings)
    return 0 if dry_run else print_physics(results)


def tune(*, trials: Annotated[int, WHOLE] = 10, fit: FitFlags = FitFlags(), split: DataFlags = DataFlags()) -> None:
    """Search every method's settings on validation slices, with equal budgets, and write a config for `run`.

    Args:
        trials: Per method. The first has the untuned settings.
    """
    settings = arguments(locals())
    from ldct_bench.cli.output import number, print_table

    table, rows = ldct_bench.tune(**settings), []
    for method, own in table.groupby("method", sort=False):
        best = own.sort_values("psnr", ascending=False, kind="stable").iloc[0]
        values = ", ".join(f"{key} = {f'{v:.3g}' if isinstance(v, float) else v}" for key, v in best["values"].items())
        rows.append((method, values, number(own["psnr"].iloc[0], 2), number(best["psnr"], 2)))
    print_table(["method", "best settings", "untuned (dB)", "tuned (dB)"], rows, text_columns=2)
    print(f"\nThose are validation scores. To test, pass this to `ldct-bench run --config`: {table.attrs['config']}")


def studies(*, json: Json = False) -> None:
    """List the built-in studies. Copy one's file to write your own."""
    from ldct_bench.cli.output import print_json, print_table
    from ldct_bench.workflows.configs.study_files import built_in, read_study

    found = [{"name": name, "title": read_study(path).title, "file": str(path)} for name, path in built_in().items()]
    if json:
        print_json(found)
    else:
        print_table(["name", "title", "file"], (study.values() for study in found), text_columns=3)


def methods(*, json: Json = False, plugin: Plugins = None, config: Definitions = None) -> None:
    """List the methods, with their parameters at the published size."""
    from ldct_bench import registry
    from ldct_bench.cli.output import print_json, print_table

    found = ldct_bench.list_methods(plugins=code_files(plugin, config)).to_dict("records")
    if json:
        print_json(found)
    else:
        counts = ["-" if m["parameters"] is None else f"{m['parameters']:,}" for m in found]
        rows = [(m["name"], m["title"], ", ".join(m["variants"]), n) for m, n in zip(found, counts, strict=True)]
        print_table(["name", "title", "variants", "parameters"], rows, text_columns=3)
    unavailable = [
        f"{method['name']} is unavailable: {method['unavailable']}" for method in found if method["unavailable"]
    ]
    for note in (*unavailable, *registry.broken.values()):
        print(f"note: {note}", file=sys.stderr)


def new(name: str, /, *, function: bool = False) -> None:
    """Write NAME.py: a small network that works as it is.

    Args:
        function: Start from a method that learns nothing instead.
    """
    from ldct_bench.workflows.plugin import new_plugin

    path = new_plugin(name, function=function)
    print(f"Written: {path}\nTry it with: ldct-bench run --plugin {path} --methods {name},redcnn")


def check(file: Path, /) -> int:
    """Check every method of a plugin file against the contract, on tiny scans."""
    found = ldct_bench.check_plugin(file)
    for name, problems in found.items():
        print(*(f"{name}: {line}." for line in problems or ["meets the contract"]), sep="\n")
    return int(any(found.values()))
