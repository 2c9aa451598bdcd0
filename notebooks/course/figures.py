"""Small arrays as images, and the graphs of the student's own engine."""

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import display

from minigrad.viz import dot
from minigrad.viz.drawing import Drawing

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


def draw(y, grads=None):
    """The graph behind a Tensor of the student's engine, with a dict of gradients if given."""
    tensors, arrows = [y], []
    for tensor in tensors:  # the list grows as we go
        tensors += [x for x in dict.fromkeys(tensor.inputs) if x not in tensors]
        arrows += [f"{x.number} -> {tensor.number}" for x in tensor.inputs]
    boxes = []
    for tensor in tensors:
        rows = [f"<b>{tensor.op.name if tensor.op else 'leaf'}</b>", _describe(tensor.value)]
        if grads and tensor in grads:
            rows.append(f'<font color="{dot.GRADIENT}">grad {_describe(grads[tensor])}</font>')
        fill = dot.PLAIN if tensor.op else dot.LEAF
        boxes.append(f'{tensor.number} [fillcolor="{fill}", label=<{"<br/>".join(rows)}>]')
    style = [
        f'graph [rankdir=LR, size="{dot.PAGE_WIDTH},1000", bgcolor=transparent, ranksep=0.3]',
        'node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=10]',
        f'node [color="{dot.LINE}"] edge [color="{dot.LINE}", arrowsize=0.6]',
    ]
    display(Drawing("\n".join(["digraph {", *style, *boxes, *arrows, "}"])))


def _describe(value):
    value = getattr(value, "value", value)
    return str(np.shape(value)) if np.shape(value) else f"{value:.4g}"
