"""Train and compare low-dose CT denoisers.

Public names load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# In a checkout, methods/, datasets/ and reports/ lie beside this package instead of inside it.
if not (Path(__file__).parent / "methods").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

_HOMES = {
    "Batch": "training.patches",
    "Citation": "contract.denoiser",
    "Dataset": "contract.dataset",
    "Denoiser": "contract.denoiser",
    "Exhibit": "contract.denoiser",
    "Network": "contract.network",
    "NetworkSettings": "contract.network",
    "Pair": "contract.scan",
    "Range": "contract.denoiser",
    "Recipe": "training.recipe",
    "Report": "contract.report",
    "Results": "store.results",
    "Scaling": "training.recipe",
    "Scan": "contract.scan",
    "Settings": "contract.settings",
    "UsageError": "errors",
    "check_plugin": "plugins.check",
    "denoise_files": "tools.denoise",
    "describe": "tools.describe",
    "dry_run": "jobs.runner",
    "export": "jobs.fitted",
    "export_split": "tools.exchange",
    "list_methods": "tools.describe",
    "load": "jobs.fitted",
    "measure_physics": "physics.measuring",
    "register": "contract.registry",
    "report": "jobs.publishing",
    "run": "jobs.runner",
    "score": "scoring.metrics",
    "score_files": "tools.compare",
    "simulate_files": "tools.simulate",
    "status": "jobs.status",
    "tune": "jobs.tuning",
    "write_reader_page": "readers.page",
}

if TYPE_CHECKING:
    from ldct_bench.contract.dataset import Dataset as Dataset
    from ldct_bench.contract.denoiser import Citation as Citation
    from ldct_bench.contract.denoiser import Denoiser as Denoiser
    from ldct_bench.contract.denoiser import Exhibit as Exhibit
    from ldct_bench.contract.denoiser import Range as Range
    from ldct_bench.contract.network import Network as Network
    from ldct_bench.contract.network import NetworkSettings as NetworkSettings
    from ldct_bench.contract.registry import register as register
    from ldct_bench.contract.report import Report as Report
    from ldct_bench.contract.scan import Pair as Pair
    from ldct_bench.contract.scan import Scan as Scan
    from ldct_bench.contract.settings import Settings as Settings
    from ldct_bench.errors import UsageError as UsageError
    from ldct_bench.jobs.fitted import export as export
    from ldct_bench.jobs.fitted import load as load
    from ldct_bench.jobs.publishing import report as report
    from ldct_bench.jobs.runner import dry_run as dry_run
    from ldct_bench.jobs.runner import run as run
    from ldct_bench.jobs.status import status as status
    from ldct_bench.jobs.tuning import tune as tune
    from ldct_bench.physics.measuring import measure_physics as measure_physics
    from ldct_bench.plugins.check import check_plugin as check_plugin
    from ldct_bench.readers.page import write_reader_page as write_reader_page
    from ldct_bench.scoring.metrics import score as score
    from ldct_bench.store.results import Results as Results
    from ldct_bench.tools.compare import score_files as score_files
    from ldct_bench.tools.denoise import denoise_files as denoise_files
    from ldct_bench.tools.describe import describe as describe
    from ldct_bench.tools.describe import list_methods as list_methods
    from ldct_bench.tools.exchange import export_split as export_split
    from ldct_bench.tools.simulate import simulate_files as simulate_files
    from ldct_bench.training.patches import Batch as Batch
    from ldct_bench.training.recipe import Recipe as Recipe
    from ldct_bench.training.recipe import Scaling as Scaling
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ldct_bench' has no attribute {name!r}")
        return getattr(import_module(f"ldct_bench.{_HOMES[name]}"), name)
