"""A conditional variational autoencoder (Kingma and Welling, 2014) learns to draw the digits.

    python examples/vae.py --picture samples.png

The encoder turns an image into a distribution over a few numbers, its style. The decoder draws the
image again from a sample of that and the label. The loss keeps the styles close to a standard
normal, so afterwards a fresh normal draw is the style of a digit that nobody wrote.
"""

import argparse
import importlib.util

import numpy as np

import minigrad as mg
from minigrad import data, nn, optim
from minigrad.nn import functional as F

NOISE = 0.15  # the standard deviation of a pixel round the decoder's output


class VAE(nn.Module):
    def __init__(self, styles=6, width=128):
        super().__init__()
        self.styles, self.label = styles, nn.Embedding(10, 8)
        self.encoder = nn.Sequential(
            nn.Linear(64 + 8, width), nn.SiLU(), nn.Linear(width, 2 * styles)
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(styles + 8, width), nn.SiLU(), nn.Linear(width, 64), nn.Sigmoid()),
            nn.Unflatten(1, (1, 8, 8)),
        )

    def draw(self, style, labels):
        return self.decoder(mg.concatenate([style, self.label(labels)], axis=1))

    def loss(self, images, labels):
        """The negative evidence lower bound for each image, less a constant."""
        code = self.encoder(mg.concatenate([images.reshape(-1, 64), self.label(labels)], axis=1))
        mean, log_var = mg.split(code, 2, axis=1)
        # Noise that is drawn first and scaled afterwards lets gradients reach the encoder.
        style = mean + mg.exp(log_var / 2) * mg.randn_like(mean)
        error = F.mse_loss(self.draw(style, labels), images, reduction="sum") / (2 * NOISE**2)
        divergence = (mean**2 + mg.exp(log_var) - 1 - log_var).sum() / 2
        return (error + divergence) / images.shape[0]


def train(epochs):
    mg.manual_seed(0)
    seen, unseen = data.load_digits()
    model, loader = VAE(), data.DataLoader(seen, batch_size=64, shuffle=True)
    optimizer = optim.Adam(model.parameters())
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, epochs * len(loader))

    @mg.jit
    def step(images, labels):
        optimizer.zero_grad()
        model.loss(images, labels).backward()
        optimizer.step()

    for epoch in range(1, epochs + 1):
        for images, labels in loader:
            step(images, labels)
            schedule.step()
        if epoch % (epochs // 5) == 0:
            with mg.no_grad():
                print(f"epoch {epoch:3}  loss on unseen digits {model.loss(*unseen):.1f}")
    return model


def sample(model, styles):
    """New images, of shape (10, styles, 8, 8): each digit in each of some random styles."""
    style = mg.tile(mg.randn((styles, model.styles), "float32"), (10, 1))
    with mg.no_grad():
        return model.draw(style, np.arange(10).repeat(styles)).numpy().reshape(10, styles, 8, 8)


def save_picture(samples, path):
    from matplotlib.image import imsave

    framed = np.pad(samples, [(0, 0), (0, 0), (1, 1), (1, 1)])
    sheet = np.block([list(row) for row in framed.swapaxes(0, 1)])  # a style to each row
    imsave(path, sheet.repeat(4, 0).repeat(4, 1), cmap="gray_r", vmin=0, vmax=1)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer epochs, for rougher digits")
    parser.add_argument("--picture", default="vae.png", help="where to save the samples")
    args = parser.parse_args(argv)
    samples = sample(train(10 if args.quick else 100), styles=6)
    if importlib.util.find_spec("matplotlib"):
        save_picture(samples, args.picture)
        print(f"Saved {args.picture}: a column for each digit, and a row for each style.")
    else:
        for row in np.hstack(samples[:, 0]):
            print("".join(" .+#"[min(int(4 * ink), 3)] for ink in row))
        print("Install matplotlib to save a picture.")


if __name__ == "__main__":
    main()
