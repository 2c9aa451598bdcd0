"""Spatially adaptive computation time (Figurnov et al., 2017): a ResNet that stops where it can.

    python examples/adaptive_resnet.py                  # the embedded digits
    python examples/adaptive_resnet.py --data FOLDER    # Fashion-MNIST's four IDX files

Each position of the image leaves a block as soon as its halting scores sum to 0.99. The units after
that run under `output_mask`, so what they skip is neither computed nor counted.
"""

import argparse
import importlib.util
import time

import numpy as np

import minigrad as mg
from minigrad import data, nn, optim

ENOUGH = 0.99
CHANNELS, BLOCKS, UNITS = 16, 2, 4
BATCH = 64


class Unit(nn.Module):
    """A residual unit that changes `x` only where `mask` is true."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)
        self.second = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1)

    def forward(self, x, mask=None):
        widened = None  # The second convolution also reads the neighbours of its positions.
        if mask is not None:
            widened = mg.max_pool2d(mask[:, None].astype("float32"), 3, 1, padding=1)[:, 0]
        hidden = mg.relu(self.first(mg.relu(x), output_mask=widened))
        return x + self.second(hidden, output_mask=mask)


class PlainBlock(nn.Module):
    """Every unit runs everywhere."""

    def __init__(self):
        super().__init__()
        self.units = nn.Sequential(*(Unit() for _ in range(UNITS)))

    def forward(self, x):
        return self.units(x), None


class AdaptiveBlock(nn.Module):
    """Returns the output, and each position's ponder cost: the units it used plus its remainder."""

    def __init__(self):
        super().__init__()
        self.units = nn.ModuleList(Unit() for _ in range(UNITS))
        self.heads = nn.ModuleList(nn.Conv2d(CHANNELS, 1, 1) for _ in range(UNITS - 1))
        for head in self.heads:
            nn.init.constant_(head.bias, -3.0)  # so that training starts with every unit in use

    def forward(self, x):
        active = mg.ones_like(x[:, 0], bool)  # (N, H, W)
        remainder = mg.ones_like(x[:, 0])  # 1 less the scores that a position has gone on from
        out, used = 0, 0
        for index, unit in enumerate(self.units):
            mask = active if index else None
            x = unit(x, mask)
            is_last = index == UNITS - 1
            score = 1.0 if is_last else mg.sigmoid(self.heads[index](x, output_mask=mask)[:, 0])
            goes_on = active & (1 - remainder + score < ENOUGH)
            weight = mg.where(goes_on, score, remainder * active)
            out = out + weight[:, None] * x
            used = used + active.astype(x.dtype)
            remainder = mg.where(goes_on, remainder - score, remainder)
            active = goes_on
        return out, used + remainder


class ResNet(nn.Module):
    """A stem, then blocks that are each followed by pooling. Returns logits and ponder costs."""

    def __init__(self, block, side):
        super().__init__()
        stride = 2 if side > 16 else 1
        self.stem = nn.Conv2d(1, CHANNELS, 3, stride, padding="SAME")
        self.blocks = nn.ModuleList(block() for _ in range(BLOCKS))
        cells = -(-side // (stride * 2**BLOCKS))
        self.classify = nn.Linear(CHANNELS * cells**2, 10)

    def forward(self, x):
        x, ponders = self.stem(x), []
        for block in self.blocks:
            x, ponder = block(x)
            x = mg.max_pool2d(x, 2, padding="SAME")
            ponders += [] if ponder is None else [ponder]
        return self.classify(mg.relu(x).flatten(1)), ponders


def train(model, examples, epochs, tau):
    loader = data.DataLoader(examples, batch_size=BATCH, shuffle=True)
    optimizer = optim.Adam(model.parameters(), lr=5e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=epochs * len(loader))

    @mg.jit
    def step(images, labels):
        logits, ponders = model(images)
        loss = nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
        loss = loss + tau * sum(ponder.mean() for ponder in ponders)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    for _ in range(epochs):
        for batch in loader:
            step(*batch)
            schedule.step()


@mg.no_grad()
def measure(model, batches, labels):
    """The accuracy, and each image's FLOPs."""
    guesses, flops = [], []
    for batch in batches:
        with mg.Tape():
            logits, _ = model(batch)
        guesses += logits.argmax(axis=1).tolist()
        flops += [example.flops for example in mg.cost(logits).per_example()]
    return np.mean(np.equal(guesses, labels)), np.array(flops)


@mg.no_grad()
def seconds_to_predict(models, batches):
    """For each model. They take turns, so that a busy machine slows them alike."""
    predictors = [mg.jit(lambda batch, model=model: model(batch)[0]) for model in models]
    times = np.zeros((7, len(models)))  # The first round compiles.
    for turn, index in np.ndindex(times.shape):
        start = time.perf_counter()
        for batch in batches:
            predictors[index](batch)
        times[turn, index] = time.perf_counter() - start
    return np.median(times, axis=0)


@mg.no_grad()
def save_picture(model, images, path):
    """Each image, and under it how many units each block spent on each position."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(len(images) + 1.5, BLOCKS + 1.3), layout="constrained")
    rows = figure.subplots(BLOCKS + 1, len(images), subplot_kw={"xticks": [], "yticks": []})
    for axes, image in zip(rows[0], images):
        axes.imshow(image[0], cmap="gray")
    for number, (row, ponder) in enumerate(zip(rows[1:], model(images)[1]), 1):
        row[0].set_ylabel(f"block {number}")
        for axes, used in zip(row, np.ceil(ponder.numpy()) - 1):  # a remainder lies in (0, 1]
            shown = axes.imshow(used, vmin=1, vmax=UNITS)
    figure.colorbar(shown, ax=rows, label="units used", ticks=range(1, UNITS + 1))
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a folder of IDX files; the default is the digits")
    parser.add_argument("--epochs", type=int, help="the default is 30, or 3 with --data")
    parser.add_argument("--tau", type=float, default=0.05, help="the weight of the ponder cost")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", default="adaptive_resnet.png")
    parser.add_argument("--quick", action="store_true", help="one short epoch, to see that it runs")
    args = parser.parse_args(argv)

    examples, test = data.load_idx(args.data) if args.data else data.load_digits()
    epochs = args.epochs or (3 if args.data else 30)
    if args.quick:
        examples, test, epochs = *(tuple(a[:32] for a in split) for split in (examples, test)), 1

    (images, labels), models = test, {}
    for name, block in ("plain", PlainBlock), ("adaptive", AdaptiveBlock):
        mg.manual_seed(args.seed)
        models[name] = ResNet(block, side=images.shape[-1])
        print(f"Training the {name} network.", flush=True)
        train(models[name], examples, epochs, args.tau)

    batches = [mg.Tensor(images[start : start + BATCH]) for start in range(0, len(images), BATCH)]
    times, means = seconds_to_predict(models.values(), batches) / len(images), []
    print(
        "network   accuracy  FLOPs per image: mean, std, min, max          microseconds per image"
    )
    for (name, model), seconds in zip(models.items(), times):
        accuracy, flops = measure(model, batches, labels)
        spread = (flops.mean(), flops.std(), flops.min(), flops.max())
        figures = "".join(f"{n:11,.0f}" for n in spread)
        print(f"{name:8}  {accuracy:8.2%}  {figures}  {seconds * 1e6:22.1f}")
        means.append(flops.mean())
    print(f"The adaptive network uses {means[1] / means[0]:.0%} of the plain one's FLOPs.")

    if importlib.util.find_spec("matplotlib"):
        save_picture(models["adaptive"], images[:10], args.picture)
        print(f"Saved where it spent its work in {args.picture}.")
    else:
        print("Install matplotlib to get a picture of where it spent its work.")


if __name__ == "__main__":
    main()
