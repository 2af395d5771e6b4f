"""What tests of every kind share."""

import csv
import os
import socket
import subprocess
import sysconfig
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
COMMAND = str(Path(sysconfig.get_path("scripts")) / "rowcall")


def shared_data(name):
    path = SHARED / "data" / name
    if not path.exists():
        pytest.skip(f"the public test data {name} is not in ../shared/data")
    return path


def missing_server(what):
    """In CI a missing server is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def rowcall_command(*args, code=0, stdin=None):
    """Run the installed command and check its exit status."""
    done = subprocess.run(
        [COMMAND, *map(str, args)], input=stdin or "", capture_output=True, encoding="utf-8", timeout=200
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stderr
    return done


def start_command(*args):
    return subprocess.Popen(
        [COMMAND, *map(str, args)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def write(name, text):
    Path(name).write_text(text, encoding="utf-8", newline="")
    return name


def read_csv(name):
    with Path(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
