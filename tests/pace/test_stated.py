"""Stated rates, on a simulated clock."""

import random
from itertools import pairwise

import pytest

from rowcall.flow.connection import Connection
from rowcall.http.gate import least_time
from tests.pace.simulation import Bucket, Fixed, Run, Server, Sliding


@pytest.mark.parametrize(
    "limit", [lambda: Bucket(200, 5), lambda: Fixed(200, 1, 0.3), lambda: Sliding(200, 1)]
)
def test_a_stated_rate_is_reached_and_never_refused(limit):
    run = Run(Server(limit()), 4000, rates=[(200, 1)])
    assert not run.refusals
    assert run.now < 1.02 * 20


@pytest.mark.parametrize("seed", range(12))
def test_no_span_holds_more_calls_than_stated_though_the_client_stalls(seed):
    rng = random.Random(seed)
    calls, period = rng.choice([1, 3, 10, 50, 200, 1000]), rng.choice([0.5, 1, 10])
    server = Server(latency=rng.choice([0.002, 0.02, 0.1]))
    run = Run(server, 8 * calls + 50, seed=seed, rates=[(calls, period)], stalls=min(0.05, 1 / calls))
    assert run.most_within(period) <= calls


def test_a_stall_is_not_followed_by_a_burst():
    run = Run(Server(latency=0.002), 2000, rates=[(200, 1)], stalls=0.01)
    assert run.most_within(0.02) <= 4 + 3


def test_a_varying_latency_costs_little():
    assert Run(Server(latency=0.3, spread=0.5), 1000, rates=[(10, 1)]).now < 1.05 * 100


def test_short_periods_are_evenly_spaced():
    run = Run(Server(), 30, rates=[(30, 60)])
    assert all(2 <= later - time < 2.1 for time, later in pairwise(run.arrivals))


def test_long_periods_allow_a_burst():
    run = Run(Server(), 2500, rates=[(10, 1), (1000, 3600)])
    assert run.arrivals[999] < 103
    assert (run.most_within(1), run.most_within(3600)) == (10, 1000)
    assert run.now == pytest.approx(least_time(Connection(rate=["10/s", "1000/h"]), 2500), abs=5)


@pytest.mark.parametrize("calls", [0.5, 2.5])
def test_a_rate_with_a_fraction(calls):
    run = Run(Server(), 101, rates=[(calls, 1)])
    assert 100 / calls <= run.now < 103 / calls


def test_a_delay_lies_between_any_two_calls():
    run = Run(Server(latency=0.5), 200, delay=0.1, stalls=0.05)
    assert run.most_within(0.03) == 1
    run = Run(Server(latency=0.02), 200, delay=0.1)
    assert run.most_within(0.1) == 1
    assert run.now < 1.04 * 20


def test_retries_count():
    run = Run(Server(status=500, noise=0.5, hint="none"), 200, rates=[(20, 1)])
    assert len(run.arrivals) > 300
    assert run.most_within(1) == 20


def test_a_stated_rate_that_is_too_high_is_lowered():
    run = Run(Server(Bucket(50, 10)), 3000, rates=[(100, 1)])
    assert run.slowdown < 1.15
    assert run.refused < 0.02


@pytest.mark.parametrize(
    ("keys", "calls", "seconds"),
    [
        ({}, 1000, 0),
        ({"rate": "10/s"}, 0, 0),
        ({"rate": "10/s"}, 101, 10),
        ({"rate": "10/s", "delay": 2}, 11, 20),
        ({"rate": "1000/h"}, 1000, 0),
        ({"rate": "1000/h"}, 1001, 3600),
        ({"rate": ["10/s", "1000/h"]}, 1501, 3650),
        ({"rate": ["1/10s", "1000/h"]}, 1501, 15_000),
        ({"rate": ["100/h", "1000/d"]}, 1201, 86_400 + 7200),
    ],
)
def test_the_least_time(keys, calls, seconds):
    assert least_time(Connection(**keys), calls) == pytest.approx(seconds)
