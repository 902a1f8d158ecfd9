"""`ldct-bench paper`: a manuscript's table, figure, methods paragraph and references, from finished runs."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.files import write_bytes, write_text
from ldct_bench.core.names import as_list, canonical
from ldct_bench.data.index import Region
from ldct_bench.data.slice_names import find_slice
from ldct_bench.evaluation.manuscript import FigureSlice, Manuscript
from ldct_bench.evaluation.selection import Pick, Selection, find_shown, report_command, titles_of
from ldct_bench.evaluation.summary import Block, Summary, best_on_validation, nearest_quarter_dose
from ldct_bench.metrics.optional import CNR, OPTIONAL, SFRC_NAMES
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.pseudonyms import read_pseudonyms
from ldct_bench.store.records import INPUT, Costs
from ldct_bench.store.results import Results
from ldct_bench.workflows.configs.config import path_argument
from ldct_bench.workflows.configs.keywords import DoseList, FilePath, FilePaths, NameList, config_keys
from ldct_bench.workflows.configs.paper_config import PaperConfig, resolve_paper

WRITTEN = ".written.json"
MOST_ZOOMS, PT_PER_MM = 3, 72.27 / 25.4
_Shapes: TypeAlias = str | Sequence[int] | Sequence[str | Sequence[int]]


def _finished(path: Path, dataset: str | None) -> Summary:
    """Summarise one data set of a run, which must be scored."""
    results = Results(path)
    if len(results.by_dataset) > 1 and not dataset:
        raise UsageError(f"{path} has the data sets {', '.join(results.by_dataset)}: choose one with --dataset")
    of_dataset = results.of_dataset(dataset) if results.data.is_evaluation else results
    if not (summary := Summary(of_dataset)).blocks:
        raise UsageError(f"{path} is not scored yet: let it finish, or run {report_command(path)}")
    return summary


def _metrics(runs: Sequence[Summary], names: Sequence[str]) -> list[str]:
    """Spell each metric as the scores do. One that no run has and `report` cannot add is refused."""
    scored = [metric for run in runs for metric in run.primary_block.metrics]
    known = {canonical(metric): metric for metric in (*scored, *OPTIONAL, *SFRC_NAMES, CNR)}
    for name in names:
        if canonical(name) not in known:
            is_cost = canonical(name) in map(canonical, Costs.model_fields)
            where = f". The costs are in {runs[0].results.folder.report / 'tables' / 'costs.tex'}" if is_cost else ""
            raise UsageError(f"{unknown('metric', name, known.values())}{where}")
    return list(dict.fromkeys(known[canonical(name)] for name in names))


def _at_dose(blocks: Sequence[Block], dose: str) -> Block:
    known = {f"{block.dose:g}": block for block in blocks if block.dose}
    try:
        return known[f"{float(dose[:-1]) / 100 if dose.endswith('%') else float(dose):g}"]
    except (ValueError, KeyError):
        raise unknown("dose", dose, known) from None


def _blocks(run: Summary, config: PaperConfig) -> list[Block]:
    protocol = config.protocol or run.primary_block.protocol
    if not (scored := [block for block in run.blocks if block.protocol == protocol]):
        path = run.results.path
        raise UsageError(f"{path} is not scored under {protocol}: run {report_command(path, '--protocol', protocol)}")
    family = [block for block in scored if block.family == scored[0].family]
    if [dose.lower() for dose in config.doses] == ["all"]:
        return family
    chosen = dict.fromkeys(_at_dose(family, dose) for dose in config.doses)
    return list(chosen) or [nearest_quarter_dose(family)]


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


def _figure_slices(run: Summary, blocks: Sequence[Block], config: PaperConfig) -> list[FigureSlice]:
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
            zooms = sorted(run.results.scoring.regions.get(number, ()), key=lambda region: region.name == "uniform")[:1]
        profile = next(((a, b, c, d) for a, b, c, d in lines[number]), None)
        figure_slices.append(FigureSlice(number, rule, zooms, profile))
    return figure_slices


def _baseline(runs: Sequence[Summary], selection: Selection, name: str | None) -> Pick:
    """Choose the baseline: the user's, or else the first run's, or else the best on validation slices."""
    if name:
        if not (pick := find_shown(name, runs, selection.picks)):
            raise UsageError(f"the baseline {name} is not in the table: add it to --methods")
        return pick
    if Pick(0, runs[0].baseline) in selection.picks:
        return Pick(0, runs[0].baseline)
    models = [pick for pick in selection.picks if not selection.method(pick).card.control] or list(selection.picks)
    return best_on_validation({pick: selection.method(pick) for pick in models if pick.run == models[0].run})


def _label(out: Path, file: FilePath | None, runs: Sequence[Summary]) -> str:
    """Make a LaTeX label that differs between outputs. With a config file, it survives moving that and the runs."""
    where = [Path(file).name, os.path.relpath(out, Path(file).parent)] if file else [out.resolve()]
    tags = [run.results.tag for run in runs]
    return f"paper-{runs[0].results.keyed_digest([ascii(str(part)) for part in where], tags)[:6]}"


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write the files. Only what `paper` wrote, and nobody has edited since, is replaced or removed."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file: give --out a folder")
    try:
        written = set(json.loads((folder / WRITTEN).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        written = set()
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    present = {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest()
        for name in {*files, "profile.csv"}
        if (folder / name).is_file()
    }
    if edited := [name for name in files if present.get(name, hashes[name]) not in {*written, hashes[name]}]:
        raise UsageError(
            f"{folder / edited[0]} is your own or has been edited, and would be lost: move it away, or "
            "give another --out"
        )
    write_text(folder / WRITTEN, json.dumps(sorted({*hashes.values(), *written & set(present.values())})))
    for name, content in files.items():
        write_bytes(folder / name, content)
    for name in (name for name in present.keys() - files.keys() if present[name] in written):
        (folder / name).unlink()


def paper(
    runs: FilePaths | None = None,
    *more_runs: FilePath,
    out: FilePath | None = None,
    config: FilePath | None = None,
    methods: NameList | None = None,
    rename: Mapping[str, str] | NameList | None = None,
    input: bool | None = None,
    metrics: NameList | None = None,
    doses: DoseList | None = None,
    protocol: str | None = None,
    dataset: str | None = None,
    baseline: str | None = None,
    sd: bool | None = None,
    slices: NameList | None = None,
    window: str | tuple[float, float] | None = None,
    zoom: _Shapes | None = None,
    profile: _Shapes | None = None,
    differences: bool | None = None,
    columns: int | None = None,
    label: str | None = None,
    column_mm: float | None = None,
    text_mm: float | None = None,
) -> Path:
    """Write a manuscript's table, figure, methods paragraph and references, as `ldct-bench paper` does.

    Each keyword but `config` is a key of a config file. None leaves it to that file, or to its default.

    Args:
        runs: Run folders that share their test slices; one by one, or as a list. They are only read.
        out: The folder to write into.
        config: A TOML file, which the other arguments override.
        methods: Which to show, in order. `2/redcnn` is the second run's. By default, all.
        rename: New titles, by method.
        input: Show the untouched input, as by default.
        metrics: Which to show, in order. By default, PSNR and SSIM.
        doses: Fractions, or `"all"`. By default, the one nearest a quarter.
        protocol: One that the runs are scored under. By default, the data's own.
        dataset: Which of an evaluation's data sets.
        baseline: The method that the others are tested against. By default, the run's.
        sd: Give the SD over slices, as by default.
        slices: For the figure, such as `L506:3`, or `L506:3@0.1` at another dose. By default, a typical one.
        window: The figure's lowest and highest HU, or a name such as `liver`. It changes no score.
        zoom: The row and column of a box's top left corner, and its side; or a list of boxes; or `"none"`.
        profile: The row and column of each end of a line along which HU are plotted.
        differences: Add each image's difference from the reference.
        columns: How many panels the figure has in a row.
        label: NAME, for the LaTeX labels `tab:NAME` and `fig:NAME`. By default, one that is unique to `out`.
        column_mm: The width of one column of the manuscript.
        text_mm: The width of its text.

    Returns:
        The folder that holds the files.

    Raises:
        UsageError: The settings are bad, or the runs cannot be compared. Nothing is then written.

    Example:
        >>> folder = ldct_bench.paper("runs/first", out="manuscript", rename={"redcnn": "Ours"})
    """
    keys = config_keys(locals(), without=["runs", "more_runs"])
    folders = [*as_list(runs), *more_runs]
    resolved = resolve_paper(config, keys | {"runs": [path_argument(folder, "runs") for folder in folders] or None})
    assert resolved.out is not None
    summaries = [_finished(path, resolved.dataset) for path in dict.fromkeys(path.resolve() for path in resolved.runs)]
    first, scored = summaries[0], _metrics(summaries, resolved.metrics)
    blocks = _blocks(first, resolved)
    selection = Selection.of(summaries, titles_of(summaries, resolved.methods, resolved.rename), blocks, scored)
    if not resolved.input:
        selection = selection.without(Pick(0, INPUT))
    manuscript = Manuscript(
        selection=selection,
        left_out=[] if resolved.methods else [title for run in summaries for title in run.left_out.values()],
        baseline=_baseline(summaries, selection, resolved.baseline),
        slices=_figure_slices(first, blocks, resolved),
        window_hu=resolved.window or protocol_named(blocks[0].protocol).display_window_hu,
        differences=resolved.differences,
        columns=resolved.columns,
        sd=resolved.sd,
        label=resolved.label or _label(resolved.out, config, summaries),
        column_pt=resolved.column_mm * PT_PER_MM,
        text_pt=resolved.text_mm * PT_PER_MM,
    )
    _write(resolved.out, registry.manuscript().files(manuscript))
    return resolved.out
