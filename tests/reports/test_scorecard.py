"""The scorecard says what the tests found, and the same in every format."""

import io
import re
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_ranking import summary_of

from ldct_bench import Results
from ldct_bench.evaluation.costs import duration
from ldct_bench.evaluation.limits import line_of_limits
from ldct_bench.evaluation.scorecard import Standing, scorecard_of, standings
from ldct_bench.evaluation.slice_measures import LESION
from ldct_bench.evaluation.summary import Summary, blocks_of
from ldct_bench.metrics.all_pairs import p_among_all_pairs
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.paired import sign_flip_p
from ldct_bench.reports.formats.csv_table import csv_lines, pasted_rows
from ldct_bench.reports.formats.tex_table import tex_table
from ldct_bench.reports.layout.document import Cell, Table, estimate_cell
from ldct_bench.reports.plain_tables import markdown
from ldct_bench.reports.scores.scorecard import opening


def block_of(psnr):
    """`psnr` has a row per subject and a column per method."""
    rows = psnr.rename_axis(index="subject", columns="key").stack().rename("value").reset_index()
    rows = rows.assign(series="1", slice=0, metric="psnr", part="", dose=0.25, protocol="abdomen", region="whole")
    return blocks_of(rows)[0]


def card_of(summary):
    return scorecard_of(summary, summary.primary_block)


def with_lesions(run, kept):
    """The run's summary, with RED-CNN in the lead, and with these shares of a lesion's contrast."""
    results = Results(run)
    scores, measures = results.scores, results.measures
    scores.loc[(scores.metric == "psnr") & (scores.method == "redcnn"), "value"] += 10
    template = measures[measures.metric == measures.metric.iloc[0]].assign(metric=LESION)
    lesions = template.assign(value=template.method.map(kept))
    results.measures = pd.concat([measures[measures.metric != LESION], lesions])
    return Summary(results)


def test_standings_never_contradict_the_family_of_tests_and_leave_no_pair_out():
    rng, seen = np.random.default_rng(0), Counter()
    for _ in range(40):
        psnr = pd.DataFrame(rng.normal(rng.normal(0, 0.8, 5), 0.5, (10, 5)), columns=list("abcde"))
        block, baseline = block_of(psnr), rng.choice(list("abcde"))
        verdicts, leads = standings(block, baseline), block.leads(baseline)
        assert list(verdicts) == list(psnr.mean().sort_values(ascending=False).index)
        assert Standing.NOT_TESTED not in verdicts.values()
        assert all((verdicts[test.against] == Standing.BEHIND) == test.is_significant for test in leads)
        if baseline not in list(verdicts)[:2] and leads[0].is_significant:
            assert Standing.NOT_TOLD_APART not in verdicts.values()
        seen.update(verdicts[key] for key in set(verdicts) - {test.against for test in leads})
    assert min(seen[Standing.BEHIND], seen[Standing.NOT_TOLD_APART]) >= 5


def test_the_correction_for_all_pairs_is_the_largest_t_of_each_flip():
    scores = pd.DataFrame(np.random.default_rng(1).normal([2, 1, 0], 1, (6, 3)), columns=list("abc"))
    assert p_among_all_pairs(scores[["a", "b"]], "a") == {"a": 1, "b": sign_flip_p(scores.a - scores.b)}
    differences = np.array([scores[first] - scores[second] for first, second in combinations("abc", 2)])
    signs = np.array(list(product((1, -1), repeat=6)))
    sizes = np.abs(stats.ttest_1samp(signs[:, None] * differences, 0, axis=2).statistic)
    expected = [(sizes.max(axis=1) >= size - 1e-9).mean() for size in sizes[0, :2]]
    assert list(p_among_all_pairs(scores, "a").values()) == [1, *expected]
    many = pd.DataFrame({"a": np.linspace(1, 2, 30), "b": 0.0, "same": np.linspace(1, 2, 30)})
    assert p_among_all_pairs(many, "a") == {"a": 1, "b": 1e-4, "same": 1}


def test_a_pair_outside_the_family_is_corrected_for_all_methods():
    """The leader beats `third` on nine of ten subjects: p = 22/1024 alone, but not among all ten pairs."""
    wobble = np.tile([0.3, -0.29], 5)
    psnr = {"first": 0 * wobble, "second": -wobble, "third": [1, *[-1] * 9], "fourth": -2 + wobble, "input": wobble - 5}
    verdicts = standings(block_of(pd.DataFrame(psnr)), "input")
    assert list(verdicts.values()) == ["leads", "not told apart", "not told apart", "behind", "behind"]


@pytest.mark.parametrize(
    ("subjects", "margin_db", "ending"),
    [
        (10, 1.0, "and its lead holds against every other method."),
        (10, 0.01, "but it cannot be told apart from Beta."),
        (6, 1.0, "but 6 subjects are too few to test that lead."),
    ],
)
def test_the_headline_says_how_sure_the_lead_is(simulated_run, subjects, margin_db, ending):
    wobble = np.tile([0.2, -0.2], subjects // 2)
    psnr = {"input": np.full(subjects, 25.0), "alpha": 30 + wobble, "beta": np.full(subjects, 30 - margin_db)}
    card = card_of(summary_of(simulated_run, [1] * subjects, psnr, "input"))
    assert card.headline == f"Alpha leads at 25% dose, 5.00 dB above the input, {ending}"
    interval = stats.ttest_1samp(5 + wobble, 0).confidence_interval()
    assert card.rows[0].gain_db == pytest.approx((5, *interval))


def test_an_interval_over_slices_says_so_and_a_method_without_psnr_comes_last(simulated_run):
    psnr = {"exact": np.full(4, np.inf), "input": np.full(4, 25.0), "alpha": np.array([24.0, 23, 24, 25])}
    card = card_of(summary_of(simulated_run, [4], psnr, "input"))
    assert card.headline == "The untouched input leads at 25% dose, but 1 subject is too few to test that lead."
    assert card.interval_note == "95% interval over 4 slices, for this subject alone"
    assert [(row.rank, row.standing) for row in card.rows] == [(1, "leads"), (2, "not tested"), (None, "not ranked")]
    shown = opening(card, "", "")
    assert shown.axis.low_db < card.rows[1].gain_db.low < 0 < card.rows[1].gain_db.high < shown.axis.high_db


def test_a_leader_that_weakens_lesions_is_marked_in_every_format(simulated_run):
    summary = with_lesions(simulated_run, {"input": 1.0, "gaussian": 0.9, "redcnn": 0.6})
    card = card_of(summary)
    assert card.headline.endswith("holds against every other method, but it weakens faint lesions.")
    assert re.fullmatch(r"It keeps 60% of a faint lesion's contrast and takes .* per slice\.", card.price)
    table = opening(card, "", "")
    assert "60% **!**" in markdown(table)
    assert r"\textbf{!}\,60\%" in str(tex_table(table, "scorecard"))
    saved = pd.read_csv(io.StringIO("".join(csv_lines(table))), index_col=0)
    assert saved["Lesion contrast kept marked"].dropna().to_dict() == {"RED-CNN": "yes"}
    assert "weakens" not in card_of(with_lesions(simulated_run, {"input": 1, "gaussian": 0.6, "redcnn": 0.9})).headline


@pytest.mark.parametrize(
    ("kept", "ending"),
    [
        ((0.6, 0.82, 0.95), "Beta keeps 82%, for 1.00 dB less."),
        ((0.6, 0.5, 0.7), "Gamma keeps 70%, for 2.00 dB less."),
        ((0.6, 0.5, 0.4), "Controls aside, no method keeps more."),
    ],
)
def test_a_gentler_method_is_named_beside_a_leader_that_weakens_lesions(simulated_run, kept, ending):
    psnr = {name: np.full(2, 30.0 - rank) for rank, name in enumerate(("alpha", "beta", "gamma", "input"))}
    summary = summary_of(simulated_run, [2], psnr, "input")
    rows = summary.results.scores.query("metric == 'psnr'")
    summary.results.measures = rows.assign(
        metric=LESION, value=rows.method.map(dict(zip(psnr, (*kept, 1), strict=True)))
    )
    assert card_of(summary).price.endswith(ending)


def test_a_run_without_measures_says_why_and_has_no_empty_columns(simulated_run):
    results = Results(simulated_run)
    results.measures = results.measures.iloc[:0]
    card = card_of(Summary(results))
    assert card.columns == []
    assert "older than the measure" in " ".join(card.notes)
    assert card.price.endswith("What it does to lesions is not measured.")


def test_times_are_without_fast_paths(simulated_run):
    results = Results(simulated_run)
    columns = ["fast_paths", "seconds_per_slice", "plain_seconds_per_slice"]
    results.costs.loc[results.costs.method == "redcnn", columns] = ["Winograd", 1.0, 2.0]
    assert [row.seconds for row in card_of(Summary(results)).rows if row.method.key == "redcnn"] == [2.0]
    assert list(map(duration, (0.0004, 0.0412, 0.9996, 123.0))) == ["< 1 ms", "41 ms", "1 s", "120 s"]


def test_the_line_of_limits_names_failures_compact_networks_and_simulation(simulated_run):
    results = Results(simulated_run)
    assert results.scores is not None
    job = next(job for job in results.jobs if job.seed == 1)
    job.status, job.cause = "failed", "KeyError"
    assert re.match("1 job failed; compact networks.*; simulated", line_of_limits({"": Summary(results)}))


def test_the_terminal_and_both_reports_have_one_answer(simulated_run):
    card, printed = card_of(Summary(simulated_run)), repr(simulated_run)
    assert (printed.count(card.headline), printed.count("   method")) == (1, 1)
    assert card.headline in (simulated_run.path / "report/index.html").read_text(encoding="utf-8")
    source = (simulated_run.path / "report/report.tex").read_text()
    assert card.headline.replace("%", r"\%") in source.partition(r"\section")[0]
    assert re.search(r"Not printed: 1 more table of this kind, at 50\\% dose", source)
    saved = pd.read_csv(simulated_run.path / "report/tables/scorecard-abdomen-dose25.csv")
    assert saved["Gain (dB)"].tolist() == pytest.approx(simulated_run.table(dose=0.25).gain_db.tolist())


def test_an_interval_is_exported_unrounded_and_pasted_apart_from_its_value():
    rows = [[Cell("A"), estimate_cell(Estimate(1.2345, 1.0123, 1.4567), ".1f")]]
    table = Table("d", "Detection. Of discs.", ["Method", "d′"], rows, dose="5% dose")
    assert csv_lines(table)[1].startswith("A,1.2345,1.0123,1.4567,")
    assert pasted_rows(table)[1:] == [["A", "1.2", "1.0 to 1.5"], ["Detection. Of discs."]]
    assert r"\caption{Detection, at 5\% dose.}" in str(tex_table(table, "d"))


def test_an_open_bound_is_exported_as_an_empty_cell():
    rows = [[Cell("A"), Cell("at least 12 mGy", float("nan"), bounds=(12.0, float("nan")))]]
    assert csv_lines(Table("d", "Doses.", ["Method", "Matching dose"], rows))[1].startswith("A,,12.0,,Doses.")


def test_a_column_knows_which_end_is_best():
    rows = [[Cell("A"), *[Cell("1", 1.0)] * 3], [Cell("B"), Cell("2", 2.0, rank="best"), *[Cell("2", 2.0)] * 2]]
    table = Table("t", "T.", ["Method", "abdomen", "GMSD ↓", "Bias"], rows)
    assert [replace(table, best={"Bias": "zero"}).best_in(column) for column in (1, 2, 3)] == ["high", "low", "zero"]
