"""rowcall with default settings beside the peers in ../shared/bench. Their outputs must agree."""

import importlib
import sys
import tempfile
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.harness import ROWCALL, SHARED, heading, measure, peer_python, row, words

LOOKUP = ["--rows", "definitions", "--columns", "definition,example", "-o", "ours.csv"]
PAGES = ["--paginate", "{type: page, param: page, total: $.total}", "-o", "ours.parquet"]


def serving(pages: int):
    if not SHARED.exists():
        raise SystemExit(f"The benchmark API and the peers are expected in {SHARED}")
    sys.path.append(str(SHARED))
    return importlib.import_module("serve").serving(pages=pages)


def table_of(path: Path) -> pl.DataFrame:
    """dlt writes a folder, with its own column names and row order."""
    if path.is_file():
        return pl.read_csv(path, infer_schema=False) if path.suffix == ".csv" else pl.read_parquet(path)
    if parts := list(path.glob("*/senses/*.csv")):
        table = pl.concat([pl.read_csv(part, infer_schema=False) for part in parts], how="diagonal")
        return table.rename({"_words_word": "word"}).select(pl.all().replace("", None))
    table = pl.read_parquet(list(path.glob("*/orders/*.parquet"))).rename(
        lambda name: name.replace("__", ".")
    )
    return table.with_columns(pl.col("created_at").dt.strftime("%Y-%m-%dT%H:%M:%SZ"))


def main(scale: float) -> None:
    python = peer_python()
    heading(
        "Beside the peers", "job", "peer", "peer s", "peer MB", "rowcall s", "rowcall MB", "times as fast"
    )
    pages = max(2, int(500 * scale))
    with tempfile.TemporaryDirectory() as name, serving(pages) as url:
        folder = Path(name)

        def compare(job: str, ours: list[str], peers: dict[str, list[str]]) -> None:
            cost = min(measure([ROWCALL, *ours], folder) for _ in range(2))
            table = table_of(folder / ours[-1])
            for script, arguments in peers.items():
                repeats = 1 if "dlt" in script or "polars_api" in script or "slow" in arguments[0] else 2
                other = min(
                    measure([python, SHARED / "peers" / script, *arguments], folder) for _ in range(repeats)
                )
                theirs = table_of(folder / arguments[-1]).select(table.columns)
                assert_frame_equal(table, theirs, check_row_order="dlt" not in script, check_exact=True)
                figures = other.seconds, round(other.megabytes), cost.seconds, round(cost.megabytes)
                row(job, script, *figures, other.seconds / cost.seconds)

        for count, scripts in ((200_000, ["aiohttp", "polars_api"]), (20_000, ["dlt"])):
            source = words(folder, count := int(count * scale))
            peers = {
                f"lookup_{each}.py": [url, source, each + ("" if each == "dlt" else ".csv")]
                for each in scripts
            }
            compare(f"{count:,} lookups", ["lookup", source, url + "/dictionary/${word}", *LOOKUP], peers)
        peers = {"pages_script.py": [url, "script.parquet"], "pages_dlt.py": [url, "dlt-pages"]}
        compare(f"{pages} pages", ["fetch", url + "/orders", *PAGES], peers)
        slow = {"pages_script.py": [url + "/slow", "script.parquet"]}
        compare(f"{pages} pages, 50 ms each", ["fetch", url + "/slow/orders", *PAGES], slow)
