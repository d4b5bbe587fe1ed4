"""NumPy's .npz as a table. It is never unpickled."""

from pathlib import Path

import numpy as np
import pandas as pd

from fedsim.core.errors import InputError
from fedsim.data.table import check_size


def read_npz(path: Path) -> pd.DataFrame:
    """A vector is a column, a matrix x is x0, x1, …, and square grey pictures are pixel0, …"""
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored.files}
    except ValueError as error:
        raise InputError(f"Cannot read {path.name}: {error}. Save plain arrays in it.") from None
    arrays = {name: array for name, array in arrays.items() if array.ndim > 0}
    if len({len(array) for array in arrays.values()}) != 1:
        raise InputError(
            f"The arrays of {path.name} should each have a row per record. Save it so."
        )
    parts = []
    for name, array in arrays.items():
        if array.ndim > 3 or (array.ndim == 3 and array.shape[1] != array.shape[2]):
            raise InputError(f'"{name}" in {path.name} is not square grey pictures. Use --images.')
        width = int(np.prod(array.shape[1:]))
        check_size(path.name, len(array), width)
        stem = "pixel" if array.ndim == 3 else name
        names = [name] if array.ndim == 1 else [f"{stem}{at}" for at in range(width)]
        native = array.astype(array.dtype.newbyteorder("="), copy=False)  # pandas takes no other.
        parts.append(pd.DataFrame(native.reshape(len(array), width), columns=names))
    return pd.concat(parts, axis=1)
