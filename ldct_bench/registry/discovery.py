"""From `--data` to the data set that recognises it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.data.dataset import Dataset, NoPairsError
from ldct_bench.data.index import Index
from ldct_bench.data.survey import ArraySettings, Survey, array_settings, survey_path


def _recognises(kind: type[Dataset], survey: Survey) -> bool:
    with scope_of(kind):
        return kind.recognises(survey)


def open_dataset(
    path: Path | None, preset: str, values: Mapping[str, Any], shared: Mapping[str, Any] | None = None
) -> tuple[Dataset, Index, Survey]:
    """Recognise and index the data. `values` is its `[dataset]` table. Of `shared`, it takes the keys that it knows."""
    shared = shared or {}
    survey = survey_path(path, array_settings({**shared, **values})) if path else Survey()
    kinds = registry.datasets()
    for precedence in sorted({kind.precedence for kind in kinds}, reverse=True):
        if found := [kind for kind in kinds if kind.precedence == precedence and _recognises(kind, survey)]:
            break
    else:
        survey.series()  # names the cause if there are no images at all
        raise NoPairsError(survey, "no folder or file names tell low from normal dose")
    if len(found) > 1:
        raise UsageError(f"{path} holds both {found[0].name} and {found[1].name} data: name the folder of one")
    own = {key: value for key, value in values.items() if key not in ArraySettings.model_fields}
    known = get_type_hints(found[0])["settings"].model_fields
    dataset = found[0](preset, **{key: value for key, value in shared.items() if key in known} | own)
    index = dataset.index(survey)
    if not index.entries:
        raise NoPairsError(survey, "no low-dose slice has a reference at its position")
    return dataset, index, survey
