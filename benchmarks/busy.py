"""A compact training alone, and beside one busy process for each core: `busy.py [NAME ...]`. A fair share is 2."""

import subprocess
import sys
from contextlib import ExitStack

from common import network, ours, print_head, print_row, seconds, simulated_pair

from ldct_bench.core.threads import cores


def training_seconds(name: str) -> tuple[float]:
    pairs = [simulated_pair(1, 256)]
    network(name, "quick", steps=3).fit(pairs, [])  # the warm-up
    return (seconds(lambda: network(name, "quick", steps=100).fit(pairs, [])),)


if __name__ == "__main__":
    print_head(["Network", "Alone (s)", "Beside them (s)", "Ratio"])
    for name in sys.argv[1:] or ["redcnn", "ecdaw-net"]:
        (alone,) = ours("busy", f"training_seconds({name!r})")
        with ExitStack() as stopping:
            for _ in range(cores()):
                stopping.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
            (beside,) = ours("busy", f"training_seconds({name!r})")
        print_row([name, alone, beside, beside / alone])
