"""A Parquet file as a DataFrame."""

from pathlib import Path

import numpy as np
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
    # Whole numbers with a null would otherwise become floats, and lose digits.
    frame: pd.DataFrame = stored.to_pandas(integer_object_nulls=True)
    for name, kind in zip(stored.column_names, stored.schema.types, strict=True):
        if pa.types.is_integer(kind) and name in frame and frame.dtypes.get(name) == np.object_:
            frame[name] = frame[name].astype("UInt64" if kind == pa.uint64() else "Int64")
    return frame


def refuse_data_set(folder: Path, *, any_parts: bool = False) -> None:
    """Spark and Arrow store one table as a folder. With `any_parts`, any Parquet file marks it."""
    marks = ("_SUCCESS", "part-*.parquet", "*=*/*.parquet", *(["*.parquet"] if any_parts else []))
    if folder.suffix.lower() in ENDINGS or any(any(folder.glob(mark)) for mark in marks):
        raise InputError(
            f"{folder} is a folder of Parquet files, not one file. If they are the parts of one "
            "table, join them: pandas.read_parquet(FOLDER).to_parquet(FILE)."
        )
