"""LPIPS (Zhang et al. 2018) and DISTS (Ding et al. 2022), on torchvision's VGG16 and their authors' own weights.

Each is a function of the reference that returns a function of the image under test. Both images are grey, on 0..1.
"""

import io
from collections.abc import Callable, Iterator
from functools import cache
from zipfile import ZipFile

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d

from ldct_bench.core.downloads import VGG16, downloaded
from ldct_bench.core.scan import Image

_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
"""The convolutions' places in torchvision's `features`. A stage begins by pooling."""
_WHEELS = {
    "lpips/weights/v0.1/vgg.pth": (
        "9b/13/1df50c7925d9d2746702719f40e864f51ed66f307b20ad32392f1ad2bb87/lpips-0.1.4-py3-none-any.whl",
        "fd537af5828b69d2e6ffc0a397bd506dbc28ca183543617690844c08e102ec5e",
    ),
    "DISTS_pytorch/weights.pt": (
        "fa/78/f76cbe06c88076f6d6d5ef16a7591a7e3b7eb225e39b035e16d95f0fb89c/DISTS_pytorch-0.1-py3-none-any.whl",
        "73e54ce13e7cf3ca962ee8e433d129884ec3dc75e00a27af90525e1da760ac61",
    ),
}
"""The authors' packages on PyPI, by the one file that is read from each. They are not installed."""
_IMAGENET_MEAN, _IMAGENET_SD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@cache
def _vgg(device: str) -> dict[str, Tensor]:
    with safe_open(VGG16.fetch(f"LPIPS and DISTS need {VGG16.repository} (553 MB)"), "pt") as file:
        keys = [f"features.{place}.{part}" for stage in _STAGES for place in stage for part in ("weight", "bias")]
        return {key: file.get_tensor(key).to(device) for key in keys}


@cache
def _authors_weights(member: str, device: str) -> dict[str, Tensor]:
    address, sha256 = _WHEELS[member]
    with ZipFile(downloaded(f"https://files.pythonhosted.org/packages/{address}", sha256, "metrics")) as wheel:
        state = torch.load(io.BytesIO(wheel.read(member)), map_location="cpu", weights_only=True)
    return {key: value.detach().flatten().double().to(device) for key, value in state.items()}


def _in_colour(grey: Image, device: str) -> Tensor:
    return torch.tensor(grey, dtype=torch.float32, device=device).expand(1, 3, -1, -1)


def _feature_maps(image: Tensor, device: str, pool: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
    """Yield five feature maps, each (channels, pixels)."""
    weights = _vgg(device)
    mean, sd = (image.new_tensor(values)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_SD))
    maps = ((image - mean) / sd).contiguous(memory_format=torch.channels_last)
    for number, stage in enumerate(_STAGES):
        maps = pool(maps) if number else maps
        for place in stage:
            maps = conv2d(
                maps, weights[f"features.{place}.weight"], weights[f"features.{place}.bias"], padding=1
            ).relu_()
        yield maps[0].flatten(1)


def lpips(reference: Image, device: str) -> Callable[[Image], float]:
    weights = _authors_weights("lpips/weights/v0.1/vgg.pth", device)

    def unit_vectors(grey: Image) -> Iterator[Tensor]:
        for maps in _feature_maps(_in_colour(grey, device), device, lambda maps: max_pool2d(maps, 2)):
            yield maps / (maps.square().sum(dim=0).sqrt() + 1e-10)

    truths = list(unit_vectors(reference))
    return lambda test: sum(
        float((ours - truth).square().mean(dim=1).double() @ weights[f"lin{stage}.model.1.weight"])
        for stage, (ours, truth) in enumerate(zip(unit_vectors(test), truths, strict=True))
    )


def _l2_pool(maps: Tensor) -> Tensor:
    taps, channels = maps.new_tensor([0.25, 0.5, 0.25]), maps.shape[1]
    hann = torch.outer(taps, taps).repeat(channels, 1, 1, 1)
    return (conv2d(maps.square(), hann, stride=2, padding=1, groups=channels) + 1e-12).sqrt()


def dists(reference: Image, device: str) -> Callable[[Image], float]:
    weights, c = _authors_weights("DISTS_pytorch/weights.pt", device), 1e-6

    def moments(grey: Image) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return every channel's mean and variance, and the maps less their means."""
        image = _in_colour(grey, device)
        stages = [image[0].flatten(1), *_feature_maps(image, device, _l2_pool)]
        means = [maps.mean(dim=1) for maps in stages]
        centred = [maps - mean[:, None] for maps, mean in zip(stages, means, strict=True)]
        return torch.cat(means).double(), torch.cat([maps.square().mean(dim=1) for maps in centred]).double(), centred

    mean_x, variance_x, centred_x = moments(reference)

    def distance(test: Image) -> float:
        mean_y, variance_y, centred_y = moments(test)
        covariance = torch.cat([(x * y).mean(dim=1) for x, y in zip(centred_x, centred_y, strict=True)]).double()
        texture = (2 * mean_x * mean_y + c) / (mean_x**2 + mean_y**2 + c)
        structure = (2 * covariance + c) / (variance_x + variance_y + c)
        alpha, beta = weights["alpha"], weights["beta"]
        return float((alpha @ (1 - texture) + beta @ (1 - structure)) / (alpha.sum() + beta.sum()))

    return distance
