"""From `--data` to the data set that recognises it."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_type_hints

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.core.progress import Display
from ldct_bench.data.dataset import Dataset, NoPairsError
from ldct_bench.data.index import Index
from ldct_bench.data.open_data.catalogue import OPEN_SETS, names_an_open_set
from ldct_bench.data.open_data.download import downloaded_series
from ldct_bench.data.survey import ArraySettings, Survey, array_settings, survey_path


def _recognises(kind: type[Dataset], survey: Survey) -> bool:
    with scope_of(kind):
        return kind.recognises(survey)


def _survey(path: Path, settings: ArraySettings, patients: Sequence[str], display: Display) -> Survey:
    if names_an_open_set(path):
        folder, subfolders = downloaded_series(str(path), patients, display)
        return survey_path(folder, settings, subfolders, display.step)
    if not path.exists() and (near := get_close_matches(path.name.lower(), OPEN_SETS, n=1)):
        raise UsageError(f"{path} does not exist: check the path, or write --data {near[0]} for that open data set")
    return survey_path(path, settings, progress=display.step)


def open_dataset(
    path: Path | None,
    preset: str,
    values: Mapping[str, Any],
    shared: Mapping[str, Any] | None = None,
    *,
    patients: Sequence[str] = (),
    display: Display | None = None,
) -> tuple[Dataset, Index, Survey]:
    """Recognise and index the data.

    Args:
        path: A file or folder; or the bare name of an open set, which is downloaded if need be.
        values: Its `[dataset]` table.
        shared: Of these keys, it takes those that it knows.
        patients: Of an open set, only these.
    """
    shared, display = shared or {}, display or Display(quiet=True)
    survey = _survey(path, array_settings({**shared, **values}), patients, display) if path else Survey()
    kinds = registry.datasets()
    for precedence in sorted({kind.precedence for kind in kinds}, reverse=True):
        if matches := [kind for kind in kinds if kind.precedence == precedence and _recognises(kind, survey)]:
            break
    else:
        survey.series()  # names the cause if there are no images at all
        raise NoPairsError(survey, "no folder or file names tell low from normal dose")
    if len(matches) > 1:
        raise UsageError(f"{path} holds both {matches[0].name} and {matches[1].name} data: name the folder of one")
    dataset_values = {key: value for key, value in values.items() if key not in ArraySettings.model_fields}
    known = get_type_hints(matches[0])["settings"].model_fields
    dataset = matches[0](preset, **{key: value for key, value in shared.items() if key in known} | dataset_values)
    index = dataset.index(survey)
    if not index.entries:
        raise NoPairsError(survey, "no low-dose slice has a reference at its position")
    return dataset, index, survey
