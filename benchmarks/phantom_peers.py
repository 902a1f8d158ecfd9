"""`physics --phantom` beside pylinac and LCD_CT, where they measure the same thing.

    python benchmarks/phantom_peers.py LCD_CT DCM_QA_CT PYTHON OUT

LCD_CT and DCM_QA_CT are clones of github.com/DIDSR/LCD_CT and github.com/neurolabusc/dcm_qa_ct. PYTHON is that of
another environment, with pylinac, scikit-learn and pandas. It runs phantom_peers_side.py. OUT gets the reports.
"""

import json
import subprocess
import sys
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import fft, special

from ldct_bench.core.text_tables import aligned
from ldct_bench.data.phantom_regions import locate_phantom
from ldct_bench.data.phantom_series import sort_series
from ldct_bench.imaging import observers
from ldct_bench.imaging.nps import power, squares_within
from ldct_bench.imaging.phantoms import FAINT_INSERTS, size_and_contrast
from ldct_bench.store.phantom import PhantomResults

REGIONS = "kind,name,x_mm,y_mm,diameter_mm,from_mm,to_mm,contrast_hu\n"
LCD_SERIES = "series,reconstruction,dose,unit,slices,inserts,pixel_mm,hu_offset\n" + "".join(
    [
        "fbp/ground_truth.mhd,,,,truth,,0.664,-1000\n",
        *(
            f"{folder}/dose_{dose:03d}/signal_{kind}/signal_{kind}.mhd,{name},{dose},%,repeats,{has},0.664,{offset}\n"
            for (folder, name, offset), dose, (kind, has) in product(
                (("fbp", "FBP", -1000), ("DL_denoised", "DL denoised", 31768)),
                (10, 55, 100),
                (("absent", "no"), ("present", "yes")),
            )
        ),
    ]
)
PHILIPS_SERIES = """series,reconstruction,dose,unit,baseline
S2010,FBP UB 5 mm,14.5,mGy,
S2020,iDose 2 UB 1 mm,14.5,mGy,
S2030,FBP YA 1 mm,14.5,mGy,yes
"""
# It is a skull, whose neck is a plastic rod. That is uniform, and its lowest 5 mm stand free in air.
PHILIPS_REGIONS = REGIONS + "uniform,,-3.2,125.5,28,698.7,718.7,\ninsert,rod,-3.2,125.5,37,693.7,698.7,1100\n"


def measured(scans, out, series, regions=None):
    """Run the command. Return its results, the sorted scans and the layout."""
    files = {name: out.with_name(f"{out.name}-{name}.csv") for name in ("series", "regions")[: 1 + bool(regions)]}
    for path, text in zip(files.values(), (series, regions), strict=False):
        path.write_text(text)
    flags = [word for name, path in files.items() for word in (f"--{name}", path)]
    subprocess.run(
        [sys.executable, "-m", "ldct_bench", "physics", "--phantom", scans, "--out", out, *flags], check=True
    )
    sorted_scans = sort_series(scans, files["series"])
    return PhantomResults(out), sorted_scans, locate_phantom(sorted_scans, files.get("regions")).layout


def on_lcd_ct(root, out):
    """Yield what is compared, our value, and the peer's function with its arguments."""
    results, scans, layout = measured(root / "data/small_dataset", out / "lcd", LCD_SERIES)
    for group in scans.groups:
        key, fraction, grid = group.reconstruction, group.dose / 100, group.grid
        present, absent = (np.concatenate([s.read() for s in kind]) for kind in (group.scans, group.without_inserts))
        squares = np.concatenate(squares_within(absent, grid.inside(layout.uniform[0]), 64)).astype(float)
        arguments = {"squares": squares, "pixel_mm": grid.pixel_mm}
        ours = power(squares - squares.mean(axis=(1, 2), keepdims=True), grid.pixel_mm).mean(axis=0)
        yield "2-D NPS of the same squares, each frequency", fft.fftshift(ours)[:32], "nps_2d", arguments
        for measure in ("noise_sd", "nps_mean_frequency"):
            yield (
                f"{measure} in physics.csv",
                results.estimate(key, fraction, measure, "phantom").value,
                measure,
                arguments,
            )
        for insert in layout.inserts:
            row, column = (round(at) for at in grid.centre_px(insert))
            crops = np.array([hu[:, row - 15 : row + 16, column - 15 : column + 16] for hu in (present, absent)], float)
            crops -= crops.mean(axis=(2, 3), keepdims=True)  # as LCD_CT does
            diameter_px, every, halves = insert.diameter_mm / grid.pixel_mm, np.arange(10), np.split(np.arange(10), 2)
            ours = observers.hotelling(*crops[:, :, None], None, diameter_px)(every, every)
            yield (
                "Hotelling d′ and AUC of the same crops",
                ours,
                "hotelling",
                {"crops": crops, "diameter_px": diameter_px},
            )
            signal = np.subtract(*crops[:, halves[0]].mean(axis=1))
            ours = observers.npwe(*crops[:, :, None], signal)(halves[1], halves[1])[0]
            yield "NPWE d′ of the same crops", ours, "npwe", {"crops": crops}
            # LCD_CT divides its frequencies by one less than the crop's side, as if the pixels were smaller.
            with mock.patch.object(observers, "DISPLAY_PIXEL_MM", 54 / 128 * 30 / 31):
                ours = observers.npwe(*crops[:, :, None], signal)(halves[1], halves[1])[0]
            yield "NPWE d′ of the same crops, on its frequencies", ours, "npwe", {"crops": crops}


def on_philips(root, out):
    results, scans, layout = measured(root / "In/Philips/S21570", out / "philips", PHILIPS_SERIES, PHILIPS_REGIONS)
    (rod,) = layout.inserts
    for group in scans.groups:
        grid = group.grid
        arguments = {
            "hu": group.scans[0].read(grid.slices_in(rod.span)),
            "centre_px": grid.centre_px(rod),
            "radius_px": rod.diameter_mm / 2 / grid.pixel_mm,
            "pixel_mm": grid.pixel_mm,
        }
        for measure in ("ct_number", "ttf_f50", "ttf_f10"):
            ours = results.estimate(group.reconstruction, 1, measure, rod.name).value
            yield f"{measure} of a real rod in physics.csv", ours, measure, arguments


def on_generated_scans(out):
    """Our d′ from TTF and NPS, beside LCD_CT's observer on 20,000 crops a class with the same blur and noise."""
    rng, pixel_mm, blur_mm, side_px = np.random.default_rng(0), 0.6, 0.6, 256
    per_mm = np.hypot(fft.fftfreq(side_px, pixel_mm)[:, None], fft.rfftfreq(side_px, pixel_mm))
    shaping = 90 * np.sqrt(per_mm) * np.exp(-2 * (np.pi * blur_mm * per_mm) ** 2)

    def noise(count):
        return fft.irfft2(fft.rfft2(rng.standard_normal((count, side_px, side_px), np.float32)) * shaping)

    def disc(side, diameter_mm):
        radii = np.hypot(*np.indices((side, side)) - (side - 1) / 2) * pixel_mm / blur_mm
        return special.chndtr((radius := diameter_mm / 2 / blur_mm) ** 2, 2, np.minimum(radii, radius + 7) ** 2)

    hu, middle_mm = noise(120), (side_px - 1) / 2 * pixel_mm
    hu[:20] += 120 * disc(side_px, 25)
    (out / "generated-scans").mkdir(exist_ok=True)
    np.save(out / "generated-scans/a.npy", hu.astype(np.float32))
    series = f"series,reconstruction,dose,unit,pixel_mm,hu_offset\na.npy,FBP,10,mGy,{pixel_mm},0\n"
    regions = f"insert,,{middle_mm},{middle_mm},25,-0.5,19.5,120\nuniform,,{middle_mm},{middle_mm},150,19.5,119.5,\n"
    results, *_ = measured(out / "generated-scans", out / "generated", series, REGIONS + regions)
    crops = (
        noise(1600)[:, :255, :255].reshape(-1, 5, 51, 5, 51).swapaxes(2, 3).reshape(2, -1, 51, 51).astype(np.float32)
    )
    np.save(out / "noise.npy", crops)
    for diameter_mm, contrast_hu in FAINT_INSERTS:
        ours = results.estimate("FBP", 1, "fourier_cho_dprime", size_and_contrast(diameter_mm, contrast_hu)).value
        arguments = {"signal": contrast_hu * disc(51, diameter_mm), "diameter_px": diameter_mm / pixel_mm}
        yield "Hotelling d′ from TTF and NPS in physics.csv", ours, "hotelling_in_noise", arguments


def main(lcd_ct, dcm_qa_ct, python, out):
    (work := out / "cases").mkdir(parents=True, exist_ok=True)
    cases = [*on_lcd_ct(lcd_ct, out), *on_philips(dcm_qa_ct, out), *on_generated_scans(out)]
    for number, (*_, function, arguments) in enumerate(cases):
        np.savez(work / f"{number:03d}-{function}.npz", **arguments)
    side = [python, Path(__file__).with_name("phantom_peers_side.py"), lcd_ct / "src/lcdct", work]
    theirs, by_name = json.loads(subprocess.run(side, check=True, stdout=subprocess.PIPE).stdout), {}
    for (name, ours, *_), peer in zip(cases, theirs, strict=True):
        by_name.setdefault(name, []).append(np.array([np.ravel(ours), np.ravel(peer)]))
    rows = []
    for name, pairs in by_name.items():
        ours, peer = np.hstack(pairs)
        gap = np.abs(ours - peer)
        # A d′ of ten images may lie near zero, where a share says nothing.
        share = "-" if "same crops" in name else f"{100 * np.max(gap / np.abs(peer)):.2g}%"
        rows.append((name, len(pairs), f"{ours.mean():.4g}", f"{peer.mean():.4g}", f"{gap.max():.2g}", share))
    print("\n" + aligned(["compared", "cases", "our mean", "theirs", "largest gap", "as a share"], rows))
    for path in (*work.iterdir(), out / "noise.npy"):
        path.unlink()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
