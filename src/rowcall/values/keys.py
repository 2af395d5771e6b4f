"""Column keys. A key says where a column came from, so two fields never share one though their names may.

The key of an ordinary top-level field is its name, so a frame with plain names is keyed already.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from rowcall.errors import RunStopped

MAX_COLUMNS = 10_000

INSIDE = "\x1f"
_ESCAPE = "\x1e"
_OWN = "\x1d"
_ESCAPED = {ord(character): f"{_ESCAPE}u{ord(character):04x}" for character in (INSIDE, _ESCAPE, _OWN, "\0")}
_SHOWN = {ord(INSIDE): ".", ord(_ESCAPE): "\\", ord(_OWN): None}


class Own(NamedTuple):
    """The name of a field that rowcall adds. It never takes the place of a reply's field of that name."""

    name: str


def key_of(name: str | Own) -> str:
    if isinstance(name, Own):
        return key_of(name.name) + _OWN
    return name if name.isprintable() else name.translate(_ESCAPED)


def unused(name: str, taken: Callable[[str], bool], suffix: str = "") -> str:
    """`name`, or the first of `name_2`, `name_3` and so on that is free."""
    number, found = 1, name + suffix
    while taken(found):
        number += 1
        found = f"{name}_{number}{suffix}"
    return found


def name_keys(keys: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """A distinct name for each key. It depends only on the keys before it."""
    used = set(taken)
    names = {}
    for key in keys:
        name = unused(key.translate(_SHOWN), used.__contains__)
        used.add(name)
        names[key] = name
    return names


def check_width(count: int) -> None:
    if count > MAX_COLUMNS:
        raise RunStopped(
            f"the replies have more than {MAX_COLUMNS:,} different fields, the limit for one table. "
            "Choose some with `columns`; if an object is keyed by ids, end `rows` in `.*` for a row each"
        )
