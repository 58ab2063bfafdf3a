"""Modules that hold a row of other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from ..arrays.data import Array
from .module import Module


class ModuleList(Module):
    """A list of modules, under the keys "0", "1" and so on. A plain list works as well."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        super().__init__()
        self.extend(modules)

    def _add(self, key: str, module: object) -> None:
        if isinstance(module, list | tuple):
            raise TypeError(
                f"{type(self).__name__} holds modules, not lists of them; unpack the list with *"
            )
        if not isinstance(module, Module):
            raise TypeError(
                f"{type(self).__name__} holds modules, such as nn.ReLU(): got {module!r:.60}"
            )
        setattr(self, key, module)

    def _keys(self) -> list[str]:
        return [key for key, item in vars(self).items() if isinstance(item, Module)]

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        return self.extend([module])

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        start = max([len(self), *(int(key) + 1 for key in self._keys() if key.isdecimal())])
        for i, module in enumerate(list(modules), start):
            self._add(str(i), module)
        return self

    def __iter__(self) -> Iterator[Module]:
        return iter([item for item in vars(self).values() if isinstance(item, Module)])

    def __len__(self) -> int:
        return len(self._keys())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        part = Sequential() if isinstance(self, Sequential) else ModuleList()
        vars(part).update({key: vars(self)[key] for key in self._keys()[index]})
        part.training = self.training
        return part

    def __setitem__(self, index: int, module: Module) -> None:
        self._add(self._keys()[index], module)


class Sequential(ModuleList):
    """Calls its modules in turn, each on the last one's result. One dict of them names them."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        names = modules[0] if len(modules) == 1 and isinstance(modules[0], Mapping) else None
        for key, module in enumerate(modules) if names is None else names.items():
            self._add(str(key), module)

    def forward(self, x: Array) -> Array:
        for module in self:
            x = module(x)
        return x
