"""New data in old YAML text. Only the entries that differ are written again, and their comments stay."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, ScalarNode

from rowcall.errors import UsageError
from rowcall.flow.yaml import dump, parse

_DASH = re.compile(r"(?:\s|#.*)*+-")


class _Entry(NamedTuple):
    """A key with its value, or an item with its dash, up to the end of its last line."""

    key: Any
    node: Any
    """None where the value is an alias, or left out."""
    start: int
    end: int


def rewritten(text: str, new: dict[str, Any]) -> str:
    old, _ = parse(text, "the flow")
    text = text if text.endswith("\n") or not text else text + "\n"
    root = YAML(typ="safe", pure=True).compose(text)
    if _same_block(root, old, new):
        start, end = root.start_mark.index, _entries(text, root)[-1].end
        result = text[:start] + _block(text, root, old, new) + text[end:]
    else:
        result = "".join(f"{comment}\n" for comment in _comments(text, root, 0, len(text))) + dump(new)
    try:
        if parse(result, "the flow")[0] == new:
            return result
    except UsageError:
        pass
    raise UsageError("this part of the flow is shared through a YAML anchor. Change it under YAML")


def _same_block(node: Any, old: Any, new: Any) -> bool:
    return bool(old and new and type(old) is type(new) and getattr(node, "flow_style", True) is False)


def _entries(text: str, node: Any) -> list[_Entry]:
    entries: list[_Entry] = []
    at = node.start_mark.index
    for index, item in enumerate(node.value):
        if isinstance(node, MappingNode):
            key, value, start, after = (
                item[0].value,
                item[1],
                item[0].start_mark.index,
                item[0].end_mark.index,
            )
        else:
            dash = _DASH.search(text, at)
            assert dash
            key, value, start, after = index, item, dash.end() - 1, dash.end()
        if value.start_mark.index < after or value.start_mark.index == value.end_mark.index:
            value, last = None, after
        elif getattr(value, "flow_style", True) is False:
            last = _entries(text, value)[-1].end
        else:
            begin = value.start_mark.index
            last = begin + len(text[begin : value.end_mark.index].rstrip())
        at = text.index("\n", last)
        entries.append(_Entry(key, value, start, at))
    return entries


def _block(text: str, node: Any, old: Any, new: Any) -> str:
    """The text from the first entry's start to the last one's end."""
    entries = _entries(text, node)
    indent = " " * (entries[0].start - text.rfind("\n", 0, entries[0].start) - 1)
    mapping = isinstance(new, dict)
    if mapping:
        own = [entry.key for entry in entries]
        keys: list[Any] = [key for key in new if key in own or key not in old or old[key] != new[key]]
        if merges := "<<" in own and "<<" not in old:
            keys.insert(own.index("<<"), "<<")
        matcher = SequenceMatcher(None, own, keys, autojunk=False)
    else:
        keys = list(range(len(new)))
        matcher = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False)
    lines = ""
    for _, first, last, new_first, new_last in matcher.get_opcodes():
        for at, key in _paired(range(first, last), keys[new_first:new_last], old, new):
            entry = None if at is None else entries[at]
            if entry and at:  # The comments and blank lines above it.
                lines += text[entries[at - 1].end + 1 : text.rfind("\n", 0, entry.start) + 1]
            if key is None:
                continue
            same_key = entry and (entry.key == key or not mapping)
            if entry and same_key and ((key == "<<" and merges) or repr(old[entry.key]) == repr(new[key])):
                written = text[entry.start : entry.end]
            elif entry and same_key and _same_block(entry.node, old[entry.key], new[key]):
                written = text[entry.start : _entries(text, entry.node)[0].start]
                written += _block(text, entry.node, old[entry.key], new[key])
            else:
                comments = _comments(text, entry.node, entry.start, entry.end) if entry else []
                written = _fresh(key if mapping else None, new[key], comments, indent)
            lines += f"{indent}{written}\n"
    return lines.lstrip()[:-1]


def _paired(places: range, keys: list[Any], old: Any, new: Any) -> list[tuple[int | None, Any]]:
    """Old entries with the new ones that take their place. Steps are told apart by their names."""
    if isinstance(new, list) and len(places) != len(keys):

        def label(item: Any) -> Any:
            return isinstance(item, dict) and (item.get("name") or item.get("url") or item.get("path"))

        for at in places:
            for count, key in enumerate(keys):
                if label(old[at]) and label(old[at]) == label(new[key]):
                    before = zip_longest(range(places.start, at), keys[:count])
                    return [
                        *before,
                        (at, key),
                        *_paired(range(at + 1, places.stop), keys[count + 1 :], old, new),
                    ]
    return list(zip_longest(places, keys))


def _fresh(key: str | None, value: Any, comments: list[str], indent: str) -> str:
    lines = (
        dump({"" if key is None else key: [value] if key is None else value}).removesuffix("\n").split("\n")
    )
    if key is None:
        lines = [line[2:] for line in lines[1:]]
    if len(comments) == 1:
        lines[0] += f"  {comments[0]}"
    else:
        lines[:0] = comments
    return f"\n{indent}".join(lines)


def _comments(text: str, node: Any, start: int, end: int) -> list[str]:
    plain = ""
    for scalar in _scalars(node):
        if scalar.start_mark.index >= start:
            plain += text[start : scalar.start_mark.index] + "x"
            start = scalar.end_mark.index
    return re.findall(r"(?<!\S)#.*", plain + text[start:end])


def _scalars(node: Any) -> Iterator[Any]:
    if isinstance(node, ScalarNode):
        yield node
    elif node is not None:
        for item in node.value:
            for part in item if isinstance(item, tuple) else [item]:
                yield from _scalars(part)
