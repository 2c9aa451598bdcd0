"""Check a small CNN's gradients, count its FLOPs, and train it on handwritten digits.

Run it as `python -m minigrad.demo`. With `--data FOLDER` it trains on MNIST or Fashion-MNIST.
"""

import argparse
import copy
import sys
from functools import partial

import minigrad as mg
from minigrad import data, nn, optim
from minigrad.data.digits import Split
from minigrad.kernels import compiled_available
from minigrad.training import History

BATCH_SIZE = 64
EXPECTED_ERRORS = (OSError, ValueError, FloatingPointError, MemoryError, ImportError, RuntimeError)


def build_model(height: int, width: int, classes: int) -> nn.Module:
    if min(height, width) < 4:
        raise ValueError(f"expected images of at least 4x4 pixels, got {height}x{width}.")
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, padding=1, groups=16),  # depthwise: each channel has its own filter
        nn.MaxPool2d(2),
        nn.Conv2d(16, 64, 3, padding=1, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * (height // 4) * (width // 4), classes),
    )


def check_gradients(model: nn.Module, height: int, width: int) -> None:
    """Compare backpropagation with finite differences. A mismatch raises GradcheckError."""
    # Noise, because a real image's flat background gives max pooling ties, which have no slope.
    images, labels = mg.rand((2, 1, height, width)), [0, 0]
    loss = nn.CrossEntropyLoss()
    report = mg.gradcheck(lambda: loss(model(images), labels), (), params=model.parameters())
    print(
        "The gradients of all parameters agree with finite differences "
        f"(relative error {report.max_error:.0e})."
    )


def check_against_cpu(model: nn.Module, train: Split, device: str) -> None:
    """One jitted step on the device has to give the CPU's loss and gradients."""

    def step(model: nn.Module, images: mg.Tensor, labels: mg.Tensor) -> mg.Tensor:
        loss = nn.functional.cross_entropy(model(images), labels)
        grads = mg.autograd.grad(loss, [*model.parameters()])
        return mg.concatenate([loss.detach(), *grads], axis=None)

    batch = mg.rand(train[0][:BATCH_SIZE].shape, "float32"), mg.Tensor(train[1][:BATCH_SIZE])
    expected = step(copy.deepcopy(model), *batch)
    found = mg.jit(step)(copy.deepcopy(model).to(device), *(x.to(device) for x in batch))
    error = (mg.linalg.norm(found.to("cpu") - expected) / mg.linalg.norm(expected)).item()
    if not error < 1e-3:  # a near tie in max pooling may fall the other way
        raise RuntimeError(f"a step on {device} differs from the CPU's by {error:.0e}.")
    print(f"A step on {device} agrees with the CPU's (relative error {error:.0e}).")


def choose_kernels() -> str:
    if compiled_available():
        print(f"On compiled kernels (Numba), with {mg.get_num_threads()} threads.", flush=True)
        return "numba"
    print("On NumPy, as Numba is not available. For speed: pip install numba", flush=True)
    return "numpy"


def train_model(model: nn.Module, train: Split, test: Split, epochs: int, device: str) -> History:
    loader = data.DataLoader(train, batch_size=BATCH_SIZE, shuffle=True)
    loss_fn = nn.CrossEntropyLoss()
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=epochs)
    fit = partial(mg.fit, model, loader, loss_fn, optimizer, epochs, test, scheduler=scheduler)
    if device != "cpu":
        return fit(jit=True)
    with mg.use_kernels(choose_kernels()):
        # One pass beforehand compiles the kernels, or loads them, outside the timed epochs.
        images, labels = next(iter(loader))
        loss_fn(model(images), labels).backward()
        return fit(jit=epochs * len(loader) > 1000)  # over fewer steps, compiling would not pay


def heading(text: str) -> None:
    print(f"\n{text}\n{'-' * len(text)}", flush=True)


def run(folder: str | None, epochs: int, seed: int, device: str) -> None:
    train, test = data.load_digits() if folder is None else data.load_idx(folder)
    count, _, height, width = train[0].shape
    source = "handwritten digits (Alpaydin and Kaynak, 1998)" if folder is None else folder
    mg.manual_seed(seed)
    model = build_model(height, width, classes=int(max(train[1].max(), test[1].max())) + 1)
    print(f"minigrad {mg.__version__}: a small CNN on {source}")
    print(f"{count:,} images of {height}x{width} pixels to train on, and {len(test[0]):,} held out")

    heading("Gradients")
    if device != "cpu":
        check_against_cpu(model, train, device)
    check_gradients(model, height, width)

    heading("FLOPs by layer, for one image")
    print(mg.summary(model, mg.Spec((1, 1, height, width))))

    heading("Training")
    history = train_model(model.to(device), train, test, epochs, device)

    heading("Result")
    accuracy, seconds, work = history.val_accuracy[-1], sum(history.seconds), sum(history.flops)
    right = round(accuracy * len(test[0]))
    print(f"held-out accuracy  {accuracy:.1%} ({right:,} of {len(test[0]):,})")
    print(f"training time      {seconds:.1f} s")
    print(f"speed              {work / seconds / 1e9:.1f} GFLOP/s ({work / 1e9:,.1f} GFLOP in all)")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m minigrad.demo", description=__doc__)
    parser.add_argument("--data", metavar="FOLDER", help="where the four IDX files are")
    parser.add_argument("--epochs", type=int, help="default: 10, or 2 with --data")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    args = parser.parse_args(argv)
    if args.epochs is None:
        args.epochs = 10 if args.data is None else 2
    if args.epochs < 1:
        parser.error(f"--epochs must be at least 1, got {args.epochs}")
    try:
        run(args.data, args.epochs, args.seed, args.device)
    except EXPECTED_ERRORS as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)  # what a shell reports for Ctrl-C


if __name__ == "__main__":
    main()
