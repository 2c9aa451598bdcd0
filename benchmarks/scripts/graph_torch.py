import torch
from torch import nn, optim

from benchmarks.scripts import problems


class MessagePassing(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.message = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.update = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())

    def forward(self, nodes, senders, receivers):
        ends = nodes.index_select(0, senders), nodes.index_select(0, receivers)
        messages = self.message(torch.cat(ends, dim=1))
        received = torch.zeros_like(nodes).index_add_(0, receivers, messages)
        return nodes + self.update(torch.cat([nodes, received], dim=1))


class GraphNetwork(nn.Module):
    def __init__(self, kinds, width=32):
        super().__init__()
        self.embed = nn.Embedding(kinds, width)
        self.layers = nn.ModuleList(MessagePassing(width) for _ in range(3))
        self.predict = nn.Linear(width, 1)

    def forward(self, kinds, senders, receivers):
        nodes = self.embed(kinds)
        for layer in self.layers:
            nodes = layer(nodes, senders, receivers)
        return self.predict(nodes)


model = GraphNetwork(problems.ATOM_KINDS)
model.load_state_dict({k: torch.tensor(w) for k, w in problems.weights(model.state_dict()).items()})
optimizer = optim.Adam(model.parameters(), fused=True)


def step(kinds, senders, receivers, target):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(kinds, senders, receivers), target)
    loss.backward()
    optimizer.step()
    return loss


print(*[step(*map(torch.from_numpy, graph)).item() for graph in problems.graphs()])
