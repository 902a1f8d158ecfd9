"""Finding and reading a study's file."""

from pathlib import Path

from ldct_bench.core.errors import unknown
from ldct_bench.core.settings import validated
from ldct_bench.core.spreadsheet import read_toml
from ldct_bench.store.study import Study


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent.parent / "studies").glob("*.toml"))}


def study_file(name: str) -> Path:
    """Return the file of a built-in study by name, or of a user's by path."""
    if name.lower().endswith(".toml"):
        return Path(name)
    if name.lower() not in built_in():
        raise unknown("study", name, [*built_in(), "or a .toml file"])
    return built_in()[name.lower()]


def read_study(path: Path) -> Study:
    return validated(Study, read_toml(path), str(path))
