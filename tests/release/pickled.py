"""Runs to pickle half way. Old pickles name this module's classes and functions, so keep them.

To pin a release, run this file as a script with that release on PYTHONPATH, and the path of a new
fixture as its argument. Never write a fixture anew: add another.
"""

import pickle
import sys
import zipfile
from dataclasses import dataclass
from functools import partial

import numpy as np

import minigrad as mg
from minigrad import data, nn, optim
from minigrad.nn import functional as F
from minigrad.optim import lr_scheduler

STEPS = 3  # before pickling, and again after
TOOLS = tuple(  # packages whose functions act on a model, and are no part of one
    f"minigrad.{name}"
    for name in ("checks", "compiler", "costs", "export", "kernels", "training", "viz")
)


class Zoo(nn.Module):
    """Every kind of layer, with tied weights, buffers, hooks and a log."""

    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, padding="same", padding_mode="reflect"), nn.BatchNorm2d(4)),
            *(nn.PReLU(4), nn.Dropout2d(0.2), nn.MaxPool2d(2), nn.ConvTranspose2d(4, 4, 2, 2)),
            *(nn.GroupNorm(2, 4), nn.SiLU(), nn.AvgPool2d(2), nn.Upsample(4, mode="bilinear")),
            *(nn.InstanceNorm2d(4, affine=True, track_running_stats=True), nn.PixelShuffle(2)),
            *(nn.AdaptiveMaxPool2d(5), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Hardswish()),
        )
        self.signals = nn.Sequential(
            *(nn.Flatten(2), nn.Conv1d(2, 2, 3, groups=2), nn.BatchNorm1d(2, momentum=None)),
            *(nn.ELU(0.5), nn.MaxPool1d(2), nn.ConvTranspose1d(2, 2, 2), nn.AvgPool1d(2)),
            *(nn.AdaptiveAvgPool1d(2), nn.Flatten(), nn.LeakyReLU(0.2, inplace=True)),
        )
        self.volumes = nn.Sequential(
            *(nn.Unflatten(3, (6, 1)), nn.Conv3d(1, 4, 1, data_format="NDHWC")),
            *(nn.BatchNorm3d(4, data_format="NDHWC"), nn.MaxPool3d(2, data_format="NDHWC")),
            *(nn.AvgPool3d((1, 3, 3), data_format="NDHWC"), nn.Flatten(), nn.Softplus(2.0)),
        )
        self.embedding = nn.Embedding(5, 4, padding_idx=0)
        self.recurrent = nn.ModuleDict(
            {
                "lstm": nn.LSTM(4, 3, 2, dropout=0.1, bidirectional=True, proj_size=2),
                "gru": nn.GRU(4, 4, batch_first=True),
                "rnn": nn.RNN(4, 4, nonlinearity="relu"),
            }
        )
        self.cells = nn.ModuleList([nn.RNNCell(4, 4), nn.GRUCell(4, 4), nn.LSTMCell(4, 4)])
        self.attention = nn.MultiheadAttention(4, 2, kdim=6, vdim=6, batch_first=True)
        self.transformer = nn.Transformer(4, 2, 1, 1, 8, activation="gelu", batch_first=True)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=True)
        self.gains = nn.ParameterList([mg.ones(4), mg.ones(4)])
        self.head = nn.Sequential(
            *(nn.LayerNorm(4), nn.GELU("tanh"), nn.Dropout(0.1), nn.RMSNorm(4), nn.Identity()),
            *(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 5)),
        )
        self.head[-1].weight = self.embedding.weight
        self.head[5].bias.requires_grad = False
        self.squashes = nn.ModuleList([nn.ReLU(), nn.ReLU6(), nn.Sigmoid(), nn.Hardsigmoid()])
        self.softmax, self.log_softmax, self.activation = nn.Softmax(1), nn.LogSoftmax(1), F.silu
        self.register_buffer("shift", mg.ones(4, "float32"), persistent=False)
        self.seen = []
        self.head.register_forward_pre_hook(halve, with_kwargs=True)
        self.handle = self.images.register_forward_hook(self.log, always_call=True)
        self.signals[2].eval()

    def log(self, module, args, output):
        self.seen.append(output.detach())

    def forward(self, images, tokens):
        x = self.embedding(tokens)
        for layer in self.recurrent.values():
            x = x + layer(x)[0]
        x = x + self.attention(x, images[:, 0], images[:, 1])[0]
        x = self.block(self.transformer(x, x, tgt_is_causal=True)).mean(1)
        x = x + self.cells[0](x) + self.cells[1](x) + self.cells[2](x)[0]
        x = x * self.gains[0] + self.images(images) * self.gains[1] + self.signals(images)
        x = x + self.volumes(images) + sum(squash(x) for squash in self.squashes)
        return self.head(self.activation(x + self.shift) + self.softmax(x) + self.log_softmax(x))


def halve(module, args, kwargs):
    return (args[0] / 2,), kwargs


class AllLosses(nn.Module):
    def __init__(self):
        super().__init__()
        weight = np.linspace(0.5, 1.5, 5, dtype="float32")
        self.classes = nn.ModuleList(
            [nn.CrossEntropyLoss(weight, label_smoothing=0.1), nn.NLLLoss(ignore_index=1)]
        )
        self.pairs = nn.ModuleList(
            [
                *(nn.MSELoss(), nn.L1Loss(), nn.HuberLoss(delta=0.5), nn.SmoothL1Loss(beta=0.5)),
                *(nn.BCELoss(weight), nn.BCEWithLogitsLoss(pos_weight=weight)),
                nn.KLDivLoss(reduction="batchmean"),
            ]
        )

    def forward(self, output, target):
        total = sum(loss(output, target) for loss in self.classes)
        return total + sum(loss(mg.sigmoid(output), F.one_hot(target, 5)) for loss in self.pairs)


@dataclass
class Run:
    model: nn.Module
    loss_fn: nn.Module
    optimizer: optim.Optimizer
    loader: data.DataLoader
    scheduler: object = None

    def loss(self, *batch):
        self.optimizer.zero_grad()
        loss = self.loss_fn(self.model(*batch[:-1]), batch[-1])
        loss.backward()
        return loss.detach()

    def step(self, *batch):
        if isinstance(self.optimizer, optim.LBFGS):
            return self.optimizer.step(partial(self.loss, *batch))
        loss = self.loss(*batch)
        self.optimizer.step()
        return loss

    def train(self, step):
        """The figures of a few steps, and the weights after them."""
        mg.manual_seed(1)
        losses, rates = [], []
        for _ in range(STEPS):
            losses.append(step(*next(iter(self.loader))).item())
            if self.scheduler is not None:
                is_plateau = isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau)
                self.scheduler.step(*[1.0] * is_plateau)
            rates.append([group["lr"] for group in self.optimizer.param_groups])
        return {"losses": losses, "rates": rates, **self.model.state_dict()}

    def gradients(self):
        held = self.model.named_parameters()
        return {name: None if p.grad is None else p.grad.numpy() for name, p in held}


def zoo_run():
    model, images = Zoo(), mg.randn((8, 2, 6, 6), "float32").numpy()
    examples = data.TensorDataset(images, np.arange(24).reshape(8, 3) % 5, np.arange(8) % 5)
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return Run(model, AllLosses(), optimizer, data.DataLoader(data.Subset(examples, range(6)), 6))


def small_run(optimizer, scheduler=None):
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.02}]
    made = optimizer(model.parameters() if optimizer.func is optim.LBFGS else groups)
    columns = tuple(mg.randn((8, n), "float32").numpy() for n in (3, 2))
    loader = data.DataLoader(columns, 6, shuffle=True)
    return Run(model, nn.MSELoss(), made, loader, scheduler and scheduler(made))


def inverse(epoch):
    return 1 / (1 + epoch)


def warm_up_and_decay(optimizer):
    parts = lr_scheduler.LinearLR(optimizer, 0.5), lr_scheduler.ExponentialLR(optimizer, 0.5)
    return lr_scheduler.SequentialLR(optimizer, parts, [STEPS + 1])


OPTIMIZERS = {
    "SGD": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "Adam": partial(optim.Adam, lr=0.1),
    "Adam-amsgrad": partial(optim.Adam, lr=0.1, amsgrad=True, weight_decay=0.1),
    "AdamW": partial(optim.AdamW, lr=0.1),
    "RMSprop": partial(optim.RMSprop, momentum=0.5, centered=True),
    "Adagrad": partial(optim.Adagrad, lr=0.1, lr_decay=0.1),
    "Adadelta": partial(optim.Adadelta),
    "LBFGS": partial(optim.LBFGS, lr=0.1, max_iter=2),
}
SCHEDULERS = {
    "StepLR": partial(lr_scheduler.StepLR, step_size=2),
    "MultiStepLR": partial(lr_scheduler.MultiStepLR, milestones=[2, 5]),
    "ExponentialLR": partial(lr_scheduler.ExponentialLR, gamma=0.8),
    "LinearLR": lr_scheduler.LinearLR,
    "CosineAnnealingLR": partial(lr_scheduler.CosineAnnealingLR, T_max=8),
    "LambdaLR": partial(lr_scheduler.LambdaLR, lr_lambda=inverse),
    "OneCycleLR": partial(lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=10),
    "ReduceLROnPlateau": partial(lr_scheduler.ReduceLROnPlateau, patience=3),
    "SequentialLR": warm_up_and_decay,
}
RUNS = {
    "zoo": zoo_run,
    **{name: partial(small_run, made) for name, made in OPTIMIZERS.items()},
    **{f"{name}-jitted": partial(small_run, OPTIMIZERS[name]) for name in ("SGD", "Adam")},
    **{name: partial(small_run, OPTIMIZERS["Adam"], made) for name, made in SCHEDULERS.items()},
}


def functions_and_classes():
    """The pickle of each layer, array function and the like: a model may hold any of them."""
    from tests.release.surface import MODULES, evaluate

    found = {}
    for name in (f"{module}.{name}" for module in MODULES for name in evaluate(module).__all__):
        if getattr(evaluate(name), "__module__", "").startswith(TOOLS):
            continue
        try:
            content = pickle.dumps(evaluate(name), 4)
        except (pickle.PicklingError, TypeError, AttributeError):
            continue
        if pickle.loads(content) is evaluate(name):
            found[name] = content
    return found


def write(path):
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("names.pickle", pickle.dumps(functions_and_classes(), 4))
        for name, make in RUNS.items():
            mg.manual_seed(0)
            run = make()
            run.train(mg.jit(run.step) if name.endswith("jitted") else run.step)
            archive.writestr(f"{name}.pickle", pickle.dumps(run, 4))
            expected = run.gradients(), run.train(run.step)
            archive.writestr(f"{name}.expected.pickle", pickle.dumps(expected, 4))


if __name__ == "__main__":
    from tests.release import pickled  # so that the pickles do not name __main__

    print(f"Pickling with {mg.__file__}")
    pickled.write(sys.argv[1])
