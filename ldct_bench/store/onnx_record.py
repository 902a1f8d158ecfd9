"""What an exported ONNX file says of itself in its metadata, so that `import` brings the same model back."""

from ldct_bench.denoisers.onnx_model import InnerScale
from ldct_bench.store.records import Record
from ldct_bench.store.weights import FitSummary

METADATA_KEY = "ldct_bench"


class OnnxRecord(Record):
    """It marks a graph that takes and returns HU.

    Attributes:
        key: The method and its variant.
        dose: The one that the graph is fixed to, if the network depends on the dose.
        seen: As in the header of weights that are passed on.
    """

    key: str
    dose: float | None
    inner_scale: InnerScale
    seen: list[str]
    seen_is_complete: bool
    summary: FitSummary
