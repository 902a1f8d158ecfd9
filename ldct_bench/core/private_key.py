"""The random key that stays on a user's machine. Without it, nobody can test a guess against a hash made with it."""

import hmac
import os
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_text


def private_folder() -> Path:
    """Return the folder of the key, and of the paths that exported weights leave out. It may not exist yet."""
    return Path(os.environ.get("LDCT_BENCH_PRIVATE") or user_data_path("ldct-bench") / "private").expanduser()


@dataclass(frozen=True)
class PrivateKey:
    secret: bytes = field(repr=False)

    def hash(self, text: str) -> str:
        return hmac.digest(self.secret, text.encode(errors="surrogatepass"), "sha256").hex()[:16]

    @property
    def name(self) -> str:
        """What a file calls the key, so that its reader can tell whether it is theirs."""
        return self.hash("the key's name")


def existing_key() -> PrivateKey | None:
    """Return the user's key, if they have one."""
    if not (path := private_folder() / "key").exists():
        return None
    if not re.fullmatch(rb"[0-9a-f]{64}", secret := path.read_bytes().strip()):
        raise UsageError(f"{path} is damaged: restore it, or delete it and export your weights again")
    return PrivateKey(secret)


def user_key() -> PrivateKey:
    """Return the user's key, which is made on first use."""
    if key := existing_key():
        return key
    folder = private_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / "key.lock"):
            if not (path := folder / "key").exists():
                write_text(path, secrets.token_hex(32))
                path.chmod(0o600)
    except OSError as error:
        raise UsageError(
            f"cannot keep your private key in {folder}: {error.strerror}. Set LDCT_BENCH_PRIVATE to another folder"
        ) from None
    return user_key()
