"""`tl.formula`: a small graph, or its derivative, as a SymPy expression.

The derivative is not SymPy's. The engine's own rules are run on symbols in place of numbers, so
a comparison inside a rule becomes a condition, and a kink comes out right on both of its sides.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from types import ModuleType
from typing import Any, Never

import numpy as np

from ..arrays.data import Array
from ..arrays.operand import Operand
from ..core.backward import backward
from ..core.node import Node, history
from ..core.op import Op, Params, dense
from ..core.value import Value, data_of
from ..graph.careful import puller
from ..graph.facts import BILINEAR, COMPOSITE, LINEAR, is_builtin
from .reading import Graph, Variables, is_op, op_of

Expression = Any  # SymPy's, which is imported only when it is needed

LONGEST = 2000  # ops and operands in a written-out formula
LARGEST = 64  # entries in an array
LOGIC = ("where", "invert", "bitwise_", "logical_")  # the ops that take conditions
SMALLER = "take a smaller part of the graph, or use tl.explain"
TOO_LONG = f"this formula would have more than {LONGEST:,} parts; {SMALLER}"


def formula(
    value: Value, wrt: Value | None = None, *, names: Variables | None = None
) -> Expression:
    """The SymPy expression for a Value, or for its derivative with respect to `wrt`.

    Each named leaf becomes `sympy.Symbol(name)`, as does a named `wrt`, and any other leaf its
    number. A small array becomes a `sympy.Array`, with symbols such as `w[0, 1]`. `names=locals()`
    names Values after their variables. An op that SymPy lacks becomes an undefined function.
    """
    sympy = _sympy()
    graph = Graph([value], "formula", names)
    wanted = set() if wrt is None else graph.dependents(wrt)
    end = None if wrt is None else wrt.node
    symbols = {x: name for x, name in graph.names.items() if x.op is None or x is end}
    behind = history([value.node], lambda x: x not in symbols)
    steps = [node for node in behind if node.op and node not in symbols]
    used = {value.node, *(x for node in steps for x in node.inputs if x)}
    _check(graph, steps, used, [name for x, name in symbols.items() if x in used])

    known: dict[Node, Symbolic] = {}
    for x in used.difference(steps):
        entries = np.array(graph.data[x], object)
        if x in symbols:
            for index in np.ndindex(entries.shape):
                entries[index] = sympy.Symbol(symbols[x] + (str(list(index)) if index else ""))
        known[x] = Symbolic(entries)

    def operands(node: Node) -> list[Array]:
        pairs = zip((node, *node.inputs), graph.saved[node], strict=True)
        return [known.get(x, data) if x else data for x, data in pairs]

    @functools.cache
    def length(expression: Expression) -> int:
        return 1 + sum(map(length, expression.args))

    try:
        for node in steps:
            known[node] = Symbolic._apply(op_of(node), operands(node)[1:], node.params)
            if max(map(length, known[node].entries.flat), default=0) > LONGEST:
                raise ValueError(TOO_LONG)
        result = known[value.node].entries
        if wrt is not None:  # shaped as the value and then as `wrt`, which is a Jacobian
            result = np.full(value.shape + wrt.shape, sympy.S.Zero)
            path = [node for node in reversed(steps) if node in wanted and node is not end]
            for index in np.ndindex(value.shape):
                seed = np.zeros(value.shape)
                seed[index] = 1
                grads = backward(path, {value.node: Symbolic(seed)}, pull=puller(wanted, operands))
                result[index] = Symbolic(dense(grads.get(wrt.node, 0))).entries[()]
    except RecursionError:
        raise ValueError(f"this graph is too deep for SymPy; {SMALLER}") from None
    return sympy.Array(result.tolist()) if result.ndim else result[()]


def _check(graph: Graph, steps: list[Node], used: set[Node], names: list[str]) -> None:
    if len(set(names)) < len(names):
        twice = max(names, key=names.count)
        raise ValueError(f"two different leaves are named {twice!r}; give each its own name")
    if len(steps) > LONGEST:
        raise ValueError(TOO_LONG)
    arrays = [*(graph.data[x] for x in used), *(x for node in steps for x in graph.saved[node])]
    if max(map(np.size, arrays)) > LARGEST or any(map(np.iscomplexobj, arrays)):
        raise ValueError(f"tl.formula takes real arrays of up to {LARGEST} entries; {SMALLER}")
    if any(is_op(node, "where") for node in steps):
        raise ValueError(
            "np.where, or a function made with it, records only the outcome of its condition, so "
            "the formula would be wrong elsewhere; write a kink with np.maximum, np.clip or abs"
        )


class Symbolic(Operand):
    """SymPy expressions, which ops and their rules take for an array."""

    __slots__ = ("entries",)
    _rank, _batched = 10, True

    def __init__(self, x: Array) -> None:
        x = data_of(x)  # one that a user's rule has captured
        self.entries: np.ndarray = x.entries if isinstance(x, Symbolic) else _each(_exact, x)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def dtype(self) -> np.dtype:
        is_condition = not all(isinstance(x, _sympy().Expr) for x in self.entries.flat)
        return np.dtype(bool if is_condition else float)

    def copy(self, order: str = "C") -> Symbolic:  # type: ignore[override]
        return self

    @staticmethod
    def _apply(op: Op, args: Sequence[Array], params: Params) -> Symbolic:
        sympy = _sympy()
        arrays = [Symbolic(x).entries for x in args]
        if not op.name.startswith(LOGIC):  # in arithmetic, a condition is 1 or 0
            arrays = [_each(_as_number, x) for x in arrays]
        if is_builtin(op) and op.name in _translations():
            f = _translations()[op.name]
            return Symbolic(_each(f, *arrays) if op.elementwise else f(*arrays, **params))
        if op in LINEAR or op in BILINEAR:
            return Symbolic(_multilinear(op, args, arrays, params))
        if op in COMPOSITE:
            return op.forward(*map(Symbolic, args), **params)
        if not op.elementwise and any(x.ndim for x in arrays):
            raise ValueError(f"tl.formula has no formula for {op.name} of an array; {SMALLER}")
        name = "_".join([op.name, *(f"{key}={value}" for key, value in params.items())])
        return Symbolic(_each(sympy.Function(name), *arrays))

    def _plain(self, purpose: str) -> Never:
        raise TypeError(
            f"a rule in this graph uses {purpose} on its argument, which tl.formula cannot follow; "
            "write the rule with operators, np.* functions and np.where"
        )

    def __bool__(self) -> bool:
        self._plain("an `if`")


def _each(f: Callable[..., Expression], *arrays: Array) -> np.ndarray:
    return np.asarray(np.frompyfunc(f, len(arrays), 1)(*arrays), object)


def _exact(x: Expression) -> Expression:
    sympy = _sympy()
    if isinstance(x, sympy.Basic | bool | np.bool_):
        return x if isinstance(x, sympy.Basic) else sympy.true if x else sympy.false
    simple = abs(x) < 1e15 and (float(x) * 64).is_integer()  # such as 2 and 1/2
    return sympy.Rational(float(x)) if simple else sympy.Float(float(x))


def _as_number(x: Expression) -> Expression:
    return x if isinstance(x, _sympy().Expr) else _sympy().Piecewise((1, x), (0, True))


def _multilinear(op: Op, args: Sequence[Array], arrays: list[np.ndarray], params: Params) -> Array:
    """A linear or bilinear op on symbols. Running it on ones and zeros shows what goes where."""
    is_indexed = op.name in ("gather", "scatter", "put_at", "add_at")
    count = len(op.rules) if is_indexed else len(args)  # the rest are indices
    if any(isinstance(x, Symbolic) for x in args[count:]):
        raise ValueError(f"tl.formula cannot follow indices that depend on symbols; {SMALLER}")
    places = [[(k, index) for index in np.ndindex(arrays[k].shape)] for k in range(count)]
    terms = itertools.product(*places) if op in BILINEAR else zip(itertools.chain(*places))
    zeros = [np.zeros(x.shape) for x in arrays[:count]]
    total = np.full(np.shape(op.forward(*zeros, *args[count:], **params)), _sympy().S.Zero)
    for term in terms:  # one entry, or for a bilinear op one of each argument
        units = [x.copy() for x in zeros]
        for k, index in term:
            units[k][index] = 1
        weights = np.asarray(op.forward(*units, *args[count:], **params))
        for place in map(tuple, np.argwhere(weights)):
            weight = _sympy().Rational(Fraction(weights[place]).limit_denominator())
            total[place] += weight * _sympy().Mul(*(arrays[k][index] for k, index in term))
    return total


@functools.cache
def _translations() -> dict[str, Callable[..., Expression]]:
    """What each built-in op is in SymPy: on one entry, or if it is not elementwise, on arrays.

    A composite op is here only if its own code, which guards against overflow, would read badly.
    """
    s = _sympy()

    def magnitude(x: Expression) -> Expression:
        return x if x.is_Pow and x.exp == s.S.Half else s.Abs(x)  # a real root has no sign

    def over(f: Callable[..., Expression]) -> Callable[..., Array]:
        lazily = functools.partial(f, evaluate=f in (s.Add, s.Mul))  # comparing symbols is slow
        pairwise = np.frompyfunc(lazily, 2, 1, identity=None)
        return lambda x, axis, keepdims=True: pairwise.reduce(x, axis, keepdims=keepdims)

    def logsumexp(x: Array, axis: tuple[int, ...], keepdims: bool = True) -> Array:
        return _each(s.log, over(s.Add)(_each(s.exp, x), axis, keepdims))

    alike = "exp log sqrt sin cos tan sinh cosh tanh sign floor erf erfc erfinv gamma"
    inverses = "sin cos tan sinh cosh tanh tan2"
    unchanged = "identity astype positive conjugate real"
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
        **{"max": over(s.Max), "min": over(s.Min), "prod": over(s.Mul), "logsumexp": logsumexp},
        "softmax": lambda x, axis: _each(s.exp, x) / over(s.Add)(_each(s.exp, x), axis),
        "log_softmax": lambda x, axis: x - logsumexp(x, axis),
        "norm": lambda x, **how: _each(s.sqrt, over(s.Add)(x**2, **how)),
        "cumprod": np.multiply.accumulate,
        "balance": lambda x: np.zeros(x.shape, int),  # which only keeps floats in range
        "ldexp": lambda x, power: x * 2**power,
        "floor_divide": lambda a, b: s.floor(a / b),
        "divided_out": lambda x, y, axis: y / x,  # SymPy cancels the factor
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
        "outwards": lambda g, x, length: s.Piecewise((0, s.Eq(length, 0)), (g * x / length, True)),
        "trunc": lambda x: s.sign(x) * s.floor(s.Abs(x)),
        "where": lambda condition, a, b: s.Piecewise((a, condition), (b, True)),
    }


def _sympy() -> ModuleType:
    try:
        import sympy
    except ImportError as error:
        raise ImportError('tl.formula needs SymPy: pip install "tinygrad-lite[all]"') from error
    return sympy
