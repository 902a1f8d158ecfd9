"""The part of a mask that lies on one slice."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = tuple[NDArray[np.signedinteger[Any]], NDArray[np.signedinteger[Any]]]
"""The row and the column of each pixel, so that `image[pixels]` are their values. Work on them grows with the mask's
area, and not with the slice's."""

SliceMasks: TypeAlias = dict[str, Pixels]
"""By name."""

WHOLE = "whole"
"""The name of the whole slice, among regions."""
