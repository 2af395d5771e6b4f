"""Whole runs against real servers. They check counts and lower bounds, which a busy machine cannot upset."""

import random
import re
import time
from pathlib import Path

import pytest

import rowcall
from tests.pace.live import handler
from tests.pace.simulation import Bucket, Crowd, Fixed, Server
from tests.servers.api import Answer
from tests.support import ROOT, read_csv, rowcall_command, write


def words(count):
    return write("words.csv", "word\n" + "".join(f"w{at}\n" for at in range(count)))


def look_up(api, count, *flags, code=0):
    return rowcall_command("lookup", words(count), api.url + "/${word}", "-o", "out.csv", *flags, code=code)


@pytest.mark.parametrize(
    "server",
    [
        Server(Bucket(200, 20), hint="none"),
        Server(Fixed(200, 1), hint="exact"),
        Server(Crowd(5), hint="none"),
    ],
    ids=["bucket", "window", "crowd"],
)
def test_an_untold_limit_loses_no_row_and_wastes_few_calls(serve, server):
    api = serve(handler(server, random.Random(0)))
    look_up(api, 800)
    assert [row["word_2"] for row in read_csv("out.csv")] == [f"w{at}" for at in range(800)]
    assert len(api.seen) < 880


def test_the_quota_in_the_headers_is_kept(serve):
    api = serve(handler(Server(Fixed(40, 1), headers="epoch"), random.Random(0)))
    assert "rate-limit headers" in look_up(api, 130).stderr
    assert len(api.seen) == 130


def test_retry_after_holds_back_every_row(serve):
    api = serve(lambda seen: Answer(None, 429, {"Retry-After": "0.7"}) if len(api.seen) == 1 else {"a": 1})
    look_up(api, 5, "--concurrency", "1")
    assert len(api.seen) == 6
    assert api.seen[1].time - api.seen[0].time >= 0.7


def test_a_long_wait_stops_the_run_and_the_same_command_goes_on(serve):
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 3600}
    api = serve(lambda seen: Answer(None, 403, spent) if len(api.seen) == 4 else {"a": 1})
    assert "Run the same command after" in look_up(api, 10, "--concurrency", "1", code=1).stderr
    assert (len(api.seen), Path("out.csv").exists()) == (4, False)
    look_up(api, 10, "--concurrency", "1")
    assert (len(api.seen), len(read_csv("out.csv"))) == (11, 10)


def test_the_example_in_the_manual_counts_every_step_and_retry(serve):
    def answer(seen):
        time.sleep(0.25 * seen.path.startswith("/examples"))
        return Answer(None, 500) if len(api.seen) == 1 else {"id": seen.last}

    api = serve(answer)
    [text] = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs" / "pace.md").read_text(encoding="utf-8"), re.DOTALL
    )
    words(6)
    begun = time.monotonic()
    assert rowcall.run(write("flow.yaml", text.replace("https://api.example", api.url))).rows == 6
    assert len(api.seen) == 13
    assert all(seen.time - begun >= at / 10 for at, seen in enumerate(api.seen))
