"""Messages between the client and the tasks, through Dask's queues. Dask's own thread carries them."""

import asyncio
import pickle
import threading
import time
from collections import deque
from typing import Any

from distributed import Client, Queue

Message = tuple[Any, ...]
"""Its kind, and what goes with it."""


class Parcel:
    """Keeps its content out of Dask's logs, task names and dashboard."""

    def __init__(self, content: object) -> None:
        self._data = pickle.dumps(content, pickle.HIGHEST_PROTOCOL)

    def __repr__(self) -> str:
        return "<rowcall parcel>"

    def open(self) -> Any:
        return pickle.loads(self._data)


class Outbox:
    """Messages that are sent while earlier ones are on their way travel together."""

    def __init__(self, client: Client, address: str, sender: str = "") -> None:
        self._queue = Queue(address, client)
        self._loop = client.loop.asyncio_loop
        self._sender = sender
        self._lock = threading.Lock()
        self._waiting: list[Message] = []
        self._flight: Any = None

    def send(self, *message: object) -> None:
        with self._lock:
            self._waiting.append(message)
            self._flight = self._flight or asyncio.run_coroutine_threadsafe(self._carry(), self._loop)

    async def _carry(self) -> None:
        while True:
            with self._lock:
                messages, self._waiting = self._waiting, []
                if not messages:
                    self._flight = None
                    return
            data = pickle.dumps((self._sender, time.monotonic(), messages))
            await self._queue.put(data, asynchronous=True)

    def close(self) -> None:
        if flight := self._flight:
            flight.exception(timeout=30)
        self._queue.close()


class Inbox:
    """`arrived` has each message with its sender, and with what to add to the sender's clock to get this one's.

    That sum is late by the time that the message was under way. With `busy`, many send to it at once.
    """

    def __init__(self, client: Client, address: str, *, busy: bool = False) -> None:
        self.arrived: deque[tuple[str, float, Message]] = deque()
        self._queue = Queue(address, client)
        self._busy = busy
        self._heard = time.monotonic()
        self._loop = client.loop.asyncio_loop
        self._reading = asyncio.run_coroutine_threadsafe(self._read(), self._loop)

    @property
    def pause(self) -> float:
        """The seconds until it is worth another look. The longer nothing has come, the less haste there is."""
        return min(max(0.001, (time.monotonic() - self._heard) / 2), 0.01)

    @property
    def broken(self) -> bool:
        return self._reading.done()

    async def _read(self) -> None:
        while self._take(await self._queue.get(asynchronous=True)):
            if self._busy and not all(map(self._take, await self._queue.get(batch=True, asynchronous=True))):
                return

    def _take(self, data: bytes) -> bool:
        if data:
            sender, sent, messages = pickle.loads(data)
            self._heard = time.monotonic()
            offset = self._heard - sent
            self.arrived.extend((sender, offset, message) for message in messages)
        return bool(data)

    def close(self) -> None:
        if not self.broken:
            self._queue.put(b"")
            self._reading.exception(timeout=30)
            self._queue.close()
