import minigrad as mg
from benchmarks.scripts import problems
from minigrad import nn, optim

x, labels, epochs = problems.classification()
model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 4))
model.load_state_dict(problems.weights(model.state_dict()))

mg.manual_seed(0)
history = mg.fit(model, (x, labels), nn.CrossEntropyLoss(), optim.Adam(model.parameters()), epochs)
print(*history.loss)
