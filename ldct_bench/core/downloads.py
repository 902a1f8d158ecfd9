"""Files from the internet. Each is pinned by its SHA-256, downloaded once, and checked on every use."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from platformdirs import user_cache_path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import is_disk_full, replacing


def _has_hash(path: Path, sha256: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def checked(path: Path, sha256: str) -> Path:
    if not _has_hash(path, sha256):
        raise UsageError(f"{path} does not have the published SHA-256: delete it, and it is downloaded again")
    return path


def cache_folder() -> Path:
    return Path(os.environ.get("LDCT_BENCH_CACHE") or user_cache_path("ldct-bench"))


def downloaded(address: str, sha256: str, folder: str) -> Path:
    """Return the file's path in `folder` of the user's cache, and download it first if need be."""
    path = cache_folder() / folder / address.rpartition("/")[2]
    if path.exists():
        return checked(path, sha256)
    with replacing(path) as temporary, temporary.open("wb") as file:
        try:
            with urlopen(address, timeout=60) as response:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            if is_disk_full(error):
                raise
            raise UsageError(f"cannot download {address} ({error}): get it elsewhere, and put it at {path}") from None
        file.close()
        if not _has_hash(temporary, sha256):
            raise UsageError(f"{address} does not have the published SHA-256, and was not kept: try again later")
    return path


@dataclass(frozen=True)
class Pretrained:
    """The `model.safetensors` of a repository on huggingface.co, at one commit."""

    repository: str
    revision: str
    sha256: str

    def fetch(self, need: str, otherwise: str = "") -> Path:
        """Return the file's path in Hugging Face's cache, and download it first if need be.

        Args:
            need: How the error begins if it cannot be downloaded, such as "the loss needs timm/vgg16.tv_in1k".
            otherwise: What the user can do instead of going online, such as "run wgan-vgg:mse".
        """
        from huggingface_hub import hf_hub_download

        try:
            path = Path(hf_hub_download(self.repository, "model.safetensors", revision=self.revision))
        except Exception as error:
            advice = f"go online once, or {otherwise}" if otherwise else "go online once"
            raise UsageError(f"{need} from huggingface.co ({type(error).__name__}): {advice}") from error
        return checked(path.resolve(), self.sha256)


VGG16 = Pretrained(
    "timm/vgg16.tv_in1k",
    revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    sha256="57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
)
"""torchvision's ImageNet V1 weights."""
