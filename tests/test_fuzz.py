"""Random input to the project's own parsers gives a right result or a clear error, and gives it quickly."""

import copy
import json
import random
import time
from decimal import Decimal

import pytest

import rowcall
from rowcall.engine.paging.signals import next_in_link_header
from rowcall.errors import RowError, SettingError
from rowcall.flow import yaml
from rowcall.flow.load import load
from rowcall.request.placeholders import Constants, Placeholder, Scope, parse
from rowcall.request.secrets import Secrets
from tests.support import write


def soup(rng, pieces, most):
    return "".join(rng.choices(pieces, k=rng.randint(0, most)))


def scope(**params):
    return Scope(Constants(params, lambda name: "hidden", Secrets()))


def test_a_template_gives_its_text_and_cells_and_never_reads_a_cell_as_a_template():
    rng, marks = random.Random(1), [*"${}|:%s \n\\é", "${a}", "$${"]
    for _ in range(3000):
        cells = {name: soup(rng, marks, 4) for name in ("a", "Product ID", "x.y", "param:p")}
        template = expected = ""
        for name in rng.choices(list(cells), k=rng.randint(0, 4)):
            literal = soup(rng, marks, 5).rstrip("$")
            template += (
                literal.replace("${", "$${") + f"${{{name}{rng.choice(['', ' ', '|raw', ' | text'])}}}"
            )
            expected += literal + cells[name]
        bound = scope(p=cells["param:p"])
        render = bound.text(template)
        assert render([cells[use.name] for use in bound.columns]) == expected, template


def test_any_template_with_any_cell_gives_text_or_a_clear_error():
    rng = random.Random(2)
    filters = [
        "|number",
        "|boolean",
        "|json",
        "|quote",
        "|first",
        "|date",
        "|date:unix",
        "|date:%",
        "|date:%Y\0",
    ]
    pieces = [*"${}|: a", "${", "${a", "${a", "}", "}", "param:", "env:", "secret:", "\0", *filters]
    cells = [
        "",
        "1",
        "1e999",
        "9" * 5000,
        "[" * 5000,
        "0001-01-01T00:00+14:00",
        "9999-12-31",
        None,
        1.5,
        float("nan"),
        [1],
        b"\xff",
    ]
    outcomes = set()
    for _ in range(5000):
        bound, template = scope(a=rng.choice(cells)), soup(rng, pieces, 6)
        if rng.random() < 0.5:
            template = f"${{{rng.choice(['', 'param:'])}a{soup(rng, filters, 3)}}}"
        try:
            outcomes.add(type(bound.text(template)([rng.choice(cells) for _ in bound.columns])))
        except (SettingError, RowError) as error:
            assert str(error)
            outcomes.add(type(error))
    assert outcomes == {str, SettingError, RowError}


def test_the_next_link_is_found_among_any_others():
    """The headers follow the grammar of RFC 8288, section 3."""
    rng = random.Random(3)
    traps = [*'<>,;="\\ a', "rel=next", ", <trap>; rel=next"]

    def space():
        return soup(rng, " \t", 2)

    def parameter(name, value):
        if not value.isalpha() or rng.random() < 0.5:
            escape = rng.choice(['"\\', '"\\x'])
            value = '"' + "".join("\\" * (mark in escape) + mark for mark in value) + '"'
        return f"{space()};{space()}{rng.choice([name, name.upper()])}{space()}={space()}{value}"

    for _ in range(3000):
        links, expected = [], None
        for number in range(rng.randint(1, 4)):
            target = f"/{number}?" + soup(rng, [*"a,;=&'%", "rel=next"], 5)
            relation = rng.choice(
                ["next", "NEXT", "next last", "prev", "first prev", "nextish", "http://a.example/next"]
            )
            parameters = [
                parameter("rel", relation),
                parameter("title", soup(rng, traps, 5)),
                "; crossorigin",
            ]
            rng.shuffle(parameters)
            # Only the first `rel` counts.
            links.append(f"<{target}>{''.join(parameters)}{rng.choice(['', '; rel=next'])}")
            expected = expected or (target if "next" in relation.lower().split() else None)
        header = f"{space()},{space()}".join(links)
        assert next_in_link_header(header) == expected, header


def test_a_damaged_link_header_gives_one_of_its_targets_or_none():
    rng, found = random.Random(4), set()
    for _ in range(5000):
        header = soup(rng, [*'<>,;="\\ ', "<a>", "<b>", "; rel=next", ';rel="next"'], 10)
        found.add(link := next_in_link_header(header))
        assert link is None or (link in header and "next" in header)
    assert found >= {None, "a", "b"}


@pytest.mark.parametrize(
    "piece", ["<", "<a>", " ", ";", "; a", "; a ", '<a>;a="', '<a>;a="\\"', "\\", ";a= "]
)
def test_the_longest_link_header_takes_no_time(piece):
    header = "<a>; b" + piece * (100_000 // len(piece)) + ", <z>; rel=next"
    started = time.process_time()
    assert next_in_link_header(header) in ("z", None)
    assert time.process_time() - started < 1


@pytest.mark.parametrize("piece", ["$", "$${", "${a}", "|", "}"])
def test_a_long_template_takes_no_time(piece):
    started = time.process_time()
    assert parse(piece * 100_000 + " ${z}")[-1] == Placeholder("column", "z", [])
    assert time.process_time() - started < 1


SCALARS = [
    *(None, True, False, 0, -1, 1, 10**30, 1.5, Decimal("1.10")),
    *(
        "",
        " ",
        "a",
        "010",
        "1e3",
        "null",
        "no",
        "~",
        "2026-01-31",
        "0x1F",
        "1_000",
        ".5",
        "a: b",
        "- a",
        "#",
        "<<",
    ),
    *(
        "é\n",
        "\0",
        "🦉",
        "\x85",
        "\u2028",
        "\ufeff",
        "${",
        "${word}",
        "${param:year}",
        "${env:\0}",
        "$..[",
        "(",
        "../x",
        "*",
    ),
    *("9" * 400 + "d", "http://", "http://[", "s3://"),
]


def value(rng, depth=2):
    kind = rng.randrange(5) if depth else 2
    if kind == 0:
        return [value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 1:
        return {str(rng.choice(SCALARS)): value(rng, depth - 1) for _ in range(rng.randrange(3))}
    return rng.choice(SCALARS)


def test_any_data_comes_back_from_a_flow_file_as_it_went_in():
    rng = random.Random(5)
    for _ in range(500):
        data = {"params": value(rng, 3)}
        assert repr(yaml.parse(yaml.dump(data), "flow.yaml")[0]) == repr(data)
        if "Decimal" not in repr(data):
            assert repr(yaml.parse(json.dumps(data), "flow.json")[0]) == repr(data)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("```yaml\nsteps: []\n```", "line 1: .* Remove the lines with"),
        ("steps:\n\t- url: a", "line 2: .* spaces, not tabs"),
        ("input:\xa0a.csv\nsteps: []", "no-break space"),
        ('{\n  // orders\n  "steps": []\n}', "starts with #"),
        ('steps:\n  - url: "\\ud83e"', "line 2: .* half a character"),
        ("steps: [{url: a, timeout: 1e999}]", "timeout: expected a time"),
    ],
)
def test_a_flow_that_was_damaged_by_copying_names_the_cause(text, said):
    with pytest.raises(rowcall.UsageError, match=said):
        load("flow.yaml", text=text)


def test_a_time_may_have_an_exponent():
    assert load("flow.yaml", text="steps: [{url: a, delay: 5e-05}]").flow.steps[0].delay == 0.00005


FLOW = """
params: {year: 2019}
connections:
  shop:
    base_url: http://127.0.0.1:1/
    headers: {X-Team: a}
    cookies: {a: b}
    auth: {type: login, request: {url: login, form: {user: u}}, token: $.token, lifetime: 1h, renew_on: 403}
    navigate: [open]
    rate: [10/s]
    delay: 1ms
    timeout: 5s
    concurrency: 2
    retry: {times: 2, on: 500-599, wait: 1s}
    tls: {verify: false}
    proxy: none
    max_response: 1MB
input:
  values: {word: words.csv, region: [eu]}
  dates: {start: 2026-01-01, end: 2026-01-02, step: 1d}
steps:
  - name: orders
    connection: shop
    url: orders/${word}
    query: {year: "${param:year}", day: "${start|date:%d}"}
    paginate: {type: page, param: page, start: 1, size_param: size, size: 5, total: $.total}
    incremental: {path: id, param: since, start: 0, key: id}
    rows: data
    columns: {id: id, a: {regex: a, type: integer, separator: ","}, b: {xpath: b, join: ","}, c: {index: [0, 1]}}
    namespaces: {n: "urn:n"}
    encoding: utf-8
    archive: {match: a, password: b}
    error_if: ok = false
    max_rows: 5
  - {from: input, url: "http://127.0.0.1:1/a", json: {ids: ["${word}"]}, batch: {size: 2, match: {word: w}}}
  - {from: input, url: "http://127.0.0.1:1/b", xml: {jsonata: word}, poll: {url: c, until: done, every: 1s}}
  - {from: input, url: "http://127.0.0.1:1/${word}", save_to: "files/${word}", cache: 1d}
  - {from: orders, where: id > 1}
  - select: [id]
output:
  - {path: out.csv, from: orders, where: id > 1, columns: [id], mode: merge, key: id, separator: ;, encoding: cp1252}
"""


def places(data):
    for key in range(len(data)) if isinstance(data, list) else data if isinstance(data, dict) else ():
        yield data, key
        yield from places(data[key])


@pytest.mark.parametrize("seed", range(2))
def test_a_flow_with_any_value_in_any_place_is_valid_or_a_clear_error(seed):
    """tests/engine/test_flows.py damages the text of a flow in the same way."""
    rng, outcomes = random.Random(seed), set()
    write("words.csv", "word\na\n")
    assert rowcall.check(write("flow.yaml", FLOW)).calls
    whole = yaml.parse(FLOW, "flow.yaml")[0]
    for _ in range(300):
        flow = copy.deepcopy(whole)
        holder, key = rng.choice(list(places(flow)))
        holder[key] = value(rng)
        try:
            outcomes.add(bool(rowcall.check(flow)))
        except rowcall.UsageError as error:
            assert str(error)
            outcomes.add(False)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "text",
    [
        "[" * 50_000,
        "a: " * 50_000,
        "steps: [" + "{url: a}, " * 5000 + "{url: a, name: step5000}]",
        "a: ['" + "{" * 200_000 + "'}",
    ],
    ids=["brackets", "keys", "steps", "one line"],
)
def test_a_huge_wrong_flow_is_refused_quickly(text):
    started = time.process_time()
    with pytest.raises(rowcall.UsageError, match=r"flow\.yaml"):
        load("flow.yaml", text=text)
    assert time.process_time() - started < 10
