"""`ldct-bench score`: two files or folders, matched slice by slice."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import listed
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.slices import ImageRef, Slice
from ldct_bench.data.naming import read_names, series_name
from ldct_bench.data.pairing import Pairing
from ldct_bench.data.survey import ArraySettings, Survey, survey_path
from ldct_bench.metrics.scores import METRICS, mean_scores, score


def _by_name(survey: Survey, series: Sequence[list[Slice]]) -> dict[str, list[list[Slice]]]:
    """Series under their folders and names, without the words for low and full dose."""
    named, names = defaultdict(list), read_names(survey.relative(slices[0].path) for slices in series)
    for slices in series:
        folders = names[survey.relative(slices[0].path)].folders
        named["/".join((*folders, series_name(slices[0])))].append(slices)
    return named


def _matched(reference: Survey, test: Survey) -> list[tuple[ImageRef, ImageRef]]:
    fulls, lows = reference.series(), test.series()
    if len(reference.slices) == len(test.slices) == 1:
        return [(fulls[0][0].ref, lows[0][0].ref)]
    pairing = Pairing()
    if len(fulls) == len(lows) == 1:
        pairing.add(lows[0], fulls[0], "", "", None)
    else:
        full_named, low_named = _by_name(reference, fulls), _by_name(test, lows)
        for name in dict.fromkeys((*full_named, *low_named)):
            if crowded := next((found for found in (full_named[name], low_named[name]) if len(found) > 1), None):
                raise UsageError(f"{crowded[0][0]} and {crowded[1][0]} are two series in one place: score each alone")
            pairing.add(next(iter(low_named[name]), []), next(iter(full_named[name]), []), "", "", None)
    if pairing.unmatched:
        raise UsageError(
            f"{len(pairing.unmatched)} slices have no partner, the first being {pairing.unmatched[0]}: "
            "give two files or folders that hold the same slices"
        )
    return [(entry.reference, entry.low) for entry in pairing.entries]


def score_files(
    reference: Path | str,
    test: Path | str,
    protocol: str = "abdomen",
    settings: ArraySettings | None = None,
    metrics: str | Sequence[str] = (),
) -> dict[str, float]:
    """The mean of the seven metrics, and of `metrics`.

    DICOM and NIfTI slices are matched by position, and arrays by name and number.
    """
    names = dict.fromkeys((*METRICS, *map(str.lower, listed(metrics))))
    pairs = _matched(survey_path(Path(reference), settings), survey_path(Path(test), settings))
    return mean_scores(score(read_hu(x), read_hu(y), protocol=protocol, metrics=names) for x, y in pairs)
