import torch
from torch import nn, optim

from benchmarks.scripts import problems

start, observed, updates = problems.spirals()
field = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2))
weights = problems.weights(problems.FIELD_SHAPES)
field.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
optimizer = optim.Adam(field.parameters(), lr=0.01, fused=True)


def runge_kutta(y, dt=problems.ODE_STEP):
    k1 = field(y)
    k2 = field(y + dt / 2 * k1)
    k3 = field(y + dt / 2 * k2)
    k4 = field(y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def step(start, observed):
    optimizer.zero_grad()
    y, path = start, []
    for _ in range(len(observed)):
        y = runge_kutta(y)
        path.append(y)
    loss = ((torch.stack(path) - observed) ** 2).mean()
    loss.backward()
    optimizer.step()
    return loss


start, observed = torch.from_numpy(start), torch.from_numpy(observed)
print(*[step(start, observed).item() for _ in range(updates)])
