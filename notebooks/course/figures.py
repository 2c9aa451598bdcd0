"""Small arrays as images."""

import matplotlib.pyplot as plt
import numpy as np

plt.rcParams.update(
    {
        "figure.figsize": (6, 3.2),
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10,
        "legend.frameon": False,
    }
)


def show(images, numbers=False, size=2.2):
    """Images side by side, from a dict of titles and arrays. Blue is positive, red negative."""
    _, axes = plt.subplots(1, len(images), figsize=(size * len(images), size + 0.3), squeeze=False)
    for ax, (title, image) in zip(axes[0], images.items()):
        image = np.array(image.tolist(), float)
        image = image.reshape(image.shape[-2:])
        largest = np.abs(image).max() or 1
        limit = 1.2 * largest
        ax.pcolormesh(image, cmap="RdBu", vmin=-limit, vmax=limit, edgecolors="white", lw=0.3)
        ax.invert_yaxis()
        ax.set(title=title, xticks=[], yticks=[], aspect="equal")
        ax.spines[:].set(visible=True, color="0.7")
        for (row, column), value in np.ndenumerate(image):
            if numbers and value:
                colour = "white" if abs(value) > 0.7 * largest else "black"
                centre = column + 0.5, row + 0.5
                ax.text(*centre, f"{value:.3g}", ha="center", va="center", size=8, color=colour)
    plt.show()
