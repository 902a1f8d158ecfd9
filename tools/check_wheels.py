"""Checks that an install needs no compiler, on each system and each Python that pyproject.toml allows.

uv first resolves the dependencies as pip would, to the newest releases. Each of exactly those must then have a wheel.
Nothing is installed. The exit status is 1 if a wheel is missing.
"""

import os
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

PYPROJECT = Path(__file__).parent.parent / "pyproject.toml"
PLATFORMS = {
    "Windows x86-64": "x86_64-pc-windows-msvc",
    "macOS 14, Apple silicon": "aarch64-apple-darwin",
    "Linux x86-64": "x86_64-manylinux_2_28",
    "Linux Arm": "aarch64-manylinux_2_28",
}


def claimed_pythons(requires_python: str) -> list[str]:
    first, beyond = map(int, re.findall(r"3\.(\d+)", requires_python))
    return [f"3.{minor}" for minor in range(first, beyond)]


def _resolved(requirements: str, platform: str, python: str, *flags: str) -> str:
    command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "compile",
        "-",
        "--no-python-downloads",
        "--no-header",
        "--no-annotate",
    ]
    return subprocess.run(
        [*command, *flags, "--python-platform", platform, "--python-version", python],
        input=requirements,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
        check=True,
    ).stdout


def verdict(requirements: str, platform: str, python: str) -> str:
    try:
        newest = _resolved(requirements, platform, python)
        return f"{len(_resolved(newest, platform, python, '--only-binary', ':all:').splitlines())} wheels"
    except subprocess.CalledProcessError as error:
        return f"FAILED: {' '.join(error.stderr.split())}"


if __name__ == "__main__":
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name not in ("dev", "docs")]
    needed = "\n".join(line for lines in (project["dependencies"], *extras) for line in lines)
    targets = list(product(PLATFORMS, claimed_pythons(project["requires-python"])))
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda target: verdict(needed, PLATFORMS[target[0]], target[1]), targets))
    for (system, python), said in zip(targets, verdicts, strict=True):
        print(f"{system}, Python {python}: {said}")
    sys.exit(any(said.startswith("FAILED") for said in verdicts))
