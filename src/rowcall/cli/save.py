"""Writing a flow that was given as flags. Its credentials become references."""

import os
import re
from pathlib import Path
from typing import Any

from rowcall.auth.store import variable_of
from rowcall.cli.show import say
from rowcall.errors import UsageError
from rowcall.flow.yaml import dump
from rowcall.request.secrets import map_credentials
from rowcall.request.urls import SCHEME


def save_flow(data: dict[str, Any], path: Path) -> None:
    secrets: dict[str, str] = {}

    def refer(name: str, value: str) -> str:
        if "${" in value:
            return value
        scheme, token = match.groups() if (match := re.fullmatch(r"(\w+ +)(\S+)", value)) else ("", value)
        label = re.sub(r"\W+", "_", f"{path.stem}_{name}").lower()
        while secrets.setdefault(label, token) != token:
            label += "_"
        return f"{scheme}${{secret:{label}}}"

    data = map_credentials(data, refer)
    data |= {key: _rebased(data[key], path.resolve().parent) for key in ("input", "output") if key in data}
    try:
        path.write_text(dump(data), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    say(f"Saved the flow as {path}.")
    for label in secrets:
        say(
            f"It refers to the secret `{label}`: run `rowcall secret set {label}`, or set {variable_of(label)}."
        )


def _rebased(place: Any, folder: Path) -> Any:
    """Paths in a flow file are relative to that file."""
    if isinstance(place, list):
        return [_rebased(each, folder) for each in place]
    if isinstance(place, dict):
        tables = {
            name: each if isinstance(each, list) else _rebased(each, folder)
            for name, each in place.get("values", {}).items()
        }
        return (
            place
            | ({"values": tables} if tables else {})
            | ({"path": _rebased(place["path"], folder)} if "path" in place else {})
        )
    if "." not in place or SCHEME.match(place) or Path(place).is_absolute() or place.startswith(("~", "${")):
        return place
    return Path(os.path.relpath(place, folder)).as_posix()
