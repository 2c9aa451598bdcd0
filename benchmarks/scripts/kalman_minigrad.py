import minigrad as mg
from benchmarks.scripts import problems
from minigrad import optim

*arrays, updates = problems.tracking()
observed, transition, sensor = map(mg.Tensor, arrays)
log_variances = mg.zeros(6, "float32", requires_grad=True)  # 4 of the process, 2 of the sensor
optimizer = optim.Adam([log_variances], lr=0.1)


def negative_log_likelihood(observed):
    variances = mg.exp(log_variances)
    process_noise, sensor_noise = mg.diag(variances[:4]), mg.diag(variances[4:])

    def assimilate(belief, y):
        mean, covariance = belief
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + process_noise
        error = y - sensor @ mean
        spread = sensor @ covariance @ sensor.T + sensor_noise
        gain = mg.linalg.solve(spread, sensor @ covariance).T
        surprise = error @ mg.linalg.solve(spread, error) + mg.linalg.slogdet(spread)[1]
        return (mean + gain @ error, covariance - gain @ spread @ gain.T), surprise / 2

    prior = mg.zeros(4, "float32"), mg.eye(4, dtype="float32")
    return mg.scan(assimilate, prior, observed)[1].mean()


@mg.jit
def step(observed):
    optimizer.zero_grad()
    loss = negative_log_likelihood(observed)
    loss.backward()
    optimizer.step()
    return loss


print(*[step(observed).item() for _ in range(updates)])
