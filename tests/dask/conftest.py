"""A cluster of three worker processes on loopback. Dask loads only if a test asks for it."""

import pytest


@pytest.fixture(scope="module")
def cluster():
    import dask
    from distributed import LocalCluster

    from tests.dask.test_dask import CLUSTER

    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(host="127.0.0.1", **CLUSTER) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as client:
        client.wait_for_workers(3)
        yield client
