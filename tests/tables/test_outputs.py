import csv
import gzip
import io
import json
import os
import random
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise

import openpyxl
import polars as pl
import pyarrow.feather
import pyarrow.parquet
import pytest
from polars.testing import assert_frame_equal

from rowcall.errors import RunStopped, SettingError, UsageError
from rowcall.flow.tables import Output
from rowcall.tables import table as table_module
from rowcall.tables.outputs import open_target
from rowcall.tables.table import Table

NAMES = ["a.csv", "a.tsv", "a.csv.gz", "a.json", "a.jsonl", "a.parquet", "a.arrow", "a.xlsx"]
WORDS = pl.DataFrame({"word": ["yak", 'café, "x"\n', "=1+1"], "code": ["007", None, "1e5"]})
TYPED = pl.DataFrame(
    {
        "int": [2**63 - 1],
        "float": [0.1 + 0.2],
        "exact": [Decimal("0.1234567890123456789012345")],
        "flag": [True],
        "day": [date(2024, 2, 29)],
        "at": [datetime(2024, 1, 2, 3, 4, 5)],
        "zoned": [datetime(2024, 1, 2, 3, 4, 5, 6, tzinfo=UTC)],
        "time": [time(1, 2, 3)],
        "span": [timedelta(seconds=90)],
        "bytes": [b"\xff"],
        "list": [[1.5, None]],
        "object": [{"a": 'x"'}],
    }
)
TEXTS = [
    *("9223372036854775807", "0.30000000000000004", "0.1234567890123456789012345", "true", "2024-02-29"),
    *("2024-01-02T03:04:05", "2024-01-02T03:04:05.000006+00:00", "01:02:03", "PT1M30S", "/w=="),
    *("[1.5,null]", '{"a":"x\\""}'),
]


def from_reply(frame, *names):
    return replace(Table.of(pl.DataFrame(frame)), from_reply=frozenset(names))


def cells(path):
    return list(openpyxl.load_workbook(path).active.values)


@pytest.mark.parametrize("name", NAMES)
def test_text_comes_back_as_it_was(read, write, name):
    assert write(WORDS, name).rows == 3
    assert_frame_equal(read(name), WORDS)


@pytest.mark.parametrize("name", [name for name in NAMES if "json" not in name])
def test_no_rows_keep_their_header(read, write, name):
    write(WORDS.clear(), name)
    assert_frame_equal(read(name), WORDS.clear())


@pytest.mark.parametrize("name", NAMES)
def test_a_table_with_no_columns(write, tmp_path, name):
    assert write({}, name).rows == 0
    assert (tmp_path / name).exists()


@pytest.mark.parametrize("name", NAMES)
def test_names_are_only_names(read, write, name):
    frame = pl.DataFrame({column: ["a", "b"] for column in ["^a.*$", "*", "a.b", 'c"d', "row", "value"]})
    write(from_reply(frame, *frame.columns), name)
    write(from_reply(frame[1:], *frame.columns), name, mode="merge", key="^a.*$")
    assert read(name).to_dicts() == frame.to_dicts()


def test_csv_is_exact(write, tmp_path):
    write(TYPED, "a.csv")
    assert list(csv.reader(io.StringIO((tmp_path / "a.csv").read_text()))) == [TYPED.columns, TEXTS]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_is_exact(write, tmp_path, name):
    table = Table.of(TYPED.with_columns(nan=float("nan"), mixed=pl.lit('[1,{"a":2}]')))
    write(replace(table, json_text=frozenset(["mixed"])), name)
    loaded = json.loads((tmp_path / name).read_text(), parse_float=Decimal, parse_constant=str)
    assert list((loaded[0] if name == "a.json" else loaded).values()) == [
        *(2**63 - 1, Decimal(TEXTS[1]), Decimal(TEXTS[2]), True, *TEXTS[4:10]),
        *([1.5, None], {"a": 'x"'}, "NaN", [1, {"a": 2}]),
    ]


def test_parquet_and_arrow_keep_types_for_other_readers(write, tmp_path):
    write(TYPED, "a.parquet")
    write(TYPED, "a.arrow")
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pylist() == TYPED.to_dicts()
    assert pyarrow.feather.read_table(tmp_path / "a.arrow").to_pylist() == TYPED.to_dicts()


def test_xlsx_holds_as_text_what_its_numbers_and_dates_cannot(write, tmp_path):
    write(TYPED, "a.xlsx")
    assert cells(tmp_path / "a.xlsx")[1] == (
        *(TEXTS[0], 0.1 + 0.2, TEXTS[2], True, datetime(2024, 2, 29), datetime(2024, 1, 2, 3, 4, 5)),
        *(TEXTS[6], time(1, 2, 3), *TEXTS[8:]),
    )


def test_xlsx_has_a_frozen_header_fitted_columns_and_only_text(read, write, tmp_path):
    texts = ["=1+1", "https://a.example/", "<r>x</r>", "_x0041_", "\x01", "{=A1}", "x" * 30]
    write({"n": range(7), "text": texts}, "a.xlsx", sheet="Words")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx")["Words"]
    assert sheet.freeze_panes == "A2"
    assert sheet.column_dimensions["A"].width < 5 < 30 < sheet.column_dimensions["B"].width
    assert {cell.data_type for cell in sheet["B"]} == {"s"}
    assert read("a.xlsx")["text"].to_list() == texts


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"text": ["a", "😀" * 16_384]}, "row 2 of the column 'text' has 32,768 characters"),
        ({"n": pl.repeat(True, 2**20, eager=True)}, "holds 1,048,575 rows"),
    ],
)
def test_what_xlsx_cannot_hold_is_refused(write, tmp_path, rows, message):
    with pytest.raises(RunStopped, match=message):
        write(rows, "a.xlsx")
    assert list(tmp_path.iterdir()) == []


def test_separator_and_encoding(write, tmp_path):
    write({"a": ["é;"], "b": [1.5]}, "a.csv", separator="semicolon", encoding="windows-1252")
    assert (tmp_path / "a.csv").read_bytes() == b'a;b\n"\xe9;";1.5\n'
    write({"a": ["é"]}, "a.csv", encoding="utf-8-sig")
    assert (tmp_path / "a.csv").read_bytes() == "a\né\n".encode("utf-8-sig")
    with pytest.raises(RunStopped, match="cp1252 has no '😀'"):
        write({"a": ["😀"]}, "a.csv", encoding="windows-1252")


@pytest.mark.parametrize("name", NAMES)
def test_the_bytes_do_not_depend_on_how_the_rows_were_cut(write, tmp_path, monkeypatch, name):
    generator = random.Random(name)
    count = 2_000 if name == "a.xlsx" else 140_000
    number = pl.int_range(count)
    frame = pl.select(
        n=number,
        text=pl.format("w{}", number % 977),
        late=pl.when(number > 999).then(number / 7),
        list=pl.concat_list(number),
    )
    write(frame, name)
    whole = (tmp_path / name).read_bytes()
    monkeypatch.setattr(table_module, "FRAME_BYTES", 50_000)
    cuts = [0, 0, *sorted(generator.sample(range(count), 30)), count]
    pieces = [frame[start:end] for start, end in pairwise(cuts)]
    write(Table(frame.schema, lambda: iter(pieces)), name)
    assert (tmp_path / name).read_bytes() == whole


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("error", [SettingError("late"), KeyboardInterrupt()])
def test_an_output_appears_whole_or_not_at_all(write, tmp_path, name, error):
    def frames():
        yield pl.concat([WORDS] * 100)
        raise error

    write(WORDS, name)
    before = (tmp_path / name).read_bytes()
    target = open_target(Output(path=name), tmp_path)
    with pytest.raises(type(error)):
        target.stage(Table(WORDS.schema, frames))
    staged = target.stage(Table.of(WORDS.head(1)))
    assert (tmp_path / name).read_bytes() == before
    staged.discard()
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_the_draft_of_a_killed_run_is_cleared_away(write, tmp_path):
    abandoned = open_target(Output(path="a.csv"), tmp_path).stage(Table.of(WORDS))
    write(WORDS, "a.csv")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.csv"]
    abandoned.discard()


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_replaced_file_keeps_its_mode_and_links(write, tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "a.csv").symlink_to("real.csv")
    write({"a": [1]}, "a.csv")
    assert (tmp_path / "real.csv").read_text() == "a\n1\n"
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path": "absent/a.csv"}, "does not exist"),
        ({"path": "folder.csv"}, "cannot write folder.csv"),
        ({"path": "a.docx"}, "end its name in"),
        ({"path": "a.xls"}, "end its name in"),
        ({"path": "a.parquet.gz"}, "can end in .gz"),
        ({"path": "a.parquet", "separator": ";"}, "`separator` does not apply"),
        ({"path": "a.csv", "encoding": "klingon"}, "unknown encoding"),
        ({"path": "a.xlsx", "sheet": "a/b"}, "the sheet name"),
        ({"path": "text.parquet", "mode": "append"}, "cannot be read as Parquet"),
        ({"path": "twice.csv", "mode": "append"}, "must name each column once"),
        ({"path": "twice.csv", "format": "json", "mode": "append"}, "not valid JSON"),
        ({"path": "formula.xlsx", "mode": "append"}, "formulas, notes or charts would be lost"),
        ({"path": "words.csv", "mode": "merge", "key": "id"}, "no column 'id'"),
    ],
)
def test_an_output_that_cannot_be_written_is_found_out_first(tmp_path, settings, message):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "text.parquet").write_text("a,b\n" * 9)
    (tmp_path / "twice.csv").write_text("a,a\n")
    (tmp_path / "words.csv").write_text("word\nyak\n")
    book = openpyxl.Workbook()
    book.active.append(["=1+1"])
    book.save(tmp_path / "formula.xlsx")
    with pytest.raises(UsageError, match=message):
        open_target(Output(**settings), tmp_path)


RUN = [
    "=1+1",
    "=cmd|' /C calc'!A0",
    "+SUM(A1)",
    "-2+3+cmd|' /C calc'!A0",
    "@SUM(1)",
    "\t=A1",
    '+HYPERLINK ("x")',
]
HARMLESS = ["-5", "+1 (555) 0100", "@name", "- a point (minor)", "=", "a=b", None]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_formulas_from_a_reply_get_an_apostrophe(read, write, name):
    table = from_reply({"mine": RUN + HARMLESS, "=theirs": RUN + HARMLESS}, "=theirs")
    assert write(table, name).formulas == len(RUN) + 1
    expected = {"mine": RUN + HARMLESS, "'=theirs": [f"'{text}" for text in RUN] + HARMLESS}
    assert read(name).drop_nulls().to_dict(as_series=False) == {k: v[:-1] for k, v in expected.items()}


@pytest.mark.parametrize(
    "settings", [{"path": "a.csv", "formulas": "keep"}, {"path": "a.json"}, {"path": "a.xlsx"}]
)
def test_formulas_stay_elsewhere(read, write, settings):
    assert write(from_reply({"text": RUN}, "text"), **settings).formulas == 0
    assert read(settings["path"])["text"].to_list() == RUN


def test_standard_output_gets_csv_unguarded(write, capfd):
    write(from_reply({"text": ["=1+1"]}, "text"), "-")
    write({"n": [1]}, "-", format="jsonl")
    assert capfd.readouterr().out == 'text\n=1+1\n{"n":1}\n'


def test_files_beside_an_output(tmp_path):
    target = open_target(Output(path="a.b.csv.gz", mode="append"), tmp_path)
    for _ in range(2):
        target.beside("partial").stage(Table.of(pl.DataFrame({"a": [1]}))).publish()
    assert gzip.decompress((tmp_path / "a.b.partial.csv.gz").read_bytes()) == b"a\n1\n"
    assert target.beside("rejected", "csv").name == "a.b.rejected.csv"


@pytest.mark.parametrize("name", NAMES)
def test_append_adds_rows_and_columns(read, write, name):
    write(WORDS, name, mode="append")
    assert write({"legs": ["2"], "word": ["emu"]}, name, mode="append").rows == 1
    write({}, name, mode="append")
    assert read(name).rows() == [*((*row, None) for row in WORDS.rows()), ("emu", None, "2")]


@pytest.mark.parametrize("name", NAMES)
def test_merge_updates_in_place_and_adds_the_rest(read, write, name):
    write({"id": [1, 2, 3], "word": ["yak", "owl", "emu"], "note": list("abc")}, name, mode="merge", key="id")
    write(
        {"id": [4.5, 2.0, 2.0], "word": ["ant", None, None], "new": list("xyy")}, name, mode="merge", key="id"
    )
    write({}, name, mode="merge", key="id")
    assert read(name).cast({"id": pl.Float64}).rows() == [
        (1, "yak", "a", None),
        (2, None, "b", "y"),
        (3, "emu", "c", None),
        (4.5, "ant", None, "x"),
    ]


@pytest.mark.parametrize("name", NAMES)
def test_a_key_matches_as_text_or_as_a_number(read, write, name):
    write({"id": ["7", "007"], "part": ["a", "a"], "n": ["old", "old"]}, name)
    write({"id": [7], "part": ["a"], "n": ["new"]}, name, mode="merge", key=["id", "part"])
    assert read(name).rows() == [("7", "a", "new"), ("007", "a", "old")]


@pytest.mark.parametrize("name", NAMES)
def test_added_rows_find_columns_in_another_letter_case(read, write, name):
    write({"ID": ["1"], "Word": ["yak"]}, name)
    write({"id": ["1", "2"], "word": ["owl", "emu"]}, name, mode="merge", key="id")
    assert read(name).to_dict(as_series=False) == {"ID": ["1", "2"], "Word": ["owl", "emu"]}


def test_a_merge_that_would_lose_a_row_is_refused(write):
    with pytest.raises(RunStopped, match="several different rows have the key id = 1"):
        write({"id": [1, 1], "word": ["a", "b"]}, "a.csv", mode="merge", key="id")


def test_append_keeps_the_dialect_and_values_of_the_file(write, tmp_path):
    old = 'n;word\r\n1.50;café\r\n;\r\n007;""\r\n'
    (tmp_path / "a.csv").write_bytes(old.encode("cp1252"))
    write({"n": [2.5], "word": ["é"]}, "a.csv", mode="append")
    assert (tmp_path / "a.csv").read_bytes() == (old + "2.5;é\r\n").encode("cp1252")
    old = '{"n":0.1234567890123456789012345,"o":{"a":[1,"x"]}}\n{"n":"7","o":1}\n'
    (tmp_path / "a.jsonl").write_text(old)
    write({"n": [1]}, "a.jsonl", mode="append")
    assert (tmp_path / "a.jsonl").read_text() == old + '{"n":1,"o":null}\n'


@pytest.mark.parametrize("name", NAMES)
def test_append_is_the_same_as_one_write(write, tmp_path, name):
    write(pl.concat([TYPED, TYPED]), name)
    whole = (tmp_path / name).read_bytes()
    write(TYPED, name)
    write(TYPED, name, mode="append")
    assert (tmp_path / name).read_bytes() == whole


@pytest.mark.parametrize(
    ("old", "new", "both"),
    [
        ([2**53 + 1], [0.5], ["9007199254740993", "0.5"]),
        ([1], ["n/a"], ["1", "n/a"]),
        ([[1]], [[1.5]], [[1.0], [1.5]]),
        ([{"a": 1}], [{"b": 2}], ['{"a":1}', '{"b":2}']),
        ([Decimal("1" * 38)], [Decimal("0.5")], ["1" * 38, "0.5"]),
        (pl.Series([None], dtype=pl.String), [1], [None, 1]),
    ],
)
def test_parquet_columns_widen_without_changing_a_value(read, write, old, new, both):
    write({"v": old}, "a.parquet")
    write({"v": new}, "a.parquet", mode="append")
    assert read("a.parquet")["v"].to_list() == both


def test_rows_that_another_program_added_meanwhile_are_not_overwritten(write, tmp_path):
    write(WORDS, "a.csv")
    staged = open_target(Output(path="a.csv", mode="append"), tmp_path).stage(Table.of(WORDS))
    (tmp_path / "a.csv").write_text("word\ntheirs\n")
    with pytest.raises(RunStopped, match="changed by something else"):
        staged.publish()
    assert (tmp_path / "a.csv").read_text() == "word\ntheirs\n"
