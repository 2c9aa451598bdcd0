"""minigrad: a small autodiff framework on NumPy, with FLOP counts and gradient checks.

A module that is imported with `*` lists its public names in its own `__all__`.
"""

import sys as _sys
import typing as _typing

from minigrad import _lazy
from minigrad import autograd as autograd
from minigrad import linalg as linalg
from minigrad.autograd.spec import Spec as Spec
from minigrad.autograd.tensor import Tensor as Tensor
from minigrad.frontend import hints as _hints
from minigrad.frontend import recovery as _recovery
from minigrad.frontend.grad_mode import no_grad as no_grad
from minigrad.frontend.user_ops import op as op
from minigrad.kernels import get_num_threads as get_num_threads
from minigrad.kernels import set_num_threads as set_num_threads
from minigrad.kernels import use_kernels as use_kernels
from minigrad.ops.functions import *
from minigrad.transforms.batching import *
from minigrad.transforms.derivatives import *
from minigrad.transforms.jacobians import *
from minigrad.transforms.scan import *
from minigrad.transforms.tape import Tape as Tape

__version__ = "0.2.0"

# Stored pickles of jitted Modules and methods look for `jit` here.
for _name in ("minigrad.compiler.runtime", "minigrad.compiler.runtime.jitted"):
    _sys.modules[_name] = _sys.modules[__name__]

if _typing.TYPE_CHECKING:
    from minigrad import data as data
    from minigrad import distributions as distributions
    from minigrad import nn as nn
    from minigrad import optim as optim
    from minigrad.capture import *
    from minigrad.checks import *
    from minigrad.costs import *
    from minigrad.export import *
    from minigrad.nn.stateless import functional_call as functional_call
    from minigrad.training import *
    from minigrad.viz import *
else:
    __all__ = _lazy.public_names(globals())
    _hints.explain_functions(globals())
    autograd.grad = _recovery.recovering(autograd.grad)
    autograd.__getattr__ = _hints.lacking(autograd.__name__, "torch.autograd")

    def __getattr__(name: str) -> object:
        return _lazy.load(name) or _hints.lacking(__name__, "torch")(name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
