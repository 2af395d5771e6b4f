"""What became of each request, in a file that is only ever appended to.

The file is MAGIC and then records: checksum, key, fate, length, payload. The last record of a key counts.
A kill can leave a torn record only at the end, and opening cuts that off. After a failed write the journal
takes no more, since a torn record in the middle would hide those behind it.
"""

import os
import struct
from pathlib import Path
from typing import NamedTuple, NoReturn
from zlib import crc32

import msgspec

from rowcall.engine.index import Index
from rowcall.engine.packing import Packer
from rowcall.errors import RunStopped, UsageError
from rowcall.http.loop import Loop
from rowcall.reply.message import Reply
from rowcall.request.secrets import Secrets

MAGIC = b"rowcall journal 1\n"
_HEAD = struct.Struct("<I16sBI")
_LENGTH_BITS = 25

ANSWERED = 1
FAILED = 2
"""The server gave its verdict on this very request."""
PASSING = 3
"""It failed for a cause that is not the row's own, and had no effect. Only this run remembers."""
UNKNOWN = 4
"""A write that may have had its effect."""
OPEN = 5
"""As if it had never been sent."""


class Entry(NamedTuple):
    fate: int
    payload: bytes
    fresh: bool
    """It is from this run."""

    def failure(self) -> tuple[int | None, str]:
        status, message = msgspec.msgpack.decode(self.payload) if self.payload else (None, "")
        return status, message


class Journal:
    def __init__(self, folder: Path, secrets: Secrets, salt: bytes, loop: Loop) -> None:
        self.index = Index()
        self.packer = Packer(folder, secrets, salt)
        self._path = path = folder / "journal"
        self._loop = loop
        self._broken: OSError | None = None
        try:
            self._writer = path.open("ab", buffering=2**18)
            self._reader = path.open("rb", buffering=0)
            self._start = self._end = self._flushed = self._synced = self._scan()
        except OSError as error:
            self._fail(error)

    @property
    def resumed(self) -> bool:
        return self._start > len(MAGIC)

    @property
    def empty(self) -> bool:
        return self._end == len(MAGIC)

    def _scan(self) -> int:
        with self._path.open("rb", buffering=2**20) as file:
            magic = file.read(len(MAGIC))
            if magic != MAGIC and magic.startswith(MAGIC[:-2]) and len(magic) == len(MAGIC):
                raise UsageError(f"{self._path} is from a newer rowcall. Upgrade, or start over with --fresh")
            end = len(MAGIC) if magic == MAGIC else 0
            while end and len(head := file.read(_HEAD.size)) == _HEAD.size:
                checksum, key, fate, length = _HEAD.unpack(head)
                if (
                    not fate
                    or length >> _LENGTH_BITS
                    or crc32(payload := file.read(length), fate) != checksum
                ):
                    break
                if len(payload) < length:
                    break
                self.index.set(key, end << _LENGTH_BITS | length)
                end += _HEAD.size + length
        self._writer.truncate(end)
        if not end:
            self._writer.write(MAGIC)
            self._writer.flush()
        return end or len(MAGIC)

    def get(self, key: bytes) -> Entry | None:
        if not (place := self.index.get(key)):
            return None
        start, length = divmod(place, 1 << _LENGTH_BITS)
        if start >= self._flushed:
            self.flush()
        self._reader.seek(start)
        record = self._reader.read(_HEAD.size + length)
        _, found, fate, _ = _HEAD.unpack_from(record)
        return (
            Entry(fate, record[_HEAD.size :], start >= self._start) if found == key and fate != OPEN else None
        )

    def put(self, key: bytes, fate: int, payload: bytes = b"") -> None:
        if self._broken:
            self._fail(self._broken)
        length = len(payload)
        try:
            self._writer.write(_HEAD.pack(crc32(payload, fate), key, fate, length) + payload)
        except OSError as error:
            self._fail(error)
        self.index.set(key, self._end << _LENGTH_BITS | length)
        self._end += _HEAD.size + length

    def answered(self, key: bytes, reply: Reply, asked: str) -> None:
        try:
            payload = self.packer.pack(key, reply, asked)
        except OSError as error:
            self._fail(error)
        self.put(key, ANSWERED, payload)

    def failed(self, key: bytes, fate: int, status: int | None, message: str) -> None:
        self.put(key, fate, msgspec.msgpack.encode((status, message)))

    def flush(self) -> None:
        """After this, what was put survives the death of the process."""
        if self._broken:
            self._fail(self._broken)
        try:
            self._writer.flush()
        except OSError as error:
            self._fail(error)
        self._flushed = self._end

    async def durable(self) -> None:
        """Wait until what was put survives the death of the machine. All who ask in one turn share the cost."""
        needed = self._end
        await self._loop.next_turn()
        if self._synced < needed:
            self.flush()
            try:
                os.fsync(self._writer.fileno())
            except OSError as error:
                self._fail(error)
            self._synced = self._end

    def _fail(self, error: OSError) -> NoReturn:
        self._broken = error
        raise RunStopped(f"cannot write the run's state in {self._path.parent}: {error.strerror}") from None

    def close(self) -> None:
        self._reader.close()
        try:
            self._writer.close()
        except OSError as error:
            self._broken = error
