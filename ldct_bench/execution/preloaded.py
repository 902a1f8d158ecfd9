"""What every network's job needs. The fork server imports this once, so that its children start with it."""

import numba
import torch._dynamo  # every optimiser imports it
import torch.utils.flop_counter  # noqa: F401

import ldct_bench.denoisers.network
import ldct_bench.nn.winograd  # noqa: F401


@numba.njit
def _nothing() -> None:
    pass


# numba's first call builds tables for a third of a second, even if the function is cached.
_nothing()  # type: ignore[call-arg]
