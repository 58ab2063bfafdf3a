"""The derivative of a loop is a loop over `vjp` of its body, and likewise for `vmap`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ...arrays.data import Array, dtype_of, shape_of
from ...core.node import history
from ...core.value import Value
from ...graph.bundles import Bundle, or_zeros
from ...graph.modes import current_mode
from ...loops import Course, Leaves, Step
from ...ops.pieces import broadcast
from ...transforms.base import export
from ...transforms.batching import Batch
from ...transforms.recording import Recording
from ...transforms.vmap import vmap

if TYPE_CHECKING:
    from .loop_op import Plan

# For a `while` with a gradient: up to so many bytes of carry, the steps of a loop and its nesting.
STAGES = {2**10: (1024, 3), 2**16: (64, 4), math.inf: (16, 4)}


def pull_back(
    g: Bundle, y: Bundle, count: Array, *args: Array, wanted: tuple[int, ...], plan: Plan
) -> list[Array | None]:
    """From the last step to the first, take each again and pull the gradients back through it."""
    n, stacked = plan.carries, plan.carries + plan.rows
    moving = [k for k, kind in enumerate(plan.kinds) if kind.requires_grad and k < n]
    used = [k for k, kind in enumerate(plan.kinds) if kind.requires_grad and k >= n]
    used = [k for k in used if g[k] is not None]
    rows = [i - 1 for i in wanted if n < i <= stacked]
    summed = moving + [i - 1 for i in wanted if i > stacked]  # the positions of the new carry
    quick = not (current_mode().trace.careful or any(isinstance(x, Value) for x in (*g, *args)))
    # A Jacobian pulls many gradients back at once. The loop carries their `data`.
    many = next((len(x.data) for x in g if type(x) is Batch), None)

    def data(x: Array) -> Array:
        if many is None or type(x) is Batch:
            return x if many is None else x.data
        return broadcast(x, shape=(many, *shape_of(x)))

    def gradient(x: Array) -> Array:
        return x if many is None else Batch(x)

    def step(sums: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        given = dict(enumerate([*row[:stacked], *args[stacked:]]))

        def again(chosen: Leaves) -> Leaves:
            results = plan([*(given | dict(zip(summed + rows, chosen, strict=True))).values()])
            return [results[k] for k in moving + used]

        recording = Recording(again, [given[k] for k in summed + rows])
        seeds = [gradient(x) for x in (*sums[: len(moving)], *row[stacked:])]
        shares = list(map(data, export(recording.pull(seeds, quick), recording.start)))
        later = [
            x if k < n else total + x for k, total, x in zip(summed, sums, shares, strict=False)
        ]
        return later, shares[len(summed) :]

    time = int(many is not None)  # the axis of the steps, in a gradient's data
    *carries, steps = y[len(y) - 1 - n :]
    sums, stacks = current_mode().trace.loop(
        step,
        count if type(count) is int and not plan.course.until_false else steps,
        [data(or_zeros(g[k] if k < n else None, args[k])) for k in summed],
        [*carries, *args[n:stacked], *(np.moveaxis(data(g[k]), time, 0) for k in used)],
        Course(plan.course.length, not plan.course.reverse, is_users=False),
    )
    stacks = [np.moveaxis(x, 0, time) for x in stacks]
    found = dict(zip(summed + rows, map(gradient, sums + stacks), strict=True))
    return [found.get(k) for k in range(-1, len(args))]


def on_a_batch(size: int, batched: list[bool], count: Array, *args: Array, plan: Plan) -> Bundle:
    """Run while any example would. The body of a `while` leaves the others' carry as it is."""
    n, stacked, until_false = plan.carries, plan.carries + plan.rows, plan.course.until_false
    varies = _varying(plan, batched[1:])
    axes = [0 if b else None for b in (*varies[:n], *batched[1 + n :])]
    one_step = vmap(lambda args, _: plan(args), (axes, 0), [0 if b else None for b in varies])

    def each(x: Array, is_batched: bool) -> Array:
        return x if is_batched else broadcast(x, shape=(size, *shape_of(x)))

    def step(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        results = one_step([*carry[until_false:-1], *row, *args[stacked:]], np.arange(size))
        return [np.any(x) for x in results[:until_false]] + [*results[:n], carry[-1] + 1], results[
            n:
        ]

    carry = [each(x, b or not v) for x, b, v in zip(args[:n], batched[1:], varies, strict=False)]
    rows = zip(args[n:stacked], batched[1 + n :], strict=False)
    last, stacks = current_mode().trace.loop(
        step,
        np.max(count) if batched[0] else count,
        [np.any(x) for x in carry[:until_false]] + carry + [np.int64(0)],
        [np.swapaxes(x, 0, 1) if b else x for x, b in rows],
        plan.course._replace(is_users=False),
    )
    stacks = [np.swapaxes(x, 0, 1) if v else x for x, v in zip(stacks, varies[n:], strict=True)]
    return Bundle(map(each, [*last[until_false:-1], *stacks, last[-1]], [*varies, False]))


def _varying(plan: Plan, batched: list[bool]) -> list[bool]:
    """Whether each result differs between examples, given which arguments do."""
    body, known = plan.body, -1
    varying = {p for p, b in zip(body.parameters, batched, strict=True) if b}
    varying |= {body.results[k] for k, kind in enumerate(plan.kinds) if kind.is_example}
    while known < (known := len(varying)):
        for term in history(body.results.values()):
            if not varying.isdisjoint(term.inputs):
                varying.add(term)
        varying |= {p for p, k in body.carried.items() if body.results[k] in varying}
    carried = {k for p, k in body.carried.items() if p in varying}
    return [k in carried or body.results[k] in varying for k in range(len(plan.kinds))]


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
