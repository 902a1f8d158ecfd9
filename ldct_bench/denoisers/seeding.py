"""Randomness as a function of the seed and the place in a job, so that a resumed job draws the same."""

import random
import sys

import numpy as np


def seed_globals(seed: int, *place: int) -> None:
    """Python's, NumPy's and, if it is loaded, torch's global generators."""
    value = int(np.random.SeedSequence([seed, *place]).generate_state(1)[0]) if place else seed
    random.seed(value)
    np.random.seed(value)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        # `torch.manual_seed` notes a whole traceback for every kind of device that is not in use.
        torch.default_generator.manual_seed(value)
        if not place or torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(value)
        if torch.backends.mps.is_available():
            torch.mps.manual_seed(value)
