"""Edits to a flow's text: what changes, and what does not."""

import copy
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from rowcall.auth.store import get_secret, list_secrets
from rowcall.errors import UsageError
from rowcall.flow.yaml import parse
from rowcall.ui import columns, creation
from rowcall.ui.credentials import put_away
from rowcall.ui.draft import Conflict, Draft, put
from rowcall.ui.graph import Graph
from rowcall.ui.rewrite import rewritten
from tests.support import write

FLOW = """\
# The words job
params: {zip: 010, price: 1.10, day: 2026-01-01}   # as written

input: words.csv  # from Anna's folder
steps:
# first the dictionary
- name: senses
  url: 'https://api.example/${word}#top'
  text: |
    # not a comment
    line
  columns:
    - definition  # text
    - example     # often null
  query:
    bare:

# then a filter
- where: example IS NOT NULL
output: out.csv
# the end
"""


def edited(change, text=FLOW):
    draft = Draft(Path(write("flow.yaml", text)), "flow.yaml")
    draft.edit(change)
    return draft


@pytest.mark.parametrize(
    ("keys", "value", "old", "new"),
    [
        (("steps", 0, "url"), "x", "'https://api.example/${word}#top'", "x"),
        (("steps", 0, "rows"), "a", "    bare:\n", "    bare:\n  rows: a\n"),
        (("steps", 0, "name"), None, "name: senses\n  ", ""),
        (("steps", 0, "query", "bare"), None, "  query:\n    bare:\n", ""),
        (("steps", 0, "text"), "hi", "|\n    # not a comment\n    line", "hi"),
        (("input", "path"), "b.csv", "words.csv", "b.csv"),
        (
            ("input", "sheet"),
            "007",
            " words.csv  # from Anna's folder",
            "  # from Anna's folder\n  path: words.csv\n  sheet: '007'",
        ),
        (("output", 0, "where"), "a > 1", " out.csv", "\n  path: out.csv\n  where: a > 1"),
        (
            ("connections", "api", "rate"),
            "1/s",
            "# as written\n",
            "# as written\nconnections:\n  api:\n    rate: 1/s\n",
        ),
    ],
)
def test_an_edit_changes_only_its_own_lines(keys, value, old, new):
    assert edited(lambda data: put(data, keys, value)).text == FLOW.replace(old, new)


def test_a_renamed_column_keeps_its_place_and_comment():
    def rename(data):
        found = columns.columns_of(data, ("steps", 0))
        columns.store(data, ("steps", 0), {"sense": found["definition"], "example": found["example"]})

    assert edited(rename).text == FLOW.replace("- definition  #", "- sense: definition  #")


_WORDS = st.sampled_from(
    ["a", "010", "1.10", "x: y", "# z", "${p}", "", "-", "two\nlines", "é😀", "null", " pad", "tRue", "<<"]
)
_VALUES = st.recursive(
    _WORDS | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None, phases=[Phase.generate])
@given(st.data())
def test_any_edits_give_the_data_and_keep_the_comments_around_them(draws):
    text = FLOW
    for _ in range(3):
        data = place = parse(text, "flow")[0]
        while True:
            key = draws.draw(
                st.sampled_from([*place, "new"] if isinstance(place, dict) else range(len(place)))
            )
            inner = place.get(key) if isinstance(place, dict) else place[key]
            if not (inner and isinstance(inner, dict | list) and draws.draw(st.integers(0, 3))):
                break
            place = inner
        action = draws.draw(st.sampled_from(["set", "remove", "insert"]))
        if action == "remove" and inner is not None:
            del place[key]
        elif action == "insert" and isinstance(place, list):
            place.insert(key, draws.draw(_VALUES))
        else:
            place[key] = draws.draw(_VALUES)
        text = rewritten(text, data)
        assert parse(text, "flow")[0] == data
        assert text.startswith("# The words job\n") and text.endswith("# the end\n")


def test_anchors_stay_and_an_edit_that_would_change_their_aliases_is_refused():
    text = "steps:\n  - &first\n    url: a\n    headers: &h {A: b}\n"
    text += "  - <<: *first\n    url: c\n  - url: d\n    headers: *h\n"
    assert edited(lambda data: put(data, ("steps", 1, "url"), "e"), text).text == text.replace(": c", ": e")
    assert edited(lambda data: put(data, ("steps", 2, "url"), "e"), text).text == text.replace(": d", ": e")
    with pytest.raises(UsageError, match="anchor"):
        edited(lambda data: put(data, ("steps", 0, "headers", "A"), "z"), text)


def parents(draft):
    graph = Graph(draft.data)
    return {box.name: box.parent.name for box in (*graph.steps, *graph.outputs)}


def test_boxes_stay_attached_when_others_come_and_go():
    draft = edited(lambda data: Graph(data).add_step(("steps", 0), "select", branch=True))
    assert parents(draft) == {"senses": "input", "step2": "senses", "columns": "senses", "out.csv": "step2"}
    draft.edit(lambda data: Graph(data).add_step(("input",), "where", branch=False))
    draft.edit(lambda data: Graph(data).rename(("steps", 1), "words"))
    assert parents(draft) == {
        "filter": "input",
        "words": "filter",
        "step2": "words",
        "columns": "words",
        "out.csv": "step2",
    }
    assert all(
        comment in draft.text for comment in ("# first the dictionary", "# often null", "# then a filter")
    )
    draft.edit(lambda data: Graph(data).remove(("steps", 1)))
    assert parents(draft) == {"filter": "input", "step2": "filter", "columns": "filter", "out.csv": "step2"}
    with pytest.raises(UsageError, match="a name of its own"):
        draft.edit(lambda data: Graph(data).rename(("steps", 0), "columns"))


def test_saving_keeps_windows_line_ends_and_never_overwrites_unasked():
    draft = edited(lambda data: put(data, ("input",), "b.csv"), FLOW.replace("\n", "\r\n"))
    other = draft.fork()
    draft.save()
    assert Path("flow.yaml").read_bytes() == FLOW.replace("words.csv", "b.csv").replace("\n", "\r\n").encode()
    other.edit(lambda data: put(data, ("input",), "c.csv"))
    with pytest.raises(Conflict):
        other.save()
    assert "b.csv" in Path("flow.yaml").read_text()
    other.save(overwrite=True)
    assert "c.csv" in Path("flow.yaml").read_text()


def test_only_new_credentials_become_secrets():
    before = {"steps": [{"url": "https://api.example/a?api_key=written-by-hand"}]}
    data = copy.deepcopy(before) | {
        "connections": {
            "auth": {"base_url": "https://api.example", "headers": {"Authorization": "Token abcdef"}}
        }
    }
    assert put_away(data, before, "job") == list_secrets() == ["job_authorization"]
    assert data["steps"] == before["steps"]
    assert data["connections"]["auth"]["headers"] == {"Authorization": "Token ${secret:job_authorization}"}
    assert get_secret("job_authorization") == "abcdef"


def test_a_new_flow_takes_no_other_file_s_name_and_holds_no_key():
    write("orders.yaml", "mine")
    write("orders_2_result.csv", "mine")
    assert creation.from_text("https://api.example/v2/orders?api_key=abcdef", None) == "orders_2.yaml"
    assert parse(Path("orders_2.yaml").read_text(), "flow")[0] == {
        "steps": [
            {"name": "orders", "url": "https://api.example/v2/orders?api_key=${secret:orders_api_key}"}
        ],
        "output": "orders_2_result_2.csv",
    }
