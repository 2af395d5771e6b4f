"""A finished table, as steps hand it to each other and to outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Table:
    schema: pl.Schema
    frames: Callable[[], Iterator[pl.DataFrame]]
    """Each call reads the rows again, in order, in frames of bounded size that all have `schema`."""
    from_reply: frozenset[str] = frozenset()
    """The columns whose text came from an API, and so is not trusted in a spreadsheet."""

    def collect(self) -> pl.DataFrame:
        return pl.concat([self.schema.to_frame(), *self.frames()])
