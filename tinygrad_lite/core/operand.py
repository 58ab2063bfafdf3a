"""What makes an object look like an ndarray: operators, methods and NumPy's two protocols.

Nothing is computed here. Each call finds its op in `TABLE`, which the `ops` package fills.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self, TypeVar, overload

import numpy as np

# Keyed by the NumPy function that an entry implements, or by a name where NumPy has none.
TABLE: dict[Any, Any] = {}

T = TypeVar("T")


class Method(Protocol):
    """Tells editors that a generated method returns its own class."""

    @overload
    def __get__(self, instance: None, owner: type[T]) -> Callable[..., T]: ...
    @overload
    def __get__(self, instance: T, owner: Any = None) -> Callable[..., T]: ...


def method(function: Any) -> Method:
    """Turn `np.f(x, ...)` into `x.f(...)`."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) > 1:
            return TABLE["call function"](function, (self, *args), kwargs)
        return TABLE[function](self, *args)

    call.__doc__ = f"The same as `np.{function.__name__}(self, ...)`."
    return call


def binary(ufunc: np.ufunc, reflected: bool = False) -> Any:
    def call(self: Any, other: Any) -> Any:
        if getattr(other, "__array_ufunc__", True) is None:  # NumPy's way to say "ask me"
            return NotImplemented
        return TABLE[ufunc](other, self) if reflected else TABLE[ufunc](self, other)

    return call


def _equality(ufunc: np.ufunc) -> Any:
    compare = binary(ufunc)
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else compare(self, other)
    )


def _unpacked(args: tuple[Any, ...]) -> Any:
    """Shapes and axes may be given as one tuple or as several arguments."""
    return args[0] if len(args) == 1 else args


class Operand:
    """The base of `Value`, and of the stand-ins for plain arrays that `jit` traces with."""

    __slots__ = ()
    # These make `other * operand` ask us first, for NumPy's subclasses and for pandas.
    __array_priority__ = __pandas_priority__ = 10_000
    _rank = 0  # of an op's operands, the one of highest rank applies it
    _traced = False  # its numbers are only an example, so Python may not look at them

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    @staticmethod
    def _apply(op: Any, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _plain(self, purpose: str) -> Any:
        """The plain number or array, or an error if `purpose` would lose something."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: Any, **kwargs: Any) -> Any:
        if how == "__call__" and not kwargs and ufunc in TABLE:
            return TABLE[ufunc](*args)
        return TABLE["call ufunc"](ufunc, how, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return TABLE["call function"](function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._plain("conversion to a plain array"), dtype, copy=copy or None)

    def _entries(self) -> np.ndarray:
        """An object array of the entries, which is all that `np.array` can keep of an operand."""
        entries = np.empty(self.shape, object)
        for index in np.ndindex(self.shape):
            entries[index] = self[index] if index else self
        return entries

    def __float__(self) -> float:
        return float(self._plain("float(), which `math` functions and `array[i] = ...` call,"))

    def __int__(self) -> int:
        return int(self._plain("int()"))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no len() and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Self:
        return TABLE["getitem"](self, key)

    def __round__(self, digits: int = 0) -> Self:
        return TABLE[np.round](self, digits)

    __add__, __radd__ = binary(np.add), binary(np.add, True)
    __sub__, __rsub__ = binary(np.subtract), binary(np.subtract, True)
    __mul__, __rmul__ = binary(np.multiply), binary(np.multiply, True)
    __truediv__, __rtruediv__ = binary(np.divide), binary(np.divide, True)
    __floordiv__, __rfloordiv__ = binary(np.floor_divide), binary(np.floor_divide, True)
    __mod__, __rmod__ = binary(np.remainder), binary(np.remainder, True)
    __divmod__, __rdivmod__ = binary(np.divmod), binary(np.divmod, True)
    __pow__, __rpow__ = binary(np.power), binary(np.power, True)
    __matmul__, __rmatmul__ = binary(np.matmul), binary(np.matmul, True)
    __and__, __rand__ = binary(np.bitwise_and), binary(np.bitwise_and, True)
    __or__, __ror__ = binary(np.bitwise_or), binary(np.bitwise_or, True)
    __xor__, __rxor__ = binary(np.bitwise_xor), binary(np.bitwise_xor, True)
    __lt__, __le__ = binary(np.less), binary(np.less_equal)
    __gt__, __ge__ = binary(np.greater), binary(np.greater_equal)
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __hash__ = object.__hash__
    __neg__, __pos__ = method(np.negative), method(np.positive)
    __abs__, __invert__ = method(np.absolute), method(np.invert)

    sum, mean, prod = method(np.sum), method(np.mean), method(np.prod)
    var, std, trace = method(np.var), method(np.std), method(np.trace)
    min, max, clip = method(np.min), method(np.max), method(np.clip)
    argmin, argmax, argsort = method(np.argmin), method(np.argmax), method(np.argsort)
    any, all, round = method(np.any), method(np.all), method(np.round)
    cumsum, cumprod, dot = method(np.cumsum), method(np.cumprod), method(np.dot)
    ravel, squeeze, swapaxes = method(np.ravel), method(np.squeeze), method(np.swapaxes)
    repeat, take, diagonal = method(np.repeat), method(np.take), method(np.diagonal)
    copy, astype, nonzero = method(np.copy), method(np.astype), method(np.nonzero)
    conj = conjugate = method(np.conjugate)

    # On an object array of scalar Values, `np.sin` calls each entry's `.sin()`.
    exp, exp2, expm1 = method(np.exp), method(np.exp2), method(np.expm1)
    log, log2, log10, log1p = method(np.log), method(np.log2), method(np.log10), method(np.log1p)
    sin, cos, tan = method(np.sin), method(np.cos), method(np.tan)
    sinh, cosh, tanh = method(np.sinh), method(np.cosh), method(np.tanh)
    arcsin, arccos, arctan = method(np.arcsin), method(np.arccos), method(np.arctan)
    arcsinh, arccosh, arctanh = method(np.arcsinh), method(np.arccosh), method(np.arctanh)
    sqrt, cbrt, abs = method(np.sqrt), method(np.cbrt), method(np.absolute)
    arctan2, hypot = method(np.arctan2), method(np.hypot)

    def reshape(self, *shape: Any, **kwargs: Any) -> Self:
        """The same entries in a new shape."""
        return TABLE[np.reshape](self, _unpacked(shape), **kwargs)

    def transpose(self, *axes: Any) -> Self:
        """The axes in the given order, by default reversed."""
        return TABLE[np.transpose](self, _unpacked(axes) if axes else None)

    def flatten(self, order: str = "C") -> Self:
        """A one-dimensional copy."""
        return self.ravel(order).copy()

    @property
    def T(self) -> Self:
        return TABLE[np.transpose](self)

    @property
    def mT(self) -> Self:
        return TABLE[np.swapaxes](self, -1, -2)

    @property
    def real(self) -> Self:
        return self
