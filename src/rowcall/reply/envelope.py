"""Finding the list of records in a JSON reply.

The choice rests on names, never on lengths, so a page of one record reads as a full one does.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

MAX_DEPTH = 5

Names = tuple[str, ...]

LISTS = (
    "data", "items", "results", "records", "value", "values", "rows", "entries", "elements", "hits", "docs",
    "documents", "features", "edges", "nodes", "content", "objects", "resources", "list", "result", "response",
    "payload", "collection", "member", "hydramember",
)  # fmt: skip
"""What APIs call their records, the likeliest first."""
_NEVER_A_PART = {"data", "results", "records", "rows", "features"}
_WRAPPERS = {*LISTS, "embedded", "d", "message", "body"}
_ASIDE = re.compile(
    r"errors?|warnings?|links?|included?s?|facets?|aggregations|meta(data)?|responsemetadata|paging|"
    r"pagination|pageinfo|sort|filters?|context|extensions|schemas?|curies|columns|headers?|fields|shards"
)
_PAGING = re.compile(
    r"(odata|hydra)?(next|prev|has(more|next)|total.|cursor|continuation|scroll).*|.*(cursor|pagetoken|count)|"
    r"(current|per|last|num)?pages?(size|number|info|token)?|offset|limit|start(at|index)?|skip|maxresults|"
    r"paging|pagination|islast|more|done|numfound|jsonrpc|ret(max|start)|resultsizeestimate"
)
_ABOUT = re.compile(
    r"ok|success|status(code)?|code|kind|object|etag|(api)?version|took|timedout|total|size|self|href|url|"
    r"requestid|timestamp|query|odata.*|first|last"
)
_IDENTITY = {"id", "uuid", "guid", "name", "login", "slug"}


@lru_cache(4096)
def folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


@lru_cache(4096)
def is_about_the_reply(name: str) -> bool:
    """Whether a field of this name says something about the reply, and is no data."""
    return any(pattern.fullmatch(folded(name)) for pattern in (_ASIDE, _PAGING, _ABOUT))


def is_entity(names: Any) -> bool:
    """Whether fields of these names describe one thing, whose lists are parts of it."""
    plain = set(map(folded, names))
    paged = any(_PAGING.fullmatch(name) and not re.fullmatch(r"(?!total).+count", name) for name in plain)
    return bool(plain & _IDENTITY) and not paged


def find_records(document: Any) -> Names | None:
    """The names that lead to the records. None if the document is itself the one record."""
    if isinstance(document, list):
        return ()
    if not isinstance(document, dict):
        return None
    found = sorted(_candidates(document, ()))
    best = [(path, empty) for rank, empty, path in found if rank == found[0][0]]
    filled = [path for path, empty in best if not empty]
    if len(filled) > 1:
        return None
    return filled[0] if filled else best[0][0] if best else _wrapped(document)


def _candidates(holder: dict[str, Any], path: Names) -> Iterator[tuple[tuple[int, ...], bool, Names]]:
    entity = is_entity(holder)
    data = [name for name in holder if not is_about_the_reply(name)]
    for name, value in holder.items():
        plain = folded(name)
        if entity and not (plain in _NEVER_A_PART and isinstance(value, list)):
            continue
        if _ASIDE.fullmatch(plain) and (data or plain.startswith(("error", "warning")) or not value):
            continue
        if isinstance(value, list):
            known = plain in LISTS
            objects = not value or isinstance(value[0], dict)
            if objects or data == [name] or (known and isinstance(value[0], list)):
                rank = (0, len(path), LISTS.index(plain)) if known else (1, len(path))
                yield rank, not value, (*path, name)
        elif isinstance(value, dict) and len(path) < MAX_DEPTH - 1 and (plain in _WRAPPERS or data == [name]):
            yield from _candidates(value, (*path, name))


def _wrapped(document: dict[str, Any]) -> Names | None:
    """One record, or null, under a name such as `data`."""
    data = [name for name in document if not is_about_the_reply(name)]
    if len(data) == 1 and folded(data[0]) in LISTS and isinstance(document[data[0]], dict | None):
        return (data[0],)
    return None


def reports_failure(document: Any) -> bool:
    return isinstance(document, dict) and bool(
        document.get("error")
        or document.get("errors")
        or document.get("ok") is False
        or document.get("success") is False
        or str(document.get("status")).lower() in ("error", "fail", "failed", "failure")
    )


def is_bare(document: Any) -> bool:
    """Whether this is an envelope and nothing else. Some APIs leave an empty list out."""
    if not isinstance(document, dict) or reports_failure(document):
        return False
    return all(is_about_the_reply(name) or not value for name, value in document.items())


def is_empty_page(document: Any) -> bool:
    """Whether a bare envelope says by itself that it is a page, and the last."""
    if not is_bare(document) or not all(map(is_about_the_reply, document)):
        return False
    return not document or any(
        isinstance(value, dict) or not value
        for name, value in document.items()
        if _PAGING.fullmatch(folded(name)) or folded(name) in ("total", "links", "meta")
    )
