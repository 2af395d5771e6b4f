"""A step's URL template. Each value is encoded for the part of the URL that it lands in."""

import re
from collections.abc import Callable
from typing import NamedTuple

from rowcall.errors import RowError, SettingError
from rowcall.request.placeholders import Hole, Row, Scope, joined
from rowcall.request.urls import SCHEME, escaped, origin_of, sendable, tidy
from rowcall.values.json import text

_DOT_SEGMENT = re.compile(r"[^?#]*?/((?:\.|%2[eE]){1,2})(?:[/?#]|$)")
_IN_HOST = re.compile(r"[^/?#]*//[^/?#]*")
_HOLE = "\0"


class NoCall(Exception):
    """The row lacks the values for a call. It stays in the table, with nulls."""


class Address(NamedTuple):
    render: Callable[[Row], str]
    home: str | None
    """A URL of the origin that credentials belong to. None if each row has its own."""
    open: bool
    """A cell can name any server."""
    origin: str | None
    """A URL of the origin of every row's URL, if they have the same."""


def compile_address(base_url: str | None, url: str, scope: Scope) -> Address:
    base = _leading_constants(scope.bind(base_url or ""))
    own = _leading_constants(scope.bind(url))
    home = _fixed_origin(base)
    if own and isinstance(own[0], Hole):
        return Address(_from_cell(base, own, scope), home, True, None)
    pieces = own if not base or SCHEME.match(_outline(own)) else _join(base, own)
    outline = _outline(pieces)
    if not outline.lower().startswith(("http://", "https://")):
        raise SettingError("a URL starts with http:// or https://, or is relative to a `base_url`", "url")
    host = outline.split("/")[2].partition("?")[0].rpartition("@")[2]
    # `${shop}.example.com` stays within the domain that the flow names.
    is_open = _HOLE in host and not re.search(r"\0[^\0]*\.[\w-]+\.[\w.-]+(:\d+)?$", host)
    origin = _fixed_origin(pieces)
    return Address(_compiled(pieces, scope), home or origin, is_open, origin)


def _leading_constants(pieces: list[str | Hole]) -> list[str | Hole]:
    """`${env:BASE}/orders` starts with a URL, not with a path segment."""
    if pieces and isinstance(first := pieces[0], Hole) and first.fixed:
        return [text(first.get(())).strip(), *pieces[1:]]
    return pieces


def _outline(pieces: list[str | Hole]) -> str:
    return "".join(
        piece if isinstance(piece, str) else escaped(text(piece.get(()))) if piece.fixed else _HOLE
        for piece in pieces
    )


def _fixed_origin(pieces: list[str | Hole]) -> str | None:
    match = _IN_HOST.match(_outline(pieces))
    if not match or _HOLE in match[0]:
        return None
    try:
        origin_of(home := sendable(match[0].replace("%3A", ":")))
    except RowError as error:
        raise SettingError(str(error), "url") from None
    return home


def _join(base: list[str | Hole], own: list[str | Hole]) -> list[str | Hole]:
    """With exactly one slash. A query in `base_url` moves to the end."""
    base, own, query = list(base), list(own), []
    for at, piece in enumerate(base):
        if isinstance(piece, str) and "?" in piece:
            path, _, rest = piece.partition("?")
            base, query = [*base[:at], path], ["&" if "?" in _outline(own) else "?", rest, *base[at + 1 :]]
            break
    if own and not _outline(own).startswith("?"):
        base[-1:] = [base[-1].rstrip("/") if isinstance(base[-1], str) else base[-1], "/"]
        own[0] = own[0].lstrip("/") if isinstance(own[0], str) else own[0]
    return [*base, *own, *query]


def _from_cell(base: list[str | Hole], own: list[str | Hole], scope: Scope) -> Callable[[Row], str]:
    first = own[0]
    assert isinstance(first, Hole)
    under_base = _compiled(_join(base, own), scope) if base else None
    rest = _compiled(own[1:], scope, before="http://host/")
    rest_of_query = _compiled(own[1:], scope, before="http://host/?")

    def render(row: Row) -> str:
        link = text(first.get(row)).strip()
        if not link:
            raise NoCall
        if under_base and not SCHEME.match(link):
            if link.startswith("/") and len(own) == 1:
                return sendable(_outline(_join(base, [link])))
            return under_base(row)
        return sendable(link) + (rest_of_query if "?" in link else rest)(row)

    return render


def _compiled(pieces: list[str | Hole], scope: Scope, before: str = "") -> Callable[[Row], str]:
    parts: list[str | Callable[[Row], str]] = []
    seen, in_path, in_host = before, False, False
    for piece in pieces:
        if isinstance(piece, str):
            # A host name has its own encoding, which `sendable` applies.
            host = "" if before or not (match := _IN_HOST.match(seen + piece)) else match[0][len(seen) :]
            in_host |= not host.isascii()
            parts.append(host + tidy(piece[len(host) :]))
            seen += piece
            continue
        encode: Callable[[str], str]
        if "?" in seen or "#" in seen:
            encode = tidy if piece.raw else escaped
        elif _IN_HOST.fullmatch(seen) and not _in_user_info(pieces, piece):
            encode, in_host = _host, True
        else:
            encode, in_path = _raw_path if piece.raw else _segment, in_path or not piece.fixed
        write = scope.writer(piece, encode)
        try:
            parts.append(write(()) if piece.fixed else write)
        except (NoCall, RowError) as error:
            raise SettingError(
                str(error) or f"`{piece.name}` is empty, and the URL needs it", "url"
            ) from None
        seen += _HOLE
    fill = joined(parts)

    def checked(row: Row) -> str:
        url = fill(row)
        if ("/." in url or "/%2" in url) and (dots := _DOT_SEGMENT.match(url)):
            raise RowError(f"{dots[1]!r} cannot be a path segment: a server would read it as another path")
        return url

    render = checked if in_path else fill
    return (lambda row: sendable(render(row))) if in_host else render


def _in_user_info(pieces: list[str | Hole], hole: Hole) -> bool:
    after = pieces[next(at for at, piece in enumerate(pieces) if piece is hole) + 1 :]
    return bool(re.match(r"[^/?#]*@", _outline(after)))


def _segment(value: str) -> str:
    if not value or value.isspace():
        raise NoCall
    return escaped(value)


def _raw_path(value: str) -> str:
    if not value:
        raise NoCall
    return tidy(value)


def _host(value: str) -> str:
    if not value:
        raise NoCall
    if not re.fullmatch(r"[\w.-]+(:\d+)?", value):
        raise RowError(f"{value[:100]!r} cannot be part of a host name")
    return value
