"""Scratch space for frames: memory for the first few, then one file that has no name."""

import io
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import polars as pl

from rowcall.errors import RunStopped

IN_MEMORY = 48 * 2**20


class Block(NamedTuple):
    """A frame that was put on a shelf."""

    shelf: "Shelf"
    place: pl.DataFrame | tuple[int, int]
    height: int

    def load(self) -> pl.DataFrame:
        return self.place if isinstance(self.place, pl.DataFrame) else self.shelf.read(*self.place)


class Shelf:
    """Safe to use from several threads. `folder` holds the file; the default is the system's."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._room: float = IN_MEMORY
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, frame: pl.DataFrame) -> Block:
        self._room -= frame.estimated_size()
        if self._room > 0 or not frame.width:
            return Block(self, frame, frame.height)
        buffer = io.BytesIO()
        # Arrow's file format goes through polars' query engine, which costs more than copying a small frame.
        frame.write_ipc_stream(buffer, compat_level=pl.CompatLevel.newest())
        try:
            with self._lock:
                self._file = self._file or self._create()
                start = self._file.seek(0, io.SEEK_END)
                place = start, self._file.write(self._stored(buffer.getbuffer(), start))
                self._file.flush()
        except OSError as error:
            folder = self._folder or tempfile.gettempdir()
            raise RunStopped(f"cannot store rows for the time being in {folder}: {error.strerror}") from None
        return Block(self, place, frame.height)

    def _create(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._folder)

    def _stored(self, data: memoryview, start: int) -> bytes | memoryview:
        return data

    def read(self, start: int, length: int) -> pl.DataFrame:
        with self._lock:
            assert self._file is not None
            self._file.seek(start)
            data = self._file.read(length)
        return pl.read_ipc_stream(data)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # What a full disk kept it from writing is no longer needed.
                self._file.close()
