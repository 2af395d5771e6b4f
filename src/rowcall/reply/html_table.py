"""An HTML table as records. A cell that spans rows or columns is repeated in each."""

from collections.abc import Iterator
from typing import Any

from rowcall.errors import RowError
from rowcall.reply.elements import visible_text
from rowcall.tables.header import name_columns
from rowcall.values.keys import MAX_COLUMNS

MAX_SPAN = 1000
MAX_SPANNED_CELLS = 5_000_000


def _rows_of(table: Any) -> list[Any]:
    # Not an XPath union, which takes quadratic time.
    body = table.iterchildren("tr", "tbody", "form")
    parts = [*table.iterchildren("thead"), *body, *table.iterchildren("tfoot")]
    return [row for part in parts for row in ([part] if part.tag == "tr" else part.iterchildren("tr"))]


def main_table(root: Any) -> Any:
    """The table with the most rows, among those that hold data and do not just lay a page out."""
    best, most = None, (False, 0)
    for table in root.iter("table"):
        rows = _rows_of(table)
        if not rows or table.get("role") == "presentation":
            continue
        if any(field.get("type") == "password" for field in table.iter("input")):
            continue
        headed = rows[0].find("th") is not None or rows[0].getparent().tag == "thead"
        simple = len(rows) > 1 and next(table.iterdescendants("table"), None) is None
        if (headed or simple) and (headed, len(rows)) > most:
            best, most = table, (headed, len(rows))
    return best


def _span(cell: Any, name: str) -> int:
    given = cell.get(name, "").strip()
    return min(int(given), MAX_SPAN) or 1 if given.isascii() and given.isdigit() and len(given) < 10 else 1


def _grid(rows: list[Any]) -> Iterator[list[str]]:
    above: dict[int, tuple[int, str]] = {}
    """For a column: the last row that a cell from above reaches, and its text."""
    spanned = 0
    for number, row in enumerate(rows):
        texts: list[str] = []
        for cell in row.iterchildren("td", "th"):
            while above and len(texts) in above:
                texts.append(above[len(texts)][1])
            text = visible_text(cell)
            if not cell.keys():
                texts.append(text)
                continue
            width, height = _span(cell, "colspan"), _span(cell, "rowspan")
            spanned += width * min(height, len(rows) - number) - 1
            if spanned > MAX_SPANNED_CELLS or len(texts) > MAX_COLUMNS:
                raise RowError(
                    f"the HTML table is past the limit of {MAX_COLUMNS:,} columns or "
                    f"{MAX_SPANNED_CELLS:,} merged cells"
                )
            if height > 1:
                above.update(
                    dict.fromkeys(range(len(texts), len(texts) + width), (number + height - 1, text))
                )
            texts += [text] * width
        if above:
            texts += [above.get(at, (0, ""))[1] for at in range(len(texts), max(above) + 1)]
            above = {at: each for at, each in above.items() if each[0] > number}
        yield texts


def read_table(table: Any) -> dict[Any, dict[str, str | None]]:
    """The record of each `tr` that holds data. Header rows, one under another, join into names."""
    rows = _rows_of(table)
    grid = list(_grid(rows))
    count = len(table.xpath("thead/tr"))
    if not count:
        count = next((at for at, row in enumerate(rows) if not _is_header(row)), len(rows))
    heads, body = grid[:count], grid[count:]
    width = max(map(len, grid), default=0)
    titled = [head for head in heads if len(set(head)) > 1] or heads[-1:]  # one cell across is a caption
    header = [
        " ".join(dict.fromkeys(head[at] for head in titled if at < len(head) and head[at]))
        for at in range(width)
    ]
    names = name_columns(header, body, "the HTML table").items()
    return {
        row: {name: (texts[at] or None) if at < len(texts) else None for at, name in names}
        for row, texts in zip(rows[count:], body, strict=True)
        if any(texts) and not (texts in heads and row.find("td") is None)
    }


def _is_header(row: Any) -> bool:
    return not any(map(visible_text, row.iterchildren("td")))
