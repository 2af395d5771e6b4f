"""Refusing a flow that names a file outside the working folder, before the engine opens any."""

import re
from collections.abc import Iterator, Mapping
from datetime import date
from itertools import product
from pathlib import Path
from typing import Any

from rowcall.auth.store import get_secret
from rowcall.engine.places import Places
from rowcall.errors import SettingError, UsageError
from rowcall.flow.base import Model
from rowcall.flow.connection import Tls
from rowcall.flow.load import Job, Keys, home
from rowcall.flow.model import Generated
from rowcall.flow.steps import Call
from rowcall.flow.tables import Output, Source
from rowcall.request.placeholders import Constants, Scope
from rowcall.request.secrets import Secrets
from rowcall.tables.places import ADDRESS, LocalFile
from rowcall.ui.folder import inside
from rowcall.values.json import text

_NAMES_A_FILE = re.compile(r"(file|path|dir|credentials|service_account|cert|key|crl|ca)\Z", re.IGNORECASE)
"""Of the options of a database driver or an object store."""


def fenced(job: Job) -> Job:
    fence = _Fence(job)
    flow = job.flow
    sources: dict[Keys, Any] = {("input",): flow.input}
    if isinstance(flow.input, Generated):
        sources = {("input", "values", name): each for name, each in flow.input.values.items()}
    sources |= {("output", at): each for at, each in enumerate(flow.output)}
    for keys, spec in sources.items():
        if isinstance(spec, Source | Output):
            with job.origin.at(*keys):
                fence.table(spec)
    for at, step in enumerate(flow.steps):
        if isinstance(step, Call):
            with job.origin.at("steps", at):
                fence.settings(fence.places.connection(step.connection))
                fence.settings(step)
    return job


def fenced_connection(job: Job, name: str) -> Job:
    fence = _Fence(job)
    with job.origin.at("connections", name):
        fence.settings(fence.places.connection(name))
    return job


class _Fence:
    def __init__(self, job: Job) -> None:
        self._folder = job.folder
        self._constants = Constants(job.params, get_secret, Secrets())
        self._constants.columns = dict.fromkeys(("start", "end"), date.today())
        self._undated = Constants(job.params, get_secret, self._constants.secrets)
        self.places = Places(job, self._constants)

    def _file(self, name: str, base: Path | None = None) -> None:
        try:
            inside(name, base or self._folder)
        except UsageError as error:
            raise SettingError(self._constants.secrets.mask(str(error))) from None

    def table(self, written: Source | Output) -> None:
        spec = self.places.located(written)  # type: ignore[type-var]
        self.settings(self.places.connection(spec.connection))
        self._options(spec.storage.options if spec.storage else {})
        if spec.database:
            self._database(spec.database)
        elif spec.path == "-" and isinstance(spec, Source):
            raise SettingError("this page has no standard input. Name a file")
        elif spec.path and not ADDRESS.match(spec.path):
            self._file(spec.path)
            self._file(str(Path(spec.path).parent))  # Rejected rows go beside the name, even that of a link.
            if isinstance(spec, Source):
                for match in LocalFile(self._folder / spec.path, spec.path, self._folder).matches():
                    self._file(match.name)

    def _database(self, address: str) -> None:
        from rowcall.tables.database import Database

        database = Database(address, self._folder)
        self._options(database.url.query)
        if database.file:
            self._file(database.name)
        elif database.kind == "duckdb" or not (database.url.host or database.kind == "postgresql"):
            raise SettingError(
                f"a {database.kind} database can open any file, so this page does not use it. Use `rowcall run`"
            )

    def _options(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            for each in (
                (value if isinstance(value, tuple) else [value]) if _NAMES_A_FILE.search(name) else ()
            ):
                if Path(each).expanduser().exists():
                    self._file(each, Path.cwd())

    def settings(self, model: Model) -> None:
        # `${start}` is the run's first day, or else a column like any other.
        for template, constants in product(_templates(model), (self._constants, self._undated)):
            name = ""
            for piece in Scope(constants).bind(template):
                if not isinstance(piece, str) and not piece.fixed:
                    if name and not ADDRESS.match(name):
                        self._steered(Path(f"{name}x").parent)
                    break
                name += piece if isinstance(piece, str) else text(piece.get(()))
            else:
                if not ADDRESS.match(name):
                    self._file(name)

    def _steered(self, base: Path) -> None:
        """Cells choose among the files in this folder. The engine keeps them from leaving it."""
        self._file(str(base))
        if (own := home().resolve()).is_relative_to(inside(base, self._folder)):
            self._file(str(own))


def _templates(value: Any) -> Iterator[str]:
    """The settings that name a file."""
    if isinstance(value, Model):
        for name, each in value:
            if isinstance(each, str) and (name in ("save_to", "file") or isinstance(value, Tls)):
                yield each
            elif name != "json_":
                yield from _templates(each)
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _templates(each)
