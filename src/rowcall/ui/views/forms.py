"""Forms made from the flow's models: a field's type chooses its control, and its docstring is its help."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rowcall.flow.load import Keys
from rowcall.flow.yaml import parse
from rowcall.ui.draft import Data, get, put, renamed, section
from rowcall.ui.views.kit import (
    choice,
    clickable,
    column_chips,
    div,
    icon,
    icon_button,
    labelled,
    prose,
    tag,
    text_box,
    tick,
)
from rowcall.ui.views.session import Session
from rowcall.ui.views.words import CHOICES, HELP, label_of
from rowcall.values.json import dumps, text

Model = type[BaseModel]
_NESTED = ("multipart", "values")
_RARE = (
    "lifetime",
    "renew_on",
    "renew_if",
    "expires_in",
    "prefix",
    "token_params",
    "authorize_params",
    "client_in",
    "realm",
)
_LONG = ("sql", "xml", "text")


def fields_of(model: Model) -> dict[str, FieldInfo]:
    model.model_rebuild()
    return {info.alias or name: info for name, info in model.model_fields.items()}


def _kinds(annotation: Any) -> list[Any]:
    """The types that a value may have."""
    if get_origin(annotation) is Annotated:
        return _kinds(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for each in get_args(annotation) for kind in _kinds(each)]
    return [] if annotation is NoneType else [annotation]


def _models(kinds: list[Any]) -> list[Model]:
    return [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]


def choices_of(info: FieldInfo) -> list[str]:
    kinds = _kinds(info.annotation)
    if any(get_origin(kind) is not Literal for kind in kinds):
        return []
    return [each for kind in kinds for each in get_args(kind)]


def _typed(value: str) -> Any:
    """As YAML would read it if it were written with no quotes, for whole numbers only."""
    return int(value) if re.fullmatch(r"0|[1-9][0-9]{0,17}", value) else value or None


def _flat(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return not any(isinstance(each, dict | list) for each in items)


class Form:
    """The settings at `keys` in the flow. Each is drawn at most once, so `rest` can draw all the others."""

    def __init__(self, session: Session, model: Model, keys: Keys, columns: list[str] | None = None) -> None:
        self.session = session
        self.keys = keys
        self.data: Data = section(session.draft.data, keys)
        self.fields = fields_of(model)
        self.drawn: set[str] = set()
        self.columns = columns or []

    def put(self, key: str, value: Any) -> None:
        self.session.edit(lambda data: put(data, (*self.keys, key), value))

    def marks(self, key: str) -> dict[str, Any]:
        """The attributes that tell this field's control from others, and say if its value is wrong."""
        keys = (*self.keys, key)
        return {"key": repr(keys), "aria_invalid": "true" if self.session.blames(keys) else None}

    def show(self, *keys: str) -> None:
        for key in keys:
            if key in self.fields and key not in self.drawn:
                self.field(key)

    def rest(self, *, skip: Collection[str] = ()) -> None:
        self.show(*(key for key in self.fields if key not in skip))

    @contextmanager
    def fold(self, title: str, keys: Collection[str], name: str = "") -> Iterator[bool]:
        """Gives whether it is open. Its header counts those of `keys` that are set."""
        place = (*self.keys, name or title)
        count = sum(self.data.get(key) is not None for key in keys)
        blamed = any(self.session.blames((*self.keys, key)) for key in keys)
        opened = self.session.folds.get(place, blamed)
        if blamed:
            self.session.folds.setdefault(place, True)
        with div("fold", key=repr(place)):
            with clickable(
                "fold-head", lambda: self.session.fold(place, not opened), aria_expanded=str(opened).lower()
            ):
                icon("chevron_right")
                tag("span", "grow", title)
                if count:
                    tag("span", "badge", f"{count} set" if len(keys) > 1 else "set", aria_hidden="true")
            with div("fold-body" if opened else "hidden"):
                yield opened

    def group(self, title: str, *keys: str) -> None:
        """A fold with these fields, or with all that are left."""
        keys = tuple(key for key in keys or self.fields if key in self.fields and key not in self.drawn)
        with self.fold(title, keys) as opened:
            self.show(*keys if opened else ())
        self.drawn.update(keys)

    def field(
        self, key: str, *, label: str | None = None, help: str | None = None, **attributes: Any
    ) -> None:
        self.drawn.add(key)
        info, value = self.fields[key], self.data.get(key)
        kinds = _kinds(info.annotation)
        label = label or label_of(key)
        help = HELP.get(key, info.description) if help is None else help
        origins: set[Any] = {get_origin(kind) for kind in kinds}
        inner = [
            each for kind in kinds if get_origin(kind) in (list, dict) for each in _kinds(get_args(kind)[-1])
        ]
        default = None if info.is_required() or info.default_factory else info.default
        if models := _models(kinds):
            with self.fold(label, [key], key) as opened:
                if opened:
                    prose(help or "", "help")
                    self.nested(key, models)
        elif kinds == [bool]:
            with div("field"):
                tick(
                    label,
                    bool(default if value is None else value),
                    lambda on: self.put(key, None if on == default else on),
                    **self.marks(key),
                )
                prose(help or "", "help")
        else:
            with labelled(label, help, key):
                if options := choices_of(info):
                    self.choice(key, label, options, default)
                elif (
                    origins == {dict}
                    and isinstance(value, dict | None)
                    and _flat(value)
                    and key not in _NESTED
                ):
                    self.pairs(key, label)
                elif (
                    list in origins
                    and inner
                    and set(inner) == {str}
                    and not isinstance(value, dict)
                    and _flat(value)
                ):
                    self._list(key, label, value, attributes)
                elif isinstance(value, dict | list) or (
                    Any in kinds or (origins & {dict, list, tuple} and key not in _LONG)
                ):
                    self.structured(key, label)
                else:
                    if info.json_schema_extra == {"format": "password"} and "${" not in text(value):
                        attributes["type"] = "password"
                    change = str if key in _LONG else str.strip
                    convert = (lambda new: new or None) if kinds == [str] or key in _LONG else _typed
                    text_box(
                        label,
                        text(value),
                        lambda new: self.put(key, convert(change(new))),
                        "code" if key in _LONG else "",
                        lines=4 * (key in _LONG),
                        **{"placeholder": text(default) if default else None} | self.marks(key) | attributes,
                    )

    def choice(self, key: str, label: str, options: list[str], default: Any) -> None:
        names = {each: CHOICES.get((key, each), each) for each in options}
        names = names if default else {"": CHOICES.get((key, ""), "Default")} | names
        value = text(self.data.get(key) or default)
        choice(
            label,
            names,
            value,
            lambda new: self.put(key, None if new in ("", default) else new),
            **self.marks(key),
        )

    def _list(self, key: str, label: str, value: Any, attributes: dict[str, Any]) -> None:
        def change(new: str) -> None:
            items = [each.strip() for each in new.split(",") if each.strip()]
            self.put(key, items[0] if len(items) == 1 and key == "rate" else items or None)

        shown = ", ".join(map(text, value)) if isinstance(value, list) else text(value)
        text_box(label, shown, change, **self.marks(key) | attributes)

    def structured(self, key: str, label: str) -> None:
        """Any data, as JSON. YAML is taken too."""
        value = self.data.get(key)
        shown = value if isinstance(value, str | None) else msgspec.json.format(dumps(value)).decode()
        lines = min(14, max(3, (shown or "").count("\n") + 1))
        box = text_box(
            label,
            shown or "",
            lambda new: self.put(key, parse(new, label)[0]),
            "code",
            lines=lines,
            **self.marks(key),
        )
        if key in ("json", "multipart"):
            column_chips(box, self.columns)

    def pairs(self, key: str, label: str) -> None:
        """A name and a value on each line, and an empty line for the next."""
        keys = (*self.keys, key)
        pairs: Data = get(self.session.draft.data, keys) or {}

        def change(at: int, name: str | None, value: str | None) -> None:
            def edit(data: Data) -> None:
                now = dict(get(data, keys) or {})
                old = list(now)[at] if at < len(now) else None
                if old is None and name:
                    now.setdefault(name, None if key in ("query", "params") else "")
                elif old is None:
                    now[""] = value or ""
                elif name == "":
                    del now[old]
                else:
                    now = (
                        renamed(now, old, name)
                        if name
                        else now | {old: _typed(value or "") if key in ("query", "params") else value}
                    )
                put(data, keys, now or None)

            self.session.edit(edit)

        with div("pairs"):
            for at, (name, value) in enumerate([*pairs.items(), ("", None)]):
                with div("pair", key=repr((keys, at))):
                    what = f"{label.removesuffix('s')} {at + 1}"
                    text_box(
                        f"{what} name",
                        name,
                        lambda new, at=at: change(at, new.strip(), None),
                        placeholder="Name",
                    )
                    text_box(
                        f"{what} value",
                        text(value),
                        lambda new, at=at: change(at, None, new),
                        placeholder="Value",
                        list="placeholders",
                    )
                    icon_button(
                        "close",
                        f"Remove {what}",
                        lambda at=at: change(at, "", None),
                        disabled=at == len(pairs),
                    )

    def inner(self, key: str, model: Model) -> "Form":
        self.drawn.add(key)
        return Form(self.session, model, (*self.keys, key), self.columns)

    def nested(self, key: str, models: list[Model] | None = None) -> None:
        """The fields of a setting that has keys of its own. Of several models, `type` chooses one."""
        self.drawn.add(key)
        models = models or _models(_kinds(self.fields[key].annotation))
        if len(models) == 1:
            form = self.inner(key, models[0])
            if "url" in form.fields:
                form.show("url", "method")
                return form.group("Headers and body")
            return form.rest()
        types = {kind: model for model in models for kind in choices_of(fields_of(model)["type"])}
        if kind := self.variant(key, types):
            form = self.inner(key, types[kind])
            form.drawn.add("type")
            grant = text(form.data.get("grant"))
            # The help of a key that belongs to one grant starts with that grant's name.
            for name, info in form.fields.items():
                owner = re.match(r"For `(\w+)`", info.description or "")
                if owner and owner[1] != grant and name not in form.data:
                    form.drawn.add(name)
            form.show(*(name for name in form.fields if name not in _RARE))
            if form.fields.keys() - form.drawn:
                form.group("More about signing in")
        return None

    def variant(self, key: str, types: Mapping[str, Any]) -> str | None:
        """A choice of the setting's `type`. Changing it drops the keys of the earlier one."""
        self.drawn.add(key)
        kind = text(section(self.session.draft.data, (*self.keys, key)).get("type"))
        names = {each: CHOICES.get((key, each), each or "None") for each in ("", *types)}
        with labelled(label_of(key), None, key):
            choice(
                label_of(key),
                names,
                kind,
                lambda new: self.put(key, {"type": new} if new else None),
                key=repr((self.keys, key)),
            )
        return kind if kind in types else None
