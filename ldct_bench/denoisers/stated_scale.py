"""An intensity scale in a user's terms: the flags of `import`, the keys of `[define]` and the arguments of `Model`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from ldct_bench.core.names import listed
from ldct_bench.core.settings import Settings
from ldct_bench.denoisers.intensity import Scaling

PER_SLICE, MIN_MAX = "per-slice", "min-max"
_LEAST_SD_HU = 2.0
"""A smaller one is meant in the units of a range that was mapped to [0, 1] first."""


def _word_or_pair(value: Any) -> Any:
    """Read `"-160,240"`, `[-160, 240]` and `"Per-Slice"` alike."""
    parts = listed(value.tolist() if hasattr(value, "tolist") else value)
    if not isinstance(parts, tuple):
        return value
    return parts[0].lower() if len(parts) == 1 else tuple(part.replace("−", "-") for part in parts)


def _checked(example: str, *words: str) -> BeforeValidator:
    def check(value: Any) -> Any:
        if (value := _word_or_pair(value)) is None or value in words:
            return value
        try:
            first, second = map(float, value if isinstance(value, tuple) else ())
        except ValueError:
            raise ValueError(f"give {', or '.join([f'two numbers, such as {example}', *words])}") from None
        return first, second

    return BeforeValidator(check)


Bounds = tuple[float, float]


def states_scale(settings: Mapping[str, Any]) -> bool:
    """Tell whether a layer of a network's settings says what it sees in place of HU."""
    return not {"offset_hu", "scale_hu", "per_slice"}.isdisjoint(settings.get("scaling", ()))


class StatedScale(Settings):
    """What a network saw in place of HU.

    Attributes:
        hu_range: The HU that became the ends of `network_range`. `min-max` takes each slice's least and greatest.
            `per-slice` subtracts each slice's mean and divides by its variance.
        network_range: What the ends of `hu_range` became. By default, 0 and 1.
        clip: HU were first clipped to `hu_range`.
        mean_std: It saw (HU − mean) / SD, with these two, or with `per-slice` those of each slice.
    """

    hu_range: Annotated[Bounds | Literal["per-slice", "min-max"] | None, _checked("-1024,3072", MIN_MAX, PER_SLICE)] = (
        None
    )
    network_range: Annotated[Bounds | None, _checked("-1,1")] = None
    clip: bool = False
    mean_std: Annotated[Bounds | Literal["per-slice"] | None, _checked("-500,500", PER_SLICE)] = None

    @model_validator(mode="after")
    def _is_one_scale(self) -> Self:
        for name, bounds in (("HU range", self.hu_range), ("network range", self.network_range)):
            if isinstance(bounds, tuple) and not 0 < bounds[1] - bounds[0] < 1e30:
                raise ValueError(f"cannot use the {name} {bounds[0]:g},{bounds[1]:g}: give its ends in rising order")
        if self.clip and not isinstance(self.hu_range, tuple):
            raise ValueError("clip needs a range of HU to clip to: state one as the HU range, or leave clip out")
        if self.network_range and (self.mean_std or self.hu_range in (None, PER_SLICE)):
            raise ValueError("a network range goes with an HU range or min-max, and not with a mean: leave one out")
        if self.mean_std and self.hu_range and not self.clip:
            raise ValueError("beside a mean and SD, which are in HU, an HU range can only clip: add clip, or drop it")
        if isinstance(self.mean_std, tuple) and self.mean_std[1] < _LEAST_SD_HU:
            raise ValueError(
                "the mean and SD are in HU. If yours were applied after HU were mapped to [0, 1], multiply both by the "
                "width of that HU range, and add its lower end to the mean"
            )
        return self

    @property
    def is_stated(self) -> bool:
        return bool(self.hu_range or self.mean_std)

    def scaling(self) -> Scaling:
        """Return the same scale as a network's setting. It must be stated."""
        window_hu = self.hu_range if isinstance(self.hu_range, tuple) else None
        if isinstance(self.mean_std, tuple):
            mean_hu, sd_hu = self.mean_std
            return Scaling(offset_hu=mean_hu, scale_hu=sd_hu, clip=self.clip, clip_hu=window_hu, by_dose=False)
        if self.mean_std:
            return Scaling(per_slice="mean-sd", clip=self.clip, clip_hu=window_hu, by_dose=False)
        low, high = self.network_range or (0.0, 1.0)
        if self.hu_range == MIN_MAX:
            return Scaling(per_slice="min-max", min_max_range=(low, high), by_dose=False)
        if not window_hu:
            return Scaling(per_slice=True, by_dose=False)
        unit_hu = (window_hu[1] - window_hu[0]) / (high - low)
        clip_hu = window_hu if self.clip and (low, high) != (0, 1) else None
        offset_hu = window_hu[0] - low * unit_hu
        return Scaling(offset_hu=offset_hu, scale_hu=unit_hu, clip=self.clip, clip_hu=clip_hu, by_dose=False)

    def as_settings(self) -> dict[str, Any]:
        """Return it as a layer of a network's settings, which replaces any scale below it."""
        return {"scaling": self.scaling().model_dump(exclude={"limit_hu"})}

    def flags(self) -> str:
        """Return it as it is typed after `import`."""
        flags = []
        for key, value in self.model_dump(exclude_defaults=True).items():
            text = ",".join(f"{end:.8g}" for end in value) if isinstance(value, tuple) else value
            flags.append(f"--{key.replace('_', '-')}" + ("" if value is True else f"={text}"))
        return " ".join(flags)
