"""The contract for a source of paired scans."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_type_hints

from ldct_bench.core.errors import UsageError
from ldct_bench.core.settings import Settings, validated
from ldct_bench.data.index import Index

if TYPE_CHECKING:
    from ldct_bench.data.survey import Survey


class Dataset(ABC):
    """Turns the files under `--data` into an index of pairs. Pixels are read later, on demand.

    Annotate `settings` with a subclass of `Settings` to declare the keys of the `[dataset]` table.

    Attributes:
        presets: Settings per preset, laid over the defaults.
        precedence: Among data sets that recognise the same files, the highest takes them.
    """

    settings: Settings
    name: ClassVar[str] = ""
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    precedence: ClassVar[int] = 0

    def __init__(self, preset: str = "quick", **values: Any) -> None:
        model = get_type_hints(type(self))["settings"]
        self.settings = validated(model, self.presets.get(preset, {}) | values, f"data set {self.name}")

    @classmethod
    @abstractmethod
    def recognises(cls, survey: "Survey") -> bool:
        """Tell whether these files are this data set. Without `--data`, `survey.root` is None."""

    @abstractmethod
    def index(self, survey: "Survey") -> Index:
        """List the pairs, or raise `UsageError`."""

    def generate(
        self, index: Index, folder: Path, progress: Callable[[str, int, int], None], projections: bool
    ) -> Index:
        """Write the files that the index names relative to `folder`, for data that is made and not found.

        With `projections`, some method of the run would use them.
        """
        return index


class NoPairsError(UsageError):
    """There are scans, but no low dose beside a reference."""

    def __init__(self, survey: "Survey", detail: str) -> None:
        self.survey = survey
        super().__init__(
            f"{survey.root} holds {len(survey.slices)} slices and no pairs ({detail}): use low/ and full/ or a "
            "manifest, or use `simulate` on normal-dose scans and `denoise` or --apply-to on low-dose ones. "
            "For scans that never had a normal dose, there is `evaluate --no-reference`"
        )
