"""`Results` shows the numbers of the terminal and the report, and finds images by the report's names."""

import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scans import STORED_HU, low_and_full, save_array
from scipy import stats

import ldct_bench
from ldct_bench import Results, UsageError
from ldct_bench.cli.ranking import print_ranking
from ldct_bench.evaluation.scorecard import scorecard_of
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reports.plain_tables import PlainTables

AWKWARD = "B & <i>$x_$"


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    """Two data sets of private subjects, whose slices are numbered from 5. Both call their first `subject-01`."""
    folder = tmp_path_factory.mktemp("results")
    for offset, name in ((0, "a"), (50, "b")):
        for subject in (1, 2):
            for number in (5, 6):
                images = low_and_full(offset + 10 * subject + number)
                for side, hu in zip(("low", "full"), images, strict=True):
                    save_array(folder / f"{name}/{side}/patient{offset + subject}/slice{number}.npy", hu)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ldct_bench.registry.reports", lambda: [PlainTables])
        data = {"A": folder / "a", AWKWARD: folder / "b"}
        return ldct_bench.evaluate("gaussian", data=data, out=folder / "run", quiet=True)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_terminal_and_a_notebook_show_the_commands_ranking(simulated_run, capsys):
    print_ranking(simulated_run)
    printed = capsys.readouterr().out.partition("\nReport:")[0].strip()
    assert repr(simulated_run) == f"Results({str(simulated_run.path)!r})\n\n{printed}"
    assert all(text in printed for text in ("50% dose", "25% dose", "RED-CNN (compact)", "compact networks"))
    assert " ".join(Page(simulated_run._repr_html_()).texts).split() == repr(simulated_run).split()


def test_names_and_causes_stay_text_in_a_notebook(evaluation):
    results = Results(evaluation)
    assert results.scores is not None
    results.jobs[0].card.title, results.jobs[0].cause = "<script>a</script>", "<img src=x>"
    page = Page(results._repr_html_())
    assert page.tags <= {"div", "p", "b", "br", "table", "thead", "tbody", "tr", "th", "td"}
    assert all(text in " ".join(page.texts) for text in (AWKWARD, "<script>a</script>", "<img src=x>"))


def test_a_run_without_scores_still_shows_itself(run_copy):
    (run_copy / "scores.csv").unlink()
    results = Results(run_copy)
    assert re.search(r"No ranking: .*scores\.csv", repr(results))
    assert "No ranking" in results._repr_html_()
    with pytest.raises(UsageError, match=r"scores\.csv"):
        results.table()


def test_the_table_has_the_reports_means_and_paired_intervals(simulated_run):
    table = simulated_run.table()
    assert table[["dose", "rank"]].to_numpy().tolist() == [[dose, rank] for dose in (0.5, 0.25) for rank in (1, 2, 3)]
    for dose, ranking in table.groupby("dose"):
        pd.testing.assert_frame_equal(simulated_run.table(dose=dose), ranking.reset_index(drop=True))
        assert ranking["psnr"].is_monotonic_decreasing
        reported = pd.read_csv(simulated_run.path / f"report/tables/scores-abdomen-dose{100 * dose:g}.csv", index_col=0)
        titles = ranking["label"].str.removesuffix(" (compact)")
        np.testing.assert_allclose(ranking[["psnr", "ssim"]], reported.loc[titles, ["PSNR (dB)", "SSIM"]])
        scores = simulated_run.scores.query("metric == 'psnr' and region == 'whole' and dose == @dose")
        by_subject = scores.pivot_table("value", "subject", "method")
        interval = stats.ttest_rel(by_subject["redcnn"], by_subject["input"]).confidence_interval()
        gain = ranking.set_index("method").loc["redcnn", ["gain_low_db", "gain_db", "gain_high_db"]]
        assert gain.tolist() == pytest.approx([interval.low, np.mean(interval), interval.high])


def test_each_data_set_is_ranked_alone_and_two_subjects_give_the_scorecards_interval(evaluation):
    table = evaluation.table()
    assert table["dataset"].tolist() == ["A", "A", AWKWARD, AWKWARD]
    summary = Summary(evaluation)
    gains_db = [row.gain_db for row in scorecard_of(summary, summary.primary_block).rows]
    np.testing.assert_array_equal(table[["gain_db", "gain_low_db", "gain_high_db"]][:2], gains_db)
    assert np.isfinite(gains_db).all(axis=1).sum() == 1  # the input has no interval
    pd.testing.assert_frame_equal(evaluation.table(dataset="a"), table[:2])
    pd.testing.assert_frame_equal(evaluation.by_dataset["A"].table(), table[:2])


@pytest.mark.parametrize("metric", ["psnr", "GMSD"])
def test_the_chart_has_each_gain_and_interval_in_rank_order(simulated_run, metric):
    for axes, (dose, ranking) in zip(
        simulated_run.plot(metric).axes, simulated_run.table().groupby("dose", sort=False), strict=True
    ):
        means = ranking.set_index("label")[metric.lower()].sort_values(ascending=metric == "GMSD")
        gains = (means - means["Input"]).drop("Input")
        lines, points = axes.collections
        assert axes.get_title() == f"{100 * dose:g}% dose, 10 subjects"
        assert [label.get_text() for label in axes.get_yticklabels()] == list(gains.index)
        assert axes.yaxis_inverted()
        np.testing.assert_allclose(points.get_offsets(), np.column_stack([gains, range(2)]))
        if metric == "psnr":
            bounds = ranking.set_index("label").loc[gains.index, ["gain_low_db", "gain_high_db"]]
            np.testing.assert_allclose([segment[:, 0] for segment in lines.get_segments()], bounds)


@pytest.mark.usefixtures("real_figures")
def test_the_chart_draws_any_name_and_says_what_its_interval_is_over(evaluation):
    chart = evaluation.plot()
    assert [axes.get_title().splitlines()[0] for axes in chart.axes] == ["A", AWKWARD]
    assert "speaks of those subjects alone" in chart.get_supxlabel().replace("\n", " ")
    assert chart._repr_png_().startswith(b"\x89PNG")


def test_a_metric_that_no_slice_has_leaves_its_panel_empty(evaluation):
    (axes,) = evaluation.plot("vif", dataset="A").axes
    assert [text.get_text() for text in axes.texts] == ["No method has a VIF to compare"]


@pytest.mark.parametrize("name", ["format-1", "format-3-evaluation"])
def test_an_earlier_format_has_its_ranking_and_images(name, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / f"stored/{name}.zip", tmp_path)
    results = Results(tmp_path).of_dataset()
    best, entry = results.table().iloc[0], results.data.index.entries[results.data.tested[0]]
    assert f" 1 {best['label']}" in repr(results)
    assert results.image(best["method"], entry.subject, entry.slice, dose=entry.dose).shape == entry.shape


def test_an_image_is_the_one_that_was_scored(simulated_run):
    rows = simulated_run.scores.query("metric == 'psnr' and region == 'whole' and subject == 'S03'")
    assert len(rows) == 8
    for row in rows.itertuples():
        output_hu = simulated_run.image(row.method, row.subject, row.slice, dose=row.dose, seed=row.seed)
        reference_hu = simulated_run.image("reference", "s03", row.slice)
        assert ldct_bench.score(reference_hu, output_hu, metrics="psnr")["psnr"] == pytest.approx(row.value, abs=1e-3)
    assert simulated_run.image("Gaussian", "S03", 0, dose=0.5, seed=1).shape == (80, 80)


def test_a_slice_has_the_reports_number_and_a_subject_either_name(evaluation):
    assert "subject-02:6" in Summary(evaluation).slice_names.values()
    low_hu, reference_hu = low_and_full(50 + 20 + 6)
    np.testing.assert_allclose(evaluation.image("input", "subject-02", 6, dataset=AWKWARD), low_hu, atol=STORED_HU)
    np.testing.assert_array_equal(evaluation.image("reference", "patient52", 6), reference_hu)
    np.testing.assert_array_equal(evaluation.by_dataset[AWKWARD].image("reference", "subject-02", 6), reference_hu)
    with pytest.raises(UsageError, match=re.escape(f"add dataset=, with one of 'A', '{AWKWARD}'")):
        evaluation.image("input", "subject-02", 6)
    with pytest.raises(UsageError, match="has no test slice 0: choose from 5, 6"):
        evaluation.image("input", "patient52", 0)
    with pytest.raises(UsageError, match="the data states none"):
        evaluation.image("input", "patient52", 6, dose=0.25)


def test_a_number_in_two_series_or_of_two_folds_is_not_guessed(evaluation):
    results = Results(evaluation).by_dataset["A"]
    summary = results._summaries["A"]
    summary.tested[1] = replace(summary.tested[1], series="other", slice=5)
    with pytest.raises(UsageError, match=r"more than one series: add series=, with one of .*'other'"):
        results.image("input", "subject-01", 5)
    np.testing.assert_array_equal(results.image("reference", "subject-01", 5, series="other"), results.reference_hu(1))
    (job,) = (method := summary.methods["gaussian"]).jobs
    summary.methods["gaussian"] = replace(method, jobs=(job.model_copy(update={"fold": 1}), job))
    with pytest.raises(UsageError, match="more than one fold: add fold=, with one of 1, 0"):
        results.image("gaussian", "subject-02", 5)
    np.testing.assert_array_equal(results.image("gaussian", "subject-02", 5, fold=0), results.output_hu(job, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.image("redcnn", "S01", 0), "more than one dose: add dose=, with one of 0.5, 0.25"),
        (lambda run: run.image("redcnn", "S01", 0, dose=0.5), "more than one seed: add seed=, with one of 0, 1"),
        (lambda run: run.image("redcnn", "S01", 0, dose=25), "no dose 25: choose from 0.5, 0.25"),
        (lambda run: run.image("redcnn", "S01", 0, dose=0.5, seed=2), "no seed 2: choose from 0, 1"),
        (lambda run: run.image("redcn", "S01", 0), "did you mean 'redcnn'"),
        (lambda run: run.image("redcnn", "S12", 0), "unknown test subject 'S12'"),
        (lambda run: run.image("redcnn", "S01", None), "give the whole number"),
        (lambda run: run.table(protocol="lung"), "no protocol 'lung': choose from 'abdomen'"),
        (lambda run: run.table(dataset="mayo"), "no dataset 'mayo'"),
        (lambda run: run.plot("pnsr"), "did you mean 'psnr'"),
        (lambda run: run.of_dataset(5), "unknown data set '5'"),
        (lambda run: run.output_hu("redcnn", 5), r"call image\(METHOD, SUBJECT, SLICE\)"),
        (lambda run: run.output_hu(run.jobs[0], run.data.splits[0].train[0]), r"no test pair .*call image\("),
        (lambda run: run.output_hu(run.jobs[0].model_copy(update={"status": "pending"}), 0), "has not finished"),
        (lambda run: run.reference_hu(-1), r"no test pair -1.*call image\("),
        (lambda run: run.reference_hu("S01"), r"call image\("),
    ],
)
def test_what_is_ambiguous_or_absent_is_named_and_nothing_is_called_damaged(simulated_run, call, message):
    with pytest.raises(UsageError, match=message) as error:
        call(simulated_run)
    assert "damaged" not in str(error.value)
