"""Train a three-layer CNN on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017).

    python examples/fashion_cnn.py [--data FOLDER] [--checkpoint run.safetensors]

The default folder is where Debian's package dataset-fashion-mnist puts the four IDX files. They are
also at https://github.com/zalandoresearch/fashion-mnist. With a checkpoint, the same command
carries on after an interruption.
"""

import argparse
import sys
import time

import minigrad as mg
from minigrad import data, nn, optim


def block(channels_in, channels_out, pool):
    return nn.Sequential(
        nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False),
        nn.MaxPool2d(2) if pool else nn.Identity(),  # early, so the rest has a quarter to do
        nn.BatchNorm2d(channels_out),
        nn.ReLU(),
    )


def build_model(height, width):
    return nn.Sequential(
        block(1, 32, pool=True),
        block(32, 64, pool=True),
        block(64, 128, pool=False),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(128 * (height // 4) * (width // 4), 10),
    )


def accuracy(model, examples):
    model.eval()
    with mg.no_grad():
        batches = data.DataLoader(examples, batch_size=500)
        right = sum((model(x).argmax(axis=1) == y).sum().item() for x, y in batches)
    return right / len(batches.dataset)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", metavar="FOLDER", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", metavar="FILE")
    parser.add_argument("--quick", action="store_true", help="two epochs on the embedded digits")
    args = parser.parse_args(argv)

    start = time.perf_counter()
    try:
        (images, labels), test = data.load_digits() if args.quick else data.load_idx(args.data)
    except (OSError, ValueError) as error:
        sys.exit(f"{error} Pass the folder of Fashion-MNIST as --data, or try --quick.")

    # Progress is judged on a part of the training set. The test set is used once, at the end.
    cut = len(labels) * 19 // 20
    train, validation = (images[:cut], labels[:cut]), (images[cut:], labels[cut:])

    mg.manual_seed(args.seed)
    model = build_model(*images.shape[2:])
    epochs = 2 if args.quick else args.epochs
    optimizer = optim.AdamW(model.parameters(), lr=2e-3, weight_decay=0.05)
    history = mg.fit(
        model,
        data.DataLoader(train, batch_size=64, shuffle=True),
        nn.CrossEntropyLoss(label_smoothing=0.05),
        optimizer,
        epochs,
        validation,
        checkpoint=args.checkpoint,
        resume=args.checkpoint is not None,
        scheduler=optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=epochs),
        jit=not args.quick,  # compiling takes longer than a quick run
    )

    print(f"test accuracy {accuracy(model, test):.4f}")
    speed = sum(history.flops) / sum(history.seconds) / 1e9
    print(f"{time.perf_counter() - start:.0f} s in all; training ran at {speed:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
