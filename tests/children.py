"""Work for a `Process`, in a module that imports little. As a program, it is a command that starts one and waits."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ldct_bench.core.files import write_text


def start_a_program_and_wait(request: Path):
    program = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    write_text(request, f"{os.getpid()} {program.pid}")
    time.sleep(100)


def save_when_stopped(request: Path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job sets one too; in the background, it is ignored
    try:
        request.write_bytes(b"at work")
        for _ in range(10_000):
            time.sleep(0.01)
    except KeyboardInterrupt:
        request.write_bytes(b"saved")
        raise


def fail_with_its_length(request: str):
    print("σ 肝")
    raise ValueError(f"{len(request)} times {request[0]}")


if __name__ == "__main__":
    import children

    from ldct_bench.execution.process import Process

    Process(children.start_a_program_and_wait, Path(sys.argv[1]), Path(os.devnull), 1).has_ended(100)
