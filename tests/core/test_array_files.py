"""Arrays are read from several threads at once."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ldct_bench.store.folder import read_array
from ldct_bench.store.outputs import exact, read_output, write_output


def test_threads_read_arrays_although_the_garbage_collector_interrupts_them(tmp_path):
    np.save(tmp_path / "input.npy", hu := np.eye(2, dtype=np.float32))
    write_output(tmp_path / "output.npz", exact(hu))

    def read(depth):
        return read(depth - 1) if depth else read_array(tmp_path / "input.npy") + read_output(tmp_path / "output.npz")

    def let_others_run(*_):
        time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.set_threshold(5, 10**6, 10**6)
    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(4) as pool:
            sums_hu = list(pool.map(read, [number % 7 for number in range(40)]))
    finally:
        gc.callbacks.remove(let_others_run)
        gc.set_threshold(*thresholds)
    np.testing.assert_array_equal(sums_hu, [2 * hu] * 40)
