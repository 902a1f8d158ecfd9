"""`ldct-bench readers`: a page on which readers rate a run's images, blinded."""

import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.files import write_text
from ldct_bench.core.names import canonical, listed
from ldct_bench.core.progress import Display
from ldct_bench.core.settings import Settings, validated
from ldct_bench.core.spreadsheet import heading
from ldct_bench.data.slice_names import find_slice
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reader_study import design, ratings
from ldct_bench.reader_study.contents import described
from ldct_bench.reader_study.images import belongs_to, case_number, is_test
from ldct_bench.reader_study.page import render_page
from ldct_bench.store.pseudonyms import read_pseudonyms
from ldct_bench.store.reader_key import CHOICE_CRITERIA, CRITERIA, REFERENCE, Criterion, Design, Page, ReaderKey, Words
from ldct_bench.store.records import INPUT
from ldct_bench.store.results import Results
from ldct_bench.workflows.configs.config import Names, command_table, path_argument
from ldct_bench.workflows.configs.keywords import FilePath, NameList, config_keys

MOST_IMAGES, MOST_CRITERIA, DEFAULT_CASES = 600, 10, 5


def _pairs(value: Any) -> Any:
    """Read pairs of methods: `"a,b"` and `["a", "b"]` are one pair, and a list of either is several."""
    if not isinstance(value, str | list | tuple):
        return value
    is_one_pair = isinstance(value, str) or (value and all(isinstance(name, str) and "," not in name for name in value))
    pairs = [listed(pair) for pair in ([value] if is_one_pair else value)]
    if any(not isinstance(pair, tuple) or len(pair) != 2 for pair in pairs):
        raise ValueError("name two methods, as A,B")
    return pairs


def _column_names(criteria: dict[str, Criterion]) -> dict[str, Criterion]:
    """Check that each criterion's name can head a column of the readers' files."""
    for name in criteria:
        if (
            not re.fullmatch(r"[A-Za-z][A-Za-z_-]*", name)
            or heading(name) in ("reader", "image", heading(ratings.READER_CODE))
            or heading(name).endswith("time")
        ):
            raise ValueError(
                f"'{name}' is a column of the readers' files: use the letters a to z, and not reader, image, "
                "reader_code or …time"
            )
    names, titles = set(map(heading, criteria)), {criterion.title for criterion in criteria.values()}
    if min(len(names), len(titles)) < len(criteria):
        raise ValueError("give each criterion a name and a title of its own")
    return {name.lower(): criterion for name, criterion in criteria.items()}


class ReadersConfig(Settings):
    """The keys of a config file's `[readers]` table. `readers` explains each."""

    methods: Names = ()
    cases: PositiveInt | None = None
    slices: Names = ()
    dose: PositiveFloat | None = None
    dataset: str | None = None
    compare: Annotated[tuple[tuple[str, str], ...], BeforeValidator(_pairs)] = ()
    repeats: float = Field(default=0, ge=0, le=1)
    title: Words = "Image rating"
    instructions: str = ""
    criteria: Annotated[dict[str, Criterion], AfterValidator(_column_names)] = Field(
        default={}, max_length=MOST_CRITERIA
    )


def _resolved(file: FilePath | None, flags: Mapping[str, Any]) -> ReadersConfig:
    """Lay the flags over the file. A flag also sets aside the file's other way of saying the same."""
    stated = {
        key: value
        for key, value in flags.items()
        if not isinstance(value, str | list | tuple) or value or key == "instructions"
    }
    stored = command_table(file, "readers")
    validated(ReadersConfig, stored, str(file))
    rivals = {"cases": "slices", "slices": "cases", "methods": "compare", "compare": "methods"}
    kept = {key: value for key, value in stored.items() if rivals.get(key) not in stated}
    config = validated(ReadersConfig, kept | stated, "readers")
    if twice := next((key for key, rival in rivals.items() if getattr(config, key) and getattr(config, rival)), None):
        raise UsageError(f"give {twice} or {rivals[twice]}, and not both")
    return config


def _continued(config: ReadersConfig, key: ReaderKey, last: Page | None) -> ReadersConfig:
    """Fill in the settings that were not stated from the last page of this design."""
    if not last:
        return config
    repeats = sum(bool(key.images[code].repeat_of) for code in last.codes)
    kept = {"repeats": min(1, repeats / (len(last.codes) - repeats))} | last.model_dump(
        include={"title", "instructions", "repeats", "dataset"}, exclude_none=True
    )
    return config.model_copy(update={name: kept[name] for name in kept.keys() - config.model_fields_set})


def _what_is_shown(summary: Summary, config: ReadersConfig) -> list[tuple[str, ...]]:
    """List what each case shows: single methods, or pairs to choose between."""
    if "reference" in map(canonical, (*config.methods, *sum(config.compare, ()))):
        summary.results.require_reference("showing the reference")
    known = {"reference": REFERENCE} | {canonical(key): key for key in summary.methods}
    if stray := next(
        (name for name in (*config.methods, *sum(config.compare, ())) if canonical(name) not in known), None
    ):
        raise unknown("method in this run", stray, [*summary.methods, "reference"])
    if not config.compare:
        asked = {known[canonical(name)] for name in config.methods} or set(summary.methods)
        controls = {REFERENCE, INPUT} if summary.has_reference else {INPUT}
        return [(key,) for key in (REFERENCE, *summary.methods) if key in controls | asked]
    pairs = {
        frozenset(pair): pair for pair in (tuple(known[canonical(name)] for name in names) for names in config.compare)
    }
    if any(len(pair) < 2 for pair in pairs):
        raise UsageError("a method cannot be compared with itself: name two")
    return list(pairs.values())


def _cases(summary: Summary, config: ReadersConfig, key: ReaderKey, last: Page | None) -> list[str]:
    """Choose the test slices, and the scans without a reference, to show. By default, the last page's."""
    kept = [case for case in key.cases_of(last) if belongs_to(summary, case)]
    kept_doses = [summary.tested[case_number(case)].dose for case in kept if is_test(case)]
    dose = config.dose or next(iter(kept_doses), summary.primary_block.dose)
    if not (numbers := [number for number, entry in summary.tested.items() if entry.dose == dose]):
        raise unknown("dose", f"{dose:g}", [f"{known:g}" for known in summary.results.data.index.doses if known])
    if config.slices:
        at_dose = {number: summary.tested[number] for number in numbers}
        pseudonyms = read_pseudonyms(summary.results.folder)
        return list(
            dict.fromkeys(
                f"test {number}" for name in config.slices for number in find_slice(name, at_dose, pseudonyms)
            )
        )
    if not config.cases and set(kept_doses) == {dose}:
        return kept
    count = min(config.cases or len(kept_doses) or DEFAULT_CASES, MOST_IMAGES + 1)
    results, shown = summary.results, design.earlier_cases(key, last)
    applied = design.spread_scans(shown, len(results.applied.scans), count) if results.is_first_dataset else []
    return [
        *(f"test {number}" for number in design.spread_cases(summary, shown, numbers, count)),
        *(f"applied {number}" for number in applied),
    ]


def _check_size(images: float) -> None:
    if images > MOST_IMAGES:
        raise UsageError(
            f"that would be over {MOST_IMAGES} images for each reader: ask for fewer cases, methods or repeats"
        )


def _codes(summary: Summary, config: ReadersConfig, key: ReaderKey, last: Page | None) -> list[str]:
    """Return the codes of all that the page shows, and add the new ones to `key`."""
    shown = _what_is_shown(summary, config)
    wanted = [(case, methods) for case in _cases(summary, config, key, last) for methods in shown]
    _check_size(len(wanted) * (1 + config.repeats))
    if not (codes := design.codes_for(summary, key, wanted)):
        raise UsageError("the run has none of those images: name other methods or slices")
    codes += design.repeats_for(key, codes, max(1, round(config.repeats * len(codes))) if config.repeats else 0)
    codes += design.decoys_for(key, codes, last.codes if last else ())
    _check_size(len(codes))
    return codes


def _same_scale(earlier: Criterion, later: Criterion) -> bool:
    """Tell whether both have as many grades, and no grade's word has moved to another number."""
    before, after = ([word.casefold() for word in criterion.grades] for criterion in (earlier, later))
    return len(before) == len(after) and all(
        new == old or new not in before for old, new in zip(before, after, strict=True)
    )


def _criteria(
    key: ReaderKey, stated: Mapping[str, Criterion], last: Page | None, *, is_choice: bool
) -> Mapping[str, Criterion]:
    """Return the stated criteria, or else the last page's, and add them to `key`.

    A criterion is known by its name. Its wording may be mended, but its grades must keep their numbers.
    """
    known = key.choice_criteria if is_choice else key.criteria
    criteria = stated or (
        {name: known[name] for name in last.criteria} if last else CHOICE_CRITERIA if is_choice else CRITERIA
    )
    for name, criterion in criteria.items():
        spelled = next((other for other in key.criteria | key.choice_criteria if heading(other) == heading(name)), name)
        if spelled != name or (not is_choice and not _same_scale(known.get(name, criterion), criterion)):
            raise UsageError(
                f"an earlier page of this run had the criterion {spelled}, spelled or graded otherwise: give this "
                "one another name"
            )
        known[name] = criterion
    return criteria


def readers(
    run: FilePath,
    methods: NameList | None = None,
    cases: int | None = None,
    dose: float | None = None,
    dataset: str | None = None,
    *,
    config: FilePath | None = None,
    slices: NameList | None = None,
    compare: NameList | Sequence[NameList] | None = None,
    repeats: float | None = None,
    title: str | None = None,
    instructions: str | None = None,
    criteria: Mapping[str, Mapping[str, Any]] | None = None,
    quiet: bool = False,
) -> Path:
    """Write an offline page on which readers rate a run's images, blinded, as `ldct-bench readers` does.

    Each keyword but `config` and `quiet` is a key of a config file. None leaves it to that file, then to the last page
    of the same design (ratings or forced choice), and then to its default. `methods` and `compare` are never kept.
    `write_reader_page` is another name for this function.

    Args:
        run: A run folder, or its `Results`.
        methods: By default, all. The input and the reference are always among the images.
        cases: How many test slices; by default five. Those of earlier pages come first.
        dose: By default, the one nearest a quarter.
        dataset: Which of an evaluation's data sets. By default, the first.
        config: A TOML file, which the other arguments override.
        slices: Which test slices, such as `L506:3`, in place of `cases`.
        compare: Two methods, or a list of such pairs, for a forced choice in place of ratings.
        repeats: The share of images that are shown twice, unannounced, such as 0.1.
        title: The page's title.
        instructions: What readers are told first.
        criteria: What they grade, by name, as in a config file.
        quiet: Do not print what the page holds, and what has changed.

    Returns:
        The page, readers/index.html. If that holds the other design, it is ratings.html or choices.html beside it.
        The key to its images stays beside that folder, in readers.json.

    Example:
        >>> page = ldct_bench.readers("runs/first", "redcnn", cases=2)
    """
    stated = _resolved(config, config_keys(locals(), without=["run"]))
    results = Results(path_argument(run, "run"))
    folder = results.folder
    page_design: Design = "choices" if stated.compare else "ratings"

    with folder.locked():
        if not folder.has(ReaderKey) and (folder.path / ratings.FILE).exists():
            raise UsageError(
                f"{folder.path} has ratings and has lost their key: restore readers.json, or move {ratings.FILE} away"
            )
        key = folder.read(ReaderKey) if folder.has(ReaderKey) else ReaderKey(criteria={})
        key.study = key.study or secrets.token_hex(8)
        last, sibling = key.last_page(page_design), key.last_page("ratings" if stated.compare else "choices")
        resolved = _continued(stated, key, last)
        results = results.of_dataset(resolved.dataset)
        if not (folder.path / "scores.csv").exists() or not (summary := Summary(results)).blocks:
            raise UsageError("there is nothing to show: name a run that has finished")
        graded = _criteria(key, resolved.criteria, last, is_choice=bool(resolved.compare))
        page = key.latest[page_design] = Page(
            codes=_codes(summary, resolved, key, last),
            criteria=list(graded),
            is_index=not (sibling and sibling.is_index),
            **resolved.model_dump(include={"title", "instructions", "repeats", "dataset"}),
        )
        html = render_page(summary, key, page)
        folder.write(key)  # first, so that no page ever has a code without a meaning
        write_text(path := folder.path / "readers" / f"{'index' if page.is_index else page_design}.html", html)
    Display(quiet).say(described(summary, key, page, last))
    return path


write_reader_page = readers
