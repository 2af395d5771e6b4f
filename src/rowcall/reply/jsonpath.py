"""JSONPath (RFC 9535). Leading names and indexes are followed here, and the rest by a library."""

import re
from functools import cache
from itertools import repeat
from typing import Any, Final

from rowcall.errors import RowError, SettingError


class _Missing:
    def __repr__(self) -> str:
        return "MISSING"


MISSING: Final[Any] = _Missing()

_INDEX = r"\[(0|-?[1-9][0-9]{0,14})\]|\['([^'\\\x00-\x1f]*)'\]"
# Beyond the standard, a name may hold `-`, `@` and `:`, and spaces too where the `$` is left out.
_STEP = re.compile(rf"\.((?![0-9])[\w@#$][\w@#$:-]*)(?=[.\[]|\Z)|{_INDEX}")
_BARE_STEP = re.compile(rf"\.([^.\[\]*]+)(?=[.\[]|\Z)|{_INDEX}")
_ITEMWISE = re.compile(r"(\.\*|\[\*\]|\[\?)[^$]*")
_SEVERAL_SELECTORS = re.compile(r"\[\?(?:[^\[\](),]|\([^()]*\)|\[[^\[\]]*\])*,")

Steps = tuple[str | int, ...]


class JsonPath:
    """`steps` lead to one place. `tail`, if there is one, can match any number of values under it."""

    def __init__(self, text: str) -> None:
        self.text = text
        bare = not re.match(r"\s*\$(\Z|[.\[\s])", text)
        source = (text if text.startswith(("[", "..")) else f".{text}") if bare else text[1:]
        if text[:1].isspace() and not bare:
            raise SettingError(f"{text!r} is not a valid JSONPath: it starts with a space")
        steps: list[str | int] = []
        at = 0
        while step := (_BARE_STEP if bare else _STEP).match(source, at):
            steps.append(int(step[2]) if step[2] else step[1] or step[3])
            at = step.end()
        self.steps: Steps = tuple(steps)
        self.tail = source[at:]
        self._forgiving = bare or "@" in text
        self._query = None if self.tail in ("", "[*]", ".*") else _compile(self.tail, text)
        self.singular = not self.tail or bool(self._query and self._query.singular_query())
        self.itemwise = bool(_ITEMWISE.fullmatch(self.tail)) and not _SEVERAL_SELECTORS.match(self.tail)
        """Whether the tail gives the same from an array as from its pieces."""
        if "$" in self.tail and steps:
            # A filter can refer to the top of the document, so the library must start there.
            self._query = _compile(spell(self.steps)[1:] + self.tail, text)
        self._from_top = "$" in self.tail

    def place(self, value: Any) -> Any:
        """What `steps` lead to, or MISSING."""
        found = value
        try:
            for step in self.steps:
                if type(found) is str:
                    return MISSING
                found = found[step]
        except (LookupError, TypeError):
            return _forgive(value, self.steps) if self._forgiving else MISSING
        return found

    def matches(self, value: Any) -> list[tuple[Any, bool]]:
        """Each match, and whether the tail took it from an array."""
        place = self.place(value)
        return [] if place is MISSING else self.under(value if self._from_top else place)

    def under(self, place: Any) -> list[tuple[Any, bool]]:
        if not self.tail:
            return [(place, False)]
        if self._query is None:
            if isinstance(place, dict):
                return list(zip(place.values(), repeat(False)))
            return list(zip(place, repeat(True))) if isinstance(place, list) else []
        from jsonpath_rfc9535 import JSONPathError

        try:
            return [
                (node.value, bool(node.location) and type(node.location[-1]) is int)
                for node in self._query.finditer(place)
            ]
        except JSONPathError as error:
            raise RowError(f"the JSONPath {self.text} failed: {error.args[0]}") from None

    def first(self, value: Any) -> Any:
        return next((match for match, _ in self.matches(value)), MISSING)

    def cells(self, records: list[Any]) -> list[Any]:
        """For each record its match or None; a list of matches if there can be several."""
        if not self.singular:
            return [[match for match, _ in self.matches(record)] for record in records]
        if len(self.steps) == 1 and not self.tail and type(self.steps[0]) is str:
            try:
                return list(map(dict.get, records, repeat(self.steps[0])))
            except TypeError:
                pass
        found = map(self.first if self.tail else self.place, records)
        return [None if match is MISSING else match for match in found]


def spell(steps: Steps) -> str:
    """The path that takes these steps."""
    return "$" + "".join(map(_spell, steps))


def _spell(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    if step.isascii() and step.isidentifier():
        return f".{step}"
    return "['" + re.sub(r"['\\\x00-\x1f]", _escape, step) + "']"


def _escape(match: re.Match[str]) -> str:
    return f"\\{match[0]}" if match[0] >= " " else f"\\u{ord(match[0]):04x}"


def _forgive(value: Any, steps: Steps) -> Any:
    """Read `a.b` as one name that holds a dot, as in `@odata.count`, and `a.0` as an index."""
    if not steps:
        return value
    step = steps[0]
    if isinstance(value, list):
        index = int(step) if re.fullmatch("-?[0-9]{1,15}", str(step)) else len(value)
        return _forgive(value[index], steps[1:]) if -len(value) <= index < len(value) else MISSING
    if isinstance(value, dict):
        name = ""
        for count, step in enumerate(steps, 1):
            if isinstance(step, int):
                break
            name += step
            if name in value and (found := _forgive(value[name], steps[count:])) is not MISSING:
                return found
            name += "."
    return MISSING


def _compile(tail: str, text: str) -> Any:
    from jsonpath_rfc9535 import JSONPathError

    try:
        return _environment().compile(f"${tail}")
    except (JSONPathError, RecursionError, ValueError, OverflowError) as error:
        raise SettingError(
            f"{text} is not a valid JSONPath: {error.args[0]}. Write an unusual name as $['the name']"
        ) from None


@cache
def _environment() -> Any:
    """The standard functions, with the time limit that every regular expression has."""
    from iregexp_check import check
    from jsonpath_rfc9535 import JSONPathEnvironment
    from jsonpath_rfc9535.function_extensions import Match
    from jsonpath_rfc9535.function_extensions._pattern import map_re

    from rowcall.reply.patterns import Pattern

    class Timed(Match):
        def __init__(self, template: str) -> None:
            self._template = template

        def __call__(self, string: str, pattern: object) -> bool:
            if not (isinstance(string, str) and isinstance(pattern, str) and check(pattern)):
                return False
            try:
                return bool(Pattern(self._template % map_re(pattern)).search(string))
            except SettingError:
                return False

    environment = JSONPathEnvironment()
    environment.function_extensions.update(match=Timed(r"\A(?:%s)\Z"), search=Timed("%s"))
    return environment
