"""Columns of any type as exact text, plain or JSON. Columns are taken by position, since polars reads some
names as patterns."""

import io
from collections.abc import Collection
from typing import cast

import polars as pl

from rowcall.values.json import dumps

_TEXTS = (pl.String, pl.Categorical, pl.Enum)


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, _TEXTS)


def text_of(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Times are ISO 8601, bytes are base64, and lists and objects are JSON. Null stays null."""
    if dtype.is_nested():
        return json_of(cell, dtype)
    if isinstance(dtype, pl.Datetime):
        return cell.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
    if dtype == pl.Time:
        return cell.dt.to_string("%H:%M:%S%.f")
    if dtype == pl.Duration:
        return cell.dt.to_string("iso")
    if dtype == pl.Binary:
        return cell.bin.encode("base64")
    return cell.cast(pl.String)


def _polars_is_exact(dtype: pl.DataType) -> bool:
    """In JSON, polars quotes decimals, turns NaN into null, and has its own way with times and bytes."""
    if isinstance(dtype, pl.List | pl.Array):
        return _polars_is_exact(cast(pl.DataType, dtype.inner))
    if isinstance(dtype, pl.Struct):
        return all(_polars_is_exact(cast(pl.DataType, field.dtype)) for field in dtype.fields)
    return is_text(dtype) or dtype.is_integer() or dtype in (pl.Boolean, pl.Null, pl.Date)


def _encoded(cell: pl.Expr) -> pl.Expr:
    return pl.struct(cell.alias("v")).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")


def _object(members: list[tuple[str, pl.Expr]]) -> pl.Expr:
    parts = [pl.lit("{")]
    for index, (name, value) in enumerate(members):
        parts += [pl.lit("," * bool(index) + dumps(name).decode() + ":"), value.fill_null("null")]
    return pl.concat_str(*parts, pl.lit("}"))


def json_of(cell: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Each cell as JSON text. Null stays null."""
    if _polars_is_exact(dtype):
        encoded = _encoded(cell)
    elif isinstance(dtype, pl.List | pl.Array):
        items = cell.arr.to_list() if isinstance(dtype, pl.Array) else cell
        item = json_of(pl.element(), cast(pl.DataType, dtype.inner)).fill_null("null")
        encoded = pl.concat_str(pl.lit("["), items.list.eval(item).list.join(","), pl.lit("]"))
    elif isinstance(dtype, pl.Struct):
        fields = enumerate(dtype.to_schema().items())
        encoded = _object(
            [(name, json_of(cell.struct[at], cast(pl.DataType, kind))) for at, (name, kind) in fields]
        )
    elif dtype.is_float():
        special = cell.cast(pl.String).str.replace("inf", "Infinity", literal=True)
        encoded = pl.when(cell.is_finite()).then(_encoded(cell)).otherwise(special)
    elif dtype.is_decimal():
        encoded = cell.cast(pl.String)
    else:
        encoded = _encoded(text_of(cell, dtype))
    return pl.when(cell.is_not_null()).then(encoded)


def as_text(frame: pl.DataFrame, *, keep_numbers: bool = False) -> pl.DataFrame:
    changed = [
        text_of(pl.nth(index), dtype).alias(name)
        for index, (name, dtype) in enumerate(frame.schema.items())
        if dtype != pl.String
        and not (keep_numbers and (dtype.is_numeric() or dtype in (pl.Boolean, pl.Date)))
    ]
    return frame.with_columns(changed) if changed else frame


def as_json(frame: pl.DataFrame, already: Collection[str]) -> pl.DataFrame:
    return frame.with_columns(
        json_of(pl.nth(index), dtype).alias(name)
        for index, (name, dtype) in enumerate(frame.schema.items())
        if name not in already
    )


def json_lines(frame: pl.DataFrame, already: Collection[str]) -> bytes:
    """A line for each row. The columns named in `already` hold JSON text."""
    if not frame.width:
        return b"{}\n" * frame.height
    buffer = io.BytesIO()
    if all(
        series.name not in already
        and (
            _polars_is_exact(series.dtype) or (series.dtype.is_float() and series.alias("").is_finite().all())
        )
        for series in frame
    ):
        frame.write_ndjson(buffer)
        return buffer.getvalue()
    members = [(name, pl.nth(index)) for index, name in enumerate(frame.columns)]
    lines = as_json(frame, already).select(_object(members))
    lines.write_csv(buffer, include_header=False, quote_style="never")
    return buffer.getvalue()
