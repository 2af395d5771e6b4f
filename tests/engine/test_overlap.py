"""When replies come faster than they are read, a second thread sends the next calls. No result depends on it."""

import threading
import time
from collections import Counter

import polars as pl
import pytest

import rowcall
from rowcall.engine import driver
from rowcall.http.relay import Relay
from rowcall.http.transport import IN_MEMORY
from rowcall.reply.reader import Reader
from tests.servers.api import Answer
from tests.support import write


def relay_runs():
    return any(thread.name == "rowcall-relay" for thread in threading.enumerate())


class SlowReading:
    def __init__(self):
        self.seconds, self.relayed = 0.002, []
        """For each reply, whether the second thread was at work."""


@pytest.fixture
def reading(monkeypatch):
    slow, read = SlowReading(), Reader.read

    def slowly(*args):
        time.sleep(slow.seconds)
        slow.relayed.append(relay_runs())
        return read(*args)

    monkeypatch.setattr(Reader, "read", slowly)
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 2)
    yield slow
    assert not relay_runs()


def keys(count):
    return pl.DataFrame({"k": range(count)})


@pytest.mark.parametrize("cores", [1, 2])
def test_each_row_gets_its_own_answer_whatever_happens_to_the_others(serve, reading, monkeypatch, cores):
    monkeypatch.setattr(pl, "thread_pool_size", lambda: cores)
    tries = Counter()

    def answer(seen):
        key = int(seen.last)
        tries[key] += 1
        if key % 50 == 10 and tries[key] == 1:
            return Answer({"got": -1}, fault="cut")
        if key % 50 == 20 and "moved" not in seen.path:
            return Answer(status=307, headers={"Location": f"/moved/{key}"})
        return {"got": key, "filler": "x" * (IN_MEMORY if key == 130 else key)}

    api = serve(answer)
    table = rowcall.lookup(
        keys(300), api.url + "/${k}", columns=["got"], concurrency=32, retry={"wait": 0.01}
    )
    assert table["got"].to_list() == list(range(300))
    assert tries == {key: 2 if key % 50 in (10, 20) else 1 for key in range(300)}
    assert api.most_at_once <= 32
    assert any(reading.relayed) == (cores > 1)


def test_a_write_is_not_sent_again_when_its_connection_dies(serve, reading):
    api = serve(
        lambda seen: Answer({"got": seen.json["k"]}, fault="reset" if seen.json["k"] % 40 == 39 else None)
    )
    table = rowcall.lookup(
        keys(200), api.url, method="POST", json={"k": "${k}"}, concurrency=32, on_error="keep"
    )
    assert sorted(seen.json["k"] for seen in api.seen) == list(range(200))
    assert table["got"].to_list() == [None if key % 40 == 39 else key for key in range(200)]
    assert any(reading.relayed)


def test_uploads_arrive_whole(serve, reading):
    files = pl.DataFrame({"path": [write(f"{n}.txt", f"{n:03}" * 40_000) for n in range(120)]})
    api = serve(lambda seen: {"start": seen.body[:3].decode(), "whole": seen.body == seen.body[:3] * 40_000})
    table = rowcall.lookup(files, api.url, method="PUT", file="./${path}", concurrency=32)
    assert table.select("start", "whole").rows() == [(f"{n:03}", True) for n in range(120)]
    assert any(reading.relayed)


def test_a_stopping_run_keeps_the_answers_that_came_while_it_read_others(serve, reading, monkeypatch):
    monkeypatch.setattr(driver, "READ_GRACE", 0.25)
    stop = threading.Event()

    def answer(seen):
        if seen.last == "100":
            reading.seconds = 0.04
            stop.set()
        return {"got": int(seen.last)}

    api = serve(answer)
    with pytest.raises(rowcall.RunStopped):
        rowcall.lookup(keys(200), api.url + "/${k}", concurrency=32, stop=stop)
    assert any(reading.relayed)
    stop.clear()
    reading.seconds = 0
    assert rowcall.lookup(keys(200), api.url + "/${k}", concurrency=32)["got"].to_list() == list(range(200))
    assert len(api.seen) == 200


def test_the_relay_goes_on_with_the_second_job_while_its_caller_works():
    relay, may_end, done = Relay(), threading.Event(), []
    relay.run(lambda: done.append("first"), lambda: may_end.wait(60) and done.append("then"))
    assert done == ["first"]
    may_end.set()
    relay.wait()
    assert done == ["first", "then"]
    relay.close()
    assert not relay_runs()


def test_the_relay_raises_the_error_of_either_job_and_skips_what_depends_on_it():
    relay, done = Relay(), []
    with pytest.raises(ZeroDivisionError):
        relay.run(lambda: 1 / 0, lambda: done.append("after an error"))
    relay.run(lambda: done.append("first"), lambda: [][0])
    with pytest.raises(IndexError):
        relay.wait()
    relay.close()
    assert done == ["first"]
