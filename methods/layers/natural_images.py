"""Grey natural images, for pre-training."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ldct_bench import Pair, Scaling, Scan, UsageError

# Photographs that come inside scikit-image's package, so that nothing is downloaded.
BUNDLED = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "moon.png",
    "rocket.jpg",
)
MOST_SIDE_PX = 1024


def image_files(folder: Path | None) -> list[Path]:
    if folder is None:
        return [Path(str(resources.files("skimage") / "data" / name)) for name in BUNDLED]
    suffixes = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
    files = [path for path in folder.rglob("[!.]*") if path.suffix.lower() in suffixes]
    if not files:
        raise UsageError(f"{folder} holds no PNG, JPEG, BMP or WebP image: give pretrain_images a folder of them")
    return sorted(files, key=lambda path: path.parts)  # Windows alone would sort them regardless of case


class NaturalImages(Sequence[Pair]):
    """Each image as its own reference, in the HU that `scaling` maps to [0, 1]. The loss adds the noise."""

    def __init__(self, folder: Path | None, scaling: Scaling) -> None:
        self._files, self._scaling = image_files(folder), scaling
        self.doses = [None] * len(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, number: Any) -> Any:
        with Image.open(self._files[number]) as image:
            grey, white = image.convert("F"), 65535 if image.mode.startswith("I") else 255
        grey.thumbnail((MOST_SIDE_PX, MOST_SIDE_PX))
        scan = Scan(np.asarray(grey) / white * self._scaling.scale_hu + self._scaling.offset_hu)
        return Pair(scan, scan)
