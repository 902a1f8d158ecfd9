"""The commands that present a finished run. Each imports what it needs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import ldct_bench
from ldct_bench.cli.options import (
    Baseline,
    Cnr,
    Definitions,
    Masks,
    Metrics,
    Plugins,
    Protocols,
    Rois,
    SfrcThreshold,
    Whole,
    arguments,
)


def report(
    run: Path,
    /,
    *,
    rois: Rois = None,
    masks: Masks = None,
    protocols: Protocols = None,
    metrics: Metrics = None,
    cnr: Cnr = None,
    sfrc_threshold: SfrcThreshold = None,
    baseline: Baseline = None,
    slices: list[str] | None = None,
    ratings: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    on_conflict: str = "refuse",
    plugins: Plugins = None,
    config: Definitions = None,
    device: str = "cpu",
) -> None:
    """Write a run's reports again, with more protocols, metrics, regions or ratings if asked. Trains nothing.

    Args:
        run: The run folder; or a FILE.zip from `share`, whose reports go into FILE-unpacked/.
        slices: Test slices for the page's viewer, such as L506:3,L506:7. `none` drops them.
        ratings: CSV files that readers saved.
        on_conflict: What to do when ratings conflict. If a file contradicts a stored grade and no time tells which is
            the later: keep or replace the stored one. If two files of one reader's name were begun apart: merge them
            as one reader's, or separate them as two readers'.
        device: Where to score: cpu, auto or cuda.
    """
    settings = arguments(locals())
    from ldct_bench.cli.ranking import print_ranking

    print_ranking(ldct_bench.report(**settings))


def paper(
    *runs: Path,
    out: Path | None = None,
    config: Path | None = None,
    methods: str | None = None,
    rename: list[str] | None = None,
    ours: str | None = None,
    input: Annotated[bool | None, Parameter(negative="--no-input")] = None,
    metrics: str | None = None,
    doses: str | None = None,
    regions: str | None = None,
    protocol: str | None = None,
    dataset: str | None = None,
    baseline: str | None = None,
    sd: Annotated[bool | None, Parameter(negative="--no-sd")] = None,
    figure: Annotated[bool | None, Parameter(negative="--no-figure")] = None,
    slices: list[str] | None = None,
    window: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    zoom: list[str] | None = None,
    profile: list[str] | None = None,
    differences: Annotated[bool | None, Parameter(negative="--no-differences")] = None,
    columns: Whole = None,
    caption: str | None = None,
    label: str | None = None,
) -> None:
    """Write a manuscript's table, figure, Methods section and references.

    Args:
        runs: Run folders or bundles that share their test slices.
        out: The folder to write into.
        config: A TOML file of these settings, which flags override.
        methods: The methods to show, in order and with commas. 2/redcnn is the second run's. Default: all.
        rename: METHOD=TITLE shows a method under another title. Repeatable.
        ours: Your own methods, with commas. They get no citation, and the others are tested against the first.
        input: Show the untouched input. Default: yes.
        metrics: The columns, with commas, such as psnr,psnr@liver,parameters,time,lesion_contrast. Default: psnr,ssim.
        doses: Fractions with commas, or all. Default: the one nearest 0.25.
        regions: Regions or masks with commas, or all. Each gets a group of columns. Default: whole.
        protocol: A protocol that the runs are scored under. Default: the data's own.
        dataset: An evaluation's data sets, with commas. Each gets a group of columns. Default: all.
        baseline: The method that the others are tested against. Default: the first of --ours, or the run's.
        sd: Give SDs and intervals. Default: yes.
        figure: Draw the figure. Default: yes.
        slices: The figure's slices, such as L506:3, or L506:3@0.1 at another dose. Default: that of median input PSNR.
        window: LOW,HIGH in HU, or a name such as liver or lung. It changes no score. Default: the protocol's.
        zoom: ROW,COLUMN,SIDE of a box, from its top left corner; or none. Repeatable. Default: a lesion or soft tissue.
        profile: ROW,COLUMN,ROW,COLUMN: the ends of a line along which HU are plotted.
        differences: Add each image's difference from the reference.
        columns: How many panels the figure has in a row.
        caption: The table's, as text. Default: one that names the dose and the data.
        label: NAME, for the labels tab:NAME and fig:NAME. Default: one that is unique to --out.
    """
    folder = ldct_bench.paper(*runs, **arguments(locals(), without=["runs"]))
    from ldct_bench.evaluation.manuscript_folder import FILES

    print(f"In {folder}: {', '.join(name for name in FILES if (folder / name).exists())}")
    print("LaTeX needs booktabs for the table, and graphicx for the figure.")


def readers(
    run: Path,
    /,
    *,
    methods: str | None = None,
    cases: Whole = None,
    slices: list[str] | None = None,
    dose: float | None = None,
    dataset: str | None = None,
    compare: list[str] | None = None,
    repeats: float | None = None,
    config: Path | None = None,
) -> None:
    """Write an offline page on which readers rate a run's images, blinded.

    A page that is made again keeps the last one's settings, except --methods and --compare. Defaults are for the first.

    Args:
        run: The run folder.
        methods: Names separated by commas. Default: all. The input and the reference are always shown.
        cases: How many test slices to show. Default: 5.
        slices: Which test slices to show, such as L506:3,L506:7, in place of --cases.
        dose: The dose to show, as a fraction. Default: the one nearest 0.25.
        dataset: Which of an evaluation's data sets. Default: the first.
        compare: A,B: a forced choice between two methods, side by side, in place of ratings. Repeatable.
        repeats: The share of images that are shown twice, unannounced, such as 0.1.
        config: A TOML file of these settings and of the criteria, which flags override.
    """
    page = ldct_bench.readers(**arguments(locals()))
    print(f"Give readers this file alone: {page}\nAdd what they save with: ldct-bench report RUN --ratings FILE.csv")


def share(run: Path, file: Path, /, *, weights: bool = False, check: bool = False) -> int:
    """Write a run's results as one file that can be sent. It holds no pixels, names or paths.

    Args:
        run: The run folder.
        file: The .zip file to write. `paper`, `report` and `evaluate` open it.
        weights: Add every method's weights, so that a receiver with the same scans can repeat the scores.
        check: Write nothing. Say whether RUN has the test slices and the scores of a FILE that you were sent.
    """
    if not check:
        ldct_bench.share(run, file, weights=weights)
        return 0
    print(agreement := ldct_bench.check_bundle(run, file))
    return int(not agreement.holds)
