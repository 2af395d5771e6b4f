"""Timing whole processes, and the environment of the peers."""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared" / "bench"
ROWCALL = str(Path(sysconfig.get_path("scripts")) / "rowcall")
PEER_PACKAGES = ["dlt[parquet]", "polars-api", "aiohttp", "uvloop", "orjson", "requests"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: list[object], folder: Path, status: int = 0) -> Cost:
    """Wall time and peak memory, from the start of the interpreter to its end."""
    environment = os.environ | {"ROWCALL_HOME": str(folder), "RUNTIME__DLTHUB_TELEMETRY": "false"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    # A child's peak starts at its parent's size, so a small process stands between.
    relay = "import os, sys; _, s, u = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)\n"
    relay += "print(os.waitstatus_to_exitcode(s), u.ru_maxrss)"
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        said = subprocess.check_output(
            [sys.executable, "-S", "-c", relay, *map(str, command)],
            cwd=folder,
            env=environment,
            stderr=errors,
        )
        seconds = time.perf_counter() - start
        code, peak = map(int, said.split()[-2:])
        if code != status:
            errors.seek(0)
            raise SystemExit(f"{command} ended with {code}:\n{errors.read().decode()}")
    return Cost(seconds, peak / (1e6 if sys.platform == "darwin" else 1e3))


def peer_python() -> str:
    """The peers live in an environment of their own, which `PEER_PYTHON` can name."""
    if named := os.environ.get("PEER_PYTHON"):
        return named
    python, mark = ROOT / ".venv-peers" / "bin" / "python", ROOT / ".venv-peers" / "installed"
    if not mark.exists():
        venv.create(mark.parent, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEER_PACKAGES], check=True)
        mark.touch()
    return str(python)


def words(folder: Path, count: int) -> str:
    name = f"words{count}.csv"
    (folder / name).write_text("word\n" + "".join(f"word{number}\n" for number in range(count)))
    return name


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}", flush=True)


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )
