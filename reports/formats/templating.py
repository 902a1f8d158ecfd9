"""What the formats share in filling their templates."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ldct_bench.core.citation import Citation

from ..layout.document import Figure, Heading, Table, Tabs
from ..layout.opening import Opening

TEMPLATES = Path(__file__).parent.parent / "templates"


def _is(kind: type) -> Callable[[object], bool]:
    return lambda item: isinstance(item, kind)


def environment(**options: Any) -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(TEMPLATES)
    env = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, **options
    )
    env.policies["json.dumps_kwargs"] = {"sort_keys": False}
    env.tests.update(tabs=_is(Tabs), table=_is(Table), figure=_is(Figure), heading=_is(Heading), opening=_is(Opening))
    env.tests["finite"] = math.isfinite
    env.filters["authors"] = lambda names: names.replace(" and others", " et al.").replace(" and ", ", ")
    return env


def with_citations(
    text: str, references: Sequence[Citation], escape: Callable[[str], str], cite: Callable[[int, Citation], str]
) -> str:
    """Escape `text`, and write each `[@key]` of a known reference as `cite(number, reference)` has it."""
    known = {f"[@{citation.key}]": cite(number, citation) for number, citation in enumerate(references, start=1)}
    return "".join(known.get(part) or escape(part) for part in re.split(r"(\[@\w+\])", text))
