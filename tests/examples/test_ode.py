import numpy as np

import minigrad as mg
from examples import ode


def test_the_solver_keeps_what_the_equations_conserve():
    birth, predation, growth, death = rates = [*ode.RATES.values()]
    prey, predators = ode.solve(mg.Tensor(rates), mg.Tensor(ode.START), 150).numpy().T
    conserved = growth * prey - death * np.log(prey) + predation * predators
    conserved -= birth * np.log(predators)
    assert np.ptp(prey) > 1 and np.ptp(conserved) < 1e-5


def test_quick_mode_finds_the_rates(capsys):
    ode.main(["--quick"])
    assert float(capsys.readouterr().out.split("Largest relative error:")[1]) < 0.1
