"""A Parquet file as a DataFrame."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fedsim.core.errors import InputError
from fedsim.data.table import check_size

ENDINGS = (".parquet", ".pq")


def read_parquet(path: Path) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        check_size(path.name, file.metadata.num_rows, file.metadata.num_columns)
        stored = file.read()
    # Without a type that can hold a null, whole numbers would become floats and lose digits.
    frame: pd.DataFrame = stored.to_pandas(types_mapper=_nullable)
    whole = {
        name: kind.numpy_dtype
        for name, kind in frame.dtypes.items()
        if kind.kind in "iu" and hasattr(kind, "numpy_dtype") and frame[name].notna().all(axis=None)
    }
    return frame.astype(whole) if whole else frame


def _nullable(kind: pa.DataType) -> object:
    if not pa.types.is_integer(kind):
        return None
    sign = "Int" if pa.types.is_signed_integer(kind) else "UInt"
    return pd.api.types.pandas_dtype(f"{sign}{kind.bit_width}")


def refuse_data_set(folder: Path, *, any_parts: bool = False) -> None:
    """Spark and Arrow store one table as a folder. With `any_parts`, any Parquet file marks it."""
    marks = ("_SUCCESS", "part-*.parquet", "*=*/*.parquet", *(["*.parquet"] if any_parts else []))
    if folder.suffix.lower() in ENDINGS or any(any(folder.glob(mark)) for mark in marks):
        raise InputError(
            f"{folder} is a folder of Parquet files, not one file. If they are the parts of one "
            "table, join them: pandas.read_parquet(FOLDER).to_parquet(FILE)."
        )
