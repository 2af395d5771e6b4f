"""Small operations on URLs. None of them changes the parts that it is not about."""

import re
from urllib.parse import quote, unquote_plus, urljoin, urlsplit

from rowcall.errors import RowError

SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")
_VISIBLE = "".join(map(chr, range(33, 127)))
_AUTHORITY = re.compile(r"([^/?#]*//(?:[^/?#]*@)?)([^/?#:]*)(.*)", re.DOTALL)


def escaped(value: str) -> str:
    """One path segment, or one name or value of a query."""
    return value if value.isalnum() and value.isascii() else quote(value, safe="")


def tidy(text: str) -> str:
    """Part of a URL as someone wrote it, with only what cannot be sent encoded."""
    return quote(text, safe=_VISIBLE)


def sendable(url: str) -> str:
    """A whole URL. Raises RowError unless it is http or https."""
    match = _AUTHORITY.fullmatch(url)
    if not match or not url.lower().startswith(("http://", "https://")) or not match[2]:
        raise RowError(f"{url[:200]!r} is not an http or https URL")
    try:
        host = match[2] if match[2].isascii() else match[2].encode("idna").decode()
    except UnicodeError:
        raise RowError(f"{match[2]!r} is not a host name") from None
    return tidy(match[1] + host + match[3])


def origin_of(url: str) -> tuple[str, str, int]:
    try:
        parts = urlsplit(url)
        # Parsers disagree on where a backslash ends the host, so such a URL is no one's origin.
        if "\\" not in parts.netloc:
            return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    raise RowError(f"{url[:200]!r} is not a valid URL")


def same_origin(home: str, url: str) -> bool:
    """Moving from http to https on the usual ports counts as staying."""
    old, new = origin_of(home), origin_of(url)
    return old == new or (old, new) == (("http", old[1], 80), ("https", old[1], 443))


def resolve(base: str, link: str) -> str:
    link = link.strip()
    try:
        return sendable(link if SCHEME.match(link) else urljoin(base, link))
    except ValueError:
        raise RowError(f"{link[:200]!r} is not a valid URL") from None


def query_pairs(url: str) -> list[tuple[str, str]]:
    """Each parameter's decoded name, and its whole text as it stands in the URL."""
    query = url.partition("#")[0].partition("?")[2]
    return [(unquote_plus(pair.partition("=")[0]), pair) for pair in query.split("&") if pair]


def with_query(url: str, query: str) -> str:
    if not query:
        return url
    url = url.partition("#")[0]
    return url + ("?" if "?" not in url else "" if url.endswith(("?", "&")) else "&") + query


def with_missing(url: str, query: str) -> str:
    present = {name for name, _ in query_pairs(url)}
    return with_query(url, "&".join(pair for name, pair in query_pairs("?" + query) if name not in present))


def with_param(url: str, name: str, value: str) -> str:
    """`url` with this one value for the parameter."""
    others = [pair for key, pair in query_pairs(url) if key != name]
    pair = f"{quote(name, safe='$[]')}={escaped(value)}"
    return url.partition("#")[0].partition("?")[0] + "?" + "&".join([*others, pair])
