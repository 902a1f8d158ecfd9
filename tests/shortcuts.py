"""Two savings that leave every result as it is: processes that skip their imports, and figures that skip their ink.

Most of a tiny run's time goes into importing torch in each job, and into rendering figures that no test looks at.
The fixtures `real_processes` and `real_figures` turn these off, for the tests that are about them.
"""

import importlib
import io
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from ldct_bench.execution import fork_server, process

_SERVER = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_IMPORTS = ["ldct_bench.execution.preloaded", "matplotlib.figure"]
_IMPORTS += ["ldct_bench.workflows.run", "ldct_bench.workflows.physics", "ldct_bench.cli.main", "scipy.optimize"]
_IMPORTS += ["torch.utils.tensorboard"]
multiprocessing.set_forkserver_preload(_IMPORTS)
REAL_SAVEFIG, _REAL_LAYOUT = Figure.savefig, ConstrainedLayoutEngine.execute


def _lay_out_unless_blank(engine, figure):
    return None if Figure.savefig is blank_savefig else _REAL_LAYOUT(engine, figure)


ConstrainedLayoutEngine.execute = _lay_out_unless_blank


@cache
def _blank(kind):
    REAL_SAVEFIG(Figure((0.1, 0.1)), content := io.BytesIO(), format=kind)
    return content.getvalue()


def blank_savefig(figure, target, *, format=None, **_):
    content = _blank(format or Path(target).suffix[1:])
    (target.write if hasattr(target, "write") else Path(target).write_bytes)(content)


def _become(environment, stdout, stderr):
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    importlib.invalidate_caches()
    for number, file in ((1, stdout), (2, stderr)):
        os.dup2(file.fileno(), number)


def _job(arguments, *streams):
    _become(*streams)
    if "LDCT_TEST_FAKE_GPU" in os.environ:
        importlib.import_module("fakegpu").install()
    sys.exit(process._child(*arguments[:-1], os.getppid()))


def _command(arguments, prepare, *streams):
    from ldct_bench.cli.main import main

    os.setsid()
    _become(*streams)
    prepare()
    Figure.savefig = blank_savefig
    sys.exit(main(arguments))


class Forked:
    """As much of `Popen` as is used, for a process that is forked from one which has the libraries and no plugin."""

    def __init__(self, target, arguments, environment, stdout, stderr):
        streams = (dict(environment), *(Connection(os.dup(file.fileno())) for file in (stdout, stderr)))
        self._process = _SERVER.Process(target=target, args=(*arguments, *streams))
        with mock.patch.dict(os.environ, PYTHONSAFEPATH="1"):  # the installed package, not the one in this folder
            self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    @property
    def returncode(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("a forked process", timeout)
        return self.returncode


def start_job(command, *, stdin, stdout, stderr, env):
    if sys.platform != "linux" or env["OMP_NUM_THREADS"] != "1":  # the libraries have read it already
        return subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, env=env)
    return Forked(_job, [command[-3:]], env, stdout, stderr)


def _with_a_fake_gpu():
    importlib.import_module("fakegpu").install()
    process.Popen, Figure.savefig, fork_server.IS_AVAILABLE = start_job, blank_savefig, False


def fake_gpu_process():
    """An executor. torch cannot forget a device, so the tests' own process never gets this one."""
    return ProcessPoolExecutor(1, _SERVER, _with_a_fake_gpu)


def start_command(arguments, prepare, environment, stdout, stderr):
    """`ldct-bench`, in a process group of its own. Its jobs start as they do for a user."""
    command = Forked(_command, [arguments, prepare], environment, stdout, stderr)
    with suppress(ProcessLookupError):
        while os.getpgid(command.pid) != command.pid:  # a test may signal the group at once
            time.sleep(0.001)
    return command
