"""An op is a forward function and one derivative rule for each of its arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy import float64

from ..arrays.data import Array, Shape, cast, own
from ..arrays.idioms import add_up
from ..arrays.leader import call_op
from ..arrays.naming import Named

# `rule(g, y, *args, **params)` turns `g`, the gradient of the result `y`, into the gradient of
# one argument. Rules use only operators and NumPy's functions. So they also run on Values, and
# then give a gradient with a graph of its own: that is all there is to higher derivatives.
Rule = Callable[..., Array]
Params = dict[str, Any]  # an op's keywords, such as `axis`; they have no gradient
Shares = dict[int, Array]  # a gradient for some of the arguments, by their positions


@dataclass(eq=False, repr=False)
class Op(Named):
    """A differentiable function."""

    forward: Callable[..., Array]
    rules: tuple[Rule | None, ...]  # None for an argument that has no derivative
    name: str
    elementwise: bool = False  # it works entry by entry, and broadcasts
    # For each rule, the names of the arrays whose numbers it uses. By default, it uses them all.
    reads: tuple[str, ...] | None = None

    __call__ = call_op  # `forward` on plain numbers, and `record` on Values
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
            if type(share) is not float64 or type(x) is not float64:  # two numbers always fit
                if share.shape != x.shape or share.dtype is not x.dtype:
                    share = fit(share, x)
            shares[i] = share
        return shares

    def needs(self, wanted: Sequence[int], count: int) -> set[int]:
        """The positions, among `count` saved arrays, of those that the wanted rules read."""
        if self.reads is None:
            return set(range(count))
        return _positions_read(self.rules, self.reads, tuple(wanted), count)

    def __repr__(self) -> str:
        return f"<op {self.name}>"


@functools.lru_cache(maxsize=1024)
def _positions_read(
    rules: tuple[Rule | None, ...], reads: tuple[str, ...], wanted: tuple[int, ...], count: int
) -> set[int]:
    positions = set()
    for i in wanted:
        if (rule := rules[i]) and reads[i]:
            parameters = inspect.signature(rule).parameters.values()
            names = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY][1:]  # after `g`
            names += names[-1:] * count  # a parameter such as `*indices` stands for all the rest
            positions |= {k for k in range(count) if names[k] in reads[i].split()}
    return positions


def fit(share: Array, x: Array) -> Array:
    """Give a rule's result the shape and the dtype of the argument `x` that it is for."""
    if share.shape != x.shape:
        share = unbroadcast(share, x.shape)
    return cast(share, x.dtype)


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
