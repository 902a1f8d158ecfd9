"""The user's regions."""

import numpy as np
import pydicom
import pytest
from scans import anatomy
from scipy import ndimage

from ldct_bench import UsageError
from ldct_bench.evaluation.regions import pick_regions, users_regions
from ldct_bench.imaging.body import body_mask


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,70,0,20,20", "leaves the"),
        ("a,1.5,0,20,20", "row is '1.5'"),
        ("whole,0,0,20,20", "another name"),
        ("a,0,0,20,20\na,1,1,20,20", "line 3: slice 0 has two regions"),
        ("a,0,0,20,20,S14", "names no test slice"),
    ],
)
def test_a_bad_region_is_named(simulated_run, tmp_path, rows, message):
    (tmp_path / "r.csv").write_text(f"name,row,column,height,width,subject\n{rows}\n")
    with pytest.raises(UsageError, match=message):
        users_regions(tmp_path / "r.csv", simulated_run.data, {})


def test_regions_are_picked_by_the_stated_rule():
    hu = anatomy(0, (256, 256))
    found = {region.name: hu[region.box] for region in pick_regions(hu, "abdomen")}
    assert found["uniform"].shape == (36, 36)
    assert (found["uniform"].mean(), found["uniform"].std()) in [
        pytest.approx((level, 0), abs=0.01) for level in (40, 100)
    ]
    assert np.ptp(found["detail"]) > 500
    assert pick_regions(np.full((256, 256), -1000.0), "abdomen") == []


@pytest.mark.parametrize(("apart_px", "side"), [(34, 24), (26, 16), (14, None)])
def test_a_uniform_region_shrinks_or_is_left_out_rather_than_hold_gas(apart_px, side):
    rows, columns = np.indices((256, 256))
    hu = np.where(np.hypot(rows - 128, columns - 128) < 110, 60.0, -1000.0)
    hu[(rows % apart_px < 4) & (columns > 50) & (columns < 200) & (rows > 40) & (rows < 215)] = -900
    hu[:, :60] = hu[:, 190:] = hu[:50] = hu[205:] = -100
    found = {region.name: region for region in pick_regions(hu, "abdomen")}
    assert (found["uniform"].width if "uniform" in found else None) == side
    assert side is None or np.ptp(hu[found["uniform"].box]) == 0


def test_real_regions_hold_what_their_names_say(shared):
    for file in sorted((shared / "data/mayo").rglob("full*/**/*.IMA"))[::4]:
        scan = pydicom.dcmread(file)
        hu = scan.pixel_array * float(scan.RescaleSlope) + float(scan.RescaleIntercept)
        found, smooth = {one.name: one.box for one in pick_regions(hu, "abdomen")}, ndimage.gaussian_filter(hu, 3)
        assert body_mask(hu)[found["detail"]].all()
        assert "uniform" not in found or -30 < smooth[found["uniform"]].min() < smooth[found["uniform"]].max() < 250
    assert found
