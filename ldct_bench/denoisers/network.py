"""The contract for a denoiser that is a trained torch module."""

import math
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from ldct_bench.core.errors import UsageError
from ldct_bench.core.scan import Image, Pair, Scan
from ldct_bench.core.settings import Settings, overlay
from ldct_bench.denoisers import departures
from ldct_bench.denoisers.attributes import attributes_read
from ldct_bench.denoisers.denoiser import Denoiser, Range, State
from ldct_bench.denoisers.dose_tables import dose_table_row, likely_dose
from ldct_bench.denoisers.precision import bfloat16_drift
from ldct_bench.denoisers.tf32 import tf32
from ldct_bench.denoisers.training.loop import train_network
from ldct_bench.denoisers.training.patches import Batch
from ldct_bench.denoisers.training.recipe import Recipe, Scaling
from ldct_bench.denoisers.validation import central_crop, doses_of, pairs_by_dose
from ldct_bench.nn.acceleration import Precision, accelerated, has_bfloat16, has_wide_layers
from ldct_bench.nn.tiling import crop_like, in_strips, pad_to, tiled
from ldct_bench.nn.transfer import per_patch, to_device

UNSCALED_DOSE = 0.25
_TABLES = ("dose_table", "dose_scales")


class NetworkSettings(Settings):
    """Subclasses add the architecture. The defaults are the published size under the `standard` recipe."""

    training: Recipe = Recipe()
    scaling: Scaling = Scaling()

    def check_patch(self, side_px: int) -> None:
        """Raise `ValueError` if the network cannot train on patches of this side."""

    @model_validator(mode="after")
    def _patch_fits(self) -> Self:
        self.check_patch(self.training.patch_px)
        return self


class Network(Denoiser):
    """Supply `build`; the engine owns devices, batches, schedules and the choice of checkpoint.

    The module maps (batch, 1, rows, columns) in network units to the same. The loss is MSE unless `loss`
    says otherwise. With `neighbours` = n, its input has 2n + 1 channels: the slice between its neighbours,
    mirrored at the ends of a scan. With `is_3d` too, it maps (batch, 1, 2n + 1, rows, columns) to the same; the loss
    covers the whole depth, and `denoise` takes each slice from the middle of its own block.

    Attributes:
        channels_last: Faster for 2-D convolutions, but it breaks `Conv3d` and `.view`.
        multiple_px: The module takes only sides that are multiples of this; images are padded to fit.
        tile_px: The module takes only this side. It trains on such patches, and denoises in tiles.
        margin_px: How much of each tile's edge is thrown away.
        matmul_precision: Of the matrix multiplications in wide layers, in `denoise`.
        as_written: Run the module's layers by torch's own kernels, with nothing folded or rounded.
        replayable: Its training step can be a CUDA graph: the losses follow from the weights, the batch's pixels and
            doses and torch's random numbers, with no wait for the device. It is not inherited.
        recipe_settings: Its own settings that are part of the recipe, so that a warm start takes them from the run.
        checkpoint_keys: For `import`: other programs' names of its layers or tensors, each with ours. None marks one
            that they store and never use.
        checkpoint_choices: For `import`: the settings that no key tells, each with the reason for our choice.
        final_activation_setting: The one that `import --final-relu` sets.
        dose_scales: After a fit on several doses: rows of `dose_table_row`, with each dose's `scale_factor`.
    """

    settings: NetworkSettings
    slicewise: ClassVar[bool] = True
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "quick": {"training": {"steps": 450, "batch": 8, "patch_px": 48, "learning_rate": 3e-3, "validations": 5}},
        "published": {"scaling": {"by_dose": False}},
    }
    search_space: ClassVar[Mapping[str, Range | Sequence[Any]]] = {
        "training.learning_rate": Range(1e-5, 1e-2, log=True)
    }
    channels_last: ClassVar[bool] = False
    multiple_px: ClassVar[int] = 1
    tile_px: ClassVar[int | None] = None
    margin_px: ClassVar[int] = 8
    replayable: ClassVar[bool] = False
    recipe_settings: ClassVar[tuple[str, ...]] = ()
    checkpoint_keys: ClassVar[Mapping[str, str | None]] = {}
    checkpoint_choices: ClassVar[Mapping[str, str]] = {}
    final_activation_setting: ClassVar[str] = ""
    uses_device: ClassVar[bool] = True
    uses_training_loop: ClassVar[bool] = True
    _is_engine_base: ClassVar[bool] = True
    matmul_precision: Precision = "float32"
    as_written: bool = False
    dose_scales: Image | None = None

    @classmethod
    def preset(cls, name: str) -> dict[str, Any]:
        return overlay(super().preset(name), {"training": {"patch_px": cls.tile_px}} if cls.tile_px else {})

    @classmethod
    def configure(cls, *layers: Mapping[str, Any]) -> Settings:
        settings = super().configure(*layers)
        if layers and isinstance(settings, NetworkSettings) and cls.tile_px not in (None, settings.training.patch_px):
            raise UsageError(f"settings of {cls.name}: its tiles fix training.patch_px at {cls.tile_px}")
        return settings

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        """For `import`: its sizes, from the shapes of `tensors` under our names, and its `checkpoint_choices`."""
        return {}

    @abstractmethod
    def build(self) -> nn.Module:
        """A new, untrained module."""

    @cached_property
    def module(self) -> nn.Module:
        """The module that is trained and stored, initialised from the seed."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.context.seed)
            return self.place(self.build())

    def place(self, module: nn.Module) -> nn.Module:
        """Move a module to the job's device. Use it for those that only training needs."""
        layout = {"memory_format": torch.channels_last} if self.channels_last else {}
        placed: nn.Module = module.to(self.context.device, **layout)  # type: ignore[call-overload]
        return placed

    def transform(self, slices: Tensor) -> Tensor:
        """From whole slices in network units to what the module takes. Patches are cut afterwards."""
        return slices

    def inverse_transform(self, output: Tensor) -> Tensor:
        return output

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        """The module's estimate for transformed slices or patches."""
        return crop_like(self.module(pad_to(low, multiple=self.multiple_px)), low)

    def loss(self, batch: Batch) -> Tensor:
        return functional.mse_loss(self.predict(batch.low, batch.doses), batch.reference)

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        """One loss per optimiser, in order or as `updates` says. Each steps before the next loss is asked for."""
        yield self.loss(batch)

    def updates(self) -> Sequence[int] | None:
        """Which optimiser each of `losses` is for, such as (1, 1, 0) for two critic steps. None is each in turn."""
        return None

    def noise_like(self, like: Tensor) -> Tensor:
        """Standard normal noise. In `denoise` it follows from the seed and the slice's pixels, on any device."""
        if self.context.noise is None:
            return torch.randn_like(like)
        return to_device(self.context.noise.standard_normal(like.shape, np.float32), str(like.device))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """Called once, as training starts. The schedule scales each group's own learning rate."""
        return [self.adam(self.module.parameters())]

    def adam(self, weights: Iterable[nn.Parameter] | Iterable[dict[str, Any]]) -> torch.optim.Optimizer:
        """The recipe's optimiser: Adam, with decoupled weight decay if there is any. It takes groups too."""
        recipe = self.settings.training
        return torch.optim.AdamW(
            weights, recipe.learning_rate, recipe.betas, weight_decay=recipe.weight_decay, fused=True
        )

    def scale_factor(self, dose: float | None) -> float:
        """What the HU per network unit are multiplied by at this dose. It is one, unless the fit had several doses."""
        if self.dose_scales is None:
            return 1.0
        return math.sqrt(UNSCALED_DOSE / (dose or self._usual_dose()))

    def _usual_dose(self) -> float:
        assert self.dose_scales is not None
        return float(min(self.dose_scales[:, 0], key=lambda dose: abs(dose - UNSCALED_DOSE)))

    def can_tell_doses(self) -> bool:
        return self.dose_scales is not None or super().can_tell_doses()

    def likely_dose(self, hu: Image) -> float | None:
        if self.dose_scales is None:
            return super().likely_dose(hu)
        return likely_dose(self.dose_scales, hu) or self._usual_dose()

    def offset_and_scale_hu(self, low_hu: Image) -> tuple[float, float]:
        scaling = self.settings.scaling
        if scaling.per_slice:
            return float(low_hu.mean()), max(float(low_hu.var()), 1.0)
        return scaling.offset_hu, scaling.scale_hu

    def scale_factors(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        """The `scale_factor` of each patch of `low`, (patches, 1, 1, 1)."""
        return per_patch(low, [self.scale_factor(dose) for dose in doses])

    def limited(self, low: Tensor, limit_hu: float) -> Tensor:
        """`low` held between air and `limit_hu`, for a module that strays on what is denser than it has trained on.

        The limits are fixed in network units, so they hold at a dose that it never saw. Add the rest back afterwards.
        """
        scaling = self.settings.scaling
        air = scaling.air / (1.0 if self.dose_scales is None else float(self.dose_scales[:, 2].min()))
        return low.clamp(air, (limit_hu - scaling.offset_hu) / scaling.scale_hu)

    def encode(self, hu: Image, low_hu: Image) -> Tensor:
        """Slices in HU as the module takes them, on the scale that goes with the low-dose slice `low_hu`."""
        offset_hu, scale_hu = self.offset_and_scale_hu(low_hu)
        slices = (to_device(hu, self.context.device)[:, None] - offset_hu) / scale_hu
        return self.transform(slices.clamp(0, 1) if self.settings.scaling.clip else slices)

    def encode_at(self, dose: float | None, hu: Image, low_hu: Image) -> Tensor:
        """As `encode`, on the scale of this dose."""
        if (factor := self.scale_factor(dose)) != 1:
            offset_hu = self.offset_and_scale_hu(low_hu)[0]
            hu = (hu - offset_hu) / factor + offset_hu
        return self.encode(hu, low_hu)

    def _with_neighbours(self, stack_hu: Image, number: int, dose: float | None, low_hu: Image | None = None) -> Tensor:
        """Slice `number` as the module takes it, (channels, rows, columns). For references, `low_hu` sets the scale."""
        if self.sees_neighbours:
            places = np.pad(np.arange(len(stack_hu)), self.neighbours, mode="reflect")[number:]
        else:
            places = np.full(2 * self.neighbours + 1, number)
        low_hu = stack_hu[number] if low_hu is None else low_hu
        return self.encode_at(dose, stack_hu[places[: 2 * self.neighbours + 1]], low_hu).flatten(0, 1)

    def encode_pair(self, pair: Pair) -> tuple[Tensor, Tensor]:
        """Low dose and reference, transformed: each (channels, rows, columns)."""
        low = self._with_neighbours((pair.around or pair.low).hu, pair.centre, pair.low.dose)
        if self.is_3d:
            references_hu = (pair.reference_around or pair.reference).hu
            return low, self._with_neighbours(references_hu, pair.centre, pair.low.dose, pair.low.hu)
        return low, self.encode_at(pair.low.dose, pair.reference.hu, pair.low.hu)[0]

    def _goes_through_our_scale(self, pair: Pair) -> bool:
        """Its own `denoise` or `encode_pair` may feed the module by itself, on a scale that ignores the dose."""
        crop = central_crop(pair, 64)
        for name, given in (("denoise", crop.low), ("encode_pair", crop)):
            if self.overrides(name):
                with attributes_read(self) as used, suppress(Exception):  # it may need what only training builds
                    getattr(self, name)(given)
                if "_with_neighbours" not in used:
                    return False
        return True

    def _scales_by_dose(self, train: Sequence[Pair]) -> Image | None:
        scaling = self.settings.scaling
        if not scaling.by_dose or scaling.clip or scaling.per_slice:
            return None
        if len(set(filter(None, doses_of(train)))) < 2 or not self._goes_through_our_scale(train[0]):
            return None
        stated = {dose: pairs for dose, pairs in pairs_by_dose(train, most=8).items() if dose}
        return np.array([dose_table_row(pairs, math.sqrt(UNSCALED_DOSE / dose)) for dose, pairs in stated.items()])

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
        self.dose_scales = self._scales_by_dose(train)
        train_network(self, train, validation)

    def all_modules(self) -> list[nn.Module]:
        """`module`, and the other attributes that are modules, such as a discriminator."""
        return list(dict.fromkeys([self.module, *(one for one in vars(self).values() if isinstance(one, nn.Module))]))

    def reach_px(self) -> int | None:
        """How far from a pixel the inputs lie that its estimate depends on, if that is bounded.

        A slice that does not fit into a GPU is then denoised in strips, with the same result.
        """
        return None

    def guard_hu(self) -> float | None:
        """For a module that can explode: a pixel that it moves this far keeps its input. The report counts those."""
        return None

    def _guarded(self, output_hu: Image, input_hu: Image) -> Image:
        if not (guard_hu := self.guard_hu()):
            return output_hu
        exploded = ~(np.abs(output_hu - input_hu) < guard_hu)  # NaN too
        self.context.guarded_px.append(int(exploded.sum()))
        return np.where(exploded, input_hu, output_hu)

    def erased_hu(self, hu: Image) -> Image:
        scaling = self.settings.scaling
        ends_in_relu = self.final_activation_setting == "final_relu" and dict(self.settings)["final_relu"]
        if scaling.per_slice or self.overrides("denoise") or not (scaling.clip or ends_in_relu):
            return super().erased_hu(hu)
        seen_hu = np.minimum(hu, scaling.limit_hu or math.inf)
        highest_hu = scaling.offset_hu + scaling.scale_hu if scaling.clip else math.inf
        erased_hu: Image = seen_hu - seen_hu.clip(scaling.offset_hu, highest_hu)
        return erased_hu

    def tile_fill(self, dose: float | None) -> float:
        """What tiles hold beyond a slice's edge, in network units: air."""
        scaling = self.settings.scaling
        return (max(0.0, scaling.air) if scaling.clip else scaling.air) / self.scale_factor(dose)

    def _estimate(self, low: Tensor, dose: float | None) -> Tensor:
        def predict(some: Tensor) -> Tensor:
            if self.is_3d:
                return self.predict(some[:, None], [dose] * len(some))[:, :, self.neighbours]
            return self.predict(some, [dose] * len(some))

        if self.tile_px:
            return tiled(predict, low, self.tile_px, self.margin_px, self.tile_fill(dose))
        return in_strips(predict, low, self.reach_px())

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Every module, since a second one's batch norm would otherwise learn from the slices that it is given."""
        self.module.eval()
        training = [layer for module in self.all_modules() for layer in module.modules() if layer.training]
        for layer in training:
            layer.training = False
        try:
            with torch.no_grad(), tf32(in_convolutions=False):
                yield
        finally:
            self.context.noise = None
            for layer in training:
                layer.training = True

    def denoise(self, scan: Scan) -> Image:
        output, dose = np.empty_like(scan.hu), scan.dose or self.likely_dose(scan.hu)
        modules = [] if self.as_written else self.all_modules()
        seen_hu = np.minimum(scan.hu, self.settings.scaling.limit_hu or math.inf)
        with self._evaluating(), accelerated(modules, self.matmul_precision, fold_norms=True) as fast_paths:
            for number, hu in enumerate(seen_hu):
                self.context.noise = np.random.default_rng([self.context.seed, zlib.crc32(hu.tobytes())])
                estimate = self._estimate(self._with_neighbours(seen_hu, number, dose)[None], dose)
                offset_hu, scale_hu = self.offset_and_scale_hu(hu)
                scale_hu *= self.scale_factor(dose)
                output[number] = (self.inverse_transform(estimate)[0, 0] * scale_hu + offset_hu).cpu().numpy()
                output[number] = self._guarded(output[number], hu) + (scan.hu[number] - hu)
        self.context.fast_paths |= fast_paths
        return output

    def choose_precision(self, validation: Sequence[Pair]) -> str:
        own_denoise = self.overrides("denoise")  # it may never reach the layers that are rounded
        if has_bfloat16(self.context.device) and has_wide_layers(self.module) and not own_denoise:
            drift = bfloat16_drift(self, validation)
            self.context.facts.update(bfloat16_drift_db=drift.psnr_db, bfloat16_drift_hu=drift.shift_hu)
            self.matmul_precision = "bfloat16" if drift.passes else "float32"
        return self.matmul_precision

    def use_precision(self, precision: str) -> None:
        self.matmul_precision = (
            "bfloat16" if precision == "bfloat16" and has_bfloat16(self.context.device) else "float32"
        )

    def precision_in_use(self, chosen: str) -> str:
        return self.matmul_precision

    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters() if weight.requires_grad)

    def macs(self, scan: Scan) -> int:
        """Convolutions and matrix multiplications only, real or complex alike, and of the module as it is written."""
        from torch.utils.flop_counter import FlopCounterMode

        # The counter cannot see inside fused attention.
        before, self.as_written = self.as_written, True
        try:
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                self.denoise(scan)
        finally:
            self.as_written = before
        return int(counter.get_total_flops()) // 2

    def state(self) -> State:
        weights = {key: value.cpu().numpy().copy() for key, value in self.module.state_dict().items()}
        if self.overrides("restore"):  # it expects the module's keys; a job stores the tables as attributes
            return weights
        return weights | {name: table for name in _TABLES if (table := getattr(self, name)) is not None}

    def restore(self, state: State) -> None:
        self.module.load_state_dict({key: torch.tensor(value) for key, value in state.items() if key not in _TABLES})
        vars(self).update({name: state[name] for name in _TABLES if name in state})

    @property
    def starts_fresh(self) -> bool:
        """For `departures`: whether what it says of its initial weights holds."""
        return not self.context.warm_start

    def common_labels(self) -> list[str]:
        return [departures.clipped_to(self.settings.scaling)] if self.settings.scaling.clip else []

    def common_departures(self) -> list[str]:
        return [
            *departures.of_scaling(self.settings.scaling, self.guard_hu()),
            *departures.of_training(self.settings.training, self.context.facts),
            *([departures.SCALED_BY_DOSE] if self.dose_scales is not None else []),
        ]

    def departures(self) -> list[str]:
        """How size, recipe and scaling differ from the `published` preset. Subclasses add their own."""
        if not self.overrides("presets") or "published" not in self.presets:
            return []
        return departures.from_published(dict(self.settings), dict(self.configure(self.preset("published"))))
