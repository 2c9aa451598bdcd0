"""A physics-informed network (Raissi et al., 2019) solves the damped oscillator.

    python examples/pinn.py

    u'' + 2 DAMPING u' + FREQUENCY**2 u = 0,    u(0) = 1,  u'(0) = 0

The network never sees the solution. Its loss is how far its own derivatives are from satisfying the
equation, so each training step differentiates a second derivative once more.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import nn, optim

DAMPING, FREQUENCY, END = 0.5, 3.0, 3.0


def exact(t):
    turning = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(turning * t) + DAMPING / turning * np.sin(turning * t))


class Solution(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        layers = nn.Linear(1, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
        self.net = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, t):
        # Whatever the network says, this meets both initial conditions.
        return 1 + mg.tanh(t) ** 2 * self.net(2 * t - END)


def derivative(fn):
    """Each output depends on its own time alone, so the gradient of the sum holds every slope."""
    return mg.grad(lambda t: fn(t).sum())


def residual(u, t):
    velocity = derivative(u)
    return derivative(velocity)(t) + 2 * DAMPING * velocity(t) + FREQUENCY**2 * u(t)


def solve(steps):
    """Train, and return the largest error at times that training did not use."""
    mg.manual_seed(0)
    u, t = Solution(), mg.linspace(0, END, 48, dtype="float32")[:, None]
    optimizer = optim.Adam(u.parameters(), lr=1e-2)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    @mg.jit
    def improve():
        loss = (residual(u, t) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    for step in range(steps):
        loss = improve()
        schedule.step()
        if step % (steps // 5) == 0:
            print(f"step {step:4}  mean squared residual {loss:.2e}")

    times = np.linspace(0, END, 301)
    with mg.no_grad():
        found = u(mg.Tensor(times[:, None], dtype="float32")).numpy().ravel()
    print("\n   t   network     exact")
    for time, value in zip(times[::50], found[::50]):
        print(f"{time:4.1f}  {value:8.4f}  {exact(time):8.4f}")
    return np.abs(found - exact(times)).max()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer steps, for a rougher answer")
    error = solve(600 if parser.parse_args(argv).quick else 2000)
    print(f"Largest error: {error:.1e}")


if __name__ == "__main__":
    main()
