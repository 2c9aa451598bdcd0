import jax
import jax.numpy as jnp
from jax.example_libraries import optimizers

from benchmarks.scripts import problems

start, observed, updates = problems.spirals()
initialise, update, weights_of = optimizers.adam(0.01)


def loss_fn(weights, start, observed):
    def field(y):
        hidden = jnp.tanh(y @ weights["0.weight"].T + weights["0.bias"])
        return hidden @ weights["2.weight"].T + weights["2.bias"]

    def runge_kutta(y, _, dt=problems.ODE_STEP):
        k1 = field(y)
        k2 = field(y + dt / 2 * k1)
        k3 = field(y + dt / 2 * k2)
        k4 = field(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    _, path = jax.lax.scan(runge_kutta, start, length=len(observed))
    return ((path - observed) ** 2).mean()


@jax.jit
def step(count, state, start, observed):
    loss, grads = jax.value_and_grad(loss_fn)(weights_of(state), start, observed)
    return update(count, grads, state), loss


state, losses = jax.jit(initialise)(problems.weights(problems.FIELD_SHAPES)), []
for count in range(updates):
    state, loss = step(count, state, start, observed)
    losses.append(loss)
print(*map(float, losses))
