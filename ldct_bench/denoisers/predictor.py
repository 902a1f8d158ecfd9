"""How a torch module denoises: its scale, padding, tiles and fast paths. `Network` adds the training."""

import math
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from functools import cached_property, wraps
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ldct_bench.core.import_scopes import scope_of
from ldct_bench.core.scan import Image, Scan
from ldct_bench.core.settings import Settings
from ldct_bench.denoisers import departures
from ldct_bench.denoisers.denoiser import Denoiser, State
from ldct_bench.denoisers.dose_tables import likely_dose
from ldct_bench.denoisers.intensity import IntensityScale, Scaling
from ldct_bench.denoisers.tf32 import tf32
from ldct_bench.nn.fast_paths import Precision, fast_paths, has_bfloat16
from ldct_bench.nn.tiling import crop_like, in_strips, is_traced, pad_to, tiled
from ldct_bench.nn.transfer import per_patch, to_device

_TABLES = ("dose_table", "dose_scales")


class PredictorSettings(Settings):
    """With `as_written`, the module runs by torch's own kernels in float32, without any fast path."""

    scaling: Scaling = Scaling()
    as_written: bool = False


class DenoisedSlice(NamedTuple):
    """`is_guarded` marks the pixels that kept their input, if the network has a `guard_hu`."""

    hu: Tensor
    is_guarded: Tensor | None


def _padding(predict: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @wraps(predict)
    def padded(self: "Predictor", low: Tensor, *arguments: Any, **named: Any) -> Tensor:
        whole = pad_to(low, multiple=self.multiple_px)
        estimate = predict(self, whole, *arguments, **named)
        return estimate if whole is low else crop_like(estimate, low)

    vars(padded)["pads"] = True
    return padded


class Predictor(Denoiser):
    """The module maps (batch, 1, rows, columns) in network units to the same.

    With `neighbours` = n, its input has 2n + 1 channels: the slice between its neighbours, mirrored at the ends of a
    scan. With `is_3d` too, it maps (batch, 1, 2n + 1, rows, columns) to the same, and `denoise` takes each slice from
    the middle of its own block.

    Attributes:
        channels_last: Faster for 2-D convolutions, but it breaks `Conv3d` and `.view`.
        multiple_px: The module takes only sides that are multiples of this. Every `predict` is given such images.
        tile_px: The module takes only this side. It trains on such patches, and denoises in tiles.
        margin_px: How much of each tile's edge is thrown away.
        why_no_onnx: For a network that cannot be exported to ONNX: the reason, which `export` gives.
        matmul_precision: Of the matrix multiplications in wide layers, in `denoise`.
        dose_scales: After a fit on several doses: rows of `dose_table_row`, with each dose's `scale_factor`.
    """

    settings: PredictorSettings
    slicewise: ClassVar[bool] = True
    channels_last: ClassVar[bool] = False
    tile_px: ClassVar[int | None] = None
    margin_px: ClassVar[int] = 8
    why_no_onnx: ClassVar[str] = ""
    uses_device: ClassVar[bool] = True
    _is_engine_base: ClassVar[bool] = True
    multiple_px: int = 1
    matmul_precision: Precision = "float32"
    dose_scales: Image | None = None

    def __init_subclass__(cls, **named: Any) -> None:
        """Pad around any `predict`, since a loss calls it as well as the engine."""
        super().__init_subclass__(**named)
        if not hasattr(cls.predict, "pads"):
            cls.predict = _padding(cls.predict)  # type: ignore[method-assign]

    @abstractmethod
    def build(self) -> nn.Module:
        """Make a new, untrained module."""

    @cached_property
    def module(self) -> nn.Module:
        """The module that is trained and stored, initialised from the seed."""
        with torch.random.fork_rng(devices=[]), scope_of(type(self)):
            torch.default_generator.manual_seed(self.context.seed)
            return self.place(self.build())

    @cached_property
    def as_written(self) -> bool:  # type: ignore[override]
        return self.settings.as_written

    def with_settings(self, *layers: Mapping[str, Any]) -> Self:
        """Return the same module under other settings, which must be of those that `build` does not read."""
        other = copy(self)
        other.module, other.settings = self.module, cast(Any, self.configure(self.settings.model_dump(), *layers))
        return other

    def place(self, module: nn.Module) -> nn.Module:
        """Move a module to the job's device. Use it for those that only training needs."""
        layout = {"memory_format": torch.channels_last} if self.channels_last else {}
        placed: nn.Module = module.to(self.context.device, **layout)  # type: ignore[call-overload]
        return placed

    def all_modules(self) -> list[nn.Module]:
        """Return `module`, and the other attributes that are modules, such as a discriminator."""
        others = (value for value in vars(self).values() if isinstance(value, nn.Module))
        return list(dict.fromkeys([self.module, *others]))

    def transform(self, slices: Tensor) -> Tensor:
        """Turn whole slices in network units into what the module takes. Patches are cut afterwards."""
        return slices

    def inverse_transform(self, output: Tensor) -> Tensor:
        return output

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        """Return the estimate for transformed slices or patches. A patch's dose is None if nothing states it."""
        return crop_like(self.module(low), low)

    def noise_like(self, like: Tensor) -> Tensor:
        """Draw standard normal noise. In `denoise` it follows from the seed and the slice's pixels, on any device."""
        if self.context.noise is None:
            return torch.randn_like(like)
        return to_device(self.context.noise.standard_normal(like.shape, np.float32), str(like.device))

    @property
    def scale(self) -> IntensityScale:
        doses = () if self.dose_scales is None else tuple(self.dose_scales[:, 0].tolist())
        return IntensityScale(self.settings.scaling, doses)

    def scale_factor(self, dose: float | None) -> float:
        """Return what the HU per network unit are multiplied by: one, unless the fit had several doses."""
        return self.scale.factor(dose)

    def scale_factors(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        """Return the `scale_factor` of each patch of `low`, as (patches, 1, 1, 1)."""
        return per_patch(low, list(map(self.scale.factor, doses)))

    def can_tell_doses(self) -> bool:
        return self.dose_scales is not None or super().can_tell_doses()

    def likely_dose(self, hu: Image) -> float | None:
        if self.dose_scales is None:
            return super().likely_dose(hu)
        return likely_dose(self.dose_scales, hu) or self.scale.usual_dose

    def encode(self, hu: Image | Tensor, low_hu: Image | Tensor, dose: float | None = None) -> Tensor:
        """Return slices as the module takes them, on the scale that goes with the low-dose slice `low_hu`."""
        return self.transform(self.scale.to_network(to_device(hu, self.context.device)[:, None], low_hu, dose))

    def _among_neighbours(self, stack_hu: Image, number: int) -> Image:
        """Return the 2n + 1 slices that the module is shown for slice `number`."""
        if self.sees_neighbours:
            places = np.pad(np.arange(len(stack_hu)), self.neighbours, mode="reflect")[number:]
        else:
            places = np.full(2 * self.neighbours + 1, number)
        return stack_hu[places[: 2 * self.neighbours + 1]]

    def _with_neighbours(self, stack_hu: Image, number: int, low_hu: Image, dose: float | None) -> Tensor:
        """Return slice `number` as the module takes it, (channels, rows, columns)."""
        return self.encode(self._among_neighbours(stack_hu, number), low_hu, dose).flatten(0, 1)

    def reach_px(self) -> int | None:
        """Return how far from a pixel the inputs lie that its estimate depends on, if that is bounded.

        A slice that does not fit into a GPU is then denoised in strips, with the same result.
        """
        return None

    def guard_hu(self) -> float | None:
        """Return how far a pixel may move before it keeps its input, for a module that can explode.

        The report counts those pixels.
        """
        return None

    def tile_fill(self, dose: float | None) -> float:
        """Return what tiles hold beyond a slice's edge, in network units: air."""
        return self.scale.air(dose)

    def _estimate(self, low: Tensor, dose: float | None) -> Tensor:
        def predict(images: Tensor) -> Tensor:
            doses = [dose] * (1 if is_traced(images.shape[0]) else len(images))
            if self.is_3d:
                return self.predict(images[:, None], doses)[:, :, self.neighbours]
            return self.predict(images, doses)

        if self.tile_px:
            # By a slice's own mean and SD, air has no fixed value.
            fill = float(low.min()) if self.settings.scaling.per_slice == "mean-sd" else self.tile_fill(dose)
            return tiled(predict, low, self.tile_px, self.margin_px, fill)
        return in_strips(predict, low, self.reach_px())

    def kernels(self, precision: Precision, taken: set[str]) -> AbstractContextManager[None]:
        """Take the fast paths within the block, unless it runs `as_written`. Their names go into `taken`."""
        return nullcontext() if self.as_written else fast_paths(self.context.device, precision, taken)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Switch every module, since a second one's batch norm would otherwise learn from the slices it is given."""
        self.module.eval()
        training = [layer for module in self.all_modules() for layer in module.modules() if layer.training]
        for layer in training:
            layer.training = False
        try:
            with torch.no_grad(), tf32(in_convolutions=False), scope_of(type(self)):
                yield
        finally:
            self.context.noise = None
            for layer in training:
                layer.training = True

    def _denoise_middle(self, slices_hu: Image | Tensor, dose: float | None) -> DenoisedSlice:
        """Denoise the middle one of 2n + 1 slices. `denoise` gives it an array, and an export traces it on a tensor."""
        scale = self.scale
        seen_hu = scale.seen_hu(slices_hu)
        middle_hu = seen_hu[self.neighbours]
        estimate = self._estimate(self.encode(seen_hu, middle_hu, dose).flatten(0, 1)[None], dose)
        estimate_hu = scale.to_hu(self.inverse_transform(estimate)[0, 0], middle_hu, dose).cpu()
        shown_hu, is_guarded = torch.as_tensor(middle_hu), None
        if guard_hu := self.guard_hu():
            is_guarded = ~((estimate_hu - shown_hu).abs() < guard_hu)  # NaN too
            estimate_hu = torch.where(is_guarded, shown_hu, estimate_hu)
        return DenoisedSlice(estimate_hu + (torch.as_tensor(slices_hu[self.neighbours]) - shown_hu), is_guarded)

    def denoise(self, scan: Scan) -> Image:
        output_hu, dose = np.empty_like(scan.hu), scan.dose or self.likely_dose(scan.hu)
        with self._evaluating(), self.kernels(self.matmul_precision, self.context.fast_paths):
            for number, hu in enumerate(self.scale.seen_hu(scan.hu)):
                self.context.noise = np.random.default_rng([self.context.seed, zlib.crc32(hu.tobytes())])
                denoised = self._denoise_middle(self._among_neighbours(scan.hu, number), dose)
                output_hu[number] = denoised.hu.numpy()
                if denoised.is_guarded is not None:
                    self.context.guarded_px.append(int(denoised.is_guarded.sum()))
        return output_hu

    def output_range(self) -> tuple[float, float]:
        """Return the network units that a final activation lets it return."""
        return -math.inf, math.inf

    def erased_hu(self, hu: Image) -> Image:
        return super().erased_hu(hu) if self.overrides("denoise") else self.scale.erased_hu(hu, self.output_range())

    def common_labels(self) -> list[str]:
        return [departures.clipped_to(self.settings.scaling)] if self.settings.scaling.clip else []

    def common_departures(self) -> list[str]:
        return list(departures.of_scaling(self.settings.scaling, self.guard_hu()))

    def use_precision(self, precision: str) -> str:
        can_round = has_bfloat16(self.context.device) and not self.as_written
        self.matmul_precision = "bfloat16" if precision == "bfloat16" and can_round else "float32"
        return self.matmul_precision

    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters() if weight.requires_grad)

    def macs(self, scan: Scan) -> int:
        """Count convolutions and matrix multiplications, real or complex alike, of the module as it is written."""
        from torch.utils.flop_counter import FlopCounterMode

        # The counter cannot see inside fused attention.
        with self.without_fast_paths(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self.denoise(scan)
        return int(counter.get_total_flops()) // 2

    def state(self) -> State:
        weights = {key: value.cpu().numpy().copy() for key, value in self.module.state_dict().items()}
        if self.overrides("restore"):  # it expects the module's keys; a job stores the tables as attributes
            return weights
        return weights | {name: table for name in _TABLES if (table := getattr(self, name)) is not None}

    def restore(self, state: State) -> None:
        self.module.load_state_dict({key: torch.tensor(value) for key, value in state.items() if key not in _TABLES})
        vars(self).update({name: state[name] for name in _TABLES if name in state})
