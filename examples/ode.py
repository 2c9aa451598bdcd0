"""Fit the four rates of a predator-prey model (Lotka and Volterra) to noisy counts.

    python examples/ode.py

    prey' = prey (birth - predation * predators),    predators' = predators (growth * prey - death)

The solver is a loop of Runge-Kutta steps, and the gradient flows back through all of them. Written
with `mg.scan`, the loop's body is compiled once, however many steps there are.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import optim

RATES = {"birth": 1.1, "predation": 0.4, "growth": 0.1, "death": 0.4}
START, END, NOISE = (10.0, 2.0), 15.0, 0.1


def slope(populations, rates):
    (prey, predators), (birth, predation, growth, death) = populations, rates
    return populations * mg.stack([birth - predation * predators, growth * prey - death])


def solve(rates, start, steps):
    """The populations after each of `steps` equal steps in time, of shape (steps, 2)."""
    dt = END / steps

    def runge_kutta(y, _):
        k1 = slope(y, rates)
        k2 = slope(y + dt / 2 * k1, rates)
        k3 = slope(y + dt / 2 * k2, rates)
        k4 = slope(y + dt * k3, rates)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y  # the next step's carry, and this step's output

    return mg.scan(runge_kutta, start, length=steps)[1]


def fit_rates(counts, updates):
    """The rates whose solution is nearest to the counts. The true start is unknown too."""
    # Their logarithms are learnt, so that they stay positive.
    log_rates = mg.Tensor(np.log([0.7, 0.2, 0.05, 0.5]), requires_grad=True)
    log_start = mg.Tensor(np.log(counts.numpy()[0]), requires_grad=True)
    optimizer = optim.Adam([log_rates, log_start], lr=0.05)

    @mg.jit
    def improve(counts):
        path = solve(mg.exp(log_rates), mg.exp(log_start), len(counts))
        loss = (mg.log(path / counts) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    for update in range(updates):
        loss = improve(counts)
        if update % (updates // 5) == 0:
            print(f"update {update:3}  mean squared error of the logarithms {loss:.4f}")
    return np.exp(log_rates.numpy())


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="100 steps in time, not 1,000")
    steps = 100 if parser.parse_args(argv).quick else 1000

    mg.manual_seed(0)
    true = np.array([*RATES.values()])
    counts = solve(mg.Tensor(true), mg.Tensor(START), steps) * mg.exp(NOISE * mg.randn((steps, 2)))
    found = fit_rates(counts, updates=400)
    print("\nrate        found    true")
    for name, value in zip(RATES, found):
        print(f"{name:9}  {value:6.3f}  {RATES[name]:6.3f}")
    print(f"Largest relative error: {np.abs(found / true - 1).max():.3f}")


if __name__ == "__main__":
    main()
