"""Every benchmark, as Markdown tables. Needs nginx with the echo module, and a machine that does nothing else."""

import argparse
import importlib

from benchmarks import jobs, peers
from benchmarks.harness import heading, row

PAIRS = {
    "formats": ("Reply formats", "format", "rowcall s", "script s"),
    "tables": ("Sources and targets", "job", "rowcall s", "library s"),
    "auth": ("Logins", "job", "s", "plain s"),
    "processes": ("Processes", "job", "2 processes s", "1 process s"),
    "limits": ("Rate limits", "server", "s", "least s", "calls", "refused"),
}
"""Modules whose `rows()` give a label, rowcall's seconds, and the seconds to hold them against."""


def main() -> None:
    sections = ["peers", "jobs", *PAIRS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(sections)}. Default: all"
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor for the sizes of `peers` and `jobs`")
    parser.add_argument(
        "--no-large", action="store_true", help="leave out the jobs at ten times the usual size"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section is called {unknown.pop()}")
    for section in options.sections or sections:
        if section == "peers":
            peers.main(options.scale)
        elif section == "jobs":
            jobs.main(options.scale, not options.no_large)
        else:
            heading(*PAIRS[section], "ratio")
            for figures in importlib.import_module(f"benchmarks.{section}").rows():
                row(*figures, figures[1] / figures[2])


if __name__ == "__main__":
    main()
