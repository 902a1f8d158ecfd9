"""From `--data` to the data set that recognises it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ldct_bench.contract import registry
from ldct_bench.contract.dataset import Dataset
from ldct_bench.contract.scopes import scope_of
from ldct_bench.contract.settings import validated
from ldct_bench.data.index import Index
from ldct_bench.data.survey import ArraySettings, Survey, survey_path
from ldct_bench.errors import UsageError


class NoPairsError(UsageError):
    """There are scans, but no low dose beside a reference."""

    def __init__(self, survey: Survey, detail: str) -> None:
        self.survey = survey
        super().__init__(
            f"{survey.root} holds {len(survey.slices)} slices and no pairs ({detail}): use low/ and full/ or a "
            "manifest, or use `simulate` on normal-dose scans and `denoise` or --apply-to on low-dose ones"
        )


def array_settings(values: Mapping[str, Any]) -> ArraySettings:
    given = {key: value for key, value in values.items() if key in ArraySettings.model_fields}
    return validated(ArraySettings, given, "data")


def _recognises(kind: type[Dataset], survey: Survey) -> bool:
    with scope_of(kind):
        return kind.recognises(survey)


def open_dataset(path: Path | None, preset: str, values: Mapping[str, Any]) -> tuple[Dataset, Index, Survey]:
    """Recognise and index the data. `values` is the `[dataset]` table."""
    survey = survey_path(path, array_settings(values)) if path else Survey()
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
    dataset = found[0](preset, **own)
    index = dataset.index(survey)
    if not index.entries:
        raise NoPairsError(survey, "no low-dose slice has a reference at its position")
    return dataset, index, survey
