"""Generated scans of phantoms, whose blur and noise spectrum are known in closed form."""

from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np
from scans import dicom, save
from scipy import fft, special

CENTRE_MM = (6.3, -4.6)
"""y and x of the phantom's axis."""
THICKNESS_MM, FULL_DOSE_MGY = 5.0, 10.0


@dataclass(frozen=True)
class Rod:
    """y and x are from the phantom's axis."""

    y_mm: float
    x_mm: float
    diameter_mm: float
    contrast_hu: float
    slices: range


@dataclass(frozen=True)
class Block:
    """A rectangle, such as a bar. A ramp is one that moves along x by `step_mm` a slice."""

    y_mm: float
    x_mm: float
    height_mm: float
    width_mm: float
    contrast_hu: float
    slices: range
    step_mm: float = 0


@dataclass(frozen=True)
class Phantom:
    """Slice n lies at n · THICKNESS_MM. `body` is summed onto air; `clutter` is neither insert nor uniform."""

    slice_count: int
    body: tuple
    uniform: range = range(0)
    inserts: tuple = ()
    clutter: tuple = ()


def _cylinder(diameter_mm, contrast_hu):
    return Rod(0, 0, diameter_mm, contrast_hu, range(1000))


def _ring(radius_mm, diameter_mm, contrasts_hu, slices):
    angles = np.pi / 4 + 2 * np.pi * np.arange(len(contrasts_hu)) / len(contrasts_hu)
    return tuple(
        Rod(radius_mm * np.sin(angle), radius_mm * np.cos(angle), diameter_mm, contrast_hu, slices)
        for angle, contrast_hu in zip(angles, contrasts_hu, strict=True)
    )


def _bars(y_mm, x_mm, pitch_mm, slices):
    return tuple(Block(y_mm, x_mm + n * pitch_mm, 15, pitch_mm / 2, 1000, slices) for n in range(int(15 / pitch_mm)))


COUCH = Block(86, 0, 12, 150, 1100, range(1000))
WATER = Phantom(4, (_cylinder(160, 1120), _cylinder(148, -120), COUCH), uniform=range(4))
ACR = Phantom(
    14,
    (_cylinder(160, 1000), COUCH),
    uniform=range(8, 12),
    inserts=(*_ring(48, 25, (-95, 955, 120, -1000), range(4)), Rod(-40, 0, 25, 6, range(4, 8))),
    clutter=(
        Block(0, -6, 8, 1, 900, range(4), step_mm=4),
        *_bars(-40, -8, 4, range(12, 14)),
        *_bars(40, -8, 1, range(12, 14)),
    ),
)
CATPHAN = Phantom(
    10,
    (_cylinder(160, 1060), _cylinder(124, 30), COUCH),
    uniform=range(6, 10),
    inserts=_ring(44, 12.2, (-1090, -290, -190, -125, 250, 900), range(4)),
    clutter=(
        Block(20, -9, 1, 8, 700, range(4), step_mm=6),
        Rod(-8, 12, 0.3, 20_000, range(6)),
        *_bars(-35, -8, 3, range(4, 6)),
    ),
)


@dataclass(frozen=True)
class Reconstruction:
    """Its noise is white noise under a Gaussian of `grain_mm`, with the SD `noise_hu` at FULL_DOSE_MGY."""

    blur_mm: float
    noise_hu: float
    grain_mm: float
    tags: dict = field(default_factory=dict)

    def noise_sd_hu(self, dose_mgy):
        return self.noise_hu * np.sqrt(FULL_DOSE_MGY / dose_mgy)

    def ttf(self, frequencies):
        return np.exp(-2 * (np.pi * self.blur_mm * frequencies) ** 2)

    def nps(self, frequencies, dose_mgy):
        """In HU²·mm². Rounding to whole HU adds a twelfth of a pixel's area."""
        at_zero = self.noise_sd_hu(dose_mgy) ** 2 * 4 * np.pi * self.grain_mm**2
        return at_zero * np.exp(-((2 * np.pi * self.grain_mm * frequencies) ** 2))


FBP = Reconstruction(0.9, 8, 0.7, {"ConvolutionKernel": "Br40s"})
ITERATIVE = Reconstruction(1.0, 5, 0.8, {"ConvolutionKernel": ["Br40s", "3"]})
"""They are sorted as `FBP Br40s` and `IR 3 Br40s`."""


def corner_mm(side_px, pixel_mm):
    return -(side_px - 1) / 2 * pixel_mm


@cache
def _shape(part, blur_mm, side_px, pixel_mm, y_mm, x_mm):
    """A rod or block of contrast one at this place, under an exact Gaussian blur."""
    axis_mm = corner_mm(side_px, pixel_mm) + pixel_mm * np.arange(side_px)
    down, across = (axis_mm[:, None] - y_mm) / blur_mm, (axis_mm - x_mm) / blur_mm
    if isinstance(part, Block):
        height, width = part.height_mm / 2 / blur_mm, part.width_mm / 2 / blur_mm
        rows = special.ndtr(down + height) - special.ndtr(down - height)
        return rows * (special.ndtr(across + width) - special.ndtr(across - width))
    radius = part.diameter_mm / 2 / blur_mm
    radii = np.linspace(max(0, radius - 6), radius + 6, 600)
    return np.interp(np.hypot(down, across), radii, special.chndtr(radius**2, 2, radii**2))


def noise_free(phantom, blur_mm=FBP.blur_mm, side_px=200, pixel_mm=1.0, centre_mm=CENTRE_MM):
    hu = np.full((phantom.slice_count, side_px, side_px), -1000.0)
    for part, number in product((*phantom.body, *phantom.inserts, *phantom.clutter), range(len(hu))):
        if number in part.slices:
            x_mm = centre_mm[1] + part.x_mm + getattr(part, "step_mm", 0) * (number - part.slices[0])
            hu[number] += part.contrast_hu * _shape(part, blur_mm, side_px, pixel_mm, centre_mm[0] + part.y_mm, x_mm)
    return hu


def noise(shape, reconstruction, dose_mgy, seed, pixel_mm=1.0):
    """Slices are independent. Reconstructions with one seed share their rays."""
    frequencies = np.hypot(fft.fftfreq(shape[-2], pixel_mm)[:, None], fft.rfftfreq(shape[-1], pixel_mm))
    white = fft.rfft2(np.random.default_rng(seed).standard_normal(shape))
    return fft.irfft2(white * np.sqrt(reconstruction.nps(frequencies, dose_mgy)) / pixel_mm, shape[-2:])


def write_series(folder, hu, pixel_mm=1.0, **tags):
    """Write a stack as a Siemens scanner would, unless `tags` say otherwise. A tag of None is left empty."""
    start_mm = round(corner_mm(hu.shape[-1], pixel_mm), 4)
    usual = {"Manufacturer": "SIEMENS", "KVP": 120, "SliceThickness": THICKNESS_MM, "PixelSpacing": [pixel_mm] * 2}
    for number, image_hu in enumerate(hu):
        place = {"ImagePositionPatient": [start_mm, start_mm, number * THICKNESS_MM], "InstanceNumber": number + 1}
        header = dicom(image_hu, series=str(folder), signed=True, intercept=0, **(usual | place | tags))
        save(header, folder / f"{number:03d}.dcm")
    return folder


def write_scans(
    root, phantom=ACR, reconstructions=(FBP, ITERATIVE), doses_mgy=(2.5, 10), repeats=2, side_px=200, pixel_mm=1.0
):
    """Write a series for each reconstruction, dose and repeat, in folders such as `r0-2.5mGy-1`."""
    for kind, reconstruction in enumerate(reconstructions):
        clean_hu = noise_free(phantom, reconstruction.blur_mm, side_px, pixel_mm)
        for acquisition, (dose_mgy, repeat) in enumerate(product(doses_mgy, range(1, repeats + 1))):
            hu = clean_hu + noise(clean_hu.shape, reconstruction, dose_mgy, acquisition, pixel_mm)
            tags = {"CTDIvol": float(dose_mgy), "AcquisitionTime": f"{10 + acquisition // 60}{acquisition % 60:02d}00"}
            write_series(root / f"r{kind}-{dose_mgy:g}mGy-{repeat}", hu, pixel_mm, **tags, **reconstruction.tags)
    return root
