"""The reference page, made from the model. `python -m rowcall.flow.reference` prints it."""

import inspect
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rowcall.flow.connection import Connection
from rowcall.flow.load import models_in
from rowcall.flow.model import Flow

_OPENING = """\
# Reference

Every key of a flow file. This page is made from the model: `python -m rowcall.flow.reference > docs/reference.md`.

Times are written as `500ms`, `30s`, `15m`, `2h` or `7d`, and sizes as `500KB` or `2GB`. One item may stand for a
list of one.
"""


def reference() -> str:
    models: list[type[BaseModel]] = [Flow]
    sections = [_OPENING]
    for model in models:
        lines = [f"## {model.__name__}", ""]
        if about := inspect.cleandoc(model.__dict__.get("__doc__") or ""):
            lines += [about, ""]
        fields = dict(model.model_fields)
        if issubclass(model, Connection) and model is not Connection:
            lines += ["It also takes every key of a [connection](#connection).", ""]
            fields = {name: field for name, field in fields.items() if name not in Connection.model_fields}
        lines += ["| key | values | default | |", "|---|---|---|---|"]
        for name, field in fields.items():
            inner = list(dict.fromkeys(models_in(field.annotation)))
            models += [each for each in inner if each not in models]
            values = [
                *_choices(field.annotation),
                *(f"[{each.__name__}](#{each.__name__.lower()})" for each in inner),
            ]
            about = " ".join((field.description or "").split()).replace("|", "\\|")
            lines.append(f"| `{field.alias or name}` | {', '.join(values)} | {_default(field)} | {about} |")
        sections.append("\n".join(lines) + "\n")
    return "\n".join(sections)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [f"`{value}`" for value in get_args(annotation)]
    members = () if get_origin(annotation) is dict else get_args(annotation)
    return [choice for inner in members for choice in _choices(inner)]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.default
    if "Default:" in (field.description or "") or not isinstance(value, str | int | float) or value == "":
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


if __name__ == "__main__":
    print(reference(), end="")
