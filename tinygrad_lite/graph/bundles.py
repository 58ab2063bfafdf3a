"""Ops with several results, and ops whose arguments share one rule.

To the engine, every op has one result. That may be a Bundle of arrays, which the ordinary op `pick`
takes apart:

    w, v = unpack(eigh(a))
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays.data import Array, differentiable, dtype_of, own, shape_of, zeros_view
from ..core.node import Node
from ..core.op import Deferred, Op, Params, Shares, dense, fit
from ..core.value import data_of
from .facts import SELECTING
from .whole import value_of


class Bundle(tuple[Array, ...]):
    """Several arrays that the engine takes for one number. In a gradient, None means unused."""

    shape, ndim, size, dtype = (), 0, 1, np.dtype(float)


class Parts(Deferred):
    """The gradient of a Bundle, while it is being added up."""

    shape, dtype = Bundle.shape, Bundle.dtype

    def __init__(self, parts: Sequence[Array | None]) -> None:
        self.parts = parts

    def __add__(self, other: Parts) -> Parts:
        pairs = zip(self.parts, other.parts, strict=True)
        return Parts([b if a is None else a if b is None else a + b for a, b in pairs])

    def dense(self) -> Bundle:
        return Bundle(self.parts)


class Several(Op):
    """An op whose `forward` returns a Bundle. Its rules get Bundles for `g` and `y`."""

    small = 0  # a Bundle does not show how large it is

    @staticmethod
    def own(y: Bundle, args: Sequence[Array]) -> Bundle:
        owned = type(y)(own(part, args) for part in y)
        vars(owned).update(vars(y))
        return owned


class Joint(Op):
    """An op with any number of arguments and a single rule, so that they can share work.

    `rule(g, y, *args, wanted, **params)` returns a gradient or None for each argument. Only those
    at the positions `wanted` are used.
    """

    def backward(
        self, g: Array, saved: Sequence[Array], params: Params, wanted: Sequence[int]
    ) -> Shares:
        shares = self.rules[0](dense(g), *saved, wanted=tuple(wanted), **params)  # type: ignore[misc]
        return {i: fit(or_zeros(shares[i], saved[i + 1]), saved[i + 1]) for i in wanted}

    def is_read(self, k: int, wanted: Sequence[int]) -> bool:
        return super().is_read(k, [0])


class JointSeveral(Joint, Several):
    """Any number of arguments and of results."""


class Nested(Joint):
    """An op with a graph of its own inside, such as a loop. Its rules go through that graph.

    In a careful pass they are given a `Partial` for each array, and give one for each. So an entry
    counts as unused just where it would if the inner steps were in the outer graph.
    """

    def push(self, tangents: dict[int, Array], y: Array, *args: Array, **params: Array) -> Array:
        """The rule for forward mode. `tangents` are by the position of the argument."""
        raise NotImplementedError


class _Pick(Op):
    def __call__(self, bundle: Array, k: int, count: int) -> Array:  # type: ignore[override]
        if isinstance(bundle, Bundle):
            return bundle[k]
        return super().__call__(bundle, k=k, count=count)


pick = _Pick(
    lambda bundle, k, count: bundle[k],
    (lambda g, y, bundle, k, count: Parts([g if i == k else None for i in range(count)]),),
    name="pick",
    reads=("",),
)
SELECTING[pick] = True


def unpack(result: Array) -> Bundle:
    """The results of an op that has several, each on its own."""
    if isinstance(result, Bundle):
        return result
    whole = data_of(result)
    parts = Bundle(pick(result, k, len(whole)) for k in range(len(whole)))
    vars(parts).update(vars(whole))  # what the op has noted for its rule
    return parts


def or_zeros(g: Array | None, like: Array) -> Array:
    """The gradient of a result, which is zero if the result was not used."""
    if g is not None:
        return g
    dtype = dtype_of(like)
    return zeros_view(shape_of(like), dtype if differentiable(dtype) else np.dtype(float))[()]


def operands_of(node: Node) -> list[Array]:
    """`node.saved` with Values in place of numbers, so that rules run on it are recorded too."""
    pairs = zip((node, *node.inputs), node.saved, strict=True)
    y, *args = [data if x is None else value_of(x, data) for x, data in pairs]
    return [unpack(y) if isinstance(node.saved[0], Bundle) else y, *args]
