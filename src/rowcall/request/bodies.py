"""Request bodies."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rowcall.errors import RowError, SettingError
from rowcall.flow.sending import Part, Sending, Written
from rowcall.request.message import Upload
from rowcall.request.placeholders import Row, Scope, Several, joined
from rowcall.request.row_query import Jsonata, compile_row_query
from rowcall.request.uploads import BINARY, Field, Files, compile_source, name_of, type_of
from rowcall.request.urls import escaped
from rowcall.values.json import dumps, loads, text

_STRING_OR_PLACEHOLDER = re.compile(r'"(?:[^"\\]|\\.)*"|(\$\{[^}]*\})')
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ENTITIES = {ord(mark): f"&#{ord(mark)};" for mark in "\r\n\t"} | str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"}
)


class Body(NamedTuple):
    content_type: str
    render: Callable[[Row], bytes | Upload]


def compile_body(spec: Sending, scope: Scope, folder: Path, jsonata: Jsonata | None) -> Body | None:
    """Paths are relative to `folder`."""
    if spec.file is not None:
        with _at("file"):
            source = compile_source(spec.file, scope, folder)
        return Body(BINARY, lambda row: Files([Field(None, source(row))]))
    if spec.multipart is not None:
        parts = [_part(name, part, scope, folder) for name, each in spec.multipart.items() for part in each]
        return Body("multipart/form-data", lambda row: Files([part(row) for part in parts]))
    if spec.json_ is not None:
        data = _as_data(spec.json_)
        if jsonata and isinstance(data, dict) and list(data) == ["jsonata"]:
            with _at("json", "jsonata"):
                make = compile_row_query(text(data["jsonata"]), scope, jsonata)
        else:
            make = _json(data, scope)
        return Body("application/json", lambda row: dumps(make(row)))
    if spec.form is not None:
        return _encoded("application/x-www-form-urlencoded", compile_pairs(spec.form, scope))
    if spec.xml is not None:
        return _encoded("text/xml; charset=utf-8", _written("xml", spec.xml, scope, jsonata, _xml_text))
    if spec.text is not None:
        return _encoded("text/plain; charset=utf-8", _written("text", spec.text, scope, jsonata, str))
    return None


def _written(
    key: str, body: Written, scope: Scope, jsonata: Jsonata | None, encode: Callable[[str], str]
) -> Callable[[Row], str]:
    if isinstance(body, str):
        return scope.text(body, encode)
    with _at(key, "jsonata"):
        if not jsonata:
            raise SettingError("this request cannot use JSONata")
        make = compile_row_query(body["jsonata"], scope, jsonata)
    return lambda row: text(make(row))


@contextmanager
def _at(*keys: str) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise SettingError(str(error), *keys) from None


def _part(name: str, part: Part, scope: Scope, folder: Path) -> Callable[[Row], Field]:
    with _at("multipart", name):
        name = scope.constants.expand(name)
        filename, kind = scope.text(part.filename), scope.text(part.content_type)
        if part.file is not None:
            source = compile_source(part.file, scope, folder)

            def file(row: Row) -> Field:
                content = source(row)
                called = filename(row) or name_of(content)
                return Field(name, content, called, kind(row) or type_of(called))

            return file
        if part.json_ is not None:
            make = _json(_as_data(part.json_), scope)
            return lambda row: Field(
                name, dumps(make(row)), filename(row) or None, kind(row) or "application/json"
            )
        write = scope.text(part.text)
        return lambda row: Field(name, write(row).encode(), filename(row) or None, kind(row) or None)


def _encoded(content_type: str, render: Callable[[Row], str]) -> Body:
    return Body(content_type, lambda row: render(row).encode())


def compile_pairs(fields: dict[str, Any], scope: Scope) -> Callable[[Row], str]:
    """A query or a form. In a batch, a list of one value repeats its name for each row."""
    parts: list[str | Callable[[Row], str]] = []
    for name, values in fields.items():
        key = (
            escaped(scope.constants.expand(name)).replace("%24", "$").replace("%5B", "[").replace("%5D", "]")
        )
        for value in values if isinstance(values, list) else [values]:
            parts += ["&" if parts else "", _pair(key, value, scope, listed=isinstance(values, list))]
    return joined(parts)


def _pair(key: str, value: Any, scope: Scope, *, listed: bool) -> str | Callable[[Row], str]:
    if value is None:
        return key
    if isinstance(value, dict):
        make = _json(value, scope)
        return lambda row: f"{key}={escaped(text(make(row)))}"
    uses = scope.uses
    pair = joined([f"{key}=", scope.text(value, escaped, escaped)])
    if scope.uses == uses:
        return pair(())
    return (lambda row: "&".join(map(pair, _each(row)))) if listed and scope.separator is not None else pair


def _each(row: Row) -> list[Row]:
    """The rows of a batch."""
    return list(zip(*row, strict=True)) if row and type(row[0]) is Several else [row]


def _as_data(template: Any) -> Any:
    """JSON text, as the command line gives it, may have placeholders outside its strings."""
    if not isinstance(template, str) or not template.lstrip().startswith(("{", "[")):
        return template
    quoted = _STRING_OR_PLACEHOLDER.sub(
        lambda match: dumps(match[1]).decode() if match[1] else match[0], template
    )
    try:
        return loads(quoted)
    except ValueError as error:
        raise SettingError(f"this is not JSON: {error}", "json") from None


def _json(template: Any, scope: Scope) -> Callable[[Row], Any]:
    uses = scope.uses
    make = _json_part(template, scope)
    if scope.uses > uses:
        return make
    constant = make(())
    return lambda row: constant


def _json_part(template: Any, scope: Scope) -> Callable[[Row], Any]:
    if isinstance(template, dict):
        fields = [(scope.text(name), _json(value, scope)) for name, value in template.items()]
        return lambda row: {name(row): make(row) for name, make in fields}
    if isinstance(template, list | tuple):
        uses = scope.uses
        items = [_json(item, scope) for item in template]
        if len(items) == 1 and scope.uses > uses and scope.separator is not None:
            return lambda row: list(map(items[0], _each(row)))
        return lambda row: [make(row) for make in items]
    if not isinstance(template, str):
        return lambda row: template
    pieces = scope.bind(template)
    if len(pieces) != 1 or isinstance(hole := pieces[0], str):
        return scope.text(template)

    def lone(row: Row) -> Any:
        value = hole.get(row)
        if type(value) is float and not math.isfinite(value):
            raise RowError(f"${{{hole.name}}} is {value}, which JSON cannot hold")
        return list(value) if type(value) is Several else value

    return lone


def _xml_text(value: str) -> str:
    if found := _NOT_XML.search(value):
        raise RowError(f"a value holds the control character {found[0]!r}, which XML cannot hold")
    return value.translate(_ENTITIES)
