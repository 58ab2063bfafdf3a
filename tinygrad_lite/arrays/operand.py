"""What makes an object look like an ndarray: operators, methods and NumPy's two protocols.

Nothing is computed here. Ops are built on this file, so it cannot import them. Instead each call
finds its implementation in `TABLE`, which `ops` fills.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self, TypeAlias, TypeVar, overload

import numpy as np

from .callers import is_plotting

# An ndarray or a scalar, or an Operand that acts as one. They share no base class to name here.
Array: TypeAlias = Any
Function = Callable[..., Array]
F = TypeVar("F", bound=Function)
T = TypeVar("T")

# Keyed by the NumPy function, the operator or the method that an entry implements.
TABLE: dict[Function, Function] = {}
_WELL_KNOWN = {int, float, np.ndarray}


class NotPlain(TypeError):
    """Plain numbers were asked for, and to give them would lose a gradient or a batch."""


def refuse_to_lose_gradient(purpose: str) -> None:
    if not is_plotting():
        raise NotPlain(
            f"{purpose} would lose this Value's gradient. To keep it, use operators and np.* "
            "(np.exp, not math.exp), and `import tinygrad_lite.numpy as np`, whose arrays can "
            "hold gradients. To leave the graph, use .item(), .data or .detach()."
        )


class Method(Protocol):
    """Tells editors that a generated method returns its own class."""

    @overload
    def __get__(self, instance: None, owner: type[T]) -> Callable[..., T]: ...
    @overload
    def __get__(self, instance: T, owner: object = None) -> Callable[..., T]: ...


def provided(stub: F) -> F:
    """A method whose body is in `TABLE`, because it needs ops, which are built on this file."""

    @functools.wraps(stub)
    def call(*args: Array, **kwargs: Array) -> Array:
        return TABLE[call](*args, **kwargs)

    return call  # type: ignore[return-value]


def method(function: Function) -> Method:
    """Turn `f(x, ...)`, a function of NumPy or of `operator`, into `x.f(...)`."""

    def call(self: Operand, *args: Array, **kwargs: Array) -> Array:
        if kwargs or len(args) > 1 or function not in TABLE:
            return self.__array_function__(function, (), (self, *args), kwargs)
        return TABLE[function](self, *args)

    call.__doc__ = f"The same as `{function.__name__}(self, ...)`."
    return call  # type: ignore[return-value]


def binary(function: Function, reflected: bool = False) -> Function:
    """The method for a binary operator."""

    def operate(self: Operand, other: object) -> object:
        if type(other) not in _WELL_KNOWN and not isinstance(other, Operand):
            if getattr(other, "__array_ufunc__", True) is None:  # NumPy's way to say "ask me"
                return NotImplemented
            if hasattr(other, "tocsr"):
                return self._with_sparse(function, other, reflected)
        compute = TABLE.get(function, function)
        return compute(other, self) if reflected else compute(self, other)

    return operate


def _equality(ufunc: np.ufunc) -> Function:
    compare = binary(ufunc)
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else compare(self, other)
    )


def _unpacked(args: tuple[Array, ...]) -> Array:
    """Shapes and axes may be given as one tuple or as several arguments."""
    return args[0] if len(args) == 1 else args


class Operand:
    """The base of `Value`, and of whatever else ops and rules can run on in place of arrays."""

    __slots__ = ()
    # These make `other * operand` ask us first, for NumPy's subclasses and for pandas.
    __array_priority__ = __pandas_priority__ = 10_000
    _rank = 0  # of an op's operands, the one of highest rank applies it
    _batched = False  # it stands for many arrays at once, as under `vmap`
    _link: Any = None  # for a view, its `Link`: how it is made from its base
    zero_d = False  # even if it has no axes, it changes in place, which a scalar does not

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    @staticmethod
    def _apply(op: Any, args: tuple[Array, ...], params: dict[str, Array]) -> Array:
        raise NotImplementedError

    def _plain(self, purpose: str) -> Array:
        """The plain number or array, or an error if `purpose` would lose something."""
        raise NotImplementedError

    def _look(self, purpose: str) -> Array:
        """The plain number or array, for a use that is not meant to carry a gradient."""
        return self._plain(purpose)

    def _become(self, new: Array) -> None:
        """Take on the numbers of `new`. That is all that assignment needs, except of a Value."""
        raise NotImplementedError

    @provided
    def _like(self, array: np.ndarray) -> Array:
        """A constant of this kind, which can be assigned into."""

    @provided
    def _with_sparse(self, function: Function, matrix: object, on_left: bool) -> Self:
        """An operator whose other operand is one of SciPy's sparse matrices."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: Array, **kwargs: Array) -> Array:
        if how == "__call__" and not kwargs and ufunc in TABLE:
            return TABLE[ufunc](*args)
        return TABLE[Operand.__array_ufunc__](ufunc, how, args, kwargs)

    def __array_function__(
        self, function: Function, types: object, args: Array, kwargs: Array
    ) -> Array:
        return TABLE[Operand.__array_function__](function, args, kwargs, self)

    @staticmethod
    @provided
    def _find_ufunc(ufunc: np.ufunc) -> Function | None:
        """The op for a ufunc, which may be one of SciPy's that has not been used yet."""

    @provided
    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        """A plain array; or where that would lose something, an object array of the entries."""

    @property
    def _mask(self) -> Array:
        """`np.ma` reads `_data` from any object, without asking. It also asks for this."""
        self._plain("a masked array")
        return np.False_

    # Python's protocols

    def item(self, *index: Array) -> Array:
        """The only entry, as a Python number."""
        x = self._look(".item()")
        return (x if isinstance(x, Operand) else np.asarray(x)).item(*index)

    def tolist(self) -> Array:
        """The entries, as nested lists of Python numbers."""
        x = self._look(".tolist()")
        return (x if isinstance(x, Operand) else np.asarray(x)).tolist()

    def __bool__(self) -> bool:
        return bool(self._look("an `if`, `while` or bool()"))

    def __format__(self, spec: str) -> str:
        return format(self._look("formatting"), spec) if spec else str(self)

    def __complex__(self) -> complex:
        return complex(self._plain("complex(), which `array[i] = ...` calls,"))

    def __contains__(self, x: object) -> bool:
        return bool(np.any(self == x))

    def __copy__(self) -> Self:
        return self.copy("K")

    @provided
    def __deepcopy__(self, memo: dict[int, object]) -> Self: ...

    @provided
    def __reduce__(self) -> tuple[Array, ...]: ...

    def __float__(self) -> float:
        return float(self._plain("float(), which `math` functions and `array[i] = ...` call,"))

    def __int__(self) -> int:
        return int(self._plain("int(), unlike .astype(int) and math.floor,"))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no len() and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Array) -> Self:
        return TABLE[operator.getitem](self, key)

    def __floor__(self) -> int:
        return math.floor(self._look("math.floor"))

    def __ceil__(self) -> int:
        return math.ceil(self._look("math.ceil"))

    def __round__(self, digits: int | None = None) -> Array:
        """Of a constant scalar, `round(x)` is an integer, as in `range(round(time / step))`."""
        varies = self._batched or getattr(self, "requires_grad", False)
        if digits is None and not self.shape and not varies:
            return round(self._plain("round()"))
        return TABLE[np.round](self, digits or 0)

    # Assignment

    def __setitem__(self, key: Array, values: Array) -> None:
        TABLE[operator.setitem](self, key, values)

    def fill(self, value: Array) -> None:
        """Set every entry to `value`."""
        self[...] = value

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Sort in place."""
        self[...] = np.sort(self, axis)  # type: ignore[call-overload]

    @property
    @provided
    def flat(self) -> Array:
        """The entries in C order, to read or to assign into."""

    __iadd__, __isub__ = method(operator.iadd), method(operator.isub)
    __imul__, __itruediv__ = method(operator.imul), method(operator.itruediv)
    __ipow__, __imatmul__ = method(operator.ipow), method(operator.imatmul)
    __imod__, __ifloordiv__ = method(operator.imod), method(operator.ifloordiv)
    __iand__, __ior__, __ixor__ = method(operator.iand), method(operator.ior), method(operator.ixor)

    # Computing

    __lshift__, __rlshift__ = binary(np.left_shift), binary(np.left_shift, True)
    __rshift__, __rrshift__ = binary(np.right_shift), binary(np.right_shift, True)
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
    astype, nonzero = method(np.astype), method(np.nonzero)
    put, searchsorted = method(np.put), method(np.searchsorted)

    # On an object array of scalar Values, `np.sin` calls each entry's `.sin()`.
    exp, exp2, expm1 = method(np.exp), method(np.exp2), method(np.expm1)
    log, log2, log10, log1p = method(np.log), method(np.log2), method(np.log10), method(np.log1p)
    sin, cos, tan = method(np.sin), method(np.cos), method(np.tan)
    sinh, cosh, tanh = method(np.sinh), method(np.cosh), method(np.tanh)
    arcsin, arccos, arctan = method(np.arcsin), method(np.arccos), method(np.arctan)
    arcsinh, arccosh, arctanh = method(np.arcsinh), method(np.arccosh), method(np.arctanh)
    sqrt, cbrt, abs = method(np.sqrt), method(np.cbrt), method(np.absolute)
    arctan2, hypot = method(np.arctan2), method(np.hypot)

    def relu(self) -> Self:
        """max(x, 0) of each entry."""
        return self._apply(TABLE[Operand.relu], (self,), {})

    def sigmoid(self) -> Self:
        """1 / (1 + exp(-x)) of each entry."""
        return self._apply(TABLE[Operand.sigmoid], (self,), {})

    def reshape(self, *shape: Array, **kwargs: Array) -> Self:
        """The same entries in a new shape."""
        return TABLE[np.reshape](self, _unpacked(shape), **kwargs)

    def transpose(self, *axes: Array) -> Self:
        """The axes in the given order, by default reversed."""
        return TABLE[np.transpose](self, _unpacked(axes) if axes else None)

    def copy(self, order: str = "C") -> Self:
        """The same numbers in memory of their own. The gradient flows through."""
        return TABLE[np.copy](self, order)

    def conjugate(self) -> Self:
        """The complex conjugate. As in NumPy, that of a real array is the array itself."""
        return TABLE[np.conjugate](self) if self.dtype.kind == "c" else self

    conj = conjugate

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
        return TABLE[np.real](self)

    @real.setter
    def real(self, values: Array) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Self:
        return TABLE[np.imag](self)

    @imag.setter
    def imag(self, values: Array) -> None:
        if self.dtype.kind != "c":
            raise TypeError("a real array has no imaginary part to set; use .astype(complex) first")
        self.imag[...] = values


def is_batched(x: object) -> bool:
    return isinstance(x, Operand) and x._batched


class StandIn(Operand):
    """What `jit` runs a function on, in place of a plain array. A Value can hold one as its data.

    The layers below the compiler cannot import it, so this is all that they may ask of one.
    """

    __slots__ = ()

    def _sample(self) -> Array:
        """The numbers that it has in this call. They serve checks, not results."""

    def _thaw(self) -> StandIn:
        """What `.data` gives for a Value that holds it."""

    def _is_symbolic(self) -> bool:
        """Whether `np.asarray` must give an object array, as plain numbers would lose something."""

    def _follow(self, link: Any) -> None:
        """Note that it is a view."""

    def _select(self, x: Array) -> Array | None:
        """As a mask: `x[self]`, if that can be had without a look at the mask."""

    def _selected_from(self, part: Array) -> Array | None:
        """If `part` is what `_select` gave for some array, that array."""
