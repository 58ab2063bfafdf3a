"""`scan`, `while_loop` and `cond`: loops and branches that `tl.jit` can compile as such."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from .arrays.data import Array, Shape, differentiable, dtype_of, is_array, lift, shape_of
from .arrays.operand import NotPlain, Operand
from .core.value import Value
from .graph.modes import current_mode
from .graph.whole import Example
from .graph.zero_d import as_ndarray
from .ops.dispatch import array
from .transforms.base import as_it_is
from .transforms.tree import Structure, Tree, flatten, leaves_like, unflatten
from .transforms.vmap import any_example

Carry = TypeVar("Carry")
Result = TypeVar("Result")
Leaves = list[Array]
Step = Callable[[Leaves, Leaves], tuple[Leaves, Leaves]]  # (carry, x) -> (carry, y)

ENDLESS = 2**62
NUMBERS = [bool, int, float, complex]  # each can hold those before it


class Course(NamedTuple):
    """How a loop runs."""

    length: int  # the most steps that it may take
    reverse: bool = False
    until_false: bool = False  # it ends once the first thing in its carry is false
    must_end: bool = False  # if it has not by then, the call must run without compilation
    users: tuple[object, ...] = ()  # the functions in the body that are not ours


def take_steps(
    step: Step, count: int, carry: Leaves, rows: Leaves, course: Course
) -> tuple[Leaves, dict[int, Leaves]]:
    """What any loop means. Returns the last carry, and each step's `y` by the index of its row."""
    ys = {}
    for t in reversed(range(count)) if course.reverse else range(count):
        carry, ys[t] = step(carry, [x[t] for x in rows])
        if course.until_false and not carry[0]:
            break
    return carry, ys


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
    return _from(init, lambda init: _scan(f, init, xs, length, reverse))


def _scan(
    f: Callable[[Tree, Tree], Tree], init: Tree, xs: Tree, length: int | None, reverse: bool
) -> tuple[Tree, Tree]:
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

    carry, course = carried.leaves(init), Course(length, bool(reverse), users=(f,))
    if not length:  # only a step can tell what shape the results have
        with np.errstate(all="ignore"):
            _, y = step(list(map(_own, carry)), [np.zeros(x.shape[1:], x.dtype)[()] for x in rows])
        ys = [np.zeros((0, *shape_of(leaf)), dtype_of(leaf)) for leaf in y]
    elif trace := current_mode().trace:
        carry, ys = trace.loop(step, length, carry, rows, course)
    else:
        carry, table = take_steps(step, length, carry, rows, course)
        columns = zip(*map(table.__getitem__, range(length)), strict=True)
        ys = [np.stack([stacked.cast(k, x) for x in column]) for k, column in enumerate(columns)]
    return carried.tree(carry), stacked.tree(ys)


def while_loop(
    cond: Callable[[Carry], object], body: Callable[[Carry], Carry], init: Carry
) -> Carry:
    """Run `carry = body(carry)` for as long as `cond(carry)` is true, starting from `init`.

        root = tl.while_loop(lambda x: abs(x * x - 2) > 1e-12, lambda x: (x + 2 / x) / 2, 1.0)

    The carry keeps its nesting, shapes and dtypes. Gradients flow through the steps that ran.
    """
    return _from(init, lambda init: _while_loop(cond, body, init))


def _while_loop(cond: Callable[[Tree], object], body: Callable[[Tree], Tree], init: Tree) -> Tree:
    carried = Form("while_loop's carry")

    def with_test(carry: Leaves) -> Leaves:
        return [_predicate(cond(carried.tree(carry)), "while_loop's condition"), *carry]

    def step(state: Leaves, _: Leaves) -> tuple[Leaves, Leaves]:
        go_on, carry, earlier = state[0], state[1 : 1 + n], state[1 + n :]
        if not isinstance(go_on, Example):
            return with_test(carried.leaves(body(carried.tree(carry)), carry)) + earlier, []
        # Under vmap, an example that is done keeps its carry. It repeats its last step meanwhile,
        # since one more might be invalid.
        given = carried.choose(go_on, carry, earlier)
        later = carried.leaves(body(carried.tree(map(_own, given))))
        return with_test(carried.choose(go_on, later, carry)) + given, []

    first, trace = carried.leaves(init), current_mode().trace
    n, state = len(first), with_test(first) + [_own(x) for x in first if current_mode().examples]
    if trace and (isinstance(state[0], Operand) or state[0]):
        count = np.where(state[0], ENDLESS, 0)
        course = Course(ENDLESS, until_false=True, users=(cond, body))
        last, _ = trace.loop(step, count, state, [], course)
        # With no step, the body's parameters get no gradient. Python has to look for that.
        if not trace.reach.differs(state, last) or bool(state[0]):
            state = last
    else:
        while any_example(state[0]):
            state, _ = step(state, [])
    return carried.tree(state[1 : 1 + n])


def cond(
    pred: object, if_true: Callable[..., Result], if_false: Callable[..., Result], *operands: Tree
) -> Result:
    """`if_true(*operands) if pred else if_false(*operands)`.

    The two must return the same nesting, shapes and dtypes. Unlike with `np.where`, the one that
    is not chosen is not computed, so it may be costly or invalid.
    """
    if not (callable(if_true) and callable(if_false)):
        raise TypeError("cond chooses between two functions; np.where chooses between two arrays")
    pred = _predicate(pred, "cond's predicate")
    (leaves, structure), result = flatten(operands), Form("cond's result")

    def run(branch: Callable[..., Result]) -> Leaves:
        copies = [_own(x) if is_array(x) else x for x in leaves]
        return result.leaves(branch(*unflatten(structure, copies)))

    def run_if(taken: Array, branch: Callable[..., Result]) -> Leaves:
        """Under jit, a branch is a loop of one step or none, whose `y` is the result."""
        course = Course(1, users=(branch,))
        _, ys = current_mode().trace.loop(lambda *_: ([], run(branch)), taken, [], [], course)
        return [y[0] for y in ys]

    if isinstance(pred, Example):  # under vmap, each example makes its own choice
        return result.tree(result.choose(pred, run(if_true), run(if_false)))
    if isinstance(pred, Operand):
        yes, no = run_if(pred, if_true), run_if(~pred, if_false)
        if not current_mode().trace.reach.differs(yes, no):
            return result.tree(result.choose(pred, yes, no))
        chosen = yes if pred._plain("a tl.cond whose branches use different parameters") else no
        return result.tree(result.cast(k, x) for k, x in enumerate(chosen))
    return result.tree(run(if_true if pred else if_false))


class Form:
    """The nesting, shapes and dtypes that a tree has the first time, and must have every time."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.structure: Structure = None
        self.shapes: list[Shape] | None = None
        self.zero_d: set[int] = set()  # the arrays with no axes, which must not turn into scalars
        self.dtypes: dict[int, np.dtype[np.generic]] = {}
        self.numbers: dict[int, type] = {}  # a Python number has no dtype, and fits several

    def leaves(self, tree: Tree, owned: Sequence[Array] = ()) -> Leaves:
        """The checked leaves: copies, except for those that are `owned` already."""
        leaves, structure = flatten(tree)
        if self.shapes is not None and structure != self.structure:
            leaves = self._reordered(tree, leaves, structure)
        leaves = [x if owned and x is owned[k] else _own(x) for k, x in enumerate(leaves)]
        if self.shapes is None:
            self.structure, self.shapes = structure, list(map(shape_of, leaves))
            self.zero_d = {k for k, x in enumerate(leaves) if not shape_of(x) and is_array(x)}
        for k, (x, shape) in enumerate(zip(leaves, self.shapes, strict=True)):
            if shape_of(x) != shape:
                raise self._changed(k, f"shape {shape}", f"shape {shape_of(x)}", "np.zeros(shape)")
            if x.__class__ in NUMBERS:
                self.numbers[k] = max(x.__class__, self.numbers.get(k, bool), key=NUMBERS.index)
            elif k not in self.dtypes:
                self.dtypes[k] = x.dtype
            elif self.dtypes[k] == x.dtype:
                continue
            else:
                raise self._changed(k, self.dtypes[k], x.dtype, ".astype(dtype)")
            if k in self.numbers and k in self.dtypes and self.dtype(k) != self.dtypes[k]:
                number = f"a Python {self.numbers[k].__name__}"
                raise self._changed(k, number, self.dtypes[k], ".astype(dtype)")
        return leaves

    def tree(self, leaves: Iterable[Array]) -> Tree:
        if self.zero_d:
            pairs = enumerate(leaves)
            leaves = [as_ndarray(array(x).copy()) if k in self.zero_d else x for k, x in pairs]
        return unflatten(self.structure, leaves)

    def dtype(self, k: int) -> np.dtype[np.generic]:
        return np.result_type(self.dtypes.get(k, False), self.numbers.get(k, bool)(0))

    def cast(self, k: int, x: Array) -> Array:
        if k not in self.numbers or dtype_of(x) == self.dtype(k):
            return x
        return x.astype(self.dtype(k)) if isinstance(x, Operand) else self.dtype(k).type(x)

    def choose(self, pred: Array, yes: Leaves, no: Leaves) -> Leaves:
        pairs = enumerate(zip(yes, no, strict=True))
        return [np.where(pred, self.cast(k, a), self.cast(k, b)) for k, (a, b) in pairs]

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
            f"{self.what} must keep its shapes and dtypes, but its array {k} had {before} and also "
            f"{after}; make them agree from the start, as with {remedy}"
        )


def _from(init: Tree, run: Callable[[Tree], Result]) -> Result:
    """Run a loop. If its body assigns a Value into a plain array, start again with Values."""
    try:
        return run(init)
    except (ValueError, NotPlain) as error:
        leaves, structure = flatten(init)
        plain = [isinstance(x, np.ndarray) and differentiable(x.dtype) for x in leaves]
        if not (isinstance(error.__cause__ or error, NotPlain) and any(plain)):
            raise
    pairs = zip(leaves, plain, strict=True)
    return run(unflatten(structure, (Value(x, requires_grad=False) if p else x for x, p in pairs)))


def _own(x: Array) -> Array:
    """A number, array or Value that can be changed in place without anyone else seeing it."""
    x = lift(x)
    if isinstance(x, Value) and x.op and (x.shape or not x.zero_d):
        return as_it_is(x)
    return x.copy() if is_array(x) else x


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


def _predicate(x: Array, what: str) -> Array:
    if x is None or shape_of(x := lift(x)):
        got = "None" if x is None else f"an array of shape {x.shape}; use .any() or .all()"
        raise TypeError(f"{what} must be one boolean, not {got}")
    return x if dtype_of(x) == np.bool_ else x != 0
