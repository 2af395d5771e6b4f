"""The engine's tables and exchanges as masked text of bounded size, ready to be shown."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rowcall.engine.detect import type_name
from rowcall.engine.options import Exchange
from rowcall.errors import RowError
from rowcall.reply.body import body_of, formats_of
from rowcall.reply.message import Reply
from rowcall.request.showing import shown_body, shown_header, shown_url
from rowcall.tables.table import Table, head
from rowcall.values.json import loads, text
from rowcall.values.loose import cells

ROWS = 100
COLUMNS = 200
CELL = 500
BODY = 50_000
TREE_BYTES = 20 * 10**6

Mask = Callable[[str], str]


@contextmanager
def doubts(tell: Callable[[str], None]) -> Iterator[None]:
    """Passes on what this thread logs about an input, such as an encoding that had to be guessed."""
    thread, logger = threading.get_ident(), logging.getLogger("rowcall")

    def divert(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            tell(record.getMessage())
        return record.thread != thread

    logger.addFilter(divert)
    try:
        yield
    finally:
        logger.removeFilter(divert)


def clipped(value: str, length: int) -> str:
    return value if len(value) <= length else value[:length] + "…"


@dataclass
class Sheet:
    heads: list[tuple[str, str]] = field(default_factory=list)
    rows: list[list[str | None]] = field(default_factory=list)
    width: int = 0

    @classmethod
    def of(cls, table: Table, mask: Mask) -> "Sheet":
        frame = replace(table, frames=lambda: head(table.frames(), ROWS)).collect()
        columns = frame.get_columns()[:COLUMNS]
        texts = [
            [None if cell is None else clipped(mask(text(cell)), CELL) for cell in cells(column)]
            for column in columns
        ]
        heads = [(mask(column.name), type_name(column.dtype) if column.count() else "") for column in columns]
        return cls(heads, list(map(list, zip(*texts, strict=True))), frame.width)


class Message(NamedTuple):
    line: str
    headers: list[tuple[str, str]]
    body: str


@dataclass
class Traffic:
    """One exchange."""

    request: Message
    reply: Message
    status: int | None
    document: Any
    """The reply as data, not yet masked, or None if it is no JSON or XML."""
    mask: Mask

    @classmethod
    def of(cls, exchange: Exchange) -> "Traffic":
        request, outcome, mask = exchange.request, exchange.outcome, exchange.mask

        def message(line: str, headers: Any, body: str) -> Message:
            shown = [(mask(name), shown_header(name, value, mask)) for name, value in headers]
            return Message(mask(line), shown, clipped(mask(body), BODY))

        line = f"{request.method} {shown_url(request.url, mask)}"
        sent = message(line, request.headers, shown_body(request, mask))
        if not isinstance(outcome, Reply):
            return cls(sent, message(str(outcome), [], ""), None, None, mask)
        with outcome.open() as stream:
            body = stream.read(4 * BODY + 10_000).decode(errors="replace")
        line = outcome.head.partition(b"\n")[0].decode("latin-1").strip()
        return cls(sent, message(line, outcome.headers(), body), outcome.status, _document(outcome), mask)


def _document(reply: Reply) -> Any:
    if len(reply.body) <= TREE_BYTES:
        body = body_of(reply)
        with suppress(ValueError, RowError, RecursionError):
            if (kind := formats_of(body)[0]) == "json":
                return loads(body.text())
            if kind == "xml":
                from rowcall.reply.elements import nested
                from rowcall.reply.markup import parse_xml

                return nested(parse_xml(body))
    return None
