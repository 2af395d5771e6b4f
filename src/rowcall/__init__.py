"""Turn any HTTP API into a table, or enrich a table with an API call per row."""

from typing import TYPE_CHECKING

from rowcall.errors import Incomplete, RowcallError, RunStopped, UsageError
from rowcall.version import VERSION

if TYPE_CHECKING:
    from rowcall.api import RowsSkipped, awaiting, batches, check, detect, fetch, lookup, preview, run
    from rowcall.engine.report import Report

__version__ = VERSION
__all__ = [
    "Incomplete",
    "Report",
    "RowcallError",
    "RowsSkipped",
    "RunStopped",
    "UsageError",
    "awaiting",
    "batches",
    "check",
    "detect",
    "fetch",
    "lookup",
    "preview",
    "run",
]


def __getattr__(name: str) -> object:
    """The engine loads on first use, so that `rowcall --help` need not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'rowcall' has no attribute {name!r}")
    from rowcall import api

    return getattr(api, name)
