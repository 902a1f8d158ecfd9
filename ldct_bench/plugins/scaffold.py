"""`ldct-bench plugin new`."""

import re
from pathlib import Path
from string import Template

from ldct_bench.contract import registry
from ldct_bench.errors import UsageError


def new_plugin(name: str, *, function: bool = False) -> Path:
    """Write NAME.py into the current folder: a small network, or a method that learns nothing."""
    registry.check_name(name)
    if any(registry.canonical(kind.name) == registry.canonical(name) for kind in registry.methods()):
        raise UsageError(f"the name '{name}' is taken: choose another")
    path = Path(f"{name}.py")
    if path.exists():
        raise UsageError(f"{path} exists, and nothing is overwritten: choose another name")
    title = "".join(part.capitalize() for part in re.split("[-_]", name if name[0].isalpha() else f"the-{name}"))
    template = Path(__file__).parent / "templates" / ("function.txt" if function else "network.txt")
    text = Template(template.read_text(encoding="utf-8")).substitute(name=name, title=f"{title}Method", file=path)
    path.write_text(text, encoding="utf-8")
    return path
