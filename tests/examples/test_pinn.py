import numpy as np

from examples import pinn


def test_the_exact_solution_satisfies_the_equation():
    assert np.abs(pinn.residual(pinn.exact, np.linspace(0, pinn.END, 7))).max() < 1e-12


def test_quick_mode_comes_close_to_it(capsys):
    pinn.main(["--quick"])
    assert float(capsys.readouterr().out.split("Largest error:")[1]) < 0.05
