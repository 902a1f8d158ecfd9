"""Installs each dependency at the lowest version that pyproject.toml allows, for `tox -e minimum`."""

import subprocess
import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [line for name in ("bm3d", "onnx", "slurm", "tune") for line in project["optional-dependencies"][name]]
    lowest = [line.replace(">=", "==") for line in (*project["dependencies"], *extras)]
    for_tests = ["grimp", "krippendorff", "piq", "playwright", "pytest", "pytest-xdist", "scikit-learn"]
    for_tests += ["flask", "flask-cors", "moto[s3]", "websockets"]
    install = [sys.executable, "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, *lowest, *for_tests], check=True)
    # Z-Rad asks for a later NumPy than we do, and is tested on ours, as `pip install --no-deps z-rad` would have it.
    zrad = project["optional-dependencies"]["radiomics"][0]
    subprocess.run([*install, "--no-deps", zrad.replace(">=", "==")], check=True)
    subprocess.run([*install, "."], check=True)  # apart, so that tox has long finished its own build in this folder
