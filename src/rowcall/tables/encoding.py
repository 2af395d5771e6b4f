"""Bytes in any character set, as UTF-8 or as text.

An encoding is the name of a Python codec, or `auto` (the default). With `lenient` after it, as in
`utf-8 lenient`, bytes that it cannot read become U+FFFD and are no error.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

from rowcall.errors import UsageError

BLOCK_BYTES = 2 * 2**20

_MARKS = [
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_ALIASES = {"utf-8-bom": "utf-8-sig", "windows-874": "cp874", "shift-jis": "cp932", "euc-kr": "cp949"}
_LENIENT = re.compile(r"[\s,:+(-]*lenient\)?$")
_BEYOND_ASCII = re.compile(rb"[\x80-\xff][^\r\n]{0,200}")


def codec(encoding: str | None) -> tuple[str | None, bool]:
    """Python's name for an encoding, or None for `auto`, and whether it is lenient."""
    name, lenient = _LENIENT.subn("", (encoding or "").strip().lower())
    if name in ("", "auto"):
        return None, bool(lenient)
    try:
        name = codecs.lookup(_ALIASES.get(name.replace("_", "-"), name)).name
        "a".encode(name)  # refuses codecs that are not for text, such as zip
    except (LookupError, ValueError):
        raise UsageError(
            f"unknown encoding {encoding!r}; examples are auto, utf-8, utf-16, windows-1252 and shift-jis"
        ) from None
    return name, bool(lenient)


class Decoder:
    """Iterating gives the stream as blocks of valid UTF-8, with no byte order mark."""

    def __init__(self, stream: IO[bytes], encoding: str | None, name: str) -> None:
        self.encoding, self._lenient = codec(encoding)
        """What the stream is read as. None while nothing but ASCII has been seen."""
        self.guessed = False
        self._stream = stream
        self._name = name

    def __iter__(self) -> Iterator[bytes]:
        block = self._read()
        self.encoding = _marked(block) or self.encoding or _wide(block)
        decoder = None
        lines = 0
        while block:
            following = self._read()
            if self.encoding or not block.isascii():
                self.encoding = self.encoding or self._detect(block)
                errors = "replace" if self._lenient else "strict"
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)(errors)
                try:
                    block = decoder.decode(block, not following).encode()
                except UnicodeError as error:
                    raise self._error(error, lines) from None
            yield block
            lines += block.count(b"\n")
            block = following

    def _read(self) -> bytes:
        block = self._stream.read(BLOCK_BYTES)
        return block and block + self._stream.readline(2**16)

    def _detect(self, block: bytes) -> str:
        # Text that starts as UTF-8 is UTF-8: a stray byte further on must not turn it into a code page.
        first = _BEYOND_ASCII.search(block)
        assert first
        try:
            codecs.getincrementaldecoder("utf-8")().decode(first[0] + b"\n" * (len(first[0]) <= 200))
        except UnicodeDecodeError:
            import chardetng_py

            self.guessed = True
            # Two or three letters fit many code pages. Naming a domain settles it for the Western one.
            few = sum(byte > 127 for byte in set(block)) < 4
            return codec(chardetng_py.detect(block, tld=b"uk" if few else None))[0] or "cp1252"
        return "utf-8"

    def _error(self, error: UnicodeError, lines: int) -> UsageError:
        if isinstance(error, UnicodeDecodeError):
            lines += error.object[: error.start].count(b"\n")
        return UsageError(
            f"{self._name}, line {lines + 1}: this is not {self.encoding} text. Set `encoding` to the right "
            f"one, or to `{self.encoding} lenient` to replace what cannot be read"
        )


def _marked(start: bytes) -> str | None:
    return next((name for mark, name in _MARKS if start.startswith(mark)), None)


def _wide(start: bytes) -> str | None:
    """UTF-16 with no mark shows in the zero half of each ASCII character."""
    even, odd = start[0:400:2].count(0), start[1:400:2].count(0)
    if max(even, odd) * 8 <= len(start[:400]) or min(even, odd) * 4 > max(even, odd):
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def as_stream(blocks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Joined(blocks), 2**16)


def utf8_stream(stream: IO[bytes], encoding: str | None, *, name: str = "the text") -> IO[bytes]:
    """The stream in UTF-8. Reading it raises UsageError at bytes that the encoding does not have."""
    return as_stream(Decoder(stream, encoding, name))


def decode(data: bytes, encoding: str | None, *, name: str = "the text") -> str:
    return b"".join(Decoder(io.BytesIO(data), encoding, name)).decode()
