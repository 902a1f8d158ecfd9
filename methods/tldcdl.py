"""TLD-CDL: deep convolutional dictionary learning with an Inception head and a dense dictionary prior.

R. Yan et al., "Image denoising for low-dose CT via convolutional dictionary learning and neural network",
IEEE TCI 9:83–93, 2023. **This is our reconstruction**: neither the text nor code was available. It is DCDicL
(H. Zheng, H. Yong, L. Zhang, CVPR 2021) with the additions that the abstract names, sized to the published
39.86M parameters. Departures are listed in `TLDCDL.departures`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench import (
    PLAIN_TRAINING,
    UNIT_SCALING,
    Batch,
    Citation,
    Image,
    Network,
    NetworkSettings,
    Pair,
    Recipe,
    added_noise_hu,
    dose_table_row,
    pairs_by_dose,
    register,
    value_at_dose,
)
from ldct_bench.nn import crop_like, pad_to, per_patch

from .layers.natural_images import NaturalImages, image_files
from .layers.priors import AtomPrior, MapPrior
from .layers.sides import OddSide
from .layers.solves import solve_atoms, solve_maps, synthesise

FULL_RATE_WIDTH = 32
"""The most inputs with which the dictionary prior's last layer learns at the recipe's full rate."""


class TLDCDLSettings(NetworkSettings):
    """Sizes, and the transfer learning.

    Attributes:
        pretrain: Train on natural images with Gaussian noise before CT, by the same recipe.
        pretrain_steps: By default, as many as on CT.
        pretrain_images: A folder; by default, ten photographs that come with scikit-image.
        identity_start: A stage gives y + (d − d′) ⋆ X in place of d ⋆ X, with d′ the solve's atoms and d the prior's.
            The image thus stands in for its own fit d′ ⋆ X, and the prior starts by changing nothing.
        limit_hu: The network sees HU up to this, and the rest of a denser pixel is added back. Its error at an edge
            grows with the contrast, since its maps have no biases, and would reach 1,000 HU beside metal.
    """

    identity_start: bool = True
    limit_hu: PositiveFloat | None = 1000.0
    pretrain: bool = False
    pretrain_steps: PositiveInt | None = None
    pretrain_images: Path | None = None
    atoms: int = Field(default=64, ge=2)
    atom_px: OddSide = 5
    stages: PositiveInt = 4
    unet_levels: int = Field(default=4, ge=2)
    residual_blocks: PositiveInt = 4
    dense_blocks: tuple[PositiveInt, ...] = Field(default=(6, 12, 24, 16), min_length=1)
    training: Recipe = Recipe(patch_px=128, micro_batch=8, learning_rate=1e-4)

    def check_patch(self, side_px: int) -> None:
        if 0 < side_px < 11:
            raise ValueError("the SSIM loss needs training.patch_px of at least 11")


class InceptionHead(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(2, channels, k, padding=k // 2, bias=False) for k in (3, 5, 7))
        self.merge = nn.Conv2d(3 * channels, channels, 3, padding=1, bias=False)

    def forward(self, z: Tensor) -> Tensor:
        maps: Tensor = self.merge(torch.cat([branch(z) for branch in self.branches], dim=1).relu())
        return maps


def _with_plane(z: Tensor, value: Tensor) -> Tensor:
    stacked = torch.cat([z, value.expand(-1, 1, *z.shape[-2:])], dim=1)
    return stacked.contiguous(memory_format=torch.channels_last)


class UnrolledDictionary(nn.Module):
    """Alternates between the maps X and the image's own dictionary d: a solve, then a learned prior."""

    failed_factorisations: Tensor

    def __init__(self, settings: TLDCDLSettings) -> None:
        super().__init__()
        self.atoms, self.atom_px, self.multiple_px = (settings.atoms, settings.atom_px, 2 ** (settings.unet_levels - 1))
        self.identity_start = settings.identity_start
        self.register_buffer("failed_factorisations", torch.tensor(0), persistent=False)
        self.head = InceptionHead(settings.atoms)
        self.map_prior = MapPrior(settings.atoms, settings.unet_levels, settings.residual_blocks)
        self.atom_prior = AtomPrior(settings.atoms, settings.dense_blocks, settings.stages)
        self.hyper = nn.ModuleList(
            nn.Sequential(nn.Linear(1, 256), nn.Sigmoid(), nn.Linear(256, 4), nn.Softplus())
            for _ in range(settings.stages)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, gain=0.2)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        if settings.identity_start:
            nn.init.zeros_(self.atom_prior.layers[-1].get_parameter("conv.weight"))
            # At a gain of 0.2 the image reaches the maps a hundred times weaker, and the prior's change with it.
            for weight in (*self.head.parameters(), self.map_prior.last.weight):
                nn.init.orthogonal_(weight)

    def forward(self, image: Tensor, sigma: Tensor) -> list[Tensor]:
        """Return every stage's estimate, for images and their noise levels (batch, 1) in network units."""
        y = pad_to(image, at_least=self.atom_px, multiple=self.multiple_px, circular=True)
        maps = self.head(_with_plane(y, sigma[..., None, None]))
        atoms = y.new_zeros(len(y), self.atoms, self.atom_px, self.atom_px)
        pixels_per_unknown = y[0].numel() / atoms[0].numel()
        outputs = []
        for stage, hyper in enumerate(self.hyper):
            weights = hyper((sigma - 0.098) / 0.0566) + 1e-6
            alpha_x, beta_x, alpha_d, beta_d = weights[..., None, None].split(1, dim=1)
            if stage:  # with d = 0, the first solve returns X
                maps = solve_maps(maps, atoms, y, alpha_x / self.atoms)
            maps = self.map_prior(_with_plane(maps, beta_x.rsqrt())).contiguous()
            solved, failed = solve_atoms(maps, atoms, y, 1e-3 * alpha_d * pixels_per_unknown)
            atoms = self.atom_prior(_with_plane(solved, beta_d.rsqrt()), stage)
            self.failed_factorisations += failed
            estimate = y + synthesise(atoms - solved, maps) if self.identity_start else synthesise(atoms, maps)
            outputs.append(crop_like(estimate, image))
        return outputs


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Return the mean SSIM for a data range of 1, over fully contained 11×11 Gaussian windows of σ = 1.5."""

    def window_matrix(side: int) -> Tensor:
        offsets = (torch.arange(side, device=a.device) - torch.arange(5, side - 5, device=a.device)[:, None]).to(a)
        weights = torch.exp(-(offsets**2) / (2 * 1.5**2)) * (offsets.abs() <= 5)
        return weights / weights.sum(dim=1, keepdim=True)

    moments = torch.stack([a, b, a * a + b * b, a * b])
    mean_a, mean_b, squares, product = window_matrix(a.shape[-2]) @ moments @ window_matrix(a.shape[-1]).T
    cross, power = mean_a * mean_b, mean_a**2 + mean_b**2
    luminance = (2 * cross + 0.01**2) / (power + 0.01**2)
    structure = (2 * (product - cross) + 0.03**2) / (squares - power + 0.03**2)
    return torch.mean(luminance * structure)


def over_stages(losses: Iterable[Tensor]) -> Tensor:
    """Return the last stage's loss, plus the mean of the earlier stages'."""
    *earlier, last = losses
    return last + torch.stack(earlier).mean() if earlier else last


class DictionaryNetwork(Network):
    """What the trainings on photographs and on CT share."""

    settings: TLDCDLSettings
    module: UnrolledDictionary

    def build(self) -> nn.Module:
        return UnrolledDictionary(self.settings)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """Slow the dictionary prior's last layer down in proportion to its width, under `identity_start`.

        Adam moves each weight by about the rate, and that layer adds up 1,024 positive inputs for each of 1,600 taps.
        At the full rate, one step moves the image by many times its noise.
        """
        last = self.module.atom_prior.layers[-1].get_parameter("conv.weight")
        share = min(1.0, FULL_RATE_WIDTH / last.shape[1]) if self.settings.identity_start else 1.0
        others = [weight for weight in self.module.parameters() if weight is not last]
        slowed: dict[str, Any] = {"params": [last], "lr": share * self.settings.training.learning_rate}
        return [self.adam([{"params": others}, slowed])]


class Pretraining(DictionaryNetwork):
    """DCDicL's training: L1 on natural images in [0, 1], under Gaussian noise whose σ is uniform on [0, 50/255]."""

    replayable = True

    def loss(self, batch: Batch) -> Tensor:
        clean = batch.reference
        sigma = torch.rand(len(clean), 1, device=clean.device) * (50 / 255)
        outputs = self.module(clean + sigma[..., None, None] * torch.randn_like(clean), sigma)
        return over_stages(functional.l1_loss(output, clean) for output in outputs)


@register("tld-cdl")
class TLDCDL(DictionaryNetwork):
    title = "TLD-CDL"
    citation = Citation(
        "yan2023tldcdl",
        "R. Yan and Y. Liu and Y. Liu and L. Wang and R. Zhao and Y. Bai and Z. Gui",
        "Image denoising for low-dose CT via convolutional dictionary learning and neural network",
        "IEEE Transactions on Computational Imaging 9:83–93",
        2023,
        "10.1109/TCI.2023.3241546",
    )
    reconstructed = (
        "Neither its text nor code was available. This is DCDicL with an Inception head and a DenseNet "
        "dictionary prior; where they sit, their sizes, the loss weights and the schedule are inferred. So are the "
        "intensity scale, one σ per dose from the body in up to 16 training pairs, batch-norm statistics per stage, "
        "the skip around the dictionary prior, and SSIM with air at zero."
    )
    channels_last = needs_float64 = replayable = True
    why_no_onnx = "it solves for each slice's dictionary by a Cholesky factorisation, for which ONNX has no operator"
    presets = {
        "quick": {
            "limit_hu": 800.0,
            "atoms": 12,
            "atom_px": 3,
            "stages": 2,
            "unet_levels": 2,
            "residual_blocks": 1,
            "dense_blocks": (1, 1),
            "training": {"steps": 330, "batch": 4},
        },
        # Air must be zero. Otherwise it decides the dictionary of a whole slice, as it never does that of a patch.
        "standard": {"scaling": UNIT_SCALING | {"by_dose": False}},
        "published": {
            "pretrain": True,
            "identity_start": False,
            "limit_hu": None,
            "scaling": UNIT_SCALING,
            "training": PLAIN_TRAINING
            | {
                "steps": 10_000,
                "batch": 4,
                "augment": "dihedral",
                "schedule": "halving",
                "halve_at": (2000, 4000, 6000, 8000),
            },
        },
    }
    variants = {"pretrained": {"pretrain": True}, "from-scratch": {"pretrain": False}}
    dose_table: Image

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
        """Train with σ as one constant per dose, from training pairs: taken from a test pair it would leak."""
        doses = pairs_by_dose(train, most=16).values()
        self.dose_table = np.array([dose_table_row(pairs, added_noise_hu(pairs)) for pairs in doses])
        if self.settings.pretrain:
            self._pretrain(self.settings.pretrain_steps or self.settings.training.total_steps(len(train)))
        super().fit(train, validation)

    def _pretrain(self, steps: int) -> None:
        recipe = self.settings.training.model_copy(update={"steps": steps, "epochs": None, "inside_body": False})
        context = replace(
            self.context, progress=lambda _, *count: self.context.progress("pre-training", *count), curve=[], facts={}
        )
        on_photographs = Pretraining(self.settings.model_copy(update={"training": recipe}), context)
        on_photographs.module = self.module
        images = NaturalImages(self.settings.pretrain_images, self.settings.scaling)
        on_photographs.fit(images, [])
        self.context.facts.update(pretraining_steps=steps, pretraining_images=len(images))

    def _count_failures(self) -> None:
        facts, failed = self.context.facts, self.module.failed_factorisations
        facts["failed_factorisations"] = facts.get("failed_factorisations", 0) + int(failed)
        failed.zero_()

    def check(self) -> None:
        self.files_read()

    def files_read(self) -> Sequence[Path]:
        return image_files(self.settings.pretrain_images) if self.settings.pretrain else ()

    def stages(self, low: Tensor, doses: Sequence[float | None]) -> list[Tensor]:
        scaling = self.settings.scaling
        scale_hu = scaling.scale_hu * self.scale_factors(low, doses)
        if all(doses) or len(self.dose_table) == 1:
            slices_hu = np.empty((len(doses), 0, 0))  # the dose need not be told from the pixels
        else:
            slices_hu = (low.detach() * scale_hu + scaling.offset_hu).cpu().numpy()
        sigma_hu = [value_at_dose(self.dose_table, dose, hu) for dose, hu in zip(doses, slices_hu, strict=True)]
        held = self.scale.held(low, self.settings.limit_hu) if self.settings.limit_hu else low
        outputs: list[Tensor] = self.module(held, (per_patch(low, sigma_hu) / scale_hu).flatten(1))
        if low.is_cpu or not self.module.training:  # a step on a GPU must not wait for the count
            self._count_failures()
        return [output + (low - held) for output in outputs]

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        return self.stages(low, doses)[-1]

    def loss(self, batch: Batch) -> Tensor:
        """Return ½·L1 + ½·(1 − SSIM)."""
        # SSIM's luminance term needs values that are not negative.
        air = self.settings.scaling.air / self.scale_factors(batch.low, batch.doses)
        return over_stages(
            (functional.l1_loss(output, batch.reference) + 1 - ssim(output - air, batch.reference - air)) / 2
            for output in self.stages(batch.low, batch.doses)
        )

    def labels(self) -> list[str]:
        return [] if self.settings.pretrain else ["no pre-training"]

    def departures(self) -> list[str]:
        images = "the user's natural images" if self.settings.pretrain_images else "ten photographs from scikit-image"
        steps = self.settings.pretrain_steps or "as many"
        pretraining = (
            f"Pre-trained on {images} for {steps} steps more, with the batches and schedule of the CT training."
        )
        departures = [
            *super().departures(),
            pretraining if self.settings.pretrain else "Trained on CT alone, with no pre-training.",
        ]
        if self.settings.identity_start:
            departures.append(
                "Starts as the identity if untrained: the image stands in for its own least-squares fit, and only "
                "what the dictionary prior changes is synthesised. That prior's last layer learns at a rate that falls "
                f"with its width beyond {FULL_RATE_WIDTH} channels."
            )
        if limit_hu := self.settings.limit_hu:
            departures.append(f"The network sees HU up to {limit_hu:g}, and the rest of a denser pixel is added back.")
        return departures
