"""The derivative of a loop is a loop over `vjp` of its body, and likewise for `jvp` and `vmap`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ....arrays.data import Array, dtype_of, shape_of
from ....core.node import history
from ....core.value import Value
from ....graph.bundles import Bundle, or_zeros
from ....graph.modes import current_mode
from ....loops import Course, Leaves, Step
from ....ops.pieces import broadcast
from ....transforms.base import export
from ....transforms.batching import Batch
from ....transforms.recording import Recording
from ....transforms.vmap import vmap
from .bodies import TracedLoop

# For a `while` with a gradient: up to so many bytes of carry, the steps of a loop and its nesting.
STAGES = {2**10: (1024, 3), 2**16: (64, 4), math.inf: (16, 4)}


class _Derivatives:
    """The gradients or tangents that a rule is given.

    For a Jacobian, each is a Batch of many. A loop then carries its `data`.
    """

    def __init__(self, given: Iterable[Array], args: Sequence[Array]) -> None:
        given = list(given)
        self.many = next((len(x.data) for x in given if type(x) is Batch), None)
        # If so, the pass around the loop will look for NaN, and each step need not.
        self.quick = self.many is not None or not (
            current_mode().trace.careful or any(isinstance(x, Value) for x in (*given, *args))
        )

    def data(self, x: Array, is_stack: bool = False) -> Array:
        if self.many is None:
            return x
        x = x.data if type(x) is Batch else broadcast(x, shape=(self.many, *shape_of(x)))
        return np.swapaxes(x, 0, 1) if is_stack else x

    def of(self, data: Array, is_stack: bool = False) -> Array:
        if self.many is None:
            return data
        return Batch(np.swapaxes(data, 0, 1) if is_stack else data)


def _recorded(loop: TracedLoop, args: Leaves, chosen: list[int], results: list[int]) -> Recording:
    """One step, as a function of the chosen arguments."""

    def step(values: Leaves) -> tuple[Leaves, Leaves]:
        given = dict(enumerate(args)) | dict(zip(chosen, values, strict=True))
        outputs = loop.step(*given.values())
        return [outputs[k] for k in results], outputs[: loop.carries]

    return Recording(step, [args[k] for k in chosen], has_aux=True)


def pull_back(
    g: Bundle, y: Bundle, count: Array, *args: Array, wanted: tuple[int, ...], loop: TracedLoop
) -> list[Array | None]:
    """From the last step to the first, take each again and pull the gradients back through it."""
    n, shared_from, moving = loop.carries, loop.first_shared, loop.moving
    used = [k for k in loop.followed if k >= n and g[k] is not None]
    rows = [i - 1 for i in wanted if n < i <= shared_from]
    summed = moving + [
        i - 1 for i in wanted if i > shared_from
    ]  # those with a place in the new carry
    d = _Derivatives(g, args)

    def step(sums: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        recording = _recorded(
            loop, [*row[:shared_from], *args[shared_from:]], summed + rows, moving + used
        )
        seeds = [d.of(x) for x in (*sums[: len(moving)], *row[shared_from:])]
        shares = [d.data(x) for x in export(recording.pull(seeds, d.quick), recording.start)]
        parts = zip(summed, sums, shares, strict=False)
        return [x if k < n else total + x for k, total, x in parts], shares[len(summed) :]

    *carries, steps = y[len(y) - 1 - n :]
    sums, stacks = current_mode().trace.loop(
        step,
        count if type(count) is int and not loop.course.until_false else steps,
        [d.data(or_zeros(g[k] if k < n else None, args[k])) for k in summed],
        [*carries, *args[n:shared_from], *(d.data(g[k], is_stack=True) for k in used)],
        Course(loop.course.length, not loop.course.reverse, is_users=False),
    )
    shares = [*map(d.of, sums), *(d.of(x, is_stack=True) for x in stacks)]
    found = dict(zip(summed + rows, shares, strict=True))
    return [found.get(k) for k in range(-1, len(args))]


def push_forward(
    tangents: dict[int, Array], y: Bundle, count: Array, *args: Array, loop: TracedLoop
) -> Bundle:
    """Take each step again, with a tangent beside each number. No stack of carries is needed."""
    n, shared_from, moving = loop.carries, loop.first_shared, loop.moving
    rows = [i - 1 for i in tangents if n < i <= shared_from]
    shared = [i - 1 for i in tangents if i > shared_from]
    d = _Derivatives(tangents.values(), args)

    def step(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        given = [*carry[:n], *row[: shared_from - n], *args[shared_from:]]
        recording = _recorded(loop, given, moving + rows + shared, loop.followed)
        seeds = [*map(d.of, carry[n:] + row[shared_from - n :]), *(tangents[k + 1] for k in shared)]
        pushed = [d.data(x) for x in export(recording.push(seeds, d.quick), recording.start)]
        return recording.auxiliary() + pushed[: len(moving)], pushed[len(moving) :]

    last, stacks = current_mode().trace.loop(
        step,
        count,
        [*args[:n], *(d.data(or_zeros(tangents.get(k + 1), y[k])) for k in moving)],
        [*args[n:shared_from], *(d.data(tangents[k + 1], is_stack=True) for k in rows)],
        loop.course._replace(is_users=False),
    )
    pushed = [*map(d.of, last[n:]), *(d.of(x, is_stack=True) for x in stacks)]
    found = dict(zip(loop.followed, pushed, strict=True))
    return Bundle(or_zeros(found.get(k), part) for k, part in enumerate(y))


def on_a_batch(
    size: int, batched: list[bool], count: Array, *args: Array, loop: TracedLoop
) -> Bundle:
    """Run while any example would. The body of a `while` leaves the others' carry as it is."""
    n, shared_from, until_false = loop.carries, loop.first_shared, loop.course.until_false
    varies = _varying(loop, batched[1:])
    axes = [0 if b else None for b in (*varies[:n], *batched[1 + n :])]
    one_step = vmap(lambda args, _: loop.step(*args), (axes, 0), [0 if b else None for b in varies])

    def each(x: Array, is_batched: bool) -> Array:
        return x if is_batched else broadcast(x, shape=(size, *shape_of(x)))

    def step(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        results = one_step([*carry[until_false:-1], *row, *args[shared_from:]], np.arange(size))
        return [np.any(x) for x in results[:until_false]] + [*results[:n], carry[-1] + 1], results[
            n:
        ]

    carry = [each(x, b or not v) for x, b, v in zip(args[:n], batched[1:], varies, strict=False)]
    rows = zip(args[n:shared_from], batched[1 + n :], strict=False)
    last, stacks = current_mode().trace.loop(
        step,
        np.max(count) if batched[0] else count,
        [np.any(x) for x in carry[:until_false]] + carry + [np.int64(0)],
        [np.swapaxes(x, 0, 1) if b else x for x, b in rows],
        loop.course._replace(is_users=False),
    )
    stacks = [np.swapaxes(x, 0, 1) if v else x for x, v in zip(stacks, varies[n:], strict=True)]
    return Bundle(map(each, [*last[until_false:-1], *stacks, last[-1]], [*varies, False]))


def _varying(loop: TracedLoop, batched: list[bool]) -> list[bool]:
    """Whether each result differs between examples, given which arguments do."""
    body, known = loop.body, -1
    varying = {p for p, b in zip(body.parameters, batched, strict=True) if b}
    varying |= {body.results[k] for k, kind in enumerate(loop.kinds) if kind.is_example}
    while known < (known := len(varying)):
        for term in history(body.results.values()):
            if not varying.isdisjoint(term.inputs):
                varying.add(term)
        varying |= {p for p, k in body.carried.items() if body.results[k] in varying}
    carried = {k for p, k in body.carried.items() if p in varying}
    return [k in carried or body.results[k] in varying for k in range(len(loop.kinds))]


def in_stages(step: Step, carry: Leaves) -> Leaves:
    """A `while` cannot stack a carry for each step, as nobody knows how many there will be.

    So it is a loop of limited length, and for what is left, a nest of them.
    """
    size = sum(math.prod(shape_of(x)) * dtype_of(x).itemsize for x in carry)
    length, most = next(stages for limit, stages in STAGES.items() if size <= limit)

    def run(carry: Leaves, depth: int) -> Leaves:
        body = step if depth == 1 else lambda carry, _: (run(carry, depth - 1), [])
        course = Course(length, until_false=True, must_end=depth == most, is_users=False)
        return current_mode().trace.loop(body, np.where(carry[0], length, 0), carry, [], course)[0]

    return run(run(carry, 1), most)
