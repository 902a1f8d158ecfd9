"""Sorting a phantom's series by their headers, and by a series file."""

import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK
from phantom_scans import FBP, WATER, noise, noise_free, write_scans, write_series
from scans import dicom, save

from ldct_bench import UsageError
from ldct_bench.data.io.dicom import slices_of
from ldct_bench.data.phantom_series import sort_series
from ldct_bench.data.scan_headers import read_scan_header

SIDE_PX, PIXEL_MM = 80, 2.5
HEADINGS = "series,reconstruction,dose,unit,baseline,slices,inserts,pixel_mm,hu_offset\n"
GE, PHILIPS, CANON = (
    {"Manufacturer": "GE MEDICAL SYSTEMS", 0x00530010: "GEHC_CT_ADVAPP_001", 0x00190010: "GEMS_ACQU_01"},
    {"Manufacturer": "Philips", 0x01F70010: "ELSCINT1", 0x00E10010: "ELSCINT1"},
    {"Manufacturer": "Canon Medical Systems", 0x70050010: "TOSHIBA_MEC_CT3"},
)


def water(seed, dose_mgy=10, slices=2):
    clean_hu = noise_free(WATER, side_px=SIDE_PX, pixel_mm=PIXEL_MM)[:slices]
    return clean_hu + noise(clean_hu.shape, FBP, dose_mgy, seed)


@pytest.fixture
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "scans"


@pytest.fixture
def add(scans):
    def add_series(name, seed, dose_mgy=10, pixel_mm=PIXEL_MM, **tags):
        usual = {"ConvolutionKernel": "B30f", "CTDIvol": float(dose_mgy), "AcquisitionTime": f"12{seed:02d}00"}
        return write_series(scans / name, water(seed, dose_mgy), pixel_mm, **(usual | tags))

    return add_series


def summary(sorted_scans):
    return [(g.reconstruction, g.dose, [scan.series for scan in g.scans]) for g in sorted_scans.groups]


@pytest.mark.parametrize(
    ("tags", "algorithm"),
    [
        ({"ConvolutionKernel": "B30f"}, "FBP"),
        ({"ConvolutionKernel": ["I30f", "3"]}, "IR 3"),
        ({"ConvolutionKernel": ["Br40d", "3"], "SeriesDescription": "Abd 3.0 ADMIRE"}, "ADMIRE 3"),
        ({"ConvolutionKernel": ["Br40d", "3"], "SeriesDescription": "Abd ADMIRE 5"}, ""),
        ({"ConvolutionKernel": ["Br40d", "3"], "SeriesDescription": "Abd FBP"}, ""),
        ({"ConvolutionKernel": "B30f", "ImageType": ["DERIVED", "SECONDARY"]}, ""),
        ({"ConvolutionKernel": "B30f", "SeriesDescription": "First scan, middle"}, "FBP"),
        (GE, "FBP"),
        (GE | {"PatientIdentityRemoved": "YES"}, ""),
        ({"Manufacturer": "GE MEDICAL SYSTEMS"}, ""),
        (GE | {0x00531040: "SS40"}, "ASiR 40"),
        (GE | {0x00531040: "AR50", "SeriesDescription": "ASIR-V 50% 2.5mm"}, "ASiR-V 50"),
        (GE | {"SeriesDescription": "ASiR-V 0%"}, "FBP"),
        (GE | {"SeriesDescription": "2.5mm DLIR-H"}, "TrueFidelity H"),
        (PHILIPS, "FBP"),
        (PHILIPS | {0x01F7109B: "2", "SeriesDescription": "STD BRAIN 1MM, iDose"}, "iDose 2"),
        (PHILIPS | {"SeriesDescription": "iDose (4)"}, "iDose 4"),
        (PHILIPS | {"SeriesDescription": "iDose4 level 3"}, "iDose 3"),
        (PHILIPS | {0x00E11040: "IMR_BR_3"}, "IMR 3"),
        (CANON | {0x7005100B: "ORG"}, "FBP"),
        (CANON | {0x7005100B: "AIDR 3D STD"}, "AIDR 3D STD"),
        (CANON | {"SeriesDescription": "AiCE 0.5 mm"}, "AiCE"),
        ({"Manufacturer": "Another", "SeriesDescription": "D1_Harmonized_3mGy_DL - #1"}, "DL"),
    ],
)
def test_each_makers_algorithm_is_named_and_silence_is_fbp_only_where_it_can_be(tmp_path, tags, algorithm):
    header = dicom(np.zeros((8, 8)), Manufacturer="SIEMENS")
    for tag, value in tags.items():
        header.add_new(tag, "LO" if isinstance(tag, int) else pydicom.datadict.dictionary_VR(tag), value)
    path = save(header, tmp_path / "1.dcm")
    assert read_scan_header(slices_of(path, header)).algorithm == algorithm


def test_series_are_sorted_and_a_localiser_is_passed_over(scans):
    write_scans(scans, WATER, side_px=SIDE_PX, pixel_mm=PIXEL_MM)
    write_series(scans / "topogram", water(9), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    sorted_scans = sort_series(scans)
    assert summary(sorted_scans) == [
        (name, dose, [f"r{kind}-{dose}mGy-1", f"r{kind}-{dose}mGy-2"])
        for kind, name in enumerate(("FBP Br40s", "IR 3 Br40s"))
        for dose in (2.5, 10)
    ]
    assert (sorted_scans.baseline, sorted_scans.notes) == ("FBP Br40s", ("passed over localisers: 2",))
    assert sorted_scans.table().splitlines()[1].split()[2:] == ["(baseline)", "2.5", "2", "4", "120", "5.00", "2.500"]


def test_nearly_equal_doses_are_one_and_the_tubes_load_serves_without_ctdi(scans, add):
    for seed, current_ma in enumerate((200, 202, 50)):
        add(f"s{seed}", seed, current_ma / 20, CTDIvol=None, XRayTubeCurrent=current_ma, ExposureTime=500)
    sorted_scans = sort_series(scans)
    assert summary(sorted_scans) == [("FBP B30f", 25, ["s2"]), ("FBP B30f", 100, ["s0", "s1"])]
    assert sorted_scans.dose_unit == "mAs"


def test_repeats_within_one_series_are_told_apart(scans, add):
    for seed in (1, 2):
        add(f"pass{seed}", seed, SeriesInstanceUID="1.2.3", AcquisitionNumber=seed)
    assert summary(sort_series(scans)) == [("FBP B30f", 10, ["pass1", "pass2"])]


@pytest.mark.parametrize(
    ("tags", "part"), [({"KVP": 80}, "kVp"), ({"SliceThickness": 1}, "thickness"), ({"pixel_mm": 2.0}, "pixel size")]
)
def test_another_technique_is_never_pooled(scans, add, tags, part):
    add("a", 1), add("b", 2, **tags), add("c", 1, ConvolutionKernel=["B30f", "2"])
    sorted_scans = sort_series(scans)
    assert [(g.scans[0].series, g.unlike_baseline) for g in sorted_scans.groups] == [
        ("a", ()),
        ("b", (part,)),
        ("c", ()),
    ]
    (scans / "series.csv").write_text(f"{HEADINGS}a,FBP,10,mGy\nb,FBP,10,mGy\n")
    with pytest.raises(UsageError, match=f"the series of 'FBP' differ in {part}"):
        sort_series(scans, scans / "series.csv")


@pytest.mark.parametrize(
    ("seed", "tags", "doubt"),
    [
        (1, {}, "b: it is of the same acquisition as a"),
        (1, {"AcquisitionTime": None}, "has the same noise as"),
        (2, {"dose_mgy": 4, "CTDIvol": 10.0}, "b is noisier than a"),
        (2, {"SeriesDescription": "3 mGy"}, "its CTDIvol is 10 mGy, and its description says 3 mGy"),
        (2, {"CTDIvol": None}, "b: its headers state no CTDIvol"),
        (2, {"ConvolutionKernel": "B70f"}, "no one FBP is plainly the baseline"),
    ],
)
def test_what_is_ambiguous_is_refused_with_a_file_to_fill_in(scans, add, seed, tags, doubt):
    add("a", 1), add("b", seed, **tags)
    with pytest.raises(UsageError, match=f"{doubt}.*phantom-series.csv"):
        sort_series(scans)
    assert (scans.parent / "phantom-series.csv").read_text("utf-8").splitlines()[1].startswith("a,FBP B30f,10.0,mGy,")


def test_the_file_to_fill_in_overwrites_nothing_stays_out_of_the_scans_and_is_read_back(scans, add):
    add("=a", 1), add("b", 2, ConvolutionKernel="B70f")
    (scans.parent / "series.csv").write_text("mine")
    for _ in range(2):
        with pytest.raises(UsageError, match=r"series-2\.csv"):
            sort_series(scans, template=scans / "out" / "series.csv")
    assert (sorted(path.name for path in scans.iterdir()), (scans.parent / "series.csv").read_text()) == (
        ["=a", "b"],
        "mine",
    )
    with pytest.raises(UsageError, match="write yes under 'baseline'"):
        sort_series(scans, filled := scans.parent / "series-2.csv")
    filled.write_text(filled.read_text("utf-8").replace("B70f,10.0,mGy,", "B70f,10.0,mGy,yes"), "utf-8")
    assert summary(sort_series(scans, filled)) == [("FBP B70f", 10, ["b"]), ("FBP B30f", 10, ["=a"])]


def test_a_copy_of_a_series_is_no_repeat(scans, add):
    shutil.copytree(add("a", 1), scans / "copy")
    assert [len(group.scans) for group in sort_series(scans).groups] == [1]


def test_stacks_of_repeats_with_and_without_inserts_need_only_the_file(scans):
    scans.mkdir()
    for seed, name in enumerate(("signal_present", "signal_absent")):
        SimpleITK.WriteImage(
            SimpleITK.GetImageFromArray((water(seed, slices=3) + 1000).astype("i2")), scans / f"{name}.mha"
        )
    with pytest.raises(UsageError, match="it has no header"):
        sort_series(scans)
    rows = "signal_present.mha;fbp;12,5;%;;repeats;;2,5;-1000\nsignal_absent.mha;fbp;12,5;%;;repeats;no;2,5;-1000\n"
    (table := scans.parent / "series.csv").write_text(HEADINGS.replace(",", ";") + rows)
    (group,) = sort_series(scans, table).groups
    assert (group.dose, len(group.scans), len(group.without_inserts), group.grid.pixel_mm) == (12.5, 3, 3, 2.5)
    assert group.uniform_scans[2].read()[0] == pytest.approx(water(1, slices=3)[2], abs=1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("c,FBP,10,mGy", "line 2: unknown series 'c'"),
        ("a,,10,mGy", "'reconstruction' is empty"),
        ("a,FBP,ten,mGy", "dose is 'ten'"),
        ("a,FBP,10,mGy,,,,,-1.000", "can be read in two ways"),
        ("a,FBP,0,mGy", "Write a positive number"),
        ("a,FBP,10,mGy\na,IR,10,mGy", "has a row already"),
        ("a,FBP,10,mGy\nb,fbp,10,mGy", "Spell them alike"),
        ("a,FBP,10,mGy\nb,FBP,10,mAs", "in one unit"),
        ("a,FBP,10,mGy,,repeat", "did you mean 'repeats'"),
        ("a,FBP,10,mGy,,,,,-1000", "states its own HU"),
    ],
)
def test_a_wrong_series_file_is_refused(scans, add, rows, message):
    add("a", 1), add("b", 2)
    (table := scans.parent / "series.csv").write_text(HEADINGS + rows)
    with pytest.raises(UsageError, match=message):
        sort_series(scans, table)
