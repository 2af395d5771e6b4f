"""Queries on text, and regular expressions with a time limit."""

from collections.abc import Callable, Iterator
from typing import Any

from rowcall.errors import RowError, SettingError

REGEX_SECONDS = 5.0


class Pattern:
    def __init__(self, source: str) -> None:
        import regex

        try:
            self._compiled = regex.compile(source)
        except (regex.error, RecursionError, OverflowError, ValueError) as error:
            raise SettingError(f"{source} is not a valid regular expression: {error}") from None

    def search(self, text: str, start: int = 0) -> Any:
        return self._timed(self._compiled.search, text, start)

    def finditer(self, text: str) -> Iterator[Any]:
        matches: list[Any] = self._timed(lambda **limit: list(self._compiled.finditer(text, **limit)))
        return iter(matches)

    def sub(self, replacement: Any, text: str, count: int = 0) -> Any:
        return self._timed(self._compiled.sub, replacement, text, count)

    def split(self, text: str, maxsplit: int = 0) -> Any:
        return self._timed(self._compiled.split, text, maxsplit)

    def _timed(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments, timeout=REGEX_SECONDS)
        except TimeoutError:
            raise RowError(
                f"the regular expression {self._compiled.pattern} ran past the limit of {REGEX_SECONDS:g} "
                "seconds. Avoid a repeat inside a repeat, such as (a+)+"
            ) from None


TextQuery = Callable[[str], str | None]


def first_group(source: str) -> TextQuery:
    pattern = Pattern(source)

    def query(text: str) -> str | None:
        match = pattern.search(text)
        return match[min(match.re.groups, 1)] if match else None

    return query


def between(markers: tuple[str, str]) -> TextQuery:
    """An empty marker stands for the start or the end of the text."""
    opening, closing = markers

    def query(text: str) -> str | None:
        if (start := text.find(opening)) < 0:
            return None
        start += len(opening)
        end = text.find(closing, start) if closing else len(text)
        return text[start:end] if end >= 0 else None

    return query


def region(sources: tuple[str, str]) -> TextQuery:
    opening, closing = map(Pattern, sources)

    def query(text: str) -> str | None:
        start = opening.search(text)
        end = start and closing.search(text, start.end())
        return text[start.end() : end.start()] if end else None

    return query


def at_index(place: tuple[int, int]) -> TextQuery:
    offset, length = place
    return lambda text: text[offset : offset + length] if offset < len(text) else None


TEXT_QUERIES: dict[str, Callable[[Any], TextQuery]] = {
    "regex": first_group,
    "between": between,
    "region": region,
    "index": at_index,
}
