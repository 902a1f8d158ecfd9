"""BM3D's `quick` preset against its package's defaults, at one σ: `bm3d_profiles.py [MAYO_FOLDER ...]`.

The slices are central crops of training subjects: of the simulated scans at each dose, and of each folder.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from common import print_head, print_row

from ldct_bench import Pair, central_crop, mean_psnr, pairs_by_dose, registry
from ldct_bench.data.index import Pairs
from ldct_bench.data.splits import make_splits
from ldct_bench.registry.discovery import open_dataset

SETTINGS = {"Default": {}, "`quick`": registry.method("bm3d").preset("quick")}


def training_crops(path: Path | None) -> Iterator[tuple[str, list[Pair]]]:
    dataset, index, _ = open_dataset(path, "quick", {} if path else {"train_subjects": 3, "test_subjects": 1})
    with TemporaryDirectory() as scratch:
        index = dataset.generate(index, Path(scratch), lambda *_: None, False)
        for dose, pairs in pairs_by_dose(Pairs(index.entries, Path(scratch), make_splits(index)[0].train), 3).items():
            yield f"{index.title.partition(' (')[0]}, {dose:.0%}", [central_crop(pair, 192) for pair in pairs]


if __name__ == "__main__":
    kind = registry.method("bm3d")
    print_head(["Scans", *(f"{name} (dB)" for name in SETTINGS), "Times as fast"])
    for title, pairs in (row for path in (None, *map(Path, sys.argv[1:])) for row in training_crops(path)):
        scores, seconds = [], []
        (tuned := kind()).fit(pairs, [])
        for settings in SETTINGS.values():
            (method := kind(kind.configure(settings))).restore(tuned.state())
            started = time.process_time()
            scores.append(f"{mean_psnr(method.denoise, pairs):.3f}")
            seconds.append(time.process_time() - started)
        print_row([title, *scores, seconds[0] / seconds[1]])
