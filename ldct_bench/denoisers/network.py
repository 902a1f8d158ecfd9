"""The contract for a denoiser that is a trained torch module."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.core.scan import Image, Pair
from ldct_bench.core.settings import Settings, overlay
from ldct_bench.denoisers import departures
from ldct_bench.denoisers.checkpoint_format import CheckpointFormat
from ldct_bench.denoisers.denoiser import Range
from ldct_bench.denoisers.dose_tables import dose_table_row
from ldct_bench.denoisers.intensity import dose_factor
from ldct_bench.denoisers.precision import bfloat16_drift
from ldct_bench.denoisers.training.loop import train_network
from ldct_bench.denoisers.training.trainable import NetworkSettings, Trainable
from ldct_bench.denoisers.validation import doses_of, pairs_by_dose
from ldct_bench.nn.fast_paths import has_bfloat16, has_wide_layers


class Network(Trainable, CheckpointFormat):
    """Supply `build`; the engine owns devices, batches, schedules and the choice of checkpoint.

    Its bases hold what else a network may define: `Predictor` for denoising, `Trainable` for losses and optimisers,
    and `CheckpointFormat` for `import`.

    Attributes:
        recipe_settings: Its own settings that are part of the recipe, so that a warm start takes them from the run.
        keeps_scale: Its own `denoise` and `encode_pair` hand their images to `Network`'s, so it can be scaled by dose.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "quick": {"training": {"steps": 450, "batch": 8, "patch_px": 48, "learning_rate": 3e-3, "validations": 5}},
        "published": {"scaling": {"by_dose": False}},
    }
    search_space: ClassVar[Mapping[str, Range | Sequence[Any]]] = {
        "training.learning_rate": Range(1e-5, 1e-2, log=True)
    }
    recipe_settings: ClassVar[tuple[str, ...]] = ()
    keeps_scale: ClassVar[bool] = False
    _is_engine_base: ClassVar[bool] = True

    @classmethod
    def preset(cls, name: str) -> dict[str, Any]:
        return overlay(super().preset(name), {"training": {"patch_px": cls.tile_px}} if cls.tile_px else {})

    @classmethod
    def configure(cls, *layers: Mapping[str, Any]) -> Settings:
        settings = super().configure(*layers)
        if layers and isinstance(settings, NetworkSettings) and cls.tile_px not in (None, settings.training.patch_px):
            raise UsageError(f"settings of {cls.name}: its tiles fix training.patch_px at {cls.tile_px}")
        return settings

    @property
    def probe_px(self) -> int:  # type: ignore[override]
        """A multiple of its patches' side, since that is sure to fit the module."""
        patch_px = self.settings.training.patch_px or 128
        return patch_px * math.ceil(64 / patch_px)

    def _scales_by_dose(self, train: Sequence[Pair]) -> Image | None:
        scaling = self.settings.scaling
        has_own_scale = not self.keeps_scale and (self.overrides("denoise") or self.overrides("encode_pair"))
        if has_own_scale or not scaling.by_dose or scaling.clip or scaling.per_slice:
            return None
        if len(set(filter(None, doses_of(train)))) < 2:
            return None
        by_dose = pairs_by_dose(train, most=8)
        return np.array([dose_table_row(pairs, dose_factor(dose)) for dose, pairs in by_dose.items() if dose])

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
        self.dose_scales = self._scales_by_dose(train)
        with scope_of(type(self)):
            train_network(self, train, validation)

    def output_range(self) -> tuple[float, float]:
        ends_in_relu = self.final_activation_setting == "final_relu" and dict(self.settings)["final_relu"]
        return (0, math.inf) if ends_in_relu else super().output_range()

    def choose_precision(self, validation: Sequence[Pair]) -> str:
        # A `denoise` of its own may never reach the layers that are rounded.
        may_round = not (self.as_written or self.overrides("denoise"))
        if may_round and has_bfloat16(self.context.device) and has_wide_layers(self.module):
            drift = bfloat16_drift(self, validation)
            self.context.facts.update(bfloat16_drift_db=drift.psnr_db, bfloat16_drift_hu=drift.shift_hu)
            self.matmul_precision = "bfloat16" if drift.passes else "float32"
        return self.matmul_precision

    @property
    def starts_fresh(self) -> bool:
        """For `departures`: whether what it says of its initial weights holds."""
        return not self.context.warm_start

    def common_departures(self) -> list[str]:
        return [
            *super().common_departures(),
            *departures.of_training(self.settings.training, self.context.facts),
            *([departures.SCALED_BY_DOSE] if self.dose_scales is not None else []),
        ]

    def departures(self) -> list[str]:
        """Say how size, recipe and scaling differ from the `published` preset. Subclasses add their own."""
        if not self.overrides("presets") or "published" not in self.presets:
            return []
        return departures.from_published(dict(self.settings), dict(self.configure(self.preset("published"))))
