"""`tl.formula`: a scalar graph, or its derivative, as a SymPy expression.

The derivative is not SymPy's. The engine's own rules are run on symbols in place of numbers, so
a comparison inside a rule becomes a condition, and a kink comes out right on both of its sides.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.chain import call_rule
from ..core.operand import Operand
from ..core.value import Value
from .reading import Graph

LONGEST = 2000  # ops and operands in the written-out formula
LOGIC = ("where", "invert", "bitwise_", "logical_")  # the ops that take conditions


def formula(
    value: Value, wrt: Value | None = None, *, names: Mapping[str, Any] | None = None
) -> Any:
    """The SymPy expression for a scalar Value, or for its derivative with respect to `wrt`.

    Each named leaf becomes `sympy.Symbol(name)`, and any other leaf its number. `names=locals()`
    names Values after their variables. An op that SymPy lacks becomes an undefined function.
    """
    sympy = _sympy()
    graph = Graph([value], "formula", names)
    nodes = graph.nodes
    _check(nodes)
    leaves = {node: name for node, name in graph.names.items() if node.op is None}
    if len(set(leaves.values())) < len(leaves):
        twice = max(leaves.values(), key=list(leaves.values()).count)
        raise ValueError(f"two different leaves are named {twice!r}; give each its own name")

    numbers = graph.data
    terms: dict[Value, Symbolic] = {}

    def arguments(node: Value) -> list[Any]:
        return [terms.get(x, data) for x, data in zip(node.inputs, node.saved[1:], strict=True)]

    try:
        for node in nodes:
            if node.op:
                terms[node] = Symbolic._apply(node.op, tuple(arguments(node)), node.params or {})
            else:
                named = node in leaves
                terms[node] = Symbolic(sympy.Symbol(leaves[node]) if named else numbers[node])
        if wrt is None:
            return terms[value].expression

        wanted = graph.paths_to(wrt)
        grads = dict.fromkeys(wanted, Symbolic(0)) | {value: Symbolic(1)}
        for node in reversed(nodes):
            for i, x in enumerate(node.inputs if wanted.get(node) else ()):
                if x in wanted:
                    operands = [terms[node], *arguments(node)]
                    grads[x] += call_rule(node.op, i, grads[node], operands, node.params)  # type: ignore[arg-type]
        return grads[wrt].expression
    except RecursionError:
        raise ValueError("this graph is too deep for SymPy; take a smaller part of it") from None


def _check(nodes: list[Value]) -> None:
    length: dict[Any, int] = {}
    for node in nodes:
        if node.shape or any(np.ndim(x) for x in node.saved):
            raise ValueError(
                "tl.formula needs a graph of scalars, and this one holds an array; compute it for "
                "one sample from scalar Values, or use tl.explain or tl.draw"
            )
        if node.op and node.op.builtin and node.op.name == "where":
            raise ValueError(
                "the graph holds only the outcome of np.where's condition, so its formula would be "
                "wrong elsewhere; write the kink with np.maximum, np.minimum, np.clip or abs"
            )
        length[node] = 1 + sum(length.get(x, 1) for x in node.inputs)
        if length[node] > LONGEST:
            raise ValueError(
                f"this formula would have more than {LONGEST:,} parts; take a smaller part of the "
                "graph, or use tl.explain"
            )


class Symbolic(Operand):
    """A SymPy expression that ops and their rules take for a scalar."""

    __slots__ = ("expression",)
    _rank, _traced = 10, True

    def __init__(self, x: Any) -> None:
        sympy = _sympy()
        if isinstance(x, Value):
            x = x.item()  # one that a user's rule has captured
        if isinstance(x, Symbolic):
            x = x.expression
        elif isinstance(x, bool | np.bool_):
            x = sympy.true if x else sympy.false
        elif not isinstance(x, sympy.Basic):
            x = float(x)
            simple = abs(x) < 1e15 and (x * 64).is_integer()  # such as 2 and 1/2
            x = sympy.Rational(x) if simple else sympy.Float(x)
        self.expression: Any = x

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(float if isinstance(self.expression, _sympy().Expr) else bool)

    @staticmethod
    def _apply(op: Any, args: tuple[Any, ...], params: dict[str, Any]) -> Symbolic:
        sympy = _sympy()
        known = _translations().get(op.name) if op.builtin else None
        operands = [Symbolic(x).expression for x in args]
        if not op.name.startswith(LOGIC):  # in arithmetic, a condition is 1 or 0
            operands = [
                x if isinstance(x, sympy.Expr) else sympy.Piecewise((1, x), (0, True))
                for x in operands
            ]
        if known:
            return Symbolic(known(*operands))
        name = "_".join([op.name, *(f"{key}={value}" for key, value in params.items())])
        return Symbolic(sympy.Function(name)(*operands))

    def _plain(self, purpose: str) -> Any:
        raise TypeError(
            f"a rule in this graph uses {purpose} on its argument, which tl.formula cannot follow; "
            "write the rule with operators, np.* functions and np.where"
        )

    def __bool__(self) -> bool:
        return self._plain("an `if`")


@functools.cache
def _translations() -> dict[str, Any]:
    """What each built-in op is, on a scalar, in SymPy."""
    s = _sympy()

    def magnitude(x: Any) -> Any:
        return x if x.is_Pow and x.exp == s.S.Half else s.Abs(x)  # a real root has no sign

    alike = "exp log sqrt sin cos tan sinh cosh tanh sign floor erf erfc erfinv gamma"
    inverses = "sin cos tan sinh cosh tanh tan2"
    unchanged = "identity astype positive broadcast reshape index sum mean prod max min"
    logic = {"and": s.And, "or": s.Or, "xor": s.Xor, "not": s.Not}
    return {
        **{name: getattr(s, name) for name in alike.split()},
        **{"arc" + name: getattr(s, "a" + name) for name in inverses.split()},
        **dict.fromkeys(unchanged.split(), lambda x: x),
        **dict.fromkeys(["isnan", "isinf"], lambda x: s.false),
        **dict.fromkeys(["sigmoid", "expit"], lambda x: 1 / (1 + s.exp(-x))),
        **dict.fromkeys(["normal_cdf", "ndtr"], lambda x: (1 + s.erf(x / s.sqrt(2))) / 2),
        **{f"{kind}_{name}": f for kind in ("bitwise", "logical") for name, f in logic.items()},
        **{"less": s.Lt, "less_equal": s.Le, "greater": s.Gt, "greater_equal": s.Ge},
        **{"equal": s.Eq, "not_equal": s.Ne, "invert": s.Not, "gammaln": s.loggamma},
        **{"add": operator.add, "subtract": operator.sub, "negative": operator.neg},
        **{"multiply": operator.mul, "divide": operator.truediv, "power": operator.pow},
        **{"maximum": s.Max, "minimum": s.Min, "absolute": magnitude, "ceil": s.ceiling},
        **{"remainder": s.Mod, "heaviside": s.Heaviside, "psi": s.digamma},
        "floor_divide": lambda a, b: s.floor(a / b),
        "square": lambda x: x**2,
        "reciprocal": lambda x: 1 / x,
        "cbrt": lambda x: s.sign(x) * s.cbrt(s.Abs(x)),
        "exp2": lambda x: 2**x,
        "expm1": lambda x: s.exp(x) - 1,
        "log2": lambda x: s.log(x, 2),
        "log10": lambda x: s.log(x, 10),
        "log1p": lambda x: s.log(1 + x),
        "logaddexp": lambda a, b: s.log(s.exp(a) + s.exp(b)),
        "hypot": lambda a, b: s.sqrt(a**2 + b**2),
        "sech_squared": lambda x: 1 - s.tanh(x) ** 2,
        "signed": lambda g, x: g * s.sign(x),
        "outwards": lambda g, x, length: s.Piecewise((0, s.Eq(length, 0)), (g * x / length, True)),
        "trunc": lambda x: s.sign(x) * s.floor(s.Abs(x)),
        "relu": lambda x: s.Max(x, 0),
        "clip": lambda x, low, high: s.Min(s.Max(x, low), high),
        "where": lambda condition, a, b: s.Piecewise((a, condition), (b, True)),
    }


def _sympy() -> Any:
    try:
        import sympy
    except ImportError as error:
        raise ImportError('tl.formula needs SymPy: pip install "tinygrad-lite[all]"') from error
    return sympy
