"""The one way from a stored slice to HU."""

import hashlib
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import is_disk_full
from ldct_bench.core.scan import PADDING_HU, Image
from ldct_bench.core.threads import in_threads
from ldct_bench.data.io import arrays, decoded
from ldct_bench.data.io.slices import ImageRef, Slice


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file into one line that names the file."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and is_disk_full(error):  # of the file that a stack is decoded into
            raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from error
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        fix = "Convert it or move it away" if type(error) is ValueError else "If it is truncated, copy it again"
        raise UsageError(f"cannot read {path}: {cause}. {fix}") from error


def array_hu(values: np.ndarray, ref: ImageRef) -> tuple[Image, np.ndarray]:
    """Return the HU of an array's slice, and which pixels are padding."""
    hu = (values.astype(np.float64) * ref.hu_scale[0] + ref.hu_scale[1]).astype(np.float32)
    if not np.isfinite(hu).all():
        raise UsageError(f"{ref.path} holds NaN or infinite values: replace them, with −1024 HU outside the scan")
    padding = hu <= -2000
    hu[padding] = PADDING_HU
    return hu, padding


def read_hu(ref: ImageRef, folder: Path = Path()) -> Image:
    """Read a slice as float32 HU, (rows, columns), with padding at −1024. A relative path starts at `folder`."""
    path = folder / ref.path
    with reading(path):
        if ref.format == "dicom":
            from ldct_bench.data.io import dicom  # each decoder is imported on use, so that a job starts sooner

            return dicom.read_hu(path, ref.frame)
        return array_hu(arrays.read_values(path, ref), ref)[0]


def decode_side_by_side(slices: Iterable[Slice]) -> None:
    """Decode the stacks that these slices lie in, each of which takes one core."""

    def decode(image: Slice) -> None:
        with suppress(UsageError), reading(image.path):  # a damaged file is refused later, if it is used
            stored = arrays.StoredSlice(image.path, image.ref)
            decoded.decode_ahead(stored.array, stored.axis)

    second_slices = [image for image in slices if image.ref.frame == 1 and image.ref.format != "dicom"]
    with warnings.catch_warnings():
        in_threads(decode, second_slices)


def copy_as_hu(
    write: Callable[[Path, Image], None],
    sources: Mapping[Path, ImageRef],
    folder: Path,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> None:
    """Read each source and write its HU to its path, in threads."""
    with warnings.catch_warnings():  # the readers silence warnings as they go, which threads would leave in force
        in_threads(lambda path: write(path, read_hu(sources[path], folder)), list(sources), progress)


def tells_a_subject(hu: Image) -> bool:
    """Tell whether a slice's pixels are one subject's alone. Anybody may have a slice of air and padding."""
    return bool(((hu > hu.min()) & (hu < hu.max())).any())


def pixel_hash(hu: Image) -> str:
    """Return a hash that is the same for the same HU, whatever file they came from."""
    return hashlib.sha256(np.ascontiguousarray(hu).data).hexdigest()[:16]
