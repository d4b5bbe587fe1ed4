"""The cells of an xlsx file, as its user sees them."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.xml.constants import SHEET_MAIN_NS

from fedsim.errors import InputError

_ROW, _FORMULA, _VALUE, _MERGED = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "f", "v", "mergeCell")
)


@contextmanager
def workbook_at(path: Path) -> Iterator[openpyxl.Workbook]:
    with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles that we skip.
        try:
            workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
        except KeyError:
            raise InputError(f"{path.name} is not an Excel workbook. Save it again.") from None
        with closing(workbook):
            yield workbook


def stored_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """By number. A merged range has its value only in its first cell."""
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table.
    for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
        yield number, ["" if cell is None else str(cell) for cell in row]


def seen_rows(sheet: Any, name: str) -> Iterator[tuple[int, list[str]]]:
    """A value that is merged over several rows stands in each of them that is not empty."""
    starting = _merged_ranges(sheet, name)
    carried: dict[int, tuple[int, str]] = {}
    for number, cells in stored_rows(sheet):
        if any(cells):
            for column, (last, value) in carried.items():
                if number <= last:
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = value
        for column, last in starting.get(number, []):
            if column < len(cells):
                carried[column] = last, cells[column]
        yield number, cells


def _merged_ranges(sheet: Any, name: str) -> dict[int, list[tuple[int, int]]]:
    """By first row: the first column's index, and the last row. Refuses formulas without values.

    When it streams a sheet, openpyxl tells of neither.
    """
    found = defaultdict(list)
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag == _MERGED:
                column, first, _, last = range_boundaries(element.attrib["ref"])
                if column and first and last:
                    found[first].append((column - 1, last))
            elif element.tag == _ROW:
                for cell in element.iterfind(f"*/{_FORMULA}/.."):
                    if not cell.findtext(_VALUE) and cell.get("t") != "str":
                        raise InputError(
                            f"The formula in cell {cell.get('r')} of {name} has never been "
                            "calculated. Open the file in a spreadsheet program and save it."
                        )
                element.clear()
    return found
