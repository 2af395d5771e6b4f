"""Merging by key. Memory holds the keys and the rows that replace others; all else streams."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from rowcall.tables.header import find_name, no_such
from rowcall.tables.table import Table, empty
from rowcall.tables.texts import text_of
from rowcall.tables.union import aligned, with_all_columns

KeyText = Callable[[pl.Expr], pl.Expr]


def key_columns(names: Sequence[str], key: Sequence[str]) -> list[str]:
    for name in key:
        if find_name(name, names) is None:
            raise ValueError(f"`key`: {no_such('column', name, names)}")
    return list(dict.fromkeys(find_name(name, names) or name for name in key))


def _keys(table: Table, cells: Sequence[pl.Expr]) -> pl.DataFrame:
    """The key of every row, beside its number in the column `row`."""
    named = [cell.alias(f"key{index}") for index, cell in enumerate(cells)]
    frames = (empty(table.schema), *(frame.select(named) for frame in table.frames()))
    return pl.concat([frames[0].select(named), *frames[1:]]).with_row_index("row")


def _numbered(table: Table) -> Iterator[tuple[int, pl.DataFrame]]:
    start = 0
    for frame in table.frames():
        yield start, frame
        start += frame.height


def _only(table: Table, wanted: pl.Series) -> Table:
    return replace(
        table,
        frames=lambda: (frame.filter(wanted.slice(start, frame.height)) for start, frame in _numbered(table)),
    )


def distinct(table: Table, key: Sequence[str]) -> Table:
    """The table with one row a key. Rows that share a key and differ are refused, since one would be lost."""
    cells = [pl.nth(table.schema.names().index(name)) for name in key]
    keys = _keys(table, cells).drop("row")
    repeated = keys.is_duplicated()
    if not repeated.any():
        return table
    rows = _only(table, repeated).collect().unique(maintain_order=True).select(cells)
    if (clashes := rows.filter(rows.is_duplicated())).height:
        shown = ", ".join(f"{name} = {value!r}" for name, value in clashes.row(0, named=True).items())
        raise ValueError(
            f"several different rows have the key {shown}, and a merge would keep only one. "
            "Add a column that tells them apart to `key`"
        )
    return _only(table, keys.select(pl.struct(pl.all()).is_first_distinct()).to_series())


def merged(old: Table, new: Table, key: Sequence[str], numeric: Sequence[bool], key_text: KeyText) -> Table:
    """`old` with each row updated in its place, then the rows of `new` whose keys it lacks.

    `new` has one row a key. Where `numeric` is set for a key column, `7.0` in it is the same as `7`.
    """
    for name in key:
        if name not in old.schema:
            raise ValueError(f"the rows that are there have no column {name!r} to merge by")
    numeric = [flag or old.schema[name].is_numeric() for name, flag in zip(key, numeric, strict=True)]
    old, new = aligned([old, new])

    def keys(table: Table) -> pl.DataFrame:
        cells = [key_text(text_of(pl.nth(table.schema.names().index(n)), table.schema[n])) for n in key]
        return _keys(
            table, [_trimmed(cell) if flag else cell for cell, flag in zip(cells, numeric, strict=True)]
        )

    new_keys = keys(new)
    on = new_keys.columns[1:]
    pairs = keys(old).join(
        new_keys, on=on, how="left", nulls_equal=True, maintain_order="left", suffix="_new"
    )
    if pairs["row"].is_duplicated().any():
        raise ValueError("the new rows spell one key in two ways, such as 7 and 7.0")
    source = pairs["row_new"]
    known = new_keys["row"].is_in(source.drop_nulls().implode())
    updates = _only(new, known).collect().rechunk()
    source = (known.cum_sum().cast(pl.Int64) - 1).gather(source)
    schema = pl.Schema({**old.schema, **new.schema})

    def frames() -> Iterator[pl.DataFrame]:
        for start, frame in _numbered(old):
            frame = with_all_columns(frame, schema)
            rows = source.slice(start, frame.height)
            if rows.count():
                frame = frame.with_columns(
                    series.zip_with(rows.is_not_null(), frame.get_column(series.name))
                    for series in updates[rows]
                )
            yield frame
        for frame in _only(new, ~known).frames():
            yield with_all_columns(frame, schema)

    return Table(schema, frames)


def _trimmed(number: pl.Expr) -> pl.Expr:
    return number.str.replace(r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0+)$", "${1}${2}")
