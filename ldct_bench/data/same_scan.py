"""Telling another reconstruction of a scan from another scan, such as one at another dose."""

import math

import numpy as np
from scipy import ndimage

from ldct_bench.core.errors import UsageError
from ldct_bench.core.scan import Image
from ldct_bench.data.io import dicom
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.pairing import check_geometry
from ldct_bench.metrics.noise import blocks, uniform_blocks

LEAST_SHARED_NOISE = 0.2
_SAME_EXPOSURE = 0.1
"""As a share. Two reconstructions may round a modulated current differently."""
_EXPOSURE_TAGS = {
    "tube voltage (kV)": ("CTXRayDetailsSequence", "KVP"),
    "tube current (mA)": ("CTExposureSequence", "XRayTubeCurrent"),
    "exposure (mAs)": ("CTExposureSequence", "Exposure"),
    "CTDIvol (mGy)": ("CTExposureSequence", "CTDIvol"),
}


def check_same_slab(image: Slice, input_slice: Slice) -> None:
    """Refuse a slice of another thickness or field of view than the input's, since either changes its noise."""
    advice = "reconstruct both alike, or leave that series out"
    thicknesses_mm = image.thickness_mm, input_slice.thickness_mm
    if thicknesses_mm[0] and thicknesses_mm[1] and not math.isclose(thicknesses_mm[0], thicknesses_mm[1], rel_tol=0.02):
        both = "{:g} and {:g} mm".format(*thicknesses_mm)
        raise UsageError(f"{image} and {input_slice} differ in thickness ({both}): {advice}")
    check_geometry(image, input_slice, advice)


def check_same_exposure(image: Slice, input_slice: Slice) -> None:
    """Refuse a DICOM slice whose header states another dose than the input's at its position."""
    headers = [(dicom.read_file(side.path, pixels=False), side.ref.frame) for side in (image, input_slice)]
    for what, tag in _EXPOSURE_TAGS.items():
        value, of_input = (float(dicom.frame_value(header, frame, *tag) or 0) for header, frame in headers)
        if value and of_input and not math.isclose(value, of_input, rel_tol=_SAME_EXPOSURE):
            raise UsageError(
                f"{image} and {input_slice} differ in {what}, {value:g} and {of_input:g}, so they are two scans and "
                "not two reconstructions of one: leave one of the scans out"
            )


def shared_noise(image_hu: Image, input_hu: Image) -> float:
    """Return the correlation of two images' grain in the input's uniform tissue, or NaN if either has none there.

    Reconstructions of one scan share its noise, however they filter it. Two scans share only their anatomy.
    """
    uniform = uniform_blocks(input_hu)
    grain, input_grain = (blocks(hu - ndimage.gaussian_filter(hu, 2.0))[uniform] for hu in (image_hu, input_hu))
    scale = float(np.linalg.norm(grain) * np.linalg.norm(input_grain))
    return float((grain * input_grain).sum(dtype=np.float64)) / scale if scale else math.nan
