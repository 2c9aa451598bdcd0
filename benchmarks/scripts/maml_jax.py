import jax
from jax.example_libraries import optimizers

from benchmarks.scripts import problems

initialise, update, weights_of = optimizers.adam(1e-3)


def error(weights, x, y):
    x = jax.nn.relu(x @ weights["0.weight"].T + weights["0.bias"])
    x = jax.nn.relu(x @ weights["2.weight"].T + weights["2.bias"])
    return ((x @ weights["4.weight"].T + weights["4.bias"] - y) ** 2).mean()


def error_after_adapting(weights, x, y, test_x, test_y):
    grads = jax.grad(error)(weights, x, y)
    return error({name: weights[name] - 0.01 * grads[name] for name in weights}, test_x, test_y)


def loss_fn(weights, tasks):
    return jax.vmap(error_after_adapting, (None, 0, 0, 0, 0))(weights, *tasks).mean()


@jax.jit
def step(count, state, tasks):
    loss, grads = jax.value_and_grad(loss_fn)(weights_of(state), tasks)
    return update(count, grads, state), loss


state, losses = jax.jit(initialise)(problems.weights(problems.REGRESSOR_SHAPES)), []
for count, tasks in enumerate(problems.sine_tasks()):
    state, loss = step(count, state, tasks)
    losses.append(loss)
print(*map(float, losses))
