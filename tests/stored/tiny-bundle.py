"""Makes the stored bundle of a format, with the version that released it. A stored bundle is never made again.

Usage: python tiny-bundle.py EMPTY_FOLDER bundle-N.zip. The scans are simulated, and the grades are made up.
"""

import json
import shutil
import sys
from pathlib import Path

import ldct_bench

if __name__ == "__main__":
    run = Path(sys.argv[1], "run")
    dataset = {"size_px": 128, "doses": [0.25], "photons": 1e7, "train_subjects": 2, "validation_subjects": 1}
    options = {
        "steps": 30,
        "settings": {"redcnn": {"channels": 4}},
        "metrics": "rmse,sfrc,radiomics",
        "protocols": "lung",
    }
    options |= {"dataset": dataset | {"test_subjects": 3}, "device": "cpu", "out": run}
    low_dose = ldct_bench.run("redcnn", **options).folder.input(0)
    ldct_bench.run("redcnn", apply_to=shutil.copy(low_dose, run.parent), **options)
    ldct_bench.physics(run, "gaussian", crops=200, device="cpu")
    ldct_bench.readers(run, cases=2)
    codes = json.loads((run / "readers.json").read_bytes())["images"]
    for first, reader in enumerate("AB"):
        rows = "".join(f"{reader},{code},{1 + n % 5},3,3,3\n" for n, code in enumerate(codes, first))
        (run.parent / f"{reader}.csv").write_text(f"reader,image,noise,artefacts,detail,overall\n{rows}")
    ldct_bench.report(run, ratings=sorted(run.parent.glob("?.csv")))
    ldct_bench.share(run, sys.argv[2], weights=True)
