"""An op is a forward function and one derivative rule for each of its arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy import float64

from ..arrays.calling import BaseOp
from ..arrays.data import Array, Shape, cast_gradient, own
from ..arrays.idioms import add_up

# `rule(g, y, *args, **params)` turns `g`, the gradient of the result `y`, into the gradient of
# one argument. Rules use only operators and NumPy's functions. So they also run on Values, and
# then give a gradient with a graph of its own: that is all there is to higher derivatives.
Rule = Callable[..., Array]
Params = dict[str, Any]  # an op's keywords, such as `axis`; they have no gradient
Shares = dict[int, Array]  # a gradient for some of the arguments, by their positions


@dataclass(eq=False, repr=False)
class Op(BaseOp):
    """A differentiable function. Calling it runs `forward` on numbers, and `record` on Values."""

    forward: Callable[..., Array]
    rules: tuple[Rule | None, ...]  # None for an argument that has no derivative
    name: str
    elementwise: bool = False  # it works entry by entry, and broadcasts
    # For each rule, the names of the arrays whose numbers it uses. By default, it uses them all.
    reads: tuple[str, ...] | None = None

    own = staticmethod(own)  # makes sure that nobody can change a result behind the graph's back
    small = 4096  # entries; up to this size, `saving` keeps even an array that no rule reads

    def backward(
        self, g: Array, saved: Sequence[Array], params: Params, wanted: Sequence[int]
    ) -> Shares:
        """The chain rule for one step: the share of `g` that goes to each wanted argument.

        `saved` is the result, followed by the arguments.
        """
        if isinstance(g, Deferred):  # see below; only indexing and the like make these
            g = g.dense()
        shares = {}
        for i in wanted:
            rule = self.rules[i]
            if rule is None:
                raise TypeError(
                    f"{self.name} has no derivative for argument {i}; give it a rule with "
                    "tl.elementwise or tl.primitive, or pass that argument as `.detach()`"
                )
            share, x = rule(g, *saved, **params), saved[i + 1]
            both_are_numbers = type(share) is float64 is type(x)
            if not both_are_numbers and (share.shape != x.shape or share.dtype is not x.dtype):
                share = fit(share, x)
            shares[i] = share
        return shares

    def is_read(self, k: int, wanted: Sequence[int]) -> bool:
        """Whether one of the wanted rules reads the numbers of `saved[k]`."""
        return self.reads is None or not _readers(self, k).isdisjoint(wanted)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


@functools.cache
def _readers(op: Op, k: int) -> set[int]:
    """The rules that read `saved[k]`. `reads` calls that by the name of a rule's parameter."""

    def name_in(rule: Rule) -> str:
        parameters = inspect.signature(rule).parameters.values()
        after_g = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY][1:]
        return after_g[min(k, len(after_g) - 1)]  # one such as `*indices` stands for all the rest

    pairs = enumerate(zip(op.rules, op.reads or (), strict=False))
    return {i for i, (rule, names) in pairs if rule and name_in(rule) in names.split()}


def fit(share: Array, x: Array) -> Array:
    """Give a rule's result the shape and the dtype of the argument `x` that it is for."""
    if share.shape != x.shape:
        share = unbroadcast(share, x.shape)
    return cast_gradient(share, x.dtype)


def unbroadcast(g: Array, shape: Shape) -> Array:
    """An entry that broadcasting used many times gets the sum of the gradients of its uses."""
    total = add_up(g, _repeated_axes(g.shape, shape), keepdims=False)
    return total if total.shape == shape else total.reshape(shape)


@functools.lru_cache(maxsize=1024)
def _repeated_axes(full: Shape, shape: Shape) -> tuple[int, ...]:
    """Broadcasting adds axes in front, and stretches those of length 1."""
    return tuple(k for k in range(-len(full), 0) if -k > len(shape) or shape[k] != full[k])


class Deferred:
    """A gradient that can be added to, but has not been written out as an array yet.

    That of `x[i]` is zero nearly everywhere, so a loop over `i` should not make n arrays.
    """

    __array_ufunc__ = None  # so that `array + deferred` asks the latter

    def dense(self) -> Array:
        raise NotImplementedError


def dense(g: Array | Deferred) -> Array:
    return g.dense() if isinstance(g, Deferred) else g
