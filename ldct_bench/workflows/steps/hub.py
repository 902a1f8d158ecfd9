"""`hub:NAME`: the weights that ldct-benchmark has published, in our own networks."""

import hashlib
import os
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from platformdirs import user_cache_path

from ldct_bench.core.citation import Citation
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.files import is_disk_full, replacing
from ldct_bench.core.names import canonical
from ldct_bench.registry.choices import choose
from ldct_bench.store.weights import write_weights

PREFIX = "hub:"
ADDRESS = "https://downloads.eeulig.com/ldct-benchmark"
SHA256 = {
    "redcnn": "058ae58264a00116e5620ed88047e687c7e93c8b732bfd6d7796e76bae0c74f3",
    "qae": "ca6ce543b476d4c3673acd2f3d1284d47d98483c41a61cc912f5214c80921363",
}
"""By the name of the file there, which is also that of our method."""
MEAN_STORED, SD_STORED = 481.45419786099086, 502.18507379395044
"""Its networks see (HU + 1024 − mean) / SD."""
SEEN_PATIENTS = """
    C002 C004 C012 C016 C021 C027 C030 C050 C052 C067 C077 C081 C095 C099 C107 C111 C120 C124 C128 C130 C158 C160
    C162 C166 C179 C190 C193 C202 C203 C218 C219 C224 C227 C232 C234 C241 C246 C252 C257 C258 C261 C267 C268 C295
    C296 L004 L014 L019 L033 L049 L056 L057 L058 L064 L071 L072 L075 L077 L081 L110 L114 L116 L123 L125 L131 L134
    L145 L148 L150 L160 L170 L175 L178 L179 L186 L187 L193 L203 L209 L210 L212 L219 L229 L232 L237 L248 L266 L273
    L277 L299 N005 N012 N024 N030 N047 N051 N053 N056 N072 N076 N079 N082 N085 N100 N105 N113 N127 N132 N139 N140
    N141 N156 N160 N169 N175 N177 N180 N181 N187 N188 N190 N198 N202 N204 N209 N216 N236 N252 N264 N265 N270 N279
    N293 N298 N300
"""
"""Its training and validation patients, in TCIA's LDCT-and-Projection-data."""
CITATION = Citation(
    "eulig2024benchmarking",
    "E. Eulig and B. Ommer and M. Kachelrieß",
    "Benchmarking deep learning-based low-dose CT image denoising algorithms",
    "Medical Physics 51(12):8776–8788",
    2024,
    "10.1002/mp.17379",
)
LICENCE_NOTE = (
    "hub weights are ldct-benchmark's (Eulig et al., 2024). They have no licence statement of their own, and their "
    "training data needs TCIA's restricted licence"
)


def names_a_model(given: str | Path) -> bool:
    return str(given).lower().startswith(PREFIX)


def name_in(given: str | Path) -> str:
    if (name := canonical(str(given)[len(PREFIX) :])) not in SHA256:
        raise unknown("hub model", str(given), [PREFIX + known for known in SHA256])
    return name


def _has_hash(path: Path, sha256: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _checkpoint(name: str) -> Path:
    """Downloaded once, and checked on every load."""
    path = Path(os.environ.get("LDCT_BENCH_CACHE") or user_cache_path("ldct-bench"), "hub", f"{name}.pt")
    address = f"{os.environ.get('LDCT_BENCH_HUB_URL', ADDRESS).rstrip('/')}/{name}.pt"
    if path.exists():
        if not _has_hash(path, SHA256[name]):
            raise UsageError(f"{path} does not have the published SHA-256: delete it, and it is downloaded again")
        return path
    with replacing(path) as temporary, temporary.open("wb") as file:
        try:
            with urlopen(address, timeout=60) as response:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            if is_disk_full(error):
                raise
            raise UsageError(f"cannot download {address} ({error}): get it elsewhere, and put it at {path}") from None
        file.close()
        if not _has_hash(temporary, SHA256[name]):
            raise UsageError(f"{address} does not have the published SHA-256, and was not kept: try again later")
    return path


def weights_of(given: str | Path) -> Path:
    """A weights file in the cache, made anew from the checked checkpoint."""
    from ldct_bench.workflows.steps.importing import convert

    name = name_in(given)
    checkpoint = _checkpoint(name)
    scaling = {"offset_hu": MEAN_STORED - 1024, "scale_hu": SD_STORED, "by_dose": False}
    imported = convert(checkpoint, choose(name), {"scaling": scaling, "final_relu": False}, "model_state_dict")
    provenance = (
        f"The weights of {{}} are ldct-benchmark's [@{CITATION.key}], trained on TCIA's chest, abdomen and head."
    )
    header = imported.header(SEEN_PATIENTS.split(), "ldct-benchmark's weights", provenance)
    assert header.summary is not None
    header.summary.card.weights_citation = CITATION
    write_weights(weights := checkpoint.with_suffix(".safetensors"), imported.network.state(), header)
    return weights
