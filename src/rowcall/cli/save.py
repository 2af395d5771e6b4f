"""Writing a flow that was given as flags, or imported. Its credentials go to the secret store."""

import os
from pathlib import Path
from typing import Any

import click

from rowcall.cli.show import say
from rowcall.errors import UsageError
from rowcall.flow.base import listed
from rowcall.flow.yaml import dump
from rowcall.importers.references import keep_secrets, with_references
from rowcall.request.urls import SCHEME


def save_flow(data: dict[str, Any], path: Path) -> None:
    write_flow(*with_references(data, path.stem), path)


def write_flow(data: dict[str, Any], secrets: dict[str, str], path: Path) -> None:
    """`secrets` are the values of those that `data` refers to. The path `-` is standard output."""
    folder = path.resolve().parent
    if not folder.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    data, names = keep_secrets(data, secrets)
    data |= {key: _rebased(data[key], folder) for key in ("input", "output") if key in data}
    for settings in (*data["steps"], *data.get("connections", {}).values()):
        _rebase_files(settings, folder)
    if str(path) == "-":
        click.echo(dump(data), nl=False)
    else:
        try:
            path.write_text(dump(data), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        say(f"Saved the flow as {path}.")
    for name in names:
        say(f"A credential is stored as the secret `{name}`. To change it, run `rowcall secret set {name}`.")


def _rebase_files(settings: dict[str, Any], folder: Path) -> None:
    parts = [part for each in settings.get("multipart", {}).values() for part in listed(each)]
    places = [(holder, "file") for holder in (settings, *parts) if isinstance(holder, dict)]
    places += [(settings, "save_to"), *((settings.get("tls", {}), key) for key in ("ca", "cert", "key"))]
    for holder, key in places:
        if isinstance(place := holder.get(key), str) and folder != Path.cwd().resolve():
            holder[key] = _relative(place, folder)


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
    return _relative(place, folder) if "." in place else place


def _relative(place: str, folder: Path) -> str:
    if SCHEME.match(place) or Path(place).is_absolute() or place.startswith(("~", "${")):
        return place
    return Path(os.path.relpath(place, folder)).as_posix()
