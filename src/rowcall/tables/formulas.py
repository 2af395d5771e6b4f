"""The guard against text from an API that a spreadsheet would run."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rowcall.tables.table import Table
from rowcall.tables.texts import is_text

_CALL = r"[A-Za-z_][\w.]*\(|(?i:hyperlink|webservice|import[a-z]+|image|dde)\s+\("
_DDE = r"\|.*!"
_FORMULA = rf"(?s)\A\s*(?:=.|[-+@](?:[A-Z][A-Z.]+\s+\(|.*(?:{_CALL}|{_DDE})))"


class Guard:
    """`table` has an apostrophe before each formula, and `count` is their number when it was last read."""

    def __init__(self, table: Table) -> None:
        names = pl.Series(table.schema.names(), dtype=pl.String)
        untrusted = names.is_in(list(table.from_reply))
        self._names = dict(zip(names, _marked(names, names.str.contains(_FORMULA) & untrusted), strict=True))
        self._columns = [name for name in names.filter(untrusted) if is_text(table.schema[name])]
        self.count = 0
        guarded = table.map(self._guard)

        def frames() -> Iterator[pl.DataFrame]:
            self.count = sum(old != new for old, new in self._names.items())
            return guarded.frames()

        self.table = replace(guarded, frames=frames)

    def _guard(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = {series.name: series for series in frame}
        for name in self._columns:
            series = columns[name].alias("").cast(pl.String)  # polars takes some names for patterns
            risky = series.str.contains(_FORMULA)
            found = int(risky.sum())
            self.count += found
            columns[name] = _marked(series, risky) if found else series
        return pl.DataFrame(
            {self._names[name]: series for name, series in columns.items()}, height=frame.height
        )


def _marked(series: pl.Series, risky: pl.Series) -> pl.Series:
    return ("'" + series).zip_with(risky.fill_null(False), series)
