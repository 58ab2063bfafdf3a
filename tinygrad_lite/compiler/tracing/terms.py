"""The traced program: a graph of terms, each an op with a shape and a dtype but no numbers."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...arrays.data import Array, Shape, dtype_of, same_bits, shape_of, snapshot, zeros_view
from ...core.node import history, next_order
from ...core.op import Op, Params
from ...graph.facts import is_builtin
from ...graph.modes import current_mode, switch
from ...nn.convolution import CONVOLUTIONS, result_shape
from ...ops.elementwise import maximum
from ...ops.pieces import assemble, broadcast, gather, scatter
from ...ops.products import as_matrices, matmul
from ...ops.reductions import largest, smallest, total
from ...ops.views import ViewOp
from ...ops.writes import add_at, put, put_at

REDUCTIONS = (total, largest, smallest)
WRITES = (put, put_at, add_at)
_ON_BLANKS = (gather, scatter, assemble, matmul, *WRITES)


class Term:
    """`op(*inputs, **params)`. With no op it is an input of the program, or else a constant."""

    __slots__ = ("op", "inputs", "params", "shape", "size", "dtype", "value", "is_input", "order")

    def __init__(
        self, op: Any, inputs: tuple[Term, ...], params: Params, shape: Shape, dtype: np.dtype
    ) -> None:
        self.op, self.inputs, self.params, self.shape = op, inputs, params, shape
        self.size = math.prod(shape)
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder()
        self.value: Array = None  # a constant's value, or for the traced call, what is known so far
        self.is_input = False
        self.order = next_order()

    @property
    def is_constant(self) -> bool:
        return self.op is None and not self.is_input

    def with_inputs(self, inputs: Iterable[Term]) -> Term:
        """A new term with the same op, on other inputs of the same shapes and dtypes."""
        return Term(self.op, tuple(inputs), self.params, self.shape, self.dtype)


def parameter(like: Term) -> Term:
    """A new input, with the shape and the dtype of another term."""
    term = Term(None, (), {}, like.shape, like.dtype)
    term.is_input = True
    return term


def leaf(value: Array, is_input: bool = False) -> Term:
    term = Term(None, (), {}, shape_of(value), dtype_of(value))
    term.value, term.is_input = value, is_input
    return term


def constant(value: Array) -> Term:
    """A constant, stored without the repeats that broadcasting made."""
    if type(value) is not np.ndarray or not value.size:
        return leaf(value)
    value = value if value.dtype.isnative else value.astype(value.dtype.newbyteorder())
    core = value[tuple(slice(None if stride else 1) for stride in value.strides)]
    if core.size == 1 or same_bits(core, np.broadcast_to(core.flat[0], core.shape)):
        term = leaf(core.flat[0])
    else:
        term = leaf(snapshot(core))
    return term if term.shape == value.shape else apply(broadcast, [term], {"shape": value.shape})


def is_huge(term: Term) -> bool:
    """Whether a term is a Python integer that does not fit in int64, such as 25 factorial."""
    return term.is_constant and type(term.value) is int and not -(2**63) <= term.value < 2**63


def as_number(term: Term) -> Term | None:
    """The constant that fills all of a term, if there is one."""
    term = term.inputs[0] if term.op is broadcast else term
    return term if term.is_constant and not term.shape else None


def apply(op: Op, inputs: Iterable[Term], params: Params) -> Term:
    """A new term. Only an op whose result's shape cannot be worked out is really run."""
    inputs = tuple(inputs)
    is_ours, is_empty = is_builtin(op), not all(x.size for x in inputs)
    if is_ours and not is_empty and (known := _infer(op, inputs, params)):
        return Term(op, inputs, params, *known)
    if is_ours and is_empty and (op.elementwise or isinstance(op, ViewOp) or op in _ON_BLANKS):
        # NumPy knows what is an error here, and the other arguments' numbers do not matter.
        blanks = [x.value if x.is_constant else zeros_view(x.shape, x.dtype) for x in inputs]
        value = run(op, blanks, params)
    else:
        value = example(lambda *args: run(op, args, params), inputs, is_ours)
    return Term(op, inputs, params, shape_of(value), dtype_of(value))


def example(function: Callable[..., Array], inputs: Sequence[Term], is_ours: bool = False) -> Array:
    """A result of a function of these terms, to learn its shape from.

    Harmless numbers are tried first for one of our ops, since the real ones may take a long loop
    to compute. For a user's, they are tried last, and in a body alone: one that does not run in
    this call may well be invalid for the real ones.
    """
    if is_ours:
        with contextlib.suppress(Exception):
            return function(*map(_harmless, inputs))
    try:
        return function(*map(evaluate, inputs))
    except Exception:
        if not is_ours and getattr(current_mode().trace, "in_body", False):
            with contextlib.suppress(Exception):
                return function(*map(_harmless, inputs))
        raise


def _harmless(term: Term) -> Array:
    """An index that is in range, a positive number, or a positive definite matrix."""
    if term.is_constant:
        return term.value
    if term.dtype.kind in "iub":
        return np.zeros(term.shape, term.dtype)[()]
    x = np.full(term.shape, 0.25, term.dtype)
    return x + np.eye(*term.shape[-2:], dtype=term.dtype) / 2 if x.ndim > 1 else x[()]


def either(booleans: list[Term]) -> list[Term]:
    """One term that is true if any of these is; or none, of none."""
    return booleans and [functools.reduce(lambda a, b: apply(maximum, [a, b], {}), booleans)]


def rebuild(
    outputs: Iterable[Term],
    new: dict[Term, Term],
    change: Callable[[Term], Term] = lambda term: term,
) -> list[Term]:
    """The outputs, with the terms in `new` replaced, and `change` applied to the others.

    `change` sees a term once its inputs are rebuilt. `new` gains what became of each term.
    """
    outputs = list(outputs)
    for term in history([x for x in outputs if x not in new], lambda term: term not in new):
        inputs = tuple(new[x] for x in term.inputs)
        new[term] = change(term if inputs == term.inputs else term.with_inputs(inputs))
    return [new[term] for term in outputs]


def border(outputs: Sequence[Term], is_inside: Callable[[Term], bool]) -> list[Term]:
    """The terms that are not inside, but are outputs or are used by one that is."""
    used = [x for term in history(filter(is_inside, outputs), is_inside) for x in term.inputs]
    return [term for term in dict.fromkeys([*outputs, *used]) if not is_inside(term)]


def cut(
    outputs: list[Term], is_known: Callable[[Term], bool]
) -> tuple[list[Term], dict[Term, Term]]:
    """The outputs as a program of their own, with a new input for each term that is known.

    Also returns the term that each of those inputs stands for.
    """
    known = border(outputs, lambda term: term.op is None or not is_known(term))
    needs = {parameter(term): term for term in known}
    return rebuild(outputs, {term: x for x, term in needs.items()}), needs


def _infer(op: Op, inputs: tuple[Term, ...], params: Params) -> tuple[Shape, np.dtype] | None:
    x = inputs[0]
    if op.elementwise:
        shapes = {x.shape for x in inputs} - {()} or {()}
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop()
        return shape, _result_dtype(op, tuple(map(kind_of, inputs)), tuple(params.items()))
    if isinstance(op, ViewOp):
        return op.forward(zeros_view(x.shape, x.dtype), **params).shape, x.dtype
    if op is broadcast:
        return np.broadcast_to(zeros_view(x.shape, x.dtype), params["shape"]).shape, x.dtype
    if op is assemble:
        return params["shape"], np.result_type(*{x.dtype for x in inputs})
    if op is scatter:
        return params["shape"], x.dtype
    if op in WRITES:
        return x.shape, x.dtype
    if op is gather:
        picked = np.broadcast_shapes(*(index.shape for index in inputs[1:]))
        return picked + x.shape[len(inputs) - 1 :], x.dtype
    if op in CONVOLUTIONS:
        shape = result_shape(op, x.shape, inputs[1].shape, **params)
        return shape, np.result_type(x.dtype, inputs[1].dtype)
    if op in REDUCTIONS:
        axes, ndim = params["axis"], len(x.shape)
        kept = [k for k in range(-ndim, 0) if params["keepdims"] or k not in axes]
        dtype = op.forward(np.ones(1, x.dtype), (-1,), False).dtype
        return tuple(1 if k in axes else x.shape[k] for k in kept), dtype
    if op is matmul and x.shape and inputs[1].shape:
        a, b, _ = as_matrices(*(zeros_view(x.shape, x.dtype) for x in inputs))
        if a.shape[-1] == b.shape[-2]:
            columns = inputs[1].shape[1:][-1:]
            batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
            return batch + x.shape[-2:-1] + columns, np.result_type(a, b)
    return None


def kind_of(term: Term) -> type:
    """What decides type promotion: a dtype, or the type of a Python number, which gives way."""
    python = term.is_constant and type(term.value) in (bool, int, float, complex)
    return type(term.value) if python else term.dtype.type


@functools.cache
def _result_dtype(op: Op, kinds: tuple[type, ...], params: tuple[Array, ...]) -> np.dtype:
    return dtype_of(run(op, [kind(1) for kind in kinds], dict(params)))


def run(op: Op, args: Sequence[Array], params: Params) -> Array:
    with switch(trace=None), np.errstate(all="ignore"):
        return op.forward(*args, **params)


class ShapeChanged(Exception):
    """A NumPy call's result has another shape than it had in the trace."""


def as_function(term: Term) -> Callable[..., Array]:
    """The op of a term, as a function of its arguments."""
    op, params, expected = term.op, term.params, (term.shape, term.dtype)
    if is_builtin(op):
        return lambda *args: op.forward(*args, **params)

    def call(*args: Array) -> Array:  # on copies, since our buffers will be used again
        result = op.forward(*(x.copy() if type(x) is np.ndarray else x for x in args), **params)
        if (result.shape, result.dtype) != expected:
            raise ShapeChanged
        return result

    return call


def evaluate(term: Term) -> Array:
    """What a term is in the call being traced."""
    if term.value is None:
        for t in history([term], lambda t: t.value is None):
            t.value = run(t.op, [x.value for x in t.inputs], t.params)
    if type(term.value) is not np.ndarray:
        return term.value
    view = term.value.view()
    view.flags.writeable = False  # a change made through it would not be traced
    return view
