"""What a table, a caption or the methods paragraph says is true of its run."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from processes import config, stamp_again

import ldct_bench
from ldct_bench import Results
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.paired import holm
from ldct_bench.reports.beyond.measures import bias_notices
from ldct_bench.reports.scores import charts, findings, tables


def edited(run, job, **values):
    record = json.loads((path := run / "jobs" / job / "job.json").read_bytes())
    path.write_text(json.dumps(record | values))
    return record


def test_failed_seeds_unequal_steps_and_variants_show_wherever_the_number_does(run_copy):
    edited(run_copy, "redcnn.fold0.seed1", status="failed", cause="KeyError: 'scans/Jane Doe/1.dcm'")
    first = edited(run_copy, "redcnn.fold0.seed0")
    shutil.copytree(run_copy / "jobs/redcnn.fold0.seed0", run_copy / "jobs/redcnn.tied.fold0.seed0")
    longer = {"costs": first["costs"] | {"steps": 700}, "card": first["card"] | {"title": "Tied"}}
    edited(run_copy, "redcnn.tied.fold0.seed0", variant="tied", **longer)
    stamp_again(run_copy)
    report = ldct_bench.report(run_copy, quiet=True).path / "report"

    files = [path for suffix in ("tex", "md", "csv") for path in report.glob(f"tables/*.{suffix}")]
    with_numbers = [
        text for path in files if "Tied" in (text := path.read_text(encoding="utf-8")) and "RED-CNN" in text
    ]
    assert len(with_numbers) > 30
    assert all("only 1 of 2 seeds" in text for text in with_numbers)
    scores = (report / "tables/scores-abdomen-dose25.md").read_text(encoding="utf-8")
    assert ("12 steps" in scores, "700 steps" in scores) == (True, True)
    methods = (report / "methods.tex").read_text()
    assert all(message in methods for message in ("only 1 of 2 seeds", "RED-CNN and Tied are variants", "700 steps"))
    assert "No method had a search" not in methods
    captions = [line for line in (report / "report.tex").read_text().splitlines() if "Mean score against dose" in line]
    assert "only 1 of 2 seeds" in captions[0]
    assert not [path for path in report.rglob("*.*") if b"Jane" in path.read_bytes() and path.suffix in (".tex", ".md")]


def test_a_run_that_trains_nothing_says_so_and_the_inputs_bias_is_blamed_on_the_input(tmp_path):
    file = config(tmp_path, "")
    for path in tmp_path.glob("data/low/*.npy"):
        np.save(path, np.load(path) + 8)
    results = ldct_bench.run("input", config=file, out=tmp_path / "run", quiet=True)
    methods = (results.path / "report/methods.tex").read_text()
    assert ("No method was trained here" in methods, "for training" in methods, "heckpoint" in methods) == (
        True,
        False,
        False,
    )
    leads = [notice.lead for notice in bias_notices(Summary(results))]
    assert leads == ["The input's own soft tissue differs from the reference's:"]


@pytest.mark.slow
def test_a_verdict_names_the_pair_that_was_tested(run_copy):
    summary = Summary(ldct_bench.report(run_copy, baseline="input", quiet=True))
    leader, second, _ = summary.primary_block.ranking()
    message = findings.answer(summary, summary.primary_block).text
    assert "input" not in (leader, second)
    assert "its lead over Input holds" in message
    assert f"its lead over {summary.methods[second].card.title} " in message
    table = pd.read_csv(run_copy / "report/tables/differences-psnr-abdomen-dose25.csv")
    assert table["Method"].iloc[-1] == f"{summary.titles[leader]} minus {summary.titles[second]}"
    assert table["p (Holm)"].tolist() == pytest.approx(holm(table["p"].tolist()))


@pytest.mark.slow
def test_a_later_command_keeps_the_projections_of_the_jobs_that_stay(tmp_path):
    dataset = {"size_px": 64, "doses": [0.25], "train_subjects": 1, "validation_subjects": 1, "test_subjects": 1}
    for methods in ("mbir-tv", "input"):
        ldct_bench.run(methods, dataset=dataset, out=tmp_path, quiet=True)
        assert all(entry.projections for entry in Results(tmp_path).data.index.entries)


def test_the_cost_chart_has_the_plain_times_of_the_cost_table(simulated_run):
    results = Results(simulated_run)
    own, other = results.costs["method"] == "redcnn", results.costs["method"] == "input"
    results.costs.loc[other, ["fast_paths", "plain_seconds_per_slice"]] = ["Winograd", 3.0]
    for fast_paths, plain, expected in (("Winograd", 2.0, [2.0]), ("none", np.nan, [1.0]), ("", np.nan, [])):
        results.costs.loc[own, ["fast_paths", "seconds_per_slice", "plain_seconds_per_slice"]] = [fast_paths, 1, plain]
        summary = Summary(results)
        table, chart = tables.cost_table(summary), charts.quality_against_cost(summary, summary.primary_block)
        cell = table.rows[-1][table.header.index("s/slice without it")]
        timed = [axes for axes in chart.drawing.axes if axes.get_xlabel() == "Seconds per slice"]
        assert [line.get_xdata()[0] for axes in timed for line in axes.lines] == expected
        assert ([cell.value] if np.isfinite(cell.value) else []) == expected
