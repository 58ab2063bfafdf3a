"""`scan`, `while_loop` and `cond`: loops and branches that `tl.jit` can compile as such."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .arrays.data import dtype_of, lift, shape_of
from .transforms.tree import Structure, flatten, leaves_like, unflatten

Carry = TypeVar("Carry")
Result = TypeVar("Result")
Tree = Any  # numbers, arrays and Values, in nested tuples, lists and dicts
Leaves = list[Any]

PYTHON_NUMBERS = (bool, int, float)


def scan(
    f: Callable[[Carry, Tree], tuple[Carry, Tree]],
    init: Carry,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Carry, Tree]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`. Returns the last carry and the
    stacked `y`s.

        total, running = tl.scan(lambda s, x: (s + x, s + x), 0.0, np.arange(4.0))

    The carry starts as `init`, and keeps its nesting, shapes and dtypes. Without `xs`, give the
    number of steps as `length`. With `reverse`, the rows are taken from the last to the first,
    and each `y` still lies at the index of its `x`.
    """
    carried, stacked = Form("scan's carry"), Form("scan's y")
    rows, row_structure = flatten(xs)
    rows = list(map(_own, rows))
    length = _length(rows, length)

    def step(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        result = f(carried.tree(carry), unflatten(row_structure, row))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                f"scan's function must return a pair (carry, y), not {result!r:.60}; y may be None"
            )
        return carried.leaves(result[0], carry), stacked.leaves(result[1])

    carry, ys = _scan(step, carried.leaves(init), rows, length, reverse)
    return carried.tree(carry), stacked.tree(ys)


def _scan(
    step: Callable[..., Any], carry: Leaves, rows: Leaves, length: int, reverse: bool
) -> tuple[Leaves, Leaves]:
    if not length:  # only a step can tell what shape the results have
        with np.errstate(all="ignore"):
            _, y = step(list(map(_own, carry)), [np.zeros(x.shape[1:], x.dtype) for x in rows])
        return carry, [np.zeros((0, *shape_of(leaf)), dtype_of(leaf)) for leaf in y]
    ys: Leaves = [None] * length
    for t in reversed(range(length)) if reverse else range(length):
        carry, ys[t] = step(carry, [x[t] for x in rows])
    return carry, [np.stack(column) for column in zip(*ys, strict=True)]


def while_loop(
    cond: Callable[[Carry], object], body: Callable[[Carry], Carry], init: Carry
) -> Carry:
    """Run `carry = body(carry)` for as long as `cond(carry)` is true, starting from `init`.

        root = tl.while_loop(lambda x: abs(x * x - 2) > 1e-12, lambda x: (x + 2 / x) / 2, 1.0)

    The carry keeps its nesting, shapes and dtypes. Gradients flow through the steps that ran.
    """
    carried = Form("while_loop's carry")
    carry = carried.leaves(init)
    while _predicate(cond(carried.tree(carry)), "while_loop's condition"):
        carry = carried.leaves(body(carried.tree(carry)), carry)
    return carried.tree(carry)


def cond(
    pred: object, if_true: Callable[..., Result], if_false: Callable[..., Result], *operands: Tree
) -> Result:
    """`if_true(*operands) if pred else if_false(*operands)`.

    The two must return the same nesting, shapes and dtypes. Unlike with `np.where`, the one that
    is not chosen is not computed, so it may be costly or invalid.
    """
    if not (callable(if_true) and callable(if_false)):
        raise TypeError("cond chooses between two functions; np.where chooses between two arrays")
    pred, given, result = (
        _predicate(pred, "cond's predicate"),
        Form("cond's operands"),
        Form("cond's result"),
    )
    leaves = given.leaves(operands)

    def run(branch: Callable[..., Result]) -> Leaves:
        return result.leaves(branch(*given.tree(map(_own, leaves))))

    if getattr(pred, "_traced", False):  # under vmap, each example makes its own choice
        pairs = zip(run(if_true), run(if_false), strict=True)
        return result.tree([np.where(pred, yes, no) for yes, no in pairs])
    return result.tree(run(if_true if pred else if_false))


class Form:
    """The nesting, shapes and dtypes that a tree has the first time, and must have every time."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.structure: Structure = None
        self.shapes: list[tuple[int, ...]] | None = None
        self.dtypes: dict[int, np.dtype[Any]] = {}  # a Python number has none, and fits any

    def leaves(self, tree: Tree, owned: Sequence[Any] = ()) -> Leaves:
        """The checked leaves: copies, except for those that are `owned` already."""
        leaves, structure = flatten(tree)
        if self.shapes is not None and structure != self.structure:
            leaves = self._reordered(tree, leaves, structure)
        leaves = [x if owned and x is owned[k] else _own(x) for k, x in enumerate(leaves)]
        if self.shapes is None:
            self.structure, self.shapes = structure, list(map(shape_of, leaves))
        for k, (x, shape) in enumerate(zip(leaves, self.shapes, strict=True)):
            if shape_of(x) != shape:
                raise self._changed(k, f"shape {shape}", f"shape {shape_of(x)}", "np.zeros(shape)")
            if type(x) not in PYTHON_NUMBERS and self.dtypes.setdefault(k, x.dtype) != x.dtype:
                raise self._changed(k, self.dtypes[k], x.dtype, ".astype(dtype)")
        return leaves

    def tree(self, leaves: Any) -> Tree:
        return unflatten(self.structure, leaves)

    def _reordered(self, tree: Tree, leaves: Leaves, structure: Structure) -> Leaves:
        """A dict's keys may come in another order, and a list may stand for a tuple."""
        try:
            found = leaves_like(self.structure, tree, self.what)
        except ValueError:
            found = [None]
        if sorted(map(id, found)) != sorted(map(id, leaves)):
            before, after = (
                unflatten(s, iter(lambda: ..., 0)) for s in (self.structure, structure)
            )
            message = f"{self.what} must keep its nesting, but was {before} and then {after}"
            raise TypeError(message.replace("Ellipsis", "*"))
        return found

    def _changed(self, k: int, before: object, after: object, remedy: str) -> TypeError:
        return TypeError(
            f"{self.what} must keep its shapes and dtypes, but its array {k} had {before} and then "
            f"{after}; make them agree from the start, as with {remedy}"
        )


def _own(x: Any) -> Any:
    """A number, array or Value that can be changed in place without anyone else seeing it."""
    x = lift(x)
    return x.copy() if isinstance(x, np.ndarray) else x


def _length(rows: Leaves, length: int | None) -> int:
    if not all(map(shape_of, rows)):
        raise ValueError(
            "scan takes the rows of each array in xs, but one is a single number; "
            "pass a list of numbers as np.array(xs)"
        )
    lengths = {len(x) for x in rows} | (set() if length is None else {operator.index(length)})
    if not lengths:
        raise ValueError("scan needs xs, or the number of steps as length=")
    if len(lengths) > 1 or min(lengths) < 0:
        raise ValueError(f"scan needs one length, of 0 or more, but got {sorted(lengths)}")
    return lengths.pop()


def _predicate(x: Any, what: str) -> Any:
    if x is None or shape_of(x := lift(x)):
        got = "None" if x is None else f"an array of shape {x.shape}; use .any() or .all()"
        raise TypeError(f"{what} must be one boolean, not {got}")
    return x if dtype_of(x) == np.bool_ else x != 0
