"""Fit a Gaussian process to noisy samples, by maximising its marginal likelihood with SciPy.

    python examples/gaussian_process.py

The likelihood is written as it would be in NumPy (Rasmussen and Williams, 2006, algorithm 2.1).
`mg.value_and_grad` supplies its gradient, through the Cholesky factorisation, to `scipy.optimize`.
"""

import numpy as np
import scipy.optimize

import minigrad as mg

NOISE = 0.2


def truth(x):
    return np.sin(2 * x) + 0.3 * x


def covariance(x1, x2, amplitude, length):
    return amplitude**2 * mg.exp(-0.5 * ((x1[:, None] - x2) / length) ** 2)


def whiten(logs, x, y):
    """The Cholesky factor of the data's covariance, and `y` with that covariance taken out."""
    amplitude, length, noise = mg.exp(logs)  # as logarithms, they cannot go below 0
    factor = mg.linalg.cholesky(covariance(x, x, amplitude, length) + noise**2 * np.eye(len(x)))
    return factor, mg.linalg.solve_triangular(factor, y, lower=True)


def negative_log_likelihood(logs, x, y):
    factor, white = whiten(logs, x, y)
    return white @ white / 2 + mg.log(mg.diag(factor)).sum() + len(x) / 2 * np.log(2 * np.pi)


def fit(x, y):
    objective = mg.value_and_grad(negative_log_likelihood)
    bounds = [(-6, 6)] * 3  # with no noise at all, the covariance could not be factorised
    return scipy.optimize.minimize(objective, np.zeros(3), (x, y), jac=True, bounds=bounds)


def predict(logs, x, y, new):
    """The mean and standard deviation of the function at the points `new`."""
    (factor, white), (amplitude, length, _) = whiten(logs, x, y), np.exp(logs)
    shared = mg.linalg.solve_triangular(factor, covariance(x, new, amplitude, length), lower=True)
    return (white @ shared).numpy(), mg.sqrt(amplitude**2 - (shared**2).sum(0)).numpy()


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(-4, 4, 80)
    y = truth(x) + NOISE * rng.normal(size=x.shape)
    result = fit(x, y)
    amplitude, length, noise = np.exp(result.x)
    print(f"Log marginal likelihood {-result.fun:.2f}, after {result.nfev} evaluations")
    print(f"amplitude {amplitude:.2f}  length {length:.2f}  noise {noise:.2f} (truly {NOISE})")

    new = np.linspace(-6, 6, 9)  # the ends lie outside the data, and the error bars show it
    print("\n   x   truth   predicted")
    for point, mean, deviation in zip(new, *predict(result.x, x, y, new)):
        print(f"{point:4.1f}  {truth(point):6.2f}  {mean:6.2f} +- {2 * deviation:.2f}")


if __name__ == "__main__":
    main()
