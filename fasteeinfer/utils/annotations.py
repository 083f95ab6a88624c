"""Names for the types that recur."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Int32s = NDArray[np.int32]
Integers = NDArray[np.integer]
Mask = NDArray[np.bool_]
Array = NDArray[Any]
Bytes = NDArray[np.uint8]
Int64s = NDArray[np.int64]
Strings = tuple[str, ...]
Ints = tuple[int, ...]
AnyDict = dict[str, Any]
AnyMapping = Mapping[str, Any]
