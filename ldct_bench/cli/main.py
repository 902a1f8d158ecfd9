"""The `ldct-bench` command."""

import errno
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cyclopts import App, CycloptsError, Parameter

from ldct_bench.cli import comparing, models, publishing, scans
from ldct_bench.cli.code_pages import make_readable
from ldct_bench.core import system
from ldct_bench.core.errors import MethodError, UsageError
from ldct_bench.core.held_files import held_open_message
from ldct_bench.core.memory import reuse_pages
from ldct_bench.core.version import __version__
from ldct_bench.core.windows_paths import refuse_too_long

app = App(
    name="ldct-bench",
    help="Train and compare low-dose CT denoisers.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

for _command in (
    comparing.run,
    comparing.status,
    comparing.physics,
    comparing.tune,
):
    app.command(_command, group="Comparing methods")
app.command(publishing.report, group="Presenting a run")
app.command(publishing.paper, group="Presenting a run")
app.command(publishing.readers, group="Presenting a run")
app.command(publishing.share, group="Presenting a run")
app.command(models.evaluate, group="Trained models")
app.command(models.export, group="Trained models")
app.command(models.import_checkpoint, name="import", group="Trained models")
for _function in (scans.download, scans.data, scans.score, scans.denoise, scans.simulate):
    app.command(_function, group="Working with scans")
app.command(comparing.methods)
app.command(comparing.studies)
plugin = App(name="plugin", help="Start or check a method of your own.")
plugin.command(comparing.new)
plugin.command(comparing.check)
app.command(plugin)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line. The exit status is 0 for success, 1 if some job failed, and 2 for bad usage or input."""
    make_readable(sys.stdout)
    make_readable(sys.stderr)
    if arguments is None and system.IS_WINDOWS:
        arguments = system.expanded(sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    reuse_pages()
    try:
        status = _status_of(arguments)
    except (OSError, SystemExit) as error:  # rich answers a broken pipe by exiting
        if not _is_broken_pipe(error) and not _is_broken_pipe(error.__context__):
            raise
        status = 141  # as after SIGPIPE: the reader of the output, such as `head`, has had enough
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and print that failure
            with suppress(OSError):
                stream.close()
    return status


def _status_of(arguments: Sequence[str] | None) -> int:
    """Run the command, and turn what the user can mend into one line."""
    try:
        status = app(arguments, exit_on_error=False, print_error=False)
        print(end="", flush=True)
    except CycloptsError as error:
        error.verbose = False
        return _fail(f"{error} See --help.", 2)
    except UsageError as error:
        return _fail(str(error), 2)
    except MethodError as error:
        return _fail(f"{error}. Nothing was written", 1)
    except OSError as error:
        if _is_broken_pipe(error):
            raise
        return _fail(_explained(error), 1)
    except KeyboardInterrupt:
        return _fail(
            "interrupted. The work of a run or a download so far is saved, and the same command resumes it", 130
        )
    return int(status or 0)


def _is_broken_pipe(error: BaseException | None) -> bool:
    """Tell whether nobody reads the output any more. Windows says just "invalid argument", so there we write again."""
    if not (system.IS_WINDOWS and isinstance(error, OSError) and error.errno == errno.EINVAL):
        return isinstance(error, BrokenPipeError)
    try:
        for stream in (sys.stdout, sys.stderr):
            print(file=stream, flush=True)
    except OSError:
        return True
    return False


def _explained(error: OSError) -> str:
    from ldct_bench.core.files import is_disk_full

    if held_open := held_open_message(error):
        return held_open
    try:
        refuse_too_long(Path(str(error.filename)), len("12345678.123"))  # which Windows leaves free in a folder
    except UsageError as too_long:
        return str(too_long)
    message = ": ".join(filter(None, (str(error.strerror or error), str(error.filename or ""))))
    if is_disk_full(error):
        message += ". The disk or your quota is full. Saved work is intact: make room, and the same command resumes"
    return message


def _fail(message: str, status: int) -> int:
    print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
    return status
