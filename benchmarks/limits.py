"""How close a run comes to an API's limit. Each figure is for the whole `rowcall lookup` process.

    python -m benchmarks.limits [WORD ...]

With words, only the cases whose label holds one of them run. The nginx cases need ../shared/bench/serve.py,
and Debian's nginx-light and libnginx-mod-http-echo.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path += [str(ROOT), str(ROOT.parent / "shared" / "bench")]

from tests.pace.live import handler  # noqa: E402
from tests.pace.simulation import Bucket, Crowd, Fixed, Server, Sliding  # noqa: E402
from tests.servers.api import Api  # noqa: E402
from tests.support import COMMAND  # noqa: E402

LOOKUPS = 4000


class Case(NamedTuple):
    label: str
    server: Callable[[], AbstractContextManager[str]]
    best: float
    flags: tuple[str, ...] = ()
    lookups: int = LOOKUPS


class Result(NamedTuple):
    label: str
    seconds: float
    best: float
    calls: int
    refused: int
    cpu: float
    """Seconds."""


@contextmanager
def nginx(path: str) -> Iterator[str]:
    from serve import serving

    with serving() as url:
        yield url + path


def own(label: str, server: Server, *flags: str, lookups: int = LOOKUPS) -> Case:
    @contextmanager
    def serving() -> Iterator[str]:
        api = Api(handler(server, random.Random(1)))
        try:
            yield api.url
        finally:
            api.close()

    return Case(label, serving, server.limit.best(lookups, server.latency), flags, lookups)


def cases() -> list[Case]:
    limited, best = partial(nginx, "/limited/dictionary"), Bucket(200, 21).best(LOOKUPS, 0.02)
    return [
        Case("nginx, 200 a second, told nothing", limited, best),
        Case("nginx, 200 a second, told the rate", limited, best, ("--rate", "200/s")),
        Case("nginx, 50 ms a call", partial(nginx, "/slow/dictionary"), 12_800 / 32 * 0.05, (), 12_800),
        own("fixed window, 150 a second, told nothing", Server(Fixed(150, 1))),
        own("fixed window, 400 in 2 seconds, no Retry-After", Server(Fixed(400, 2), hint="none")),
        own("fixed window, 200 a second, with headers", Server(Fixed(200, 1), headers="ietf")),
        own("fixed window, 150 a second, told the rate", Server(Fixed(150, 1)), "--rate", "150/s"),
        own("sliding window, 200 a second, told the rate", Server(Sliding(200, 1)), "--rate", "200/s"),
        own("6 calls at a time, told nothing", Server(Crowd(6), latency=0.04, hint="second")),
        own("6 calls at a time, told so", Server(Crowd(6), latency=0.04), "--concurrency", "6"),
        own("1 second a call", Server(latency=1), lookups=640),
    ]


def measure(case: Case) -> Result:
    with tempfile.TemporaryDirectory() as name, case.server() as url:
        folder = Path(name)
        (folder / "words.csv").write_text("word\n" + "".join(f"w{at}\n" for at in range(case.lookups)))
        command = [
            COMMAND,
            "lookup",
            "words.csv",
            url + "/${word}",
            "-o",
            "out.csv",
            "--report",
            "report.json",
        ]
        begun, used = time.perf_counter(), os.times()
        subprocess.run(
            [*command, "--quiet", *case.flags],
            cwd=folder,
            env=os.environ | {"ROWCALL_HOME": name},
            check=True,
        )
        seconds, cpu = time.perf_counter() - begun, sum(os.times()[2:4]) - sum(used[2:4])
        [step] = json.loads((folder / "report.json").read_text())["steps"]
    return Result(case.label, seconds, case.best, step["calls"], step["status_counts"].get("429", 0), cpu)


def rows() -> list[tuple[str, float, float, int, int]]:
    """The label, the seconds, the best possible seconds, the calls, and how many of them were refused."""
    return [measure(case)[:5] for case in cases()]


if __name__ == "__main__":
    for case in cases():
        if any(word in case.label for word in sys.argv[1:] or [""]):
            label, seconds, best, calls, refused, cpu = measure(case)
            print(
                f"{label:48} {seconds:5.1f} s, {seconds / best:.3f} of the best, "
                f"{refused} of {calls} calls refused, {cpu / seconds:.0%} of a core",
                flush=True,
            )
