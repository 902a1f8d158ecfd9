"""Arrays that a Python caller hands over, read as a .npy file of them would be."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ldct_bench.core.errors import UsageError
from ldct_bench.core.scan import PADDING_HU, Image, Scan
from ldct_bench.data.io import arrays, hounsfield
from ldct_bench.data.io.images import array_hu
from ldct_bench.data.io.slices import ImageRef
from ldct_bench.data.survey import ArraySettings


@dataclass(frozen=True)
class ArrayStack:
    """An array as slices of HU.

    Attributes:
        unmasked_hu: float64, (slices, rows, columns), with the padding that the array has.
        is_padding: Which of those pixels lie outside the scan.
        shape: The array's own.
    """

    unmasked_hu: Image
    is_padding: np.ndarray
    shape: tuple[int, ...]
    slice_axis: int

    @property
    def hu(self) -> Image:
        """The slices as methods and metrics take them, with their padding at −1024 HU."""
        return np.where(self.is_padding, PADDING_HU, self.unmasked_hu)

    def like_the_array(self, stack_hu: Image) -> Image:
        """Give other slices the array's shape and its padding, in float32 HU."""
        padded_hu = np.where(self.is_padding, self.unmasked_hu, stack_hu).astype(np.float32)
        return np.moveaxis(padded_hu, 0, self.slice_axis).reshape(self.shape)


def read_stack(array: ArrayLike | Scan, name: str, settings: ArraySettings) -> ArrayStack:
    """Check an array's shape and scale, and convert it to HU. `name` is what messages call it.

    Raises:
        UsageError: It is no slice or stack, its slices seem to lie last, or it cannot be HU.
    """
    ref = ImageRef(name, "npy")
    try:
        values = array.hu if isinstance(array, Scan) else np.asarray(array)
        slice_axis = 0 if isinstance(array, Scan) else settings.slice_axis
        slices = arrays.cut(ref, values.shape, slice_axis) if values.size else []
    except UsageError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:  # torch raises the last two, and says how to mend them
        raise UsageError(f"cannot read {name}: {error}") from None
    if not slices or values.dtype.kind not in "biuf":
        raise UsageError(f"cannot read {name}: give a slice or a stack of real numbers")
    stack = arrays.as_stack(values, slices[0].ref.slice_axis)
    scale = hounsfield.scale_to_hu(stack[hounsfield.judged_slices(len(stack))].ravel(), settings.hu_scale, name)
    _, is_padding = array_hu(stack, replace(ref, hu_scale=scale))
    unmasked_hu = stack.astype(np.float64) * scale[0] + scale[1]
    return ArrayStack(unmasked_hu, is_padding, values.shape, slices[0].ref.slice_axis)
