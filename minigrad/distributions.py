"""Probability distributions, with the names and arguments of `torch.distributions`.

They are composed of ops, so they are differentiated, priced, batched and compiled as those are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import linalg
from minigrad.autograd.spec import broadcast
from minigrad.engine import NUMBERS, Array, ArrayLike, Tensor, as_tensor, context, same_shape
from minigrad.frontend import no_grad, require
from minigrad.ops import assemble, creation, random
from minigrad.ops import functions as mg
from minigrad.ops.pointwise import times_log
from minigrad.ops.registry import Sizes
from minigrad.ops.shape import as_dtype
from minigrad.ops.special import betaln, digamma, gammaln, xlog1py, xlogy

Given = ArrayLike | None
Flag = bool | None
LOG_TWO_PI = float(np.log(2 * np.pi))  # a Python float widens no dtype

# What a parameter or a value may be: the words for an error, and the test. NaN passes none.
Constraint = tuple[str, Callable[[Array], Array]]
REAL: Constraint = "a number", lambda x: ~np.isnan(x)
POSITIVE: Constraint = "positive", lambda x: x > 0
NONNEGATIVE: Constraint = "at least 0", lambda x: x >= 0
UNIT: Constraint = "from 0 to 1", lambda x: (x >= 0) & (x <= 1)
BINARY: Constraint = "0 or 1", lambda x: (x == 0) | (x == 1)
COUNT: Constraint = "a count", lambda x: (x >= 0) & (x < np.inf) & (x == np.floor(x))


class Distribution:
    """A batch of distributions of one kind. A draw has the shape `batch_shape + event_shape`.

    It keeps the Tensors that it is given, and so follows their updates. Parameters and values that
    are out of range raise a ValueError, unless `validate_args` is False.
    """

    has_rsample, _support = True, REAL
    _pair: Any = None  # the same law over two classes, or two shares: it has the entropy and the KL
    mean = property(lambda self: self.loc, doc="The expected value.")
    stddev = property(lambda self: mg.sqrt(self.variance), doc="The square root of `variance`.")

    # A subclass adds its parameters, `variance`, `_log_prob(x)` and `_kl(q)`. Its
    # `_draw(first)` is given the first parameter, with the sample's axes in front.
    _first: Any = property(lambda self: getattr(self, next(iter(self._given))))

    def _read(self, scope: dict[str, Any], event_axes: int = 0, **constraints: Constraint) -> None:
        """Keep the named arguments, from a constructor's `locals()`."""
        self._given = xs = {name: as_tensor(scope[name]) for name in constraints}
        arrays = [x for name, x in xs.items() if type(scope[name]) not in NUMBERS]
        # As in arithmetic, Python numbers take the dtype of the floats that they meet.
        self._floats = [x.dtype for x in arrays if x.dtype.kind == "f"]
        self._dtype = np.result_type(*self._floats, 0.0)
        self._validates = scope["validate_args"] is not False
        self._shape = shape = broadcast(*(x.shape for x in xs.values()))
        kept = len(shape) - event_axes
        require(type(self).__name__, kept >= 0, "a parameter's shape", "(..., n)", shape)
        self.batch_shape, self.event_shape = shape[:kept], shape[kept:]
        for name, (words, test) in constraints.items():
            self._check(name, words, test(as_dtype(xs[name], self._dtype)))

    def __getattr__(self, name: str) -> Any:
        """A parameter as it is now, in the shape and the dtype that all the parameters share."""
        if name not in vars(self).get("_given", ()):
            return object.__getattribute__(self, name)  # which raises again, with the real cause
        x = as_dtype(self._given[name], self._dtype)
        return x if same_shape(x.shape, self._shape) else mg.broadcast_to(x, self._shape)

    def _check(self, name: str, words: str, is_valid: Array) -> None:
        if self._validates:
            random.validate(is_valid, message=f"{type(self).__name__}'s {name} must be {words}")

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws that pass no gradient, with `sample_shape` in front. `manual_seed` fixes them."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws through which gradients reach the parameters, if `has_rsample`."""
        if context.grad_enabled and not self.has_rsample:
            raise NotImplementedError(f"{self} has no rsample. Use sample and log_prob.")
        shape = creation.read_shape("sample", sample_shape) + (first := self._first).shape
        return as_tensor(self._draw(mg.broadcast_to(first, shape)))

    def log_prob(self, value: ArrayLike) -> Tensor:
        """The log of the density, or of the probability, at `value`."""
        x, (words, test) = as_tensor(value), self._support
        is_event = same_shape(x.shape[x.ndim - len(self.event_shape) :], self.event_shape)
        require(f"{self}", is_event, "a value's last axes", f"{self.event_shape}", x.shape)
        own = [x.dtype] if x.dtype.kind == "f" and type(value) not in NUMBERS else []
        x = x.astype(np.result_type(*self._floats, *own, 0.0))
        self._check("value", words, test(x))
        return as_tensor(self._log_prob(x)).astype(x.dtype)

    def entropy(self) -> Array:
        """The entropy in nats. A Poisson has none in closed form."""
        if (pair := self._pair) is None:
            raise NotImplementedError(f"The entropy of {self} has no closed form.")
        return pair.entropy()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape})"


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q), for two distributions of one kind other than StudentT.

    >>> D = mg.distributions
    >>> D.kl_divergence(D.Normal(1, 1), D.Normal(0, 1))
    Tensor(0.5)
    """
    first, second = p._pair or p, q._pair or q
    formula = getattr(type(first), "_kl", None)  # a subclass has that of its base
    if formula is None or formula is not getattr(type(second), "_kl", None):
        raise NotImplementedError(f"kl_divergence: no formula for {p} and {q}. Estimate by draws.")
    is_alike = same_shape(p.event_shape, q.event_shape)
    require("kl_divergence", is_alike, "q's event_shape", f"{p.event_shape}", q.event_shape)
    return as_tensor(first._kl(second)).astype(np.result_type(*p._floats, *q._floats, 0.0))


class Independent(Distribution):
    """Takes the last axes of a batch as one event: `log_prob` and `entropy` sum over them.

    >>> D = mg.distributions
    >>> D.Independent(D.Normal(mg.zeros((5, 3)), 1), 1).log_prob(mg.ones(3)).shape
    (5,)
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: Flag = None,  # the base has made the checks
    ):
        base, count = base_distribution, reinterpreted_batch_ndims
        kept, shape = len(base.batch_shape) - count, base.batch_shape + base.event_shape
        require("Independent", min(kept, count) >= 0, "the number of axes", f"within {base}", count)
        self.batch_shape, self.event_shape = shape[:kept], shape[kept:]
        self.base_dist, self._axes = base, tuple(range(-count, 0))
        self.has_rsample, self._floats = base.has_rsample, base._floats

    mean = property(lambda self: self.base_dist.mean)
    variance = property(lambda self: self.base_dist.variance)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: ArrayLike) -> Tensor:
        return self.base_dist.log_prob(value).sum(self._axes)

    def entropy(self) -> Array:
        return self.base_dist.entropy().sum(self._axes)

    def _kl(self, q: Distribution) -> Array:
        return kl_divergence(self.base_dist, q.base_dist).sum(self._axes)


# Over real numbers


class Normal(Distribution):
    """The normal distribution whose mean is `loc` and whose standard deviation is `scale`.

    >>> mg.distributions.Normal(0, 1).log_prob([0.0, 1.0])
    Tensor([-0.91893853, -1.41893853])
    """

    stddev = property(lambda self: self.scale)  # its square may overflow, or vanish
    variance = property(lambda self: self.scale**2)

    def __init__(self, loc: ArrayLike, scale: ArrayLike, validate_args: Flag = None):
        self._read(locals(), loc=REAL, scale=POSITIVE)

    def _draw(self, loc: Array) -> Array:
        return loc + self.scale * mg.randn_like(loc)

    def _log_prob(self, x: Array) -> Array:
        return -(((x - self.loc) / self.scale) ** 2 + LOG_TWO_PI) / 2 - np.log(self.scale)

    def entropy(self) -> Array:
        return np.log(self.scale) + (1 + LOG_TWO_PI) / 2

    def _kl(self, q: Distribution) -> Array:
        ratio, distance = self.scale / q.scale, (self.loc - q.loc) / q.scale
        return (ratio**2 + distance**2 - 1) / 2 - np.log(ratio)


class StudentT(Distribution):
    """Student's t, with `df` degrees of freedom. `log_prob` and `entropy` need SciPy."""

    mean = property(lambda self: mg.where(self.df > 1, self.loc, np.nan))

    def __init__(self, df: ArrayLike, loc: Given = 0, scale: Given = 1, validate_args: Flag = None):
        self._read(locals(), df=POSITIVE, loc=REAL, scale=POSITIVE)

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / mg.where(self.df > 2, self.df - 2, 1)
        return mg.where(self.df > 1, mg.where(self.df > 2, finite, np.inf), np.nan)

    def _draw(self, df: Array) -> Array:
        if df.requires_grad:
            raise NotImplementedError("StudentT.rsample has no gradient for df. Pass df.detach().")
        spread = np.sqrt(df / 2) * np.exp(-random.log_gamma(df / 2) / 2)
        return self.loc + self.scale * spread * mg.randn_like(df)

    def _log_prob(self, x: Array) -> Array:
        df, z = self.df, (x - self.loc) / self.scale
        normaliser = np.log(self.scale * np.sqrt(df)) + betaln(df / 2, mg.full_like(df, 0.5))
        return -(df + 1) / 2 * np.log1p(z**2 / df) - normaliser

    def entropy(self) -> Array:
        half = (self.df + 1) / 2
        return half * (digamma(half) - digamma(self.df / 2)) - self._log_prob(self.loc)


class Uniform(Distribution):
    """Even from `low` to `high`."""

    mean = property(lambda self: (self.low + self.high) / 2)
    variance = property(lambda self: self._width**2 / 12)
    _width = property(lambda self: self.high - self.low)

    def __init__(self, low: ArrayLike, high: ArrayLike, validate_args: Flag = None):
        self._read(locals(), low=REAL, high=REAL)
        self._check("low", "below high", self.low < self.high)

    def _draw(self, low: Array) -> Array:
        return low + self._width * mg.rand_like(low)

    def _log_prob(self, x: Array) -> Array:
        is_inside = (self.low.astype(x.dtype) <= x) & (x <= self.high.astype(x.dtype))
        self._check("value", "from low to high", is_inside)
        return np.where(is_inside, -self.entropy(), -np.inf)

    def entropy(self) -> Array:
        return np.log(self._width)

    def _kl(self, q: Distribution) -> Array:
        is_inside = (q.low <= self.low) & (self.high <= q.high)
        return np.where(is_inside, np.log(q._width / self._width), np.inf)


class Exponential(Distribution):
    """A waiting time whose mean is `1 / rate`."""

    _support = NONNEGATIVE
    mean = stddev = property(lambda self: 1 / self.rate)
    variance = property(lambda self: self.rate**-2)

    def __init__(self, rate: ArrayLike, validate_args: Flag = None):
        self._read(locals(), rate=POSITIVE)

    def _draw(self, rate: Array) -> Array:
        return -np.log1p(-mg.rand_like(rate)) / rate

    def _log_prob(self, x: Array) -> Array:
        return np.log(self.rate) - self.rate * x

    def entropy(self) -> Array:
        return 1 - np.log(self.rate)

    def _kl(self, q: Distribution) -> Array:
        return q.rate / self.rate - np.log(q.rate / self.rate) - 1


class Gamma(Distribution):
    """Its mean is `concentration / rate`. `log_prob`, `entropy` and KL need SciPy."""

    has_rsample, _support = False, NONNEGATIVE
    mean = property(lambda self: self.concentration / self.rate)
    variance = property(lambda self: self.concentration / self.rate**2)

    def __init__(self, concentration: ArrayLike, rate: ArrayLike, validate_args: Flag = None):
        self._read(locals(), concentration=POSITIVE, rate=POSITIVE)

    def _draw(self, a: Array) -> Array:
        """Never 0, where `log_prob` may be infinite."""
        return np.maximum(np.exp(random.log_gamma(a)) / self.rate, np.finfo(a.dtype).tiny)

    def _log_prob(self, x: Array) -> Array:
        a, rate = self.concentration, self.rate
        return a * np.log(rate) + xlogy(a - 1, x) - rate * x - gammaln(a)

    def entropy(self) -> Array:
        a = self.concentration
        return gammaln(a) + (1 - a) * digamma(a) + a - np.log(self.rate)

    def _kl(self, q: Distribution) -> Array:
        a, b, ratio = self.concentration, q.concentration, q.rate / self.rate
        return (a - b) * digamma(a) - gammaln(a) + gammaln(b) - b * np.log(ratio) + a * (ratio - 1)


class Beta(Distribution):
    """The first share of a Dirichlet with two. `log_prob`, `entropy` and KL need SciPy."""

    has_rsample, _support = False, UNIT
    _first = property(lambda self: mg.stack([self.concentration1, self.concentration0], -1))
    _pair = property(lambda self: Dirichlet(self._first, validate_args=False))
    mean = property(lambda self: self._pair.mean[..., 0])
    variance = property(lambda self: self._pair.mean.prod(-1) / (self._pair._total[..., 0] + 1))

    def __init__(self, concentration1: Array, concentration0: Array, validate_args: Flag = None):
        self._read(locals(), concentration1=POSITIVE, concentration0=POSITIVE)

    def _draw(self, concentration: Array) -> Array:
        return self._pair._draw(concentration)[..., 0]

    def _log_prob(self, x: Array) -> Array:
        a, b = self.concentration1, self.concentration0
        return xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)


# Over vectors


class Dirichlet(Distribution):
    """A vector of shares that sum to 1. `log_prob`, `entropy` and KL need SciPy."""

    has_rsample, _support = False, NONNEGATIVE
    mean = property(lambda self: self.concentration / self._total)
    variance = property(lambda self: self.mean * (1 - self.mean) / (self._total + 1))
    _total = property(lambda self: self.concentration.sum(-1, keepdims=True))

    def __init__(self, concentration: ArrayLike, validate_args: Flag = None):
        self._read(locals(), event_axes=1, concentration=POSITIVE)

    def _draw(self, concentration: Array) -> Array:
        """Never 0 or 1, where `log_prob` may be infinite."""
        limits = np.finfo(concentration.dtype)
        return mg.softmax(random.log_gamma(concentration)).clip(limits.tiny, 1 - limits.epsneg)

    def _log_normaliser(self) -> Array:
        return gammaln(self.concentration).sum(-1) - gammaln(self._total[..., 0])

    def _log_prob(self, x: Array) -> Array:
        is_whole = abs(x.sum(-1, keepdims=True) - 1) < max(1e-5, 4 * np.finfo(x.dtype).eps)
        self._check("value", "shares that sum to 1", is_whole)
        return xlogy(self.concentration - 1, x).sum(-1) - self._log_normaliser()

    def _cross_entropy(self, q: Distribution) -> Array:
        mean_log = digamma(self.concentration) - digamma(self._total)
        return q._log_normaliser() - ((q.concentration - 1) * mean_log).sum(-1)

    def entropy(self) -> Array:
        return self._cross_entropy(self)

    def _kl(self, q: Distribution) -> Array:
        return self._cross_entropy(q) - self.entropy()


class MultivariateNormal(Distribution):
    """A normal vector, given its covariance, its precision, or the covariance's Cholesky factor."""

    variance = property(lambda self: (self.scale_tril**2).sum(-1))
    covariance_matrix = property(lambda self: self.scale_tril @ self.scale_tril.mT)
    precision_matrix = property(lambda self: (x := linalg.inv(self.scale_tril)).mT @ x)
    scale_tril = property(lambda self: mg.broadcast_to(self._factor, self._square))
    _factor = property(lambda self: mg.tril(as_dtype(self._matrix, self._dtype)))
    _log_det = property(lambda self: 2 * mg.log(mg.diagonal(self._factor, 0, -2, -1)).sum(-1))

    def __init__(
        self,
        loc: ArrayLike,
        covariance_matrix: Given = None,
        precision_matrix: Given = None,
        scale_tril: Given = None,
        validate_args: Flag = None,
    ):
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        require("MultivariateNormal", len(given) == 1, "the number of matrices", "1", len(given))
        diagonal = mg.diagonal(x := as_tensor(given[0]), 0, -2, -1)
        self._read(locals(), event_axes=1, loc=REAL, diagonal=POSITIVE)
        fits = same_shape(x.shape[-2:], self.event_shape * 2)
        require("MultivariateNormal", fits, "the matrix", "square, and as long as loc", x.shape)
        if scale_tril is None:
            x = as_dtype(x, self._dtype)
            is_symmetric = abs(x - x.mT) <= 1e-4 * abs(x).max((-2, -1), keepdims=True)
            self._check("matrix", "symmetric", is_symmetric)
            x = (x + x.mT) / 2
            x = linalg.cholesky(x if precision_matrix is None else linalg.inv(x))
        self._check("scale_tril", "a Cholesky factor", x == mg.tril(x))
        self._matrix, self._square = x, self._shape + self.event_shape

    def _squared_distance(self, rows: Array) -> Array:
        """Mahalanobis', summed over the rows. One inverse serves any number of them."""
        return ((rows @ linalg.inv(self._factor.mT)) ** 2).sum((-2, -1))

    def _draw(self, loc: Array) -> Array:
        return loc + (self._factor @ mg.randn_like(loc)[..., None])[..., 0]

    def _log_prob(self, x: Array) -> Array:
        distance = self._squared_distance((x - self.loc)[..., None, :])
        return -(distance + self.event_shape[0] * LOG_TWO_PI + self._log_det) / 2

    def entropy(self) -> Array:
        twice = self._log_det + self.event_shape[0] * (1 + LOG_TWO_PI)
        return np.broadcast_to(twice / 2, self.batch_shape)

    def _kl(self, q: Distribution) -> Array:
        trace = q._squared_distance(self._factor.mT)
        distance = q._squared_distance((self.loc - q.loc)[..., None, :])
        return (trace + distance - self.event_shape[0] + q._log_det - self._log_det) / 2


# Over whole numbers


def _either(name: str, probs: Given, logits: Given, constraint: Constraint) -> dict[str, Any]:
    """The constraint of the one that was given."""
    count = (probs is not None) + (logits is not None)
    require(name, count == 1, "the number of arguments among probs and logits", "1", count)
    return {"probs": constraint} if logits is None else {"logits": REAL}


class Categorical(Distribution):
    """An int64 index along the last axis of `probs`, which need not sum to 1, or of `logits`.

    A logit of `-inf` masks its class. As in PyTorch, `mean` and `variance` are NaN.

    >>> mg.distributions.Categorical(logits=[-np.inf, 0.0]).sample((3,))
    Tensor([1, 1, 1])
    """

    has_rsample, _draw = False, staticmethod(mg.categorical)
    _first = property(lambda self: self.logits)
    mean = variance = property(lambda self: mg.full_like(self.probs[..., 0], np.nan))

    @np.errstate(divide="ignore")
    def __init__(self, probs: Given = None, logits: Given = None, validate_args: Flag = None):
        self._read(locals(), event_axes=1, **_either("Categorical", probs, logits, NONNEGATIVE))
        x, self.event_shape = self.probs if logits is None else self.logits, ()
        is_possible = np.isfinite(np.log(x.max(-1)) if logits is None else x.max(-1))
        self._check("total", "finite and above 0 in each row", is_possible)
        self.probs: Array = x / x.sum(-1, keepdims=True) if logits is None else mg.softmax(x)
        self.logits: Array = mg.log(self.probs) if logits is None else mg.log_softmax(x)

    def log_prob(self, value: ArrayLike) -> Tensor:
        x, count = as_tensor(value), self.logits.shape[-1]
        self._check("value", f"a count below {count}", COUNT[1](x) & (x < count))
        x, logits = x.astype(int), assemble.with_rank(self.logits, x.ndim + 1)
        return mg.take_along_axis(logits, assemble.with_rank(x[..., None], logits.ndim)).sum(-1)

    def entropy(self) -> Array:
        return -times_log(self.probs, self.logits).sum(-1)

    def _kl(self, q: Distribution) -> Array:
        """Infinite where `q` rules out what `p` does not, even if that rounds to 0."""
        terms = times_log(self.probs, self.logits) - times_log(self.probs, q.logits)
        return np.where(np.isinf(q.logits) & ~np.isinf(self.logits), np.inf, terms).sum(-1)


class Bernoulli(Distribution):
    """1.0 with the probability `probs`, or `sigmoid(logits)`, and otherwise 0.0."""

    has_rsample, _support = False, BINARY
    mean = property(lambda self: self.probs)
    variance = property(lambda self: self._pair.probs.prod(-1))

    def __init__(self, probs: Given = None, logits: Given = None, validate_args: Flag = None):
        self._read(locals(), **_either("Bernoulli", probs, logits, UNIT))

    def __getattr__(self, name: str) -> Array:
        """Whichever of `probs` and `logits` was not given follows from the other."""
        if name not in ("probs", "logits") or name in self._given:
            return super().__getattr__(name)
        return mg.sigmoid(self.logits) if name == "probs" else np.subtract(*self._logs()[::-1])

    @np.errstate(divide="ignore")
    def _logs(self) -> tuple[Array, Array]:
        """Of 0 and of 1. From logits they are finite even where a probability rounds to 0."""
        x, is_probs = self._first, "probs" in self._given
        return (np.log1p(-x), np.log(x)) if is_probs else (-mg.softplus(x), -mg.softplus(-x))

    @property
    def _pair(self) -> Categorical:
        x, is_probs = self._first, "probs" in self._given
        shares = (1 - x, x) if is_probs else (mg.sigmoid(-x), mg.sigmoid(x))
        pair = Categorical(mg.stack(shares, -1), validate_args=False)
        pair.logits = mg.stack(self._logs(), -1)
        return pair

    def _draw(self, like: Array) -> Array:
        return (mg.rand_like(like) < self.probs).astype(like.dtype)

    def _log_prob(self, x: Array) -> Array:
        log_of_0, log_of_1 = self._logs()
        return times_log(1 - x, log_of_0) + times_log(x, log_of_1)


class Poisson(Distribution):
    """A count, as a float, whose mean is `rate`. `log_prob` and KL need SciPy."""

    has_rsample, _support, _draw = False, COUNT, random.poisson
    mean = variance = property(lambda self: self.rate)

    def __init__(self, rate: ArrayLike, validate_args: Flag = None):
        self._read(locals(), rate=NONNEGATIVE)

    def _log_prob(self, x: Array) -> Array:
        return xlogy(x, self.rate) - self.rate - gammaln(x + 1)

    def _kl(self, q: Distribution) -> Array:
        return xlogy(self.rate, self.rate) - xlogy(self.rate, q.rate) - self.rate + q.rate


__all__ = ["Distribution", "kl_divergence"]
__all__ += [kind.__name__ for kind in Distribution.__subclasses__()]
