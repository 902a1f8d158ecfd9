"""`download phantom-sample`, against an S3 server on loopback."""

import io
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from phantom_scans import FBP, noise
from scans import anatomy, dicom

from ldct_bench import UsageError
from ldct_bench.data.open_data.catalogue import CT4HARMONIZATION
from ldct_bench.data.phantom_series import sort_series

DOSES_MGY = (1, 3, 6, 10, 14)


@pytest.fixture
def sample(archive):
    """The real catalogue with one slice a series. Only their descriptions tell the series apart."""
    archive.write_catalogue(catalogue := [replace(series, files=1) for series in CT4HARMONIZATION.series()])
    return catalogue


def test_the_catalogue_has_two_repeats_of_each_dose_and_reconstruction_and_the_size_that_the_help_says(cli):
    catalogue = CT4HARMONIZATION.series()
    expected = {f"A1/{dose}mGy-{kind}-{repeat}" for dose, kind, repeat in product(DOSES_MGY, ("FBP", "IR"), (1, 2))}
    assert sorted(series.folder.as_posix() for series in catalogue) == sorted(expected)
    text = " ".join(cli("download", "--help").out.replace("│", "").split())
    assert f"phantom-sample ({sum(series.size_mb for series in catalogue) / 1000:.1f} GB" in text


def test_the_sample_is_downloaded_with_consent_and_sorts_by_its_descriptions(archive, sample, cli, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1e10}))
    for series in sample:
        dose, kind, repeat = series.scan.split("-")
        hu = anatomy(0) + noise((64, 64), FBP, int(dose.removesuffix("mGy")), int(repeat))
        description = f"A1_Harmonized_{dose}_{kind} - #{repeat}"
        header = dicom(hu, intercept=-2048, SeriesInstanceUID=series.series_uid, SeriesDescription=description)
        header.save_as(content := io.BytesIO(), enforce_file_format=True)
        archive.put({f"{series.uuid}/1.dcm": content.getvalue()})
    unasked = cli("download", "phantom-sample")
    assert (unasked.status != 0, archive.fetched) == (True, [])
    for statement in ("20 series", "3.6 GB", "CC BY 4.0", "Amirian", "doi:10.7937/M0PB-BH69", "--yes"):
        assert statement in unasked.err
    with pytest.raises(UsageError, match="first run `ldct-bench download phantom-sample`"):
        sort_series(Path("phantom-sample"))
    assert "physics --phantom phantom-sample" in cli("download", "phantom-sample", "--yes").out
    sorted_scans = sort_series(Path("phantom-sample"))
    assert (sorted_scans.baseline, sorted_scans.dose_unit) == ("FBP", "mGy")
    assert [(g.reconstruction, g.dose, [scan.series for scan in g.scans]) for g in sorted_scans.groups] == [
        (kind, dose, [f"A1/{dose}mGy-{kind}-{repeat}" for repeat in (1, 2)])
        for kind, dose in product(("FBP", "IR"), DOSES_MGY)
    ]


@pytest.mark.usefixtures("sample")
def test_the_sample_is_no_data_to_score_on_and_has_no_split(archive, cli, tmp_path):
    for command in (["data"], ["evaluate", "nlm", "--out", tmp_path / "out", "--data"]):
        assert "physics --phantom phantom-sample" in cli(*command, "phantom-sample").err
    assert "no split and no patients" in cli("download", "phantom-sample", "--split", "test").err
    assert archive.requests == []
