"""A Dask cluster of two worker processes shuffles a dataframe over UCP."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

ROWS = 400_000
PARTITIONS = 8


@pytest.fixture(scope="module")
def client():
    options = {"protocol": "ucx", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        with Client(cluster) as client:
            yield client
        # By default each worker has four seconds to exit, which a busy machine may not grant.
        for nanny in cluster.workers.values():
            cluster.sync(nanny.close, timeout=120)


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(1)
    keys = generator.integers(0, 1000, ROWS)
    return pd.DataFrame({"row": np.arange(ROWS), "key": keys, "value": generator.random(ROWS)})


def spread(client, table):
    """Puts half of the partitions on each worker, so that any shuffle must cross between them."""
    workers = list(client.nthreads())
    assert [address.split(":")[0] for address in workers] == ["ucx", "ucx"]
    # Keys made from the content would be the last test's too, whose release could come after this.
    parts = [
        client.scatter(table[i::PARTITIONS], workers=[workers[i % 2]], hash=False)
        for i in range(PARTITIONS)
    ]
    return dd.from_delayed(parts, meta=table[:0])


@pytest.mark.parametrize("method", ["p2p", "tasks"])
def test_shuffle(client, table, method):
    shuffled = spread(client, table).shuffle("key", shuffle_method=method)
    parts = client.gather(client.compute(shuffled.to_delayed()))

    assert len(parts) == PARTITIONS
    assert sum(part.key.nunique() for part in parts) == table.key.nunique()
    result = pd.concat(parts).sort_values("row", ignore_index=True)
    pd.testing.assert_frame_equal(result, table, check_exact=True)
