"""`ldct-bench download`: real scans, from a public archive that needs no account."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import listed
from ldct_bench.core.progress import Display
from ldct_bench.data.open_data.download import UNASKED_MB, Download, size_label


def _ask(size: str, *, is_divisible: bool) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError(f"this would download {size}, and there is no terminal to ask in: add --yes (or yes=True)")
    print(f"Download {size}? [y/N] ", end="", file=sys.stderr, flush=True)
    with suppress(EOFError):
        if input().strip().lower() in ("y", "yes"):
            return
    raise UsageError("nothing was downloaded" + ": --split test or --patients takes less" * is_divisible)


def download(
    name: str,
    out: str | os.PathLike[str] | None = None,
    *,
    split: str | Sequence[str] = (),
    patients: str | Sequence[str] = (),
    yes: bool = False,
    quiet: bool = False,
) -> Path:
    """Download an open data set, as `ldct-bench download` does. The same call again resumes it.

    Args:
        name: `tcia`, `tcia-abdomen`, `tcia-chest`, `tcia-sample` or `phantom-sample`.
        out: The folder to download into. By default it is the cache, where `data=name` looks.
        split: Only these of `train`, `validation` and `test`.
        patients: Only these, such as `"L221"`.
        yes: Download over 1 GB without asking.
        quiet: Show no licence, citation or progress.

    Returns:
        The folder, which holds `SPLIT/PATIENT/low` and `SPLIT/PATIENT/full`, beside what was downloaded there before.
        A phantom's series are such as `A1/3mGy-FBP-1`.

    Raises:
        UsageError: An unknown name, too little disk, no consent, or a server that fails or has other data.

    Example:
        >>> folder = ldct_bench.download("tcia-sample", split="test")
    """
    wanted = Download(name, Path(out) if out else None, listed(split or ()), listed(patients or ()))
    wanted.announce(Display(quiet))
    if wanted.missing_mb > UNASKED_MB and not yes:
        _ask(size_label(wanted.missing_mb), is_divisible=not wanted.collection.is_phantom)
    with Display(quiet) as display:
        wanted.fetch(display)
    return wanted.folder
