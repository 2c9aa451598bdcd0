import jax
import jax.numpy as jnp
import numpy as np
from jax.example_libraries import optimizers

from benchmarks.scripts import problems

observed, transition, sensor, updates = problems.tracking()
initialise, update, weights_of = optimizers.adam(0.1)


def negative_log_likelihood(log_variances, observed):
    variances = jnp.exp(log_variances)  # 4 of the process, 2 of the sensor
    process_noise, sensor_noise = jnp.diag(variances[:4]), jnp.diag(variances[4:])

    def assimilate(belief, y):
        mean, covariance = belief
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + process_noise
        error = y - sensor @ mean
        spread = sensor @ covariance @ sensor.T + sensor_noise
        gain = jnp.linalg.solve(spread, sensor @ covariance).T
        surprise = error @ jnp.linalg.solve(spread, error) + jnp.linalg.slogdet(spread)[1]
        return (mean + gain @ error, covariance - gain @ spread @ gain.T), surprise / 2

    return jax.lax.scan(assimilate, (jnp.zeros(4), jnp.eye(4)), observed)[1].mean()


@jax.jit
def step(count, state, observed):
    loss, grads = jax.value_and_grad(negative_log_likelihood)(weights_of(state), observed)
    return update(count, grads, state), loss


state, losses = jax.jit(initialise)(np.zeros(6, np.float32)), []
for count in range(updates):
    state, loss = step(count, state, observed)
    losses.append(loss)
print(*map(float, losses))
