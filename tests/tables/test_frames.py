from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from rowcall.errors import UsageError
from rowcall.tables.frames import ROW, Native
from rowcall.tables.table import Table


def seen(frame, *used):
    return pl.concat(Native(frame).frames(used))


def restored(frame, rows, **added):
    result = seen(frame)[rows].with_columns(pl.Series(name, values) for name, values in added.items())
    return Native(frame).restore(Table.of(result))


def test_only_used_columns_are_converted():
    frame = pd.DataFrame({"Word": ["yak", None], "other": [object(), object()]})
    assert seen(frame, "word").to_dict(as_series=False) == {
        "Word": ["yak", None],
        "other": [None] * 2,
        ROW: [0, 1],
    }


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (pd.Series([123, None]), [123, None]),
        (pd.Series([1.5, None]), [1.5, None]),
        (pd.Series([2**62 + 1, None], dtype="Int64"), [2**62 + 1, None]),
        (pd.Series([True, None], dtype="boolean"), [True, None]),
        (pd.Series(["007", None], dtype="category"), ["007", None]),
        (pd.Series(["a", None], dtype=pd.ArrowDtype(pa.string())), ["a", None]),
        (pd.Series([1, "a"]), ["1", "a"]),
        (pd.Series([[1], None]), [[1], None]),
        (pd.Series([Decimal("1.10"), None]), [Decimal("1.10"), None]),
        (pd.Series([date(2024, 1, 2), None]), [date(2024, 1, 2), None]),
        (pd.Series(["2024-01-02", None], dtype="M8[s]"), [datetime(2024, 1, 2), None]),
        (pd.Series([1, None], dtype="m8[s]"), [pd.Timedelta(seconds=1), None]),
        (
            pd.Series(pd.to_datetime(["2024-01-02T01:00+01:00", None])),
            [datetime(2024, 1, 2, tzinfo=UTC), None],
        ),
        (pd.Series(pd.period_range("2024-01", periods=1, freq="M")), ["2024-01"]),
    ],
)
def test_pandas_cells_as_requests_see_them(cells, values):
    found = seen(cells.rename("a"), "a")["a"].to_list()
    assert found == values
    assert isinstance(values[0], type(found[0]))


def test_pandas_keeps_its_dtypes_and_index():
    index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["key", None])
    frame = pd.DataFrame({"kind": pd.Categorical(["x", "y"]), 0: pd.array([1, None], "Int8")}, index)
    assert seen(frame, "key")["key"].to_list() == ["a", "b"]
    result = restored(frame, [0, 0, 1], n=[2**62 + 1, None, 3], tags=[["a"], [], None], text=["a", None, "c"])
    pd.testing.assert_frame_equal(result[["kind", 0]], frame.iloc[[0, 0, 1]])
    assert result["n"].tolist() == [2**62 + 1, pd.NA, 3]
    assert result["tags"].tolist() == [["a"], [], None]
    assert result["text"].isna().tolist() == [False, True, False]
    assert list(restored(frame, [], n=pl.Series(dtype=pl.Int64)).columns) == ["kind", 0, "n"]


def test_polars_stays_eager_or_lazy():
    frame = pl.DataFrame(
        {"kind": pl.Series(["x", "y"], dtype=pl.Enum(["x", "y"])), "n": pl.Series([1, 2], dtype=pl.UInt8)}
    )
    expected = frame[[1, 1]].with_columns(new=pl.Series([1, 2]))
    assert_frame_equal(restored(frame, [1, 1], new=[1, 2]), expected)
    assert_frame_equal(restored(frame.lazy(), [1, 1], new=[1, 2]), expected.lazy())


@pytest.mark.parametrize("make", [pa.table, pa.record_batch])
def test_arrow_keeps_its_types_and_metadata(make):
    frame = make(
        {"kind": pa.array(["x", "y"]).dictionary_encode(), "n": pa.array([1, 2], "int8")}, metadata={"a": "b"}
    )
    assert seen(frame, "kind")["kind"].to_list() == ["x", "y"]
    result = restored(frame, [1], new=["text"])
    assert type(result) is type(frame)
    assert result.select(["kind", "n"]).equals(frame.take([1]), check_metadata=True)
    assert result["new"].to_pylist() == ["text"]


@pytest.mark.parametrize("frame", [[{"word": "yak"}], {"word": ["yak"]}, pl.Series("word", ["yak"])])
def test_plain_python_gives_polars(frame):
    assert_frame_equal(restored(frame, [0], new=[1]), pl.DataFrame({"word": ["yak"], "new": [1]}))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (7, "expected a polars, pandas or Arrow table"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns called 'a'"),
        ({"word": "yak"}, "lists of one length"),
        ({"a": [1], "b": [1, 2]}, "lists of one length"),
    ],
)
def test_what_is_no_table_is_refused(frame, message):
    with pytest.raises(UsageError, match=message):
        Native(frame)
