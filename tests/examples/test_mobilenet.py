import minigrad as mg
from examples import mobilenet


def test_quick_mode_prints_the_cost_table_and_trains(capsys):
    with mg.use_kernels("numpy"):
        mobilenet.main(["--quick"])
    printed = capsys.readouterr().out
    assert "block4.3" in printed and "Test accuracy" in printed


def test_a_separable_block_has_the_macs_of_the_formula():
    cost = mg.estimate(mobilenet.separable(8, 24, 1), mg.Spec((1, 8, 5, 5)))
    assert cost.macs == 5 * 5 * 8 * (3 * 3 + 24)
