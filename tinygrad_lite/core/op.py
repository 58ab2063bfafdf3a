"""An op is a forward function and one derivative rule for each of its arguments."""

from __future__ import annotations

import dis
import functools
import pkgutil
import sys
from collections.abc import Callable, Container, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from .data import READY, lift
from .operand import TABLE, Operand

Rule = Callable[..., Any] | None


@dataclass(eq=False, repr=False)
class Op:
    """A differentiable function. Make one with `elementwise` or `primitive`."""

    forward: Callable[..., Any]
    rules: tuple[Rule, ...]
    name: str
    _: KW_ONLY
    module: str = __name__  # where it was made
    elementwise: bool = False
    # The built-in ops say more about themselves. All of it is optional.
    scalar: Callable[..., float] | None = None  # a quicker `forward` for one Python float
    linear: bool = False  # it is its own forward derivative
    bilinear: bool = False  # linear in each argument while the other is held
    variadic: bool = False  # any number of arguments share one rule, `rule(g, i, **params)`
    view: bool = False  # NumPy's result shares memory with the argument
    selects: bool = False  # the result ignores some entries of its arguments altogether
    pattern: Op | None = None  # a linear op that connects the same entries
    # Or `restrict(live, i, y, *args)`: the entries of argument `i` that reach a live result, and
    # the operands that keep its rule clear of the others.
    restrict: Callable[..., Any] | None = None
    composite: bool = False  # `forward` is made of other ops, so `jit` can look inside it

    def __post_init__(self) -> None:
        self.builtin = self.module.startswith(__name__.partition(".")[0] + ".")
        self.compute = self.forward if self.builtin else self._checked_forward
        self.direct = self.builtin and all(self.rules) and not self.variadic  # safe to just call

    def __call__(self, *args: Any, **params: Any) -> Any:
        if self.scalar and type(args[0]) is float:
            try:
                return self.scalar(args[0])
            except (ArithmeticError, ValueError):
                pass  # NumPy knows the IEEE answer
        leader = None
        for arg in args:
            if arg.dtype.kind in "fiub" if type(arg) is ndarray else type(arg) in READY:
                continue
            if not isinstance(arg, Operand):
                return self(*map(lift, args), **params)
            if leader is None or arg._rank > leader._rank:
                leader = arg
        if not self.builtin:
            self._check(args, params)
            if leader is None:  # under `jit`, a parameter may be a stand-in for a plain number
                leader = next((p for p in params.values() if isinstance(p, Operand)), None)
        if leader is None:
            return self.forward(*args, **params)
        return leader._apply(self, args, params)

    def _check(self, args: tuple[Any, ...], params: dict[str, Any]) -> None:
        if len(args) != len(self.rules) or any(getattr(p, "_rank", 0) for p in params.values()):
            raise TypeError(
                f"{self.name} has {len(self.rules)} rule(s) and got {len(args)} positional "
                "argument(s); pass arrays by position, each with a rule or None, and static "
                "parameters by keyword"
            )

    def _checked_forward(self, *args: Any, **params: Any) -> Any:
        result = self.forward(*args, **params)
        y = None if isinstance(result, tuple) else np.array(result)  # ours, whoever else holds it
        if y is None or y.dtype.kind not in "fiub":
            raise TypeError(f"{self.name} must return one real array or number: got {result!r:.60}")
        if self.elementwise and y.shape != np.broadcast(0, *args).shape:
            raise ValueError(
                f"{self.name} returned shape {y.shape}, which is not that of its arguments; use "
                "tl.primitive for an op that is not elementwise"
            )
        return y.astype(float)[()] if y.dtype.kind != "f" and any(self.rules) else y[()]

    def apply(self, data: Sequence[Any], params: dict[str, Any]) -> Any:
        """`compute`, on plain data or on the stand-ins that `jit` traces with."""
        if any(isinstance(x, Operand) for x in (*data, *params.values())):
            return self(*data, **params)
        return self.compute(*data, **params)

    def reads(self, inputs: Sequence[Any], count: int) -> Container[int]:
        """The entries of `(y, *args)` whose numbers the rules for these inputs use."""
        if self.linear:  # its rules need only shapes, and the indices among its arguments
            return () if self.variadic else range(len(self.rules) + 1, count)
        if not self.builtin:
            return range(count)
        read: set[int] = set()
        for x, rule in zip(inputs, self.rules, strict=False):
            if x is not None and x.requires_grad and rule:
                read |= _positions_read(rule)
        return read

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __deepcopy__(self, memo: Any) -> Op:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Rules are lambdas, so an op is pickled by the name that its module knows it by."""
        if self.module != "__main__" and self.module in sys.modules:
            for name, found in vars(sys.modules[self.module]).items():
                if found is self:
                    return pkgutil.resolve_name, (f"{self.module}:{name}",)
        if isinstance(self.forward, np.ufunc) and TABLE.get(self.forward) is self and self.builtin:
            return _op_of, (self.forward,)
        return super().__reduce_ex__(protocol)


def _op_of(ufunc: np.ufunc) -> Any:
    return TABLE["find ufunc"](ufunc)


@functools.cache
def _positions_read(rule: Any) -> set[int]:
    code = rule.__code__
    used: set[Any] = set()
    for step in dis.get_instructions(code):
        used.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    return {i for i, name in enumerate(code.co_varnames[1 : code.co_argcount]) if name in used}


def _make(forward: Any, rules: tuple[Rule, ...], name: str | None, **traits: Any) -> Op:
    if not callable(forward) or not all(rule is None or callable(rule) for rule in rules):
        raise TypeError("give the forward function, then a rule or None for each argument")
    name = name or getattr(forward, "__name__", "op").strip("<>_")
    op = Op(forward, rules, name, module=sys._getframe(2).f_globals.get("__name__", ""), **traits)
    if isinstance(forward, np.ufunc):
        if len(rules) != forward.nin:
            raise TypeError(f"{name} takes {forward.nin} argument(s): give a rule or None for each")
        known = TABLE.get(forward)
        # A user's op may replace a user's op, but never changes what a built-in one does.
        if known is None or (isinstance(known, Op) and not known.builtin):
            TABLE[forward] = op
    return op


def elementwise(
    forward: Callable[..., Any], *rules: Rule, name: str | None = None, **traits: Any
) -> Op:
    """Make an op that works entry by entry and broadcasts, such as `exp` or `*`.

    Give one `rule(g, y, *args, **params)` for each argument, or None where it has no derivative.
    A rule returns the incoming gradient `g` times the derivative of the result `y`:

        cube = tl.elementwise(lambda x: x**3, lambda g, y, x: g * 3 * x**2, name="cube")

    If `forward` is a ufunc with no rule so far, calling it on a Value works from now on.
    """
    return _make(forward, rules, name, elementwise=True, **traits)


def primitive(
    forward: Callable[..., Any], *rules: Rule, name: str | None = None, **traits: Any
) -> Op:
    """Make an op from any function of arrays that returns one array.

    Give one `rule(g, y, *args, **params)` for each argument, or None where it has no derivative.
    A rule turns the gradient `g` of the result `y` into the gradient of its argument:

        inverse = tl.primitive(np.linalg.inv, lambda g, y, a: -y.T @ g @ y.T)
    """
    return _make(forward, rules, name, **traits)
