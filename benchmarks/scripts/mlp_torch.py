import numpy as np
import torch
from torch import nn, optim

from benchmarks.scripts import problems

x, labels, epochs = problems.classification()
x, labels = torch.from_numpy(x), torch.from_numpy(labels)
model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 4))
model.load_state_dict({k: torch.tensor(w) for k, w in problems.weights(model.state_dict()).items()})
optimizer = optim.Adam(model.parameters(), fused=True)

rng, losses = np.random.default_rng(0), []  # It shuffles as minigrad does, for equal losses.
for _ in range(epochs):
    order, total = torch.from_numpy(rng.permutation(len(x))), 0.0
    for inputs, target in zip(x[order].split(64), labels[order].split(64)):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), target)
        loss.backward()
        optimizer.step()
        total += loss.item() * len(inputs)
    losses.append(total / len(x))
print(*losses)
