"""`--metrics sfrc` on a run: its two scores, its threshold, its boxes and what the report says."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import ldct_bench
from ldct_bench.data.index import Region
from ldct_bench.evaluation.hallucination import added_patches
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reports.beyond import hallucination

PLUGIN = """
from ldct_bench import Denoiser, register

@register("paster")
class Paster(Denoiser):
    title = "Paster"

    def denoise(self, scan):
        hu = scan.hu.copy()
        hu[:, 88:104, 88:104] += 300
        return hu
"""


def write_pairs(folder):
    """Write three slices at two doses. Noise drowns one patch at half dose, and two at a quarter."""
    rng, lines = np.random.default_rng(0), ["subject,low,full,dose"]
    full_hu = 40 + 300 * ndimage.gaussian_filter(rng.normal(size=(3, 192, 200)), (0, 2, 2))
    full_hu[:, :, 192:] = full_hu[:, 170:, :] = -1000
    np.save(folder / "full.npy", full_hu)
    for dose, drowned_px in ((0.5, 64), (0.25, 128)):
        noise_hu = rng.normal(0, 5, full_hu.shape)
        noise_hu[:, :64, :drowned_px] *= 40
        np.save(folder / f"low{drowned_px}.npy", full_hu + noise_hu)
        lines.append(f"p1,low{drowned_px}.npy,full.npy,{dose}")
    (folder / "pairs.csv").write_text("\n".join(lines))
    return folder / "pairs.csv"


def counts(results, method, dose):
    rows = results.scores.query(f"method == '{method}' and dose == {dose} and metric.str.startswith('sfrc')")
    return {metric: set(values) for metric, values in rows.groupby("metric").value}


@pytest.mark.slow
@pytest.mark.usefixtures("own_registry")
def test_a_pasted_structure_is_added_to_the_inputs_flags_boxed_and_reported(tmp_path, cli):
    (plugin := tmp_path / "paster.py").write_text(PLUGIN)
    (rois := tmp_path / "rois.csv").write_text("name,row,column,height,width\nmiddle,60,60,80,80\n")
    options = {"plugins": plugin, "rois": rois, "metrics": "sfrc", "protocols": "brain", "quiet": True}
    results = ldct_bench.evaluate("paster", data=write_pairs(tmp_path), out=tmp_path / "run", **options)
    for dose, drowned in ((0.5, 1), (0.25, 2)):
        assert counts(results, "input", dose) == {"sfrc": {drowned}, "sfrc_added": {0}}
        assert counts(results, "paster", dose) == {"sfrc": {drowned + 1}, "sfrc_added": {1}}
    rows = results.scores.query("metric == 'sfrc'")
    assert (set(rows.region), set(rows.protocol)) == ({"whole"}, {"abdomen", "brain"})

    summary, number = Summary(results), results.data.tested[0]
    assert added_patches(results, summary.first_job("paster"), number) == [Region("sFRC added", 64, 64, 64, 64)]
    assert added_patches(results, summary.first_job("input"), number) == []

    *findings, meaning, tables = hallucination.items(summary)
    (finding,) = (finding for finding in findings if finding.dose == "25% dose")
    assert "2.00 patches per slice in the untouched input" in finding.lead
    assert "1.00 per slice (Paster)" in finding.lead
    assert all(words in meaning.text for words in ("cannot see a faint lesion", "none is published for denoising"))
    shown = {row[0].text: [cell.text for cell in row[1:3]] for row in tables.items[tables.first].rows}
    assert (len(tables.items), shown["Input"], shown["Paster"]) == (2, ["2.00", "–"], ["3.00", "1.00"])
    report = results.path / "report"
    assert r"sFRC \cite{kc2026sfrc}" in (report / "methods.tex").read_text(encoding="utf-8")
    page = (report / "index.html").read_text(encoding="utf-8")
    assert "cannot see a faint lesion" in page
    assert 'data-method="paster"' in page.partition('id="table-sfrc-')[2].partition("</table>")[0]
    assert "sFRC" not in page.partition("by the other metrics")[2].partition("</p>")[0]
    for line in (report / "tables/scores-abdomen-dose25.md").read_text(encoding="utf-8").splitlines()[-3:]:
        assert "**" not in "".join(line.split(" | ")[-2:])

    assert cli("report", results.path, "--sfrc-threshold", "0.001").status == 0
    strict = ldct_bench.Results(results.path)
    assert counts(strict, "paster", 0.25) == {"sfrc": {0}, "sfrc_added": {0}}
    assert "no method adds a patch" in hallucination.items(Summary(strict))[0].lead
    assert "0.001 of Nyquist is set by the user" in strict.scoring.metrics["sfrc"].description
    assert "sfrc_threshold" in cli("report", results.path, "--sfrc-threshold", "33").err
    pd.testing.assert_frame_equal(ldct_bench.Results(results.path).scores, strict.scores)


def test_a_run_without_sfrc_has_no_part_and_no_boxes(simulated_run):
    summary = Summary(simulated_run)
    assert hallucination.items(summary) == []
    assert added_patches(simulated_run, summary.first_job("redcnn"), simulated_run.data.tested[0]) == []
