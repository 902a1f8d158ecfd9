"""What the measures beyond PSNR cost, and how that grows: `measures.py [SLICES ...]`, by default 10 and 1,000.

Each row is an evaluation of the input alone, on one scan of consecutive simulated 256×256 slices with two masks. The
times are CPU seconds. A method also takes one more pass over each slice that has lesions.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
from common import print_head, print_row, simulated_pair

import ldct_bench
from ldct_bench import Results
from ldct_bench.core.progress import Display
from ldct_bench.evaluation.lesion_sites import choose_lesion_sites
from ldct_bench.evaluation.score_table import score_run
from ldct_bench.evaluation.slice_measures import SliceMeasurer
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reports.beyond.across_slices import views
from ldct_bench.store.pseudonyms import read_pseudonyms
from ldct_bench.workflows.configs.config import resolve_config
from ldct_bench.workflows.pipeline.scoring import checked_metrics, what_to_score

SIDE_PX, PIXEL_MM, SLICE_MM = 256, 1.5, 2.0


def write_scan(folder: Path, slices: int) -> None:
    """Write one anatomy with other noise on every slice, and two discs as its masks."""
    pair, rng = simulated_pair(0, SIDE_PX), np.random.default_rng(0)
    more_hu = rng.normal(0, 3, (slices, SIDE_PX, SIDE_PX)).astype(np.float32)
    rows, columns = np.ogrid[:SIDE_PX, :SIDE_PX]
    labels = sum(label * (np.hypot(rows - 128, columns - centre) < 20) for label, centre in ((1, 90), (2, 166)))
    volumes = {
        "data/low": pair.low.hu + more_hu,
        "data/full": pair.reference.hu + more_hu,
        "masks": labels + 0 * more_hu,
    }
    for name, volume in volumes.items():
        (folder / name).mkdir(parents=True)
        affine = np.diag([-PIXEL_MM, -PIXEL_MM, SLICE_MM, 1])
        nibabel.save(nibabel.Nifti1Image(volume.T.round().astype(np.int16), affine), folder / name / "scan.nii")


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def measure_all(results: Results) -> None:
    measurer = SliceMeasurer(results.folder, results.data, results.jobs)
    for number in results.data.tested:
        measures = measurer.against(results.reference_hu(number), number)
        for job in results.jobs:
            list(measures(job, number, results.output_hu(job, number)))


def score_with(results: Results, **keys: object) -> None:
    """Add to what a run is scored by, as `report` does before it draws."""
    run, config = results.folder, resolve_config(None, keys)
    with Display(quiet=True) as display:
        run.write(what_to_score(run, config, read_pseudonyms(run), None, checked_metrics(config), display))
    score_run(run, lambda *_: None)


def row(folder: Path, slices: int) -> list[object]:
    write_scan(folder, slices)
    results = ldct_bench.evaluate("input", data=folder / "data", out=folder / "run", quiet=True)
    summary = Summary(results)
    works: list[Callable[[], object]] = [
        lambda: choose_lesion_sites(results.folder, results.data),
        lambda: measure_all(results),
        lambda: views(summary),
        lambda: score_with(results, masks=folder / "masks"),
        lambda: score_with(results, metrics="sfrc"),
        lambda: score_with(results, metrics="radiomics"),
    ]
    return [slices, len(results.scoring.lesion_sites or ()), *map(cpu_seconds, works)]


if __name__ == "__main__":
    always = ["With lesions", "Lesion sites", "Noise, texture, bias, flicker", "Views"]
    print_head(["Slices", *always, "All scores anew, with masks", "sFRC", "Radiomics"])
    for count in map(int, sys.argv[1:] or (10, 1000)):
        with TemporaryDirectory() as scratch:
            print_row(row(Path(scratch), count))
