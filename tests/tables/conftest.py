import polars as pl
import pytest

from rowcall.flow.tables import Output, Source
from rowcall.tables.inputs import read_source
from rowcall.tables.outputs import open_target
from rowcall.tables.table import Table
from tests.servers.postgres import postgres, postgres_server  # noqa: F401
from tests.servers.s3 import bucket, no_cloud, s3_server  # noqa: F401


@pytest.fixture
def read(tmp_path):
    """Reads a source in `tmp_path`, after saving `data` under its path if that is given."""

    def read(path=None, data=None, limit=None, **settings):
        if data is not None:
            (tmp_path / path).write_bytes(data.encode() if isinstance(data, str) else data)
        return pl.concat(read_source(Source(path=path, **settings), tmp_path, limit=limit))

    return read


@pytest.fixture
def write(tmp_path):
    """Stages and publishes a table, a frame or a dict of columns."""

    def write(rows, path=None, **settings):
        table = rows if isinstance(rows, Table) else Table.of(pl.DataFrame(rows))
        staged = open_target(Output(path=path, **settings), tmp_path).stage(table)
        staged.publish()
        return staged

    return write
