"""One large reply in each format, read into a table, beside a plain script on the same parser library.

    python -m benchmarks.formats [ROWS] [WORD ...]     only the rows whose labels hold one of the words

Each figure is the best of three, from the body in memory to a polars table. The tables must agree.
"""

import gzip
import io
import sys
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import polars as pl
import xlsxwriter
from lxml import etree
from python_calamine import CalamineWorkbook
from stream_unzip import stream_unzip

from benchmarks.tables import sample as definitions
from rowcall.flow.reading import Reading
from rowcall.reply.message import Reply
from rowcall.reply.reader import Reader
from rowcall.values.columns import Schema
from rowcall.values.shelf import Shelf

Script = Callable[[bytes], pl.DataFrame]
Case = tuple[str, str, Callable[[], bytes], dict[str, Any], Script]
NAMES = ["id", "word", "definition", "score", "city"]


def sample(count: int) -> pl.DataFrame:
    return definitions(count).with_columns(
        pl.col("score") + 0.01, city=pl.format("Köln {}", pl.col("id") % 50)
    )


def as_markup(table: pl.DataFrame, row: str, cells: Sequence[str], frame: str) -> bytes:
    template = f"<{row}>" + "".join(f"<{cell}>{{}}</{cell}>" for cell in cells) + f"</{row}>\n"
    return frame.format(table.select(pl.format(template, *NAMES).str.join()).item()).encode()


def as_workbook(table: pl.DataFrame) -> bytes:
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([NAMES, *table.rows()]):
            sheet.write_row(number, 0, row)
    return data.getvalue()


def as_zip(content: bytes) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("words.csv", content)
    return data.getvalue()


def of_records(records: list[Any]) -> pl.DataFrame:
    return pl.DataFrame(records, infer_schema_length=None)


def plain_csv(data: bytes, separator: str = ",") -> pl.DataFrame:
    return pl.read_csv(data, separator=separator, infer_schema=False)


def plain_xml(data: bytes) -> pl.DataFrame:
    return of_records([{field.tag: field.text for field in item} for item in etree.fromstring(data)])


def plain_xpath(data: bytes) -> pl.DataFrame:
    items = etree.fromstring(data).xpath("//item")
    paths = {name: etree.XPath(name) for name in NAMES}
    return pl.DataFrame({name: [path(item)[0].text for item in items] for name, path in paths.items()})


def plain_html(data: bytes) -> pl.DataFrame:
    root = etree.fromstring(data, etree.HTMLParser(encoding="utf-8"))
    names, *body = [["".join(cell.itertext()).strip() for cell in row] for row in root.iter("tr")]
    return pl.DataFrame(body, schema=names, orient="row")


def plain_excel(data: bytes) -> pl.DataFrame:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    names, *body = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return pl.DataFrame(body, schema=names, orient="row").cast({"id": pl.Int64})


def plain_zip(data: bytes) -> pl.DataFrame:
    return plain_csv(b"".join(chunk for _, _, chunks in stream_unzip([data]) for chunk in chunks))


def cases(count: int) -> Iterator[Case]:
    table, wide, narrow = sample(count), sample(count * 5), sample(count // 4)
    header = "".join(f"<th>{name}</th>" for name in NAMES)
    xml = partial(as_markup, table, "item", NAMES, "<items>{}</items>")
    html = partial(as_markup, table, "tr", ["td"] * 5, f"<html><table><tr>{header}</tr>{{}}</table></html>")
    lines = msgspec.json.Decoder().decode_lines

    def csv(separator: str = ",") -> bytes:
        return wide.write_csv(separator=separator).encode()

    def envelope() -> bytes:
        return b'{"data": %s}' % table.write_json().encode()

    yield "JSON", "application/json", envelope, {}, lambda data: of_records(msgspec.json.decode(data)["data"])
    yield (
        "JSON Lines",
        "application/jsonl",
        table.write_ndjson().encode,
        {},
        lambda data: of_records(lines(data)),
    )
    yield "XML", "text/xml", xml, {}, plain_xml
    yield "XML by XPath", "text/xml", xml, {"rows": "//item", "columns": NAMES}, plain_xpath
    yield "HTML table", "text/html", html, {}, plain_html
    yield "CSV", "text/csv", csv, {}, plain_csv
    yield "TSV", "text/tab-separated-values", partial(csv, "\t"), {}, partial(plain_csv, separator="\t")
    yield "Excel", "application/octet-stream", partial(as_workbook, narrow), {}, plain_excel
    yield (
        "gzip CSV",
        "text/csv",
        lambda: gzip.compress(csv(), 1),
        {},
        lambda data: plain_csv(gzip.decompress(data)),
    )
    yield "zip CSV", "application/zip", lambda: as_zip(csv()), {}, plain_zip


def with_rowcall(kind: str, settings: dict[str, Any], data: bytes) -> pl.DataFrame:
    shelf = Shelf()
    reader = Reader(Reading(**settings), shelf=shelf, find_records=True, expand=str)
    page = reader.read(Reply(200, f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n".encode(), data, "http://x/"))
    frames = [*(block.load() for block in page.blocks), reader.frame(page.records)]
    shelf.close()
    schema = Schema()
    for frame in frames:
        schema.add(frame)
    return pl.concat(map(schema.settle, frames))


def best(script: Script, data: bytes) -> tuple[float, pl.DataFrame]:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        table = script(data)
        seconds.append(time.perf_counter() - start)
    return min(seconds), table


def rows(count: int = 200_000, words: Sequence[str] = ()) -> list[tuple[str, float, float]]:
    """For each format: its label, rowcall's seconds and the plain script's."""
    results = []
    for label, kind, make, settings, script in cases(count):
        if not words or any(word.lower() in label.lower() for word in words):
            data = make()
            ours, table = best(partial(with_rowcall, kind, settings), data)
            theirs, expected = best(script, data)
            if not table.equals(expected):
                raise SystemExit(f"{label}: the tables differ")
            results.append((f"{label}, {table.height:,} rows, {len(data) / 1e6:.0f} MB", ours, theirs))
    return results


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[1:] if word.isdigit()]
    print(f"{'':40}{'rowcall':>9}{'script':>9}{'ratio':>7}")
    for label, ours, theirs in rows(
        *numbers[:1], words=[word for word in sys.argv[1:] if not word.isdigit()]
    ):
        print(f"{label:40}{ours:8.2f}s{theirs:8.2f}s{ours / theirs:7.2f}")
