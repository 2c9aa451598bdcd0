import minigrad as mg
from benchmarks.scripts import problems
from minigrad import nn, optim

model = nn.Sequential(nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1))
model.load_state_dict(problems.weights(problems.REGRESSOR_SHAPES))
optimizer = optim.Adam(model.parameters())


def error(weights, x, y):
    return ((mg.functional_call(model, weights, x) - y) ** 2).mean()


def error_after_adapting(x, y, test_x, test_y):
    weights = dict(model.named_parameters())
    grads = mg.grad(error)(weights, x, y)
    return error({name: weights[name] - 0.01 * grads[name] for name in weights}, test_x, test_y)


@mg.jit
def step(*tasks):
    optimizer.zero_grad()
    loss = mg.vmap(error_after_adapting)(*tasks).mean()
    loss.backward()
    optimizer.step()
    return loss


print(*[step(*map(mg.Tensor, tasks)).item() for tasks in problems.sine_tasks()])
