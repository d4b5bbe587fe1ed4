"""Turns what a user calls their data (a bundled name, a path or a DataFrame) into a Table."""

from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from fedsim.core.arrays import Floats
from fedsim.core.checked import expanded
from fedsim.core.errors import InputError, listing
from fedsim.data.options import DEFAULT, ReadOptions
from fedsim.data.reading import LooseRows, read_rows, read_table, rows_of
from fedsim.data.simulated import SIMULATED
from fedsim.data.table import Table

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

_SAMPLES = Path(__file__).with_name("samples")


def _adult() -> pd.DataFrame:
    return pd.read_csv(_SAMPLES / "adult.csv.gz")


def _mnist() -> pd.DataFrame:
    rows = pd.read_csv(_SAMPLES / "mnist.csv.gz", header=None).to_numpy()
    return _pixel_table(rows[:, :-1], rows[:, -1])


def _digits() -> pd.DataFrame:
    from sklearn.datasets import load_digits

    return _pixel_table(*load_digits(return_X_y=True))


def _pixel_table(pixels: Floats, digits: Floats) -> pd.DataFrame:
    frame = pd.DataFrame(pixels, columns=[f"pixel{at:03}" for at in range(pixels.shape[1])])
    return frame.assign(digit=digits, parity=np.where(digits % 2, "odd", "even"))


BUNDLED = {"adult": _adult, "mnist": _mnist, "digits": _digits, **SIMULATED}


def load(source: Source, *required_columns: str, options: ReadOptions = DEFAULT) -> Table:
    """One of the `required_columns` should be a column; it tells the header from a title."""
    if isinstance(source, pd.DataFrame):
        return Table.of_frame(source, options=options)
    if isinstance(source, str) and source in BUNDLED:
        return Table.of_frame(BUNDLED[source](), source, options)
    if not isinstance(source, str | PathLike):
        raise InputError(f"The data must be a path or a DataFrame, not {type(source).__name__}.")
    path = expanded(source)
    if not path.suffix and not path.exists():
        raise InputError(f'No file "{source}". Give a path, or one of {listing(BUNDLED)}.')
    return read_table(path, required_columns, options)


def load_rows(
    source: Source, options: ReadOptions = DEFAULT, *, header: bool, spaces: bool = False
) -> LooseRows:
    """Cells as text. `header` says whether a DataFrame's column names are its first row."""
    if isinstance(source, str | PathLike):
        return read_rows(expanded(source), options, spaces=spaces)
    return rows_of(load(source), header=header)
