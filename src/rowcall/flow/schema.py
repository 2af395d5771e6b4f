"""The JSON Schema of flow files: the model's own, with the short forms that its validators take."""

from typing import Any

from rowcall.flow.model import Flow

_SHORT_FORMS = {
    "Source": ["string"],
    "ColumnOf": ["string"],
    "Output": ["string"],
    "Sending": ["string"],
    "Part": ["string", "number", "boolean", "null"],
    "Call": ["string"],
    "Paginate": ["string"],
    "Cache": ["string", "number"],
    "Batch": ["string", "integer"],
    "Retry": ["string", "integer", "boolean"],
}
_PLACEHOLDER = {"type": "string", "pattern": r"\$\{(param|env):"}


def flow_schema() -> dict[str, Any]:
    schema = Flow.model_json_schema()
    for name, definition in schema["$defs"].items():
        definition["type"] = ["object", *_SHORT_FORMS.get(name, [])]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_loosened(schema)}


def _loosened(node: Any) -> Any:
    """One item may stand for a list, a number for text, and a parameter for a number."""
    if isinstance(node, list):
        return list(map(_loosened, node))
    if not isinstance(node, dict):
        return node
    node = {"anyOf" if key == "oneOf" else key: _loosened(value) for key, value in node.items()}
    about = {key: node[key] for key in ("description", "title", "default") if key in node}
    if node.get("type") == "array" and node.get("items"):
        return about | {"anyOf": [node, node["items"]]}
    if node.get("type") in ("integer", "number", "boolean"):
        return about | {"anyOf": [node, _PLACEHOLDER]}
    return (
        node | {"type": ["string", "number"]} if node.get("type") == "string" and "enum" not in node else node
    )
