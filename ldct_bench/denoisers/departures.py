"""The sentences with which a report says how the engine has scaled and trained a network."""

from collections.abc import Iterator, Mapping
from typing import Any

from ldct_bench.denoisers.intensity import Scaling
from ldct_bench.denoisers.training.recipe import Recipe

SCALED_BY_DOSE = "It is given the dose: its intensity scale is multiplied by √(0.25/dose)."


def clipped_to(scaling: Scaling) -> str:
    return "clipped to [{:g}, {:g}] HU".format(*scaling.window_hu).replace("-", "−")


def _mapping(scaling: Scaling) -> str:
    if scaling.per_slice == "min-max":
        return "each slice's least HU as {:g} and its greatest as {:g}".format(*scaling.min_max_range)
    if scaling.per_slice:
        return f"each slice less its mean, over its {'SD' if scaling.per_slice == 'mean-sd' else 'variance'}"
    (low_hu, high_hu), (low, high) = scaling.window_hu, scaling.window if scaling.clip else (0, 1)
    return f"{low_hu:g} HU as {low:g} and {high_hu:g} HU as {high:g}"


def scale_in_words(scaling: Scaling) -> str:
    """Say what a network sees in place of HU."""
    clip = f"after HU are {clipped_to(scaling).removesuffix(' HU')}" if scaling.clip else "with no clipping"
    return f"It sees {_mapping(scaling)}, {clip}.".replace("-", "−")


def of_scaling(scaling: Scaling, guard_hu: float | None) -> Iterator[str]:
    if scaling.clip:
        yield (
            f"Input and target are {clipped_to(scaling)}. What lies outside is lost, so even a "
            "perfect output scores badly under a wider protocol."
        )
    if scaling.limit_hu:
        yield f"The network sees HU up to {scaling.limit_hu:g}, and the rest of a denser pixel is added back."
    if guard_hu:
        yield f"A pixel that the network would move by {guard_hu:g} HU or more keeps its input."


def of_training(recipe: Recipe, facts: Mapping[str, float]) -> Iterator[str]:
    if recipe.patches_at_once < recipe.batch:
        yield (
            f"Each batch of {recipe.batch} is taken in parts of at most {recipe.micro_batch}, whose gradients are "
            "added. Any batch norm sees one part at a time."
        )
    if recipe.average_decay and facts.get("kept_step", 0) > recipe.average_from:
        yield f"Its weights are a moving average over the training, with a decay of {recipe.average_decay:g}."
    if facts.get("tf32"):
        yield "Its convolutions were trained in TF32, on a GPU."


def from_published(ours: Mapping[str, Any], published: Mapping[str, Any]) -> list[str]:
    """Say how a network's sizes, recipe and scaling differ from those of its `published` preset."""
    changes = [
        f"{key} {value} (from {published[key]})"
        for key, value in ours.items()
        if type(value) in (int, float, tuple) and value != published[key]
    ]
    sentences = [f"Changed from the published preset: {', '.join(changes)}."] if changes else []
    if ours["training"] != published["training"]:
        sentences.append("Trained by its own run's recipe, not by the published one.")
    else:
        sentences.append("Each patch comes from a slice drawn at random, not from shuffled passes over all slices.")
    scaling, listed_apart = ours["scaling"], {"by_dose", "limit_hu"}
    if scaling.model_dump(exclude=listed_apart) != published["scaling"].model_dump(exclude=listed_apart):
        shifted = f"(HU {-scaling.offset_hu:+g})" if scaling.offset_hu else "HU"
        seen = _mapping(scaling) if scaling.per_slice else f"{shifted}/{scaling.scale_hu:g}"
        sentences.append(f"Sees {seen}, not the published preset's scale.")
    return sentences
