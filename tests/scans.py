"""Tiny scans in the real formats, made from nothing but a seed."""

from itertools import product

import imagecodecs
import numpy as np
import pydicom
from pydicom import encaps, uid
from scipy import ndimage

from ldct_bench import Pair, Scan

STORED_HU = 1 / 128 + 1e-3
"""Half a step of the grid on which a run stores an output of under 128×128 pixels, and float32's rounding."""


def anatomy(seed, shape=(64, 64)):
    """A noise-free body in air, with a few organs and a bone that differ from seed to seed."""
    rng = np.random.default_rng(seed)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    hu = np.where(np.hypot(x / 0.92, y / 0.85) < 1, 40.0, -1000.0)
    for value, radius in ((100, 0.25), (-80, 0.2), (700, 0.08)):
        centre = rng.uniform(-0.45, 0.45, 2)
        hu[np.hypot(y - centre[0], x - centre[1]) < radius] = value
    return ndimage.gaussian_filter(hu, 0.6)


def low_and_full(seed, shape=(64, 64), noise_hu=20):
    """Whole HU within a scanner's range."""
    rng = np.random.default_rng([seed, 1])
    full = anatomy(seed, shape) + rng.normal(0, 6, shape)
    return tuple(np.maximum(hu, -1024).round() for hu in (full + rng.normal(0, noise_hu, shape), full))


def pairs(seeds, shape=(64, 64), dose=0.25, noise_hu=20):
    made = [low_and_full(seed, shape, noise_hu) for seed in seeds]
    return [Pair(Scan(low, dose=dose), Scan(full, dose=1.0)) for low, full in made]


def dicom(hu, z=0.0, series="1", *, slope=1, intercept=-1024, signed=False, **tags):
    header = pydicom.Dataset()
    header.SOPClassUID, header.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid()
    header.StudyInstanceUID, header.FrameOfReferenceUID = "1.2.826.0.1.1", "1.2.826.0.1.2"
    header.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[series])
    header.Modality, header.ImageType = "CT", ["ORIGINAL", "PRIMARY", "AXIAL"]
    header.PatientName, header.PatientID = "Anonymous", "Anonymous"
    header.ImagePositionPatient, header.ImageOrientationPatient = [-100, -100, z], [1, 0, 0, 0, 1, 0]
    header.PixelSpacing, header.SliceThickness = [0.75, 0.75], 3
    header.RescaleSlope, header.RescaleIntercept = slope, intercept
    stored = ((np.asarray(hu) - intercept) / slope).round().astype("i2" if signed else "u2")
    header.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
    header.update(tags)
    return header


def compress(header, syntax):
    """Store a slice's pixels in RLE, or in one of JPEG's syntaxes. JPEG and JPEG-LS know no sign."""
    if syntax == uid.RLELossless:
        return header.compress(syntax, generate_instance_uid=False)
    stored, bits = header.pixel_array, header.BitsStored
    if syntax == uid.JPEG2000Lossless:
        frame = imagecodecs.jpeg2k_encode(stored, codecformat="j2k", reversible=True, bitspersample=bits)
    elif syntax == uid.JPEGLSLossless:
        frame = imagecodecs.jpegls_encode(stored.view("u2"))
    else:
        is_lossless = syntax != uid.JPEGExtended12Bit
        options = {"lossless": True, "predictor": 1} if is_lossless else {"level": 100}
        frame = imagecodecs.jpeg8_encode(stored.view("u2") & (2**bits - 1), bitspersample=bits, **options)
    header.add_new("PixelData", "OB", encaps.encapsulate([bytes(frame)]))
    header["PixelData"].is_undefined_length, header.file_meta.TransferSyntaxUID = True, syntax
    return None


def save(header, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def save_array(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return path


def enhanced(stack, positions):
    """One multi-frame file, whose frames each have their own position and intercept."""

    def item(**tags):
        entry = pydicom.Dataset()
        entry.update(tags)
        return [entry]

    intercepts = [-1024 - 10 * frame for frame in range(len(stack))]
    header = dicom(stack - np.reshape(intercepts, (-1, 1, 1)), intercept=0, SOPClassUID=uid.EnhancedCTImageStorage)
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness"):
        delattr(header, keyword)
    del header.RescaleSlope, header.RescaleIntercept
    header.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=[0.5, 0.5], SliceThickness=2),
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        CTImageFrameTypeSequence=item(FrameType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]),
    )
    header.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=intercept),
        )[0]
        for z, intercept in zip(positions, intercepts, strict=True)
    ]
    return header


def mayo_tree(root, layout="{mm}mm {kernel}/{dose}_{mm}mm/{patient}", patients=("L067", "L143", "L506"), **kind):
    """Three slices a patient. File names count one way in one dose and the other way in the other."""
    mm, kernel, shape = kind.get("mm", 3), kind.get("kernel", "B30"), kind.get("shape", (64, 64))
    for patient in patients:
        for number in range(3):
            images = low_and_full(int(patient[1:]) + number, shape)
            for hu, code, dose in zip(images, ("QD", "FD"), ("quarter", "full"), strict=True):
                name = f"{patient}_{code}_{mm}" + "_SHARP" * (kernel == "D45")
                tags = {"PatientName": name, "ConvolutionKernel": f"{kernel}f", "SliceThickness": mm}
                folder = root / layout.format(mm=mm, kernel=kernel, dose=dose, patient=patient)
                header = dicom(hu, 2.0 * number, name, RequestingPhysician="Secret^Doctor", **tags)
                save(header, folder / f"{name}.CT.{number if code == 'FD' else 9 - number}.IMA")
    return root


def patient_tree(root, layout="{patient}/{series}", slices=3, last_series=None):
    """Two patients at one dose, as FBP and as two reconstructions that keep a known share of its 20 HU of noise.

    `last_series` changes the last one's tags, or its `z_mm`, `noise_seed` or GE's `private` annotation.
    """
    kinds = (("FBP", 1.0, 0), ("ADMIRE 3", 0.6, 0), ("DLIR-H", 0.4, 4))
    for patient, (series, (name, kept, shift_hu)), number in product(range(2), enumerate(kinds), range(slices)):
        tags = {"PatientID": f"771234{patient}", "PatientName": f"Smith^{'AB'[patient]}", "XRayTubeCurrent": 100}
        tags |= {"SeriesDescription": f"Secret {name}"} | ((last_series or {}) if series == 2 else {})
        z_mm, seed, private = tags.pop("z_mm", 0), tags.pop("noise_seed", 0), tags.pop("private", "")
        noise_hu = np.random.default_rng([seed, patient, number]).normal(0, 20, (128, 128))
        hu = np.maximum(anatomy(patient, noise_hu.shape) + kept * noise_hu + shift_hu, -1024)
        header = dicom(hu, 3.0 * number + z_mm, f"{patient}-{series}", **tags)
        if private:
            header.private_block(0x0053, "GEHC_CT_ADVAPP_001", create=True).add_new(0x40, "SH", private)
        save(
            header, root / layout.format(patient=f"Smith{'AB'[patient]}", series=series) / f"{patient}{series}-{number}"
        )
    return root
