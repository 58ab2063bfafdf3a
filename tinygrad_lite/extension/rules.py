"""`tl.elementwise` and `tl.primitive`: an op from one rule for each argument.

The op is like a built-in one, but its functions are wrapped in checks that name a mistake.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from ..arrays.calling import call_op
from ..arrays.data import NUMERIC, Array, Shape, differentiable, lift, shape_of
from ..arrays.operand import TABLE, Operand
from ..core.op import Op, Rule
from ..graph.facts import ForeignOp
from ..graph.modes import current_mode, in_rule
from ..ops.pieces import broadcast


class UserOp(ForeignOp):
    def __init__(
        self,
        function: Callable[..., Array],
        rules: Sequence[Rule | None],
        name: str,
        elementwise: bool = False,
        module: str = "",
    ) -> None:
        checked = [rule and functools.partial(self._rule, i) for i, rule in enumerate(rules)]
        super().__init__(self._forward, tuple(checked), name, elementwise)
        self.function, self.given_rules, self.module = function, rules, module
        self.may_be_traced = not isinstance(function, np.ufunc)  # which would only come back here

    def __call__(self, *args: Array, **params: object) -> Array:  # type: ignore[override]
        if len(args) != len(self.rules) or any(getattr(p, "_rank", 0) for p in params.values()):
            raise TypeError(
                f"{self.name} has {len(self.rules)} rule(s) and got {len(args)} positional "
                "argument(s); pass arrays by position, each with a rule or None, and static "
                "parameters by keyword"
            )
        args = tuple(map(lift, args))
        # Under `jit`, a parameter may be a stand-in for a plain number.
        leader = next((p for p in params.values() if isinstance(p, Operand)), None)
        if leader is not None and not any(isinstance(x, Operand) for x in args):
            return leader._apply(self, args, params)
        return call_op(self, *args, **params)

    def _forward(self, *args: Array, **params: object) -> Array:
        with in_rule():
            result = self.function(*args, **params)
        if isinstance(result, tuple):
            raise TypeError(
                f"{self.name} must return one array or number; for several results, use "
                "tl.custom_gradient"
            )
        y = result if isinstance(result, Operand) else np.array(result)  # ours, whoever holds it
        if getattr(y, "requires_grad", False) or y.dtype.kind not in NUMERIC:
            raise TypeError(
                f"{self.name} must return one array or number, and take each Value that it uses "
                f"as an argument: got {result!r:.60}"
            )
        if self.elementwise and y.shape != np.broadcast_shapes(*map(shape_of, args)):
            raise ValueError(
                f"{self.name} returned shape {y.shape}, which is not that of its arguments; use "
                "tl.primitive for an op that is not elementwise"
            )
        y = y.astype(float) if not differentiable(y.dtype) and any(self.rules) else y
        return y if y.shape else y[()]

    def _rule(self, i: int, g: Array, /, *operands: Array, **params: object) -> Array:
        y = operands[0]
        operands = tuple(y.dtype.type(x) if type(x) is float else x for x in operands)
        trace = current_mode().trace
        if trace and not trace.inlines:
            return self._sealed(i, "jit cannot trace it")(g, *operands, **params)
        try:
            with in_rule():  # it gets a copy, in case it does `g *= 2`
                share = self.given_rules[i](g.copy(), *operands, **params)  # type: ignore[misc]
        except Exception as error:
            if not any(isinstance(x, Operand) for x in (g, *operands)):
                raise
            return self._sealed(i, str(error))(g, *operands, **params)
        if share is None:
            raise TypeError(
                f"the rule for argument {i} of {self.name} returned None; add a `return`"
            )
        share = lift(share)
        share = share if isinstance(share, Operand) else np.array(share)[()]
        self._check_shape(i, share.shape, [shape_of(x) for x in operands])
        spreads = self.elementwise and share.shape != y.shape
        return broadcast(share, shape=y.shape) if spreads else share

    def _check_shape(self, i: int, got: Shape, shapes: list[Shape]) -> None:
        if self.elementwise:
            fits = broadcasts(got, shapes[0])
        else:
            fits = broadcasts(shapes[i + 1], got) and len(got) <= max(map(len, shapes))
        if not fits:
            raise ValueError(
                f"the rule for argument {i} of {self.name} returned shape {got}, but that argument "
                f"has shape {shapes[i + 1]}; a rule returns one derivative for each entry of its "
                "argument"
            )

    def _sealed(self, i: int, reason: str) -> Op:
        """A rule that only works on plain numbers, as an op. First derivatives need no more."""

        def by_g(h: Array, _: Array, g: Array, *operands: Array, **params: object) -> Array:
            return transposed(lambda g: [rule(g, *operands, **params)], [g], [h])[0]

        def refuse(*args: Array, **params: object) -> Array:
            raise TypeError(
                f"{self.name} has no second derivative, as its rule fails on Values: {reason}"
            )

        rules = by_g, *[refuse] * (len(self.rules) + 1)
        rule = UserOp(functools.partial(self._rule, i), rules, f"the rule of {self.name}")
        rule.may_be_traced = False
        return rule


def transposed(
    linear: Callable[..., Sequence[Array]], like: Sequence[Array], h: Sequence[Array | None]
) -> list[Array]:
    """The gradients of a linear function's arguments, which are `like` these, given those of its
    results. For a function that cannot be looked into: to try one entry at a time shows it all."""

    def slope(k: int, entry: int) -> Array:
        units = [np.zeros(x.shape, x.dtype) for x in like]
        units[k].flat[entry] = 1
        pairs = zip(h, linear(*(unit[()] for unit in units)), strict=True)
        return sum((a * b).sum() for a, b in pairs if a is not None)

    slopes = [[slope(k, entry) for entry in range(x.size)] for k, x in enumerate(like)]
    return [np.reshape(lift(row), x.shape) for row, x in zip(slopes, like, strict=True)]


def broadcasts(small: Shape, large: Shape) -> bool:
    pairs = zip(small[::-1], large[::-1], strict=False)
    return len(small) <= len(large) and all(a in (1, b) for a, b in pairs)


def _make(
    forward: Callable[..., Array], rules: Sequence[Rule | None], name: str | None, each: bool
) -> Op:
    if not callable(forward) or not all(rule is None or callable(rule) for rule in rules):
        raise TypeError("give the forward function, then a rule or None for each argument")
    name = name or getattr(forward, "__name__", "op").strip("<>_")
    module = sys._getframe(2).f_globals.get("__name__", "")  # where pickle will look for the op
    op = UserOp(forward, rules, name, each, module)
    if isinstance(forward, np.ufunc):
        if len(rules) != forward.nin:
            raise TypeError(f"{name} takes {forward.nin} argument(s): give a rule or None for each")
        # A user's op may replace a user's op, but never changes what a built-in one does.
        if isinstance(TABLE.get(forward, op), UserOp):
            TABLE[forward] = op
    return op


def elementwise(forward: Callable[..., Array], *rules: Rule | None, name: str | None = None) -> Op:
    """Make an op that works entry by entry and broadcasts, such as `exp` or `*`.

    Give one `rule(g, y, *args, **params)` for each argument, or None where it has no derivative.
    A rule returns the incoming gradient `g` times the derivative of the result `y`:

        cube = tl.elementwise(lambda x: x**3, lambda g, y, x: g * 3 * x**2, name="cube")

    If `forward` is a ufunc with no rule so far, calling it on a Value works from now on.
    """
    return _make(forward, rules, name, each=True)


def primitive(forward: Callable[..., Array], *rules: Rule | None, name: str | None = None) -> Op:
    """Make an op from any function of arrays that returns one array.

    Give one `rule(g, y, *args, **params)` for each argument, or None where it has no derivative.
    A rule turns the gradient `g` of the result `y` into the gradient of its argument:

        inverse = tl.primitive(np.linalg.inv, lambda g, y, a: -y.T @ g @ y.T)
    """
    return _make(forward, rules, name, each=False)
