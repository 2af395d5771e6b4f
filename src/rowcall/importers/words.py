"""A command line as its words, in the quoting of a POSIX shell or of Windows' cmd. Nothing in it is run."""

import codecs
import re

from rowcall.errors import UsageError

VARIABLE = "\0"
"""Stands on both sides of the name of an environment variable that the shell would have put in."""

_PIECE = re.compile(
    r"""(?P<joined>\\\n) | (?P<space>\s+) | '(?P<single>[^']*)' | \$'(?P<ansi>(?:[^'\\]|\\.)*+)'
    | "(?P<double>(?:[^"\\]|\\.)*+)" | \\(?P<escaped>.) | (?P<end>[|;>]|&&) | (?P<unclosed>['"])
    | (?P<bare>[^\s'"\\|;>$&]+ | \$\{\w+\} | \$\w* | .)""",
    re.DOTALL | re.VERBOSE,
)
_EXPANSION = re.compile(r"""\\\n | \\([$`"\\]) | \$\{(\w+)\} | \$([A-Za-z_]\w*)""", re.VERBOSE)
_ANSI = re.compile(
    r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[0-3]?[0-7]{1,2}|[abfnrtv\\'\"])"
)
_CMD_WORD = re.compile(r'(?:"(?:[^"\\]|\\.)*+"|[^\s"])+', re.DOTALL)


def split(command: str) -> list[str]:
    """The words of the first command."""
    command = command.replace("\r\n", "\n").strip().removeprefix("$ ")
    if VARIABLE in command:
        raise UsageError("the command holds binary data. Put that in a file, and use --data-binary @FILE")
    if re.match(r'curl(\.exe)? (.*\^\n|[^\'"]*\^")', command):
        return _split_cmd(command)
    words: list[list[str]] = [[]]
    for match in _PIECE.finditer(command):
        kind = match.lastgroup or ""
        piece = match[kind]
        if kind == "unclosed":
            raise UsageError(f"a {piece} in the command is never closed. Copy the whole command")
        if kind == "end":
            break
        if kind == "space":
            words.append([])
        elif kind == "ansi":
            piece = _ANSI.sub(lambda escape: codecs.decode(escape[0], "unicode_escape"), piece)
            words[-1].append(_whole(piece))
        elif kind != "joined":
            words[-1].append(_EXPANSION.sub(_expanded, piece) if kind in ("double", "bare") else piece)
    return ["".join(pieces) for pieces in words if pieces]


def _whole(text: str) -> str:
    """A browser writes a character past U+FFFF as two escapes."""
    if VARIABLE in text:
        raise UsageError("the command holds binary data. Put that in a file, and use --data-binary @FILE")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _expanded(match: re.Match[str]) -> str:
    name = match[2] or match[3]
    return f"{VARIABLE}{name}{VARIABLE}" if name else match[1] or ""


def _split_cmd(command: str) -> list[str]:
    command = re.sub(r"\^\n(\n?)|\^(.)", lambda match: match[1] or match[2] or "", command)
    return [re.sub(r'\\(["\\])|"', r"\1", word) for word in _CMD_WORD.findall(command)]
