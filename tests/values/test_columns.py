import io
import math
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from rowcall.errors import RunStopped
from rowcall.values.columns import Schema, cells, column
from rowcall.values.flatten import flatten
from rowcall.values.json import Number, dumps, loads
from rowcall.values.loose import Many

LONG = "0.1234567890123456789012345"


def settled(*chunks, taken=()):
    schema = Schema()
    frames = [flatten(chunk) for chunk in chunks]
    merged = Schema()
    for frame in frames:
        schema.add(frame)
        (alone := Schema()).add(frame)
        merged.merge(alone)
    assert (list(merged.dtypes().items()), merged.json_keys()) == (
        list(schema.dtypes().items()),
        schema.json_keys(),
    )
    table = pl.concat([schema.settle(frame) for frame in frames])
    names = schema.names(taken)
    return table.rename({key: names[key] for key in table.columns}), {
        names[key] for key in schema.json_keys()
    }


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 2**63 - 1],
        [1, 1.0, True, "1", None, [1], {"a": None}, 10**30, Number(LONG), "null", "", "a\nb\u2028"],
        [True, 1],
        [1, True],
        [1.5, 1],
        ["a", ["a"]],
        [None, None],
        [Decimal("1.50"), None, Decimal("2")],
        [date(2026, 1, 2), None],
        [datetime(2026, 1, 2, 3, tzinfo=UTC)],
    ],
)
def test_a_loose_column_gives_back_each_value_with_its_type(values):
    stored = io.BytesIO()
    column("^a.*$", values).to_frame().write_ipc(stored)
    frame = pl.read_ipc(stored.getvalue()).select(pl.all().gather(pl.Series([None, *range(len(values))])))
    back = cells(frame.to_series())
    assert back == [None, *values]
    assert dumps(back[1:]) == dumps(values)


@pytest.mark.parametrize(
    ("values", "dtype", "expected", "is_json"),
    [
        ([1, 2**63 - 1], pl.Int64, None, False),
        ([1, 2.5, None], pl.Float64, None, False),
        ([1, 10**30], pl.Decimal(38, 0), None, False),
        ([1, 10**40], pl.String, ["1", str(10**40)], True),
        ([2**53 + 1, 0.5], pl.String, [str(2**53 + 1), "0.5"], True),
        ([1.5, Number(LONG), 2], pl.String, ["1.5", LONG, "2"], True),
        ([1, "007", True, None, [1, "a"]], pl.String, ["1", "007", "true", None, '[1,"a"]'], False),
        ([None], pl.String, None, False),
        ([["a"], [], None], pl.List(pl.String), None, False),
        ([[1], [0.1, None]], pl.List(pl.Float64), None, False),
        ([[{"a": 1}], [{"a": None}]], pl.List(pl.Struct({"a": pl.Int64})), None, False),
        ([[{"a": 1}], [{"b": 2}]], pl.String, ['[{"a":1}]', '[{"b":2}]'], True),
        ([[10**30]], pl.String, [f"[{10**30}]"], True),
        ([{}], pl.String, ["{}"], True),
        ([Decimal("1.5"), Decimal("10.25")], pl.Decimal(38, 2), None, False),
        (["a", Many(["b", None]), None], pl.List(pl.String), [["a"], ["b", None], None], False),
        (["a", Many(["b", ["c", "d"]])], pl.String, ['["a"]', '["b",["c","d"]]'], True),
    ],
)
def test_a_column_settles_to_the_narrowest_type_that_changes_no_value(values, dtype, expected, is_json):
    records = [{"x": value} for value in values]
    for chunks in ([records], [[record] for record in records]):
        table, json_columns = settled(*chunks)
        assert table.schema == {"x": dtype}
        assert table["x"].to_list() == (expected or values)
        assert bool(json_columns) == is_json


def test_nan_and_infinity_stay_in_a_float_column():
    values = settled(loads('[{"x": NaN}, {"x": -Infinity}, {"x": 1}]'))[0]["x"].to_list()
    assert math.isnan(values[0])
    assert values[1:] == [-math.inf, 1]


def test_a_clash_of_names_loses_no_value():
    table, _ = settled([{"word": 1, "a.b": 2, "a": {"b": 3}, "a\x1fb": 4, "": 5, "*": [6]}], taken=["word"])
    assert table.to_dicts() == [{"word_2": 1, "a.b": 2, "a.b_2": 3, "a\\u001fb": 4, "": 5, "*": [6]}]


def test_columns_come_in_first_seen_order_and_an_empty_parent_is_left_out():
    table, _ = settled([{"a": None, "b": {"x": 1}, "c": 1}, {"a": {}, "b": {"y": 2}}, {"a": {"z": 3}}, 7])
    assert table.columns == ["b.x", "c", "b.y", "a.z", "value"]


def test_records_with_no_fields_keep_their_rows():
    assert settled([{}, {}])[0].shape == (2, 0)
    assert settled([{}, None], [{"a": 1}])[0]["a"].to_list() == [None, None, 1]


def test_too_many_columns_are_refused():
    with pytest.raises(RunStopped, match="10,000 different fields"):
        flatten([{str(number): 1} for number in range(10_001)])


SCALARS = [
    None,
    True,
    0,
    -7,
    2**53 + 1,
    2**63,
    10**39,
    0.1,
    1e22,
    3.0,
    Number(LONG),
    Number("NaN"),
    "",
    "1",
    "é\n",
]


def random_value(rng, scalars, depth):
    roll = rng.random()
    if depth and roll < 0.25:
        return {
            name: random_value(rng, scalars, depth - 1)
            for name in rng.sample(["a", "b", "a.b"], rng.randrange(3))
        }
    if depth and roll < 0.4:
        return [random_value(rng, scalars, depth - 1) for _ in range(rng.randrange(3))]
    return rng.choice(scalars)


@pytest.mark.parametrize("seed", range(4))
def test_the_table_does_not_depend_on_how_records_are_cut_into_chunks(seed):
    rng = random.Random(seed)
    for _ in range(100):
        scalars = rng.sample(SCALARS, rng.randint(1, 3))
        records = [
            {
                name: random_value(rng, scalars, rng.randrange(4))
                for name in rng.sample("abc", rng.randrange(4))
            }
            for _ in range(rng.randint(1, 6))
        ]
        cuts = sorted(rng.choices(range(len(records) + 1), k=3))
        chunks = [records[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        (whole, whole_json), (pieces, pieces_json) = settled(records), settled(*chunks)
        assert (whole.schema, repr(whole.rows()), whole_json) == (
            pieces.schema,
            repr(pieces.rows()),
            pieces_json,
        )
        assert whole.height == len(records)
