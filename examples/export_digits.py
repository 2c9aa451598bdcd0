"""Train a CNN on the digits, write it as an ONNX file, and predict with ONNX Runtime alone.

It needs the packages onnx and onnxruntime.
"""

import argparse

import numpy as np
import onnxruntime

import minigrad as mg
from minigrad import data, nn, optim


def train(images, labels, epochs):
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(16 * 4 * 4, 10),
    )
    loader = data.DataLoader((images, labels), batch_size=32, shuffle=True)
    mg.fit(model, loader, nn.CrossEntropyLoss(), optim.Adam(model.parameters(), lr=0.01), epochs)
    return model


def predict(path, images):
    """All that a deployed program needs: nothing here is minigrad's."""
    session = onnxruntime.InferenceSession(path)
    (logits,) = session.run(["output"], {"input": images})
    return logits


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", metavar="FILE", default="digits.onnx")
    parser.add_argument("--quick", action="store_true", help="one epoch")
    args = parser.parse_args(argv)

    mg.manual_seed(0)
    training, (images, labels) = data.load_digits()
    model = train(*training, epochs=1 if args.quick else 10)
    mg.export_onnx(model, args.output, mg.Spec(("batch", 1, 8, 8)))
    print(f"Wrote {args.output}")

    logits = predict(args.output, images)
    print(f"Test accuracy in ONNX Runtime: {np.mean(logits.argmax(1) == labels):.3f}")
    gap = np.abs(logits - model.eval()(images).detach().numpy()).max()
    print(f"Largest difference from minigrad: {gap:.1e}")


if __name__ == "__main__":
    main()
