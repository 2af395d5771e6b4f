"""What the name of a file says about its content."""

from typing import NamedTuple

_FORMATS = {
    suffix: name
    for name, suffixes in {
        "csv": "csv txt",
        "tsv": "tsv tab",
        "json": "json",
        "jsonl": "jsonl ndjson",
        "parquet": "parquet pq",
        "arrow": "arrow feather ipc arrows",
        "excel": "xlsx xlsm xlsb xls ods",
    }.items()
    for suffix in suffixes.split()
}


class FileName(NamedTuple):
    stem: str
    suffix: str
    """Such as `.csv`, or empty."""
    gzip: str
    """`.gz`, or empty."""

    @classmethod
    def of(cls, filename: str) -> "FileName":
        gzip = filename[-3:] if filename.lower().endswith(".gz") else ""
        rest = filename.removesuffix(gzip)
        stem, dot, suffix = rest.rpartition(".")
        return cls(stem, dot + suffix, gzip) if stem else cls(rest, "", gzip)

    def format(self, given: str | None = None) -> str | None:
        return _FORMATS.get(given or self.suffix[1:].lower(), given)
