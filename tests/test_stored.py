"""State in version 1 of each format opens whole. Nothing listens at the flows' address, so no call can help."""

import shutil
from pathlib import Path

import pytest

import rowcall
from rowcall.errors import RunStopped


@pytest.fixture(autouse=True)
def _stored(monkeypatch):
    shutil.copytree(Path(__file__).with_name("stored-1"), ".", dirs_exist_ok=True)
    Path("state").rename(".rowcall")
    monkeypatch.setenv("ROWCALL_SECRET_SHOP", "a-shop-key")


def test_an_unfinished_run_with_pages_reads_writes_and_the_parts_of_workers():
    report = rowcall.run("unfinished.yaml", resume=True)
    assert report.table.rows() == [(n, n, f"customer {n}", "a-shop-key", n * 10) for n in range(1, 5)]
    assert report.calls == 0


def test_the_cache():
    assert rowcall.run("cached.yaml").table.rows() == [(7, "customer 7"), (8, "customer 8")]


def test_the_bound_of_an_incremental_step():
    asked = []
    with pytest.raises(RunStopped):
        rowcall.run("incremental.yaml", observe=lambda exchange: asked.append(exchange.request.url))
    assert asked == ["http://127.0.0.1:1/orders?since=4&page=1"]
