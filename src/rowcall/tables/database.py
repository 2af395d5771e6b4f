"""Reaching a database by its SQLAlchemy URL, and reading a query."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, NoSuchModuleError, SQLAlchemyError

from rowcall.errors import MissingExtra, RowcallError, UsageError
from rowcall.flow.tables import Source
from rowcall.tables.header import name_columns
from rowcall.tables.objects import loose_column
from rowcall.tables.places import cause_of
from rowcall.tables.table import FRAME_BYTES, head
from rowcall.tables.union import settled
from rowcall.values.json import loads


class Database:
    def __init__(self, address: str, folder: Path) -> None:
        try:
            url = sa.make_url(address)
        except (ArgumentError, ValueError):
            raise UsageError(
                "`database` must be a URL, such as sqlite:///shop.db or postgresql://user@host/shop"
            ) from None
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        self.kind = url.get_backend_name()
        self.name = sa.URL.create(self.kind, None, None, url.host, url.port, url.database).render_as_string()
        """For messages. It holds no password."""
        self.identity = self.name
        self.file: Path | None = None
        if self.kind == "sqlite":
            if url.database in (None, "", ":memory:"):
                raise UsageError("`database` must name a file, with three slashes: sqlite:///shop.db")
            self.name = url.database or ""
            self.file = (folder / os.path.expanduser(self.name)).resolve()  # noqa: PTH111
            self.identity = os.path.normcase(self.file)
            url = url.set(database=str(self.file))
        elif self.kind == "postgresql" and url.get_driver_name() == "psycopg":
            url = url.update_query_dict({"connect_timeout": "30", "client_encoding": "utf8", **url.query})
        self.url = url
        try:
            exact = {"json_deserializer": loads} if self.kind == "postgresql" else {}
            self.engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, **exact)
        except NoSuchModuleError:
            raise UsageError(f"no driver is installed for {url.drivername}:// databases") from None
        except ImportError as error:
            if error.name == "psycopg":
                raise MissingExtra(self.name, "postgres") from None
            raise UsageError(f"{self.name} needs the package {error.name}: install it") from None
        except (ArgumentError, ValueError) as error:
            raise UsageError(f"cannot use {self.name}: {cause_of(error)}") from None

    @contextmanager
    def failing_as(self, error_type: type[RowcallError], doing: str) -> Iterator[None]:
        driver: Any = self.engine.dialect.loaded_dbapi
        try:
            yield
        except (SQLAlchemyError, driver.Error, OSError, ValueError, pl.exceptions.PolarsError) as error:
            original = getattr(error, "orig", None) or error
            causes = [cause_of(original)]
            if diagnosis := getattr(original, "diag", None):
                causes += [(diagnosis.message_detail or diagnosis.context or "").partition("\n")[0][:200]]
            raise error_type(f"{doing}: {'. '.join(filter(None, causes))}") from None


def read_query(source: Source, folder: Path, limit: int | None) -> Iterator[pl.DataFrame]:
    """The whole result is fetched before its first frame is given, so no transaction outlasts the read."""
    assert source.database and source.sql
    database = Database(source.database, folder)
    if database.file and not database.file.is_file():
        raise UsageError(f"cannot read {database.name}: no such file")
    return settled(head(_fetch(database, source.sql), limit))


def _fetch(database: Database, sql: str) -> Iterator[pl.DataFrame]:
    with database.failing_as(UsageError, f"cannot read {database.name}"), database.engine.connect() as link:
        if database.kind == "sqlite":
            link.exec_driver_sql("PRAGMA query_only = ON")
        elif database.kind in ("postgresql", "mysql", "mariadb"):
            link.exec_driver_sql("SET TRANSACTION READ ONLY")
        _keep_as_text(link)
        options = {"stream_results": True, "no_parameters": True}
        with link.exec_driver_sql(sql.strip().rstrip(";"), execution_options=options) as result:
            if not result.returns_rows:
                raise ValueError("`sql` must be a query that returns rows")
            titles = list(result.keys())
            names = name_columns(titles, [["x"] * len(titles)], "the query").values()
            yield pl.DataFrame(schema=dict.fromkeys(names, pl.Null))
            count = 100
            while rows := result.fetchmany(count):
                frame = pl.DataFrame(
                    dict(zip(names, map(loose_column, zip(*rows, strict=True)), strict=True))
                )
                yield frame
                cell_bytes = int(frame.estimated_size()) // len(rows) + 64 * len(names)
                count = min(count * 10, FRAME_BYTES // cell_bytes + 1)


def _keep_as_text(link: sa.Connection) -> None:
    """Python has no months, so psycopg would turn an interval of one into 30 days."""
    if link.dialect.driver == "psycopg":
        from psycopg.types.string import TextLoader

        driver: Any = link.connection.driver_connection
        for name in ("interval", "timetz", "uuid"):
            driver.adapters.register_loader(name, TextLoader)
