import torch
from torch import func, nn, optim

from benchmarks.scripts import problems

model = nn.Sequential(nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1))
start = problems.weights(problems.REGRESSOR_SHAPES)
model.load_state_dict({name: torch.tensor(weight) for name, weight in start.items()})
optimizer = optim.Adam(model.parameters(), fused=True)


def error(weights, x, y):
    return ((func.functional_call(model, weights, x) - y) ** 2).mean()


def error_after_adapting(x, y, test_x, test_y):
    weights = dict(model.named_parameters())
    grads = func.grad(error)(weights, x, y)
    return error({name: weights[name] - 0.01 * grads[name] for name in weights}, test_x, test_y)


def step(*tasks):
    optimizer.zero_grad()
    loss = func.vmap(error_after_adapting)(*tasks).mean()
    loss.backward()
    optimizer.step()
    return loss


print(*[step(*map(torch.from_numpy, tasks)).item() for tasks in problems.sine_tasks()])
