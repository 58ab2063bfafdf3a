"""`tl.custom_gradient`: an op from a function that returns its result and its backward pass."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.data import Array, differentiable, dtype_of, lift, same_bits, shape_of, snapshot
from ..arrays.operand import Operand
from ..core.value import Value, data_of
from ..graph.bundles import Bundle, JointSeveral, or_zeros, unpack
from ..graph.facts import ForeignOp
from ..graph.modes import EAGER, in_rule, switch
from ..transforms.base import Wrapper, as_it_is, is_followed, sample_of
from ..transforms.recording import pulled_back
from ..transforms.tree import Structure, Tree, flatten, leaves_like, unflatten
from .rules import broadcasts, transposed

Backward = Callable[[Tree], Tree]


def custom_gradient(f: Callable[..., tuple[Tree, Backward]]) -> Callable[..., Tree]:
    """Make an op from a function that returns its result and a function for the backward pass.

        @tl.custom_gradient
        def clipped(x):
            return x, lambda g: (np.clip(g, -1, 1),)

    `f` gets plain arrays. Its `backward(g)` gets a gradient shaped like the result, and returns a
    tuple with a gradient, or None, for each positional argument. Keywords have no gradient.
    """
    return Wrapper(_custom_gradient, f)


def _custom_gradient(f: Callable[..., Tree], args: Tree, kwargs: dict[str, Tree]) -> Tree:
    op = CustomOp(f, args, kwargs)
    keywords = [x for x in flatten(kwargs)[0] if isinstance(x, Value)]
    if any(x._carries_gradient() for x in keywords):
        raise TypeError(f"keywords of {op.name} get no gradient; pass that Value by position")
    leaves = flatten((args, kwargs))[0]
    if not any(isinstance(x, Operand) for x in leaves):
        return op.call_body(leaves)[0]
    # The body's closure will hold the arrays, so it must get ones that cannot change.
    arrays = [leaves[k] for k in op.positions]
    results = unpack(op(*(as_it_is(x) if isinstance(x, Value) else snapshot(x) for x in arrays)))
    return unflatten(op.result_structure, results)


class BodyRun(NamedTuple):
    """One run of a body."""

    args: Sequence[Array]
    first: Array  # of its results
    backward: Backward


class CustomOp(ForeignOp, JointSeveral):
    """One call of a user's function. The arrays among its arguments are the op's."""

    may_be_traced = True

    # As attributes, these two would make a cycle, and the closure would wait for the collector.
    forward = property(lambda self: self._forward)  # type: ignore[assignment]
    rules = property(lambda self: (self._rule,))  # type: ignore[assignment]

    def __init__(self, function: Callable[..., Tree], args: Tree, kwargs: dict[str, Tree]) -> None:
        self.function, self.name = function, getattr(function, "__name__", "op")
        leaves, self.structure = flatten((args, kwargs))
        self.count = len(args)
        self.positions = [k for k, x in enumerate(leaves) if _is_data(x)]
        self.static = [None if _is_data(x) else x for x in leaves]
        self.result_structure: Structure = None
        self.latest: BodyRun | None = None

    def call_body(self, leaves: Sequence[Array]) -> tuple[Tree, Backward]:
        with in_rule():
            args, kwargs = unflatten(self.structure, leaves)
            answer = self.function(*args, **kwargs)
        if not (isinstance(answer, tuple) and len(answer) == 2 and callable(answer[1])):
            raise TypeError(
                f"{self.name} must return a pair, as in `return result, backward`, where backward "
                "is a function; put several results in one tuple"
            )
        return answer

    def run(self, args: Sequence[Array]) -> tuple[list[Array], Backward]:
        given = dict(zip(self.positions, args, strict=True))
        result, backward = self.call_body([given.get(k, x) for k, x in enumerate(self.static)])
        results, self.result_structure = flatten(result)
        return list(map(lift, results)), backward

    def _forward(self, *args: Array) -> Bundle:
        results, backward = self.run(args)
        bundle = Bundle(map(self.numbers, results))
        self.latest = BodyRun(args, bundle[0], backward)
        cells = gc.get_referents(*getattr(backward, "__closure__", None) or ())
        vars(bundle).update(run=self.latest, held=flatten(cells)[0])
        return bundle

    def numbers(self, x: Array) -> Array:
        """A result or a gradient that the user's code gave, as numbers that are ours."""
        if isinstance(x, Value) and is_followed(x.node):
            raise TypeError(
                f"{self.name} uses a Value that is not among its arguments, which would get no "
                "gradient or batch; pass that Value as an argument, or use its .data"
            )
        x = data_of(x)
        return x.copy("K") if isinstance(x, Operand) else np.array(x)[()]

    def shares(self, backward: Backward, g: Sequence[Array], args: Sequence[Array]) -> list[Array]:
        """Call the user's backward pass, and check that it gives a gradient for each array."""
        with in_rule():  # it gets copies, in case it does `g *= 2`
            answer = backward(unflatten(self.result_structure, [part.copy() for part in g]))
        count = self.count
        if count == 1 and answer is not None and not (type(answer) is tuple and len(answer) == 1):
            answer = (answer,)  # with one argument, it is clear what is meant
        if not (isinstance(answer, tuple | list) and len(answer) == count):
            raise TypeError(
                f"the backward function of {self.name} must return a tuple with a gradient, or "
                f"None, for each of its {count} argument(s): got {answer!r:.60}"
            )
        leaves = leaves_like(
            self.structure, (answer, None), f"the gradients of {self.name}", blanks=True
        )
        shares = [lift(or_zeros(leaves[k], x)) for k, x in zip(self.positions, args, strict=True)]
        ndim = max(len(shape_of(x)) for x in (*g, *args))
        for k, share, x in zip(self.positions, shares, args, strict=True):
            if not broadcasts(shape_of(x), shape_of(share)) or len(shape_of(share)) > ndim:
                raise ValueError(
                    f"the backward function of {self.name} returned shape {shape_of(share)} for "
                    f"argument {k}, which has shape {shape_of(x)}; return one derivative for each "
                    "entry of an argument"
                )
        return shares

    def _rule(self, g: Bundle, y: Bundle, *args: Array, wanted: Sequence[int]) -> Sequence[Array]:
        parts = list(map(or_zeros, g, y))
        run = vars(y).get("run")
        if run and not any(isinstance(x, Operand) for x in (*parts, *args)):
            return list(map(self.numbers, self.shares(run.backward, parts, args)))
        # One result goes along. It tells the run, and makes a compiled program run the body first.
        first = y[0].detach() if isinstance(y[0], Value) else y[0]
        backward = BackwardOp(self, len(parts), run and BodyRun(args, first, run.backward))
        return unpack(backward(first, *parts, *args))


class BackwardOp(ForeignOp, JointSeveral):
    """The backward pass of a CustomOp as an op, of the gradients and the arguments.

    Whatever code it runs, it can thus be batched, compiled and transposed for forward mode.
    """

    may_be_traced = True

    forward, rules = CustomOp.forward, CustomOp.rules

    def __init__(self, op: CustomOp, count: int, run: BodyRun | None) -> None:
        self.op, self.count, self.known = op, count, run
        self.name = f"the backward pass of {op.name}"

    def _backward_for(self, first: Array, args: Sequence[Array]) -> Backward:
        """The closure of the run that gave `first`, or else that of a new run that does."""
        for run in filter(None, (self.op.latest, self.known)):
            if all(map(_same, (run.first, *run.args), (first, *args))):
                return run.backward
        results, backward = self.op.run(args)
        now, then = (x._data if isinstance(x, Value) else x for x in (results[0], first))
        if not (isinstance(now, Operand) or isinstance(then, Operand)):
            size = np.max(abs(then), initial=0, where=np.isfinite(then)) if np.ndim(then) else 0
            if not np.allclose(now, then, 1e-4, 1e-4 * size, equal_nan=True):
                raise RuntimeError(
                    f"this transform runs {self.op.name} again, and it gave another result; draw "
                    "its random numbers outside, and pass them in"
                )
        return backward

    def _shares(self, first: Array, *arrays: Array) -> list[Array]:
        g, args = arrays[: self.count], arrays[self.count :]
        return self.op.shares(self._backward_for(first, args), g, args)

    def _forward(self, first: Array, *arrays: Array) -> Bundle:
        return Bundle(map(self.op.numbers, self._shares(first, *arrays)))

    def _rule(self, h: Bundle, y: Bundle, *arrays: Array, wanted: Sequence[int]) -> Sequence[Array]:
        op, count = self.op, self.count
        g, args = arrays[1 : count + 1], arrays[count + 1 :]
        second_order = max(wanted) > count
        if second_order and (reason := _why_not_differentiable(op, list(map(sample_of, args)))):
            raise TypeError(
                f"{op.name} has no second derivative, because {reason}. Write it with "
                "tl.primitive, whose rules get the result and the arguments as Values"
            )

        try:
            return pulled_back(self._shares, arrays, wanted, h)
        except Exception as error:
            if second_order:
                raise TypeError(
                    f"{op.name} has no second derivative, as its body fails on Values: {error}"
                ) from error
        return [None, *transposed(lambda *g: unpack(self(arrays[0], *g, *args)), g, h)]


@switch(**EAGER._asdict())
def _why_not_differentiable(op: CustomOp, args: list[Array]) -> str | None:
    """A second derivative runs the body on Values. That is wrong for one that, say, bisects: its
    backward pass reads a result whose own steps have another derivative than the true one."""
    rng = np.random.default_rng(0)
    chosen = [k for k, x in enumerate(args) if differentiable(dtype_of(x))]
    results, backward = op.run(args)
    g = [np.asarray(rng.uniform(1, 2, shape_of(y)), np.result_type(y, 1.0))[()] for y in results]
    shares = op.shares(backward, g, args)
    try:
        own = pulled_back(lambda *xs: op.run(xs)[0], args, chosen, g)
    except Exception as error:
        return f"its body fails on Values: {error}"
    size = max(np.max(abs(shares[k]), initial=0) for k in chosen)
    whole = [k for k in chosen if shape_of(own[k]) == shape_of(shares[k])]
    if all(np.allclose(own[k], shares[k], 1e-4, 1e-4 * size) for k in whole):
        return None
    # A backward pass that does not read the result at all is right anyway.
    nudged = [x * (1 + 1e-4) + 1e-6 if k in chosen else x for k, x in enumerate(args)]
    moved = op.shares(op.run(nudged)[1], g, args)
    slopes = pulled_back(
        lambda *xs: op.shares(op.run(xs)[1], g, xs), args, chosen, [np.ones_like(s) for s in shares]
    )
    expected = sum(np.sum(slopes[k] * (nudged[k] - args[k])) for k in chosen)
    change = sum(np.sum(moved[k] - shares[k]) for k in range(len(args)))
    if np.isclose(change, expected, 1e-2, 1e-12 * size):
        return None
    return "the derivative of its body is not the one that its backward pass gives"


def _is_data(x: object) -> bool:
    """Whether an argument is an array, as opposed to a setting such as a count or a function."""
    is_numeric = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiubc"
    return is_numeric or isinstance(x, Operand | float | complex)


def _same(a: Array, b: Array) -> bool:
    if a is b or isinstance(a, Operand) or isinstance(b, Operand):
        return a is b
    return shape_of(a) == shape_of(b) and same_bits(np.asarray(a), np.asarray(b))
