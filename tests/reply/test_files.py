"""Replies that are files: CSV, workbooks, archives and downloads."""

import gzip
import io
import json
import zipfile
from datetime import date

import pytest
import pyzipper
import xlsxwriter

from rowcall.errors import RowError
from rowcall.reply import archives
from rowcall.reply.reader import SavePath
from tests.reply.support import CSV, HTML, TEXT, reader, reply, rows, settle, table_of
from tests.support import shared_data

ROW = [{"a": "1", "b": "007"}]
ZIP = "application/zip"
# a.csv, holding `a,b` and `1,007`, from `zip -P open`
ZIP_CRYPTO = bytes.fromhex(
    "504b03040a000900000081aa245e11cc51e0160000000a00000005000000612e6373768414e35d3cd0e1563afcd0d8e857e7"
    "4e1738e014248a504b070811cc51e0160000000a000000504b01021e030a000900000081aa245e11cc51e0160000000a0000"
    "00050000000000000001000000a48100000000612e637376504b0506000000000100010033000000490000000000"
)


def zipped(members, password=None):
    data = io.BytesIO()
    kind = pyzipper.AESZipFile if password else zipfile.ZipFile
    with kind(data, "w", zipfile.ZIP_DEFLATED) as archive:
        if password:
            archive.setpassword(password.encode())
            archive.setencryption(pyzipper.WZ_AES)
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def workbook():
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, lines in {
            "First": [["a", "b"], ["1", "007"]],
            "Q1 2026": [["n", "on"], [5, date(2026, 1, 2)]],
        }.items():
            sheet = book.add_worksheet(name)
            for number, line in enumerate(lines):
                sheet.write_row(number, 0, line)
    return data.getvalue()


def test_csv_spectrum():
    files = [
        file for file in shared_data("csv-spectrum/csvs").iterdir() if file.stem != "location_coordinates"
    ]
    assert len(files) == 11
    for file in files:
        expected = json.loads((file.parents[1] / "json" / f"{file.stem}.json").read_bytes())
        assert rows(file.read_bytes(), CSV) == expected, file.name


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        (reply("a,b\n1,007\n", CSV), {}),
        (reply("a;b\r\n1;007", "application/vnd.ms-excel"), {}),
        (reply("a\tb\n1\t007\n", "text/tab-separated-values"), {}),
        (reply("a,b\n1,007\n", TEXT, url="http://api.example/x.csv?y=1"), {}),
        (reply("a,b\n1,007\n", None, headers=['Content-Disposition: attachment; filename="x.csv"']), {}),
        (reply("a:b\n1:007\n", TEXT), {"format": "csv", "delimiter": ":"}),
        (reply(gzip.compress(b"a,b\n1,007\n"), "application/gzip", url="http://api.example/x.csv.gz"), {}),
        (reply(gzip.compress(json.dumps(ROW).encode()), "application/octet-stream"), {}),
        (reply(workbook(), None), {}),
        (reply(zipped({"in/x.xlsx": workbook(), "__MACOSX/x": "x", "in/": ""}), ZIP), {}),
        (reply(zipped({"x.csv": "a,b\n1,007", "readme": "hi"}), ZIP), {"archive": {"match": r"\.csv$"}}),
        (reply(zipped({"x.csv": "a,b\n1,007"}, "open"), ZIP), {"archive": {"password": "open"}}),
        (reply(ZIP_CRYPTO, ZIP), {"archive": {"password": "open"}}),
    ],
)
def test_a_table_however_it_comes(source, settings):
    assert table_of(source, **settings).to_dicts() == ROW


@pytest.mark.parametrize("count", [0, 3, 500])
def test_columns_of_a_short_or_long_table(count):
    source = reply("Unit price,a.b,c\n" + "007,x,y\n" * count, CSV)
    assert table_of(source).shape == (count, 3)
    assert table_of(source, columns={"p": "Unit price", "q": "a.b"}).rows() == [("007", "x")] * count
    reading = reader(columns={"p": {"path": "Unit price", "type": "integer"}, "s": {"reply": "status"}})
    page = reading.read(source)
    assert settle(reading, [page]).rows() == [(7, 200)] * count
    assert reading.sample(page) == [{"Unit price": "007", "a.b": "x", "c": "y"}] * count


def test_a_sheet_by_name():
    assert rows(workbook(), None, rows="Q1 2026") == [{"n": 5, "on": date(2026, 1, 2)}]


def test_several_members_stack_with_their_names():
    data = zipped(
        {"1.csv": "a\n1", "2.json": '{"member": "m"}', "3.csv": "a\n" + "3\n" * 300, "4.csv": "a\n4"}
    )
    table = table_of(reply(data, ZIP))
    assert table.columns == ["a", "member", "member_2"]
    assert table.unique(maintain_order=True).rows() == [
        ("1", "1.csv", None), (None, "2.json", "m"), ("3", "3.csv", None), ("4", "4.csv", None),
    ]  # fmt: skip
    assert rows(data, ZIP, archive={"match": "[14]"}, columns={"a": "a", "in": {"reply": "member"}}) == [
        {"a": "1", "in": "1.csv"}, {"a": "4", "in": "4.csv"},
    ]  # fmt: skip


def test_a_member_too_large_for_memory(monkeypatch):
    monkeypatch.setattr(archives, "STREAM_BYTES", 1000)
    assert table_of(reply(zipped({"x.csv": "a\n" + "1234567\n" * 100_000}), ZIP)).shape == (100_000, 1)


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (zipped({"x.csv": "a"}, "open"), {"archive": {"password": "shut"}}, "password for x.csv .* is wrong"),
        (ZIP_CRYPTO, {"archive": {"password": "shut"}}, "password .*is wrong"),
        (ZIP_CRYPTO, {}, "encrypted. Set `archive.password`"),
        (
            zipped({"x.csv": "a"}),
            {"archive": {"match": "y"}},
            "no member of the zip matches y; it holds: x.csv",
        ),
        (zipped({"x.csv": "a"})[:-30], {}, "cut off"),
        (zipped({"x.json": "{"}), {}, "x.json in the reply is not valid JSON"),
        (gzip.compress(b"a,b\n" * 99)[:-9], {}, "cut off"),
        (gzip.compress(b" " * 5000), {"archive": {"max_size": "1KB"}}, "limit of 1,000 bytes"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"1")))), {}, "3 layers"),
        (workbook(), {"rows": "Third"}, "no sheet 'Third'"),
        (workbook()[:900], {}, "cut off"),
        (b'a,b\n1,"2', {"format": "csv"}, "line 2: a quote opens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_failure_names_its_cause(data, settings, cause):
    with pytest.raises(RowError, match=cause):
        rows(data, None, **settings)


def test_a_bomb_is_refused_by_default():
    with pytest.raises(RowError, match="limit of 100,000,000 bytes"):
        rows(gzip.compress(b" " * 10**6) * 101, None)


@pytest.mark.parametrize("settings", [{"format": "csv"}, {"format": "excel"}, {}])
def test_a_login_page_in_place_of_a_file_shows_what_came(settings):
    with pytest.raises(RowError, match="starting: <html>"):
        rows("<html>\nSign in\n</html>", HTML, **settings)


def save(folder, name, data=b"\x1f\x8b\0", reading=None):
    reading = reading or reader(save_to="files/${name}")
    page = reading.read(reply(data, None), SavePath(folder, [("files/", False), (name, True)]))
    return settle(reading, [page]).to_dicts()


def test_save_to_stores_the_body_as_it_came(tmp_path):
    assert save(tmp_path, "é 1.gz") == [{"file": "files/é 1.gz"}]
    assert (tmp_path / "files/é 1.gz").read_bytes() == b"\x1f\x8b\0"
    reading = reader(save_to="x", columns=["file"])
    assert save(tmp_path, "b", b'{"file": 1}', reading) == [{"file": 1, "file_2": "files/b"}]


def test_no_cell_steers_the_path_out_of_its_folder(tmp_path):
    names = [
        "..",
        ".",
        "../up",
        str(tmp_path / "top"),
        "..\\up",
        "C:x",
        "a\0b",
        "NUL",
        "a/b",
        "a%2Fb",
        ".hidden",
    ]
    saved = {tmp_path / save(tmp_path, name)[0]["file"] for name in names}
    assert len(saved) == len(names)
    assert set(tmp_path.rglob("*")) == {tmp_path / "files", *saved}
    assert {path.parent for path in saved} == {tmp_path / "files"}
    for name in ("", "x" * 300):
        with pytest.raises(RowError, match="save_to"):
            save(tmp_path, name)


def test_one_download_never_replaces_another(tmp_path):
    reading = reader(save_to="files/${name}")
    assert save(tmp_path, "a", b"1", reading) == save(tmp_path, "a", b"1", reading)
    with pytest.raises(RowError, match="already saved"):
        save(tmp_path, "a", b"2", reading)
    assert (tmp_path / "files/a").read_bytes() == b"1"
