"""The working folder. Every file that the page lists, reads, writes or runs lies inside it."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rowcall.errors import UsageError
from rowcall.flow.load import home, read_text
from rowcall.tables.formats import FileName
from rowcall.values.keys import unused

DEPTH = 3
MAX_FILES = 5000
_TOOLING = ("node_modules", "__pycache__", "site-packages", "venv")


def inside(name: str | Path, base: Path | None = None) -> Path:
    """The file that a name leads to, through any links."""
    root = Path.cwd().resolve()
    try:
        path = ((base or root) / os.path.expanduser(name)).resolve()  # noqa: PTH111
    except (OSError, ValueError, RuntimeError):
        raise UsageError(f"{name!r} is not a usable file name") from None
    if not path.is_relative_to(root):
        raise UsageError(
            f"{name} is outside the working folder, and this page reaches no file there. "
            "Copy the file in, or use `rowcall run`"
        )
    if path.is_relative_to(own := home().resolve()) and not root.is_relative_to(own):
        raise UsageError(f"{name} is in the folder that holds your secrets, which this page never reads back")
    return path


def _files(top: Path) -> Iterator[Path]:
    root = Path.cwd().resolve()
    for folder, folders, names in os.walk(top):
        deeper = len(Path(folder).relative_to(top).parts) < DEPTH
        folders[:] = sorted(each for each in folders if deeper and each[0] != "." and each not in _TOOLING)
        for name in sorted(names):
            path = Path(folder, name)
            if not name.startswith((".", "~$")) and path.is_file() and path.resolve().is_relative_to(root):
                yield path


def flows() -> list[str]:
    found = []
    for path in islice(_files(Path.cwd()), MAX_FILES):
        try:
            if path.suffix in (".yaml", ".yml") and re.search(r"(?m)^\{?\W?steps\W?:", read_text(path)):
                found.append(path.relative_to(Path.cwd()).as_posix())
        except UsageError:
            continue  # Too large or not text, so no flow.
    return found


def tables(top: Path) -> list[str]:
    """The files that could be an input, as a flow in `top` would name them."""
    paths = islice(_files(top), MAX_FILES)
    return [path.relative_to(top).as_posix() for path in paths if FileName.of(path.name).format()]


def free_name(wanted: str, folder: Path) -> str:
    """A name like the one wanted, which every system takes and no file has."""
    name = re.sub(r'[\x00-\x1f:*?"<>|\[\]${}~]', "_", re.split(r"[/\\]", wanted)[-1]).strip(". ") or "file"
    stem, dot, suffix = name.partition(".")
    return unused(stem[:100], lambda name: os.path.lexists(folder / name), dot + suffix[-100:])
