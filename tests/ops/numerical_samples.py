"""Samples of linear algebra, of SciPy's ufuncs, and of NumPy's functions that are composed."""

import numpy as np
import scipy.special

import minigrad as mg
from minigrad.autograd.tensor import as_tensor
from minigrad.ops.sampled import searchsorted
from tests.ops.sample import Sample

SPECIAL = """erf erfc erfinv ndtr log_ndtr ndtri expit logit log_expit gamma gammaln digamma entr
    betaln xlogy xlog1py"""


def special(name):
    ufunc = getattr(scipy.special, name)
    return Sample(
        lambda *xs: as_tensor(ufunc(*xs)), *[(2, 3), (3,)][: ufunc.nin], domain=(0.15, 0.85)
    )


def joined(fn, *args):
    return lambda *arrays: mg.concatenate(fn(*arrays, *args), axis=None)


TRIANGLE = np.array([[2.0, 0.3, -0.6], [0.7, -1.5, 0.4], [-0.2, 0.9, 1.8]])
SAMPLES = {
    **{name: special(name) for name in SPECIAL.split()},
    "det": Sample(mg.linalg.det, (2, 3, 3)),
    "eigh": Sample(joined(mg.linalg.eigh), (2, 3, 3)),
    "eigvalsh": Sample(mg.linalg.eigvalsh, (2, 3, 3)),
    "svd": Sample(joined(mg.linalg.svd), (2, 3, 2)),
    "svdvals": Sample(mg.linalg.svdvals, (2, 2, 3)),
    "qr": Sample(joined(mg.linalg.qr, "complete"), (2, 3, 2)),
    "pinv": Sample(mg.linalg.pinv, (2, 3, 2)),
    "solve_triangular": Sample(mg.linalg.solve_triangular, TRIANGLE, (2, 3, 2)),
    "cumprod": Sample(lambda x: mg.cumprod(x, 1), (2, 3)),
    "searchsorted": Sample(searchsorted, (2, 3), np.array([-1.5, -0.1, 1.2])),
}
