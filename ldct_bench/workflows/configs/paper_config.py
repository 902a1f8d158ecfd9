"""The settings of `paper`. Flags override the file."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import canonical, listed
from ldct_bench.core.settings import Settings, validated
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import INPUT, RunRecord
from ldct_bench.store.study import ProtocolName
from ldct_bench.viewer.stage import WINDOWS_HU
from ldct_bench.workflows.configs.config import Names, Paths, command_table


def _new_names(value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        return value
    # A comma may be part of a title, so it parts two only before another NAME=.
    items = [
        part
        for item in ([value] if isinstance(value, str) else value)
        for part in re.split(r",(?=\s*[^\s,=]+=)", str(item))
    ]
    if not all("=" in item for item in items):
        raise ValueError("write METHOD=TITLE")
    return {name.strip(): title for name, _, title in (item.partition("=") for item in items)}


def _window(value: Any) -> Any:
    named: dict[str, tuple[float, float]] = {name.lower().replace(" ", "-"): hu for name, hu in WINDOWS_HU.items()}
    named |= {name: rule.window_hu for name, rule in PROTOCOLS.items() if rule.window_hu}
    try:
        low, high = named.get(str(value).lower()) or map(float, listed(value))
    except (ValueError, TypeError):
        raise ValueError(f"write LOW,HIGH in HU, or one of {', '.join(named)}") from None
    if not -math.inf < low < high < math.inf:
        raise ValueError("write LOW,HIGH in HU, and not a level and a width")
    return low, high


def _shapes(value: Any) -> Any:
    """Return one shape or several as a list of texts. Each comes as text or as a list of numbers."""
    several = isinstance(value, list | tuple) and not any(isinstance(item, int | float) for item in value)
    return [
        ",".join(map(str, shape)) if isinstance(shape, list | tuple) else shape
        for shape in (value if several else [value])
    ]


def _latex(source: str) -> str:
    """Refuse what would break the table that it goes into."""
    depth, bare = 0, re.sub(r"\\.", "", source)
    for sign in bare:
        if (depth := depth + (sign == "{") - (sign == "}")) < 0:
            break
    if depth or bare.count("$") % 2 or bare.endswith("\\"):
        raise ValueError("its braces and dollar signs must come in pairs")
    if sign_match := re.search("[%&#]", bare):
        raise ValueError(f"write \\{sign_match[0]} for {sign_match[0]}")
    if not source.isprintable():
        raise ValueError("write it on one line, in single quotes, so that a backslash stays one")
    return source


_Latex = Annotated[str, StringConstraints(min_length=1), AfterValidator(_latex)]
_Shapes = Annotated[tuple[str, ...], BeforeValidator(_shapes)]
_Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]


class PaperConfig(Settings):
    """docs/reference/config.md explains each key."""

    runs: Paths = ()
    out: Path | None = None
    methods: Names = ()
    rename: Annotated[dict[str, _Title], BeforeValidator(_new_names)] = {}
    latex: dict[str, _Latex] = {}
    ours: Names = ()
    input: bool = True
    metrics: Names = Field(default=("psnr", "ssim"), min_length=1)
    doses: Names = ()
    regions: Names = ()
    protocol: ProtocolName | None = None
    dataset: Names = ()
    baseline: str | None = None
    sd: bool = True
    figure: bool = True
    slices: Names = ()
    window: Annotated[tuple[float, float], BeforeValidator(_window)] | None = None
    zoom: _Shapes = ()
    profile: _Shapes = ()
    differences: bool = False
    columns: int | None = Field(default=None, ge=1, le=8)
    caption: str = ""
    label: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9.:-]*$")] | None = None
    column_mm: float | None = Field(default=None, ge=40, le=1000)
    text_mm: float = Field(default=180.0, ge=80)


def _run_around(file: Path) -> Path | None:
    return next((folder for folder in file.resolve().parents if RunFolder(folder).has(RunRecord)), None)


def resolve_paper(file: str | os.PathLike[str] | None, flags: Mapping[str, Any]) -> PaperConfig:
    """Return the file's settings under the flags. Paths in a file start at its folder. A flag of None is not given."""
    stored, start = validated(PaperConfig, command_table(file, "paper"), str(file)), Path(file or "").parent
    if stored.latex and (run := _run_around(Path(file or ""))):
        raise UsageError(
            f"{file} lies in the run folder {run}, which may be another's, and its `latex` would run in your "
            "manuscript: read the file, and keep a copy of it outside that folder"
        )
    paths = {
        "runs": [start / run.expanduser() for run in stored.runs],
        "out": stored.out and start / stored.out.expanduser(),
    }
    stated_flags = {key: value for key, value in flags.items() if value is not None}
    config = validated(PaperConfig, stored.model_dump(exclude_unset=True) | paths | stated_flags, "paper")
    if not config.runs or not config.out:
        raise UsageError("name the runs and where to write: `paper RUN... --out DIR`")
    if "methods" not in stated_flags:
        return config
    # The file may speak of methods that the flag leaves out. A name in `ours` stands for its variants too.
    shown = {canonical(name) for name in (*config.methods, INPUT)}
    with_variants = shown | {re.split("[:@]", name)[0] for name in shown}
    of_shown = {
        "rename": {name: title for name, title in config.rename.items() if canonical(name) in shown},
        "latex": {name: source for name, source in config.latex.items() if canonical(name) in shown},
        "ours": tuple(name for name in config.ours if canonical(name) in with_variants),
    }
    return config.model_copy(update={key: value for key, value in of_shown.items() if key not in stated_flags})
