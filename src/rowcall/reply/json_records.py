"""The records of a JSON or JSON Lines body."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from rowcall.flow.reading import Reading
from rowcall.reply import envelope
from rowcall.reply.body import Body, Unreadable
from rowcall.reply.jsonpath import MISSING, JsonPath, spell
from rowcall.reply.message import Page, Whole
from rowcall.reply.paths import Path
from rowcall.values.json import loads
from rowcall.values.json_stream import Scanner, read_lines

_TOP = JsonPath("$")


class Misjudged(Exception):
    """The array that was streamed turned out not to hold the records. `path` does."""

    def __init__(self, path: JsonPath) -> None:
        self.path = path


def parse_json(body: Body) -> Any:
    """Raises ValueError. A body that is really JSON Lines gives the list of its lines."""
    data = body.data
    as_sent = type(data) is bytes and not (body.setting or body.lenient) and body.charset in (None, "utf-8")
    try:
        return loads(data if as_sent else body.text("utf-8"))  # type: ignore[arg-type]
    except UnicodeError:
        return loads(body.text("utf-8"))  # which fails too, and says where and what to set


def is_lines(body: Body) -> bool:
    """JSON Lines often comes with the content type of JSON."""
    first, _, rest = body.start(2**20).lstrip().partition(b"\n")
    try:
        return bool(rest.strip()) and isinstance(loads(first), dict | list) and rest.lstrip()[:1] in b"{["
    except ValueError:
        return False


class JsonRecords:
    """`check` sees each document. `heads` are the fields that the paths of columns start from."""

    def __init__(
        self,
        spec: Reading,
        rows: Path | None,
        find: bool,
        heads: set[str],
        check: Callable[[Any], None] | None,
    ) -> None:
        self.found: JsonPath | None = None
        self._rows = rows
        self._given = rows.json if rows else None if find and spec.split else _TOP
        self._split, self._strict = spec.split, spec.strict
        self._heads = heads
        self._check = check

    def read(self, body: Body, page: Page, path: JsonPath | None = None) -> Iterable[list[Any]]:
        path = path or self._given or (self._rows.for_json() if self._rows else None)
        if body.large and is_lines(body):
            return self.read_lines(body, page)
        if body.large and self._split and (path is None or not path.tail or path.itemwise):
            return self._stream(body, page, path)
        try:
            document = page.document = parse_json(body)
        except ValueError as error:
            if is_lines(body):
                return self.read_lines(body, page)
            raise Unreadable(f"{body.label} is not valid JSON: {error}") from None
        if self._check:
            self._check(document)
        return (self.take(document, path or self._find(document), page),)

    def read_lines(self, body: Body, page: Page) -> Iterator[list[Any]]:
        """Each line is a record, or with `rows` a document. The last is the one that paging sees."""
        with body.open() as stream:
            try:
                for lines in read_lines(body.utf8(stream, "utf-8")):
                    page.document = lines[-1]
                    if self._check:
                        for line in lines:
                            self._check(line)
                    if self._rows:
                        path = self._rows.for_json()
                        yield list(chain.from_iterable(self.take(line, path, page) for line in lines))
                    else:
                        page.received += len(lines)
                        yield lines
            except ValueError as error:
                raise Unreadable(f"{body.label} is not valid JSON Lines: {error}") from None

    def take(self, document: Any, path: JsonPath | None, page: Page) -> list[Any]:
        """The records at `path`; none for no path."""
        if path is None:
            return []
        place = path.place(document)
        if place is MISSING or (place is None and envelope.reports_failure(document)):
            return self._missing(document, path)
        if not path.tail:
            if self._split and type(place) is list:
                records = place
            else:
                records = [] if place is None else [place] if path.steps else Whole([place])
            page.received += len(records)
            return records
        matches = path.matches(document)
        if not matches and "?" not in path.tail and not _holds_nothing(place):
            return self._missing(document, path)
        records = self._records(matches) if self._split or path.singular else [[each for each, _ in matches]]
        counted = not path.singular and not path.tail.startswith("..") and isinstance(place, list)
        page.received += len(place if counted else records)
        return records

    def _records(self, matches: list[tuple[Any, bool]]) -> list[Any]:
        records: list[Any] = []
        for match, is_item in matches:
            if type(match) is list and self._split and not is_item:
                records += match
            elif is_item or match is not None:
                records.append(match)
        return records

    def _missing(self, document: Any, path: JsonPath) -> list[Any]:
        if not self._strict:
            return []
        fields = (
            f" Its fields are: {', '.join(list(document)[:12])}."
            if type(document) is dict and document
            else ""
        )
        step = "Correct `rows`" if self._rows else "Set `rows` to where the records are"
        raise Unreadable(
            f"the reply has nothing at {path.text}.{fields} "
            f"{step}, or set `strict: false` if that means no records"
        )

    def _find(self, document: Any) -> JsonPath | None:
        known = self.found
        if (
            known
            and isinstance(known.place(document), list)
            and isinstance(document, dict) == bool(known.steps)
        ):
            return known
        names = envelope.find_records(document)
        if names is None:
            if envelope.is_bare(document) if known else envelope.is_empty_page(document):
                return None
            return known if known and known.steps else _TOP
        path = JsonPath(spell(names))
        records = path.place(document)
        if names and self._columns_mean_the_envelope(document, names[0], records):
            return _TOP
        if records and isinstance(records, list) and not known:
            self.found = path
        return path

    def _columns_mean_the_envelope(self, document: dict[str, Any], name: str, records: Any) -> bool:
        if not self._heads or not self._heads <= document.keys():
            return False
        some = [each for each in (records if isinstance(records, list) else [records]) if type(each) is dict]
        inside = any(head in record for record in some for head in self._heads)
        return not inside and (bool(some) or name in self._heads)

    def _stream(self, body: Body, page: Page, given: JsonPath | None) -> Iterator[list[Any]]:
        """With no path, it streams the first array that could be the records, and checks at the end."""
        path = given or self.found

        def wanted(names: tuple[str, ...], so_far: Any) -> bool:
            return names == (path.steps if path else envelope.find_records(so_far))

        with body.open() as stream:
            depth = len(path.steps) if path else envelope.MAX_DEPTH
            scanner = Scanner(body.utf8(stream, "utf-8"), wanted, depth)
            try:
                for items in scanner:
                    page.received += len(items)
                    yield self._records(path.under(items)) if path and path.tail else items
            except ValueError as error:
                raise Unreadable(f"{body.label} is not valid JSON: {error}") from None
        document = page.document = scanner.document
        if self._check:
            self._check(document)
        path = given or self._find(document)
        if scanner.streamed is None:
            yield self.take(document, path, page)
        elif path and path.steps != scanner.streamed:
            raise Misjudged(path)


def _holds_nothing(value: Any) -> bool:
    """Whether an empty list or a null in here can be why a path matched nothing."""
    if isinstance(value, dict | list):
        return not value or any(map(_holds_nothing, value.values() if isinstance(value, dict) else value))
    return value is None
