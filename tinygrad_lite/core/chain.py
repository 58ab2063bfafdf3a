"""One step of the chain rule: from a node's gradient to its share for one input."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import float64, ndarray

from . import blocks
from .data import lift, shape_of
from .modes import switch
from .op import Op
from .operand import TABLE, Operand


def passes(g: Any, y: Any, *args: Any) -> Any:
    """The rule of an argument whose derivative is 1. A sweep knows it, and saves the call."""
    return g


class Pieces:
    """A gradient that is zero but for a few pieces, as indexing gives.

    Adding these only lists the pieces, so reading n entries one at a time costs O(n), not O(n²).
    In the end, `join(shape, pieces, rest)` adds them all to the dense part, if there is one.
    """

    __array_ufunc__ = None

    def __init__(self, join: Callable[..., Any], shape: tuple[int, ...], piece: Any) -> None:
        self.shape, self.groups = shape, {join: [piece]}
        self.rest: Any = None

    def __add__(self, other: Any) -> Pieces:
        if type(other) is Pieces:
            for join, pieces in other.groups.items():
                self.groups.setdefault(join, []).extend(pieces)
        else:
            self.rest = other if self.rest is None else self.rest + other
        return self

    __radd__ = __add__


def dense(g: Any) -> Any:
    """A gradient as an ordinary array."""
    if type(g) is not Pieces:
        return g
    total = g.rest
    for join, pieces in g.groups.items():
        total = join(g.shape, pieces, total)
    return total


def call_rule(op: Op, i: int, g: Any, operands: Sequence[Any], params: Any) -> Any:
    """Call the rule for argument `i`. `operands` is the result followed by the arguments."""
    if type(g) is float:
        g = float64(g)  # Python's floats raise where IEEE arithmetic gives inf or NaN
    if params is None:
        params, operands = {}, [np.float64(x) if type(x) is float else x for x in operands]
    if op.variadic:
        return op.rules[0](g, i, **params)  # type: ignore[misc]
    rule = op.rules[i]
    if rule is None:
        raise TypeError(
            f"{op.name} has no derivative for argument {i}; give it a rule with tl.elementwise "
            "or tl.primitive, or pass that argument as `.detach()` to hold it constant"
        )
    if op.builtin:
        return rule(g, *operands, **params)
    y = operands[0]
    operands = [y.dtype.type(x) if type(x) is float else x for x in operands]
    try:
        with switch(in_rule=True):
            share = rule(g.copy(), *operands, **params)  # a copy, in case the rule does `g *= 2`
    except Exception as error:
        if not any(isinstance(x, Operand) for x in (g, *operands)):
            raise
        return _sealed(op, i, str(error))(g, *operands, **params)
    if share is None:
        raise TypeError(f"the rule for argument {i} of {op.name} returned None; add a `return`")
    share = lift(share)
    _check_shape(op, i, shape_of(share), [shape_of(x) for x in operands])
    return share if isinstance(share, Operand) else np.array(share)[()]


def _sealed(op: Op, i: int, reason: str) -> Op:
    """A user's rule that only works on plain numbers, as an op. First derivatives need no more."""

    def forward(g: Any, *operands: Any, **params: Any) -> Any:
        return call_rule(op, i, g, operands, params)

    def transposed(h: Any, _: Any, g: Any, *operands: Any, **params: Any) -> Any:
        # The rule is linear in `g`, so trying one entry at a time shows all of it.
        units = ((np.arange(g.size) == k).astype(g.dtype).reshape(g.shape) for k in range(g.size))
        return np.reshape(lift([(h * rule(e, *operands, **params)).sum() for e in units]), g.shape)

    def refuse(*args: Any, **params: Any) -> Any:
        raise TypeError(
            f"{op.name} has no second derivative, as its rule fails on Values: {reason}"
        )

    rules = transposed, *[refuse] * (len(op.rules) + 1)
    rule = Op(forward, rules, f"the rule of {op.name}", module=op.module)
    return rule


def _check_shape(op: Op, i: int, got: tuple[int, ...], shapes: list[tuple[int, ...]]) -> None:
    def broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
        pairs = zip(small[::-1], large[::-1], strict=False)
        return len(small) <= len(large) and all(a in (1, b) for a, b in pairs)

    if op.elementwise:
        fits = broadcasts(got, shapes[0])
    else:
        fits = broadcasts(shapes[i + 1], got) and len(got) <= max(map(len, shapes))
    if not fits:
        raise ValueError(
            f"the rule for argument {i} of {op.name} returned shape {got}, but that argument has "
            f"shape {shapes[i + 1]}; a rule returns one derivative for each entry of its argument"
        )


def unbroadcast(g: Any, shape: tuple[int, ...]) -> Any:
    """An entry that broadcasting used many times gets the sum of the gradients of its uses."""
    full = getattr(g, "shape", ())
    if full == shape:
        return g
    axis, keepdims = _repeated_axes(full, shape)
    total = TABLE["sum"].forward if type(g) is ndarray else TABLE["sum"]
    g = total(g, axis=axis, keepdims=keepdims)
    return g if g.shape == shape else g.reshape(shape)


@functools.lru_cache(maxsize=1024)
def _repeated_axes(full: tuple[int, ...], shape: tuple[int, ...]) -> tuple[tuple[int, ...], bool]:
    extra = len(full) - len(shape)
    axes = [k - len(full) for k in range(len(full)) if k < extra or shape[k - extra] != full[k]]
    return tuple(axes), len(axes) > extra


def conform(share: Any, op: Op, y: Any, x: Any) -> Any:
    """Give a rule's result the shape and dtype of the argument `x` that it is for."""
    if type(share) is Pieces:
        return share
    x = float64(x) if type(x) is float else x
    share = float64(share) if type(share) is float else share
    if op.elementwise and share.shape != getattr(y, "shape", ()):
        share = TABLE["broadcast"](share, shape=y.shape)
    if share.shape != x.shape:
        share = unbroadcast(share, x.shape)
    if share.dtype is not x.dtype and share.dtype != x.dtype:
        share = TABLE["astype"](share, dtype=x.dtype)
    return float(share) if type(share) is float64 else share


def pull(node: Any, i: int, g: Any, operands: Sequence[Any], like: int | None = None) -> Any:
    """The part of the gradient of input `i` that comes through `node`, whose gradient is `g`.

    It is shaped as that input, or as `operands[like]`.
    """
    op, y, like = node.op, operands[0], i + 1 if like is None else like
    if op.elementwise and type(g) is ndarray and op.direct and op.rules[i] is not passes:
        if 0 in g.strides:  # after a sum, many entries are one number: compute with it once
            g = g[tuple([slice(None if stride else 1) for stride in g.strides])]
        if type(y) is ndarray and y.nbytes >= blocks.HUGE:
            share = functools.partial(_share, node, i, like)
            return blocks.add_up(share, (g, *operands), y.shape, like + 1)
    return _share(node, i, like, g, *operands)


def _share(node: Any, i: int, like: int, g: Any, *operands: Any) -> Any:
    share = call_rule(node.op, i, g, operands, node.params)
    return conform(share, node.op, operands[0], operands[like])
