"""Each distribution, as a function of arrays, for minigrad or PyTorch."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import minigrad as mg


class Case(NamedTuple):
    make: Any  # (the module of distributions, *arrays) -> a distribution
    shapes: list
    law: Any  # (*arrays of one distribution) -> SciPy's
    domain: tuple = (0.5, 3.0)

    def arrays(self, seed=0, batch=(2,)):
        rng = np.random.default_rng(seed)
        return [rng.uniform(*self.domain, (*batch, *shape)) for shape in self.shapes]


def gram(a):
    """Positive definite, with no constant that would widen a dtype."""
    return a @ a.mT + a.mT @ a


def lower(a):
    return a.tril() if type(a).__module__ == "torch" else np.tril(a)


def classes(weights):
    return stats.rv_discrete(values=(range(len(weights)), weights / weights.sum()))


ONE, TWO, SQUARE = [()], [(), ()], [(2,), (2, 2)]
CASES = {
    "Normal": Case(lambda D, a, b: D.Normal(a, b), TWO, stats.norm),
    "Normal of a number": Case(lambda D, a: D.Normal(1, a), ONE, lambda a: stats.norm(1, a)),
    "StudentT": Case(
        lambda D, df, a, b: D.StudentT(df + 4, a, b), [()] * 3, lambda df, *x: stats.t(df + 4, *x)
    ),
    "Uniform": Case(lambda D, a, b: D.Uniform(-a, b), TWO, lambda a, b: stats.uniform(-a, a + b)),
    "Exponential": Case(lambda D, a: D.Exponential(a), ONE, lambda a: stats.expon(0, 1 / a)),
    "Gamma": Case(lambda D, a, b: D.Gamma(a, b), TWO, lambda a, b: stats.gamma(a, 0, 1 / b)),
    "Beta": Case(lambda D, a, b: D.Beta(a, b), TWO, stats.beta),
    "Dirichlet": Case(lambda D, a: D.Dirichlet(a), [(3,)], stats.dirichlet),
    "Poisson": Case(lambda D, a: D.Poisson(a), ONE, stats.poisson),
    "Bernoulli": Case(lambda D, p: D.Bernoulli(p), ONE, stats.bernoulli, (0.1, 0.9)),
    "Bernoulli of logits": Case(
        lambda D, x: D.Bernoulli(logits=x), ONE, lambda x: stats.bernoulli(1 / (1 + np.exp(-x)))
    ),
    "Categorical": Case(lambda D, p: D.Categorical(p), [(4,)], classes),
    "Categorical of logits": Case(
        lambda D, x: D.Categorical(logits=x), [(4,)], lambda x: classes(np.exp(x))
    ),
    "covariance": Case(
        lambda D, a, b: D.MultivariateNormal(a, gram(b)),
        SQUARE,
        lambda a, b: stats.multivariate_normal(a, gram(b)),
        (-2, 2),
    ),
    "precision": Case(
        lambda D, a, b: D.MultivariateNormal(a, precision_matrix=gram(b)),
        SQUARE,
        lambda a, b: stats.multivariate_normal(a, np.linalg.inv(gram(b))),
        (-2, 2),
    ),
    "scale_tril": Case(
        lambda D, a, b: D.MultivariateNormal(a, scale_tril=lower(b)),
        SQUARE,
        lambda a, b: stats.multivariate_normal(a, lower(b) @ lower(b).T),
    ),
    "Independent": Case(
        lambda D, a, b: D.Independent(D.Normal(a, b), 1),
        [(3,), (3,)],
        lambda a, b: stats.multivariate_normal(a, np.diag(b**2)),
    ),
}


def results(name, D, arrays, others, value):
    """All that a distribution computes without drawing. `others` are the parameters of a second."""
    p, q = CASES[name].make(D, *arrays), CASES[name].make(D, *others)
    found = [p.log_prob(value)]
    found += [] if name.startswith("Categorical") else [p.mean, p.variance]
    found += [] if name == "Poisson" else [p.entropy()]
    q = D.Uniform(-9 - others[0], 9 + others[1]) if name == "Uniform" else q
    return found + ([] if name == "StudentT" else [D.kl_divergence(p, q)])


def everything(name):
    """A function of all the results, as one vector, and its arguments."""
    case = CASES[name]
    first, second = case.arrays(), case.arrays(1)

    def fn(value, *arrays):
        found = results(name, mg.distributions, arrays[: len(first)], arrays[len(first) :], value)
        return mg.concatenate(found, axis=None)

    return fn, case.make(mg.distributions, *first).sample(), first + second
