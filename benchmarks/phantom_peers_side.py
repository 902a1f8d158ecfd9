"""pylinac's and LCD_CT's side of phantom_peers.py. It runs in their environment, and uses none of ldct-bench."""

import importlib
import json
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
from pylinac.core import mtf, nps, roi
from pylinac.core.geometry import Point
from scipy import ndimage, signal

# Only the observers are imported: the package itself would need SimpleITK and a plotting library.
sys.modules["lcdct"] = package = ModuleType("lcdct")
package.__path__, WORK = [sys.argv[1]], Path(sys.argv[2])
Observers = importlib.import_module("lcdct.Observers")


def nps_2d(squares, pixel_mm):
    """The rows below zero frequency, which has no power."""
    return nps.noise_power_spectrum_2d(pixel_mm, squares)[:32]


def noise_sd(squares, pixel_mm):
    """From single images less each square's mean, where ours subtracts the mean of the repeats."""
    return np.sqrt(nps.noise_power_spectrum_2d(pixel_mm, squares).sum()) / (64 * pixel_mm)


def nps_mean_frequency(squares, pixel_mm):
    """pylinac's rings run from n to n + 1, so their middles are taken, up to the Nyquist frequency."""
    radial = nps.noise_power_spectrum_1d(nps.noise_power_spectrum_2d(pixel_mm, squares))[:32]
    return (nps.average_power(radial) * 31 + 0.5) / (64 * pixel_mm)


def _study(observer, crops, fit, test):
    scores = observer.calculate_metrics(crops[1][fit], crops[0][fit], crops[1][test], crops[0][test])
    return scores["snr"], scores["auc"]


def _halves(crops):
    return slice(crops.shape[1] // 2), slice(crops.shape[1] // 2, None)


def hotelling(crops, diameter_px):
    observer, halves = Observers.LG_CHO(*crops[:, :1], 2 / 3 * diameter_px), _halves(crops)
    return np.mean([_study(observer, crops, *order) for order in (halves, halves[::-1])], axis=0)


def hotelling_in_noise(signal, diameter_px):
    crops = np.load(WORK.parent / "noise.npy")
    crops[0] += signal
    return hotelling(crops, diameter_px)[0]


def npwe(crops):
    return _study(Observers.NPWE(*crops, eye=True), crops, *_halves(crops))[0]


def ct_number(hu, centre_px, radius_px, pixel_mm):
    return roi.DiskROI(hu.mean(axis=0), radius_px / 2, Point(*centre_px[::-1])).mean


def _edge_mtf(hu, centre_px, radius_px, pixel_mm):
    """pylinac takes no round edge. It is given a radial profile around each slice's centroid, and our window."""
    grid, radii_px = np.indices(hu.shape[1:]), []
    near = np.hypot(*(grid - centre_px[:, None, None])) < radius_px + 5 / pixel_mm
    for image_hu in hu:
        centroid = np.array(ndimage.center_of_mass(near & (image_hu > -450)))
        radii_px.append(np.hypot(*(grid - centroid[:, None, None])))
    edges_px = radius_px + np.arange(-10 / pixel_mm, 10 / pixel_mm, 0.1)
    sums, counts = (np.histogram(radii_px, edges_px, weights=weights)[0] for weights in (hu.astype(float), None))
    profile = np.interp(np.arange(len(sums)), np.flatnonzero(counts), sums[counts > 0] / counts[counts > 0])
    return mtf.EdgeSpreadFunctionMTF([profile], 0.1 * pixel_mm, num_samples=8192, windowing=signal.windows.tukey)


def _cutoff(percent, **arguments):
    curve = _edge_mtf(**arguments)
    below = np.argmax(curve.mtf <= percent / 100)
    return np.interp(percent / 100, curve.mtf[[below, below - 1]], curve.freq[[below, below - 1]])


def ttf_f50(**arguments):
    return _cutoff(50, **arguments)


def ttf_f10(**arguments):
    return _cutoff(10, **arguments)


def _answer(path):
    arguments = {name: value if value.ndim else value.item() for name, value in np.load(path).items()}
    return np.asarray(globals()[path.stem.partition("-")[2]](**arguments), float).tolist()


print(json.dumps([_answer(path) for path in sorted(WORK.iterdir())]))
