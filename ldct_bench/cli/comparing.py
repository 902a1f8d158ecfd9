"""The commands that compare methods. Each imports what it needs, so that `--help` is quick."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import ldct_bench
from ldct_bench.cli.options import Baseline, DataFlags, FitFlags, Json, Plugins, Protocols, Rois
from ldct_bench.errors import UsageError


def run(
    *,
    fit: FitFlags = FitFlags(),
    split: DataFlags = DataFlags(),
    seeds: int | None = None,
    train_doses: str | None = None,
    outputs: list[str] | None = None,
    apply_to: Path | None = None,
    rois: Rois = None,
    protocol: Protocols = None,
    baseline: Baseline = None,
) -> int:
    """Fit, score and report.

    Args:
        seeds: Repeat every method with this many seeds.
        train_doses: Fit once per dose, such as 0.5,0.25,all. Default: one fit for all doses.
        outputs: NAME=FOLDER of test slices that another program has denoised. Repeatable.
        apply_to: Low-dose scans with no reference, on which to show every fitted method.
    """
    from ldct_bench.cli.ranking import print_ranking
    from ldct_bench.contract import registry

    folders = {name: folder for name, _, folder in (given.rpartition("=") for given in outputs or ())}
    if len(folders) < len(outputs or ()) or not all((*folders, *folders.values())):
        raise UsageError("write --outputs NAME=FOLDER, with each name once")
    results = ldct_bench.run(
        **asdict(fit),
        **split.settings(),
        seeds=seeds,
        train_doses=train_doses,
        outputs=folders or None,
        apply_to=apply_to,
        rois=rois,
        protocols=protocol,
        baseline=baseline,
    )
    print_ranking(results)
    broken = [registry.broken[path] for path in results.run.settings["plugins"] if path in registry.broken]
    for message in broken:
        print(f"FAILED {message}")
    return 1 if results.failed or broken else 0


def tune(*, trials: int = 10, fit: FitFlags = FitFlags(), split: DataFlags = DataFlags()) -> None:
    """Search every method's settings on validation slices, with equal budgets, and write a config for `run`.

    Args:
        trials: Per method. The first has the untuned settings.
    """
    from ldct_bench.cli.output import number, print_table

    table, rows = ldct_bench.tune(trials=trials, **asdict(fit), **split.settings()), []
    for method, own in table.groupby("method", sort=False):
        best = own.sort_values("psnr", ascending=False, kind="stable").iloc[0]
        values = ", ".join(f"{key} = {f'{v:.3g}' if isinstance(v, float) else v}" for key, v in best["values"].items())
        rows.append((method, values, number(own["psnr"].iloc[0], 2), number(best["psnr"], 2)))
    print_table(["method", "best settings", "untuned (dB)", "tuned (dB)"], rows, text_columns=2)
    print(f"\nThose are validation scores. To test, pass this to `ldct-bench run --config`: {table.attrs['config']}")


def report(
    run: Path,
    /,
    *,
    rois: Rois = None,
    protocol: Protocols = None,
    baseline: Baseline = None,
    ratings: Annotated[
        list[Path] | None, Parameter(help="CSV files that readers saved.", consume_multiple=True)
    ] = None,
) -> None:
    """Write a run's reports again, with more protocols, regions or ratings if asked. Trains nothing."""
    from ldct_bench.cli.ranking import print_ranking

    print_ranking(ldct_bench.report(run, rois=rois, protocols=protocol, baseline=baseline, ratings=ratings or ()))


def readers(run: Path, /, *, methods: str = "", cases: int = 5, dose: float | None = None) -> None:
    """Write an offline page on which readers rate a run's images, blinded.

    Args:
        methods: Names separated by commas. Default: all. The input and the reference are always shown.
        cases: How many test slices.
        dose: Which dose. Default: the one nearest 0.25.
    """
    page = ldct_bench.write_reader_page(run, [name for name in methods.split(",") if name.strip()], cases, dose)
    print(f"Give readers this file alone: {page}\nAdd what they save with: ldct-bench report RUN --ratings FILE.csv")


def export(run: Path, file: Path, /, *, method: str, fold: int = 0, seed: int | None = None) -> None:
    """Write a fitted method as one safetensors file.

    Args:
        method: The method's name.
        fold: Which fold's fit.
        seed: Which seed's fit. Default: the lowest.
    """
    print(f"Written: {ldct_bench.export(run, method, file, fold=fold, seed=seed)}")


def studies(*, json: Json = False) -> None:
    """List the built-in studies. Copy one's file to write your own."""
    from ldct_bench.cli.output import print_json, print_table
    from ldct_bench.studies import built_in, read_study

    found = [{"name": name, "title": read_study(path).title, "file": str(path)} for name, path in built_in().items()]
    if json:
        print_json(found)
    else:
        print_table(["name", "title", "file"], (study.values() for study in found), text_columns=3)


def methods(*, json: Json = False, plugin: Plugins = None) -> None:
    """List the methods, with their parameters at the published size."""
    from ldct_bench.cli.output import print_json, print_table
    from ldct_bench.contract import registry

    registry.load_plugins(plugin or ())
    found = ldct_bench.list_methods().to_dict("records")
    if json:
        print_json(found)
    else:
        rows = [(m["name"], m["title"], ", ".join(m["variants"]), f"{m['parameters']:,}") for m in found]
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
    from ldct_bench.plugins.scaffold import new_plugin

    path = new_plugin(name, function=function)
    print(f"Written: {path}\nTry it with: ldct-bench run --plugin {path} --methods {name},redcnn")


def check(file: Path, /) -> int:
    """Check every method of a plugin file against the contract, on tiny scans."""
    found = ldct_bench.check_plugin(file)
    for name, problems in found.items():
        print(*(f"{name}: {line}." for line in problems or ["meets the contract"]), sep="\n")
    return int(any(found.values()))
