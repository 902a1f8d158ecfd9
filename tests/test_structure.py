"""The engine is told what it needs to know, and its files import one another one way."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
PACKAGES = ("ldct_bench", "methods", "datasets", "reports")


def test_no_files_import_each_other_in_a_circle(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 200  # it raises on a circle


def test_nothing_watches_attributes_or_hides_every_error():
    sources = [file for package in PACKAGES for file in (ROOT / package).rglob("*.py")]
    forbidden = re.compile(r"__getattribute__|suppress\([^)]*\b(Base)?Exception\b")
    assert [file.name for file in sources if forbidden.search(file.read_text(encoding="utf-8"))] == []
