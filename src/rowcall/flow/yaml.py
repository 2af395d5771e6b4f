"""YAML 1.2 as plain data that remembers its lines. `010`, `1.10` and dates stay as they were written."""

import io
import re
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from rowcall.errors import UsageError

Keys = tuple[str | int, ...]
MAX_VALUES = 1_000_000
MAX_DEPTH = 100

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,3999}")
_FRACTION = re.compile(r"-?(?:0|[1-9][0-9]*)\.[0-9]+")
_HINTS = {
    r"\s*```": "Remove the lines with ```, which belong to the page that this was copied from",
    r" *\t": "Indent with spaces, not tabs",
    r"[^#\n]*?(?:^|[:-]| )\xa0": "A no-break space stands where a plain space belongs. Type the spaces anew",
    r"\s*//": "A comment starts with #",
    r"[^\[{]*[\[{].*[^\"']\$\{": 'Inside [ ] or { }, put quotes around a placeholder: "${name}"',
}


def parse(text: str, name: str) -> tuple[Any, dict[Keys, int]]:
    """The data, and the line of each key and item."""
    lines: dict[Keys, int] = {}
    reader = YAML(typ="safe", pure=True)
    reader.max_depth = MAX_DEPTH
    try:
        root = reader.compose(text)
        return (None if root is None else _data(root, (), lines, name, [MAX_VALUES])), lines
    except (MaxDepthExceededError, RecursionError):
        raise UsageError(
            f"{name} is nested over {MAX_DEPTH} levels deep, or an alias refers to itself"
        ) from None
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line
        near = text.splitlines()[max(line - 1, 0) : line + 1]  # A mistake may show only in the next line.
        hints = (hint for each in reversed(near) for sign, hint in _HINTS.items() if re.match(sign, each))
        hint = f". {hint}" if (hint := next(hints, "")) else ""
        raise UsageError(f"{name}, line {line + 1}: this is not valid YAML: {error.problem}{hint}") from None
    except (YAMLError, ValueError, AssertionError) as error:
        raise UsageError(f"{name} is not valid YAML: {str(error).splitlines()[0]}") from None


def _data(node: Node, keys: Keys, lines: dict[Keys, int], name: str, room: list[int]) -> Any:
    room[0] -= 1
    if room[0] < 0:
        raise UsageError(
            f"{name} holds more than the limit of {MAX_VALUES:,} values, with its aliases expanded"
        )
    lines.setdefault(keys, node.start_mark.line + 1)
    if isinstance(node, SequenceNode):
        return [_data(item, (*keys, at), lines, name, room) for at, item in enumerate(node.value)]
    if not isinstance(node, MappingNode):
        return _scalar(_mended(node, name))
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value in node.value:
        place = f"{name}, line {key.start_mark.line + 1}"
        if not isinstance(key, ScalarNode):
            raise UsageError(f"{place}: a key must be plain text")
        if _mended(key, name).value in own:
            raise UsageError(f"{place}: `{key.value}` is given twice")
        if key.value == "<<" and not key.style:
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(source, MappingNode):
                    raise UsageError(f"{place}: `<<` takes a mapping")
                merged = _data(source, keys, lines, name, room) | merged
        else:
            lines[*keys, key.value] = key.start_mark.line + 1
            own[key.value] = _data(value, (*keys, key.value), lines, name, room)
    return merged | own


def _mended(node: Node, name: str) -> Node:
    """JSON escapes an emoji as two halves, which the parser leaves apart."""
    if not node.value.isascii():
        try:
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise UsageError(
                f"{name}, line {node.start_mark.line + 1}: a \\u escape is half a character"
            ) from None
    return node


def _scalar(node: Any) -> Any:
    text: str = node.value
    if node.style or str(node.tag).endswith(":str"):
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FRACTION.fullmatch(text):
        return float(text) if repr(float(text)) == text else Decimal(text)
    return text


def dump(data: Any) -> str:
    """Block style, in the order given."""
    yaml = YAML()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.ignore_aliases = lambda data: True
    yaml.representer.add_representer(
        Decimal, lambda writer, value: writer.represent_scalar("tag:yaml.org,2002:float", format(value, "f"))
    )
    yaml.representer.add_representer(str, _represent_text)
    text = io.StringIO()
    yaml.dump(data, text)
    return text.getvalue()


def _represent_text(writer: Any, value: str) -> Any:
    """The reader takes these three characters for line breaks, unless they are escaped."""
    style = '"' if re.search("[\x85\u2028\u2029]", value) else None
    return writer.represent_scalar("tag:yaml.org,2002:str", value, style=style)
