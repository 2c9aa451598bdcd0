"""Modules that hold numbered or named members."""

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Generic, TypeVar

from minigrad.engine import Tensor
from minigrad.frontend import expect_type
from minigrad.nn.module import Member, Module
from minigrad.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterList", "Sequential"]

Self = TypeVar("Self", bound="_ModuleSequence[Any]")


class _ModuleSequence(Module, Generic[Member]):
    """Members in order, as in a list. Each is an attribute, named by its number by default."""

    _kind: ClassVar[type] = Module
    _names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Member]:
        return (getattr(self, name) for name in self._names)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._slice(self._names[index])
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, member: Member) -> None:
        self._register(self._name_at(index), self._checked(member), self._kind)

    def __delitem__(self, index: int | slice) -> None:
        members = list(self)
        del members[index]
        self._renumber(members)

    def __setattr__(self, name: str, value: Any) -> None:
        is_new, was_member = name not in vars(self), isinstance(vars(self).get(name), self._kind)
        super().__setattr__(name, value)
        if isinstance(value, self._kind) and is_new:
            self._names = (*self._names, name)
        elif isinstance(value, self._kind) != was_member:
            self._names = tuple(self._own(self._kind))

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._names = tuple(other for other in self._names if other != name)

    def __iadd__(self: Self, members: Iterable[Any]) -> Self:
        return self.extend(members)

    def append(self: Self, member: Any) -> Self:
        number = len(self)
        while vars(self).get(str(number)) is not None:  # a slice of a Sequential keeps its numbers
            number += 1
        self._register(str(number), self._checked(member), self._kind)
        return self

    def extend(self: Self, members: Iterable[Any]) -> Self:
        for member in [self._checked(member) for member in members]:
            self.append(member)
        return self

    def insert(self, index: int, member: Member) -> None:
        members = list(self)
        members.insert(index, self._checked(member))
        self._renumber(members)

    def pop(self, index: int = -1) -> Any:
        member = self[index]
        del self[index]
        return member

    def _checked(self, member: Any) -> Any:
        wanted = f"instances of {self._kind.__name__}"
        mend = "Unpack a list with *." if isinstance(member, (list, tuple)) else ""
        expect_type(type(self).__name__, isinstance(member, self._kind), wanted, member, mend)
        return member

    def _name_at(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{type(self).__name__}: no index {index} among {len(self)} members.")
        return self._names[index]

    def _renumber(self, members: list[Member]) -> None:
        names, self._names = self._names, ()
        for name in names:
            delattr(self, name)
        self.extend(members)

    def _slice(self, names: tuple[str, ...]) -> Module:
        members = [getattr(self, name) for name in names]
        return ModuleList(members) if self._kind is Module else ParameterList(members)


class Sequential(_ModuleSequence[Module]):
    """Layers that run one after another. Given one dict of them, it keeps their names.

    >>> mg.nn.Sequential(mg.nn.Linear(4, 2), mg.nn.ReLU())
    Sequential(
      (0): Linear(in_features=4, out_features=2, bias=True)
      (1): ReLU()
    )
    """

    def __init__(self, *layers: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            for name, layer in layers[0].items():
                self.add_module(name, self._checked(layer))
        else:
            self.extend(layers)

    def forward(self, input: Any) -> Any:
        for name in self._names:
            input = getattr(self, name)(input)
        return input

    def _slice(self, names: tuple[str, ...]) -> Module:
        return Sequential({name: getattr(self, name) for name in names})


class ModuleList(_ModuleSequence[Module]):
    """A list whose layers are trained and saved with the Module that holds it.

    >>> list(mg.nn.ModuleList([mg.nn.Linear(2, 2, bias=False)]).state_dict())
    ['0.weight']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ParameterList(_ModuleSequence[Parameter]):
    """`ModuleList` for Parameters. A plain Tensor is made into one."""

    _kind = Parameter

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _checked(self, member: Any) -> Any:
        return Parameter(member) if type(member) is Tensor else super()._checked(member)

    def extra_repr(self) -> str:
        return "\n".join(f"({i}): Parameter of shape {p.shape}" for i, p in enumerate(self))


class ModuleDict(Module):
    """`ModuleList` with names in place of numbers."""

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(modules or {})

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        for name, module in dict(modules).items():
            self[name] = module

    def __getitem__(self, name: str) -> Module:
        if not isinstance(module := vars(self).get(name), Module):
            raise KeyError(name)
        return module

    def __setitem__(self, name: str, module: Module) -> None:
        self.add_module(name, module)

    def __delitem__(self, name: str) -> None:
        if name not in self.keys():
            raise KeyError(name)
        delattr(self, name)

    def __len__(self) -> int:
        return len(self.keys())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def keys(self) -> KeysView[str]:
        return self._own(Module).keys()

    def values(self) -> ValuesView[Module]:
        return self._own(Module).values()

    def items(self) -> ItemsView[str, Module]:
        return self._own(Module).items()
