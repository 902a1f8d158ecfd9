"""Where in a state dict the network lies: under which start of its keys, and beside what that only served training."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonprefix

from torch import Tensor

_WRAPPERS = ("module", "_orig_mod")
"""What DataParallel and torch.compile put into keys."""
_COUNTERS = ("total_ops", "total_params")
"""What the profiler thop leaves in every layer."""
_TRAINING_NAME = re.compile(
    r"(?<![a-z])(?:loss(?:es)?|criterion|perceptual|vgg|lpips|ssim|psnr|metrics?|disc|discriminator|critic|net_?d)(?![a-z])"
)
_COPY_NAME = re.compile(r"(?<![a-z])(?:ema|swa|avg|averaged?|shadow|teacher)(?![a-z])")


@dataclass(frozen=True)
class Part:
    """Tensors that may be the network. `name` leads to them as `--key` does, with a dot. `left_out` lay beside them."""

    name: str
    tensors: dict[str, Tensor]
    left_out: list[str]


def readings(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """Yield the keys as they are, without the wrappers' names, and without more and more of their common start."""
    yield dict(tensors)
    for wrapper in _WRAPPERS:  # a module may itself have an attribute of that name
        yield {key.removeprefix(f"{wrapper}."): value for key, value in tensors.items()}
    bare = {tuple(part for part in key.split(".") if part not in _WRAPPERS): value for key, value in tensors.items()}
    if len(bare) == len(tensors):
        for start in range(len(commonprefix([parts[:-1] for parts in bare])) + 1):  # noqa: RUF071 (of tuples)
            yield {".".join(parts[start:]): value for parts, value in bare.items()}


def _common_start(tensors: Mapping[str, Tensor]) -> str:
    return "".join(f"{part}." for part in commonprefix([key.split(".")[:-1] for key in tensors]))  # noqa: RUF071


def branches(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Group the tensors by their keys' start, up to the first name in which those differ."""
    start, groups = _common_start(tensors), defaultdict[str, dict[str, Tensor]](dict)
    for key, tensor in tensors.items():
        branch, _, rest = key.removeprefix(start).partition(".")
        if rest:
            groups[f"{start}{branch}."][rest] = tensor
    return groups


def _is_a_count(key: str, tensor: Tensor) -> bool:
    """Tell whether a tensor is a count, such as an average's steps. A single real number may be a learned weight."""
    is_whole = not (tensor.is_floating_point() or tensor.is_complex())
    return is_whole and tensor.numel() == 1 and not key.endswith("num_batches_tracked")


def parts_of(name: str, tensors: dict[str, Tensor]) -> Iterator[Part]:
    """Yield a state dict whole, then without what only served training, then each of a network and its average.

    Nothing else is left out, since a layer beside a network that fits may well belong to the model.
    """
    yield Part(name, tensors, [])
    unprofiled = {key: tensor for key, tensor in tensors.items() if not key.endswith(_COUNTERS)}
    start = _common_start(unprofiled)
    network = {key: unprofiled[key] for key in unprofiled if not _TRAINING_NAME.search(key.removeprefix(start).lower())}
    used = {key: tensor for key, tensor in network.items() if not _is_a_count(key, tensor)}
    for before, kept in pairwise((tensors, unprofiled, network, used)):
        if 0 < len(kept) < len(before):
            yield Part(name, kept, [key for key in tensors if key not in kept])
    groups, start = branches(used), _common_start(used)
    plain = [branch for branch in groups if not _COPY_NAME.search(branch.removeprefix(start).lower())]
    if len(plain) < 2 <= len(groups) and sum(map(len, groups.values())) == len(used):
        for branch, group in groups.items():
            yield Part(name + branch, group, [key for key in tensors if key not in used])
