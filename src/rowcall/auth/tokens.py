"""One login's token, shared between runs and processes through the vault."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import filelock

from rowcall.auth import vault
from rowcall.auth.vault import Token, VaultError
from rowcall.flow.load import home

UNDATED = 300
"""Seconds for which other runs take up a token of unknown life, if they could as well obtain their own."""


class Stored:
    """With `precious`, a vault that cannot be used is an error. Any other token just goes unshared."""

    def __init__(self, key: str, *, precious: bool) -> None:
        self._key = key
        self._precious = precious
        self._tolerated = () if precious else (VaultError,)
        # The key is a hash of credentials, so the file's name shows too little of it to check a guess.
        self._lock = filelock.FileLock(home() / "locks" / f"{key[:3]}.lock", mode=0o600, thread_local=False)

    def read(self) -> Token | None:
        with suppress(*self._tolerated):
            return vault.read().tokens.get(self._key)
        return None

    def usable(self, token: Token) -> bool:
        end = token.expires or (None if self._precious else token.obtained + UNDATED)
        return end is None or time.time() < end

    def write(self, token: Token) -> None:
        with suppress(*self._tolerated), vault.changing() as contents:
            long_ago = time.time() - 86400
            contents.tokens = {
                key: each
                for key, each in contents.tokens.items()
                if each.refresh or each.account or (each.expires or each.obtained) > long_ago
            }
            contents.tokens[self._key] = token

    def forget(self) -> None:
        with vault.changing() as contents:
            contents.tokens.pop(self._key, None)

    async def lock(self, sleep: Callable[[float], Awaitable[None]]) -> None:
        """Wait until no other process is renewing this token."""
        with suppress(*self._tolerated), vault.using():
            home().mkdir(mode=0o700, parents=True, exist_ok=True)
            while True:
                with suppress(filelock.Timeout):
                    self._lock.acquire(blocking=False)
                    return
                await sleep(0.02)

    def unlock(self) -> None:
        self._lock.release(force=True)
