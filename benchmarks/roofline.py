"""`Cost.seconds()` against the clock: python -m benchmarks.roofline

The prediction comes from shapes and the three numbers of `Hardware.measure()`. Nothing is fitted to
these models. The exit status is 1 if a prediction is off by more than a factor of two.
"""

import argparse
import functools
import time

import minigrad as mg
from minigrad import nn
from minigrad.costs.table import Table


def mlp():
    hidden = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, 10))


def cnn():
    first = [nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    second = [nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(64 * 7 * 7, 10))


def depthwise():
    layers = [nn.Conv2d(1, 32, 3, padding=1), nn.ReLU6()]
    for channels, filters, stride in (32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1):
        layers += [nn.Conv2d(channels, channels, 3, stride, 1, groups=channels), nn.ReLU6()]
        layers += [nn.Conv2d(channels, filters, 1), nn.ReLU6()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


@mg.no_grad()
def forward(model, images):
    model(images)


def both(model, images):
    model.zero_grad()
    model(images).sum().backward()


def quickest(run, patience, clock):
    """The shortest of the runs that fit into `patience` seconds, after one that compiles."""
    run()
    times = []
    while sum(times) < patience:
        start = clock()
        run()
        times.append(clock() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batches", type=int, nargs="+", default=[64, 256])
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each row")
    parser.add_argument(
        "--one-core", action="store_true", help="one thread, in CPU time: steady on a busy machine"
    )
    args = parser.parse_args()
    clock = time.process_time if args.one_core else time.perf_counter
    if args.one_core:
        mg.set_num_threads(1)

    machine, rows, ratios = mg.Hardware.measure(), [], []
    for make in mlp, cnn, depthwise:
        model = make()
        for batch in args.batches:
            images = mg.rand((batch, 1, 28, 28), "float32")
            for phase in forward, both:
                run = functools.partial(phase, model, images)
                cost = mg.estimate(run)
                predicted, measured = cost.seconds(machine), quickest(run, args.seconds, clock)
                ratios.append(predicted / measured)
                figures = cost.flops / 1e6, cost.bytes / 1e6, predicted * 1e3, measured * 1e3
                cells = [f"{figure:,.2f}" for figure in (*figures, ratios[-1])]
                rows.append([make.__name__, phase.__name__, str(batch), *cells])
    header = ["model", "phase", "batch", "MFLOPs", "MB", "predicted ms", "measured ms", "ratio"]
    rates = (
        f"{machine.flops_per_second / 1e9:.0f} GFLOP/s, {machine.bytes_per_second / 1e9:.0f} GB/s, "
        f"{machine.seconds_per_op * 1e6:.1f} microseconds per op"
    )
    print(Table(header, rows, labels=2, notes=[rates]).text())
    return int(not all(0.5 <= ratio <= 2 for ratio in ratios))


if __name__ == "__main__":
    raise SystemExit(main())
