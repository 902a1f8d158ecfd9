"""Radiomic features of one region of one slice, as IBSI defines them. Z-Rad, an extra, computes them."""

from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.citation import Citation
from ldct_bench.core.errors import UsageError
from ldct_bench.core.scan import Image

RADIOMICS = "radiomics"
BIN_WIDTH_HU, BIN_ORIGIN_HU, BIN_COUNT = 25.0, -1200.0, 176
"""The same bins for every image. The first and the last are open, since Z-Rad's time is cubic in their number."""
LEAST_PIXELS = 100
IBSI = Citation(
    "zwanenburg2020ibsi",
    "A. Zwanenburg and others",
    "The Image Biomarker Standardization Initiative: standardized quantitative radiomics for high-throughput "
    "image-based phenotyping",
    "Radiology 295(2):328–338",
    2020,
)


class FeatureClass(NamedTuple):
    """A class of features, with Z-Rad's name for it, and IBSI's tags of those that are compared."""

    title: str
    family: str
    features: tuple[str, ...]


def _tags(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}_{name}" for name in names.split())


# Left out: what is proportional to a region's area, what repeats another feature or is always 1, and ratios to a
# mean or median, which may be 0 HU.
CLASSES = {
    "first_order": FeatureClass(
        "First order",
        "intensity_statistics",
        _tags("stat", "mean var skew kurt median min p10 p90 max iqr range mad rmad medad rms"),
    ),
    "glcm": FeatureClass(
        "GLCM",
        "glcm",
        _tags(
            "cm",
            "joint_max joint_avg joint_var joint_entr diff_avg diff_var diff_entr sum_var sum_entr energy contrast "
            "inv_diff inv_diff_norm inv_diff_mom inv_diff_mom_norm inv_var corr auto_corr clust_shade clust_prom "
            "info_corr1 info_corr2",
        ),
    ),
    "glrlm": FeatureClass(
        "GLRLM",
        "glrlm",
        _tags("rlm", "sre lre lgre hgre srlge srhge lrlge lrhge glnu_norm rlnu_norm r_perc gl_var rl_var rl_entr"),
    ),
    "glszm": FeatureClass(
        "GLSZM",
        "glszm",
        _tags("szm", "sze lze lgze hgze szlge szhge lzlge lzhge glnu_norm zsnu_norm z_perc gl_var zs_var zs_entr"),
    ),
    "ngtdm": FeatureClass("NGTDM", "ngtdm", _tags("ngt", "coarseness contrast busyness complexity strength")),
    "ngldm": FeatureClass(
        "NGLDM",
        "ngldm",
        _tags("ngl", "lde hde lgce hgce ldlge ldhge hdlge hdhge glnu_norm dcnu_norm gl_var dc_var dc_entr dc_energy"),
    ),
}
FEATURES = [feature for feature_class in CLASSES.values() for feature in feature_class.features]


def library_version() -> str:
    """Return Z-Rad's version, or say how to install it."""
    if not find_spec("zrad"):
        raise UsageError(
            "radiomics needs Z-Rad: run `pip install --no-deps z-rad`, or install ldct-bench with its extra "
            "`radiomics`; or give --metrics none"
        )
    return version("z-rad")


def with_neighbours(pixels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a region without its lone pixels, which have no texture."""
    has_neighbour: NDArray[np.bool_] = ndimage.binary_dilation(pixels, [[1, 1, 1], [1, 0, 1], [1, 1, 1]])
    return pixels & has_neighbour


def _flat_glcm(level: float) -> dict[str, float]:
    """Give the GLCM features of a region that lies in one bin, which Z-Rad refuses.

    The matrix has one entry. Its correlations are 0/0, and take PyRadiomics' values: 1, and 0 for those of information.
    """
    equal_to_one = _tags("cm", "joint_max energy inv_diff inv_diff_norm inv_diff_mom inv_diff_mom_norm corr")
    constants = {feature: float(feature in equal_to_one) for feature in CLASSES["glcm"].features}
    return constants | {"cm_joint_avg": level, "cm_auto_corr": level**2}


def region_features(hu: Image, pixels: NDArray[np.bool_]) -> dict[str, float]:
    """Compute `FEATURES` in 2-D, with the four directions merged, and without resampling.

    Args:
        hu: An unclipped slice.
        pixels: Marks the region, which has no lone pixels.
    """
    from zrad.image import Image as Volume
    from zrad.preprocessing import RoiData
    from zrad.radiomics import Radiomics

    def volume(image: np.ndarray) -> Volume:
        return Volume(image[None], shape=(*image.shape[::-1], 1))

    (box,) = ndimage.find_objects(pixels.astype(np.uint8))
    region_hu = np.where(pixels[box], hu[box].astype(np.float64), np.nan)
    levels = np.clip(np.floor((region_hu - BIN_ORIGIN_HU) / BIN_WIDTH_HU) + 1, 1, BIN_COUNT)
    region = RoiData(
        image=volume(hu[box]),
        morphological_mask=volume(pixels[box]),
        intensity_mask=volume(region_hu),
        texture_discretized_image=volume(levels),
    )
    is_flat = np.nanmin(levels) == np.nanmax(levels)
    families = [feature_class.family for name, feature_class in CLASSES.items() if not (is_flat and name == "glcm")]
    with np.errstate(invalid="ignore"):
        computed = Radiomics("2D", "SLICE_MERG").extract_features(region, families=families)
    values = {tag.partition("_2D")[0]: float(value) for tag, value in computed.items()}
    if is_flat:
        values |= _flat_glcm(float(np.nanmax(levels)))
    # Where neighbours are independent, this is the root of a 0 that rounding may have made negative.
    values["cm_info_corr2"] = float(np.nan_to_num(values["cm_info_corr2"]))
    return {feature: values[feature] for feature in FEATURES}
