"""The headline, the order and the bold type agree with the tests, whatever the subjects' numbers of slices."""

import io
import re
from copy import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ldct_bench import Results
from ldct_bench.cli.ranking import print_ranking
from ldct_bench.evaluation.manuscript import Manuscript
from ldct_bench.evaluation.selection import Pick, Selection
from ldct_bench.evaluation.summary import PLACE, Summary
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.reports.formats.csv_table import csv_lines
from ldct_bench.reports.formats.tex_table import tex_table
from ldct_bench.reports.manuscript.columns import columns_of
from ldct_bench.reports.manuscript.markup import Markup
from ldct_bench.reports.manuscript.table import paper_table, written_out
from ldct_bench.reports.plain_tables import markdown
from ldct_bench.reports.scores import datasets, failures, findings, tables


def summary_of(run, slices, psnr, baseline):
    """`slices` counts each subject's, and `psnr` is by method, as (seeds, slices). GMSD is PSNR's negative."""
    results = Results(run)
    input_job, like = (next(job for job in results.jobs if job.method == name) for name in ("input", "redcnn"))
    places = pd.DataFrame({"subject": np.repeat([f"S{n:02d}" for n in range(len(slices))], slices)})
    places = places.assign(series="1", slice=places.index, dose=0.25, region="whole", protocol="abdomen")
    results.costs, results.measures = results.costs.iloc[:0], results.measures.iloc[:0]
    results.jobs, rows = [], []
    for name, seeds in psnr.items():
        for seed, values in enumerate(np.atleast_2d(seeds)):
            card = like.card.model_copy(update={"title": name.title(), "size": ""})
            update = {"method": name, "seed": seed, "card": card}
            results.jobs.append(input_job if name == "input" else like.model_copy(update=update))
            own = places.assign(method=name, variant="", train_dose="all", fold=0, seed=seed)
            rows += [own.assign(metric="psnr", value=values), own.assign(metric="gmsd", value=-values)]
    results.scores, results.scoring.baseline = pd.concat(rows), baseline
    results.protocol_scores = pd.concat(results.scores.assign(protocol=name) for name in PROTOCOLS)
    return Summary(results)


def manuscript_table(summary):
    places = summary.primary_block.rows[PLACE].drop_duplicates().itertuples(index=False)
    entry = next(iter(summary.tested.values()))
    summary = copy(summary)
    summary.tested = {n: replace(entry, **place._asdict()) for n, place in enumerate(places)}
    selection = Selection.of([summary], summary.blocks, {Pick(0, key): title for key, title in summary.titles.items()})
    manuscript = Manuscript([selection], Pick(0, summary.baseline), ["psnr", "gmsd"])
    citations = [method.card.citation for method in summary.methods.values() if method.card.citation]
    return written_out(paper_table(manuscript, columns_of(manuscript)), Markup(manuscript, citations))


def marks_of(table, column):
    return [[row[0].text for row in table.rows if row[column].rank == rank] for rank in ("best", "second")]


def test_one_long_scan_does_not_outvote_nine_subjects(simulated_run, capsys):
    alpha = 30 + np.repeat([0.6, -0.35], [120, 27])
    psnr = {"input": np.full(147, 25.0), "alpha": alpha, "beta": np.full(147, 30.0)}
    summary = summary_of(simulated_run, [120] + [3] * 9, psnr, "beta")
    answer, other = findings.answer(summary, summary.primary_block), "the first two are Alpha and then Beta by PSNR"
    assert answer.lead == "Beta leads at 25% dose with 30.00 dB PSNR."
    assert re.search(r"its lead over Alpha holds after Holm's correction \(\+0\.2[56] dB", answer.text)
    assert other in answer.text
    over_slices = f"30.43 ± {alpha.std(ddof=1):.2f}"
    for table in (tables.score_table(summary, summary.primary_block, "scores"), manuscript_table(summary)):
        assert other in table.caption
        assert "the first figure is the mean over subjects" in table.caption.lower()
        assert re.search(rf"Alpha \| <u>29\.7[45]</u>.* \({over_slices}\)", markdown(table))
        assert r"\textbf{30.00}" in str(tex_table(table, "scores"))
        row = pd.read_csv(io.StringIO("".join(csv_lines(table))), index_col=0).loc["Alpha"]
        assert row[["PSNR (dB)", "PSNR (dB) over slices", "PSNR (dB) SD"]].tolist() == pytest.approx(
            [29.745, alpha.mean(), alpha.std(ddof=1)]
        )
    assert "the second best holds in PSNR and GMSD." in table.caption
    assert tables.seed_table(summary, summary.primary_block, "seeds").rows[1][2].value == pytest.approx(29.745)
    for table, column in (
        (tables.protocol_tables(summary, summary.primary_block)[0], 1),
        (tables.transfer_table(summary), 2),
        (datasets.overview({"a": summary, "b": summary})[1].items[0], 2),
    ):
        assert marks_of(table, column) == [["Beta"], ["Alpha"]]
    print_ranking(summary.results)
    assert re.search(rf"lead holds.*1 Beta.*2 Alpha.*{over_slices}.*{other}", capsys.readouterr().out, re.DOTALL)


@pytest.mark.slow
def test_nothing_contradicts_its_test_over_unbalanced_subjects(simulated_run, capsys):
    rng, seen = np.random.default_rng(0), SimpleNamespace(holds=0, reversed=0, chosen_pair=0)
    for _ in range(40):
        slices = np.exp(rng.uniform(1.2, 5, rng.integers(8, 12))).astype(int)
        names, subject = ["input", "alpha", "beta", "gamma"], np.repeat(np.arange(len(slices)), slices)
        scale, psnr = rng.choice([0.003, 1]), {}  # at the first, methods print alike
        for name in names:
            effects = rng.normal(0, 0.7) + rng.normal(0, 0.2, len(slices))
            effects[slices.argmax()] += rng.normal(0, 2)
            seeds = 1 if name == "input" else 2
            psnr[name] = 30 + scale * (effects[subject] + rng.normal(0, 0.1, (seeds, len(subject))))
            psnr[name][rng.random(psnr[name].shape) < 0.01] = rng.choice([np.inf, np.nan])
        summary = summary_of(simulated_run, slices, psnr, rng.choice(names))
        block, answer = summary.primary_block, findings.answer(summary, summary.primary_block)

        scores = pd.DataFrame({name.title(): seeds.mean(axis=0) for name, seeds in psnr.items()}, subject)
        scores = scores[np.isfinite(scores).all(axis=1)]
        means = scores.groupby(level=0).mean().mean().sort_values(ascending=False)
        order, by_slices = list(means.index), list(scores.mean().sort_values(ascending=False).index)
        assert answer.lead.startswith(f"{order[0]} leads")
        assert ("the first two are" in answer.text) == (by_slices[:2] != order[:2])
        for table in (tables.score_table(summary, block, "scores"), manuscript_table(summary)):
            assert marks_of(table, 1) == marks_of(table, 2) == [order[:1], order[1:2]]
        print_ranking(summary.results)
        assert re.findall(r"(?m)^ \d (\w+)", capsys.readouterr().out) == order
        for metric, sign in (("psnr", 1), ("gmsd", -1)):
            family = {
                (test.method.title(), test.against.title()): test
                for test in block.comparisons(summary.baseline, metric)
            }
            for (method, against), test in family.items():
                assert sign * test.difference == pytest.approx(means[method] - means[against])
            (lead,) = (test for pair, test in family.items() if set(pair) == set(order[:2]))
            assert np.isfinite(lead.p_holm)
            assert (f"its lead over {order[1]} holds" in answer.text) == (lead.p_holm <= 0.05)
        assert "(−" not in answer.text
        seen.holds += lead.p_holm <= 0.05
        seen.reversed += by_slices[0] != order[0]
        seen.chosen_pair += lead.against != summary.baseline
    assert min(vars(seen).values()) >= 5, seen


def test_a_slice_that_one_seed_lacks_leaves_every_mean(simulated_run):
    psnr = {
        "input": np.array([20.0, 22, 60]),
        "alpha": np.array([[30, 32, np.inf], [30, 32, 90]]),
        "beta": np.array([29.0, 31, 80]),
        "exact": np.full(3, np.inf),
    }
    summary = summary_of(simulated_run, [3], psnr, "input")
    block = summary.primary_block
    assert block.means()["psnr"].dropna().to_dict() == {"input": 21, "alpha": 31, "beta": 30}
    assert block.seed_means()["psnr"]["alpha"].tolist() == [31, 31]
    assert block.ranking() == ["alpha", "beta", "input"]
    cells = {row[0].text: row[1] for row in tables.score_table(summary, block, "scores").rows}
    assert [(cells[name].text, cells[name].note) for name in ("Beta", "Exact")] == [
        ("30.00 ± 1.41", "1 missing"),
        ("n/a", "3 missing"),
    ]
    assert re.search("Left out for all methods.*1 slice.*Not ranked.*Exact", findings.answer(summary, block).text)
    assert [row[0].text for row in tables.protocol_tables(summary, block)[1][0].rows] == ["Alpha", "Beta", "Input"]
    assert "where both are finite" in failures._finding(summary).lead


def test_nothing_leads_where_no_slice_is_shared(simulated_run):
    summary = summary_of(simulated_run, [2], {"input": np.array([20, np.inf]), "alpha": np.array([np.inf, 9])}, "input")
    assert findings.answer(summary, summary.primary_block).lead == "Nothing is ranked at 25% dose."
    assert marks_of(tables.score_table(summary, summary.primary_block, "scores"), 1) == [[], []]
    assert marks_of(manuscript_table(summary), 1) == [[], []]
    assert not summary.primary_block.comparisons("input")


def test_a_sweeps_rows_are_in_the_order_of_its_values(simulated_run):
    results = Results(simulated_run)
    rates = {"m0p5": -0.5, "1em05": 1e-5, "0p25": 0.25, "0p5": 0.5}
    variants = {
        f"width-{width}-rate-{name}": {"arguments": {"rate": rate, "width": width}}
        for width in (8, 16, 128)
        for name, rate in rates.items()
    }
    like, _ = next(job for job in results.jobs if job.method == "redcnn"), results.scores
    results.jobs = [like.model_copy(update={"variant": name, "settings": variants[name]}) for name in sorted(variants)]
    assert list(Summary(results).methods) == [f"redcnn:{name}" for name in variants]
