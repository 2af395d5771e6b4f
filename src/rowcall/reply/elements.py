"""XML and HTML elements as values.

`flat` gives a table's row, in which an element has the same columns whether it occurs once or twice.
`nested` gives JSON, for JSONPath, JSONata and the layouts.
"""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any

from lxml import etree

from rowcall.errors import RowError
from rowcall.reply.markup import is_html
from rowcall.values.keys import Own
from rowcall.values.loose import Many

TEXT = "#text"
MAX_REPEATED_FIELDS = 1000

_XML_NAMESPACE = "http://www.w3.org/XML/1998/namespace"
_UNSEEN = {"script", "style", "template", "head"}
_BLOCKS = re.compile(
    "[bht]r|p|div|li|[uod]l|d[td]|table|t[dh]|h[1-6]|pre|blockquote|section|article|header|footer"
)


def name_of(element: Any) -> str:
    """As the document spells it: `title` or `dc:creator`."""
    tag: str = element.tag
    return tag if tag[0] != "{" else _prefixed(element.prefix, tag)


@lru_cache(4096)
def _prefixed(prefix: str | None, tag: str) -> str:
    local = tag.rpartition("}")[2]
    return f"{prefix}:{local}" if prefix else local


def _attribute(element: Any, name: str) -> str:
    if name[0] == "{":
        prefixes = {uri: prefix for prefix, uri in element.nsmap.items() if prefix} | {_XML_NAMESPACE: "xml"}
        name = _prefixed(prefixes.get(name[1:].partition("}")[0]), name)
    return f"@{name}"


def children_of(element: Any) -> dict[str, list[Any]]:
    by_tag: defaultdict[str, list[Any]] = defaultdict(list)
    for child in element:
        by_tag[child.tag].append(child)
    groups: dict[str, list[Any]] = {}
    for same in by_tag.values():
        groups.setdefault(name_of(same[0]), []).extend(same)
    return groups


def _has_prose(element: Any) -> bool:
    """Whether there is text among its children, which are then markup within that text."""
    if (text := element.text) and not text.isspace():
        return True
    return any((tail := child.tail) and not tail.isspace() for child in element)


def _text(element: Any) -> str | None:
    return "".join(element.itertext()) or None


def visible_text(element: Any) -> str:
    """The text of HTML as a browser shows it, on one line."""
    if not len(element):
        text = element.text or ""
        return text if element.tag in _UNSEEN else " ".join(text.split())
    pieces: list[str] = []
    _gather(element, pieces)
    return " ".join("".join(pieces).split())


def _gather(element: Any, pieces: list[str]) -> None:
    pieces.append(element.text or "")
    for child in element:
        gap = " " * bool(_BLOCKS.fullmatch(child.tag))
        pieces.append(gap)
        if child.tag not in _UNSEEN:
            _gather(child, pieces)
        pieces.append(gap + (child.tail or ""))


def value_of(match: Any, html: bool | None = None) -> Any:
    """The cell for one result of an XPath."""
    if type(match) is etree._Element:
        if is_html(match) if html is None else html:
            return visible_text(match) or None
        return _text(match) if len(match) else match.text
    if isinstance(match, float):
        return int(match) if match.is_integer() and abs(match) < 2**53 else None if match != match else match
    return match[1] if isinstance(match, tuple) else match  # a namespace comes as a pair


def flat(record: Any) -> dict[Any, Any]:
    """Names such as `author.name` and `link.@href`. Where elements repeat, a cell has an item for each."""
    row: dict[Any, Any] = {}
    for name, value in record.items():
        row[_attribute(record, name)] = value
    if not len(record):
        if record.text or not row:
            row[name_of(record)] = record.text
    elif _add_children(record, "", row):
        row[Own(name_of(record)) if name_of(record) in row else name_of(record)] = value_of(record)
    return row


def _add_children(parent: Any, prefix: str, row: dict[Any, Any]) -> bool:
    """Also says whether there is prose among them."""
    prose = bool((text := parent.text) and not text.isspace())
    seen = set()
    repeated = {}
    for child in parent:
        if (tail := child.tail) and not tail.isspace():
            prose = True
        tag = child.tag
        if tag in seen:
            repeated[tag] = True
            continue
        seen.add(tag)
        name = prefix + (tag if tag[0] != "{" else _prefixed(child.prefix, tag))
        if len(child) or child.keys() or "." in tag:
            _add(child, name, row)
        else:
            row[name] = child.text
    for tag in repeated:
        same = list(parent.iterchildren(tag))
        parts: list[dict[Any, Any]] = [{} for _ in same]
        name = prefix + name_of(same[0])
        for child, part in zip(same, parts, strict=True):
            _add(child, name, part)
        _align(row, parts)
    return prose


def _align(row: dict[Any, Any], parts: list[dict[Any, Any]]) -> None:
    keys = {key: None for part in parts for key in part}
    if len(keys) > MAX_REPEATED_FIELDS:
        raise RowError(
            f"an element that repeats inside a record has more than the limit of {MAX_REPEATED_FIELDS:,} different "
            "fields. Make it the record with `rows`, or choose some with `columns`"
        )
    for key in keys:
        row[key] = Many([part.get(key) for part in parts])


def _add(element: Any, name: str, row: dict[Any, Any]) -> None:
    # A tag with a dot in it has a key of its own, as its name may also be that of a nested element.
    key = Own(name) if "." in element.tag.rpartition("}")[2] else name
    attributes = element.items()
    inner: dict[Any, Any] = {}
    if not len(element):
        if (text := element.text) or not attributes:
            row[key] = text
    elif _add_children(element, f"{name}.", inner):
        row[key] = value_of(element)
        inner = {}
    for attribute, value in attributes:
        row[f"{name}.{_attribute(element, attribute)}"] = value
    row.update(inner)


def nested(element: Any) -> Any:
    """Text, or an object with `@attribute`s, children (a list if they repeat) and `#text`."""
    value: dict[str, Any] = {_attribute(element, name): each for name, each in element.items()}
    if not len(element):
        return {**value, TEXT: element.text} if value and element.text else value or element.text
    for name, same in children_of(element).items():
        value[name] = nested(same[0]) if len(same) == 1 else list(map(nested, same))
    if _has_prose(element):
        value[TEXT] = _text(element)
    return value


def as_document(element: Any) -> Any:
    """As `nested`. A path into the root may start with the root's own name, or leave it out."""
    value = nested(element)
    if element.getparent() is not None:
        return value
    return {name_of(element): value, **(value if isinstance(value, dict) else {})}
