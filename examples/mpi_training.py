"""Data-parallel training with MPI: ranks share out each batch, and average their gradients.

    mpiexec -n 2 python -m mpi4py examples/mpi_training.py

Every rank has the same seed, so all start from the same weights and shuffle alike. All then apply
the same mean gradient, and end with the weights that one process would have, to rounding.
`-m mpi4py` stops all ranks if one raises. Needs `mpi4py`, and an MPI such as pip's `mpich`.
"""

import argparse

import numpy as np
from mpi4py import MPI

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F
from minigrad.nn.utils import parameters_to_vector, vector_to_parameters

WORLD, BATCH = MPI.COMM_WORLD, 96


@mg.op
def sum_over_ranks(x):
    """As the forward of an op, this runs at every call of a jitted function."""
    total = np.empty(x.shape, x.dtype)
    WORLD.Allreduce(np.array(x, order="C"), total)
    return total


sum_over_ranks.shape(lambda x: x.shape)


def train(images, labels, epochs):
    mg.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 10))
    optimizer = optim.SGD(model.parameters(), lr=0.2, momentum=0.9)

    @mg.jit
    def step(x, y):
        optimizer.zero_grad()
        # Divided by the whole batch, so that shares of unequal size still add up to its mean.
        (F.cross_entropy(model(x), y, reduction="sum") / BATCH).backward()
        grads = [parameter.grad for parameter in model.parameters()]
        vector_to_parameters(sum_over_ranks(parameters_to_vector(grads)), grads)  # one message
        optimizer.step()

    for _ in range(epochs):
        order = mg.permutation(len(images)).numpy()
        for start in range(0, len(order) - BATCH + 1, BATCH):
            own = np.array_split(order[start : start + BATCH], WORLD.size)[WORLD.rank]
            step(images[own], labels[own])
    return model


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", metavar="FILE", help="where rank 0 writes the weights")
    parser.add_argument("--quick", action="store_true", help="fewer epochs")
    args = parser.parse_args(argv)
    (images, labels), (test_images, test_labels) = mg.data.load_digits()
    model = train(images, labels, 3 if args.quick else 30)
    if WORLD.rank == 0:
        accuracy = (model(test_images).argmax(1) == test_labels).mean().item()
        print(f"Ranks: {WORLD.size}. Test accuracy: {accuracy:.3f}")
        if args.save:
            mg.save(model.state_dict(), args.save)


if __name__ == "__main__":
    main()
