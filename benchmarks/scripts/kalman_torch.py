import torch
from torch import optim

from benchmarks.scripts import problems

*arrays, updates = problems.tracking()
observed, transition, sensor = map(torch.from_numpy, arrays)
log_variances = torch.zeros(6, requires_grad=True)  # 4 of the process, 2 of the sensor
optimizer = optim.Adam([log_variances], lr=0.1, fused=True)


def negative_log_likelihood(observed):
    variances = torch.exp(log_variances)
    process_noise, sensor_noise = torch.diag(variances[:4]), torch.diag(variances[4:])
    mean, covariance, surprises = torch.zeros(4), torch.eye(4), []
    for y in observed:
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + process_noise
        error = y - sensor @ mean
        spread = sensor @ covariance @ sensor.T + sensor_noise
        gain = torch.linalg.solve(spread, sensor @ covariance).T
        surprise = error @ torch.linalg.solve(spread, error) + torch.linalg.slogdet(spread)[1]
        mean, covariance = mean + gain @ error, covariance - gain @ spread @ gain.T
        surprises.append(surprise / 2)
    return torch.stack(surprises).mean()


def step(observed):
    optimizer.zero_grad()
    loss = negative_log_likelihood(observed)
    loss.backward()
    optimizer.step()
    return loss


print(*[step(observed).item() for _ in range(updates)])
