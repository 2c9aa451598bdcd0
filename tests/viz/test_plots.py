import io
import sys

import pytest

import minigrad as mg
from minigrad.training.history import History

plt = pytest.importorskip("matplotlib.pyplot")
HARDWARE = mg.Hardware(flops_per_second=100e9, bytes_per_second=10e9)


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def curves(ax):
    return {line.get_label().strip(): line.get_xydata().tolist() for line in ax.lines}


def test_history():
    history = History(loss=[2.0, 0.01], val_loss=[3.0, 0.5], val_accuracy=[0.5, 0.75])
    loss, accuracy = history.plot().axes
    assert curves(loss) == {"training": [[1, 2], [2, 0.01]], "validation": [[1, 3], [2, 0.5]]}
    assert curves(accuracy) == {"validation": [[1, 0.5], [2, 0.75]]}
    assert loss.get_yscale() == "log"


def test_a_negative_loss_keeps_a_linear_axis():
    (ax,) = History(loss=[100.0, -1.0]).plot().axes
    assert ax.get_yscale() == "linear"


def test_each_op_lies_on_the_roofline():
    square = mg.Spec((600, 600))
    (ax,) = mg.estimate(lambda a, b: mg.relu(a @ b).T, square, square).plot(HARDWARE).axes
    points = {label: xy[0] for label, xy in curves(ax).items() if not label.startswith("_")}
    assert points == {
        "matmul: 94%": pytest.approx([100, 100]),
        "relu: 6%": pytest.approx([1 / 8, 10 / 8]),
    }


def test_a_name_is_neither_hidden_nor_read_as_a_formula():
    odd = mg.op(elementwise=True, flops=1)(lambda x: x)
    odd.name = r"_$\oops{$"
    figure = mg.estimate(odd, mg.Spec((8,))).plot(HARDWARE)
    figure.savefig(io.BytesIO())
    assert [text.get_text().strip() for text in figure.legends[0].texts] == [r"_$\oops{$: 100%"]


def test_nothing_to_plot():
    with pytest.raises(ValueError, match="no epochs"):
        History().plot()
    with pytest.raises(ValueError, match="no arithmetic"):
        mg.estimate(mg.transpose, mg.Spec((2, 3))).plot(HARDWARE)


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        History(loss=[1.0]).plot()
