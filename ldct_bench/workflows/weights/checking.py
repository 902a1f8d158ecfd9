"""From a model that was trained elsewhere to checked weights, for `import` and for a live `Model` alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ldct_bench.core.errors import UsageError, first_line
from ldct_bench.core.progress import Display
from ldct_bench.core.scan import check_dose
from ldct_bench.core.settings import overlay
from ldct_bench.denoisers.denoiser import State
from ldct_bench.denoisers.departures import scale_in_words
from ldct_bench.denoisers.module_trials import advice
from ldct_bench.denoisers.plain_module import PlainModule
from ldct_bench.denoisers.predictor import Predictor
from ldct_bench.store.model_state import contents
from ldct_bench.store.weights import WeightsRecord
from ldct_bench.workflows.weights import simulated_trial
from ldct_bench.workflows.weights.example import TOLERANCE_HU, Example, ExampleImage
from ldct_bench.workflows.weights.imported import Imported
from ldct_bench.workflows.weights.reproducing import Reader, reproduce

VERIFIED = "verified"


@dataclass(frozen=True)
class Checked:
    """A model under its final settings.

    Attributes:
        lines: For the user: its scale, and how that was checked.
        warnings: What speaks against its scale.
        labels: What every table is to say of the check.
    """

    imported: Imported
    lines: Sequence[str]
    labels: Sequence[str]
    warnings: Sequence[str] = ()

    def contents(self, trained_on: Sequence[str], label: str, provenance: str) -> tuple[State, WeightsRecord]:
        """Return what its weights file holds."""
        if trained_on:
            provenance += " Its training subjects are as the user stated them."
        header = self.imported.header(trained_on, label, provenance)
        assert header.summary is not None
        header.summary.card.labels += self.labels
        return contents(self.imported.network, header)


def _failure(network: Predictor, shape: tuple[int, ...], error: Exception) -> UsageError:
    fix = "Check its settings"
    if isinstance(network, PlainModule):
        fix = advice(network, (1, 2 * network.neighbours + 1, *shape[-2:])) or (
            "It must take one image, as (batch, 1, rows, columns) for a module, and return one like it. If it takes "
            "one size alone, set tile_px"
        )
    return UsageError(f"{network.title} fails on a slice ({first_line(error)}). {fix}")


def _by_example(
    example: Example, imported: Imported, read: Reader, fixed: Mapping[str, Any], display: Display
) -> Checked:
    proof = reproduce(example, imported.network, read, fixed, display)
    present = imported.network.settings
    if imported.network.with_settings(proof.settings).settings != present:
        imported = read(proof.settings)
    if not (distance := example.distance(imported.network)).reproduces:  # its module may depend on the scale
        raise UsageError(
            f"the example is {distance.in_window_hu:.3g} HU RMS off once its scale is set: state that scale"
        )
    where = ""
    if distance.everywhere_hu > TOLERANCE_HU:
        where = " within [{:.0f}, {:.0f}] HU, to which that was clipped".format(*example.window_hu).replace("-", "−")
    finding = f"It reproduces a slice that its own program denoised, to {distance.in_window_hu:.2f} HU RMS{where}."
    lines = [*proof.lines, scale_in_words(imported.network.settings.scaling), f"Verified. {finding}"]
    return Checked(replace(imported, departures=[*imported.departures, finding]), lines, [VERIFIED])


def _by_simulation(imported: Imported) -> Checked:
    trial = simulated_trial.try_on_simulated_slice(imported.network)
    lines = [scale_in_words(imported.network.settings.scaling), *trial.lines]
    if not trial.is_in_doubt:
        return Checked(imported, lines, [], trial.warnings)
    doubt = "It made a simulated slice worse, so its intensity scale may be misstated."
    doubted = replace(imported, departures=[*imported.departures, doubt])
    return Checked(doubted, lines, [simulated_trial.SCALE_IN_DOUBT], trial.warnings)


def checked(
    read: Reader,
    stated: Mapping[str, Any],
    example: Sequence[ExampleImage] | None,
    example_dose: float,
    display: Display,
) -> Checked:
    """Read a model, and prove it by the example, or else try it on a simulated slice.

    Args:
        stated: The user's settings. Without an example, they must include `scaling`.
    """
    if example is not None and (isinstance(example, str) or len(example) != 2):
        raise UsageError("an example is two images: a slice, and what your own program made of it, both in HU")
    check_dose(example_dose, "the example's dose")

    def read_under(settings: Mapping[str, Any]) -> Imported:
        return read(overlay({"scaling": {}}, stated, settings))

    imported = read_under({})
    pair = None if example is None else Example.read(example[0], example[1], example_dose, imported.network.neighbours)
    try:
        return _by_example(pair, imported, read_under, stated, display) if pair else _by_simulation(imported)
    except UsageError:
        raise
    except Exception as error:  # of a user's code, or of a setting
        scan = pair.scan if pair else simulated_trial.simulated_pair().low
        raise _failure(imported.network, scan.hu.shape, error) from error
