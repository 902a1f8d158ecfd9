"""readers.json: what the codes on a readers' page stand for, and what readers were asked."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from ldct_bench.core.settings import Settings
from ldct_bench.store.records import Record

REFERENCE = "(reference)"
Design = Literal["ratings", "choices"]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Criterion(Settings):
    """`grades` are the words for 1, 2 and so on, from the worst to the best. A forced choice has no use for them."""

    title: Words
    question: str = ""
    grades: tuple[Words, ...] = Field(
        default=("unacceptable", "poor", "acceptable", "good", "excellent"), min_length=2, max_length=9
    )


CRITERIA = {
    "noise": Criterion(title="Noise suppression", question="How free is the image of noise that hinders reading?"),
    "artefacts": Criterion(
        title="Artefact suppression", question="How free is it of streaks, blotches and unnatural texture?"
    ),
    "detail": Criterion(title="Detail", question="How well are edges, small vessels and faint structures shown?"),
    "overall": Criterion(title="Overall quality", question="How fit is the image for a diagnosis?"),
}
CHOICE_CRITERIA = {"overall": Criterion(title="Overall quality", question="Which image is more fit for a diagnosis?")}


class BlindedImage(Record):
    """One thing to rate.

    Attributes:
        case: `test NUMBER` or `applied NUMBER`.
        other: In a forced choice, the method of the second image. A rating of 1 chooses `method`, and 2 this.
        pixels: A hash of what was shown.
        source: In place of that, before format 3: a hash of the job that made the image.
        repeat_of: The code under which it is shown first.
        decoy_for: The code of a newly added image, among whose like this second showing was mixed to hide their method.
    """

    case: str
    method: str
    other: str = ""
    pixels: str = ""
    source: str = ""
    repeat_of: str = ""
    decoy_for: str = ""

    @property
    def methods(self) -> tuple[str, ...]:
        return (self.method, self.other) if self.other else (self.method,)


class Page(Record):
    """What a page showed, and the settings that the next page of its design keeps.

    Attributes:
        title: None if it was not recorded, as are `instructions`.
        dataset: None for the first.
        is_index: Whether its file is index.html. If not, the file is named after its design.
    """

    codes: list[str]
    criteria: list[str]
    title: str | None = None
    instructions: str | None = None
    repeats: float | None = None
    dataset: str | None = None
    is_index: bool = True


class ReaderKey(Record):
    """It only ever grows, so that a rating from any earlier page can still be read.

    Attributes:
        study: A random name, under which browsers keep the ratings of all its pages.
        latest: The last page of `ratings`, and that of `choices`.
    """

    images: dict[str, BlindedImage] = {}
    study: str = ""
    latest: dict[str, Page] = {}
    criteria: dict[str, Criterion] = CRITERIA
    choice_criteria: dict[str, Criterion] = {}

    def last_page(self, design: Design) -> Page | None:
        """Return the last page of a design. Where none is recorded, all images of that design count as one page."""
        codes = [code for code, image in self.images.items() if bool(image.other) == (design == "choices")]
        return self.latest.get(design) or (Page(codes=codes, criteria=list(self.criteria)) if codes else None)

    def cases_of(self, page: Page | None) -> list[str]:
        return list(dict.fromkeys(self.images[code].case for code in page.codes)) if page else []

    def criteria_of(self, image: BlindedImage) -> dict[str, Criterion]:
        return self.choice_criteria if image.other else self.criteria
