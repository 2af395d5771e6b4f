from dataclasses import replace
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from rowcall.errors import SettingError
from rowcall.tables.sql import (
    check_condition,
    check_select,
    columns_used,
    filtered,
    picked,
    selected,
)
from rowcall.tables.table import Table

FRAME = pl.DataFrame(
    {
        "id": [1, 2, 3],
        "word": ["yak", "Owl", None],
        "qty": ["9", "10", None],
        "Unit Price": ["0.10", " 2.5", ""],
        "big": ["9007199254740993", "9007199254740992", "1"],
        "day": ["2024-01-31", "2024-02-01T00:30:00+01:00", None],
        "ok": ["TRUE", "no", None],
        "owner.name": ["a", "b", "c"],
        "place": [{"city": "Oslo"}, {"city": "Rome"}, None],
        "tags": [["x"], [], None],
        "end": [1, 0, 0],
        "error": pl.Series([None] * 3, dtype=pl.String),
    }
)
TABLE = Table(FRAME.schema, lambda: iter([FRAME[:1], FRAME[1:]]))


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("error IS NULL", [1, 2, 3]),
        ("word IS NOT NULL AND NOT id = 1", [2]),
        ("word <> 'yak'", [2]),
        ("WORD ILIKE 'o%'", [2]),
        ("word NOT LIKE 'y%'", [2]),
        ("word NOT IN ('yak')", [2]),
        ("qty > 9", [2]),
        ("qty > '9'", [2]),
        ("qty IN (9, 11)", [1]),
        ("qty BETWEEN 2 AND 9.5", [1]),
        ("qty NOT BETWEEN 2 AND 9.5", [2]),
        ("id = '2'", [2]),
        ("id % 2 = 1", [1, 3]),
        ('"Unit Price" * 3 = 0.3', [1]),
        ("unit_price < 1", [1]),
        ("big = 9007199254740993", [1]),
        ("day >= '2024-02-01'", [2]),
        ("day < DATE '2024-02-01'", [1, 2]),
        ("EXTRACT(year FROM day) = 2024", [1, 2]),
        ("ok", [1]),
        ("ok = false", [2]),
        ("owner.name = 'b'", [2]),
        ("place.city = 'Oslo'", [1]),
        ("array_length(tags) > 0", [1]),
        ("array_contains(tags, 'x')", [1]),
        ("regexp_like(word, '^[A-Z]')", [2]),
        ("end = 1", [1]),
        ("error > 5", []),
        ("1 = 1", [1, 2, 3]),
    ],
)
def test_conditions(condition, ids):
    check_condition(condition)
    assert filtered(TABLE, condition).collect()["id"].to_list() == ids


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("qty + 1", [10, 11, None]),
        ('qty * "Unit Price"', [Decimal("0.9"), 25, None]),
        ('"Unit Price" * "Unit Price" * 0.125', [Decimal("0.00125"), Decimal("0.78125"), None]),
        ("id / 2", [0.5, 1, 1.5]),
        ("big * 10000", [90071992547409930000, 90071992547409920000, 10000]),
        ("upper(word) || '!'", ["YAK!", "OWL!", None]),
        ("coalesce(word, 'none')", ["yak", "Owl", "none"]),
        ("coalesce(qty, 0) + 1", [10, 11, 1]),
        ("CASE WHEN qty > 9 THEN 'many' ELSE 'few' END", ["few", "many", "few"]),
        ("CAST(qty AS INT)", [9, 10, None]),
        ("TRY_CAST(word AS INT)", [None] * 3),
        ("CAST(day AS DATE)", [date(2024, 1, 31), date(2024, 1, 31), None]),
        ("strftime(day, '%Y')", ["2024", "2024", None]),
        ("substring(word, 1, 2)", ["ya", "Ow", None]),
        ("split_part(day, '-', 2)", ["01", "02", None]),
        ("lpad(id, 3, '0')", ["001", "002", "003"]),
        ("round(qty / 4, 1)", [2.2, 2.5, None]),
        ("array_to_string(tags, ', ')", ["x", "", None]),
        ("'x'", ["x"] * 3),
    ],
)
def test_computed_columns(expression, values):
    assert selected(TABLE, {"new": expression}).collect()["new"].to_list() == values
    assert selected(TABLE, [f"{expression} AS new"]).collect()["new"].to_list() == values


def test_select_picks_renames_and_replaces():
    select = ["Unit Price", "owner.name", "word AS term"]
    check_select(select)
    assert selected(TABLE, select).collect().columns == ["Unit Price", "owner.name", "term"]
    changed = selected(TABLE, ["*", "upper(word) AS word"]).collect()
    assert (changed.columns, changed["word"][0]) == (FRAME.columns, "YAK")


def test_text_from_a_reply_stays_marked():
    table = replace(TABLE, from_reply=frozenset(["word"]), json_text=frozenset(["qty"]))
    result = selected(filtered(table, "id > 0"), {"a": "lower(word)", "b": "id", "c": "qty"})
    assert (result.from_reply, result.json_text) == ({"a"}, {"c"})
    assert picked(table, {"term": "WORD"}).from_reply == {"term"}


def test_the_columns_of_an_output():
    assert picked(TABLE, ["word", "id"]).collect().row(0) == ("yak", 1)
    assert picked(TABLE, {"a": "id", "b": "id"}).collect().row(0, named=True) == {"a": 1, "b": 1}
    with pytest.raises(SettingError, match="did you mean 'word'"):
        picked(TABLE, ["wrod"])


def test_a_table_with_no_rows_may_lack_columns():
    nothing = Table.of(pl.DataFrame())
    assert picked(filtered(nothing, "price > 5"), ["price"]).collect().shape == (0, 1)
    assert selected(nothing, ["price * 2 AS twice"]).collect().shape == (0, 1)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("wrod = 'a'", "did you mean 'word'"),
        ("word > 5", "needs a number, and met 'yak'"),
        ("word > DATE '2024-01-01'", "needs a date"),
        ("word = NULL", "Write IS NULL"),
        ("id + 1", "is not a condition"),
        ("id >", "not valid SQL"),
        ("word = 'a", "a quote is not closed"),
        ("Unit Price > 1", "double quotes"),
        ("id > avg(id)", "works on many rows"),
        ("row_number() OVER () = 1", "works on many rows"),
        ("id IN (SELECT 1)", "works on many rows"),
        ("id = 1; id = 2", "not one SQL expression"),
        ("nosuch(id)", "nosuch"),
        ("CAST(word AS INT) = 1", "cannot be computed"),
    ],
)
def test_mistakes_are_named(condition, message):
    with pytest.raises(SettingError, match=f"(?i){message}"):
        filtered(TABLE, condition).collect()


def test_columns_used():
    assert sorted(columns_used("a.b > 1 AND lower(\"C d\") = 'e'")) == ["C d", "a.b"]
    assert columns_used(["*", "Unit Price", "x + 1 AS y"]) == ["*", "Unit Price", "x"]
