"""A user's plain torch module as a denoiser: what it is called with, and what its output means."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from ldct_bench.core.errors import MethodError
from ldct_bench.core.scan import Image, Scan
from ldct_bench.denoisers.dose_tables import series_noise_hu, value_at_known_dose
from ldct_bench.denoisers.predictor import Predictor, PredictorSettings

Activation = Literal["none", "relu", "sigmoid", "tanh"]
InputShape = Literal["batch", "column", "pixel", "map", "channel", "number"]

_ACTIVATIONS: dict[Activation, tuple[Callable[[Tensor], Tensor], tuple[float, float]]] = {
    "none": (lambda estimate: estimate, (-math.inf, math.inf)),
    "relu": (torch.relu, (0, math.inf)),
    "sigmoid": (torch.sigmoid, (0, 1)),
    "tanh": (torch.tanh, (-1, 1)),
}


class ModuleSettings(PredictorSettings):
    """How a plain module is called.

    Attributes:
        residual: Add its output to its input. With `subtract`, its output is the noise, and is taken off.
        final_activation: Applied last, for a module whose own program did that.
        multiple_px: Images are padded to multiples of this.
        second_input: What it takes beside the image: the `dose` as a fraction, the `noise` as an SD in network units,
            or a fixed number.
        second_input_factor: Multiplies that, such as 100 for a dose in percent.
        second_input_shape: `batch` is (N,), `column` (N, 1), `pixel` (N, 1, 1, 1) and `map` (N, 1, rows, columns).
            `channel` joins that map to the image, and `number` is a Python float.
    """

    residual: bool | Literal["subtract"] = False
    final_activation: Activation = "none"
    multiple_px: PositiveInt = 1
    second_input: Literal["dose", "noise"] | float | None = None
    second_input_factor: float = 1.0
    second_input_shape: InputShape = "batch"

    @model_validator(mode="after")
    def _noise_has_a_unit(self) -> Self:
        if self.second_input == "noise" and self.scaling.per_slice:
            raise ValueError("a noise level in network units needs one scale for all slices: state a fixed number")
        return self


class PlainModule(Predictor):
    """The module maps (batch, channels, rows, columns) to (batch, 1, rows, columns).

    Attributes:
        noise_hu: That of the series at hand, for a module that takes the noise level and was not fitted here.
    """

    settings: ModuleSettings
    _is_engine_base: ClassVar[bool] = True
    noise_hu: float | None = None

    @property
    def multiple_px(self) -> int:  # type: ignore[override]
        return self.settings.multiple_px

    def output_range(self) -> tuple[float, float]:
        return _ACTIVATIONS[self.settings.final_activation][1]

    def _second_value(self, dose: float | None) -> float:
        if isinstance(kind := self.settings.second_input, float):
            return kind
        if kind == "noise":
            noise_hu = self.noise_hu if self.dose_table is None else value_at_known_dose(self.dose_table, dose)
            if not (noise_hu and math.isfinite(noise_hu)):
                raise MethodError("it takes the noise level, and there is no uniform tissue to measure that in")
            return noise_hu / (self.settings.scaling.scale_hu * self.scale.factor(dose))
        if not dose and self.dose_table is not None and len(self.dose_table) == 1:
            dose = float(self.dose_table[0, 0])
        if not (dose and math.isfinite(dose)):
            raise MethodError("it takes the dose, and nothing states this scan's: give --dose, or the data's doses")
        return dose

    def _call(self, low: Tensor, doses: Sequence[float | None]) -> object:
        if self.settings.second_input is None:
            return self.module(low)
        values = [self._second_value(dose) * self.settings.second_input_factor for dose in doses]
        if (shape := self.settings.second_input_shape) == "number":
            return torch.cat([self.module(image, value) for image, value in zip(low.split(1), values, strict=True)])
        batch = low.new_tensor(values)
        image = batch[:, None, None, None].expand(-1, 1, *low.shape[-2:])
        if shape == "channel":
            return self.module(torch.cat([low, image], dim=1))
        shaped = {"batch": batch, "column": batch[:, None], "pixel": image[..., :1, :1], "map": image}
        return self.module(low, shaped[shape].contiguous())

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        output, middle = self._call(low, doses), low.narrow(1, low.shape[1] // 2, 1)
        if not isinstance(output, Tensor) or output.shape != middle.shape:
            returned = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise ValueError(f"it returns {returned}, where one tensor of its input's shape is needed")
        if self.settings.residual:
            output = middle - output if self.settings.residual == "subtract" else output + middle
        return _ACTIVATIONS[self.settings.final_activation][0](output)

    @property
    def _measures_noise(self) -> bool:
        return self.settings.second_input == "noise" and self.dose_table is None and self.noise_hu is None

    def for_series(self, sample: Callable[[], Scan]) -> Self:
        if not self._measures_noise:
            return self
        settled = self.with_settings()
        settled.noise_hu = series_noise_hu(sample().hu) or math.nan
        return settled

    def denoise(self, scan: Scan) -> Image:
        return Predictor.denoise(self.for_series(lambda: scan), scan)

    def common_departures(self) -> list[str]:
        told = {"dose": "the dose", "noise": "the noise level, as the SD in uniform tissue"}
        second = [f"It is told {told[kind]}."] if isinstance(kind := self.settings.second_input, str) else []
        return [*super().common_departures(), *second]
