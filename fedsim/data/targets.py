"""What a model predicts in each kind of task, and the strata that stand for it as labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError
from fedsim.data.encoding import is_squashed
from fedsim.data.folders import natural_order
from fedsim.data.labels import read_labels
from fedsim.data.table import Categories, Table, category_key

METRICS = {"classification": "accuracy", "multilabel": "accuracy per label", "regression": "R²"}

_BINS = 10
_MOST_BINNED_COLUMNS = 4
_FLAGS = {"0": 0, "-1": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


@dataclass(frozen=True)
class Targets:
    strata: Categories
    """Rows with like targets share a code. The names are those of the model's outputs."""
    values: NDArray[Any]
    """The classes, or an array of shape (rows, columns) with NaN where a value is missing."""


def read_targets(table: Table, columns: list[str], task: str, *, sort_classes: bool) -> Targets:
    if task == "classification":
        classes = read_labels(table, columns)
        if sort_classes and len(columns) == 1:
            order = in_order(classes.names)
            codes = np.append(np.argsort(order), -1)[classes.codes]
            classes = Categories(codes, [classes.names[code] for code in order])
        return Targets(classes, classes.codes)
    read = _flags if task == "multilabel" else _numbers
    values = np.column_stack([read(table, column) for column in columns])
    complete, codes = ~np.isnan(values).any(axis=1), np.full(len(table), -1)
    if complete.any():
        keys = values[complete] if task == "multilabel" else _quantile_bins(values[complete])
        codes[complete] = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return Targets(Categories(codes, columns), values)


def for_the_loss(values: NDArray[Any], task: str, fit_rows: Ints) -> NDArray[Any]:
    """Regression targets are standardised by the `fit_rows`, so one --lr suits any unit."""
    if task == "classification":
        return values
    if task == "regression":
        # Squares of huge values would overflow.
        values = values / np.abs(values[fit_rows]).max(axis=0).clip(np.finfo(float).tiny)
        spread = values[fit_rows].std(axis=0)
        values = (values - values[fit_rows].mean(axis=0)) / np.where(spread > 0, spread, 1)
    return np.asarray(np.nan_to_num(values), np.float32)


def squashed_columns(targets: Targets, task: str, fit_rows: Ints) -> list[str]:
    """The columns of a regression's label that their extreme values leave all but constant."""
    if task != "regression":
        return []
    fitted = targets.values[fit_rows]
    scaled = fitted / np.abs(fitted).max(axis=0).clip(np.finfo(float).tiny)
    columns = zip(targets.strata.names, scaled.T, strict=True)
    return [name for name, values in columns if is_squashed(values, values.std() or 1)]


def baseline(targets: NDArray[Any], task: str) -> float:
    """The utility of the best constant guess."""
    if task == "regression":
        return 0.0
    if task == "multilabel":
        shares = targets.mean(axis=0, dtype=float)
        return float(np.maximum(shares, 1 - shares).mean())
    return float(np.bincount(targets).max() / len(targets))


def in_order(names: list[str]) -> list[int]:
    """The places of the names once sorted: by value if all are numbers, or else by name."""
    numbers = pd.to_numeric(pd.Series(names), errors="coerce")
    if numbers.notna().all():
        return list(map(int, np.argsort(numbers.to_numpy(), kind="stable")))
    return sorted(range(len(names)), key=lambda at: natural_order(names[at]))


def _quantile_bins(values: Floats) -> Ints:
    """Equal values share a bin. Several columns get fewer bins each, so that twins can be found."""
    binned = pd.DataFrame(values[:, :_MOST_BINNED_COLUMNS])
    bins = max(2, round(_BINS ** (1 / binned.shape[1])))
    return np.asarray((binned.rank().to_numpy() - 0.5) * bins // len(values), int)


def _flags(table: Table, column: str) -> Floats:
    found = table.categories(column)
    for code, name in enumerate(found.names):
        if category_key(name) not in _FLAGS:
            place = table.place(column, int(np.argmax(found.codes == code)))
            raise InputError(
                f'--task multilabel needs 0 or 1 in each --label column, but "{name}" is in '
                f"{place}. Give each label a column of its own, or drop --task."
            )
    return np.array([*(_FLAGS[category_key(name)] for name in found.names), np.nan])[found.codes]


def _numbers(table: Table, column: str) -> Floats:
    if (numbers := table.numbers(column)) is None:
        raise InputError(
            f'--task regression needs numbers in "{column}"{table.first_non_number(column)}. '
            "Choose another --label, or drop --task."
        )
    if (infinite := np.isinf(numbers)).any():
        place = table.place(column, int(infinite.argmax()))
        raise InputError(f"The value in {place} is infinite. Correct or empty that cell.")
    return numbers
