"""Secrets and tokens in one AES-GCM file in the per-user folder.

Its key comes from ROWCALL_PASSPHRASE if that is set when the file is made, else from the system keyring, and
where there is no keyring from a file that only the user can read. The keyring holds the key and not the
values, because keyrings cannot list their entries, and some hold too few bytes for a token.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec

from rowcall.errors import UsageError
from rowcall.flow.load import home
from rowcall.tables.places import sync_folder

VERSION = 1
PASSPHRASE = "ROWCALL_PASSPHRASE"

Keeper = Literal["keyring", "passphrase", "file"]


class VaultError(UsageError):
    """The vault cannot be read or written."""


class Token(msgspec.Struct):
    value: str
    obtained: float
    expires: float | None = None
    """When to stop using it, as a Unix time."""
    refresh: str | None = None
    account: str = ""
    """Made anew at each login in a browser, and kept when the token is refreshed."""


class Contents(msgspec.Struct):
    secrets: dict[str, str] = {}
    tokens: dict[str, Token] = {}


class _Sealed(msgspec.Struct):
    version: int
    keeper: Keeper
    salt: bytes
    nonce: bytes = b""
    data: bytes = b""


def path() -> Path:
    return home() / "secrets.enc"


def keeper() -> Keeper | None:
    """Where the key is. None until something is stored."""
    sealed = _current()
    return sealed.keeper if sealed else None


def read() -> Contents:
    sealed = _current()
    return _opened(sealed) if sealed else Contents()


@contextmanager
def changing() -> Iterator[Contents]:
    """The changes are on disk when the block ends. Other processes wait their turn."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    with using():
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        with _lock():
            sealed = _sealed()
            contents = _opened(sealed) if sealed else Contents()
            yield contents
            sealed = sealed or _new()
            sealed.nonce = os.urandom(12)
            sealed.data = AESGCM(_key(sealed)).encrypt(sealed.nonce, msgspec.json.encode(contents), None)
            _write(path(), msgspec.json.encode(sealed))


@contextmanager
def using() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VaultError(
            f"cannot use {error.filename or home()}: {error.strerror}. "
            "Set ROWCALL_HOME to a folder that you can write to"
        ) from None


def _lock() -> AbstractContextManager[object]:
    import filelock

    return filelock.FileLock(home() / "secrets.lock", mode=0o600)


def _current() -> _Sealed | None:
    # Windows cannot replace a file that is being read. Elsewhere a reader needs no right to write.
    with using(), _lock() if os.name == "nt" and path().exists() else nullcontext():
        return _sealed()


def _sealed() -> _Sealed | None:
    with using():
        if not path().exists():
            return None
        data = path().read_bytes()
    try:
        if msgspec.json.decode(data)["version"] > VERSION:
            raise VaultError(f"{path()} is from a newer rowcall. Upgrade rowcall")
        return msgspec.json.decode(data, type=_Sealed)
    except (ValueError, msgspec.DecodeError, KeyError, TypeError):
        raise VaultError(f"{path()} is damaged. Delete it, and set the secrets again") from None


def _opened(sealed: _Sealed) -> Contents:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        return msgspec.json.decode(
            AESGCM(_key(sealed)).decrypt(sealed.nonce, sealed.data, None), type=Contents
        )
    except (InvalidTag, ValueError):
        key = PASSPHRASE if sealed.keeper == "passphrase" else "its key"
        raise VaultError(
            f"cannot decrypt {path()}: {key} is wrong, or the file is damaged. To start over, delete the file"
        ) from None


def _new() -> _Sealed:
    salt, key = os.urandom(16), os.urandom(32).hex()
    if os.environ.get(PASSPHRASE):
        return _Sealed(VERSION, "passphrase", salt)
    import keyring
    from keyring.errors import KeyringError

    try:
        keyring.set_password("rowcall", salt.hex(), key)
        if keyring.get_password("rowcall", salt.hex()) == key:  # A keyring that is turned off keeps nothing.
            return _Sealed(VERSION, "keyring", salt)
    except KeyringError:
        pass
    _write(home() / "secrets.key", key.encode())
    return _Sealed(VERSION, "file", salt)


def _key(sealed: _Sealed) -> bytes:
    key: str | None
    if sealed.keeper == "passphrase":
        if not (passphrase := os.environ.get(PASSPHRASE)):
            raise VaultError(f"{path()} is locked with a passphrase. Set {PASSPHRASE}")
        return _stretched(passphrase, sealed.salt)
    if sealed.keeper == "file":
        place = home() / "secrets.key"
        with using():
            key = place.read_text(encoding="ascii") if place.exists() else None
        advice = f"Put {place} back"
    else:
        import keyring
        from keyring.errors import KeyringError

        try:
            key = keyring.get_password("rowcall", sealed.salt.hex())
        except KeyringError:
            key = None
        advice = "Unlock the system keyring, which holds it, or give secrets as ROWCALL_SECRET_NAME"
    if not key:
        raise VaultError(f"the key of {path()} is not to be had. {advice}. To start over, delete that file")
    return bytes.fromhex(key)


@lru_cache(1)
def _stretched(passphrase: str, salt: bytes) -> bytes:
    return hashlib.scrypt(os.fsencode(passphrase), salt=salt, n=2**16, r=8, p=1, maxmem=2**27, dklen=32)


def _write(target: Path, data: bytes) -> None:
    draft = target.with_suffix(".new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(target)
    sync_folder(target.parent)
