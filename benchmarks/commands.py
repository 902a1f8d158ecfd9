"""How long `--help` takes, and a finished run that is run again: `commands.py ARGUMENTS_OF_THAT_RUN ...`."""

import subprocess
import sys
from functools import partial

from common import print_head, print_row, side_by_side

if __name__ == "__main__":
    commands = {"`--help`": ["--help"], "The finished run, again": ["run", *sys.argv[1:]]}
    call = partial(subprocess.run, check=True, capture_output=True)
    works = {name: partial(call, [sys.executable, "-m", "ldct_bench", *given]) for name, given in commands.items()}
    print_head(["Command", "Seconds"])
    for row in side_by_side(works).items():
        print_row(row)
