"""The commands that work on a finished run, against release 011697c: `commands.py`.

Each version makes its own small run first. A further model is a further seed of a compact RED-CNN, on one test slice.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from common import print_head, print_row, release, seconds

CONFIG = "test_slices = 1\n[dataset]\ndoses = [0.25]\ntrain_subjects = 2\nvalidation_subjects = 1\ntest_subjects = 1"
RUN = "run --config small.toml --methods redcnn --steps 5"
EVALUATE = "--config small.toml --data simulated --unseen-only"
FURTHER_MODELS = 8


def times(code: Path, folder: Path) -> dict[str, float]:
    (folder / "small.toml").write_text(CONFIG)
    call = partial(subprocess.run, cwd=folder, env=os.environ | {"PYTHONPATH": str(code)}, check=True)

    def command(arguments: str) -> float:
        return seconds(lambda: call([sys.executable, "-m", "ldct_bench", *arguments.split()], capture_output=True))

    command(f"{RUN} --out one")
    command(f"{RUN} --out many --seeds {1 + FURTHER_MODELS}")
    one, many = (command(f"evaluate {run} {EVALUATE} --out {run}-evaluated") for run in ("one", "many"))
    return {
        "`--help`": command("--help"),
        "A finished run, run again": command(f"{RUN} --out one"),
        "`evaluate` of one model": one,
        "Each further model": (many - one) / FURTHER_MODELS,
        "`status`": command("status many"),
        "`export`": command("export one redcnn.safetensors --method redcnn"),
        "`denoise` of one slice": command(
            f"denoise {next(folder.glob('one/images/input-*'))} out --weights redcnn.safetensors"
        ),
        "`tune`, two networks, three trials": command(
            "tune --config small.toml --methods redcnn,qae --steps 50 --trials 3"
        ),
        "`physics`, 200 crops": command("physics one --crops 200"),
    }


if __name__ == "__main__":
    with release("011697c") as code, TemporaryDirectory() as first, TemporaryDirectory() as second:
        before, now = times(code, Path(first)), times(Path(__file__).absolute().parents[1], Path(second))
    print_head(["Command", "Release (s)", "Now (s)", "Ratio"])
    for name, then in before.items():
        print_row([name, then, now[name], then / now[name]])
