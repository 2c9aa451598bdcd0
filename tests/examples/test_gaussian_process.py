import numpy as np
import pytest
import scipy.stats

from examples import gaussian_process as gp


def test_the_likelihood_is_that_of_a_multivariate_normal():
    x, y = np.random.default_rng(0).normal(size=(2, 6))
    normal = scipy.stats.multivariate_normal(cov=gp.covariance(x, x, 2, 0.5) + 0.09 * np.eye(6))
    found = gp.negative_log_likelihood(np.log([2, 0.5, 0.3]), x, y)
    assert found.item() == pytest.approx(-normal.logpdf(y))


def test_it_finds_the_noise_and_its_error_bars_hold_the_truth(capsys):
    gp.main()
    lines = capsys.readouterr().out.splitlines()
    assert float(lines[1].split()[5]) == pytest.approx(gp.NOISE, rel=0.2)
    _, truth, mean, bar = np.array([line.replace("+-", "").split() for line in lines[4:]], float).T
    assert (abs(mean - truth) < 1.5 * bar).all() and bar[4] < 0.2 < 1 < bar[0]
