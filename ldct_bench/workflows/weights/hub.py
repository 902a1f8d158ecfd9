"""`hub:NAME`: the weights that ldct-benchmark has published, in our own networks."""

import os
from pathlib import Path

from ldct_bench.core.citation import Citation
from ldct_bench.core.downloads import downloaded
from ldct_bench.core.errors import unknown
from ldct_bench.core.names import canonical
from ldct_bench.data.peer_split import ROLE_OF
from ldct_bench.registry.choices import choose
from ldct_bench.store.model_state import contents
from ldct_bench.store.weights import write_weights

PREFIX = "hub:"
ADDRESS = "https://downloads.eeulig.com/ldct-benchmark"
SHA256 = {
    "redcnn": "058ae58264a00116e5620ed88047e687c7e93c8b732bfd6d7796e76bae0c74f3",
    "qae": "ca6ce543b476d4c3673acd2f3d1284d47d98483c41a61cc912f5214c80921363",
    "cnn10": "ee96e494c8eda02e946464df29cf43c14163e63bc4b1df6d8907ee33a1a18c3e",
    "resnet": "4fe7137fe5abe7c381d746914528eaf23f061204580d8f027faf4d5eaaca6714",
    "wganvgg": "1ad87d16aefea99a9eeb474c33127971131cc21a07e129bf464c764cf9ca6003",
    "dugan": "c6faad8376994fe22eadc0a723f81705fda6f435f40ef0f999666e871216ac5e",
    "bilateral": "3e0722758e31c92fd11cc8bb9f5d2e93714a885bbe21183228fbe8946e79d5ff",
}
"""By the name of the file there, which is also that of our method. None of them ends in an activation."""
MEAN_STORED, SD_STORED = 481.45419786099086, 502.18507379395044
"""Its networks see (HU + 1024 − mean) / SD."""
SEEN_PATIENTS = [patient for patient, role in ROLE_OF.items() if role != "test"]
CITATION = Citation(
    "eulig2024benchmarking",
    "E. Eulig and B. Ommer and M. Kachelrieß",
    "Benchmarking deep learning-based low-dose CT image denoising algorithms",
    "Medical Physics 51(12):8776–8788",
    2024,
    "10.1002/mp.17379",
)
LICENCE_NOTE = "hub weights are ldct-benchmark's (Eulig et al., 2024). They have no licence statement of their own"


def names_a_model(source: str | Path) -> bool:
    return str(source).lower().startswith(PREFIX)


def name_in(source: str | Path) -> str:
    if (name := canonical(str(source)[len(PREFIX) :])) not in SHA256:
        raise unknown("hub model", str(source), [PREFIX + known for known in SHA256])
    return name


def weights_of(source: str | Path) -> Path:
    """Return a weights file in the cache, made anew from the checked checkpoint."""
    from ldct_bench.denoisers.stated_scale import StatedScale
    from ldct_bench.workflows.weights.importing import convert

    name = name_in(source)
    address = f"{os.environ.get('LDCT_BENCH_HUB_URL', ADDRESS).rstrip('/')}/{name}.pt"
    checkpoint = downloaded(address, SHA256[name], "hub")
    scale = StatedScale(mean_std=(MEAN_STORED - 1024, SD_STORED))
    choice = choose(name)
    no_activation = {setting: False} if (setting := getattr(choice.kind, "final_activation_setting", "")) else {}
    imported = convert(checkpoint, choice, scale.as_settings() | no_activation, "model_state_dict")
    provenance = (
        f"The weights of {{}} are ldct-benchmark's [@{CITATION.key}], trained on TCIA's chest, abdomen and head."
    )
    header = imported.header(SEEN_PATIENTS, "ldct-benchmark's weights", provenance)
    assert header.summary is not None
    header.summary.card.weights_citation = CITATION
    write_weights(weights := checkpoint.with_suffix(".safetensors"), *contents(imported.network, header))
    return weights
