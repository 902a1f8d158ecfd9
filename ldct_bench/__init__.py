"""Train and compare low-dose CT denoisers.

The public names are listed in __init__.pyi. They load on first use, so importing the package does not import torch.
"""

from pathlib import Path

import lazy_loader

from ldct_bench.core import system as _system
from ldct_bench.core.version import __version__ as __version__

# In a checkout, methods/, datasets/ and reports/ lie beside this package instead of inside it.
if not (Path(__file__).parent / "methods").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

_system.take_paths_as_utf8()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
