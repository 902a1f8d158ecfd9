"""Images made elsewhere are matched with their dose, and the reference is none of them."""

import numpy as np
import pytest
from scans import anatomy, dicom, low_and_full, save, save_array
from scipy import ndimage

from ldct_bench import UsageError
from ldct_bench.core.errors import LeakageError
from ldct_bench.data.provenance import copies_reference
from ldct_bench.data.splits import Split
from ldct_bench.data.survey import ArraySettings
from ldct_bench.evaluation.outside import find_outputs, match_outputs
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.store.records import DataRecord

LOW, FULL = np.stack([low_and_full(z) for z in range(3)], axis=1)


def matched(folder):
    """Each pair of `folder`/data, with its output in `folder`/theirs."""
    index = open_dataset(folder / "data", "quick", {})[1]
    data = DataRecord(index=index, splits=[Split("subjects", (), (), tuple(range(len(index.entries))))])
    outputs = match_outputs(data, folder, folder / "theirs", find_outputs("x", folder / "theirs", ArraySettings()))
    return [(index.entries[number], image) for number, image in outputs.items()]


def save_sides(folder, low, full, output):
    for name, stack in (("data/low", low), ("data/full", full), ("theirs", output)):
        save_array(folder / name / "p1.npy", stack)


COPIES = {
    "exact": lambda hu: hu,
    "rounded": np.round,
    "truncated": lambda hu: hu.astype("i2"),
    "half precision": lambda hu: hu.astype("f2"),
    "offset": lambda hu: hu + 24,
    "clipped": lambda hu: hu.clip(-1000, 400),
    "8 bits": lambda hu: (hu.clip(-1000, 1000) / 7.84).round() * 7.84,
    "one slice": lambda hu: np.concatenate([LOW[:2], hu[2:]]),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_of_the_reference_is_refused(tmp_path, copy):
    full = FULL + np.random.default_rng(0).uniform(-0.5, 0.5, FULL.shape)
    save_sides(tmp_path, LOW, full, COPIES[copy](full))
    with pytest.raises(LeakageError, match="is a copy of the reference of test slice p1_1_"):
        matched(tmp_path)


def test_air_that_equals_the_references_is_no_copy(tmp_path):
    air = np.random.default_rng(0).normal(-1000, 5, (2, 1, 64, 64))
    save_sides(tmp_path, *(np.concatenate(parts) for parts in ((LOW, air[0]), (FULL, air[1]), (LOW, air[1]))))
    assert len(matched(tmp_path)) == 4


def test_an_excellent_denoiser_is_no_copy():
    rng, clean = np.random.default_rng(0), anatomy(0)
    assert not copies_reference(clean, FULL[0], low_and_full(0, noise_hu=200)[0])
    assert not copies_reference(clean + rng.normal(0, 1, clean.shape), clean, LOW[0])
    assert not copies_reference(FULL[0], FULL[0], FULL[0])
    assert copies_reference(clean.round(), clean, LOW[0])


def save_two_doses(folder, names, denoise=lambda hu, _: ndimage.gaussian_filter(hu, 0.8), nested=True):
    """Two patients at the same positions. `names` are the outputs' folders, by dose."""
    for patient, z in np.ndindex(2, 3):
        rng, clean = np.random.default_rng([patient, z]), anatomy(10 * patient + z)
        full = clean + rng.normal(0, 8, clean.shape)
        half = (full if nested else clean) + rng.normal(0, 8 if nested else 11, clean.shape)
        quarter = (half if nested else clean) + rng.normal(0, 11 if nested else 16, clean.shape)
        for dose, hu in ((1, full), (0.5, half), (0.25, quarter)):
            images = {f"data/{dose:.0%}": hu} | ({f"theirs/{names[dose]}": denoise(hu, clean)} if dose in names else {})
            for name, image in images.items():
                header = dicom(image, 2 * z, f"{name}{patient}", signed=True, PatientID=f"H{patient}")
                save(header, folder / name / f"p{patient}/{z}.dcm")


@pytest.mark.parametrize("nested", [True, False], ids=["inserted noise", "separate scans"])
@pytest.mark.parametrize("names", [{0.5: "SE7", 0.25: "SE3"}, {0.5: "ASIR 25%", 0.25: "ASIR 50%"}])
def test_a_vendors_series_at_two_doses_are_told_apart_by_their_noise(tmp_path, names, nested):
    save_two_doses(tmp_path, names, nested=nested)
    assert [image.path.relative_to(tmp_path / "theirs").parts for _, image in matched(tmp_path)] == [
        (names[dose], f"p{patient}", f"{z}.dcm") for patient in (0, 1) for dose in (0.5, 0.25) for z in range(3)
    ]


def test_outputs_without_noise_need_their_dose_in_their_name(tmp_path):
    save_two_doses(tmp_path, {0.5: "a", 0.25: "b"}, lambda _, clean: clean)
    with pytest.raises(UsageError, match="nothing tells which dose"):
        matched(tmp_path)
    (tmp_path / "theirs/a").rename(tmp_path / "theirs/50%")
    (tmp_path / "theirs/b").rename(tmp_path / "theirs/25%")
    assert {(entry.dose, image.path.parts[-3]) for entry, image in matched(tmp_path)} == {(0.5, "50%"), (0.25, "25%")}


def test_two_series_of_one_dose_do_not_stand_in_for_the_other(tmp_path):
    save_two_doses(tmp_path, {0.25: "mild"})
    save_two_doses(tmp_path, {0.25: "strong"}, lambda hu, _: ndimage.gaussian_filter(hu, 1))
    with pytest.raises(UsageError, match=r"no image for test slice p0_1_0_dose0\.5"):
        matched(tmp_path)
