"""The REST Lookup of Automation Hero. Its whole example, by clicks, is in tests/ui/test_jobs.py."""

import polars as pl
import pytest

import rowcall
from rowcall.cli.demo import SENSES, WORDS
from tests.auth.support import cli, files_with
from tests.reference.support import flow_file, table
from tests.support import read_csv, write
from tests.ui.support import TOKEN, dictionary

LOOKUP = """
connections:
  owlbot:
    base_url: API/api/v4
    headers: {Authorization: "Token ${secret:owlbot}"}
    test: {method: GET, url: dictionary/yak}
input: words.csv
steps:
  - name: senses
    connection: owlbot
    url: /dictionary/${word}
"""
YAK = [definition for definition, _ in SENSES["yak"]]


@pytest.fixture
def api(serve):
    cli("secret", "set", "owlbot", stdin=TOKEN)
    write("words.csv", "word\nyak\n")
    return serve(dictionary)


def test_the_connection_is_tested_and_its_token_is_stored_encrypted(api):
    flow_file(LOOKUP, api)
    cli("test", "owlbot")
    assert [(seen.method, seen.path) for seen in api.seen] == [("GET", "/api/v4/dictionary/yak")]
    assert not files_with(TOKEN)


def test_an_argument_goes_to_endpoint_header_query_cookie_and_body(serve):
    api = serve(lambda seen: {"ok": True})
    place = {"w": "${word}"}
    rowcall.lookup(
        pl.DataFrame({"word": ["yak"], "note": ['a "b"\n']}),
        api.url + "/${word}/",
        headers=place,
        query=place,
        cookies=place,
        json={"note": "see ${note}"},
    )
    (seen,) = api.seen
    assert (seen.target, seen.headers["w"], seen.headers["cookie"]) == ("/yak/?w=yak", "yak", "w=yak")
    assert seen.json == {"note": 'see a "b"\n'}


def test_with_no_root_path_the_list_stays_whole_and_the_second_word_is_renamed(api):
    found = table(LOOKUP, api)
    assert found.columns == ["word", "definitions", "word_2", "pronunciation"]
    assert [sense["definition"] for sense in found["definitions"][0]] == YAK


@pytest.mark.parametrize(
    ("mapping", "cells"),
    [
        ("columns: {d: {path: 'definitions[*].definition', join: '; '}}", ["; ".join(YAK)]),
        ("columns: {d: {path: 'definitions[*].definition', first: true}}", YAK[:1]),
        ("rows: definitions\n    columns: {d: {path: definition, type: text}}", YAK),
    ],
)
def test_a_list_is_joined_cut_to_its_first_item_or_flattened(api, mapping, cells):
    assert table(f"{LOOKUP}    {mapping}", api).rows() == [("yak", cell) for cell in cells]


def test_a_field_that_is_null_in_the_sample_is_detected_too(api):
    write("words.csv", "word\nvernier\n")
    found = cli("detect", flow_file(LOOKUP + "    rows: definitions", api)).stdout
    assert all(name in found for name in ("type", "definition", "example"))


def test_kept_responses_are_filtered_and_branched_into_mapped_outputs(api):
    write("words.csv", WORDS)
    rest = """\
    rows: definitions
    on_error: keep
  - where: status_code = 200
outputs:
  dictionary: {path: known.csv, columns: {term: word, meaning: definition}}
output:
  - dictionary
  - {path: unknown.csv, from: senses, where: status_code <> 200, columns: [word, status_code, error]}
"""
    rowcall.run(flow_file(LOOKUP + rest, api))
    assert read_csv("known.csv") == [
        {"term": word, "meaning": meaning} for word, senses in SENSES.items() for meaning, _ in senses
    ]
    (unknown,) = read_csv("unknown.csv")
    assert (unknown["word"], unknown["status_code"]) == ("kkkkk", "404")
    assert "No definition :(" in unknown["error"]
