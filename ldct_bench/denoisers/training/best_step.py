"""All that a network's prediction uses, as it was at the best validation."""

from collections.abc import Set
from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from ldct_bench.denoisers.training.packing import packed_attributes, unpack_attributes

if TYPE_CHECKING:
    from ldct_bench.denoisers.network import Network


def take(network: "Network", used: Set[str]) -> dict[str, Any]:
    """A copy of the module's weights and of the attributes named in `used`, such as a moving average."""
    forms, tensors = packed_attributes(network, sorted(used))
    own_state = None
    if network.overrides("state"):  # it may hold what cannot be packed
        with suppress(AttributeError):  # or need what its `fit` sets only after the training
            own_state = deepcopy(network.state())
    return {
        "module": deepcopy(network.module.state_dict()),
        "own state": own_state,
        "forms": forms,
        "tensors": {name: tensor.detach().clone() for name, tensor in tensors.items()},
        "unset": sorted(used - set(vars(network))),
    }


def roll_back(network: "Network", kept: dict[str, Any]) -> None:
    if kept["own state"] is not None:
        network.restore(kept["own state"])
    network.module.load_state_dict(kept["module"])
    unpack_attributes(network, kept["forms"], kept["tensors"], network.context.device)
    for name in kept["unset"]:
        vars(network).pop(name, None)
