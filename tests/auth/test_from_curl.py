"""`rowcall new --from-curl`: the flow sends what the command would."""

import json
import random
from decimal import Decimal
from pathlib import Path

import pytest

from rowcall.auth.store import find_secret
from rowcall.errors import UsageError
from rowcall.flow.load import load
from rowcall.flow.yaml import dump
from rowcall.importers import from_curl
from tests.auth.support import cli, files_with, parts
from tests.support import rowcall_command, write

BODY = {"q": 'it\'s 50%off & "é"! $HOME ${x} a\\b 😀', "n": [1, 2.5]}
CHROME = r"""curl 'URL/search?f\[a\]=x%20y&api_key=marked-key' \
  -H 'accept: application/json, text/plain, */*' \
  -H 'authorization: Bearer marked-token' \
  -H 'content-type: application/json' \
  -b 'sid=marked-cookie; theme=dark' \
  -H 'if-none-match: W/"1"' \
  -H 'priority: u=1, i' \
  -H 'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"' \
  -H 'user-agent: Mozilla/5.0 (X11; Linux x86_64)' \
  --data-raw $'{"q":"it\'s 50%off & \\"é\\"\u0021 $HOME ${x} a\\\\b 😀","n":[1,2.5]}'"""
CHROME_CMD = r"""curl ^"URL/search?f^\[a^\]=x^%^20y^&api_key=marked-key^" ^
  -H ^"accept: application/json, text/plain, */*^" ^
  -H ^"authorization: Bearer marked-token^" ^
  -H ^"content-type: application/json^" ^
  -b ^"sid=marked-cookie; theme=dark^" ^
  -H ^"sec-ch-ua: ^\^"Chromium^\^";v=^\^"140^\^"^" ^
  -H ^"user-agent: Mozilla/5.0 (X11; Linux x86_64)^" ^
  --data-raw ^"^{^\^"q^\^":^\^"it's 50^%^off ^& ^\^\^\^"^é^\^\^\^"^! ^$HOME ^$^{x^} a^\^\^\^\b ^😀^\^",^

^\^"n^\^":^[1,2.5^]^}^"
"""
FIREFOX = (
    "curl 'URL/search?f[a]=x%20y&api_key=marked-key' --globoff --compressed -X POST "
    "-H 'User-Agent: Mozilla/5.0 (X11; Linux x86_64)' -H 'Accept: application/json, text/plain, */*' "
    "-H 'Accept-Encoding: gzip, deflate, br, zstd' -H 'Content-Type: application/json' "
    "-H 'Authorization: Bearer marked-token' -H 'Connection: keep-alive' "
    "-H 'Cookie: sid=marked-cookie; theme=dark' -H 'Sec-Fetch-Mode: cors' -H 'TE: trailers' "
    r"""--data-raw $'{"q":"it\'s 50%off & \\"\xe9\\"\041 $HOME ${x} a\\\\b \ud83d\ude00","n":[1,2.5]}'"""
)
SAFARI = r"""curl 'URL/search?f\[a\]=x%20y&api_key=marked-key' \
-X 'POST' \
-H 'Content-Type: application/json' \
-H 'Accept: application/json, text/plain, */*' \
-H 'Authorization: Bearer marked-token' \
-H 'Host: HOST' \
-H 'Content-Length: 71' \
-H 'User-Agent: Mozilla/5.0 (X11; Linux x86_64)' \
-H 'Cookie: sid=marked-cookie; theme=dark' \
--data-binary $'{"q":"it\'s 50%off & \\"\u00e9\\"\x21 $HOME ${x} a\\\\b \ud83d\ude00","n":[1,2.5]}'"""
COPIES = {
    "chrome": CHROME,
    "chrome for cmd": CHROME_CMD.replace("\n", "\r\n"),
    "firefox": FIREFOX,
    "firefox for cmd": CHROME_CMD.replace("curl ", "curl.exe ").replace('-b ^"', '-X POST -H ^"Cookie: '),
    "safari": SAFARI,
    "from a manual": "# Search\n\n$ " + CHROME.replace("\\\n", "\\ \n") + " | jq .  # pretty\n",
}


@pytest.fixture
def api(serve):
    return serve(lambda seen: [{"id": 1}])


def _sent(api, command):
    cli("new", "--from-curl", command.replace("URL", api.url))
    cli("run", "flow.yaml")
    (seen,) = api.seen
    return seen


@pytest.mark.parametrize("browser", COPIES)
def test_a_browser_s_copy_runs_with_its_credentials_in_the_store(api, browser):
    command = COPIES[browser].replace("URL", api.url).replace("HOST", api.url.removeprefix("http://"))
    assert "marked" not in rowcall_command("new", "--from-curl", "-o", "shop.yaml", stdin=command).stderr
    assert cli("run", "shop.yaml").stdout.split() == ["id", "1"]
    (seen,) = api.seen
    assert (seen.method, seen.target, seen.json) == ("POST", "/search?f[a]=x%20y&api_key=marked-key", BODY)
    assert {name: seen.headers[name] for name in seen.headers.keys() - {"host", "accept-encoding"}} == {
        "accept": "application/json, text/plain, */*",
        "authorization": "Bearer marked-token",
        "content-length": str(len(seen.body)),
        "content-type": "application/json",
        "cookie": "sid=marked-cookie; theme=dark",
        "user-agent": "Mozilla/5.0 (X11; Linux x86_64)",
    }
    assert not files_with("marked")


@pytest.mark.parametrize(
    ("command", "method", "target", "body"),
    [
        ("curl -sSL -XDELETE URL/a#part", "DELETE", "/a", b""),
        ("curl -G URL/a?x=1 -d y=2 --data-urlencode 'z=a b&c'", "GET", "/a?x=1&y=2&z=a%20b%26c", b""),
        ("curl URL -d a=1 -d 'b=x+y&a=' -d password=marked", "POST", "/", b"a=1&a=&b=x%20y&password=marked"),
        ("curl URL -d 'plain ${text}'", "POST", "/", b"plain ${text}"),
        ("curl URL -d ''", "POST", "/", b""),
        (r"curl URL -d $'caf\xc3\xa9'", "POST", "/", "café".encode()),
        ("curl URL -H 'Content-Type: text/xml' -d '<a>&amp;</a>'", "POST", "/", b"<a>&amp;</a>"),
        ("curl URL --data-binary @body.txt", "POST", "/", b"from\na file"),
        ("curl -T body.txt URL/in/", "PUT", "/in/body.txt", b"from\na file"),
        ('curl "URL/${PLACE}?p=$PLACE" 2>&1', "GET", "/here?p=here", b""),
    ],
)
def test_the_options_of_curl(api, monkeypatch, command, method, target, body):
    monkeypatch.setenv("PLACE", "here")
    write("body.txt", "from\na file")
    seen = _sent(api, command)
    assert (seen.method, seen.target, seen.body) == (method, target, body)
    assert not files_with("marked")


@pytest.mark.parametrize(
    "body",
    [
        '{"big":123456789012345678901234567890,"exact":0.1234567890123456789012345,"zero":1.10,"minus":-0.0}',
        '{"a":1e2,"b":1.5E-7,"c":1.7976931348623157e308,"password":"marked"}',
        '{"010":"010","null":"null","day":"2026-01-31","on":"true","":"","<<":{"a":"~"},"n":null,"1.0":"1.0"}',
        '{"${key}":"${value}","lines":"a\\r\\n b\\t\\u0085\\u2028\\u0001 "}',
        '{"pass":1234567,"token":"marked"}',
        '{"jsonata":"a"}',
        '{"twice":1,"twice":2}',
        '{"half":"\\ud83d"}',
        '["{not json", "\\u0000a\\u0000"]',
    ],
)
def test_a_json_body_keeps_its_values(api, body):
    def read(text):
        return json.loads(text, parse_float=Decimal, object_pairs_hook=list)

    seen = _sent(api, f"curl URL --json '{body}'")
    assert read(seen.body) == read(body)
    assert seen.headers["content-type"] == seen.headers["accept"] == "application/json"
    assert not files_with("marked")


def test_forms_with_files(api):
    write("a.png", "picture")
    head = r"------B\r\nContent-Disposition: form-data; name="
    copied = (
        "curl URL -H 'content-type: multipart/form-data; boundary=----B' --data-raw "
        rf"""$'{head}"note"\r\n\r\na\r\nb\r\n{head}"f"; filename="a.png"\r\nContent-Type: image/x-own"""
        r"\r\n\r\n\r\n------B--\r\n'"
    )
    expected = [("note", None, None, b"a\r\nb"), ("f", "a.png", "image/x-own", b"picture")]
    assert parts(_sent(api, copied)) == expected
    Path("flows").mkdir()
    typed = rf"curl {api.url} -F $'note=a\r\nb' -F 'f=@a.png;type=image/x-own'"
    cli("new", "--from-curl", typed, "-o", "flows/typed.yaml")
    cli("run", "flows/typed.yaml")
    assert parts(api.seen[1]) == expected


@pytest.mark.parametrize(
    "options",
    [
        "-u user:marked",
        "--digest -u user:marked",
        "-H 'Authorization: Basic dXNlcjptYXJrZWQ='",
        "-H 'X-Api-Key: marked'",
        "--oauth2-bearer marked",
        "--aws-sigv4 aws:amz:eu-west-1:s3 -u id:marked",
        "-x 127.0.0.1:9 -U user:marked",
        "--cert client.pem:marked",
        "-F password=marked",
    ],
)
def test_each_credential_becomes_a_secret(options):
    data, secrets = from_curl(f"curl http://127.0.0.1:9/ {options}")
    assert "marked" in secrets.values()
    assert "marked" not in dump(data) and "dXNl" not in dump(data)


def test_neither_a_flow_nor_a_secret_is_replaced_unasked():
    cli("new", "--from-curl", "curl 127.0.0.1:9 -u user:first")
    assert "--force" in cli("new", "--from-curl", "curl 127.0.0.1:9 -u user:second", code=2).stderr
    Path("copied.txt").write_text("curl 127.0.0.1:9 -u user:second", encoding="utf-16")
    assert "${secret:api_password_2}" in cli("new", "--from-curl", "copied.txt", "-o", "-").stdout
    assert (find_secret("api_password"), find_secret("api_password_2")) == ("first", "second")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("", "not a curl command"),
        ("Invoke-WebRequest -Uri URL", "not a curl command"),
        ("curl -s", "needs one URL"),
        ("curl URL -H 'Authorization: marked", "never closed"),
        ('curl ^"URL^" -H ^"Authorization: marked', "never closed"),
        ('curl "URL" -d "{""a"":""marked""}"', "bash and cmd read differently"),
        ('curl URL -H "Authorization: Bearer $(print-token)"', "runs a command"),
        ("curl URL -u user:`print-token`", "runs a command"),
        ('curl URL -u "user:${WORD:-marked}"', "runs a command"),
        ("curl URL --ntlm -u user:marked", "--ntlm has no counterpart"),
        ("curl URL -H", "has no value"),
        ("curl ftp://user:marked@127.0.0.1/", "not an http"),
        ("curl URL -d @a.txt -d b=1", "Put the data itself"),
        ("curl URL -d [1e999999999]", "too many digits"),
        ("curl URL -d @-", "Put the data itself"),
        ("curl URL -F a=1 -d b=2", "more than one kind of body"),
        ("curl URL -H 'Content-Type: multipart/form-data; boundary=B' -d a", "has no parts"),
        (b"curl URL -d caf\xe9", "not UTF-8"),
        ("curl URL" + " -H a:b" * 50_000, "words"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_command_that_cannot_be_kept_is_refused(command, said):
    output = cli("new", "--from-curl", stdin=command, code=2).output
    assert said in output and "marked" not in output
    assert not list(Path().iterdir())


def test_any_text_survives_the_quoting_of_bash_and_of_cmd():
    rng = random.Random(5)
    for _ in range(150):
        text = "".join(rng.choices("a '\"\\$`{}^%&|;#!=+@é\n\t:-", k=rng.randint(1, 12)))
        single = "'" + text.replace("'", "'\\''") + "'"
        double = '"' + "".join(f"\\{each}" if each in '"\\$`' else each for each in text) + '"'
        escaped = text.replace("\\", "\\\\").replace('"', '\\"')
        cmd = "".join("^\n\n" if each == "\n" else f"^{each}" for each in escaped)
        for command in (f"curl h --data-urlencode k={word}" for word in (single, double, f'^"{cmd}^"')):
            step = load("flow.yaml", text=dump(from_curl(command)[0])).flow.steps[0]
            assert step.form == {"k": text.replace("${", "$${")}, command


def test_a_damaged_command_gives_a_flow_or_a_clear_error():
    rng, outcomes = random.Random(5), set()
    scraps = [
        *"'\"\\^$ \n{}[]@:=;&%\0\udce9",
        "${",
        "$'",
        " -F ",
        " -d ",
        " -u ",
        " -m ",
        " -x ",
        " -G ",
        "\\U00110000",
    ]
    for _ in range(600):
        command = rng.choice([*COPIES.values()]).replace("URL", "http://127.0.0.1:9")
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(command))
            command = command[:at] + rng.choice(scraps) + command[at + rng.choice([0, 1, 20]) :]
        try:
            data, secrets = from_curl(command)
        except UsageError:
            outcomes.add("refused")
        else:
            assert load("flow.yaml", text=dump(data)).flow.steps[0].connection == "api"
            assert all(value.encode() for value in secrets.values())
            outcomes.add("read")
    assert outcomes == {"refused", "read"}
