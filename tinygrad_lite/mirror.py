"""How `tinygrad_lite.numpy` and `tinygrad_lite.scipy` stand in for the libraries themselves.

A mirror of a module has all of the module's names, and calls its functions by one rule:

- Before the call, a list that holds Values is stacked into one, so that NumPy hands the call over.
- After it, inside a transform or `jit`, a new float array becomes a constant Value, so that other
  Values can be assigned into it.
"""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from .arrays.data import SCALARS, Array, differentiable, lift
from .arrays.operand import TABLE, Operand
from .core.value import Value, data_of
from .graph.modes import current_mode
from .graph.zero_d import as_ndarray
from .ops.dispatch import Function
from .ops.plain_views import lend

# To these, a list is a list of arrays, and not one array.
JOINS = {np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack}
JOINS |= {np.linalg.multi_dot, np.select, np.choose, np.piecewise, np.lexsort}
AS_THEY_ARE = {Value, *SCALARS}  # arguments of these types need no looking into


def holds_values(x: object) -> bool:
    """Whether `x` is a Value or a stand-in of `jit`, or a list or object array with one inside."""
    if type(x) is np.ndarray:
        return x.dtype.kind == "O" and holds_values(list(x.flat))
    if isinstance(x, (list, tuple)):
        return not SCALARS.issuperset(map(type, x)) and any(map(holds_values, x))
    return isinstance(x, Operand)


def stacked(x: Array) -> Array:
    if isinstance(x, Operand) or not holds_values(x):
        return x
    try:
        return lift(x)
    except ValueError:  # arrays of different shapes, such as the bins of `histogram2d`
        return list(map(stacked, x))


def _each_stacked(x: Array) -> Array:
    return list(map(stacked, x)) if isinstance(x, (list, tuple)) and holds_values(x) else stacked(x)


def _takes_arrays(function: Function) -> bool:
    """Whether nested lists mean arrays here. To `np.block` and `np.add.at` they mean places."""
    if type(getattr(function, "__self__", function)) is np.ufunc:
        return function.__name__ != "at"
    return function in TABLE and function is not np.block


def assignable(result: Array, args: Sequence[object]) -> Array:
    """`result`, with each new float array in a form that what is being followed can be put into."""
    mode = current_mode()
    needs_values = mode.in_transform or mode.examples
    if mode.in_rule or not (needs_values or mode.trace) or isinstance(result, Value):
        return result
    if type(result) in (list, tuple) or hasattr(type(result), "_make"):  # a named tuple
        items = [assignable(item, args) for item in result]
        return getattr(result, "_make", type(result))(items)
    if isinstance(result, np.random.Generator | np.random.RandomState):
        return Mirrored(result)
    if not _is_new_float_array(result, args):
        return result
    # NumPy may have given a view of an operand's numbers. A copy of that would miss later writes.
    for x in args if type(result) is np.ndarray else ():
        if isinstance(x, Value) and _is_view(result, data := data_of(x)):
            is_all = (result.shape, result.strides) == (data.shape, data.strides)
            return x if is_all else lend(x, result.view())
        if isinstance(x, Operand) and not result.flags.writeable and all(result.strides):
            return lend(x, result)  # a stand-in hands out its numbers read-only
    if needs_values:
        return as_ndarray(Value(result, requires_grad=False))
    return result if isinstance(result, Operand) else mode.trace.constant(result)


def _is_new_float_array(x: Array, args: Sequence[object]) -> bool:
    """A write into a view of an argument must reach that argument, so a view stays as it is."""
    if x.__class__ is not np.ndarray or not differentiable(x.dtype):
        return False
    if isinstance(x, Operand):  # a stand-in of `jit`
        return x._link is None and not any(x is arg for arg in args)
    return not any(_is_view(x, arg) for arg in args)


def _is_view(x: Array, base: Array) -> bool:
    plain = type(x) is np.ndarray and issubclass(type(base), np.ndarray)
    return plain and np.may_share_memory(x, base)


class Mirrored:
    """A function or other object of NumPy or SciPy, under the rule. Its methods are too.

    `ours` takes the calls that hold Values, where the original would not hand them over.
    """

    def __init__(self, original: Any, path: str = "", ours: Function | None = None) -> None:
        self.__wrapped__, self.__doc__ = original, original.__doc__
        self._path, self._ours = path, ours

    def __call__(self, *args: object, **kwargs: object) -> Array:
        function, given = self.__wrapped__, (*args, *kwargs.values())
        if self._ours:
            function = self._ours if holds_values(given) else function
        elif not AS_THEY_ARE.issuperset(map(type, given)) and _takes_arrays(function):
            stack = _each_stacked if function in JOINS else stacked
            args = tuple(map(stack, args))
            kwargs = {k: x if k == "out" else stack(x) for k, x in kwargs.items()}
        return assignable(function(*args, **kwargs), given)

    def __getitem__(self, key: object) -> Array:
        return Mirrored(self.__wrapped__.__getitem__, ours=self._ours)(key)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return found if name.startswith("_") else _mirrored(found, f"{self._path}.{name}")

    # To everything else, it is the original.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[object, ...]:
        if ":" in self._path:
            return pkgutil.resolve_name, (self._path,)
        return Mirrored, (self.__wrapped__,)


def _mirrored(found: object, path: str) -> object:
    if not callable(found) or isinstance(found, type):
        return found
    ours = {"shuffle": _shuffle, "permutation": _permutation}.get(getattr(found, "__name__", ""))
    return Mirrored(found, path, ours and partial(ours, found))


def _permutation(permutation: Function, x: Array, axis: int = 0) -> Array:
    x = stacked(x)
    return np.take(x, permutation(x.shape[axis]), axis) if x.ndim else permutation(int(x))


def _shuffle(shuffle: Function, x: Array, axis: int = 0) -> None:
    """NumPy would swap a Value's rows as it does a list's, which goes wrong as they are views."""
    if not isinstance(x, Operand):
        return shuffle(x)
    order = np.arange(x.shape[axis])
    shuffle(order)
    x[...] = np.take(x, order, axis)  # type: ignore[index]


def instead_of(original: Function) -> Callable[[Function], Mirrored]:
    """Make a function that is the decorated one where given a Value, and otherwise `original`."""
    return lambda ours: Mirrored(original, f"{ours.__module__}:{ours.__name__}", ours)


def mirror(module: str) -> None:
    """Give our module of this name every name of its original that it does not define."""
    namespace, original = vars(sys.modules[module]), import_module(module.partition(".")[2])

    def find(name: str) -> object:
        found = getattr(original, name)
        if isinstance(found, ModuleType) and found.__name__ == f"{original.__name__}.{name}":
            return import_module(f"{module}.{name}")
        return namespace.setdefault(name, _mirrored(found, f"{module}:{name}"))

    namespace.update(__getattr__=find, __dir__=lambda: dir(original))
    if hasattr(original, "__path__"):
        namespace.setdefault("__path__", [])


class _Submodules:
    """Imports the mirrors that have no file, such as `tinygrad_lite.scipy.optimize`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        ours = name.startswith((f"{__package__}.numpy.", f"{__package__}.scipy."))
        return ModuleSpec(name, self) if ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        mirror(module.__name__)


sys.meta_path.append(_Submodules())  # type: ignore[arg-type]
