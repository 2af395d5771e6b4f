"""How columns are stored in a database. A value that its column would change is refused."""

from typing import Any

import polars as pl
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from rowcall.tables.texts import text_of

SqlType = sa.types.TypeEngine[Any]

_NATURAL: dict[Any, Any] = {pl.Int64: sa.Integer, pl.Float64: sa.Double, pl.Date: sa.Date}
_ZERO_FRACTION = r"^(-?\d+)\.0*$"


def type_for(dtype: pl.DataType, kind: str) -> SqlType:
    """The type of a new column. What has no exact type in this kind of database is text."""
    wide = dtype.is_decimal() or dtype in (pl.UInt64, pl.Int128)
    if dtype.is_integer() and not wide:
        return sa.BigInteger()
    if dtype.is_float():
        return sa.Double()
    plain: dict[Any, SqlType] = {pl.Boolean: sa.Boolean(), pl.Date: sa.Date(), pl.Binary: sa.LargeBinary()}
    if type(dtype) in plain:
        return plain[type(dtype)]
    if kind == "postgresql":
        if wide:
            return sa.Numeric()
        if isinstance(dtype, pl.Datetime):
            return sa.DateTime(timezone=bool(dtype.time_zone))
        if dtype == pl.Time:
            return sa.Time()
        if dtype.is_nested():
            return JSONB()
    return sa.UnicodeText()


def changed_by(series: pl.Series, column: SqlType, kind: str) -> str | None:
    """The first value that a column of this type would round, cut or reread, where there is one."""
    dtype = series.dtype
    numeric = isinstance(column, sa.Integer | sa.Numeric | sa.Float)
    if not (numeric or (isinstance(column, sa.Date | sa.DateTime | sa.Time) and kind != "sqlite")):
        return None
    if isinstance(column, _NATURAL.get(type(dtype), ())):
        return None
    cell = pl.first()
    if numeric:
        changed = cell.str.contains(r"^\s*[-+]?0\d") | _rounded(cell, column, kind)
    elif isinstance(column, sa.Date):
        changed = ~cell.str.contains(r"^\d{4}-\d\d-\d\d(?:[T ]00:00(?::00)?)?$")
    else:
        places = getattr(column, "precision", None)
        changed = cell.str.contains(rf"\.\d{{{6 if places is None else places}}}0*[1-9]")
        if isinstance(column, sa.DateTime):
            changed |= ~cell.str.contains(r"^\d{4}-\d\d-\d\d")  # the database would guess at 01/02/2024
        if not column.timezone:  # type: ignore[attr-defined]
            changed |= cell.str.contains(r":.*[-+](?:0[1-9]|1\d|00:?[1-9])")
    values = series.to_frame().select(text_of(cell, dtype)).filter(cell != "", changed)
    return values.item(0, 0) if values.height else None


def _rounded(cell: pl.Expr, column: SqlType, kind: str) -> pl.Expr:
    number = cell.cast(pl.Float64, strict=False)
    if kind == "sqlite" or isinstance(column, sa.Float):
        single = kind != "sqlite" and isinstance(column, sa.REAL)
        kept = (number.cast(pl.Float32) if single else number).cast(pl.String)
        rounded = number.is_finite() & (_digits(kept) != _digits(cell))
        # SQLite stores a whole number exactly, and any other as a float, whatever the column's scale.
        whole = cell.cast(pl.Int64, strict=False).is_not_null() & (not isinstance(column, sa.Float))
        return (rounded & ~whole).fill_null(False)
    scale = 0 if isinstance(column, sa.Integer) else getattr(column, "scale", None)
    if scale is None:
        return pl.lit(False)
    parts = cell.str.extract_groups(r"^[-+]?\d*(?:\.(\d*?)0*)?(?:[eE]([-+]?\d+))?$").struct
    places = parts[0].str.len_bytes().fill_null(0) - parts[1].cast(pl.Int64, strict=False).fill_null(0)
    return places > scale


def _digits(number: pl.Expr) -> pl.Expr:
    return number.str.replace_all(r"[eE].*|\D", "").str.strip_chars("0")


def stored(cell: pl.Expr, dtype: pl.DataType, column: SqlType, *, as_text: bool) -> pl.Expr:
    """The cell as COPY takes it (`as_text`), or else as every driver does."""
    if dtype == pl.Binary and isinstance(column, sa.LargeBinary):
        return "\\x" + cell.bin.encode("hex") if as_text else cell
    if isinstance(column, sa.String | sa.types.NullType):
        return text_of(cell, dtype)
    if dtype == pl.Boolean or (dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128)):
        return cell
    if dtype.is_float() and not (as_text and isinstance(column, sa.Integer)):
        return cell
    text = text_of(cell, dtype)
    if isinstance(column, sa.Integer):
        text = text.str.replace(_ZERO_FRACTION, "${1}")
    return text.replace("", None)
