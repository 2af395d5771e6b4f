"""gzip and zip replies, unpacked within a limit."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, TYPE_CHECKING

import msgspec

from rowcall.errors import RowError
from rowcall.flow.reading import Archive, Reading
from rowcall.reply.body import STREAM_BYTES, Body
from rowcall.reply.mapping import setting
from rowcall.reply.message import LargeBody
from rowcall.reply.patterns import Pattern

if TYPE_CHECKING:
    from zipfile import ZipInfo

_GZIP = b"\x1f\x8b"
PACKED = (_GZIP, b"PK\x03\x04", b"PK\x05\x06")

MAX_RATIO = 200
MIN_LIMIT = 100 * 10**6
MAX_MEMBERS = 10_000
MAX_LAYERS = 3

_CHUNK = 2**18
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_CLUTTER = re.compile(r"__MACOSX/|(.*/)?(\.DS_Store|Thumbs\.db)\Z|.*/\Z")


class _Allowance:
    """What may still be unpacked from one reply, over all its members and layers."""

    def __init__(self, limit: int) -> None:
        self._limit = self._left = limit

    def hold(self, chunks: Iterable[bytes]) -> bytes | LargeBody:
        memory = io.BytesIO()
        large = None
        for chunk in chunks:
            self._left -= len(chunk)
            if self._left < 0:
                raise RowError(
                    f"the reply unpacks to more than the limit of {self._limit:,} bytes. "
                    "If that is expected, raise `archive.max_size`"
                )
            if large is None and memory.tell() > STREAM_BYTES:
                large = LargeBody()
                large.writer.write(memory.getbuffer())
            (memory if large is None else large.writer).write(chunk)
        if large is None:
            return memory.getvalue()
        large.writer.close()
        return large


class Unpacker:
    def __init__(self, spec: Reading, expand: Callable[[str], str]) -> None:
        self._settings = settings = spec.archive or Archive()
        with setting("archive", "match"):
            self._match = None if settings.match is None else Pattern(settings.match)
        with setting("archive", "password"):
            self._password = None if settings.password is None else expand(settings.password).encode()

    def unpack(self, body: Body) -> Iterator[Body]:
        """The bodies inside, one at a time. A workbook, which is a zip too, comes as it is."""
        limit = self._settings.max_size or max(MIN_LIMIT, MAX_RATIO * len(body.data))
        return self._open(body, _Allowance(limit), 0)

    def _open(self, body: Body, allowance: _Allowance, layers: int) -> Iterator[Body]:
        start = body.start(4)
        if not start.startswith(PACKED):
            yield body
            return
        with body.open() as stream:
            members = None if start.startswith(_GZIP) else _list(stream, body)
            if members and _WORKBOOK_PARTS & {member.filename for member in members}:
                yield body
                return
            if layers == MAX_LAYERS:
                raise RowError(
                    f"the reply has archives inside archives past the limit of {MAX_LAYERS} layers"
                )
            if members is None:
                yield from self._open(
                    _inner(body, allowance.hold(_gunzip(stream, body))), allowance, layers + 1
                )
                return
            chosen = self._choose(members, body)
            large = sum(member.file_size for member in chosen) > STREAM_BYTES
            for member in chosen:
                inner = _inner(body, allowance.hold(self._unzip(stream, member)))
                inner.member, inner.media, inner.charset = member.filename, None, None
                inner.stacked |= len(chosen) > 1
                inner.large |= large
                if len(inner.data) or not inner.stacked:
                    yield from self._open(inner, allowance, layers + 1)

    def _choose(self, members: list["ZipInfo"], body: Body) -> list["ZipInfo"]:
        files = [member for member in members if not _CLUTTER.match(member.filename)]
        match = None if body.member else self._match
        chosen = [member for member in files if not match or match.search(member.filename)]
        if match and not chosen:
            names = ", ".join(member.filename for member in files[:20]) + ", ..." * (len(files) > 20)
            raise RowError(
                f"no member of the zip matches {self._settings.match}; it holds: {names or 'nothing'}"
            )
        if len(chosen) > MAX_MEMBERS:
            raise RowError(
                f"the zip has more than the limit of {MAX_MEMBERS:,} members. Narrow `archive.match`"
            )
        return chosen

    def _unzip(self, stream: IO[bytes], member: "ZipInfo") -> Iterator[bytes]:
        import stream_unzip

        name = member.filename
        encrypted = member.flag_bits & 1
        if encrypted and self._password is None:
            raise RowError(f"{name} in the zip is encrypted. Set `archive.password`")
        try:
            stream.seek(member.header_offset)
            chunks = iter(partial(stream.read, 2**16), b"")
            members = stream_unzip.stream_unzip(chunks, password=self._password if encrypted else None)
            for _, _, content in members:
                yield from content
                break
        except stream_unzip.PasswordError:
            raise RowError(f"the password for {name} in the zip is wrong. Check `archive.password`") from None
        except (ValueError, OSError, EOFError) as error:
            # ZipCrypto lets one wrong password in 256 through, to fail later.
            cause = "the password is wrong, or it is damaged" if encrypted else "it is damaged"
            if isinstance(error, stream_unzip.UnsupportedFeatureError):
                cause = "it is not stored in a way that rowcall reads (deflate, deflate64, bzip2 or none)"
            raise RowError(f"{name} in the zip cannot be unpacked: {cause}") from None


def _inner(body: Body, data: bytes | LargeBody) -> Body:
    return msgspec.structs.replace(body, data=data, large=len(data) > STREAM_BYTES)


def _list(stream: IO[bytes], body: Body) -> list["ZipInfo"]:
    import zipfile

    try:
        with zipfile.ZipFile(stream) as archive:
            return archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        raise RowError(f"{body.label} starts as a zip or a workbook, but is cut off or damaged") from None


def _gunzip(stream: IO[bytes], body: Body) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=stream) as unpacked:
            yield from iter(partial(unpacked.read, _CHUNK), b"")
    except EOFError:
        raise RowError(f"{body.label} is a gzip file that is cut off") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise RowError(f"{body.label} is a damaged gzip file: {error}") from None
