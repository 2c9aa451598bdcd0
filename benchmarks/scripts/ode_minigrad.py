import minigrad as mg
from benchmarks.scripts import problems
from minigrad import nn, optim

start, observed, updates = problems.spirals()
field = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2))
field.load_state_dict(problems.weights(problems.FIELD_SHAPES))
optimizer = optim.Adam(field.parameters(), lr=0.01)


def runge_kutta(y, _, dt=problems.ODE_STEP):
    k1 = field(y)
    k2 = field(y + dt / 2 * k1)
    k3 = field(y + dt / 2 * k2)
    k4 = field(y + dt * k3)
    y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y, y


@mg.jit
def step(start, observed):
    optimizer.zero_grad()
    _, path = mg.scan(runge_kutta, start, length=len(observed))
    loss = ((path - observed) ** 2).mean()
    loss.backward()
    optimizer.step()
    return loss


start, observed = mg.Tensor(start), mg.Tensor(observed)
print(*[step(start, observed).item() for _ in range(updates)])
