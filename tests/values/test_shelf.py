from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from rowcall.engine.spread.storage import SharedShelf
from rowcall.values.shelf import Shelf

FRAME = pl.DataFrame(
    {
        "category": pl.Series(["a", "b", None], dtype=pl.Categorical),
        "choice": pl.Series(["a", "b", None], dtype=pl.Enum(["b", "a", "z"])),
        "nothing": [None] * 3,
        "price": [Decimal("1.50")] * 3,
        "time": [datetime(2020, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))] * 3,
        "huge": pl.Series([2**100, 1, None], dtype=pl.Int128),
        "lines": [[{"count": 1}], [], None],
        "bytes": [b"\xff", b"", None],
        "^.*$": ["x" * 50, "", None],
        "in two chunks": pl.concat([pl.Series([1.5]), pl.Series([float("inf"), 0.1])], rechunk=False),
    }
)


@pytest.mark.parametrize("kind", [Shelf, SharedShelf])
def test_frames_come_back_from_the_file_as_they_were(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("rowcall.values.shelf.IN_MEMORY", 0)
    frames = [FRAME, FRAME.clear(), FRAME.slice(1), pl.concat([FRAME, FRAME], rechunk=False)]
    shelf = kind(tmp_path)
    loaded = [block.load() for block in [shelf.put(frame) for frame in frames]]
    shelf.close()
    for before, after in zip(frames, loaded, strict=True):
        assert after is not before
        assert (after.schema, after.rows()) == (before.schema, before.rows())
