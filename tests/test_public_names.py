"""What `import ldct_bench` offers."""

import doctest
import subprocess
import sys

import pytest

from ldct_bench.denoisers import denoiser
from ldct_bench.metrics import metric, scores


def test_the_contract_imports_without_torch():
    code = (
        "import sys; from ldct_bench import Denoiser, Results, Scan, register, score; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("module", [denoiser, metric, scores])
def test_docstring_examples(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted
    assert not outcome.failed
