#!/usr/bin/env python3
"""Sets up `.venv` with rowcall and its development tools, then runs one task in it.

python dev.py demo      the main job, against a small local API
python dev.py test      the tests; further arguments go to pytest
python dev.py lint      ruff, mypy and the import rules
python dev.py bench     rowcall beside its peers; --help lists the choices
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")

TASKS = {
    "demo": [["rowcall", "demo"]],
    "test": [["pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
    "bench": [["python", "-m", "benchmarks.run"]],
}


def install(extras):
    """Only if that has not been done for this pyproject.toml."""
    mark = (
        VENV / f"installed-{hashlib.sha256((ROOT / 'pyproject.toml').read_bytes()).hexdigest()[:12]}{extras}"
    )
    if not mark.exists():
        print("Installing into .venv ...", file=sys.stderr)
        if not BIN.exists():
            venv.create(VENV, with_pip=True)
        pip = [BIN / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--editable", f".{extras}"], cwd=ROOT, check=True)
        mark.touch()


def main(task=None, *arguments):
    if task not in TASKS:
        return __doc__
    if sys.version_info < (3, 11):  # noqa: UP036
        return "rowcall needs Python 3.11 or newer."
    install("" if task == "demo" else "[dev]")
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for program, *fixed in TASKS[task]:
        if status := subprocess.run(
            [BIN / program, *fixed, *arguments], cwd=ROOT, env=environment
        ).returncode:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
