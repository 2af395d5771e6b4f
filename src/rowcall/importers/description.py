"""An OpenAPI file: its references, and example values for its schemas."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rowcall.errors import UsageError
from rowcall.flow.yaml import parse
from rowcall.importers.references import exact
from rowcall.tables.encoding import decode
from rowcall.values.json import spell_out_surrogates

MAX_BYTES = 50_000_000
MAX_EXAMPLE = 2000
"""Values in one example. Schemas that refer to each other can describe any number."""

_BY_TYPE = {"integer": 1, "number": 1, "boolean": False}
_BY_FORMAT = {
    "date": "2026-01-31",
    "date-time": "2026-01-31T00:00:00Z",
    "email": "name@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


class Description:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._name = name = str(path)
        self._room = 0
        try:
            with Path(path).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from None
        if len(data) > MAX_BYTES:
            raise UsageError(f"{name} is larger than 50 MB, the limit for an OpenAPI file")
        text = decode(data, "auto", name=name)
        try:
            root = json.loads(spell_out_surrogates(text), parse_float=exact, parse_constant=str)
        except (ValueError, RecursionError):
            root = parse(text, name)[0]
        if not isinstance(root, dict) or not root.keys() & {"openapi", "swagger"}:
            raise UsageError(f"{name} is not an OpenAPI description: it has no `openapi` or `swagger` key")
        self.root: dict[str, Any] = root

    def resolved(self, node: dict[str, Any]) -> dict[str, Any]:
        seen = set()
        while isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
            if not reference.startswith("#/"):
                raise UsageError(
                    f"{self._name} refers to {reference}, which is not read. Bundle the description into one file"
                )
            target: Any = self.root
            try:
                for key in unquote(reference).split("/")[1:]:
                    key = key.replace("~1", "/").replace("~0", "~")
                    target = target[int(key) if isinstance(target, list) else key]
            except (LookupError, ValueError):
                target = None
            if target is None or reference in seen:
                raise UsageError(f"{self._name} refers to {reference}, which it does not define")
            seen.add(reference)
            node = target | {key: value for key, value in node.items() if key != "$ref"}
        return node if isinstance(node, dict) else {}  # `true` is a schema too

    def is_file(self, schema: dict[str, Any]) -> bool:
        schema = self.resolved(schema)
        schema = self.resolved(schema.get("items") or schema)
        return (
            schema.get("type") == "file" or schema.get("format") == "binary" or "contentMediaType" in schema
        )

    def example(self, holder: dict[str, Any]) -> Any:
        """A value for a parameter or a body: the description's own example, or one made from its schema."""
        holder = next(iter((holder.get("content") or {}).values()), holder)
        if isinstance(examples := holder.get("examples"), dict) and examples:
            holder = holder | {"example": self.resolved(next(iter(examples.values()))).get("value")}
        if holder.get("example") is not None:
            return holder["example"]
        self._room = MAX_EXAMPLE
        return self._made(holder.get("schema") or holder, ())

    def _made(self, node: dict[str, Any], within: tuple[str, ...]) -> Any:
        self._room -= 1
        reference = node.get("$ref") if isinstance(node, dict) else None
        if reference in within or self._room < 0:
            return None
        within, schema = (*within, reference) if reference else within, self.resolved(node)
        given = [schema.get(key) for key in ("example", "default", "const")]
        given += [
            schema[key][0]
            for key in ("examples", "enum")
            if isinstance(schema.get(key), list) and schema[key]
        ]
        if (value := next((each for each in given if each is not None), None)) is not None:
            return value
        parts = [*schema.get("allOf", ()), *(schema.get("oneOf") or schema.get("anyOf") or ())[:1]]
        made = [self._made(part, within) for part in parts]
        kind = schema.get("type")
        kind = next((each for each in kind if each != "null"), None) if isinstance(kind, list) else kind
        if made and not isinstance(made[0], dict) and "properties" not in schema:
            return made[0]
        if made or kind == "object" or "properties" in schema:
            fields = {key: each for part in made if isinstance(part, dict) for key, each in part.items()}
            required = schema.get("required")
            for name, field in (schema.get("properties") or {}).items():
                wanted = not required or not isinstance(required, list) or name in required
                if wanted and not self.resolved(field).get("readOnly"):
                    fields[name] = self._made(field, within)
            return {name: each for name, each in fields.items() if each is not None}
        if kind == "array":
            return [] if (item := self._made(schema.get("items") or {}, within)) is None else [item]
        if kind in _BY_TYPE:
            return schema.get("minimum") or _BY_TYPE[kind]
        return _BY_FORMAT.get(schema.get("format", ""), "example")
