"""Parquet and Arrow files, streamed both ways."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, cast

import polars as pl

from rowcall.errors import UsageError
from rowcall.tables.places import cause_of
from rowcall.tables.table import Table, bounded, empty, gathered, head
from rowcall.tables.texts import json_lines

GROUP_ROWS = 2**16
GROUP_BYTES = 16 * 2**20
ARROW_STREAM = b"\xff\xff\xff\xff"


def read_columnar(stream: IO[bytes], name: str, format: str, limit: int | None) -> Iterator[pl.DataFrame]:
    with ExitStack() as stack:
        file = on_disk(stream, stack)
        start = file.read(4)
        file.seek(0)
        file.flush()
        try:
            if start == ARROW_STREAM:
                yield from bounded(pl.read_ipc_stream(file.read(), n_rows=limit))
                return
            scan = pl.scan_parquet(file) if format == "parquet" else pl.scan_ipc(file)
            yield from read_lazy(scan if limit is None else scan.head(limit))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise UsageError(f"{name} cannot be read as {format.title()}: {cause_of(error)}") from None


def read_lazy(scan: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """At least one frame."""
    nothing = True
    for frame in scan.collect_batches():
        nothing = False
        yield from bounded(frame)
    if nothing:
        yield empty(scan.collect_schema())


def on_disk(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """The stream if it can seek, and else a copy that lasts as long as `stack`."""
    if stream.seekable():
        return stream
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy, 2**20)
    copy.seek(0)
    return copy


def write_columnar(table: Table, file: IO[bytes], format: str) -> None:
    from polars.io.plugins import register_io_source

    table = table.map(_portable)
    source = register_io_source(lambda *_: gathered(table.frames()), schema=table.schema)
    rows = _group_rows(table)
    try:
        if format == "parquet":
            source.sink_parquet(file, row_group_size=rows)
        else:
            source.sink_ipc(file, record_batch_size=rows, compat_level=pl.CompatLevel.oldest())
    except pl.exceptions.PolarsError as error:
        raise OSError(cause_of(error).rpartition("IO error: ")[2]) from None


def _group_rows(table: Table) -> int:
    """From the size of the first rows as text, which does not depend on how they were cut into frames."""
    start = pl.concat([empty(table.schema), *head(table.frames(), 256)])
    row_bytes = len(json_lines(start, ())) // max(1, start.height) + 1
    return max(16, min(GROUP_ROWS, GROUP_BYTES // row_bytes))


def _portable(frame: pl.DataFrame) -> pl.DataFrame:
    """Only polars reads 128-bit integers back."""
    casts: dict[Any, Any] = {pl.Int128: pl.Decimal(38, 0)}
    return frame.cast(casts) if pl.Int128 in cast(Any, frame.dtypes) else frame
