"""Shows a training's validations while it runs: to `status`, and to TensorBoard if that is installed."""

from collections.abc import Mapping
from importlib.util import find_spec

import numpy as np

from ldct_bench.core.files import write_status
from ldct_bench.core.scan import Image
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.store.folder import JobFolder


def watch(folder: JobFolder, earlier_steps: int, row: Mapping[str, float], preview_hu: Image) -> None:
    step = int(row["step"]) + earlier_steps
    write_status(folder.validation, {**row, "step": step})
    if not find_spec("tensorboard"):
        return
    from torch.utils.tensorboard.writer import SummaryWriter

    # A resumed job takes some steps again, and TensorBoard then drops what it had of them.
    with SummaryWriter(str(folder.tensorboard), purge_step=step) as writer:
        for name in row.keys() - {"step"}:
            writer.add_scalar("training/loss" if name == "loss" else f"validation/{name}", row[name], step)
        grey = PROTOCOLS["abdomen"].grey(np.nan_to_num(preview_hu), preview_hu).round().astype(np.uint8)
        writer.add_image("validation/preview", grey, step, dataformats="HW")
