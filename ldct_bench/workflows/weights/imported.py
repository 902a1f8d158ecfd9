"""A model that was trained by another program, once it has been read."""

from collections.abc import Sequence
from dataclasses import dataclass

from ldct_bench import registry
from ldct_bench.data.identity import stated_hashes
from ldct_bench.denoisers.departures import scale_in_words
from ldct_bench.denoisers.predictor import Predictor
from ldct_bench.store.cards import title_of
from ldct_bench.store.records import MethodCard
from ldct_bench.store.weights import FitSummary, WeightsRecord


@dataclass(frozen=True)
class Imported:
    """The network with its weights, and what there is to say about how it was read.

    Attributes:
        choices: For the user, a line each: what was inferred or assumed.
        departures: For reports.
    """

    network: Predictor
    variant: str = ""
    choices: Sequence[str] = ()
    departures: Sequence[str] = ()

    def header(self, trained_on: Sequence[str], label: str, provenance: str) -> WeightsRecord:
        network = self.network
        card = MethodCard(
            title=title_of(type(network), self.variant, "all"),
            citation=network.citation,
            reconstructed=network.reconstructed,
            labels=[label, *network.common_labels()],
            departures=[*self.departures, scale_in_words(network.settings.scaling), *network.common_departures()],
            provenance=provenance,
        )
        return WeightsRecord(
            method=network.name,
            variant=self.variant,
            seed=0,
            settings=network.settings.model_dump(mode="json"),
            is_built_in=registry.is_built_in(type(network)),
            seen=stated_hashes(trained_on),
            seen_is_complete=bool(trained_on),
            summary=FitSummary(card=card, fitted_on=["train"]),
        )
