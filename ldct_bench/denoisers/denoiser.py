"""The contract that every denoiser meets."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_type_hints

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldct_bench.core.citation import Citation
from ldct_bench.core.errors import UsageError
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.core.scan import Image, Pair, Scan
from ldct_bench.core.settings import Settings, overlay, validated
from ldct_bench.denoisers.dose_tables import likely_dose

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ldct_bench.denoisers.training.checkpoints import Checkpoints

State = dict[str, NDArray[Any]]
_ENGINE_ATTRIBUTES = {"settings", "context", "module", "matmul_precision", "as_written"}


@dataclass(frozen=True)
class Range:
    """Where `tune` may look for a setting. Whole numbers if both ends are."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Exhibit:
    """A figure that a method offers about itself. With `shows_scan`, its caption is told which slice that was."""

    name: str
    caption: str
    figure: "Figure"
    shows_scan: bool = False


@dataclass
class Context:
    """What a job lends to its method, and what the method leaves for the job to record.

    Attributes:
        progress: Call with (what is being done, how much is done, of how much).
        curve: One row per validation, with `step` and `psnr`.
        facts: Short findings of the fit, such as a tuned value, for job.json.
        checkpoints: Where the training loop saves, and resumes from.
        watch: Call with a validation's row of `curve` and one denoised slice, to show them while it trains.
        earlier_steps: Those of the run that it continues.
        noise: What `Network.noise_like` draws from, while a slice is denoised.
        warm_start: Its training starts from given weights, and not from those that `build` draws.
        spare_bytes: What its training held only because the device had room. The reported memory leaves it out.
        guarded_px: For each slice denoised under `Network.guard_hu`, how many pixels kept their input.
        fast_paths: Those that `denoise` has taken, by name.
        notes: What to tell the user, such as that a fast path failed the probe.
        rank: This process's number among the `ranks` that share a network's training.
        denoise_array: Checks a plain array and denoises it as a series, for a method that `load` has returned.
    """

    seed: int = 0
    device: str = "cpu"
    progress: Callable[[str, int, int], None] = lambda *_: None
    curve: list[dict[str, float]] = field(default_factory=list)
    facts: dict[str, float] = field(default_factory=dict)
    checkpoints: "Checkpoints | None" = None
    rank: int = 0
    ranks: int = 1
    spare_bytes: int = 0
    warm_start: bool = False
    watch: Callable[[Mapping[str, float], Image], None] = lambda *_: None
    earlier_steps: int = 0
    noise: np.random.Generator | None = None
    guarded_px: list[int] = field(default_factory=list)
    fast_paths: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    denoise_array: Callable[["Denoiser", ArrayLike], Image] | None = None


def _taking_arrays(denoise: Callable[..., Image]) -> Callable[..., Image]:
    """Let a method's `denoise` be called with a plain array, although its own code is only ever given a `Scan`."""

    @wraps(denoise)
    def of_scan_or_array(self: "Denoiser", scan: Scan | ArrayLike, *arguments: Any, **named: Any) -> Image:
        if isinstance(scan, Scan):
            return denoise(self, scan, *arguments, **named)
        if arguments or named or not self.context.denoise_array:
            raise UsageError(
                "this call needs a Scan: write .denoise(Scan(ARRAY)), or ldct_bench.denoise(ARRAY, method=THIS_METHOD)"
            )
        return self.context.denoise_array(self, scan)

    vars(of_scan_or_array)["takes_arrays"] = True
    return of_scan_or_array


class Denoiser(ABC):
    """The base of every method. It takes HU, and returns HU of the same shape, at any image size.

    Only `denoise` is required. Annotate `settings` with a subclass of `Settings` to declare settings.

    Example:
        >>> class Floor(Denoiser):
        ...     def denoise(self, scan):
        ...         return np.maximum(scan.hu, -1000)
        >>> float(Floor().denoise(Scan(np.full((4, 4), -1024))).min())
        -1000.0

    Attributes:
        title: The name in reports; by default the registered name.
        presets: Settings per preset, laid over the defaults and over those of base classes.
        search_space: For `tune`: a `Range` or a list of values per setting, such as `training.batch`.
        variants: Named sets of settings, chosen as `name:variant` and laid over the preset.
        requires: Importable modules that the method needs, each with what to tell a user who lacks it.
        control: Part of every run.
        in_all: Run by `--methods all`.
        slicewise: Each slice is denoised alone, so the engine may pass one at a time.
        seeded: The result depends on the seed, so `--seeds` repeats it.
        neighbours: How many slices on each side it looks at. Pairs then carry them, and so do test scans.
        is_3d: Its training pairs also carry the neighbours' references.
        in_extended: Run by `--methods extended`, where the data allows it.
        definition: For a method that a config file defines: its settings, by variant. Its name runs them all.
        needs_references: If not, training pairs have the low dose as their reference, and include `--unpaired` scans.
        uses_projections: Its scans carry their projections, where the data has any.
        uses_device: It computes on `context.device`, so its jobs are spread over GPUs. Others run on the CPU.
        gpu_memory_is_torchs: If not, as in ONNX Runtime, its peak on a GPU cannot be measured.
        needs_float64: On its device. It then takes the CPU in place of Apple's GPU.
        single_threaded: It keeps one core busy, and several copies may run at once, each on other slices.
        rounding_share: By what share of all that it removes its output may move on other hardware. It is above
            zero for a method that follows near ties, and widens the probe's tolerance.
        probe_px: The side of the synthetic slice on which its weights are proven.
        training_only: Attributes that are no part of the model, such as a critic. They are neither stored nor taken
            back to the best step.
        as_written: For a network: run by torch's own kernels in float32, without any fast path.
        uses_training_loop: The engine's loop trains it, by `settings.training`. That is true of every `Network`.
        fit_optional: It has a `fit`, but also works without one.
        fit_only_tunes: Its `fit` sets a strength per dose, in `dose_table`, and trains nothing.
        dose_table: For a method that calibrates per dose: rows of `dose_table_row`.
        sees_neighbours: False once it was fitted on slices that had none. It is then given none later either.
        reconstructed: What we had to infer because the paper leaves it open.
    """

    settings: Settings
    name: ClassVar[str] = ""
    title: ClassVar[str] = ""
    citation: ClassVar[Citation | None] = None
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    requires: ClassVar[Mapping[str, str]] = {}
    control: ClassVar[bool] = False
    in_all: ClassVar[bool] = True
    slicewise: ClassVar[bool] = False
    seeded: ClassVar[bool] = True
    search_space: ClassVar[Mapping[str, Range | Sequence[Any]]] = {}
    neighbours: int = 0
    is_3d: ClassVar[bool] = False
    in_extended: ClassVar[bool] = False
    definition: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    needs_references: ClassVar[bool] = True
    uses_projections: ClassVar[bool] = False
    uses_device: ClassVar[bool] = False
    gpu_memory_is_torchs: ClassVar[bool] = True
    needs_float64: ClassVar[bool] = False
    single_threaded: ClassVar[bool] = False
    rounding_share: ClassVar[float] = 0.0
    uses_training_loop: ClassVar[bool] = False
    fit_optional: ClassVar[bool] = False
    fit_only_tunes: ClassVar[bool] = False
    reconstructed: ClassVar[str] = ""
    training_only: ClassVar[tuple[str, ...]] = ()
    probe_px: int = 64
    as_written: bool = False
    dose_table: Image | None = None
    sees_neighbours: bool = True
    _is_engine_base: ClassVar[bool] = True

    def __init__(self, settings: Settings | None = None, context: Context | None = None) -> None:
        self.settings = settings or self.configure()
        self.context = context or Context()

    def __init_subclass__(cls, **named: Any) -> None:
        super().__init_subclass__(**named)
        denoise = inspect.getattr_static(cls, "denoise")
        if inspect.isfunction(denoise) and denoise is not Denoiser.denoise and not hasattr(denoise, "takes_arrays"):
            cls.denoise = _taking_arrays(denoise)  # type: ignore[method-assign]

    @classmethod
    def overrides(cls, name: str) -> bool:
        """Tell whether the method defines `name` itself, and does not take it from `Denoiser` or `Network`."""
        owner = next(base for base in cls.__mro__ if name in vars(base))
        return "_is_engine_base" not in vars(owner)

    @classmethod
    def has_fit(cls) -> bool:
        """Tell whether it learns or calibrates anything."""
        return cls.uses_training_loop or cls.overrides("fit")

    @classmethod
    def needs_fit(cls) -> bool:
        """Tell whether it has to be fitted before it can denoise."""
        return cls.has_fit() and not cls.fit_optional

    @classmethod
    def preset(cls, name: str) -> dict[str, Any]:
        """Return a preset's settings, laid over those of its base classes."""
        return overlay(*(vars(base).get("presets", {}).get(name, {}) for base in reversed(cls.__mro__)))

    @classmethod
    def variant_settings(cls, variant: str) -> dict[str, Any]:
        """Return the settings that a variant sets."""
        return overlay(cls.variants.get(variant, {}), cls.definition.get(variant, {}))

    @classmethod
    def configure(cls, *layers: Mapping[str, Any]) -> Settings:
        """Return this method's settings: its defaults, with `layers` laid over them in order."""
        with scope_of(cls):
            model: type[Settings] = get_type_hints(cls)["settings"]
        defaults = {
            key: entry.default.model_dump()
            for key, entry in model.model_fields.items()
            if isinstance(entry.default, Settings)
        }
        return validated(model, overlay(defaults, *layers), f"settings of {cls.name}")

    @abstractmethod
    def denoise(self, scan: Scan) -> Image:
        """Return unclipped HU in the shape of `scan.hu`, and leave `scan` unchanged.

        A method that `load` has returned can also be called with a plain array, as `ldct_bench.denoise` can.
        """

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:  # noqa: B027
        """Learn or calibrate. Both sequences read their pixels on demand."""

    def check(self) -> None:  # noqa: B027
        """Raise `UsageError` if `fit` could not work here. Called before any job starts."""

    def files_read(self) -> Sequence[Path]:
        """List the files that it reads otherwise than by Python's `open`. A change to one redoes its jobs."""
        return ()

    def choose_precision(self, validation: Sequence[Pair]) -> str:
        """Switch to a faster precision after `fit`, if that keeps the answer, and name the one in use."""
        return "float32"

    def use_precision(self, precision: str) -> str:
        """Switch to what `choose_precision` had named, and name what that comes to on this device."""
        return precision

    @contextmanager
    def without_fast_paths(self) -> Iterator[None]:
        """Run `as_written` within the block."""
        before, self.as_written = self.as_written, True
        try:
            yield
        finally:
            self.as_written = before

    def departures(self) -> list[str]:
        """List every way in which the method, with these settings, differs from its paper."""
        return []

    def labels(self) -> list[str]:
        """List the departures so large that every table prints them beside the name, in a word or two."""
        return []

    def common_departures(self) -> list[str]:
        """List the departures that come from the engine's base classes. Reports add them to `departures`."""
        return []

    def common_labels(self) -> list[str]:
        """List the labels that come from the engine's base classes."""
        return []

    def can_tell_doses(self) -> bool:
        """Tell whether `likely_dose` has several doses to choose from, so that slices are worth reading for it."""
        return self.overrides("likely_dose") or (self.dose_table is not None and len(self.dose_table) > 1)

    def likely_dose(self, hu: Image) -> float | None:
        """Return the fitted dose whose noise is most like that of these slices, if that can be told."""
        return likely_dose(self.dose_table, hu)

    def erased_hu(self, hu: Image) -> Image:
        """Return how far each input pixel lies beyond the window that the method can return, if it has one.

        `ldct_bench.denoise` adds that back, so that a scan keeps its air and bone. A run scores without it.
        """
        return np.zeros_like(hu)

    def for_series(self, sample: Callable[[], Scan]) -> Self:
        """Return the method as it denoises one series. `sample` reads some of its slices, to measure them first."""
        return self

    def exhibits(self, scan: Scan) -> list[Exhibit]:
        """Draw figures of the fitted method's insides, for the report. `scan` is one low-dose test slice."""
        return []

    def parameters(self) -> int | None:
        """Count the trained parameters used at inference. By default, a job counts the torch modules that run."""
        return None

    def macs(self, scan: Scan) -> int | None:
        """Count the multiply-accumulates for denoising `scan`, where that can be done."""
        return None

    def model_attributes(self) -> dict[str, Any]:
        """Return the attributes set on the object, less the engine's own and those that are `training_only`."""
        others = _ENGINE_ATTRIBUTES.union(*(vars(base).get("training_only", ()) for base in type(self).__mro__))
        return {name: value for name, value in sorted(vars(self).items()) if name not in others and value is not None}

    def state(self) -> State:
        """Return what `fit` found, as arrays: by default, every attribute that is a number or an array.

        A job also stores those that are modules, tensors, text and containers of them. Define `state` and `restore` for
        anything else.
        """
        return {
            key: np.array(value, order="C")
            for key, value in self.model_attributes().items()
            if isinstance(value, Real | np.ndarray) and np.asarray(value).dtype.kind in "biuf"
        }

    def restore(self, state: State) -> None:
        """Take back what `state` gave."""
        for key, value in state.items():
            setattr(self, key, value if value.ndim else value.item())
