"""A sweep of settings on Dask: each worker trains whole models, one setting at a time.

    python examples/dask_sweep.py                      # starts two workers on this machine
    python examples/dask_sweep.py --address tcp://...  # uses a cluster that has minigrad installed

A trial depends on its setting alone. So its result does not depend on where it ran, and Dask can
run it again if a worker is lost. minigrad's random generator belongs to the process, so give each
worker one thread, as in `dask worker --nworkers 8 --nthreads 1`. Needs `dask[distributed]`.
"""

import argparse
from itertools import product

from dask.distributed import Client

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

SETTINGS = list(product([1e-3, 1e-2, 1e-1], [16, 64]))  # learning rate, width


def trial(setting, epochs):
    """The loss on images that training did not use. The test set is left for the final model."""
    lr, width = setting
    (images, labels), _ = mg.data.load_digits()
    mg.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
    optimizer = optim.Adam(model.parameters(), lr)
    for _ in range(epochs):
        for rows in mg.permutation(1200).numpy().reshape(-1, 50):
            optimizer.zero_grad()
            F.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    return F.cross_entropy(model(images[1200:]), labels[1200:]).item()


def connect(address=None, workers=2):
    if address is not None:
        return Client(address)
    return Client(host="127.0.0.1", n_workers=workers, threads_per_worker=1, dashboard_address=None)


def sweep(client, epochs):
    """A future for each setting."""
    if any(threads > 1 for threads in client.nthreads().values()):
        raise ValueError("Trials would share a random generator. Start workers with --nthreads 1.")
    return client.map(trial, SETTINGS, epochs=epochs)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="of a Dask scheduler; by default one is started here")
    parser.add_argument("--workers", type=int, default=2, help="how many to start here")
    parser.add_argument("--quick", action="store_true", help="fewer epochs")
    args = parser.parse_args(argv)
    with connect(args.address, args.workers) as client:
        losses = client.gather(sweep(client, 3 if args.quick else 30))
    for loss, (lr, width) in sorted(zip(losses, SETTINGS)):
        print(f"lr {lr:<6} width {width:3}  validation loss {loss:.6f}")


if __name__ == "__main__":
    main()
