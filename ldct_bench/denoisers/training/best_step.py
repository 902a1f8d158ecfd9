"""A network's model as it was at the best validation."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from ldct_bench.denoisers.packing import packed_attributes, unpack_attributes
from ldct_bench.denoisers.training.trainable import Trainable


def take(network: Trainable) -> dict[str, Any]:
    """Copy the module's weights and the other attributes, such as a moving average."""
    forms, tensors = packed_attributes(network.model_attributes())
    custom_state = None
    if network.overrides("state"):  # it may hold what cannot be packed
        with suppress(AttributeError):  # or need what its `fit` sets only after the training
            custom_state = deepcopy(network.state())
    return {
        "module": deepcopy(network.module.state_dict()),
        "own state": custom_state,
        "forms": forms,
        "tensors": {name: tensor.detach().clone() for name, tensor in tensors.items()},
    }


def roll_back(network: Trainable, kept: dict[str, Any]) -> None:
    """Put the copy back, and remove the attributes that were set only after it was taken."""
    if kept["own state"] is not None:
        network.restore(kept["own state"])
    else:
        for name in packed_attributes(network.model_attributes())[0].keys() - kept["forms"].keys():
            vars(network).pop(name)
    network.module.load_state_dict(kept["module"])
    unpack_attributes(network, kept["forms"], kept["tensors"], network.context.device)
