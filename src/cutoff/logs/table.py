"""The table of text columns that every file format is parsed to, and the number parsing for its cells."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cutoff.curve import FloatArray
from cutoff.logs import headers
from cutoff.logs.errors import LogError
from cutoff.logs.logged import Writer

type Rows = NDArray[np.intp]
type Mask = NDArray[np.bool_]

# A column is stored as one string joined by this character, which takes a tenth of the memory of a list.
CELL_SEPARATOR = "\0"
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "\\n"}
_GROUPED_NUMBER = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([^{mark}\d]\d*)?") for mark in ",."}
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
# MLflow writes -0.3 as '-0.3, so that spreadsheets do not evaluate it as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(?=[-+=@])")
# Numbers in which the mark cannot be a thousands separator.
_DECIMAL_NUMBER = {
    mark: re.compile(rf"(?:^|\0) *-?(?:(?:0|\d{{4,}})[{mark}]\d+|[\d{other}]+[{mark}](?:\d\d?|\d{{4,}}))(?= *(?:\0|$))")
    for mark, other in (",.", ".,")
}


@dataclass
class Table:
    """`positions` locates each row in `source`, in `position_unit`s. `epoch_numbering` is None if it is unknown."""

    source: str
    names: list[str]
    columns: list[str]
    positions: Sequence[int]
    position_unit: str = "line"
    delimiter: str = ","
    epoch_numbering: Literal["zero_based", "completed"] | None = None
    params: dict[str, Any] = field(default_factory=dict)
    max_epochs: float | None = None
    writer: Writer | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def build_error(self, row: int | np.intp, cause: str) -> LogError:
        return LogError(f"{self.source}, {self.position_unit} {self.positions[int(row)]}: {cause}")

    def require_columns(self, name: str, names: list[str]) -> list[int]:
        """Return the indices of the matches of `name` in `names`, and raise if there are none."""
        if columns := headers.match_columns(names, name):
            return columns
        raise LogError(f"{self.source} has no column {name!r}: it has {self.names}.")

    def get_cells(self, column: int) -> list[str]:
        return self.columns[column].split(CELL_SEPARATOR) if len(self) else []

    def parse_column(self, column: int, rows: Rows | None = None) -> tuple[FloatArray, Mask]:
        """Return a column's numbers, and the mask of cells that have one. Cells outside `rows` count as empty."""
        cells = self.get_cells(column)
        if rows is not None:
            selected = set(rows.tolist())
            cells = [cell if row in selected else "" for row, cell in enumerate(cells)]
        # Fast path. It does not apply to a table with decimal commas, where 1.000 is one thousand.
        if self.delimiter == "," or self._decimal_mark != ",":
            with suppress(ValueError):
                values = np.array([float(cell) if cell else np.nan for cell in cells])
                return values, np.fromiter(map(bool, cells), bool, len(cells))
        parsed = [self._parse_cell(cell, row, column) for row, cell in enumerate(cells)]
        return np.array(parsed, float), np.array([number is not None for number in parsed], bool)

    def parse_param_cell(self, cell: str) -> Any:
        """Parse a hyperparameter, which may have a decimal comma or a formula escape."""
        cell = _FORMULA_ESCAPE.sub("", cell)
        has_decimal_comma = self.delimiter != "," and _DECIMAL_NUMBER[","].match(cell)
        return parse_param_value(cell.replace(",", ".") if has_decimal_comma else cell)

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The decimal separator, if the table's numbers determine exactly one."""
        marks = [
            mark
            for mark, pattern in _DECIMAL_NUMBER.items()
            if any(mark in column and pattern.search(column, 0, 2**16) for column in self.columns)
        ]
        return marks[0] if len(marks) == 1 else None

    def _parse_cell(self, cell: str, row: int, column: int) -> float | None:
        text = _FORMULA_ESCAPE.sub("", cell.strip()).replace("\N{MINUS SIGN}", "-")
        if text.casefold() in _MISSING_VALUES:
            return None
        scale = 100 if text.endswith("%") else 1
        text = _GROUPING_SPACE.sub("", text.removesuffix("%").strip())
        if "," in text and _GROUPED_NUMBER[","].fullmatch(text):
            if self._decimal_mark is None and "." not in text and text.count(",") == 1:
                cause = f"{cell!r} may have a decimal comma or a thousands separator: use a decimal point."
                raise self.build_error(row, cause)
            text = text.replace(",", "." if self._decimal_mark == "," and "." not in text else "")
        elif "," in text or self._decimal_mark == ",":
            text = (text.replace(".", "") if _GROUPED_NUMBER["."].fullmatch(text) else text).replace(",", ".")
        try:
            return float(text) / scale
        except ValueError:
            problem = "a vector: monitor a scalar" if "[" in text else "not a number: correct it or delete the row"
            raise self.build_error(row, f"{cell[:40]!r} in column {self.names[column]!r} is {problem}.") from None


def parse_param_value(text: str) -> Any:
    """Convert `text` to an `int`, a `float` or a `bool` if possible. Otherwise return it stripped."""
    text = text.strip()
    if "_" not in text:  # `int` would accept the date 2024_01_31.
        for number_type in (int, float):
            with suppress(ValueError):
                return number_type(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def build_table(source: str, records: Sequence[dict[str, Any]], positions: Sequence[int], position_unit: str) -> Table:
    """Return a table with one column per key of `records`. None becomes an empty cell."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    if len(keys) * len(records) > 50 * sum(map(len, records)) + 2**20:
        raise LogError(f"{source}: its entries have {len(keys)} distinct keys, too many for a log.")
    columns = [CELL_SEPARATOR.join(_format_cell(record.get(key)) for record in records) for key in keys]
    return Table(source, [key.strip() for key in keys], columns, positions, position_unit)


def _format_cell(value: object) -> str:
    return "" if value is None else str(value).replace(CELL_SEPARATOR, " ")
