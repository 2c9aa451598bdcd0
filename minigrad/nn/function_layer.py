"""Constructors that take their arguments from a function, or from another constructor."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from minigrad.engine import ArrayLike, Tensor
from minigrad.nn.layer import UNSUPPORTED, Layer, check_supported
from minigrad.ops.arguments import Init, taking


class FunctionLayer(Layer):
    """`class ELU(FunctionLayer, function=elu)` makes `ELU(alpha)(x)` mean `elu(x, alpha)`.

    The function's arguments after its inputs, less the one in `without`, are the layer's settings.
    The constructor takes them and keeps them as attributes, which `forward` reads at each call.
    """

    _function: Callable[..., Tensor]
    _settings: list[str]

    def __init_subclass__(
        cls, function: Callable[..., Tensor] | None = None, without: str = "", **kwargs: Any
    ) -> None:
        super().__init_subclass__(**kwargs)
        if function is None:
            return
        parameters = dict(inspect.signature(function).parameters)
        settings = [name for name in parameters if name not in ("input", "target", without)]
        cls._function = staticmethod(function)
        cls._settings = [name for name in settings if name not in UNSUPPORTED]
        if cls.__init__ is FunctionLayer.__init__:  # it has no constructor of its own
            arguments = cls._arguments([parameters[name] for name in settings])
            cls.__init__ = taking(arguments, cls.__init__)  # type: ignore[method-assign]

    @classmethod
    def _arguments(cls, settings: list[inspect.Parameter]) -> list[inspect.Parameter]:
        """What the constructor takes. `training` comes from the layer's mode."""
        return [setting for setting in settings if setting.name != "training"]

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__()
        for name, value in settings.items():
            if name not in UNSUPPORTED:
                setattr(self, name, value)
        self._check(settings)
        check_supported(type(self).__name__, settings)

    def _check(self, settings: dict[str, Any]) -> None:
        """Check and complete the stored settings, so that a mistake shows at once."""

    def forward(self, input: ArrayLike) -> Tensor:
        return self._function(input, **{name: getattr(self, name) for name in self._settings})

    if TYPE_CHECKING:  # a type checker cannot see the settings

        def __getattr__(self, name: str) -> Any: ...


def with_arguments_of(base: Init, **before: str) -> Callable[[Init], Init]:
    """For an `__init__` that names only what it adds to `base`, and passes on `**others`.

    Each of its own arguments goes `before` one of the others.
    """

    def extend(init: Init) -> Init:
        own, (_, *others) = inspect.signature(init), inspect.signature(base).parameters.values()
        merged = [other for other in others if other.name not in before]
        for name, following in before.items():
            merged.insert([each.name for each in merged].index(following), own.parameters[name])
        return taking(merged, init)

    return extend
