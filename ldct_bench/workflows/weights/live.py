"""`ldct_bench.Model`: a torch module or a function of the running program, as a source of `evaluate`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from ldct_bench.core.errors import UsageError
from ldct_bench.core.settings import validated
from ldct_bench.denoisers.stated_scale import StatedScale

if TYPE_CHECKING:
    from ldct_bench.workflows.weights.example import ExampleImage


@dataclass(frozen=True, eq=False)
class Model:
    """A trained torch module or a plain function, with the scale on which it sees HU.

    `evaluate` works on a copy, so your module keeps its device and mode. State the scale, or give an example, or both.

    Args:
        denoiser: A module from (1, 1, rows, columns) to the same, or a function from a NumPy array of (rows, columns)
            to the same. Both work in network units.
        name: Its name in tables. By default, that of its class or function.
        hu_range: The HU that it sees as 0 and as 1; `(0, 1)` for plain HU. `"min-max"` takes each slice's least and
            greatest, and `"per-slice"` each slice's mean and variance.
        network_range: What the ends of `hu_range` become, if not 0 and 1.
        clip: HU are first clipped to `hu_range`.
        mean_std: It sees (HU − mean) / SD. `"per-slice"` takes each slice's own.
        example: A slice, and what your own program made of it, as arrays or files of HU. It must be reproduced within
            1 HU RMS, and finds the scale if none is stated.
        example_dose: The example's, for a model that is told the dose.
        trained_on: The subjects that it was trained or validated on. Without them, tables say that they are unknown.
        settings: How it is called, such as `residual`, `multiple_px`, `tile_px` or `second_input`.

    Example:
        >>> from scipy.ndimage import median_filter
        >>> ldct_bench.Model(lambda hu: median_filter(hu, 3), name="median", hu_range=(0, 1)).title
        'median'
    """

    denoiser: Callable[..., Any] = field(repr=False)
    _: KW_ONLY
    name: str = ""
    hu_range: str | Sequence[float] | None = None
    network_range: str | Sequence[float] | None = None
    clip: bool = False
    mean_std: str | Sequence[float] | None = None
    example: "Sequence[ExampleImage] | None" = field(default=None, repr=False)
    example_dose: float = 0.25
    trained_on: str | Sequence[str] = ()
    settings: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.denoiser, type) or not callable(self.denoiser):
            raise UsageError(f"a Model is a torch module with its weights, or a function, and not {self.denoiser!r}")
        if not self.scale.is_stated and self.example is None:
            raise UsageError(
                f"state the scale of {self.title}, such as hu_range=(-1024, 3072), or (0, 1) for plain HU; or let an "
                "example find it"
            )

    @property
    def title(self) -> str:
        """Its name in tables."""
        return self.name or str(getattr(self.denoiser, "__name__", type(self.denoiser).__name__)).strip("<>")

    @property
    def scale(self) -> StatedScale:
        """The four arguments that state its scale, checked."""
        return validated(StatedScale, {key: getattr(self, key) for key in StatedScale.model_fields}, "Model")
