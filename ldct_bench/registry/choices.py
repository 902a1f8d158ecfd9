"""A method and its variant, as a user names them."""

from dataclasses import dataclass

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import canonical
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.store.records import method_key


@dataclass(frozen=True)
class Choice:
    """A method, and one of its variants or none."""

    kind: type[Denoiser]
    variant: str = ""

    @property
    def key(self) -> str:
        return method_key(self.kind.name, self.variant)


def choose(name: str) -> Choice:
    """Read `redcnn` or `RED-CNN:tied`."""
    method, _, variant = name.partition(":")
    kind = registry.method(method)
    if kind in registry.imported_only().values():
        raise UsageError(
            f"an {kind.title} model cannot be trained, tuned or chosen by name: `ldct-bench import` makes a weights "
            "file of it, for `evaluate FILE` and `denoise --weights FILE`"
        )
    variants = {canonical(known): known for known in kind.variants}
    if variant and canonical(variant) not in variants:
        raise unknown(f"variant of {kind.name}", variant, kind.variants)
    return Choice(kind, variants.get(canonical(variant), ""))
