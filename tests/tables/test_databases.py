import socket
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial

import polars as pl
import pytest
import sqlalchemy as sa
from polars.testing import assert_frame_equal

from rowcall.errors import RunStopped, UsageError
from rowcall.flow.tables import Output
from rowcall.tables.outputs import open_target
from rowcall.tables.table import Table

WORDS = pl.DataFrame({"id": [1, 2], "word": ["yak", "owl"]})
TEXTS = [
    "00123",
    "",
    None,
    "NULL",
    "\\.",
    "\\N",
    "a\tb\r\nc",
    'it\'s "x"; --',
    "100% :name ?",
    " é😀 ",
    "1e5",
]


class Db:
    def __init__(self, url, read, write, folder):
        self.url = url
        self.write = partial(write, database=url, table="words")
        self._read = read
        self._folder = folder

    def query(self, sql, **settings):
        return self._read(database=self.url, sql=sql, **settings)

    def rows(self):
        return self.query("SELECT * FROM words ORDER BY 1").rows()

    def run(self, *statements):
        with sa.create_engine(self.url, poolclass=sa.NullPool).begin() as link:
            for statement in statements:
                link.exec_driver_sql(statement)

    def target(self, table="words", **settings):
        return open_target(Output(database=self.url, table=table, **settings), self._folder)


@pytest.fixture
def pg(postgres, read, write, tmp_path):
    return Db(postgres, read, write, tmp_path)


@pytest.fixture
def sqlite(read, write, tmp_path):
    return Db(f"sqlite:///{tmp_path / 'shop.db'}", read, write, tmp_path)


@pytest.fixture(params=["sqlite", "pg"])
def db(request):
    return request.getfixturevalue(request.param)


def test_text_and_numbers_come_back_as_they_were(db):
    numbers = [2**63 - 1, -(2**63), None, *range(8)]
    floats = [0.1 + 0.2, 1e-300, None, float("inf"), *[1.5] * 7]
    frame = pl.DataFrame({"text": TEXTS, "number": numbers, "float": floats})
    assert db.write(frame).rows == len(TEXTS)
    assert_frame_equal(db.query("SELECT * FROM words"), frame)


def test_one_column_with_nulls_and_an_end_mark(db):
    db.write({"text": TEXTS})
    assert db.query("SELECT * FROM words")["text"].to_list() == TEXTS


def test_names_are_only_names(db):
    frame = pl.DataFrame(
        {name: [1] for name in ["select", 'a"b', "50%", "x:y", "a.b", "(c)?", "^.*$", "%(a)s"]}
    )
    db.write(frame[:, :2], table="odd 'name' %")
    db.write(frame, table="odd 'name' %", mode="merge", key="select")
    assert db.query("""SELECT * FROM "odd 'name' %";""").equals(frame)


TYPED = pl.DataFrame(
    {
        "flag": [True, None],
        "day": [date(2024, 2, 29), None],
        "naive": [datetime(2024, 1, 2, 3, 4, 5, 678901), None],
        "zoned": [datetime(2024, 7, 1, 12, tzinfo=UTC), None],
        "time": [time(1, 2, 3), None],
        "exact": [Decimal("123456789012345678901234567890.5"), None],
        "bytes": [b"\0\xff", None],
        "list": [[1, 2], None],
        "object": [{"a": "x"}, None],
        "nan": [float("nan"), None],
    }
)


def test_postgres_keeps_every_type(pg):
    pg.write(TYPED)
    pg.write(TYPED, mode="replace")
    assert_frame_equal(pg.query("SELECT * FROM words"), TYPED)


def test_sqlite_keeps_as_text_what_it_has_no_type_for(sqlite):
    sqlite.write(TYPED.head(1))
    sqlite.write(TYPED.head(1), mode="replace")
    times = "2024-02-29", "2024-01-02T03:04:05.678901", "2024-07-01T12:00:00+00:00", "01:02:03"
    assert sqlite.rows() == [
        (1, *times, "123456789012345678901234567890.5", b"\0\xff", "[1,2]", '{"a":"x"}', "NaN")
    ]


def test_nanoseconds_are_kept_as_text(pg):
    pg.write({"at": pl.Series([1]).cast(pl.Datetime("ns"))})
    assert pg.rows() == [("1970-01-01T00:00:00.000000001",)]


def test_postgres_types_that_python_lacks(pg):
    cells = {
        "interval '1 month'": "1 mon",
        "'192.0.2.1'::inet": "192.0.2.1",
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "'[0.1234567890123456789012345]'::json": "[0.1234567890123456789012345]",
        "'NaN'::numeric": "NaN",
        "1e40::numeric": "1" + "0" * 40,
        "ARRAY['a', NULL]": ["a", None],
    }
    assert pg.query(f"SELECT {', '.join(cells)}").row(0) == tuple(cells.values())


def test_a_query(db):
    db.write({"id": range(5000), "word": ["50% :x"] * 4999 + [None]})
    assert db.query("SELECT * FROM words WHERE word LIKE '50% :x'").height == 4999
    assert db.query("SELECT * FROM words", limit=3).height == 3
    assert db.query("SELECT id, id FROM words WHERE id < 0").columns == ["id", "id_2"]
    with pytest.raises(UsageError, match=r"cannot read .*wrods"):
        db.query("SELECT * FROM wrods")


def test_a_query_changes_nothing(db):
    db.write(WORDS)
    for sql in ["DELETE FROM words", "DROP TABLE words", "DELETE FROM words RETURNING id"]:
        with pytest.raises(UsageError):
            db.query(sql)
    assert db.rows() == WORDS.rows()


def test_an_existing_table_needs_a_mode(db):
    late = db.target()
    db.write(WORDS)
    with pytest.raises(UsageError, match=r"exists already\. Set `mode`"):
        db.target()
    with pytest.raises(RunStopped, match="exists already"):
        late.stage(Table.of(WORDS))


def test_replace_keeps_what_depends_on_the_table(db):
    db.write(WORDS)
    db.run("CREATE VIEW seen AS SELECT word FROM words")
    db.write({"word": ["emu"]}, mode="replace")
    assert db.query("SELECT * FROM seen").rows() == [("emu",)]
    with pytest.raises(UsageError, match="is a view"):
        db.target("seen", mode="append")
    db.write({}, mode="replace")
    assert db.rows() == []


def test_append_adds_new_columns(db):
    db.write(WORDS, mode="append")
    assert db.write({"Word": ["emu"], "ID": ["3"], "legs": [2]}, mode="append").rows == 1
    assert db.rows() == [(1, "yak", None), (2, "owl", None), (3, "emu", 2)]


def test_merge_updates_and_inserts(db):
    merge = partial(db.write, mode="merge", key=["id"])
    merge(WORDS)
    merge({"id": [2, 3, 3], "legs": [2, 4, 4]})
    merge({"id": ["1", "4"], "word": [None, "emu"]})
    merge({"id": [4, 5]})
    merge(WORDS.clear())
    assert db.rows() == [(1, None, None), (2, "owl", 2), (3, None, 4), (4, "emu", None), (5, None, None)]


def test_merge_by_two_columns_into_a_table_with_an_id_of_its_own(db):
    serial = "INTEGER PRIMARY KEY" if "sqlite" in db.url else "INT GENERATED ALWAYS AS IDENTITY"
    db.run(f"CREATE TABLE words (id {serial}, a TEXT, b TEXT, n INT)")
    db.write({"a": ["x"], "b": ["y"], "n": [1]}, mode="merge", key=["a", "b"])
    db.write({"a": ["x", "x"], "b": ["y", "z"], "n": [2, 3]}, mode="merge", key=["a", "b"])
    assert db.rows() == [(1, "x", "y", 2), (2, "x", "z", 3)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"id": [3, 3], "word": ["a", "b"]}, "several different rows have the key id = 3"),
        ({"id": [3, None]}, "a row has no 'id'"),
        ({"word": ["a"]}, "there is no column 'id'"),
    ],
)
def test_merges_that_would_lose_a_row_are_refused(db, rows, message):
    db.write(WORDS)
    with pytest.raises(RunStopped, match=message):
        db.write(rows, mode="merge", key="id")
    assert db.rows() == WORDS.rows()


@pytest.mark.parametrize(
    "settings", [{"mode": "replace"}, {"mode": "append"}, {"mode": "merge", "key": "id"}]
)
def test_a_failed_write_undoes_everything(db, settings):
    db.run("CREATE TABLE words (id INT CHECK (id < 10))", "INSERT INTO words VALUES (1)")
    with pytest.raises(RunStopped, match=r"(?i)cannot write the table words in .*check constraint"):
        db.write({"id": [2, 11], "new": ["a", "b"]}, **settings)
    assert db.rows() == [(1,)]


def test_tables_of_one_database_appear_together(db):
    db.write(WORDS)
    first, second = db.target(mode="append"), db.target("others")
    before = first.fingerprint()
    staged = [target.stage(Table.of(WORDS)) for target in (first, second)]
    assert (first.fingerprint(), second.exists(), db.rows()) == (before, False, WORDS.rows())
    for each in staged:
        each.discard()
    assert (first.fingerprint(), second.exists()) == (before, False)
    for each in [target.stage(Table.of(WORDS)) for target in (first, second)]:
        each.publish()
        each.discard()
    assert first.fingerprint() != before
    assert (len(db.rows()), second.exists()) == (4, True)
    second.remove()
    assert (first.exists(), second.exists()) == (True, False)


@pytest.mark.parametrize(
    ("declared", "kept", "changed"),
    [
        ("INTEGER", "7.0", "00123"),
        ("INTEGER", 7.0, 1.5),
        ("NUMERIC(5, 2)", "1.250", 1.234),
        ("NUMERIC(5, 2)", "125e-2", 1e-7),
        ("REAL", 0.1, 0.123456789),
        ("DOUBLE PRECISION", "0.30000000000000004", "9007199254740993"),
        ("DATE", "2024-01-02", "01/02/2024"),
        ("DATE", datetime(2024, 1, 2), datetime(2024, 1, 2, 3)),
        ("TIMESTAMP", "2024-01-02T03:00:00Z", "2024-01-02T03:00:00+02:00"),
        ("TIMESTAMP(0)", "2024-01-02 03:00:00.000", "2024-01-02 03:00:00.5"),
    ],
)
def test_a_value_that_its_column_would_change_is_refused(pg, declared, kept, changed):
    pg.run(f"CREATE TABLE words (value {declared})")
    pg.write({"value": [kept]}, mode="append")
    with pytest.raises(RunStopped, match=r"its column 'value' is .* which would change the value"):
        pg.write({"value": [changed]}, mode="append")
    assert len(pg.rows()) == 1


def test_sqlite_does_not_get_to_reread_text_as_a_number(sqlite):
    sqlite.write({"value": [1]})
    sqlite.write({"value": ["9007199254740993", "n/a", "1.5"]}, mode="append")
    for text in ["00123", "123456789012345678901234567890"]:
        with pytest.raises(RunStopped, match=f"would change the value '{text}'"):
            sqlite.write({"value": [text]}, mode="append")
    assert sqlite.rows() == [("1",), ("1.5",), ("9007199254740993",), ("n/a",)]


def test_a_column_of_numbers_widens(db):
    db.write({"price": [2]})
    db.write({"price": [2.5]}, mode="append")
    assert db.rows() == [(2,), (2.5,)]


def test_widening_keeps_every_digit_of_a_float(pg):
    pg.write({"n": [0.1 + 0.2]})
    pg.write({"n": [2**53 + 1]}, mode="append")
    assert pg.rows() == [(Decimal("0.30000000000000004"),), (2**53 + 1,)]


def test_postgres_loads_by_copy(pg):
    pg.run("CREATE TABLE words (id INT, word TEXT, statement TEXT DEFAULT current_query())")
    pg.write(WORDS, mode="append")
    assert {row[2].split()[0] for row in pg.rows()} == {"COPY"}


def test_postgres_schemas_rights_and_names(pg, tmp_path):
    pg.run("CREATE SCHEMA shop", "CREATE ROLE reader LOGIN", "GRANT USAGE ON SCHEMA shop TO reader")
    pg.write(WORDS, table="shop.words")
    assert_frame_equal(pg.query("SELECT * FROM shop.words"), WORDS)
    with pytest.raises(UsageError, match='schema "absent" does not exist'):
        pg.target("absent.words")
    with pytest.raises(UsageError, match="no column 'code'"):
        pg.target("shop.words", mode="merge", key="code")
    with pytest.raises(RunStopped, match="63 bytes"):
        pg.write({"é" * 32: [1]})
    pg.url = pg.url.replace("postgresql://postgres", "postgres://reader")
    with pytest.raises(UsageError, match="permission denied for schema shop"):
        pg.target("shop.new")
    with pytest.raises(UsageError, match="lacks the INSERT privilege"):
        pg.target("shop.words", mode="append")


def test_a_sqlite_file_is_beside_the_flow_and_made_only_by_publishing(read, write, tmp_path):
    with pytest.raises(UsageError, match=r"cannot read a\.db: no such file"):
        read(database="sqlite:///a.db", sql="SELECT 1")
    target = open_target(Output(database="sqlite:///a.db", table="t"), tmp_path)
    assert not target.exists()
    target.stage(Table.of(WORDS)).discard()
    assert list(tmp_path.iterdir()) == []
    write(WORDS, database="sqlite:///a.db", table="t")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.db"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("shop.db", "must be a URL"),
        ("sqlite://", "must name a file"),
        ("sqlite:///absent/a.db", "does not exist"),
        ("sqlite:///notes.txt", "not a database"),
        ("nosuch://me:hunter2@127.0.0.1:PORT/a", "no driver is installed for nosuch://"),
        ("oracle://me:hunter2@127.0.0.1:PORT/a", "needs the package oracledb"),
        ("postgresql://me:hunter2@127.0.0.1:PORT/a?password=hunter2", "connection failed"),
    ],
)
def test_a_database_that_cannot_be_used_is_named_without_its_password(tmp_path, url, message):
    (tmp_path / "notes.txt").write_text("words\n" * 100)
    with socket.socket() as closed, pytest.raises(UsageError, match=message) as caught:
        closed.bind(("127.0.0.1", 0))
        open_target(Output(database=url.replace("PORT", str(closed.getsockname()[1])), table="t"), tmp_path)
    assert "hunter2" not in str(caught.value)
