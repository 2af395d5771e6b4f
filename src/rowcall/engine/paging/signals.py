"""What a reply says about further pages without being asked: next links, totals, flags and cursors."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rowcall.reply.message import Reply
from rowcall.values.json import dumps

_LINK = re.compile(r'<([^<>]*)>((?:\s*;\s*[^\s=;,"]+(?:\s*=\s*(?:"(?:[^"\\]|\\.)*"|[^\s;,"]*))?)*)')
_PARAMETER = re.compile(r';\s*([^\s=;,"]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;,"]*)))?')
_URL = re.compile(r"https?://|/[\w.~%-]|\?\w|[\w./-]+\?[\w$%\[\].-]+=", re.IGNORECASE)

_NEXT = re.compile(r"(odata)?next(page|records|results)?(url|uri|link|href|path)?")
_CURSOR = re.compile(
    r"next(page)?(cursor|token|offset|marker|id|key|cursormark|number)?|(end|after)cursor|cursor|after"
    r"|(continuation|continue|resumption|pagination|page)token|continuation|scrollid|lastevaluatedkey|bookmark"
)
_MORE = re.compile(
    r"has(more|next)(page|pages|items|results|records|data)?|more(results|records|available)?|istruncated"
)
_LAST = re.compile(r"(is)?last(page)?|done|endofstream")
_TOTAL = re.compile(
    r"total(count|size|items?|results?|records?|entries|elements|hits|rows)?(count)?|(odata|result|record|item)?count"
    r"|numfound|nbhits|numresults"
)
_PAGES = re.compile(r"total(pages|pagecount)|pagecount|pages|lastpage|n(um|b)pages")
_TOTAL_HEADERS = ("x-total-count", "x-total", "total-count", "x-wp-total", "x-pagination-total-count")
_PAGES_HEADERS = ("x-total-pages", "x-wp-totalpages", "x-pagination-page-count")
_CURSOR_HEADERS = (
    "x-next-cursor",
    "x-next-page",
    "x-cursor",
    "x-next-token",
    "x-ms-continuation",
    "next-cursor",
)


@dataclass
class Signals:
    """Each with the path, or `header:NAME`, where it was found."""

    link: tuple[str, str] | None = None
    cursor: tuple[str, Any] | None = None
    more: tuple[str, bool] | None = None
    total: tuple[str, int] | None = None
    pages: tuple[str, int] | None = None

    def offer(self, received: int, pages: int = 1) -> str | None:
        """What shows that there is more than was received."""
        if self.more and not self.more[1]:
            return None
        if self.more:
            return f"`{self.more[0]}` says that there are more"
        if self.link or self.cursor:
            return f"`{(self.link or self.cursor or ('',))[0]}` points to a next page"
        if self.total and self.total[1] > received:
            return f"`{self.total[0]}` says that there are {self.total[1]:,}"
        if self.pages and self.pages[1] > pages:
            return f"`{self.pages[0]}` says that there are {self.pages[1]:,} pages"
        return None

    def advice(self) -> str:
        """The `paginate` line that is most likely to be right."""
        keys = {"type": "page", "param": "page"}
        if self.link:
            keys = {"type": "link"} | ({} if self.link[0] == "header:Link" else {"path": self.link[0]})
        elif self.cursor:
            where, _, header = self.cursor[0].partition("header:")
            keys = {"type": "cursor", "param": cursor_names(self.cursor[0])[0]}
            keys |= {"header": header} if header else {"path": where}
        elif self.total:
            keys["total"] = self.total[0]
        plain = re.compile(r"[\w$.:-]+")
        pairs = (
            f"{key}: {value if plain.fullmatch(value) else dumps(value).decode()}"
            for key, value in keys.items()
        )
        return f"paginate: {{{', '.join(pairs)}}}"


def cursor_names(path: str) -> list[str]:
    """Likely names of the parameter that takes the cursor at `path`, best first."""
    field = re.findall(r"[\w-]+", path)[-1]
    bare = re.sub(r"^(x-)?(next|end)[_-]?", "", field, flags=re.IGNORECASE)
    names = [bare[:1].lower() + bare[1:], field, "cursor", "after", "page_token", "pageToken", "start_cursor"]
    return [name for name in dict.fromkeys(names) if name and name != "next"] + ["next"]


def next_in_link_header(value: str) -> str | None:
    for match in _LINK.finditer(value):
        parameters = [(name.lower(), quoted or bare) for name, quoted, bare in _PARAMETER.findall(match[2])]
        relation = next((found for name, found in parameters if name == "rel"), "")
        relation = re.sub(r"\\(.)", r"\1", relation)
        if "next" in relation.lower().split() and ("results", "false") not in parameters:
            return match[1].strip()
    return None


def whole_number(value: Any) -> int | None:
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        return int(value)
    return int(value) if type(value) in (int, float) and value >= 0 and value % 1 == 0 else None


def read_signals(reply: Reply, envelope: Any) -> Signals:
    """`envelope` is the parsed body, or None if the body is the records and nothing else."""
    signals = Signals()
    headers = dict(reply.headers())
    if "link" in headers and (link := next_in_link_header(reply.header("link") or "")):
        signals.link = "header:Link", link
    for name, value in headers.items():
        if name in _TOTAL_HEADERS and (number := whole_number(value)) is not None:
            signals.total = f"header:{name}", number
        elif name in _PAGES_HEADERS and (number := whole_number(value)) is not None:
            signals.pages = f"header:{name}", number
        elif name in _CURSOR_HEADERS and value:
            signals.cursor = f"header:{name}", value
    for path, name, parent, value in _fields(envelope):
        _take(signals, path, name, parent, value)
    return signals


def _take(signals: Signals, path: str, name: str, parent: str, value: Any) -> None:
    if name in ("href", "url", "link", "uri") and _NEXT.fullmatch(parent):
        name = "next"
    if isinstance(value, bool):
        if _MORE.fullmatch(name) or _LAST.fullmatch(name):
            signals.more = signals.more or (path, value == bool(_MORE.fullmatch(name)))
    elif isinstance(value, str) and _NEXT.fullmatch(name) and _URL.match(value):
        signals.link = signals.link or (path, value)
    elif _TOTAL.fullmatch(name) or (name == "value" and parent == "total"):
        if (number := whole_number(value)) is not None and number > (signals.total or ("", -1))[1]:
            signals.total = path, number
    elif _PAGES.fullmatch(name):
        if (number := whole_number(value)) is not None:
            signals.pages = signals.pages or (path, number)
    # Airtable calls its cursor `offset`; a number under that name is only the offset that was asked for.
    elif _CURSOR.fullmatch(name) or (name == "offset" and whole_number(value) is None):
        is_set = value and isinstance(value, str | int) and str(value) not in ("0", "-1")
        signals.cursor = signals.cursor or ((path, value) if is_set else None)


def _fields(
    node: Any, path: str = "$", parent: str = "", depth: int = 0
) -> Iterator[tuple[str, str, str, Any]]:
    """The plain values around the records: each one's path, its name and its parent's in bare letters, and itself."""
    if hasattr(node, "iterchildren"):
        yield from _xml_fields(node)
    if not isinstance(node, dict) or depth > 4 or len(node) > 200:
        return
    for key, value in node.items():
        name = re.sub(r"[^a-z]", "", str(key).lower())
        inner = f"{path}.{key}" if str(key).isidentifier() else f"{path}[{dumps(key).decode()}]"
        if isinstance(value, dict):
            yield from _fields(value, inner, name, depth + 1)
        elif not isinstance(value, list):
            yield inner, name, parent, value
        elif name in ("link", "links"):
            for at, link in enumerate(value[:20]):
                if isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation")):
                    target = "href" if "href" in link else "url"
                    yield f"{inner}[{at}].{target}", "next", name, link.get(target)


def _xml_fields(root: Any) -> Iterator[tuple[str, str, str, Any]]:
    for href in root.xpath("(*|head/*)[local-name()='link'][@rel='next']/@href")[:1]:
        yield "//*[local-name()='link'][@rel='next']/@href", "next", "", str(href)
    # The children of a short root may be groups, such as `<meta>`. Those of a long one are records.
    leaves = root.xpath("*[not(*)]" + " | */*[not(*)][last() < 20]" * (len(root) < 20))
    tags = Counter(leaf.tag for leaf in leaves)
    for leaf in leaves[:100]:
        if tags[leaf.tag] == 1 and (value := (leaf.text or "").strip()):
            tag = leaf.tag.rpartition("}")[2]
            name = re.sub(r"[^a-z]", "", tag.lower())
            yield f"//*[local-name()='{tag}']", name, "", {"true": True, "false": False}.get(value, value)
