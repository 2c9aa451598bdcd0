"""A MobileNet-style net: what each layer costs, what separable convolutions save, and training.

A separable convolution filters each channel alone and then mixes the channels with a 1x1
convolution (Howard et al., 2017). It does the job of a dense 3x3 one with far fewer MACs.
"""

import argparse

import minigrad as mg
from minigrad import data, nn, optim

BLOCKS = [(32, 1), (64, 2), (64, 1), (128, 2)]  # output channels and stride
STEM = 16


def conv_unit(inputs, outputs, kernel_size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel_size, stride, "same", groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU6()]


def separable(inputs, outputs, stride):
    depthwise = conv_unit(inputs, inputs, 3, stride, groups=inputs)
    return nn.Sequential(*depthwise, *conv_unit(inputs, outputs, 1))


def dense(inputs, outputs, stride):
    return nn.Sequential(*conv_unit(inputs, outputs, 3, stride))


def mobilenet(block=separable):
    layers, inputs = {"stem": nn.Sequential(*conv_unit(1, STEM, 3))}, STEM
    for number, (outputs, stride) in enumerate(BLOCKS, 1):
        layers[f"block{number}"], inputs = block(inputs, outputs, stride), outputs
    layers["head"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10))
    return nn.Sequential(layers)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="FOLDER", help="IDX files, in place of the digits")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--quick", action="store_true", help="one epoch on a few images")
    args = parser.parse_args(argv)

    mg.manual_seed(0)
    train, test = data.load_idx(args.data) if args.data else data.load_digits()
    if args.quick:
        train, test = ([array[:64] for array in part] for part in (train, test))
    model = mobilenet()

    # None of this runs the model: it is worked out from shapes.
    image = mg.Spec((1, *train[0].shape[1:]))
    print(mg.summary(model.eval(), image))
    ours, theirs = (mg.estimate(net.eval(), image).macs for net in (model, mobilenet(dense)))
    print(f"Dense 3x3 convolutions would take {theirs:,} MACs, {theirs / ours:.1f} times as many.")

    epochs = 1 if args.quick else args.epochs
    loader = data.DataLoader(train, batch_size=32, shuffle=True)
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    history = mg.fit(
        model.train(),
        loader,
        nn.CrossEntropyLoss(),
        optimizer,
        epochs=epochs,
        validation=tuple(test),
        scheduler=optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs),
        jit=not args.quick,  # compiling takes longer than a quick run
    )
    print(f"Test accuracy: {history.val_accuracy[-1]:.3f}")


if __name__ == "__main__":
    main()
