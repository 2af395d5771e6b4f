"""From a file or plain data to a checked flow, with errors that name their line."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from rowcall.errors import SettingError, UsageError
from rowcall.flow.model import Flow, Shared

Keys = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)
MAX_FILE = 2_000_000

_OTHER_NAMES = {
    "body": "json",
    "data": "json",
    "params": "query",
    "pagination": "paginate",
    "paging": "paginate",
    "retries": "retry",
    "rate_limit": "rate",
    "records": "rows",
    "fields": "columns",
    "endpoint": "url",
    "authentication": "auth",
    "verify": "tls",
}


@dataclass(frozen=True)
class Origin:
    """Where settings were written."""

    name: str = ""
    """The file's name. Empty for flags and keywords."""
    lines: Mapping[Keys, int] = field(default_factory=dict)

    def line(self, keys: Keys) -> int | None:
        known: Keys = ()
        for key in keys:  # Short forms leave out levels, such as the list around a single output.
            if (*known, key) in self.lines:
                known = (*known, key)
        return self.lines.get(known)

    def error(self, message: str, keys: Keys) -> UsageError:
        named = [str(key) for key in (keys[2:] if keys[:1] == ("steps",) else keys) if isinstance(key, str)]
        line = self.line(keys)
        place = [f"{self.name}, line {line}" if line else self.name, ".".join(named)]
        return Mistake(": ".join(filter(None, [*place, message])), keys, line)

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Gives its place to a SettingError from the part that `keys` lead to."""
        try:
            yield
        except SettingError as error:
            raise self.error(str(error), (*keys, *error.keys)) from None


class Mistake(UsageError):
    """A wrong setting, with its place."""

    def __init__(self, message: str, keys: Keys = (), line: int | None = None) -> None:
        super().__init__(message)
        self.keys = keys
        self.line = line


@dataclass(frozen=True)
class Job:
    """A flow, with all else that says what it means."""

    flow: Flow
    folder: Path
    """What its paths are relative to."""
    params: Mapping[str, Any]
    origin: Origin = Origin()
    path: Path | None = None


def home() -> Path:
    """The per-user folder."""
    if named := os.environ.get("ROWCALL_HOME"):
        return Path(named).expanduser()
    import platformdirs

    return platformdirs.user_config_path("rowcall", appauthor=False)


def shared() -> Shared:
    path = home() / "connections.yaml"
    if not path.exists():
        return Shared.model_construct()
    data, origin = _parsed(read_text(path), str(path))
    return validated(Shared, data or {}, origin, {})


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE + 1)
        if len(data) > MAX_FILE:
            raise UsageError(f"{path} is larger than 2 MB, the limit for a flow file")
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8") from None


def _parsed(text: str, name: str) -> tuple[Any, Origin]:
    from rowcall.flow.yaml import parse

    data, lines = parse(text, name)
    return data, Origin(name, lines)


def load(
    path: str | os.PathLike[str], params: Mapping[str, Any] | None = None, *, text: str | None = None
) -> Job:
    """The flow in a file. `text` stands in for what the file holds."""
    file = Path(path)
    data, origin = _parsed(read_text(file) if text is None else text, str(path))
    if not isinstance(data, dict):
        raise UsageError(f"{path} is not a flow: it needs at least `steps:`")
    return build(data, params, origin=origin, path=file.resolve())


def build(
    data: dict[str, Any],
    params: Mapping[str, Any] | None = None,
    *,
    origin: Origin | None = None,
    path: Path | None = None,
) -> Job:
    origin = origin or Origin()
    if isinstance(version := data.get("version"), int) and version > 1:
        raise origin.error("this flow was written for a newer rowcall. Upgrade rowcall", ("version",))
    declared = data["params"] if isinstance(data.get("params"), dict) else {}
    values = dict(declared)
    for name, value in (params or {}).items():
        if name not in declared and f"${{param:{name}" not in repr(data):
            raise UsageError(f"the flow has no parameter `{name}`{suggestion(name, list(declared))}")
        values[name] = _like(declared.get(name), value)
    flow = validated(Flow, data, origin, values)
    return Job(flow, path.parent if path else Path.cwd(), values, origin, path)


def _like(default: Any, value: Any) -> Any:
    """Text from the command line takes the type of the parameter's default, if that changes nothing in it."""
    if isinstance(value, str) and isinstance(default, int | float | list | dict):
        given, _ = _parsed(value, "--param")
        if isinstance(given, type(default)) or (
            type(default) in (int, float) and type(given) in (int, float)
        ):
            return given
    return value


def validated(model: type[M], data: Any, origin: Origin, params: Mapping[str, Any]) -> M:
    while True:
        try:
            return model.model_validate(data)
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        # Text settings keep their placeholders until they are used. Numbers and choices need them now.
        filled = data
        for error in errors:
            filled = _filled(filled, error["loc"], params)
        if filled == data:
            error = max(errors, key=lambda error: (error["type"] == "extra_forbidden", len(error["loc"])))
            raise origin.error(*_explained(model, error))
        data = filled


def _filled(data: Any, keys: Keys, params: Mapping[str, Any]) -> Any:
    if isinstance(data, str):

        def value(match: re.Match[str]) -> str:
            found = (params if match[1] == "param" else os.environ).get(match[2])
            return match[0] if found is None or "${" in str(found) else str(found)

        return re.sub(r"\$\{(param|env):([^}|]+)\}", value, data)
    if not keys:
        return data
    key, rest = keys[0], keys[1:]
    if isinstance(data, dict) and key in data:
        return data | {key: _filled(data[key], rest, params)}
    if isinstance(data, list) and isinstance(key, int):
        return [_filled(item, rest, params) if at == key else item for at, item in enumerate(data)]
    return _filled(data, rest, params)


def _explained(model: type[BaseModel], error: Any) -> tuple[str, Keys]:
    # pydantic puts the names of a union's members among the keys.
    keys = tuple(
        key for key in error["loc"] if not re.search(r"^<\w+>$|\[|^(constrained-)?(int|str)$", str(key))
    )
    kind = error["type"]
    if kind == "extra_forbidden":
        keys = keys if keys[-1:] == error["loc"][-1:] else (*keys, error["loc"][-1])
        key, known = str(keys[-1]), _keys_at(model, error["loc"][:-1])
        if _OTHER_NAMES.get(key) in known:
            return f"unknown key; did you mean `{_OTHER_NAMES[key]}`?", keys
        return f"unknown key{suggestion(key, known)}", keys
    if kind == "missing":
        return "this is required", keys
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"]) or [error["ctx"]["expected"]]
        close = get_close_matches(str(error["input"]), choices, 1)
        meant = f"; did you mean `{close[0]}`?" if close else ""
        return f"expected one of {', '.join(choices)}{meant}", keys
    if kind in ("dict_type", "model_type", "model_attributes_type"):
        return "expected keys with values, such as `{name: value}`", keys
    return re.sub(r"^Value error, ", "", error["msg"]).replace("Input should be", "expected"), keys


def _keys_at(model: type[BaseModel], keys: Keys) -> list[str]:
    models = [model]
    for key in keys:
        fields = [
            info for each in models for name, info in each.model_fields.items() if key in (name, info.alias)
        ]
        if fields:
            models = [inner for info in fields for inner in models_in(info.annotation)]
    return list({info.alias or name: 0 for each in models for name, info in each.model_fields.items()})


def models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in get_args(annotation) for model in models_in(inner)]


def suggestion(wanted: str, known: list[str]) -> str:
    """The end of a message about a name that does not exist."""
    if close := get_close_matches(wanted.lower(), known, 1):
        return f"; did you mean `{close[0]}`?"
    return f"; expected one of {', '.join(known)}" if known else ""
