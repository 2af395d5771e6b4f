"""Where `--processes` pays, and what its coordination costs. Dask runs in a namespace with only loopback."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROWCALL, measure, words
from benchmarks.jobs import serving
from tests.servers.dask import only_loopback

ITEM = "<item id='{n}'><title>Title {n}</title><price currency='EUR'>{n}.50</price><by><name>N</name></by></item>"
CARD = "<div class='card'><h2><a href='/{n}'>Title {n}</a></h2><p>Some <b>words</b></p><i>{n}.50</i></div>"
CARDS = ["--rows", "css:div.card", "--columns", "{title: {css: h2}, price: {css: i}}"]
JOBS = {
    "1,000 XML replies of 1 MB": (1000, "/items.xml", ["--rows", "//item"]),
    "1,000 HTML replies of 1 MB": (1000, "/cards.html", CARDS),
    "50,000 small JSON replies": (50_000, "/one", ["--rows", "items"]),
    "2 small replies": (2, "/one", ["--rows", "items"]),
    "32 small replies, in 32 chunks": (32, "/one", ["--rows", "items"]),
}


def rows() -> Iterator[tuple[str, float, float]]:
    with only_loopback(), tempfile.TemporaryDirectory() as name, serving(folder := Path(name)) as url:
        for file, around, each in (
            ("items.xml", "<items>{}</items>", ITEM),
            ("cards.html", "<html>{}", CARD),
        ):
            (folder / file).write_text(around.format("".join(each.format(n=n) for n in range(10_000))))
        for label, (count, path, flags) in JOBS.items():
            kind = ["--format", path.partition(".")[2] or "json"]
            command = [ROWCALL, "lookup", words(folder, count), url + path + "?q=${word}", *kind, *flags]
            spread, alone = (
                measure([*command, "--processes", processes, "-o", f"{processes}.parquet"], folder).seconds
                for processes in (2, 1)
            )
            assert (folder / "1.parquet").read_bytes() == (folder / "2.parquet").read_bytes()
            yield label, spread, alone
