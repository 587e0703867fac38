"""The parser for CSV and other delimited text. It detects the header and the delimiter, and validates each row."""

import csv
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import batched, chain, islice

from cutoff.errors import warn_user
from cutoff.logs import headers
from cutoff.logs.errors import LogError, NotALogError
from cutoff.logs.options import ReadOptions
from cutoff.logs.table import CELL_SEPARATOR, Table

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_CELLS_PER_BATCH = 2**14


@dataclass(order=True)
class _Header:
    """A header candidate. Candidates are ranked by the first four fields, in order."""

    has_counter: bool
    has_metric: bool
    has_run: bool
    width: int
    names: list[str] = field(compare=False)
    line_number: int = field(compare=False)
    delimiter: str = field(compare=False)


def read_delimited(source: str, lines: Iterator[str], options: ReadOptions) -> Table:
    first_lines = list(islice(lines, _HEADER_SEARCH_LINES))
    header = _find_header(first_lines, options)
    if not header.names or (options.is_discovered and not header.has_counter and not header.has_metric):
        raise NotALogError(f"{source}: found no header with an epoch, a step or the metric.")
    line_numbers = array("q")
    rows = _read_rows(source, header, chain(first_lines[header.line_number :], lines), line_numbers)
    column_parts: list[list[str]] = [[] for _ in header.names]
    for batch in batched(rows, max(16, _CELLS_PER_BATCH // header.width), strict=False):
        for parts, cells in zip(column_parts, zip(*batch, strict=True), strict=True):
            parts.append(CELL_SEPARATOR.join(cells))
    columns = [CELL_SEPARATOR.join(parts) for parts in column_parts]
    if line_numbers and any(column.count(CELL_SEPARATOR) != len(line_numbers) - 1 for column in columns):
        raise LogError(f"{source} contains NUL bytes, so it is corrupt or not UTF-8: save it as UTF-8.")
    return Table(source, header.names, columns, line_numbers, delimiter=header.delimiter)


def _find_header(lines: list[str], options: ReadOptions) -> _Header:
    """Return the best candidate, which has no `names` if no line can be parsed."""
    best = _parse_header("", 0, ",", options)
    for line_number, line in enumerate(lines, 1):
        for delimiter in [character for character in _DELIMITERS if character in line] or ",":
            best = max(best, _parse_header(line, line_number, delimiter, options))
        if best.has_counter and best.has_metric:
            break
    return best


def _parse_header(line: str, line_number: int, delimiter: str, options: ReadOptions) -> _Header:
    try:
        names = _strip_cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
    except csv.Error:
        names = []
    # Only trailing empty names are removed. An empty first name is a DataFrame index, which the data rows have too.
    while names and not names[-1]:
        names.pop()
    keys = set(map(headers.normalize_name, names))
    has_counter = headers.has_counter_column(names) or headers.normalize_name(options.epoch_column or "epoch") in keys
    return _Header(
        has_counter=has_counter and len(names) > 1,
        has_metric=not keys.isdisjoint([headers.normalize_name(options.monitor or "value"), *headers.VALUE]),
        has_run=not keys.isdisjoint(headers.RUN),
        width=len(names),
        names=names,
        line_number=line_number,
        delimiter=delimiter,
    )


def _strip_cells(row: list[str]) -> list[str]:
    return [cell.strip().strip("\ufeff") for cell in row]


def _read_rows(source: str, header: _Header, lines: Iterator[str], line_numbers: array[int]) -> Iterator[list[str]]:
    """Yield the data rows at the header's width, and append the first line number of each to `line_numbers`."""
    last_line = ""
    reader = csv.reader((last_line := line for line in lines), delimiter=header.delimiter, skipinitialspace=True)
    width = header.width
    last_name = header.names[-1]
    end = header.line_number
    try:
        for row in reader:
            start = end + 1
            end = header.line_number + reader.line_num
            is_regular = len(row) == width and row[-1] and last_name not in row[-1] and row[0][:1] != "#"
            if not is_regular:
                may_be_truncated = bool(line_numbers) and not last_line.endswith(("\n", "\r"))
                if not _is_data_row(source, start, row, header, may_be_truncated):
                    continue
                del row[width:]
            if end > start and any(_contains_row(cell, header) for cell in row):
                raise LogError(f"{source}, line {start}: an unclosed quote spans the following rows: close it.")
            line_numbers.append(start)
            yield row
    except csv.Error as error:
        raise LogError(f"{source}, line {end + 1}: {error}. Check for an unclosed quote.") from None


def _contains_row(cell: str, header: _Header) -> bool:
    return header.width > 1 and "\n" in cell and cell.count(header.delimiter) >= header.width - 1


def _is_data_row(source: str, line_number: int, row: list[str], header: _Header, may_be_truncated: bool) -> bool:
    """Return False for an empty row, a repeated header or a comment. Raise for a row of the wrong width."""
    cells = _strip_cells(row)
    if not any(cells) or cells[: header.width] == header.names:
        return False
    if cells[0].startswith(("#", "```")) and not any(cells[1:]):
        return False
    if len(row) < header.width and may_be_truncated:
        warn_user(f"{source}, line {line_number}: the last row is incomplete, and is skipped.")
        return False
    if len(row) < header.width or any(cells[header.width :]):
        raise LogError(
            f"{source}, line {line_number}: {len(row)} cells under a header of {header.width}, so the columns may "
            "have shifted. Correct the row, or move rows with other columns to a separate file."
        )
    return True
