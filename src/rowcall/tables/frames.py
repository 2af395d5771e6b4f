"""The dataframe edge: polars, pandas or Arrow in, and the same kind out.

The engine sees each row's number and the columns it needs. The result takes every input column from the
caller's own frame by that number, so no dtype or value is ever converted there and back.
"""

import sys
from collections.abc import Collection, Iterator, Sized
from typing import Any

import polars as pl

from rowcall.errors import UsageError
from rowcall.tables.header import find_name
from rowcall.tables.objects import loose_column
from rowcall.tables.records import records_frame
from rowcall.tables.table import Table, bounded
from rowcall.tables.union import settled

ROW = "__rowcall_row"


class Native:
    def __init__(self, frame: Any) -> None:
        self._kind: _Polars | _Pandas | _Arrow
        pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
        if pandas and isinstance(frame, pandas.DataFrame | pandas.Series):
            self._kind = _Pandas(frame.to_frame() if isinstance(frame, pandas.Series) else frame)
        elif arrow and isinstance(frame, arrow.Table | arrow.RecordBatch | arrow.RecordBatchReader):
            self._kind = _Arrow(frame)
        else:
            self._kind = _Polars(frame)
        names = self._kind.names
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise UsageError(f"the frame has two columns called {twice!r}; rename one")

    def frames(self, used: Collection[str]) -> Iterator[pl.DataFrame]:
        """Every column by name, but with values only in those that are `used`."""
        kind = self._kind
        needed = {find_name(name, kind.names) for name in used}
        nulls = pl.Series(dtype=pl.Null).clear(kind.height)
        columns = {name: kind.column(at) if name in needed else nulls for at, name in enumerate(kind.names)}
        return bounded(pl.DataFrame({**columns, ROW: pl.int_range(kind.height, eager=True)}))

    def restore(self, table: Table) -> Any:
        result = table.collect()
        rows = result.get_column(ROW)
        return self._kind.joined(
            rows, result[:, [name not in (ROW, *self._kind.names) for name in result.columns]]
        )


class _Polars:
    def __init__(self, frame: Any) -> None:
        self._lazy = isinstance(frame, pl.LazyFrame)
        self._frame = _as_polars(frame)
        self.names, self.height = self._frame.columns, self._frame.height

    def column(self, at: int) -> pl.Series:
        series = self._frame.to_series(at)
        return _from_objects(series.to_list()) if series.dtype == pl.Object else series

    def joined(self, rows: pl.Series, added: pl.DataFrame) -> Any:
        frame = self._frame[rows].hstack(added.get_columns())
        return frame.lazy() if self._lazy else frame


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        return frame
    if isinstance(frame, pl.LazyFrame):
        return frame.collect()
    if isinstance(frame, pl.Series):
        return frame.to_frame()
    if isinstance(frame, list | tuple) and all(isinstance(row, dict) for row in frame):
        return pl.concat(settled([records_frame([dict(row) for row in frame], "the list")]))
    if isinstance(frame, dict):
        sizes = {
            -1 if isinstance(each, str) or not isinstance(each, Sized) else len(each)
            for each in frame.values()
        }
        if len(sizes) > 1 or -1 in sizes:
            raise UsageError("a dict must hold columns, as lists of one length; put a single row in a list")
        return pl.DataFrame({name: _from_objects(list(values)) for name, values in frame.items()})
    if hasattr(frame, "__arrow_c_stream__"):
        return pl.DataFrame(frame)
    raise UsageError(
        f"expected a polars, pandas or Arrow table, or a list of dicts, not {type(frame).__name__}"
    )


def _from_objects(values: list[Any]) -> pl.Series:
    return pl.concat(settled([loose_column(values).to_frame()])).to_series()


class _Arrow:
    def __init__(self, frame: Any) -> None:
        import pyarrow

        self._batch = isinstance(frame, pyarrow.RecordBatch)
        self._table = pyarrow.table(frame)
        self.names, self.height = self._table.column_names, self._table.num_rows

    def column(self, at: int) -> pl.Series:
        return pl.Series(self._table.column(at))

    def joined(self, rows: pl.Series, added: pl.DataFrame) -> Any:
        import pyarrow

        table = self._table.take(rows.to_arrow())
        for series in added:
            table = table.append_column(series.name, series.to_arrow(compat_level=pl.CompatLevel.oldest()))
        if self._batch:
            return pyarrow.record_batch(
                [each.combine_chunks() for each in table.columns], schema=table.schema
            )
        return table


class _Pandas:
    """Needs no pyarrow."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.height = len(frame)
        # A named index can be used like a column.
        self._levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self.names = [str(name) for name in (*frame.columns, *self._levels)]

    def column(self, at: int) -> pl.Series:
        import numpy

        width = self._frame.shape[1]
        cells = (
            self._frame.iloc[:, at]
            if at < width
            else self._frame.index.get_level_values(self._levels[at - width])
        )
        if isinstance(cells.dtype, numpy.dtype) and cells.dtype.kind in "biufmM":
            array = cells.to_numpy()
            series = pl.Series(
                array.astype(array.dtype.str.replace("[s]", "[ms]"), copy=False), nan_to_null=True
            )
        else:
            values = cells.to_numpy(dtype=object).copy()
            values[numpy.asarray(cells.isna())] = None
            series = _from_objects(
                [value if type(value) is str else _builtin(value) for value in values.tolist()]
            )
        # One missing value turns a column of integers into floats.
        if series.dtype.is_float() and ((series % 1 == 0) & (series.abs() <= 2**53)).all():
            return series.cast(pl.Int64)
        return series

    def joined(self, rows: pl.Series, added: pl.DataFrame) -> Any:
        import pandas

        frame = self._frame.take(rows.to_numpy())
        new = pandas.DataFrame(
            {series.name: _pandas_array(series) for series in added}, index=range(len(frame))
        )
        whole = pandas.concat([frame.reset_index(drop=True), new], axis="columns")
        whole.index = frame.index
        whole.attrs = frame.attrs
        return whole


def _builtin(value: Any) -> Any:
    """pandas and numpy scalars as Python's own."""
    for method in ("to_pydatetime", "to_pytimedelta", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return value


def _pandas_array(series: pl.Series) -> Any:
    import pandas

    dtype = series.dtype
    if series.has_nulls() and (dtype.is_integer() or dtype == pl.Boolean):
        values = pandas.array(series.fill_null(strategy="zero").to_numpy())
        values[series.is_null().to_numpy()] = None
        return values
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return pandas.Series(series.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if dtype.is_integer() or dtype.is_float() or dtype in (pl.Boolean, pl.Datetime, pl.Duration):
        return series.to_numpy()
    return pandas.Series(series.to_list(), dtype=None if dtype == pl.String and series.count() else object)
