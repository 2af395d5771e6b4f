"""A command line as its words, in the quoting of a POSIX shell or of Windows' cmd. Nothing in it is run."""

import codecs
import re
from contextlib import suppress

from rowcall.errors import UsageError

VARIABLE = "\0"
"""Stands on both sides of the name of an environment variable that the shell would have put in."""

_PIECE = re.compile(
    r"""(?P<joined>\\[ \t]*\n | (?<!\S)\#.*?$) | (?P<space>\s+) | '(?P<single>[^']*)' | \$'(?P<ansi>(?:[^'\\]|\\.)*+)'
    | "(?P<double>(?:[^"\\]|\\.)*+)" | \\(?P<escaped>.) | (?P<end>[|;>]|&&|(?<!\S)[12]>) | (?P<unclosed>['"])
    | (?P<bare>[^\s'"\\|;>$&]+ | \$\{\w+\} | \$[({] | \$\w* | .)""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_EXPANSION = re.compile(r"""\\\n | \\([$`"\\]) | \$\{(\w+)\} | \$([A-Za-z_]\w*) | (\$[({] | `)""", re.VERBOSE)
_ANSI = re.compile(
    r"((?:\\x[0-9a-fA-F]{2}|\\[0-3]?[0-7]{1,2})+)|\\(?:u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[abfnrtv\\'\"])"
)
_CMD_WORD = re.compile(r'(?:"(?:[^"\\]|\\.)*+"|[^\s"])+|"', re.DOTALL)
_FOR_CMD = re.compile(r"""(?:[^'"]|"(?:[^"\\]|\\.)*+")*?\^(?:"|[ \t]*\n)""", re.DOTALL)
"""A caret outside quotes, before a quote or at the end of a line."""
_BEFORE = re.compile(r"(?:\s|#.*|\$ )*+")


def split(command: str) -> list[str]:
    """The words of the first command."""
    if re.search("[\ud800-\udfff]", command):
        raise UsageError("the command is not UTF-8 text")
    command = _BEFORE.sub("", _whole(re.sub(r"\r\n?", "\n", command)), count=1).rstrip()
    if _FOR_CMD.match(command):
        return _split_cmd(command)
    words: list[list[str]] = [[]]
    kind = ""
    for match in _PIECE.finditer(command):
        before, kind = kind, match.lastgroup or ""
        piece = match[kind]
        if kind == "unclosed":
            raise _unclosed(piece)
        if before == kind == "double":
            raise UsageError(
                'the command has "" inside a word, which bash and cmd read differently. Copy it for bash or POSIX'
            )
        if kind == "end":
            break
        if kind == "space":
            words.append([])
        elif kind == "ansi":
            words[-1].append(_whole(_ANSI.sub(_unescaped, piece)))
        elif kind != "joined":
            words[-1].append(_EXPANSION.sub(_expanded, piece) if kind in ("double", "bare") else piece)
    return ["".join(pieces) for pieces in words if pieces]


def _unclosed(quote: str) -> UsageError:
    return UsageError(f"a {quote} in the command is never closed. Copy the whole command")


def _unescaped(match: re.Match[str]) -> str:
    """To a shell `\\xc3\\xa9` is é, and Firefox writes that as `\\xe9`."""
    text = codecs.decode(match[0], "unicode_escape")
    with suppress(UnicodeError):
        return text.encode("latin-1").decode() if match[1] else text
    return text


def _whole(text: str) -> str:
    """A browser writes a character past U+FFFF as two escapes."""
    if VARIABLE in text:
        raise UsageError("the command holds binary data. Put that in a file, and use --data-binary @FILE")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _expanded(match: re.Match[str]) -> str:
    if match[4]:
        raise UsageError(
            f"at {match[4]} the shell runs a command or works out a value. Put the result there, or a plain $NAME"
        )
    name = match[2] or match[3]
    return f"{VARIABLE}{name}{VARIABLE}" if name else match[1] or ""


def _split_cmd(command: str) -> list[str]:
    command = re.sub(r"\^[ \t]*\n(\n?)|\^(.)", lambda match: match[1] or match[2] or "", command)
    if '"' in (words := _CMD_WORD.findall(command)):
        raise _unclosed('"')
    return [re.sub(r'\\(["\\])|"', r"\1", word) for word in words]
