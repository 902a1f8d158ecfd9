"""Randomness as a function of the seed and the place in a job, so that a resumed job draws the same."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np


def seed_globals(seed: int, *place: int) -> None:
    """Seed Python's, NumPy's and, if it is loaded, torch's global generators."""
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


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators for a block, and leave them as the caller had them."""
    with ExitStack() as restoring:
        restoring.callback(random.setstate, random.getstate())
        restoring.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            in_use = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
            restoring.enter_context(torch.random.fork_rng(in_use))
        seed_globals(seed, 9)
        yield
