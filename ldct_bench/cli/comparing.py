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
    Masks,
    Metrics,
    Outputs,
    Plugins,
    Protocols,
    Rois,
    SfrcThreshold,
    Whole,
    arguments,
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
    masks: Masks = None,
    protocols: Protocols = None,
    metrics: Metrics = None,
    cnr: Cnr = None,
    sfrc_threshold: SfrcThreshold = None,
    baseline: Baseline = None,
    executor: Executor = None,
    dry_run: bool = False,
) -> int:
    """Train the methods, score them and write a report. The same command again resumes it.

    Args:
        seeds: Repeat every method with this many seeds.
        train_doses: Fit once for each of these doses, such as 0.5,0.25,all. Default: one fit for all doses.
        dry_run: Show the jobs and the time, memory and disk that they need, and write nothing.
    """
    settings = arguments(locals() | {"outputs": named_folders(outputs)}, without=["dry_run"])
    from ldct_bench.cli.ranking import print_outcome

    if dry_run:
        ldct_bench.dry_run(**settings)
        return 0
    return print_outcome(ldct_bench.run(**settings))


def status(run: Path, /, *, json: Json = False) -> None:
    """Show where a run's jobs stand, here or in SLURM, and why any has failed.

    Args:
        run: The run folder.
    """
    from ldct_bench.cli.output import print_json, print_table

    table = ldct_bench.status(run)
    if json:
        print_json(table.to_dict("records"))
        return
    shown = table.loc[:, (table != "").any()]
    print_table(list(shown.columns), shown.to_numpy(), text_columns=5)
    print("\n" + (", ".join(f"{count} {state}" for state, count in table["state"].value_counts().items()) or "No jobs"))


def physics(
    run: Path | None = None,
    /,
    *,
    phantom: Path | None = None,
    out: Path | None = None,
    series: Path | None = None,
    regions: Path | None = None,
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
    """Measure noise, sharpness, HU and faint lesions: of a run's methods, or of your scanner's reconstructions.

    Args:
        run: The run folder. Without --phantom, its methods are measured on a simulated phantom, into its reports.
        phantom: A folder with your scans of one phantom, to find the best reconstruction and the dose that it saves.
        out: The folder for the results of --phantom. Default: runs/phantom- and the name of the scans' folder.
        series: A CSV file that says what each series of --phantom is, in place of its headers.
        regions: A CSV file that says where the uniform slices and the inserts of --phantom lie.
        methods: Names separated by commas. Default: every fitted method. The controls are always measured.
        doses: `all` for the curve over the run's doses, or fractions such as 0.5,0.25. Default: the one nearest 0.25.
        crops: The least number of phantom crops with and without each insert. Default: 800. A d′ needs 200.
        pixel_mm: The pixel size, for scans that do not state theirs.
        dataset: Which of an evaluation's data sets. Default: the first.
        device: auto (default), cpu, cuda or cuda:N.
        dry_run: Show the time that it needs, or what it finds in --phantom, and stop.
    """
    settings = arguments(locals())
    from ldct_bench.cli.physics import print_physics

    results = ldct_bench.physics(**settings)
    return 0 if dry_run else print_physics(results)


def tune(*, trials: Annotated[int, WHOLE] = 10, fit: FitFlags = FitFlags(), split: DataFlags = DataFlags()) -> None:
    """Search every method's settings on validation slices, with equal budgets, and write a config for `run`.

    Args:
        trials: How many settings to try for each method. The first trial has the untuned settings.
    """
    settings = arguments(locals())
    from ldct_bench.cli.output import print_table
    from ldct_bench.core.text_tables import number

    table, rows = ldct_bench.tune(**settings), []
    for method, tried in table.groupby("method", sort=False):
        best = tried.sort_values("psnr", ascending=False, kind="stable").iloc[0]
        values = {key: f"{value:.3g}" if isinstance(value, float) else value for key, value in best["values"].items()}
        listing = ", ".join(f"{key} = {value}" for key, value in values.items())
        rows.append((method, listing, number(tried["psnr"].iloc[0], 2), number(best["psnr"], 2)))
    print_table(["method", "best settings", "untuned (dB)", "tuned (dB)"], rows, text_columns=2)
    print(f"\nThose are validation scores. To test, pass this to `ldct-bench run --config`: {table.attrs['config']}")


def studies(*, json: Json = False) -> None:
    """List the built-in studies. Copy one's file to write your own."""
    from ldct_bench.cli.output import print_json, print_table

    table = ldct_bench.studies()
    if json:
        print_json(table.to_dict("records"))
    else:
        print_table(list(table.columns), table.to_numpy(), text_columns=3)


def methods(*, json: Json = False, plugins: Plugins = None, config: Definitions = None) -> None:
    """List the methods, with their parameters at the published size."""
    from ldct_bench import registry
    from ldct_bench.cli.output import print_json, print_table

    methods = ldct_bench.list_methods(plugins=plugins, config=config).to_dict("records")
    if json:
        print_json(methods)
    else:
        counts = ["-" if method["parameters"] is None else f"{method['parameters']:,}" for method in methods]
        rows = [
            (method["name"], method["title"], ", ".join(method["variants"]), count)
            for method, count in zip(methods, counts, strict=True)
        ]
        print_table(["name", "title", "variants", "parameters"], rows, text_columns=3)
    unavailable = [
        f"{method['name']} is unavailable: {method['unavailable']}" for method in methods if method["unavailable"]
    ]
    for note in (*unavailable, *registry.broken.values()):
        print(f"note: {note}", file=sys.stderr)


def new(name: str, /, *, function: bool = False) -> None:
    """Write NAME.py: a small network that works as it is.

    Args:
        name: The new method's name.
        function: Start from a method that learns nothing instead.
    """
    path = ldct_bench.new_plugin(name, function=function)
    print(f"Written: {path}\nTry it with: ldct-bench run --plugin {path} --methods {name},redcnn")


def check(file: Path, /) -> int:
    """Try every method and metric of a plugin on tiny scans, and say what to mend.

    Args:
        file: The plugin's Python file.
    """
    problems_by_name = ldct_bench.check_plugin(file)
    for name, problems in problems_by_name.items():
        print(*(f"{name}: {line}." for line in problems or ["meets the contract"]), sep="\n")
    return int(any(problems_by_name.values()))
