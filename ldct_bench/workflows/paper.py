"""`ldct-bench paper`: a manuscript's table, figure, Methods section and references, from finished runs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import as_list
from ldct_bench.core.progress import Display
from ldct_bench.core.windows_paths import relative_name
from ldct_bench.data.index import Region
from ldct_bench.data.slice_names import find_slice
from ldct_bench.evaluation.inset import detailed_soft_tissue
from ldct_bench.evaluation.manuscript import FigurePlan, FigureSlice, Manuscript
from ldct_bench.evaluation.manuscript_folder import write_files
from ldct_bench.evaluation.selection import Pick, Selection, find_ours, find_shown, has_dose, report_command, titles_of
from ldct_bench.evaluation.summary import Block, Summary, best_on_validation, nearest_quarter_dose
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.pseudonyms import read_pseudonyms
from ldct_bench.store.records import INPUT
from ldct_bench.store.results import Results
from ldct_bench.workflows.configs.config import path_argument
from ldct_bench.workflows.configs.keywords import DoseList, FilePath, FilePaths, NameList, config_keys
from ldct_bench.workflows.configs.paper_config import PaperConfig, resolve_paper

MOST_ZOOMS, PT_PER_MM = 3, 72.27 / 25.4
_Shapes: TypeAlias = str | Sequence[int] | Sequence[str | Sequence[int]]


def _is_all(names: Sequence[str]) -> bool:
    return [name.lower() for name in names] == ["all"]


def _finished(results: Results) -> Summary:
    results.require_reference("`paper`")
    if not (summary := Summary(results)).blocks:
        raise UsageError(f"{results.path} is not scored yet: let it finish, or run {report_command(results.path)}")
    return summary


def _by_dataset(sources: Sequence[Results], names: Sequence[str]) -> list[list[Summary]]:
    """Summarise every source on each of the chosen data sets. One that has a single data set needs no name for it."""
    widest = max(sources, key=lambda results: (len(results.by_dataset), results.data.is_evaluation))
    if not names or _is_all(names) or not widest.data.is_evaluation:
        names = list(widest.by_dataset)
    chosen = dict.fromkeys(widest.of_dataset(name).data.index.selected for name in names)
    if len(chosen) > 1 and (single := next((results for results in sources if len(results.by_dataset) == 1), None)):
        raise UsageError(
            f"{widest.path} has the data sets {', '.join(widest.by_dataset)}, and {single.path} has one: choose it "
            "with --dataset, or score all methods on all data sets with `ldct-bench evaluate`"
        )
    return [
        [_finished(results.of_dataset(name) if len(results.by_dataset) > 1 else results) for results in sources]
        for name in chosen
    ]


def _doses_of(blocks: Sequence[Block]) -> list[str]:
    return list(dict.fromkeys(f"{block.dose:g}" for block in blocks if block.dose))


def _at_dose(blocks: Sequence[Block], dose: str) -> Block:
    if not (block := next((block for block in blocks if has_dose(block, dose)), None)):
        raise unknown("dose", dose, _doses_of(blocks))
    return block


def _family(run: Summary, protocol: str | None) -> list[Block]:
    """Return a data set's blocks under one protocol, of the body part that it suits."""
    protocol = protocol or run.primary_block.protocol
    if not (scored := [block for block in run.blocks if block.protocol == protocol]):
        path = run.results.path
        raise UsageError(f"{path} is not scored under {protocol}: run {report_command(path, '--protocol', protocol)}")
    return [block for block in scored if block.family == scored[0].family]


def _blocks(datasets: Sequence[Summary], config: PaperConfig) -> list[list[Block]]:
    """Choose each data set's blocks: at those of the named doses that it has."""
    families = [_family(run, config.protocol) for run in datasets]
    if not config.doses or _is_all(config.doses):
        return [family if config.doses else [nearest_quarter_dose(family)] for family in families]
    for dose in config.doses:
        _at_dose([block for family in families for block in family], dose)
    chosen = []
    for run, family in zip(datasets, families, strict=True):
        chosen.append(list(dict.fromkeys(block for dose in config.doses for block in family if has_dose(block, dose))))
        if not chosen[-1]:
            raise UsageError(
                f"the data set {run.results.data.index.selected} has none of these doses: add one of "
                f"{', '.join([*_doses_of(family), 'all'])} to --doses, or leave it out with --dataset"
            )
    return chosen


def _pair(run: Summary, blocks: Sequence[Block], name: str) -> int:
    """Find the number of the pair that `SUBJECT:NUMBER` or `SUBJECT:NUMBER@DOSE` names."""
    place, dose = re.fullmatch(r"(.*?)(?:@([\d.]+%?))?", name, re.DOTALL).groups()  # type: ignore[union-attr]
    block = nearest_quarter_dose(blocks)
    if (
        dose
        and (block := _at_dose([other for other in run.blocks if other.family == block.family], dose)) not in blocks
    ):
        raise UsageError(f"{name} is at a dose that the table lacks: add {dose} to --doses")
    numbers = find_slice(place, run.tested, read_pseudonyms(run.results.folder))
    if (entry := run.tested[numbers[0]]).place not in block.gains().index:
        raise UsageError(f"{name} is not among the slices of this table: choose another, or another dose or protocol")
    return run.pair_numbers[entry.place, block.dose]


def _shapes(run: Summary, texts: Sequence[str], form: str, numbers: Sequence[int]) -> dict[int, list[tuple[int, ...]]]:
    """Read zoom boxes or lines, by pair. `SUBJECT:NUMBER=` before one keeps it to that slice."""
    shapes: dict[int, list[tuple[int, ...]]] = {number: [] for number in numbers}
    for text in texts:
        name, _, values = text.rpartition("=")
        if not re.fullmatch(",".join([r"\s*\d+\s*"] * len(form.split(","))), values):
            raise UsageError(f"cannot read {text!r}: write {form} in whole pixels, counted from zero at the top left")
        pairs = find_slice(name, run.tested, read_pseudonyms(run.results.folder)) if name else numbers
        if not set(pairs) & set(numbers):
            raise UsageError(f"{name} is not in the figure: add it to --slices")
        for number in set(pairs) & set(numbers):
            shapes[number].append(tuple(map(int, values.split(","))))
    return shapes


def _default_zoom(run: Summary, number: int, window_hu: tuple[float, float]) -> list[Region]:
    """Enlarge a known lesion or the user's first region, or else soft tissue. The picked `detail` is often bone."""
    regions = run.results.scoring.regions.get(number, ())
    stated = [region for region in regions if region.name not in ("uniform", "detail")]
    return stated[:1] or detailed_soft_tissue(run.results.reference_hu(number), window_hu)


def _figure_plan(selection: Selection, config: PaperConfig) -> FigurePlan:
    run, blocks = selection.runs[0], selection.blocks
    window_hu = config.window or protocol_named(blocks[0].protocol).display_window_hu
    rules = {_pair(run, blocks, name): "chosen by hand" for name in config.slices}
    if not rules:
        rules = dict([run.typical_pair(nearest_quarter_dose(blocks))])
    no_zoom = [text.lower() for text in config.zoom] == ["none"]
    boxes = _shapes(run, () if no_zoom else config.zoom, "ROW,COLUMN,SIDE", list(rules))
    lines, figure_slices = _shapes(run, config.profile, "ROW,COLUMN,ROW,COLUMN", list(rules)), []
    for number, rule in rules.items():
        rows, columns = run.tested[number].shape
        if len(boxes[number]) > MOST_ZOOMS or len(lines[number]) > 1:
            raise UsageError(f"a slice takes {MOST_ZOOMS} zoom boxes and one profile at most: give fewer")
        if any(side < 4 or row + side > rows or column + side > columns for row, column, side in boxes[number]):
            raise UsageError(
                f"a zoom box must be 4 pixels or more, and lie within the {rows}×{columns} slice: move or resize it"
            )
        if any(max(line[::2]) >= rows or max(line[1::2]) >= columns or line[:2] == line[2:] for line in lines[number]):
            raise UsageError(f"a profile needs two different ends within the {rows}×{columns} slice: move them")
        zooms = [Region("", row, column, side, side) for row, column, side in boxes[number]]
        if not config.zoom:
            zooms = _default_zoom(run, number, window_hu)
        profile = next(((a, b, c, d) for a, b, c, d in lines[number]), None)
        figure_slices.append(FigureSlice(number, rule, zooms, profile))
    return FigurePlan(figure_slices, window_hu, config.differences, config.columns)


def _shown(name: str, selection: Selection, what: str) -> Pick:
    if not (pick := find_shown(name, selection.runs, selection.picks)):
        raise UsageError(f"{what} {name} is not in the table: add it to --methods")
    return pick


def _baseline(selection: Selection, ours: Sequence[Pick], name: str | None) -> Pick:
    """Choose the baseline: the user's, their first own method, the first run's, or the best on validation slices."""
    runs = selection.runs
    if name or ours:
        return _shown(name, selection, "the baseline") if name else ours[0]
    if Pick(0, runs[0].baseline) in selection.picks:
        return Pick(0, runs[0].baseline)
    models = [pick for pick in selection.picks if not selection.method(pick).card.control] or list(selection.picks)
    return best_on_validation({pick: selection.method(pick) for pick in models if pick.run == models[0].run})


def _label(out: Path, file: FilePath | None, runs: Sequence[Summary]) -> str:
    """Make a LaTeX label that differs between outputs. With a config file, it survives moving that and the runs."""
    where = [Path(file).name, relative_name(out, Path(file).parent)] if file else [out.resolve()]
    tags = [run.results.tag for run in runs]
    return f"paper-{runs[0].results.keyed_digest([ascii(str(part)) for part in where], tags)[:6]}"


def _manuscript(config: PaperConfig, file: FilePath | None) -> Manuscript:
    assert config.out is not None
    sources = [Results(path) for path in dict.fromkeys(path.resolve() for path in config.runs)]
    datasets = _by_dataset(sources, config.dataset)
    runs = datasets[0]
    titles = titles_of(runs, config.methods, config.rename)
    if not config.input:
        del titles[Pick(0, INPUT)]
    if not titles:
        raise UsageError("that leaves nothing to show: name a method")
    ours = find_ours(config.ours, runs, titles)
    if not config.methods:  # the author's come last, and a method after its variants
        titles = dict(sorted(titles.items(), key=lambda titled: (titled[0] in ours, titled[0] in ours[:1])))
    blocks = _blocks([first for first, *_ in datasets], config)
    selections = [Selection.of(*chosen, titles) for chosen in zip(datasets, blocks, strict=True)]
    return Manuscript(
        selections=selections,
        baseline=_baseline(selections[0], ours, config.baseline),
        metrics=config.metrics,
        regions=config.regions,
        ours=ours,
        latex={_shown(name, selections[0], "in `latex`,"): source for name, source in config.latex.items()},
        left_out=[] if config.methods else [title for run in runs for title in run.left_out.values()],
        with_spread=config.sd,
        caption=" ".join(config.caption.split()),
        label=config.label or _label(config.out, file, runs),
        column_pt=config.column_mm and config.column_mm * PT_PER_MM,
        text_pt=config.text_mm * PT_PER_MM,
    )


def paper(
    runs: FilePaths | None = None,
    *more_runs: FilePath,
    out: FilePath | None = None,
    config: FilePath | None = None,
    methods: NameList | None = None,
    rename: Mapping[str, str] | NameList | None = None,
    latex: Mapping[str, str] | None = None,
    ours: NameList | None = None,
    input: bool | None = None,
    metrics: NameList | None = None,
    doses: DoseList | None = None,
    regions: NameList | None = None,
    protocol: str | None = None,
    dataset: NameList | None = None,
    baseline: str | None = None,
    sd: bool | None = None,
    figure: bool | None = None,
    slices: NameList | None = None,
    window: str | tuple[float, float] | None = None,
    zoom: _Shapes | None = None,
    profile: _Shapes | None = None,
    differences: bool | None = None,
    columns: int | None = None,
    caption: str | None = None,
    label: str | None = None,
    column_mm: float | None = None,
    text_mm: float | None = None,
) -> Path:
    """Write a manuscript's table, figure, methods paragraph and references, as `ldct-bench paper` does.

    Each keyword but `config` is a key of a config file. None leaves it to that file, or to its default.

    Args:
        runs: Run folders or bundles that share their test slices; one by one, or as a list. They are only read.
        out: The folder to write into.
        config: A TOML file, which the other arguments override.
        methods: Which to show, in order. `2/redcnn` is the second run's. By default, all.
        rename: New titles, by method. They are text.
        latex: LaTeX for a method's name, by method. It goes into the .tex files as it is.
        ours: Which methods are your own. They get no citation, and the others are tested against the first.
        input: Show the untouched input, as by default.
        metrics: The columns, in order: `psnr`, `psnr@liver`, `parameters`, `lesion_contrast`, `rating:overall` and so
            on. By default, PSNR and SSIM.
        doses: Fractions, or `"all"`. By default, the one nearest a quarter.
        regions: Regions or masks that each get a group of columns, or `"all"`. By default, `whole` alone.
        protocol: One that the runs are scored under. By default, the data's own.
        dataset: Which of an evaluation's data sets. By default, all, each with its group of columns.
        baseline: The method that the others are tested against. By default, the first of `ours`, or the run's.
        sd: Give SDs and intervals, as by default.
        figure: Draw the figure, as by default.
        slices: For the figure, such as `L506:3`, or `L506:3@0.1` at another dose. By default, a typical one.
        window: The figure's lowest and highest HU, or a name such as `liver`. It changes no score.
        zoom: The row and column of a box's top left corner, and its side; or a list of boxes; or `"none"`.
        profile: The row and column of each end of a line along which HU are plotted.
        differences: Add each image's difference from the reference.
        columns: How many panels the figure has in a row.
        caption: The table's, as text. By default, one that names the dose and the data.
        label: NAME, for the LaTeX labels `tab:NAME` and `fig:NAME`. By default, one that is unique to `out`.
        column_mm: The width up to which the table takes one column. By default, that of the manuscript's column.
        text_mm: The width beyond which the table is split into parts.

    Returns:
        The folder that holds the files.

    Raises:
        UsageError: The settings are bad, or the runs cannot be compared. Nothing is then written.

    Example:
        >>> folder = ldct_bench.paper("runs/first", out="manuscript", ours="redcnn", metrics="psnr,ssim,time")
    """
    keys = config_keys(locals(), without=["runs", "more_runs"])
    folders = [*as_list(runs), *more_runs]
    resolved = resolve_paper(config, keys | {"runs": [path_argument(folder, "runs") for folder in folders] or None})
    assert resolved.out is not None
    manuscript = _manuscript(resolved, config)
    files = registry.manuscript().text_files(manuscript)
    display, absent = Display(), [run.results for run in manuscript.selections[0].runs if not run.results.has_pixels]
    if resolved.figure and absent:
        display.say(f"note: there is no figure of slices, since {absent[0].path} holds no pixels")
    elif resolved.figure:
        files |= registry.manuscript().figure_files(manuscript, _figure_plan(manuscript.selections[0], resolved))
    for kept, beside in write_files(resolved.out, files).items():
        display.say(f"note: {kept} is your own or has been edited, so it is kept and may be out of date. See {beside}")
    return resolved.out
