"""Pickling for objects that hold lambdas, as ops do."""

from __future__ import annotations

import pkgutil
import sys
from typing import Self, SupportsIndex

import numpy as np

from .operand import TABLE, Operand

_PACKAGE = __name__.partition(".")[0]


class Named:
    """Is pickled by the name that a module knows it by, and is never copied."""

    module: str | None = None  # where to look for that name; by default, in this library

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        for module in list(sys.modules):
            if module == self.module != "__main__" or module.startswith(_PACKAGE + "."):
                for name, found in vars(sys.modules[module]).items():
                    if found is self:
                        return pkgutil.resolve_name, (f"{module}:{name}",)
        for key, found in TABLE.items():
            if found is self and isinstance(key, np.ufunc) and self.module is None:
                return _op_of, (key,)
        return super().__reduce_ex__(protocol)


def _op_of(ufunc: np.ufunc) -> object:
    return TABLE[Operand._find_ufunc](ufunc)
