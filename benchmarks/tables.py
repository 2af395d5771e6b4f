"""A million rows from each source and to each target, beside the library that does the work underneath.

    python -m benchmarks.tables [ROWS] [WORD ...]     only the rows whose labels hold one of the words

PostgreSQL and S3 are measured where ROWCALL_BENCH_POSTGRES holds a database URL, and ROWCALL_BENCH_S3 a
folder such as s3://bucket/bench that the AWS environment variables reach. Both get scratch data.
"""

import io
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl
import xlsxwriter
from python_calamine import CalamineWorkbook

from rowcall.flow.tables import Output, Source
from rowcall.tables.inputs import read_source
from rowcall.tables.outputs import open_target
from rowcall.tables.table import Table

Case = tuple[str, Callable[[], object], Callable[[], object]]
COLUMNS = "id BIGINT, word TEXT, definition TEXT, score DOUBLE PRECISION"
QUERY = "SELECT * FROM rowcall_bench"


def sample(count: int) -> pl.DataFrame:
    number = pl.int_range(count)
    return pl.select(
        id=number,
        word=pl.format("word{}", number),
        definition=pl.format("the meaning of word {}, in a sentence", number * 7919 % 1_000_003),
        score=number % 1000 / 8,
    )


def write(frame: pl.DataFrame, folder: Path, **settings: str) -> None:
    open_target(Output.model_validate(settings), folder).stage(Table.of(frame)).publish()


def read(count: int, folder: Path, **settings: str) -> None:
    assert sum(frame.height for frame in read_source(Source.model_validate(settings), folder)) == count


def files(frame: pl.DataFrame, folder: Path) -> Iterator[Case]:
    def write_gzip(file: io.BufferedWriter) -> None:
        frame.write_csv(file, compression="gzip", compression_level=6, check_extension=False)

    def write_xlsx(file: io.BufferedWriter) -> None:
        with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
            sheet = book.add_worksheet()
            for at, row in enumerate(frame.iter_rows()):
                sheet.write_row(at, 0, row)

    def read_xlsx(path: Path) -> pl.DataFrame:
        sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
        names, *cells = sheet.to_python()
        return pl.DataFrame(cells, names, orient="row")

    def saved(writer: Callable[[io.BufferedWriter], object]) -> None:
        with (folder / "library").open("wb") as file:
            writer(file)
            file.flush()
            os.fsync(file.fileno())

    read_csv = partial(pl.read_csv, infer_schema=False)
    for label, suffix, writer, reader in [
        ("CSV (polars)", "csv", frame.write_csv, read_csv),
        ("gzipped CSV (polars)", "csv.gz", write_gzip, read_csv),
        (
            "JSON Lines (polars)",
            "jsonl",
            frame.write_ndjson,
            partial(pl.read_ndjson, infer_schema_length=None),
        ),
        ("JSON (polars)", "json", frame.write_json, partial(pl.read_json, infer_schema_length=None)),
        ("Parquet (polars)", "parquet", frame.write_parquet, pl.read_parquet),
        ("Arrow (polars)", "arrow", frame.write_ipc, lambda path: pl.read_ipc(path.read_bytes())),
        ("xlsx (XlsxWriter, calamine)", "xlsx", write_xlsx, read_xlsx),
    ]:
        name = f"rows.{suffix}"
        yield f"write {label}", partial(write, frame, folder, path=name), partial(saved, writer)
        yield f"read {label}", partial(read, frame.height, folder, path=name), partial(reader, folder / name)


def database(
    frame: pl.DataFrame, folder: Path, label: str, url: str, load: Callable[[], None]
) -> Iterator[Case]:
    import sqlalchemy

    def query() -> None:
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as link:
            pl.read_database(QUERY, link)

    yield (
        f"write {label}",
        partial(write, frame, folder, database=url, table="rowcall_bench", mode="replace"),
        load,
    )
    yield f"read {label}", partial(read, frame.height, folder, database=url, sql=QUERY), query


def sqlite(frame: pl.DataFrame, folder: Path) -> Iterator[Case]:
    def load() -> None:
        with closing(sqlite3.connect(folder / "library.db")) as link, link:
            link.execute(f"CREATE TABLE IF NOT EXISTS rows ({COLUMNS})")
            link.execute("DELETE FROM rows")
            link.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", frame.iter_rows())

    return database(frame, folder, "SQLite (sqlite3, SQLAlchemy)", f"sqlite:///{folder / 'rows.db'}", load)


def postgres(frame: pl.DataFrame, folder: Path, url: str) -> Iterator[Case]:
    import psycopg

    def load() -> None:
        with psycopg.connect(url) as link, link.cursor() as cursor:
            cursor.execute(f"CREATE TABLE IF NOT EXISTS rowcall_bench_library ({COLUMNS})")
            cursor.execute("DELETE FROM rowcall_bench_library")
            with cursor.copy("COPY rowcall_bench_library FROM STDIN (FORMAT csv)") as copy:
                copy.write(frame.write_csv(include_header=False))

    return database(frame, folder, "PostgreSQL (psycopg COPY, SQLAlchemy)", url, load)


def s3(frame: pl.DataFrame, folder: Path, url: str) -> Iterator[Case]:
    from obstore.store import from_url

    store = from_url(url, client_options={"allow_http": True})

    def put() -> None:
        frame.write_parquet(buffer := io.BytesIO())
        store.put("library.parquet", buffer.getvalue())

    label, path = "Parquet in S3 (polars, obstore)", f"{url}/rows.parquet"
    yield f"write {label}", partial(write, frame, folder, path=path), put
    yield (
        f"read {label}",
        partial(read, frame.height, folder, path=path),
        lambda: pl.read_parquet(bytes(store.get("rows.parquet").bytes())),
    )


def seconds(action: Callable[[], object]) -> float:
    """The best of up to five runs, and of fewer where they are slow."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 4:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def rows(count: int = 1_000_000, only: Sequence[str] = ("",)) -> list[tuple[str, float, float]]:
    """For each source and target: its label, rowcall's seconds, and the library's."""
    frame = sample(count)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cases = [*files(frame, folder), *sqlite(frame, folder)]
        if url := os.environ.get("ROWCALL_BENCH_POSTGRES"):
            cases += postgres(frame, folder, url)
        if url := os.environ.get("ROWCALL_BENCH_S3"):
            cases += s3(frame, folder, url)
        return [
            (label, seconds(ours), seconds(library))
            for label, ours, library in cases
            if any(word in label.partition(" ")[2] for word in only)
        ]


if __name__ == "__main__":
    print(f"{'':46}{'rowcall':>9}{'library':>9}{'ratio':>7}")
    for label, ours, library in rows(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, sys.argv[2:] or [""]):
        print(f"{label:46}{ours:8.3f}s{library:8.3f}s{ours / library:7.2f}")
