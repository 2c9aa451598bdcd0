"""A graph attention network (Velickovic et al., 2018) finds the communities of a random graph.

    python examples/graph_network.py

A node's own features say little about its community, but most of its edges stay inside it. A tenth
of the nodes have labels. The same network with no edges shows what the features alone can tell.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn import functional as F

NODES, COMMUNITIES, FEATURES = 600, 3, 8


def make_graph(rng):
    """Features, labels, and edges as (senders, receivers). Each node also sends to itself."""
    labels = rng.integers(COMMUNITIES, size=NODES)
    features = np.eye(COMMUNITIES, FEATURES)[labels] + rng.normal(size=(NODES, FEATURES))
    linked = rng.random((NODES, NODES)) < np.where(labels[:, None] == labels, 0.025, 0.002)
    return (
        features.astype("float32"),
        labels,
        np.nonzero(linked | linked.T | np.eye(NODES, dtype=bool)),
    )


def segment_softmax(scores, ids, count):
    weights = mg.exp(scores - mg.segment_max(scores.detach(), ids, count)[ids])
    return weights / mg.segment_sum(weights, ids, count)[ids]


class GraphAttention(nn.Module):
    """Each node takes a weighted mean of the messages that it receives."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.message, self.score = nn.Linear(inputs, outputs), nn.Linear(2 * outputs, 1)

    def forward(self, x, senders, receivers):
        messages = self.message(x)
        pairs = mg.concatenate([messages[senders], messages[receivers]], 1)  # a row for each edge
        weights = segment_softmax(F.leaky_relu(self.score(pairs), 0.2), receivers, len(x))
        return mg.segment_sum(weights * messages[senders], receivers, len(x))


class GraphNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GraphAttention(FEATURES, 8), GraphAttention(8, COMMUNITIES)

    def forward(self, x, edges):
        return self.second(F.elu(self.first(x, *edges)), *edges)


def train(features, labels, edges, steps):
    """Returns the accuracy on the nodes whose labels it has not seen."""
    mg.manual_seed(0)
    model, known = GraphNetwork(), NODES // 10
    optimizer = optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(model(features, edges)[:known], labels[:known]).backward()
        optimizer.step()
    return (model(features, edges).argmax(1) == labels)[known:].mean().item()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer steps")
    steps = 40 if parser.parse_args(argv).quick else 150
    features, labels, edges = make_graph(np.random.default_rng(0))
    print(f"Accuracy with no edges: {train(features, labels, [np.arange(NODES)] * 2, steps):.3f}")
    print(f"Accuracy with the edges: {train(features, labels, edges, steps):.3f}")


if __name__ == "__main__":
    main()
