"""Parsing XML and HTML. Entities and DTDs never read a file or the network."""

import re
import threading
from typing import Any

from lxml import etree

from rowcall.reply.body import Body, Unreadable, known_charset

_DECLARED = re.compile(
    rb"""\A<\?xml[^>]*?encoding\s*=\s*["']([\w.:-]+)|<meta[^>]+?charset\s*=\s*["']?([\w.:-]+)""",
    re.IGNORECASE,
)
_CDATA = re.compile(rb"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)", re.DOTALL)
_FORBIDDEN = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_DEFAULT_NAMESPACE = re.compile(rb"xmlns\s*=")


class _Parsers(threading.local):
    """A parser serves one thread at a time."""

    def __init__(self) -> None:
        shared: dict[str, Any] = {
            "encoding": "utf-8",
            "no_network": True,
            "remove_comments": True,
            "remove_pis": True,
            "huge_tree": True,
        }
        # `collect_ids=False` would be faster, but makes libxml2 load an external DTD after all.
        self.xml = etree.XMLParser(resolve_entities="internal", load_dtd=False, **shared)
        self.html = etree.HTMLParser(**shared)


_parsers = _Parsers()


def _own_encoding(body: Body) -> str | None:
    if b"\0" in body.start(8):
        return None  # UTF-16 and UTF-32 show in the bytes themselves
    found = _DECLARED.search(body.opening())
    name = known_charset((found[1] or found[2]).decode()) if found else None
    return "utf-8" if name and name.startswith(("utf-16", "utf-32")) else name


def text_of_body(body: Body) -> str:
    return body.text(_own_encoding(body))


def _utf8(body: Body) -> bytes:
    with body.open() as stream:
        return body.utf8(stream, _own_encoding(body)).read()


def parse_xml(body: Body, ignore_cdata: bool = False) -> Any:
    data = _utf8(body).lstrip()
    if ignore_cdata:
        data = _CDATA.sub(b"", data)
    if body.lenient:
        data = _FORBIDDEN.sub("\ufffd".encode(), data)
    body.default_namespace = bool(_DEFAULT_NAMESPACE.search(data))
    try:
        return etree.fromstring(data, _parsers.xml)
    except etree.XMLSyntaxError as error:
        cause = " ".join(str(error.msg).split())
        if cause.startswith("Premature") or (data.startswith(b"<") and not data.rstrip().endswith(b">")):
            cause = f"it is cut off ({cause})"
        raise Unreadable(f"{body.label} is not valid XML: {cause}") from None


def parse_html(body: Body) -> Any:
    return _html(_utf8(body))


def parse_fragment(source: str) -> Any:
    """Markup inside a value: XML if it says so, else HTML."""
    data = source.encode().lstrip()
    try:
        return etree.fromstring(data, _parsers.xml) if data.startswith(b"<?xml") else _html(data)
    except etree.XMLSyntaxError as error:
        raise Unreadable(f"a value in the reply is not valid XML: {error.msg}") from None


def _html(data: bytes) -> Any:
    parser = _parsers.html
    root = etree.fromstring(data if data.strip() else b"<html>", parser)
    # The parser mends what it can. Past one of its limits it stops, and would give only a part.
    if fatal := parser.error_log.filter_from_fatals():
        raise Unreadable(f"the HTML cannot be read: {fatal[0].message.strip()}")
    return etree.fromstring(b"<html>", parser) if root is None else root


def is_html(element: Any) -> bool:
    return isinstance(element.getroottree().parser, etree.HTMLParser)


def source_of(element: Any) -> str:
    return str(etree.tostring(element, encoding="unicode", with_tail=False))
