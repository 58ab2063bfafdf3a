"""`Value`: a number or an array that remembers how it was computed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Never, Self

import numpy as np

from . import hints
from .backward import gradients, route
from .data import Overwritten, as_data, dtype_of, freeze, lift, shape_of, snapshot, thaw
from .graph import ancestors_to_pickle
from .modes import EAGER, current_mode
from .node import Node, base_of, check_not_overwritten, holder_of, make, next_order
from .op import Op, elementwise
from .operand import TABLE, Method, Operand
from .shortcuts import NO_PARAMS, apply, arithmetic, of_one, of_two, quick_sweep

MAX_OBJECT_ARRAY = 100_000  # entries; `np.asarray(tensor)` makes a node for each

detach = elementwise(lambda x: x, None, name="detach")


def _graph_is_gone(g: Any, y: Any, x: Any) -> Any:
    raise RuntimeError(
        "this Value came from a tl.jit step that ran backward() itself, so it has no graph; call "
        "the function without tl.jit (`step.__wrapped__`), or use .detach() to make it a constant"
    )


no_graph = elementwise(lambda x: x, _graph_is_gone, name="compiled step")


def _activation(key: Any) -> Method:
    def call(self: Value) -> Any:
        return of_one(TABLE[key], self, NO_PARAMS)

    call.__doc__ = f"Apply {getattr(key, '__name__', key)} to each entry."
    return call


def _in_place(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Value]:
    return lambda self, other: self._update(compute(self, other), other)


@hints.with_hints(hints.VALUE)
class Value(Node):
    """A scalar or an array that records what is computed from it, to backpropagate later.

    x = tl.Value(3.0, name="x")
    y = np.sin(x) * x
    y.backward()
    x.grad  # sin(3) + 3 cos(3)
    """

    __slots__ = ()

    def __init__(
        self,
        data: Any,
        *,
        name: str | None = None,
        requires_grad: bool = True,
        dtype: Any = None,
        **unknown: Never,
    ) -> None:
        if unknown:
            raise TypeError(f"Value() takes name=, requires_grad= and dtype=, not {min(unknown)}=")
        if type(data) is not float or dtype is not None:
            data = lift(data)
            if isinstance(data, Value):
                data = data._plain("Value(), which starts a new graph,")
            data = as_data(data, dtype)
        self._data, self._grad, self.name, self.requires_grad = data, None, name, requires_grad
        self.op, self.inputs, self.saved, self.params = None, (), (), None
        self.order, self.uses = next_order(), 0

    def backward(self, gradient: Any = None) -> None:
        """Add to each leaf's `.grad` the derivative of this Value with respect to that leaf.

        The Values in between show this pass's gradient. A non-scalar needs `gradient`, of its
        own shape, which weights its entries.
        """
        if self._traced:
            raise RuntimeError("backward() cannot run under vmap; use tl.vmap(tl.grad(f))")
        if not self.requires_grad:
            raise RuntimeError(
                "this Value has no graph: it comes from constants, from tl.no_grad() or from "
                ".detach(); compute it from a Value that requires a gradient"
            )
        if gradient is not None:
            gradient = self._like_self(gradient, "gradient")
        elif type(self._data) is float:
            gradient = 1.0
        elif self.size == 1:
            gradient = freeze(np.ones(self.shape, self.dtype))
        else:
            raise ValueError(
                f"backward() needs a scalar, but this Value has shape {self.shape}; reduce it "
                "with .sum() or .mean(), or pass a `gradient` of that shape"
            )
        mode = current_mode()
        leaves = quick_sweep(self, gradient, True) if mode is EAGER and self.inputs else None
        if leaves is None:
            leaves = self._sweep(gradient, mode.trace)
        for leaf, g in leaves.items():
            if leaf._grad is not None:
                g = leaf._grad + g
            leaf._grad = g if type(g) is float else freeze(g)

    def _sweep(self, gradient: Any, trace: Any) -> dict[Any, Any]:
        """Set `.grad` of the Values on the way, and return what each leaf has to add to its own."""
        steps, ends = route([self])
        grads = gradients(steps, ends, {self: gradient}, keep=True)
        if trace:
            trace.ran_backward = True
        for value in filter(trace.owns, steps) if trace else steps:
            value._grad = freeze(grads[value])
        return {holder_of(leaf): grads[leaf] for leaf in ends if leaf.requires_grad}

    @property
    def data(self) -> Any:
        """The numbers: a float for a scalar, an ndarray for a tensor. Can be assigned."""
        holder = holder_of(self)
        data = holder._data
        if type(data) is float:
            return data
        check_not_overwritten(self)
        public = thaw(data)
        if shape_of(data):
            holder._data = public
        return public

    @data.setter
    def data(self, data: Any) -> None:
        holder = holder_of(self)
        if not (type(data) is float and type(holder._data) is float) and data is not holder._data:
            data = as_data(numbers_of(data), self.dtype)
            if shape_of(data) != self.shape:
                holder._grad = None
        holder._data = data

    @property
    def grad(self) -> Any:
        """The gradient, shaped like `.data`; None until a backward pass reaches this Value."""
        holder = holder_of(self)
        grad = holder._grad
        if grad is None or type(grad) is float:
            return grad
        public = thaw(grad)
        if shape_of(grad):
            holder._grad = public
        return public

    @grad.setter
    def grad(self, grad: Any) -> None:
        holder = holder_of(self)
        if grad is None or grad is not holder._grad:
            holder._grad = None if grad is None else self._like_self(grad, ".grad")

    def _like_self(self, x: Any, what: str) -> Any:
        if type(self._data) is float and type(x) in (float, int):
            return float(x)
        x = numbers_of(x)
        if shape_of(x) not in ((), self.shape):
            raise ValueError(f"{what} has shape {x.shape}; it needs this Value's, {self.shape}")
        return as_data(np.broadcast_to(x, self.shape), self.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self._data, "shape", ())

    @property
    def ndim(self) -> int:
        return len(getattr(self._data, "shape", ()))

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self._data)

    # Leaving the graph

    def detach(self) -> Value:
        """The same numbers as a constant, through which no gradient flows."""
        data = data_of(self)
        if self._traced:
            return make(self._kind, data, detach, (self,), (data, data), {}, False)
        if type(data) is np.ndarray and data.flags.writeable:
            data = snapshot(data)
        return make(Value, data.copy() if isinstance(data, Operand) else data, requires_grad=False)

    def item(self) -> float:
        """The only entry, as a Python float."""
        return np.asarray(self._look(".item()")).item()

    def tolist(self) -> Any:
        """The entries, as nested lists of Python floats."""
        return np.asarray(self._look(".tolist()")).tolist()

    def _look(self, purpose: str) -> Any:
        """The numbers, for a use that is not meant to carry a gradient."""
        data = data_of(self)
        return data._plain(purpose) if isinstance(data, Operand) else data

    def _carries_gradient(self) -> bool:
        return self.requires_grad and current_mode().recording

    def _plain(self, purpose: str) -> Any:
        if self._carries_gradient():
            raise TypeError(
                f"{purpose} would lose this Value's gradient. To keep it, use operators and np.* "
                "(np.exp, not math.exp; np.mean(np.stack([a, b])), not np.mean([a, b]); tl.at to "
                "fill an array). To leave the graph, use .item(), .data or .detach()."
            )
        self._look(purpose)
        return self.data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        symbolic = self._carries_gradient() or self._traced or current_mode().trace
        if symbolic and (dtype is None or dtype.kind == "O") and self.size <= MAX_OBJECT_ARRAY:
            return self._entries()
        return super().__array__(dtype, copy)

    @property
    def _mask(self) -> Any:
        """`np.ma` reads `_data` from any object, without asking. It also asks for this."""
        self._plain("a masked array")
        return np.False_

    def __bool__(self) -> bool:
        return bool(self._look("an `if`, `while` or bool()"))

    def __format__(self, spec: str) -> str:
        return format(self._look("formatting"), spec) if spec else repr(self)

    def __repr__(self) -> str:
        def show(x: Any) -> str:
            x = x.data if type(x) is Overwritten else x
            return np.array2string(x, separator=", ") if type(x) is np.ndarray else str(x)

        name = "" if self.name is None else f"name={self.name!r}, "
        dtype = "" if self.dtype == np.float64 else f", dtype={self.dtype}"
        return f"Value({name}data={show(self._data)}, grad={show(self._grad)}{dtype})"

    def __reduce__(self) -> Any:
        fields = self._data, self._grad, self.name, self.requires_grad
        links = self.op, self.inputs, self.saved, self.params
        state = getattr(self, "__dict__", None) or None  # a subclass may have one
        return _unpickle, (ancestors_to_pickle(self), type(self), *fields, *links), state

    def __copy__(self) -> Value:
        return self.copy()

    # Computing

    __add__, __radd__ = arithmetic(np.add, operator.add), arithmetic(np.add, operator.add, True)
    __sub__ = arithmetic(np.subtract, operator.sub)
    __rsub__ = arithmetic(np.subtract, operator.sub, True)
    __mul__ = arithmetic(np.multiply, operator.mul)
    __rmul__ = arithmetic(np.multiply, operator.mul, True)
    __truediv__ = arithmetic(np.divide, operator.truediv)
    __rtruediv__ = arithmetic(np.divide, operator.truediv, True)
    __pow__ = arithmetic(np.power, math.pow)
    exp, log, tanh = _activation(np.exp), _activation(np.log), _activation(np.tanh)
    relu, sigmoid = _activation("relu"), _activation("sigmoid")

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __imod__, __ifloordiv__ = _in_place(operator.mod), _in_place(operator.floordiv)

    def _update(self, result: Value, other: Any) -> Self | Value:
        """Finish `self += other`, given `result`, which is `self + other`."""
        if self.op is not None and type(self._data) is float:
            return result
        parameter = self.op is None and self.requires_grad
        if parameter and result.requires_grad:
            constant_step = not getattr(lift(other), "requires_grad", False)
            if constant_step and holder_of(self)._grad is not None:
                raise RuntimeError(
                    "this would make a new Value and leave the parameter as it was; update it "
                    "under `with tl.no_grad():`, or write `p.data -= lr * p.grad`"
                )
        if not self.shape and (result.requires_grad or not parameter):
            return result  # like a Python float, a scalar is replaced, not changed
        if result.shape != self.shape:
            raise ValueError(
                f"a result of shape {result.shape} does not fit in place of shape {self.shape}; "
                "write `v = v + ...`"
            )
        result = result if result.dtype == self.dtype else result.astype(self.dtype)
        base = base_of(self)
        if base is self and not (result.requires_grad or result._traced):
            holder_of(self)._data = result._data
            return self
        if base is not self and base.op is None and base.requires_grad:
            raise RuntimeError("this is a view of a leaf: write `v = v + ...`, or change `.data`")
        holder_of(base)._data = Overwritten(holder_of(base)._data, result.order)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        base = holder_of(base_of(self))
        if type(base._data) is Overwritten and base._data.by == getattr(value, "order", None):
            base._data = base._data.data  # this is the second half of `x[:2] += 1`: undo the first
        raise TypeError(
            "a Value cannot be assigned into; `x = tl.at(x)[i].set(v)` gives a changed copy, "
            "and `x.data[i] = v` changes the numbers outside the graph"
        )

    _apply = staticmethod(apply)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: Any, **kwargs: Any) -> Any:
        op = TABLE.get(ufunc)
        if type(op) is Op and how == "__call__" and not kwargs:  # the short way
            if len(args) == 1:
                return of_one(op, self, kwargs)
            if type(args[0]) is np.ndarray and len(args) == 2:
                return of_two(op, args[0], self, kwargs)
        return super().__array_ufunc__(ufunc, how, *args, **kwargs)

    def __matmul__(self, other: Any) -> Any:
        if type(other) is Value or type(other) is np.ndarray:
            return of_two(TABLE[np.matmul], self, other, NO_PARAMS)
        return super().__matmul__(other)

    def __neg__(self) -> Self:
        return of_one(TABLE[np.negative], self, NO_PARAMS)


Node._kind = Value


def data_of(value: Value) -> Any:
    """`value.data` without the copy that makes it safe to change. Only read it."""
    if value.inputs or type(value._data) is Overwritten:
        check_not_overwritten(value)
    return value._data if current_mode() is EAGER else holder_of(value)._data


def grad_of(value: Value) -> Any:
    """`value.grad` without the copy that makes it safe to change. Only read it."""
    return holder_of(value)._grad


def assign(value: Value, data: Any) -> None:
    """`value.data = data` without the copy, for a fresh array of the right shape and dtype."""
    (value if current_mode() is EAGER else holder_of(value))._data = freeze(data)


def numbers_of(x: Any) -> Any:
    """The numbers in anything array-like, Values included."""
    x = lift(x)
    if isinstance(x, Value):
        return x._look("assignment") if x._traced else data_of(x)
    return x


def _unpickle(ancestors: Any, kind: Any, data: Any, grad: Any, name: Any, *fields: Any) -> Value:
    requires_grad, *links = fields
    value = make(kind, freeze(data), *links, requires_grad)  # type: ignore[call-arg]
    value._grad, value.name = freeze(grad), name
    return value
