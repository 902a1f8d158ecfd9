"""The commands that work on files of scans. Each imports what it needs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import ldct_bench
from ldct_bench.cli.options import (
    WHOLE,
    ArrayFlags,
    DataFlags,
    Definitions,
    Dose,
    Json,
    Plugins,
    SfrcThreshold,
    Whole,
    arguments,
)


def download(name: str, /, *, out: Path | None = None, split: str = "", patients: str = "", yes: bool = False) -> None:
    """Download real scans, with no account. The same command again resumes it.

    Args:
        name: tcia-sample (338 MB), tcia-abdomen (8.6 GB), tcia-chest (18.2 GB), tcia (both, 26.8 GB) or
            phantom-sample (3.6 GB, for `physics --phantom`).
        out: The folder to download into. Default: the cache, where --data NAME looks.
        split: Only these of train, validation and test, separated by commas.
        patients: Only these, separated by commas, such as L221,C121.
        yes: Download over 1 GB without asking.
    """
    from ldct_bench.data.open_data.catalogue import OPEN_SETS

    folder = ldct_bench.download(name, out, split=split, patients=patients, yes=yes)
    print(f"The scans are in {folder}")
    flag = "physics --phantom" if OPEN_SETS[name].collection.is_phantom else "--data"
    print(f"To use them, give that folder as {flag}." if out else f"To use them: {flag} {name}")


def data(
    path: Path | None = None, /, *, json: Json = False, export: Path | None = None, split: DataFlags = DataFlags()
) -> None:
    """Say what a folder holds, how it would be split, and which pairs look wrong.

    Args:
        path: A folder or CSV manifest, or a name that `download` knows. Default: the simulated scans.
        export: Also write the split into this folder, as TIFF in HU, for another program to denoise.
    """
    from ldct_bench.cli.output import print_data, print_json

    description = ldct_bench.describe(path, **split.settings())
    if export:
        ldct_bench.export_split(path, export, **split.settings())
    (print_json if json else print_data)(description)


def score(
    reference: Path,
    test: Path,
    /,
    *,
    json: Json = False,
    protocol: str = "abdomen",
    metrics: str = "",
    sfrc_threshold: SfrcThreshold = None,
    masks: Path | None = None,
    arrays: ArrayFlags = ArrayFlags(),
) -> None:
    """Score two files or folders against each other.

    Args:
        protocol: abdomen, lung, brain, wide, full-range or reference-peak.
        metrics: Also rmse, lpips, dists or sfrc, with commas.
        masks: Also score in these: a label map, a folder with one for each organ, or a folder of subjects' masks.
    """
    from ldct_bench.cli.output import print_json, print_scores

    scores = ldct_bench.score_files(
        reference, test, protocol, arrays.table(), metrics, sfrc_threshold=sfrc_threshold, masks=masks
    )
    if json:
        print_json(scores)
    else:
        print_scores(scores, protocol, sfrc_threshold)


def denoise(
    input: Path,
    output: Path,
    /,
    *,
    method: str = "",
    run: Path | None = None,
    weights: Path | None = None,
    sigma_hu: float | None = None,
    dose: Dose = None,
    fold: Annotated[int, WHOLE] = 0,
    seed: Whole = None,
    device: str = "auto",
    plugins: Plugins = None,
    config: Definitions = None,
    arrays: ArrayFlags = ArrayFlags(),
) -> None:
    """Denoise a file or folder into the folder OUTPUT, in the same format.

    Args:
        method: The method's name.
        run: The run folder in which it was fitted. Classical methods need none.
        weights: A weights file or hub:NAME, in place of --method and --run.
        sigma_hu: The noise level for a classical method. Default: measured in the scan.
        fold: Which fold's fit to use.
        seed: Which seed's fit to use. Default: the lowest.
        device: auto, cpu, cuda or cuda:N.
    """
    written = ldct_bench.denoise(input, output, **arguments(locals(), without=["input", "output"]))
    print(f"Files written to {output}: {len(written)}")


def simulate(
    path: Path,
    output: Path,
    /,
    *,
    doses: str = "0.25",
    seed: Annotated[int, WHOLE] = 0,
    pixel_mm: float | None = None,
    arrays: ArrayFlags = ArrayFlags(),
) -> None:
    """Make lower doses from normal-dose scans, as a paired set that `run --data OUTPUT` reads.

    Args:
        doses: Fractions separated by commas, such as 0.5,0.25.
        seed: Seeds the inserted noise.
        pixel_mm: The pixel size, for files that state none.
    """
    manifest = ldct_bench.simulate(path, output, doses, seed=seed, pixel_mm=pixel_mm, **arrays.table())
    print(f"Pairs listed in {manifest}")
