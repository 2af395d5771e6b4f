"""The table that a lookup gives."""

import asyncio
import decimal
import json
import random
import time
from pathlib import Path

import polars as pl
import pytest

import rowcall
from rowcall.engine import stage
from tests.servers.api import Answer
from tests.support import read_csv, rowcall_command, shared_data, write

SENSES = {
    "vernier": [("a small movable scale", None)],
    "yak": [("a large ox", None), ("a long chat", "a good yak"), ("to talk at length", "to yak away")],
    "loganberry": [("a dull red fruit", None)],
}
WORDS = "word\nvernier\nkkkkk\nyak\nloganberry\n"
KNOWN = [(word, *sense) for word, senses in SENSES.items() for sense in senses]


def dictionary(seen):
    if seen.headers.get("authorization") != "Token 3a1f9c":
        return Answer({"detail": "Invalid token."}, 401)
    if seen.last not in SENSES:
        return Answer([{"message": "No definition :("}], 404)
    senses = [{"type": "noun", "definition": one, "example": other} for one, other in SENSES[seen.last]]
    return {"definitions": senses, "word": seen.last}


def by_command(url, policy):
    flags = ["-H", "Authorization: Token 3a1f9c", "--rows", "definitions", "--columns", "definition,example"]
    flags += ["--on-error", policy, "-o", "out.csv"]
    done = rowcall_command(
        "lookup", "words.csv", url + "/dictionary/${word}", *flags, code=int(policy == "fail")
    )
    if policy == "fail":
        raise rowcall.RunStopped(done.stderr)
    return pl.read_csv("out.csv")


def by_flow(url, policy):
    flow = f"""
    connections:
      owlbot: {{base_url: "{url}", headers: {{Authorization: Token 3a1f9c}}}}
    input: words.csv
    steps:
      - connection: owlbot
        url: dictionary/${{word}}
        rows: definitions
        columns: [definition, example]
        on_error: {policy}
    output: out.csv
    """
    report = rowcall.run(write("flow.yaml", flow))
    assert (report.calls, report.retries, report.failures) == (4, 0, 1)
    return pl.read_csv("out.csv")


def by_python(url, policy):
    keys = {"rows": "definitions", "columns": ["definition", "example"], "on_error": policy}
    headers = {"Authorization": "Token 3a1f9c"}
    return rowcall.lookup(pl.read_csv("words.csv"), url + "/dictionary/${word}", headers=headers, **keys)


@pytest.fixture(params=[by_command, by_flow, by_python])
def words_job(request, serve):
    write("words.csv", WORDS)
    api = serve(dictionary)
    return lambda policy: request.param(api.url, policy)


def test_the_unknown_word_stops_the_run(words_job):
    with pytest.raises(
        rowcall.RunStopped, match=r"input row 2 \(word='kkkkk'\): HTTP 404: No definition :\("
    ):
        words_job("fail")
    assert not Path("out.csv").exists()


def test_the_unknown_word_is_kept(words_job):
    rows = [(*row, 200, None) for row in KNOWN]
    rows.insert(1, ("kkkkk", None, None, 404, "HTTP 404: No definition :("))
    table = words_job("keep")
    assert table.columns == ["word", "definition", "example", "status_code", "error"]
    assert table.rows() == rows


@pytest.mark.filterwarnings("ignore::rowcall.RowsSkipped")
def test_the_unknown_word_is_skipped(words_job):
    assert words_job("skip").rows() == KNOWN
    if Path("out.csv").exists():
        rejected = [{"word": "kkkkk", "status_code": "404", "error": "HTTP 404: No definition :("}]
        assert read_csv("out.rejected.csv") == rejected


def test_in_python_skipped_rows_come_with_a_warning(serve):
    write("words.csv", WORDS)
    with pytest.warns(rowcall.RowsSkipped) as caught:
        by_python(serve(dictionary).url, "skip")
    assert caught[0].message.rows["word"].to_list() == ["kkkkk"]
    assert caught[0].message.report.failures == 1
    assert not list(Path().glob("*.rejected.csv"))


def test_berries_get_a_row_for_each_flavour(serve):
    folder = shared_data("pokeapi") / "berry"
    ids = sorted(int(path.stem) for path in folder.glob("*.json") if path.stem.isdecimal())
    api = serve(
        lambda seen: Answer(
            (folder / f"{seen.last}.json").read_bytes(), 200, {"Content-Type": "application/json"}
        )
    )
    table = rowcall.lookup(pl.DataFrame({"id": ids}), api.url + "/berry/${id}", rows="flavors")
    expected = [
        (id, each["flavor"]["name"], each["potency"])
        for id in ids
        for each in json.loads((folder / f"{id}.json").read_bytes())["flavors"]
    ]
    assert len(expected) > 100
    assert table.select("id", "flavor.name", "potency").rows() == expected


def test_no_records_keep_the_input_row(serve):
    answers = {"a": {"items": []}, "b": Answer(None, 204), "c": {"items": [{"x": 1}, {"x": 2}]}}
    api = serve(lambda seen: answers[seen.last])
    table = rowcall.lookup(pl.DataFrame({"k": list("acbc")}), api.url + "/${k}", rows="items")
    assert table.rows() == [("a", None), ("c", 1), ("c", 2), ("b", None), ("c", 1), ("c", 2)]


def test_columns_are_the_union_and_a_clash_loses_nothing(serve):
    def answer(seen):
        late = {"late": 1, "a.b": "flat", "error": "theirs"} if seen.last == "299" else {}
        return {"word": seen.last + "!", "a": {"b": "nested"}} | late

    table = rowcall.lookup(
        pl.DataFrame({"word": range(300)}), serve(answer).url + "/${word}", on_error="keep"
    )
    assert table.row(299, named=True) == {
        "word": 299,
        "word_2": "299!",
        "a.b": "nested",
        "late": 1,
        "a.b_2": "flat",
        "error_2": "theirs",
        "status_code": 200,
        "error": None,
    }


def test_an_empty_result_keeps_its_header(serve):
    api = serve(lambda seen: {})
    done = rowcall_command("lookup", write("in.csv", "word\n"), api.url + "/${word}", "--columns", "a,b")
    assert done.stdout == "word,a,b\n"


def test_no_value_changes_on_its_way_to_a_file(serve):
    fields = (
        '"long":9223372036854775807,"huge":123456789012345678901234567890,"exact":0.1234567890123456789012345'
    )
    api = serve(lambda seen: Answer(f'\ufeff{{{fields},"zip":"00123","day":"2026-01-01","nan":NaN}}'))
    write("in.csv", 'id,note\n007," 1e5 "\n')
    rowcall_command("lookup", "in.csv", api.url + "/${id}", "-o", "o.csv", "-o", "o.jsonl", "-o", "o.parquet")
    assert Path("o.csv").read_text().splitlines()[1] == (
        "007, 1e5 ,9223372036854775807,123456789012345678901234567890,0.1234567890123456789012345,00123,2026-01-01,NaN"
    )
    assert fields in Path("o.jsonl").read_text()
    assert pl.read_parquet("o.parquet").row(0)[:5] == (
        *("007", " 1e5 ", 2**63 - 1),
        *(decimal.Decimal("123456789012345678901234567890"), "0.1234567890123456789012345"),
    )


def test_formulas_from_an_api_are_guarded_in_a_csv_file_only(serve):
    api = serve(lambda seen: {"a": "=1+1", "b": "-5"})
    write("in.csv", "k\n=A1\n")
    done = rowcall_command("lookup", "in.csv", api.url + "/${k}", "-o", "out.csv")
    assert read_csv("out.csv") == [{"k": "=A1", "a": "'=1+1", "b": "-5"}]
    assert "1 cell that a spreadsheet would run" in done.stderr
    assert rowcall_command("lookup", "in.csv", api.url + "/${k}").stdout == "k,a,b\n=A1,=1+1,-5\n"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_bytes_depend_on_neither_chunk_size_nor_reply_order(serve, monkeypatch, suffix):
    values = [None, 1, 2.5, "x", True, [1], {"n": 1}, 10**25]

    def answer(seen):
        rng = random.Random(seen.last)
        time.sleep(random.random() / 500)
        if rng.random() < 0.1:
            return Answer({"message": "no"}, 404)
        return [
            {rng.choice("abcdef"): rng.choice(values), "n": rng.choice([1, 1.5])}
            for _ in range(rng.randrange(4))
        ]

    api = serve(answer)
    write("in.csv", "k\n" + "".join(f"{n % 150}\n" for n in range(200)))
    flow = {
        "input": "in.csv",
        "steps": [{"url": api.url + "/${k}", "on_error": "keep"}],
        "output": f"o.{suffix}",
    }
    results = set()
    for rows in (4096, 1, 7):
        monkeypatch.setattr(stage, "CHUNK_ROWS", rows)
        rowcall.run(flow)
        results.add(Path(f"o.{suffix}").read_bytes())
    assert len(results) == 1


def test_identical_reads_go_once(serve):
    api = serve(lambda seen: Answer({}, 404) if seen.last == "0" else {"got": seen.last})
    frame = pl.DataFrame({"k": [n % 10 for n in range(5000)]})
    table = rowcall.lookup(frame, api.url + "/${k}", on_error="keep")
    assert table["got"].to_list() == [str(k) if k else None for k in frame["k"]]
    assert len(api.seen) == 10
    rowcall.lookup(frame.head(30), api.url + "/${k}", on_error="keep", dedupe=False)
    assert len(api.seen) == 40


def test_a_slow_row_does_not_hold_up_the_others(serve, monkeypatch):
    monkeypatch.setattr(stage, "CHUNK_ROWS", 10)

    def answer(seen):
        deadline = time.monotonic() + 30
        while seen.last == "0" and len(api.seen) < 300 and time.monotonic() < deadline:
            time.sleep(0.01)
        return {"seen": len(api.seen)}

    api = serve(answer)
    assert rowcall.lookup(pl.DataFrame({"k": range(300)}), api.url + "/${k}")["seen"][0] == 300


def test_max_rows_ends_a_lookup_without_further_calls(serve):
    api = serve(lambda seen: {"got": seen.last})
    assert rowcall.lookup(pl.DataFrame({"k": range(500)}), api.url + "/${k}", max_rows=7)["k"].to_list() == [
        *range(7)
    ]
    assert len(api.seen) == 7


def test_an_output_may_be_the_input(serve):
    api = serve(lambda seen: {"n": len(seen.last)})
    rowcall_command("lookup", write("w.csv", "w\nab\nc\n"), api.url + "/${w}", "-o", "w.csv")
    assert Path("w.csv").read_text() == "w,n\nab,2\nc,1\n"


def test_standard_input_to_standard_output(serve):
    api = serve(lambda seen: {"n": len(seen.last)})
    assert rowcall_command("lookup", "-", api.url + "/${w}", "-q", stdin="w\nab\n").stdout == "w,n\nab,2\n"


def test_an_input_may_be_a_url(serve):
    api = serve(lambda seen: Answer("w\nab\n") if seen.last == "in.csv" else {"n": len(seen.last)})
    assert rowcall.lookup(api.url + "/in.csv", api.url + "/${w}").rows() == [("ab", 2)]


def test_it_works_inside_a_running_event_loop(serve):
    api = serve(lambda seen: {"n": 1})

    async def main():
        return rowcall.fetch(api.url), await rowcall.awaiting(rowcall.fetch, api.url)

    assert [table.item() for table in asyncio.run(main())] == [1, 1]


def test_the_demo_prints_the_flow_and_the_table():
    done = rowcall_command("demo")
    assert "rows: definitions" in done.stdout
    assert "they yakked all evening" in done.stdout
    assert not list(Path().iterdir())
