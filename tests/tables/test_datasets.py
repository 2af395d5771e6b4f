from pathlib import Path

import polars as pl
import pytest

import rowcall
from rowcall.errors import UsageError
from rowcall.tables import dataset
from tests.support import write


def copy(source, output):
    return rowcall.run({"input": source, "steps": [{"select": ["*"]}], "output": output})


def numbers(count):
    return write("in.csv", "n\n" + "".join(f"{n}\n" for n in range(count)))


@pytest.mark.parametrize(("rows", "heights"), [(0, [0]), (10, [10]), (20, [10, 10]), (25, [10, 10, 5])])
def test_a_data_set_replaces_the_one_before_and_reads_back(monkeypatch, rows, heights):
    monkeypatch.setattr(dataset, "PART_ROWS", 10)
    copy(numbers(45), "out/")
    assert copy(numbers(rows), "out/").outputs[0].rows == rows
    assert [pl.read_parquet(path).height for path in sorted(Path("out").iterdir())] == heights
    copy("out/", "back.csv")
    assert Path("back.csv").read_text() == Path("in.csv").read_text()
    assert not list(Path().glob(".rowcall-*"))


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("mine/", r"would delete notes\.txt"),
        ("in.csv/", "not a directory"),
        ("no/such/", "does not exist"),
        ({"path": "out/", "mode": "append"}, "can only be replaced"),
        ("s3://bucket/out/", "Name one file"),
    ],
)
def test_a_folder_that_cannot_be_replaced_is_refused(output, cause):
    Path("mine").mkdir()
    write("mine/notes.txt", "keep")
    with pytest.raises(UsageError, match=cause):
        copy(numbers(1), output)
    assert Path("mine/notes.txt").read_text() == "keep"
