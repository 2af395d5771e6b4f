from contextlib import closing

import pytest

from tests.servers.dask import Cluster, only_loopback


@pytest.fixture(scope="module", autouse=True)
def _namespace():
    with only_loopback():
        yield


@pytest.fixture(scope="module")
def _cluster(_namespace):
    with closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    """With three workers."""
    _cluster.staff(3)
    return _cluster
