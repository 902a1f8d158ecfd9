"""`--metrics radiomics`, on controls whose fault is known."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scans import save_array
from scipy import ndimage

import ldct_bench
from ldct_bench import Results, registry
from ldct_bench.core.errors import UsageError
from ldct_bench.evaluation.radiomic_concordance import concordance
from ldct_bench.evaluation.radiomic_features import COLUMNS, reference_rows
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics import radiomics
from ldct_bench.metrics.radiomics import CLASSES, FEATURES
from ldct_bench.reports.beyond.radiomics import items
from ldct_bench.reports.layout.document import Tabs

pytest.importorskip("zrad")
ROIS = "name,row,column,height,width,slice\nliver,8,8,16,16,\nfat,26,26,12,12,\nrare,26,8,12,12,0\ntiny,8,30,9,9,\n"
TEXTURE_CLASSES = list(CLASSES)[1:]


class EmptyReport(ldct_bench.Report):
    def write(self, results, folder):
        (folder / "index.html").touch()


@pytest.fixture(scope="module", autouse=True)
def _without_reports():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "reports", lambda: [EmptyReport])
        yield


@pytest.fixture(scope="module")
def controls(tmp_path_factory):
    """Five subjects with 2 to 4 slices, whose HU and noise differ. `near` is a good denoiser, beside three faults."""
    folder, rng = tmp_path_factory.mktemp("radiomics"), np.random.default_rng(0)
    for subject, slices in enumerate((2, 2, 2, 2, 4)):
        full = np.full((slices, 48, 48), -1000.0)
        for hu in full:
            hu[4:44, 4:44] = rng.normal(rng.uniform(40, 80), rng.uniform(10, 30), (40, 40))
            hu[26:38, 26:38] -= 160
        low = full + rng.normal(0, 8, full.shape)
        near = 0.75 * full + 0.25 * low
        pasted = near.copy()
        pasted[:, 12:18, 12:18] += 150
        stacks = {"data/full": full, "data/low": low, "near": near}
        stacks |= {"blur": ndimage.gaussian_filter(full, (0, 1, 1)), "shift": near + 25, "pasted": pasted}
        for name, stack in stacks.items():
            save_array(folder / name / f"patient{subject}.npy", stack.astype(np.float32))
    (folder / "rois.csv").write_text(ROIS)
    return ldct_bench.evaluate(
        outputs={name: folder / name for name in ("near", "blur", "shift", "pasted")},
        data=folder / "data",
        dataset={"slice_axis": 0},
        rois=folder / "rois.csv",
        metrics="radiomics",
        out=folder / "run",
        quiet=True,
    )


@pytest.fixture(scope="module")
def concordances(controls):
    return controls.radiomic_concordance().set_index(["region", "method", "feature_class"]).sort_index()


@pytest.fixture
def copy(controls, tmp_path):
    return Path(shutil.copytree(controls, tmp_path / "copy"))


@pytest.mark.slow
def test_it_catches_a_blur_a_shift_and_a_pasted_structure(concordances):
    liver = concordances.loc["liver"]
    value, low, high = (liver[column].unstack() for column in ("ccc", "ccc_low", "ccc_high"))
    assert value.loc["near"].min() > 0.9
    assert (high.loc["blur", TEXTURE_CLASSES] < low.loc["near", TEXTURE_CLASSES]).all()
    assert high.loc["shift", "first_order"] < low.loc["near", "first_order"]
    assert value.loc["shift", "ngtdm"] > 0.8  # which hardly depends on the level
    assert (high.loc["pasted"] < low.loc["near"]).all()
    assert concordances.loc["fat", "pasted"].equals(concordances.loc["fat", "near"])


@pytest.mark.slow
def test_a_class_has_the_mean_of_lins_coefficients_and_subjects_count_equally(controls, concordances):
    features = controls.radiomic_features.query("region == 'liver'").sort_values(["subject", "slice"])
    reference, blurred = features.query("image == 'reference'"), features.query("method == 'blur'")
    weights, coefficients = 1 / reference.groupby("subject")["slice"].transform("size"), []
    for feature in CLASSES["glcm"].features:
        pair = np.array([reference[feature], blurred[feature]])
        covariance, means = np.cov(pair, aweights=weights, bias=True), np.average(pair, axis=1, weights=weights)
        coefficients.append(2 * covariance[0, 1] / (covariance.trace() + np.ptp(means) ** 2))
    row = concordances.loc["liver", "blur", "glcm"]
    assert (row.ccc, row.samples, row.resampled) == (pytest.approx(np.mean(coefficients)), 12, "subjects")


@pytest.mark.slow
def test_features_have_a_table_of_their_own_without_tiny_regions(controls, concordances):
    features = controls.radiomic_features
    assert features.query("image == 'reference'").region.value_counts().to_dict() == {"liver": 12, "fat": 12, "rare": 5}
    assert len(features) == 29 * (1 + len(controls.jobs))
    assert np.isfinite(features[FEATURES]).all(axis=None)
    assert not {"radiomics", *FEATURES} & {*controls.scores.metric, *controls.table().columns}
    assert concordances.loc["rare"].ccc.isna().all()
    assert "needs 10 samples" in concordances.loc["rare"].note.iloc[0]


@pytest.mark.slow
def test_a_methods_values_do_not_depend_on_the_others_and_only_lost_features_are_redone(
    copy, concordances, monkeypatch
):
    for folder in (copy / "jobs").iterdir():
        if not folder.name.startswith("blur"):
            shutil.rmtree(folder)
    next(copy.glob("jobs/blur*/metrics/radiomics.csv")).write_text("")
    calls, compute = [], radiomics.region_features
    monkeypatch.setattr(radiomics, "region_features", lambda *region: calls.append(1) or compute(*region))
    alone = ldct_bench.report(copy, quiet=True).radiomic_concordance().set_index(concordances.index.names).sort_index()
    pd.testing.assert_frame_equal(alone, concordances.query("method == 'blur'"), check_exact=True)
    assert len(calls) == 29  # of that job, and not of the reference

    dropped = ldct_bench.report(copy, metrics="none", quiet=True)
    assert (items(Summary(dropped)), (copy / "radiomics.csv").exists()) == ([], False)
    with pytest.raises(UsageError, match="report --metrics radiomics"):
        dropped.radiomic_concordance()


@pytest.mark.slow
def test_masks_take_the_place_of_boxes(controls):
    scoring = controls.scoring.model_copy(update={"masks": ["fat"]})
    rows = reference_rows(controls.folder, scoring, controls.data, controls.data.tested[0])
    assert [row[COLUMNS.index("region")] for row in rows] == ["fat"]


def _changed(controls, change):
    """Summarise the run as if its features were others."""
    results = Results(controls)
    results.radiomic_features = change(controls.radiomic_features)
    return Summary(results)


@pytest.mark.slow
def test_a_slice_that_two_folds_test_counts_once(controls, concordances):
    def with_second_fold(table):
        return pd.concat([table, table.query("method == 'blur' and slice == 0").assign(fold=1)])

    estimates = concordance(summary := _changed(controls, with_second_fold), summary.primary_block).estimates
    assert estimates["blur"]["glcm"].value == pytest.approx(concordances.loc["whole", "blur", "glcm"].ccc)


@pytest.mark.slow
def test_it_says_why_an_interval_a_feature_or_a_value_is_missing(controls):
    def pooled(change):
        return concordance(summary := _changed(controls, change), summary.primary_block)

    subjects = sorted(set(controls.radiomic_features.subject))
    two_subjects = pooled(lambda table: table[table.subject.isin(subjects[-2:])])
    assert (two_subjects.resampled, np.isfinite(two_subjects.estimates["blur"]["glcm"]).all()) == ("slices", True)
    four_slices = pooled(lambda table: table[table.subject.isin(subjects[:2])])
    assert np.isfinite(four_slices.estimates["blur"]["glcm"]).tolist() == [True, False, False]
    assert "An interval needs 5 slices." in four_slices.notes
    constant = pooled(lambda table: table.assign(stat_min=table.stat_min.where(table.image == "output", 0)))
    assert constant.notes == ("Left out as constant in the reference: 1 feature.",)
    assert constant.estimates["near"]["first_order"].value > 0.99
    partial = pooled(lambda table: table[(table.method != "blur") | (table.subject != subjects[0])])
    assert (np.isnan(partial.estimates["blur"]["glcm"].value), "not tested on all" in partial.notes[0]) == (True, True)
    assert partial.estimates["near"] == pooled(lambda table: table).estimates["near"]


@pytest.mark.slow
def test_the_report_leads_with_its_finding_and_has_the_inputs_row(controls, concordances):
    finding, meaning, tables, _ = items(Summary(controls))
    assert f"where the input has {concordances.loc['whole', 'input'].ccc.mean():.2f}." in finding.lead
    assert ("pools 3 regions" in finding.text, "cannot show" in meaning.text) == (True, True)
    assert isinstance(tables, Tabs)
    assert [table.tab for table in tables.items] == ["All regions", "fat", "liver"]
    shown = [cell.value for cell in tables.items[2].rows[0][1:]]
    assert shown == concordances.loc["liver", "input"].ccc[list(CLASSES)].tolist()
    (no_finding,) = items(_changed(controls, lambda table: table.iloc[:0]))
    assert "this has 0" in no_finding.text


def test_a_missing_library_is_refused_before_anything_is_made(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(radiomics, "find_spec", lambda name: None)
    outcome = cli("run", "--methods", "redcnn", "--metrics", "radiomics", "--out", tmp_path / "run")
    assert (outcome.status, "z-rad" in outcome.err, (tmp_path / "run").exists()) == (2, True, False)


def test_score_says_where_to_get_it():
    hu = np.pad(np.zeros((32, 32)), 16, constant_values=-1000)
    with pytest.raises(UsageError, match=r"evaluate .* --metrics radiomics"):
        ldct_bench.score(hu, hu + 1, metrics="radiomics")
