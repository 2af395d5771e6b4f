"""One flow's folder under `.rowcall/`: its lock, and whether an earlier run is to be resumed."""

import hashlib
import os
import shutil
import time
from pathlib import Path
from typing import Any

import filelock
import msgspec

from rowcall.errors import RunStopped, UsageError

VERSION = 1
STALE_AFTER = 24 * 3600
_PASSING = ("body-*", "rows-*")
"""Large replies that are being read, with their secrets in clear, and the rows that workers exchange."""


class Undecided(UsageError):
    """The user must choose between going on and starting over."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}. Add --resume to go on from it, or --fresh to start over")


class Busy(UsageError):
    """Another run of the flow holds its state."""


class Meta(msgspec.Struct):
    version: int = VERSION
    nonce: str = msgspec.field(default_factory=lambda: os.urandom(16).hex())
    """Tells this run, with all its resumes, from every other."""
    finished: bool = False
    credentials: set[str] = set()
    """A salted hash of each. None are kept after a refusal, as the user is then about to change them."""
    dates: dict[str, str] = {}
    """Relative dates, as first resolved."""
    publishing: dict[str, str] = {}
    """While outputs are being published: what each one's fingerprint was before."""
    bounds: dict[str, Any] = {}
    """Of incremental steps, as of the last whole run."""
    bounds_used: dict[str, Any] = {}
    """The bounds that this run started from."""


def root() -> Path:
    folder = Path.cwd() / ".rowcall"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (ignore := folder / ".gitignore").exists():
            ignore.write_text("*\n", encoding="utf-8")
    except OSError as error:
        raise UsageError(
            f"cannot create {folder}, which holds the state of runs: {error.strerror}. "
            "Run from a folder that you can write to"
        ) from None
    return folder


class State:
    """`resume` is True for --resume and False for --fresh. `redo` opens a finished run again."""

    def __init__(self, parent: Path, identity: str, *, resume: bool | None, redo: bool = False) -> None:
        name = hashlib.blake2b(identity.encode(errors="replace"), digest_size=8).hexdigest()
        self.folder = parent / name
        self._resume = resume
        self._lock = filelock.FileLock(parent / f"{name}.lock")
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise Busy("this flow is running already. Wait for that run to end, or stop it") from None
        try:
            self.meta = self._open(redo)
        except BaseException as error:
            self._lock.release()
            if isinstance(error, OSError):
                raise RunStopped(f"cannot use the run's state in {self.folder}: {error.strerror}") from None
            raise

    def _open(self, redo: bool) -> Meta:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        journal, meta = self.folder / "journal", self._read()
        if redo and not (meta and journal.exists()):
            raise UsageError("there are no failed rows to retry: no earlier run of this flow left any")
        if meta and journal.exists() and self._resume is not False and (redo or not meta.finished):
            hours = (time.time() - max(each.stat().st_mtime for each in self.folder.glob("journal*"))) / 3600
            if hours * 3600 > STALE_AFTER and not (self._resume or redo):
                age = f"{hours:.0f} hours" if hours < 48 else f"{hours / 24:.0f} days"
                raise Undecided(f"a run of this flow stopped unfinished {age} ago")
            self._clear(*_PASSING)
            return meta
        self._clear("*")
        bounds = meta.bounds if meta else {}
        return Meta(bounds=bounds, bounds_used=bounds)

    def _read(self) -> Meta | None:
        path = self.folder / "meta.json"
        if not path.exists():
            return None
        try:
            if msgspec.json.decode(data := path.read_bytes())["version"] > VERSION:
                raise UsageError(f"the state in {self.folder} is from a newer rowcall. Upgrade rowcall")
            return msgspec.json.decode(data, type=Meta)
        except (msgspec.DecodeError, KeyError, TypeError):
            raise UsageError(f"{path} is damaged. Delete its folder to start over") from None

    def begin(self, credentials: set[str], *, resumed: bool) -> None:
        known = self.meta.credentials if resumed and not self._resume else set()
        # A preview of the first steps has fewer, and a flow with a new step has more.
        if known - credentials and credentials - known:
            raise Undecided("an earlier run of this flow used other credentials or headers")
        self.meta.credentials = known | credentials
        self.meta.finished = False
        self.save()

    def save(self) -> None:
        draft = self.folder / "meta.new"
        try:
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(self.meta))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / "meta.json")
        except OSError as error:
            raise RunStopped(f"cannot write the run's state in {self.folder}: {error.strerror}") from None

    def _clear(self, *patterns: str) -> None:
        for path in [path for pattern in patterns for path in self.folder.glob(pattern)]:
            if path.name != "meta.json":
                path.unlink(missing_ok=True)

    def close(self, *, keep_answers: bool) -> None:
        try:
            self._clear(*(_PASSING if keep_answers else ["*"]))
            if not keep_answers and not self.meta.bounds:
                shutil.rmtree(self.folder)
        finally:
            self._lock.release()
