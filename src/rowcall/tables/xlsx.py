"""Writing xlsx. A cell's stored form is text: a letter for its kind, then its value.

What a spreadsheet's numbers and dates cannot hold exactly is written as text.
"""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import date, datetime, time
from itertools import islice
from typing import IO, Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from rowcall.errors import UsageError
from rowcall.tables.columnar import on_disk
from rowcall.tables.table import Table, gathered
from rowcall.tables.texts import text_of
from rowcall.values.json import text

MAX_ROWS = 2**20 - 1
MAX_COLUMNS = 2**14
MAX_CHARACTERS = 2**15 - 1

_TEXT, _NUMBER, _BOOLEAN, _DATE, _INSTANT, _TIME = "snbdit"
_KINDS = {
    str: _TEXT,
    float: _NUMBER,
    int: _NUMBER,
    bool: _BOOLEAN,
    date: _DATE,
    datetime: _INSTANT,
    time: _TIME,
}
_TIMES: dict[str, tuple[Any, str]] = {
    _DATE: (date, "yyyy-mm-dd"),
    _INSTANT: (datetime, "yyyy-mm-dd hh:mm:ss"),
    _TIME: (time, "hh:mm:ss"),
}
_ELSEWHERE = "Write CSV or Parquet instead"


class _AllDigits(float):
    """XlsxWriter formats numbers to 16 digits, and some floats need 17."""

    def __format__(self, spec: str) -> str:
        return repr(self).removesuffix(".0").upper()


def _stored(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    value = text_of(cell, dtype)
    kind, fits = _TEXT, pl.lit(True)
    if dtype.is_float():
        kind, fits = _NUMBER, cell.is_finite()
    elif dtype.is_numeric():
        digits = value.str.replace(r"(\.\d*?)0*$", "${1}").str.replace_all(r"^[-0.]+|\.", "")
        kind, fits = _NUMBER, digits.str.len_bytes() <= 15
    elif dtype == pl.Boolean:
        kind = _BOOLEAN
    elif dtype == pl.Date:
        kind, fits = _DATE, cell.dt.year().is_between(1901, 9999)
    elif dtype == pl.Time:
        kind, fits = _TIME, cell.dt.nanosecond() % 10**6 == 0
    elif isinstance(dtype, pl.Datetime) and not dtype.time_zone:
        kind, fits = _INSTANT, cell.dt.year().is_between(1901, 9999) & (cell.dt.nanosecond() % 10**6 == 0)
    return pl.concat_str(pl.when(fits).then(pl.lit(kind)).otherwise(pl.lit(_TEXT)), value)


class Xlsx:
    def __init__(self, sheet: str | None) -> None:
        if sheet is not None and not re.fullmatch(r"(?!')[^\[\]:*?/\\]{1,31}(?<!')", sheet):
            raise UsageError(f"the sheet name {sheet!r} must have 1 to 31 characters, and none of []:*?/\\")
        self._sheet = sheet

    def reread(self, stream: IO[bytes], name: str) -> Iterator[pl.DataFrame]:
        from rowcall.tables.workbook import open_sheet, open_workbook, sheet_rows

        with ExitStack() as stack:
            file = on_disk(stream, stack)
            book = open_workbook(file, name)
            refusal = f"rows cannot be added to {name}"
            if len(book.sheet_names) > 1 or _has_more_than_values(file):
                raise UsageError(f"{refusal}: its other sheets, formulas, notes or charts would be lost")
            rows = sheet_rows(open_sheet(book, name, self._sheet))
        self._sheet = book.sheet_names[0]
        names = [text(cell) for cell in next(rows, [])]
        if not all(names) or len(set(names)) < len(names):
            raise UsageError(f"{refusal}: its first row must name each column once")
        schema = dict.fromkeys(names, pl.String)
        yield pl.DataFrame(schema=schema)
        while batch := list(islice(rows, 10_000)):
            cells = [
                [None if c == "" else _KINDS.get(type(c), _TEXT) + text(c) for c in row] for row in batch
            ]
            yield pl.DataFrame(cells, schema, orient="row")

    def stored(self, table: Table) -> Table:
        cells = [
            _stored(pl.nth(at), dtype).alias(name) for at, (name, dtype) in enumerate(table.schema.items())
        ]
        return table.map(lambda frame: frame.select(cells))

    def key_text(self, cell: pl.Expr) -> pl.Expr:
        number = cell.str.starts_with(_NUMBER)
        return pl.when(number).then(cell.str.strip_suffix(".0")).otherwise(cell).str.slice(1)

    def write(self, table: Table, file: IO[bytes], *, stored: bool) -> None:
        table = Table(table.schema, lambda frames=table.frames: gathered(frames()))  # type: ignore[misc]
        table = table if stored else self.stored(table)
        widths = _measure(table)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder})
            book.set_properties({"created": datetime(2000, 1, 1)})  # the same rows give the same bytes
            book.use_zip64()
            try:
                self._fill(book, table, widths)
                book.close()
            except FileCreateError as error:
                raise error.args[0] from None

    def _fill(self, book: Any, table: Table, widths: list[int]) -> None:
        sheet = book.add_worksheet(self._sheet)
        styles = {kind: book.add_format({"num_format": pattern}) for kind, (_, pattern) in _TIMES.items()}
        whole = book.add_format({"num_format": "0"})

        def write_text(row: int, place: int, value: str, *style: Any) -> None:
            if value.startswith("<r>") and value.endswith("</r>"):
                # XlsxWriter would copy this into the file as XML.
                sheet.write_rich_string(row, place, value[0], value[1], value[2:], *style)
            else:
                sheet.write_string(row, place, value, *style)

        sheet.freeze_panes(1, 0)
        bold = book.add_format({"bold": True})
        for place, (name, width) in enumerate(zip(table.schema, widths, strict=True)):
            sheet.set_column(place, place, min(width, 60) + 2)
            write_text(0, place, name, bold)
        for row, cells in enumerate((cells for frame in table.frames() for cells in frame.iter_rows()), 1):
            for place, cell in enumerate(cells):
                if cell is None:
                    continue
                kind, value = cell[0], cell[1:]
                if kind == _TEXT:
                    write_text(row, place, value)
                elif kind == _NUMBER:
                    number = _AllDigits(value)
                    # A long id would be shown as 1.23457E+11.
                    style = whole if len(value) > 11 and number.is_integer() and abs(number) < 1e15 else None
                    sheet.write_number(row, place, number, style)
                elif kind == _BOOLEAN:
                    sheet.write_boolean(row, place, value == "true")
                else:
                    sheet.write_datetime(row, place, _TIMES[kind][0].fromisoformat(value), styles[kind])


def _measure(table: Table) -> list[int]:
    """The longest text in each column. Refuses what does not fit, before the slow work starts."""
    if len(table.schema) > MAX_COLUMNS:
        raise ValueError(f"a sheet holds {MAX_COLUMNS:,} columns, not {len(table.schema):,}. {_ELSEWHERE}")
    widths = [len(name) for name in table.schema]
    rows = 0
    for frame in table.frames():
        for place, name in enumerate(frame.columns):
            series = frame.to_series(place).alias("")  # polars takes some names for patterns
            # A spreadsheet counts UTF-16 units, of which an emoji takes two.
            lengths = series.str.len_chars() + series.str.count_matches(r"[\x{10000}-\x{10FFFF}]") - 1
            if (at := lengths.arg_max()) is not None and (length := lengths[at]):
                widths[place] = max(widths[place], length)
            if widths[place] > MAX_CHARACTERS:
                raise ValueError(
                    f"row {rows + (at or 0) + 1} of the column {name[:50]!r} has {widths[place]:,} "
                    f"characters, and a cell holds {MAX_CHARACTERS:,}. {_ELSEWHERE}"
                )
        rows += frame.height
        if rows > MAX_ROWS:
            raise ValueError(
                f"a sheet holds {MAX_ROWS:,} rows under its header, and there are more. {_ELSEWHERE}"
            )
    return widths


def _has_more_than_values(file: IO[bytes]) -> bool:
    if not zipfile.is_zipfile(file):
        return True
    with zipfile.ZipFile(file) as archive:
        for member in archive.namelist():
            if re.search(r"drawings/|comments|pivot|vbaProject", member):
                return True
            if member.startswith("xl/worksheets/") and member.endswith(".xml"):
                with archive.open(member) as sheet:
                    tail = b""
                    while block := sheet.read(2**20):
                        if re.search(rb"<(?:f|hyperlink)[ >]", tail + block):
                            return True
                        tail = block[-16:]
    return False
