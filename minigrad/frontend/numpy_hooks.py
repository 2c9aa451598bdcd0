"""NumPy's functions on Tensors: ours if there is one, else NumPy's if no gradient is lost."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.engine import Tensor, context, is_pandas, on_card, read_only, to_host
from minigrad.frontend import scipy_calls, writing
from minigrad.frontend.grad_mode import Unpriced, check_can_drop_grad
from minigrad.frontend.hints import hint_for, raise_hint
from minigrad.ops.registry import FUNCTIONS
from minigrad.ops.special import SPECIAL

Keywords = dict[str, Any]

# Functions whose answers have no gradient to lose.
_BLIND = {
    *(np.allclose, np.isclose, np.array_equal, np.array_equiv, np.array2string, np.array_repr),
    *(np.nonzero, np.flatnonzero, np.count_nonzero, np.searchsorted, np.digitize, np.signbit),
    *(np.may_share_memory, np.shares_memory, np.isrealobj, np.iscomplexobj, np.isin),
    *(np.argpartition, np.nanargmax, np.nanargmin, np.isneginf, np.isposinf),
    *(np.empty_like, np.zeros_like, np.ones_like, np.tril_indices_from, np.triu_indices_from),
}
# SciPy calls these where it wants an array, as on the gradient that an objective returns.
_CONVERTERS = (np.atleast_1d, np.atleast_2d)
_WRITERS = (np.copyto, np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal)
_ARRAY_UFUNC = np.ndarray.__array_ufunc__
# NumPy's defaults, for the functions whose signatures do not state them.
_DEFAULTS: dict[str, list[Any]] = {"dtype": [None], "where": [True], "order": ["K"]}
_DEFAULTS |= {"subok": [True], "casting": ["safe", "same_kind"]}


FUNCTIONS[np.shape] = lambda a: a.shape
FUNCTIONS[np.real] = FUNCTIONS[np.conjugate] = FUNCTIONS[np.copy]  # no Tensor is complex
FUNCTIONS[np.imag] = FUNCTIONS[np.zeros_like]
FUNCTIONS[np.ndim] = lambda a: a.ndim
FUNCTIONS[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]
FUNCTIONS[np.result_type] = lambda *xs: np.result_type(
    *(x.dtype if isinstance(x, Tensor) else x for x in xs)
)


def has_own_hook(value: object) -> bool:
    """Whether it is another library's array that wants to be asked, as NEP 13 has it.

    pandas does not count: it would ask us in turn.
    """
    hook = getattr(type(value), "__array_ufunc__", _ARRAY_UFUNC)
    is_ours = hook is _ARRAY_UFUNC or isinstance(value, Tensor) or on_card(value)
    return not (is_ours or is_pandas(value))


def array_function(self: Tensor, function: Any, types: Any, args: Any, kwargs: Keywords) -> Any:
    plain = np.ndarray.__array_function__
    if not all(issubclass(kind, Tensor) or kind.__array_function__ is plain for kind in types):
        return NotImplemented
    if function in _CONVERTERS and scipy_calls.is_scipy_frame(sys._getframe(1)):
        return _leave_to_numpy(function, f"np.{function.__name__}", args, kwargs, writes=False)
    return call_function(function, args, kwargs)


def call_function(function: Any, args: Any, kwargs: Keywords) -> Any:
    if function in FUNCTIONS:
        ours = FUNCTIONS[function]
        if "out" in kwargs and kwargs["out"] is None:
            del kwargs["out"]
        try:
            return ours(*args, **kwargs)
        except NotImplementedError:
            pass  # an option that only NumPy has
        except TypeError as error:
            if _accepts(ours, args, kwargs) or not _accepts(function, args, kwargs):
                raise_hint(error, kwargs)
                raise
            fewer = _without_defaults(function, kwargs)
            if fewer.keys() != kwargs.keys():
                return call_function(function, args, fewer)
    name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
    return _leave_to_numpy(function, name, args, kwargs, writes=function in _WRITERS)


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    if any(map(has_own_hook, (*args, *kwargs.get("out", ())))):
        return NotImplemented
    name, ours = f"np.{ufunc.__name__}", FUNCTIONS.get(ufunc)
    if ours is None and scipy_calls.is_special(ufunc):
        name, ours = f"scipy.special.{ufunc.__name__}", SPECIAL.get(ufunc.__name__)
    if method == "at" and ufunc is np.add and isinstance(args[0], Tensor):
        return writing.setitem(args[0], args[1], args[2], adds=True)
    if method != "__call__":
        function = getattr(ufunc, method)
        return _leave_to_numpy(function, f"{name}.{method}", args, kwargs, writes=method == "at")
    if ours is not None and not (kwargs and _without_defaults(ufunc, kwargs)):
        return ours(*args)
    return _leave_to_numpy(ufunc, name, args, kwargs, writes=False)


def _without_defaults(function: Any, kwargs: Keywords) -> Keywords:
    """The keywords that ask NumPy for something other than what it would do anyway."""
    try:
        defaults = {p.name: p.default for p in inspect.signature(function).parameters.values()}
    except ValueError:  # compiled, with no signature to ask
        defaults = {}

    def is_default(key: str, value: Any) -> bool:
        stated = defaults.get(key, inspect.Parameter.empty)
        is_stated = stated is None or isinstance(stated, (bool, int, float, str))
        usual = [stated] if is_stated else [stated, *_DEFAULTS.get(key, ())]
        return any(type(value) is type(default) and value == default for default in usual)

    return {key: value for key, value in kwargs.items() if not is_default(key, value)}


def _accepts(function: Callable[..., Any], args: Any, kwargs: Keywords) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # compiled, with no signature to ask
        pass
    return True


def _leave_to_numpy(function: Any, name: str, args: Any, kwargs: Keywords, writes: bool) -> Any:
    call = name + (f" with {', '.join(f'{key}=' for key in kwargs)}" if kwargs else "")
    outs = kwargs.get("out")
    targets = [*(outs if isinstance(outs, tuple) else [outs]), *(args[:1] if writes else ())]
    if any(isinstance(target, Tensor) for target in targets):
        mend = hint_for("idiom.at") if name.endswith(".at") else "Use x[...] = value."
        raise TypeError(f"{call} cannot write into a Tensor. {mend}")
    mend = hint_for(f"idiom.{name}", "Pass t.detach(), or give it a rule with mg.op.")
    if name.startswith("scipy."):
        mend = scipy_calls.mend_for(name)
    if outs is not None:
        mend = "For an array `a`, write `a = a + t` in place of `a += t`."

    def unwrap(value: Any) -> Any:
        if isinstance(value, Tensor):
            if function not in _BLIND:
                check_can_drop_grad(value, f"{call} has no backward rule: it", mend)
            return read_only(to_host(value.data))
        if isinstance(value, (str, bytes)) or not isinstance(value, Sequence):
            return value
        return (tuple if isinstance(value, tuple) else list)(map(unwrap, value))

    result = function(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
    if function not in _BLIND:
        context.interpreter.note(Unpriced(f"{call} has no cost rule"))
    return result
