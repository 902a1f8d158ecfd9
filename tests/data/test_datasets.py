"""From folders to pairs and splits."""

import json

import nibabel
import numpy as np
import pytest
import tifffile
from pydicom import uid
from scans import dicom, low_and_full, mayo_tree, save, save_array

from ldct_bench import UsageError
from ldct_bench.data.index import ROLES, Pairs
from ldct_bench.data.inspection import fault_of, inspect
from ldct_bench.data.splits import make_splits
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.reports.formats.tex import bibtex


def index_of(path, **settings):
    return open_dataset(path, "quick", settings)[1]


def assert_truly_paired(index, count):
    assert len(index.entries) == count
    assert all(15 < (pair.low.hu - pair.reference.hu).std() < 23 for pair in Pairs(index.entries))


def subjects_by_role(index, *arguments, **options):
    return [[split.subjects(index, role) for role in ROLES] for split in make_splits(index, *arguments, **options)]


@pytest.mark.slow
def test_the_shared_mayo_sample(shared, cli):
    found = json.loads(cli("data", shared / "data/mayo", "--json").out)
    assert (found["dataset"], found["doses"], found["subjects"]) == ("mayo", [0.25], ["L143", "L192", "L506"])
    assert [found["split"][0][role]["subjects"] for role in ROLES] == [["L143"], ["L192"], ["L506"]]
    assert not [warning for warning in found["warnings"] if "pair" in warning]
    full, quarter = (shared / f"data/mayo/3mm B30/{dose}_3mm/L506" for dose in ("full", "quarter"))
    scores = json.loads(cli("score", full, quarter, "--json").out)
    authors = {"psnr": 28.980, "ssim": 0.8806, "gmsd": 0.0826, "fsim": 0.9537, "vif": 0.4309, "vifs": 0.4777}
    assert {metric: scores[metric] for metric in authors} == pytest.approx(authors, abs=5e-4)


@pytest.mark.parametrize(
    "layout",
    [
        "{mm}mm {kernel}/{dose}_{mm}mm/{patient}/{dose}_{mm}mm",
        "{patient}/{dose}_{mm}mm",
        "Original Data/{dose} Dose/{mm}mm Slice Thickness/Kernel ({kernel})/{patient}/{dose}_{mm}mm",
        "",
    ],
)
def test_mayo_in_every_layout_never_mixes_kinds(tmp_path, layout):
    mayo_tree(tmp_path, layout)
    mayo_tree(tmp_path, layout, ["L096"], kernel="D45")
    mayo_tree(tmp_path, layout, ["L109", "L310"], mm=1)
    save(dicom(np.zeros((8, 8)), PatientName="L067_FD_3"), tmp_path / "L067/full_DICOM-CT-PD/1.dcm")
    index = index_of(tmp_path)
    assert_truly_paired(index, 9)
    assert subjects_by_role(index) == [[["L067"], ["L143"], ["L506"]]]
    assert index_of(tmp_path, kernel="d45").subjects == ["L096"]
    assert index_of(tmp_path, thickness_mm=1).subjects == ["L109", "L310"]
    with pytest.raises(UsageError, match="choose among"):
        index_of(tmp_path, thickness_mm=1, kernel="D45")


def test_shuffled_file_names_change_nothing(tmp_path):
    before = inspect(index_of(mayo_tree(tmp_path)).entries)
    files = sorted(tmp_path.rglob("*.IMA"))
    for path, number in zip(files, np.random.default_rng(0).permutation(len(files)), strict=True):
        path.rename(path.with_name(f"IM{number}"))
    assert inspect(index_of(tmp_path).entries) == before


def test_an_unmatched_slice_is_named_and_shifts_no_other_pair(tmp_path):
    next(mayo_tree(tmp_path).rglob("L143_QD_3.CT.8.IMA")).unlink()
    index = index_of(tmp_path)
    assert_truly_paired(index, 8)
    assert ["L143_FD_3.CT.1.IMA" in warning for warning in index.warnings] == [True]
    assert [(e.slice, e.follows) for e in index.entries if e.subject == "L143"] == [(0, False), (2, False)]


def test_a_second_copy_of_a_series_is_refused(tmp_path):
    mayo_tree(tmp_path / "copy", patients=["L506"])
    with pytest.raises(UsageError, match="same slice"):
        index_of(mayo_tree(tmp_path))


@pytest.mark.parametrize("by_uid", [False, True])
def test_tcia(tmp_path, by_uid):
    patients = [f"{part}00{n}" for part in "CLN" for n in range(3)]
    for seed, patient in enumerate([*patients, "N999"]):
        low, full = low_and_full(seed)
        series = {"Full dose images": full, "Full dose projections": full[:8]}
        for description, hu in (series | {"Low Dose Images": low} if patient in patients else series).items():
            header = dicom(hu, 0, patient + description, PatientID=patient, SeriesDescription=description)
            named = f"manifest-1/LDCT-and-Projection-data/{patient}/12-23-2021-NA/1.000000-{description}-398/1-001.dcm"
            save(header, tmp_path / (f"{header.SeriesInstanceUID}/{uid.generate_uid()}.dcm" if by_uid else named))
    _, index, survey = open_dataset(tmp_path, "quick", {})
    assert_truly_paired(index, 9)
    assert survey.passed_over == {"projection files": 10}
    kinds = {(entry.subject[0], entry.dose, entry.protocol) for entry in index.entries}
    assert kinds == {("C", 0.1, "lung"), ("L", 0.25, "abdomen"), ("N", 0.25, "brain")}
    assert subjects_by_role(index) == [[patients[0::3], patients[1::3], patients[2::3]]]
    assert "N999" in index.warnings[0]
    assert index_of(tmp_path, body_part="head").subjects == patients[6:]
    assert "controlled access" in index.attribution.licence
    assert index_of(tmp_path, body_part="chest").attribution.licence.startswith("licensed under CC BY 4.0")


@pytest.fixture(scope="module")
def piglet(tmp_path_factory):
    root = tmp_path_factory.mktemp("piglet")
    series = {0: "ASIR 20% FULL", 4: "FBP FULL DOSE", 9: "FBP 50% DOSE", 12: "ASIR 20% 50% DOSE", 24: "FBP 5% DOSE"}
    for folder, description in series.items():
        for n in range(140):
            tags = {"SeriesDescription": description, "SliceThickness": 0.625, "SliceLocation": -0.625 * n}
            save(
                dicom(np.full((8, 8), folder), -0.625 * n, description, **tags),
                root / f"DICOM/PA0/ST0/SE{folder}/IM{n}",
            )
    return root


def test_piglet_uses_fbp_and_splits_into_separated_blocks_alike_at_every_dose(piglet):
    index = index_of(piglet)
    assert {(p.low.dose, p.low.hu.mean(), p.reference.hu.mean()) for p in Pairs(index.entries)} == {
        (0.5, 9, 4),
        (0.05, 24, 4),
    }
    (split,) = make_splits(index)
    at = {
        (role, dose): [index.entries[n].position_mm for n in getattr(split, role) if index.entries[n].dose == dose]
        for role in ROLES
        for dose in index.doses
    }
    assert all(at[role, 0.5] == at[role, 0.05] != [] for role in ROLES)
    for a, b in (("train", "test"), ("train", "validation"), ("validation", "test")):
        assert np.abs(np.subtract.outer(at[a, 0.5], at[b, 0.5])).min() >= 10


def test_piglets_every_sixth_split_is_marked_as_leaking(piglet):
    index = index_of(piglet, split="every-sixth")
    (split,) = make_splits(index)
    assert split.kind == "leaking"
    assert [index.entries[n].slice for n in split.test if index.entries[n].dose == 0.5] == list(range(20, 140, 6))


def piglet_series(root, descriptions, thickness_mm=0.625):
    """Return the folder that is read for each dose, given each folder's description."""
    for folder, text in descriptions.items():
        tags = {"SeriesDescription": text, "SliceThickness": thickness_mm}
        save(dicom(np.full((8, 8), folder), 0, str(folder), **tags), root / f"DICOM/PA0/ST0/SE{folder}/IM0")
    pairs = Pairs(index_of(root).entries)
    return {1: pairs[0].reference.hu.mean()} | {pair.low.dose: pair.low.hu.mean() for pair in pairs}


@pytest.mark.parametrize(
    ("descriptions", "folders"),
    [
        (
            {1: "FBP FULL", 2: "0.625mm 100kV FBP 5", 3: "FBP 25% of full", 4: "ASIR 50% FULL", 9: "50 FBP 150 mAs"},
            {1: 1, 0.05: 2, 0.25: 3, 0.5: 9},
        ),
        ({4: "FBP FULL", 9: "FBP 25%", 14: "FBP 50%"}, {1: 4, 0.25: 9, 0.5: 14}),
        ({4: "FBP FULL", 5: "FBP FULL", 9: "", 14: "FBP FULL", 30: ""}, {1: 4, 0.5: 9, 0.25: 14}),
    ],
)
def test_piglets_series_are_chosen_by_description_and_else_by_folder(tmp_path, descriptions, folders):
    assert piglet_series(tmp_path, descriptions) == folders


@pytest.mark.parametrize(
    ("descriptions", "thickness_mm", "message"),
    [
        ({4: "FBP FULL", 1: "FBP 50%", 2: "FBP 50%"}, 0.625, "are both described as"),
        ({4: "FBP FULL", 9: "ASIR 40%"}, 0.625, "is described otherwise"),
        ({1: "FBP FULL", 2: "FBP 50%"}, 5, "no pairs"),  # somebody else's export
    ],
)
def test_piglets_series_are_not_guessed(tmp_path, descriptions, thickness_mm, message):
    with pytest.raises(UsageError, match=message):
        piglet_series(tmp_path, descriptions, thickness_mm)


def test_piglets_terms_are_cited(piglet):
    entry = bibtex(index_of(piglet).attribution)
    assert entry.startswith("@article{yi2018piglet") and "note = {The data is for non-commercial use only}" in entry


def write_volume(path, stack, patient):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".gz":
        nibabel.Nifti1Image(stack.T.astype("i2"), np.diag([-1, -1, 2, 1])).to_filename(path)
    elif "#" in path.name:
        for z, hu in enumerate(stack):
            one = path.with_name(path.name.replace("#", str(z + 9)))
            if path.suffix == ".dcm":
                save(dicom(hu, 2 * z, str(path), PatientID=patient), one)
            else:
                np.save(one, hu) if path.suffix == ".npy" else tifffile.imwrite(one, hu.astype("i2"))
    else:
        np.save(path, stack)


def write_pairs(root, pattern, sides=("low", "full"), patients=("p1", "p2", "p10")):
    for patient in patients:
        stacks = np.stack([low_and_full(10 * sum(patient.encode()) + z) for z in range(2)], axis=1)
        for side, stack in zip(sides, stacks, strict=True):
            write_volume(root / pattern.format(side=side, patient=patient), stack, patient)
    return root


@pytest.mark.parametrize(
    ("pattern", "sides"),
    [
        ("{side}/{patient}/#.dcm", ("low", "full")),
        ("{side}/{patient}-#.dcm", ("LDCT", "NDCT")),
        ("study/{patient}/{side}/#.dcm", ("Low Dose", "Full_Dose")),
        ("{side}/{patient}.nii.gz", ("Noisy", "CLEAN")),
        ("{patient}/{side}.nii.gz", ("low", "full")),
        ("{patient}/{side}/slice#.tif", ("input", "target")),
        ("{side}/{patient}_#.npy", ("low", "full")),
        ("{side}/{patient}_{side}.npy", ("ldct", "ndct")),
        ("{patient}_#_{side}.npy", ("input", "target")),
    ],
)
def test_anyones_pairs(tmp_path, pattern, sides):
    index = index_of(write_pairs(tmp_path, pattern, sides))
    assert_truly_paired(index, 6)
    assert (index.subjects, index.doses, index.warnings) == (["p1", "p2", "p10"], [None], ())


def test_folders_for_the_splits_are_followed_and_may_not_share_a_subject(tmp_path):
    write_pairs(tmp_path / "Train", "{side}/{patient}.npy", patients=("b", "c"))
    write_pairs(tmp_path / "test", "{side}/{patient}.npy", patients=("a",))
    assert subjects_by_role(index_of(tmp_path)) == [[["b"], ["c"], ["a"]]]
    write_pairs(tmp_path / "test", "{side}/{patient}.npy", patients=("b",))
    with pytest.raises(UsageError, match="b is in both"):
        make_splits(index_of(tmp_path))


def test_stacks_of_different_length_and_grids_that_differ_are_refused(tmp_path):
    low, full = low_and_full(0)
    save_array(tmp_path / "a/low/p.npy", [low] * 2)
    save_array(tmp_path / "a/full/p.npy", [full] * 3)
    with pytest.raises(UsageError, match="cut them to the same slices"):
        index_of(tmp_path / "a")
    save(dicom(low, PixelSpacing=[0.8, 0.8]), tmp_path / "b/low/1")
    save(dicom(full), tmp_path / "b/full/1")
    with pytest.raises(UsageError, match="differ in pixel spacing"):
        index_of(tmp_path / "b")


@pytest.mark.parametrize(
    ("start", "row"),
    [
        ("subject,low,full,dose\n", "{p},a/{p}.npy,b/{p}.npy,0.25\n"),
        ("\ufeffMy study;;;\r\n;;;\r\nPatient ID;Low-dose;FULL;Dose\r\n", "{p}; a\\{p}.npy;b\\{p}.npy;0,25\r\n;;;\r\n"),
        ("dose\tnotes\tinput\ttarget\tcase\n", '25 %\t"a, b"\ta/{p}.npy\tb/{p}.npy\t{p}\n\n'),
    ],
)
def test_a_manifest_as_spreadsheets_save_it(tmp_path, start, row):
    write_pairs(tmp_path, "{side}/{patient}.npy", ("a", "b"))
    (tmp_path / "list.csv").write_bytes((start + "".join(row.format(p=p) for p in ("p1", "p2", "p10"))).encode())
    for path in (tmp_path, tmp_path / "list.csv"):
        index = index_of(path)
        assert_truly_paired(index, 6)
        assert (index.dataset, index.subjects, index.doses) == ("manifest", ["p1", "p2", "p10"], [0.25])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("p2,a/p2.npy,b/p2.npy,25", "line 3: the dose '25' is unclear"),
        ("p2,a/p2.npy,b/p2.npy,0,25", "line 3: more cells"),
        ("p2,a/p9.npy,b/p2.npy,0.25", "line 3: .*p9.npy does not exist"),
        ("p2,a/p2.npy,b/p1.npy,0.25", "line 3: its reference is also p1's"),
        ("p1,a/p1.npy,b/p1.npy,0.5", "line 3: its low-dose image is also in"),
        (",a/p2.npy,b/p2.npy,0.25", "line 3: 'subject' is empty"),
    ],
)
def test_a_bad_manifest_row_is_named(tmp_path, row, message):
    write_pairs(tmp_path, "{side}/{patient}.npy", ("a", "b"))
    (tmp_path / "pairs.csv").write_text(f"subject,low,full,dose\np1,a/p1.npy,b/p1.npy,0.25\n{row}\n")
    with pytest.raises(UsageError, match=message):
        index_of(tmp_path)


@pytest.mark.parametrize("folds", [2, 3, 7])
def test_folds_test_every_subject_once_and_never_share_one(tmp_path, folds):
    index = index_of(write_pairs(tmp_path, "{side}/{patient}.npy", patients="abcdefg"))
    splits = subjects_by_role(index, folds=folds)
    assert sorted(subject for _, _, test in splits for subject in test) == list("abcdefg")
    assert all(
        sorted(train + validation + test) == list("abcdefg") and validation for train, validation, test in splits
    )


def test_named_subjects(tmp_path):
    index = index_of(mayo_tree(tmp_path))
    assert subjects_by_role(index, ["l067"]) == [[["L143"], ["L506"], ["L067"]]]
    for test, validation, message in (
        (["L067"], ["L067"], "in both"),
        (["L507"], [], "did you mean 'L506'"),
        (["L067", "L143"], [], "none for training"),
    ):
        with pytest.raises(UsageError, match=message):
            make_splits(index, test, validation)


@pytest.mark.parametrize("noise_hu", [5, 30, 120])
def test_wrong_pairs_are_told_from_noisy_ones(noise_hu):
    low, full = low_and_full(0, (256, 256), noise_hu)
    assert fault_of(low, full) is None
    assert fault_of(full, low) == "swapped"
    assert fault_of(full, full) == "identical"
    assert fault_of(np.roll(low, 2, axis=0), full) == "misaligned"
    assert fault_of(low + 1024, full) == fault_of(np.roll(low, 60, axis=1), full) == "mismatched"


@pytest.mark.parametrize(
    "pattern",
    [
        "soft/{patient}/{side}/#.npy",
        "{side}/3mm_{patient}.nii.gz",
        "LDCT/{patient}/{patient}_#_{side}.npy",
        "{side}/2021_{patient}.npy",
    ],
)
def test_a_patient_is_one_subject_wherever_its_name_stands(tmp_path, pattern):
    write_pairs(tmp_path, pattern, ("input", "target"))
    write_pairs(
        tmp_path,
        pattern.replace("soft", "sharp").replace("3mm", "1mm").replace("2021", "2022").replace("LDCT", "b"),
        ("input", "target"),
        ["P01"],
    )
    assert [subject[1:].lstrip("0") for subject in sorted(index_of(tmp_path).subjects, key=lambda s: int(s[1:]))] == [
        "1",
        "2",
        "10",
    ]


@pytest.mark.parametrize(
    ("lows", "full"),
    [(("low_25%", "low_10pct"), "full"), (("dose25", "dose-0.1"), "100%"), (("Quarter", "10%"), "ground_truth")],
)
def test_doses_in_folders_of_their_own(tmp_path, lows, full):
    for low in lows:
        write_pairs(tmp_path, "{side}/{patient}.npy", (low, full))
    index = index_of(tmp_path)
    assert_truly_paired(index, 12)
    assert (index.subjects, index.doses) == (["p1", "p2", "p10"], [0.25, 0.1])


def test_folders_that_share_a_dicom_patient_are_one_subject(tmp_path):
    for folder, patient in (("monday", "A"), ("tuesday", "B"), ("friday", "A")):
        write_pairs(tmp_path, folder + "/{side}/#.dcm", patients=[patient])
    index = index_of(tmp_path)
    assert sorted(sum(entry.subject == subject for entry in index.entries) for subject in index.subjects) == [2, 4]
    assert not any(inspect(index.entries).faults)


def test_a_copy_of_a_subject_is_noticed(tmp_path):
    write_pairs(tmp_path, "{patient}/{side}.npy", patients=["ab", "ba", "c"])  # the first two get the same pixels
    assert inspect(index_of(tmp_path).entries).faults == [None, None, "copied", "copied", None, None]


def test_the_users_split_is_followed_for_mayo_too(tmp_path):
    for folder, patient in (("test_set", "L067"), ("val", "L506"), ("TrainingData", "L143")):
        mayo_tree(tmp_path / folder, patients=[patient])
    assert subjects_by_role(index_of(tmp_path)) == [[["L143"], ["L506"], ["L067"]]]


def test_denoised_mayo_slices_do_not_pass_for_the_quarter_dose(tmp_path, cli):
    cli("denoise", mayo_tree(tmp_path) / "3mm B30/quarter_3mm", tmp_path / "out", "--method", "gaussian")
    assert_truly_paired(index_of(tmp_path), 9)


@pytest.mark.parametrize(
    ("low", "full", "message"),
    [("{n}", "{m}", "offset by -1"), ("img{n}_64x64", "img{n}_64x64", "do not tell which slices are of one patient")],
)
def test_names_that_would_mispair_or_leak_are_refused(tmp_path, low, full, message):
    for n in range(4):
        for side, name, hu in zip(("low", "full"), (low, full), low_and_full(n), strict=True):
            save_array(tmp_path / side / f"{name.format(n=n, m=n + 1)}.npy", hu)
    with pytest.raises(UsageError, match=message):
        index_of(tmp_path)
