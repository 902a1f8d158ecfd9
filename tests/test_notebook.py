"""The manual's notebook runs in a real kernel, and shows its tables and pictures."""

import json
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[1] / "docs/start/notebook.ipynb"
ONLY_TABLES = """
import ldct_bench.registry, ldct_bench.reports.plain_tables
ldct_bench.registry.reports = lambda: [ldct_bench.reports.plain_tables.PlainTables]
"""
"""The report's figures would take most of the time, and other tests look at them."""


def test_the_notebook_stores_no_outputs():
    assert not any(cell.get("outputs") for cell in json.loads(NOTEBOOK.read_bytes())["cells"])


@pytest.mark.slow
def test_the_notebook_runs(tmp_path, monkeypatch):
    import nbformat  # the tests at the dependencies' minimum have no Jupyter
    from nbclient import NotebookClient

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # so that no kernel or profile of the user's is taken
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(ONLY_TABLES))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [cell.outputs for cell in notebook.cells[1:] if cell.cell_type == "code"]
    ranking, table, chart, images, scores = ([output.data for output in shown if "data" in output] for shown in outputs)
    assert [len(shown) for shown in (ranking, table, chart, images, scores)] == [1] * 5
    assert "RED-CNN (compact)</td>" in ranking[0]["text/html"]
    assert "FAILED" not in ranking[0]["text/html"]
    assert "gain_low_db" in table[0]["text/html"]
    assert ("image/png" in chart[0], "image/png" in images[0]) == (True, True)
    assert scores[0]["text/plain"].startswith("{'psnr': ")
