import minigrad as mg
from benchmarks.scripts import problems
from minigrad import nn, optim


class MessagePassing(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.message = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.update = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())

    def forward(self, nodes, senders, receivers):
        messages = self.message(mg.concatenate([nodes[senders], nodes[receivers]], axis=1))
        received = mg.segment_sum(messages, receivers, len(nodes))
        return nodes + self.update(mg.concatenate([nodes, received], axis=1))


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
model.load_state_dict(problems.weights(model.state_dict()))
optimizer = optim.Adam(model.parameters())


@mg.jit
def step(kinds, senders, receivers, target):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(kinds, senders, receivers), target)
    loss.backward()
    optimizer.step()
    return loss


print(*[step(*map(mg.Tensor, graph)).item() for graph in problems.graphs()])
