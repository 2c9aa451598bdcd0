"""The sweep on local workers, which talk over the loopback. `make cluster` runs this."""

import os

import pytest

pytest.importorskip("distributed")

from examples import dask_sweep

EPOCHS = 2


@pytest.fixture(scope="module")
def results_of_one():
    with dask_sweep.connect(workers=1) as client:
        return client.gather(dask_sweep.sweep(client, EPOCHS))


def test_two_workers_give_the_results_of_one_even_if_one_is_lost(results_of_one):
    assert len(set(results_of_one)) == len(dask_sweep.SETTINGS)
    with dask_sweep.connect(workers=2) as client:
        addresses = [client.scheduler.address, *client.nthreads()]
        assert all(address.startswith("tcp://127.0.0.1:") for address in addresses)
        futures = dask_sweep.sweep(client, EPOCHS)
        assert client.gather(futures) == results_of_one
        holders = {worker for workers in client.who_has(futures).values() for worker in workers}
        assert len(holders) == 2

        # A longer sweep is under way when a worker dies, with the results that it holds.
        lost, running = holders.pop(), dask_sweep.sweep(client, EPOCHS + 8)
        with pytest.raises(OSError):  # it never answers
            client.run(os._exit, 1, workers=[lost])
        assert client.gather(running) == [
            dask_sweep.trial(s, EPOCHS + 8) for s in dask_sweep.SETTINGS
        ]
        assert client.gather(futures) == results_of_one
        assert lost not in client.nthreads()


def test_a_given_cluster_is_used(capsys):
    with dask_sweep.connect(workers=1) as owner:
        dask_sweep.main(["--address", owner.scheduler.address, "--quick"])
        assert owner.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] == 6
    assert capsys.readouterr().out.count("validation loss") == 6
