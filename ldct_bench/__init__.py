"""Train and compare low-dose CT denoisers.

Public names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# In a checkout, methods/, datasets/ and reports/ lie beside this package instead of inside it.
if not (Path(__file__).parent / "methods").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

_HOMES = {
    "Batch": "training.patches",
    "Dataset": "contract.dataset",
    "Denoiser": "contract.denoiser",
    "Exhibit": "contract.denoiser",
    "Network": "contract.network",
    "NetworkSettings": "contract.network",
    "Pair": "contract.scan",
    "Recipe": "training.recipe",
    "Report": "contract.report",
    "Scaling": "training.recipe",
    "Scan": "contract.scan",
    "Settings": "contract.settings",
    "UsageError": "errors",
    "load": "jobs.fitted",
    "register": "contract.registry",
    "report": "jobs.publishing",
    "run": "jobs.runner",
    "score": "scoring.metrics",
}

if TYPE_CHECKING:
    from ldct_bench.contract.dataset import Dataset as Dataset
    from ldct_bench.contract.denoiser import Denoiser as Denoiser
    from ldct_bench.contract.denoiser import Exhibit as Exhibit
    from ldct_bench.contract.network import Network as Network
    from ldct_bench.contract.network import NetworkSettings as NetworkSettings
    from ldct_bench.contract.registry import register as register
    from ldct_bench.contract.report import Report as Report
    from ldct_bench.contract.scan import Pair as Pair
    from ldct_bench.contract.scan import Scan as Scan
    from ldct_bench.contract.settings import Settings as Settings
    from ldct_bench.errors import UsageError as UsageError
    from ldct_bench.jobs.fitted import load as load
    from ldct_bench.jobs.publishing import report as report
    from ldct_bench.jobs.runner import run as run
    from ldct_bench.scoring.metrics import score as score
    from ldct_bench.training.patches import Batch as Batch
    from ldct_bench.training.recipe import Recipe as Recipe
    from ldct_bench.training.recipe import Scaling as Scaling
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ldct_bench' has no attribute {name!r}")
        return getattr(import_module(f"ldct_bench.{_HOMES[name]}"), name)
