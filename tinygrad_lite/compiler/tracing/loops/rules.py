"""The derivative of a loop is a loop over `vjp` of its body, and likewise for `jvp` and `vmap`."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from ....arrays.data import Array, dtype_of, shape_of
from ....core.node import history
from ....graph.bundles import Bundle, or_zeros
from ....graph.careful import Partial
from ....graph.modes import current_mode
from ....loops import Course, Leaves, Step
from ....ops.pieces import broadcast
from ....transforms.batching import Batch
from ....transforms.recording import pulled_back, pushed_forward
from ....transforms.vmap import vmap
from .bodies import TracedLoop

# For a `while` with a gradient: up to so many bytes of carry, the steps of a loop and its nesting.
STAGES = {2**10: (1024, 3), 2**16: (64, 4), math.inf: (16, 4)}


class _NotAllLive(Exception):
    """A step leaves some entries of a carried derivative unused."""


class _Packing:
    """A loop carries only arrays, but the gradients or tangents that a rule gets may be more.

    In a careful pass each is a Partial, whose mask goes along. For a Jacobian each is a Batch.
    """

    def __init__(self, given: Iterable[Array]) -> None:
        self.like = next((x for x in given if type(x) in (Partial, Batch)), None)
        self.all_live = False

    def loop(self, derivatives: Leaves, *args: Array) -> tuple[Leaves, Leaves]:
        """`trace.loop(*args)`. If all entries of the `derivatives` that its steps start from are
        live, it first tries whether they stay so. Then the steps need not look at the masks."""
        self.all_live = type(self.like) is Partial and all(x.live is None for x in derivatives)
        try:
            return current_mode().trace.loop(*args)
        except _NotAllLive:
            self.all_live = False
            return current_mode().trace.loop(*args)

    def simplified(self, xs: Leaves) -> Leaves:
        return [Partial(x.value) for x in xs] if self.all_live else xs

    def checked(self, xs: Leaves) -> Leaves:
        if self.all_live and any(x.live is not None for x in xs):
            raise _NotAllLive
        return xs

    def zero(self, x: Array) -> Array:
        return Partial.unused(x) if type(self.like) is Partial else or_zeros(None, x)

    def pack(self, xs: Leaves, stacks: bool = False) -> Leaves:
        """The first axis of a stack counts the steps, also if it is a Batch."""
        if type(self.like) is Partial:
            return [x.value for x in xs] + [x.mask() for x in xs]
        if type(self.like) is Batch:
            xs = [x.data if type(x) is Batch else _for_each(x, len(self.like.data)) for x in xs]
            return list(map(_swapped, xs)) if stacks else xs
        return xs

    def unpack(self, xs: Leaves, stacks: bool = False) -> Leaves:
        if type(self.like) is Partial:
            return list(map(Partial, xs[: len(xs) // 2], xs[len(xs) // 2 :]))
        if type(self.like) is Batch:
            return [Batch(_swapped(x) if stacks else x) for x in xs]
        return xs


def _for_each(x: Array, size: int) -> Array:
    return broadcast(x, shape=(size, *shape_of(x)))


def _swapped(x: Array) -> Array:
    return np.swapaxes(x, 0, 1)


def pull_back(
    g: Bundle, y: Bundle, count: Array, *args: Array, wanted: tuple[int, ...], loop: TracedLoop
) -> list[Array | None]:
    """From the last step to the first, take each again and pull the gradients back through it."""
    n, first_shared, moving, packing = loop.carries, loop.first_shared, loop.moving, _Packing(g)
    used = [k for k in loop.followed if k >= n and g[k] is not None]  # stacks with a gradient
    chosen = [i - 1 for i in wanted]  # not counting `count`
    rows = [k for k in chosen if n <= k < first_shared]
    shared = [k for k in chosen if k >= first_shared]

    def step(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        """The carry holds the gradient of the old carry, and the sums for the shared arguments."""
        grads = dict(zip(moving + shared, packing.unpack(carry), strict=True))
        given = [grads[k] for k in moving] + packing.unpack(row[first_shared:])
        seeds = dict(zip(moving + used, packing.simplified(given), strict=True))
        shares = pulled_back(
            loop.step,
            [*row[:first_shared], *args[first_shared:]],
            moving + shared + rows,
            [seeds.get(k) for k in range(len(loop.kinds))],
            quick=True,
        )
        later = packing.checked([shares[k] for k in moving])
        later += [grads[k] + shares[k] for k in shared]
        return packing.pack(later), packing.pack([shares[k] for k in rows])

    *carries, steps_taken = y[len(y) - 1 - n :]
    first = [packing.zero(args[k]) if k >= n or g[k] is None else g[k] for k in moving + shared]
    last, stacks = packing.loop(
        first[: len(moving)] + [g[k] for k in used],
        step,
        count if type(count) is int and not loop.course.until_false else steps_taken,
        packing.pack(first),
        [*carries, *args[n:first_shared], *packing.pack([g[k] for k in used], stacks=True)],
        Course(loop.course.length, not loop.course.reverse),
    )
    shares = packing.unpack(last) + packing.unpack(stacks, stacks=True)
    shares[: len(moving)] = packing.simplified(shares[: len(moving)])
    found = dict(zip(moving + shared + rows, shares, strict=True))
    return [None, *map(found.get, range(len(args)))]


def push_forward(
    tangents: dict[int, Array], y: Bundle, count: Array, *args: Array, loop: TracedLoop
) -> Bundle:
    """Take each step again, with a tangent beside each number. No stack of carries is needed."""
    n, first_shared, moving = loop.carries, loop.first_shared, loop.moving
    tangents = {i - 1: t for i, t in tangents.items()}  # not counting `count`
    packing, row_count = _Packing(tangents.values()), first_shared - n
    rows = [k for k in tangents if n <= k < first_shared]
    shared = {k: t for k, t in tangents.items() if k >= first_shared}
    stacked = loop.followed[len(moving) :]

    def step(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        given = packing.unpack(carry[n:]) + packing.unpack(row[row_count:])
        results, pushed = pushed_forward(
            loop.step,
            [*carry[:n], *row[:row_count], *args[first_shared:]],
            dict(zip(moving + rows, packing.simplified(given), strict=True)) | shared,
        )
        later = results[:n] + packing.pack(packing.checked([pushed[k] for k in moving]))
        return later, packing.pack([pushed[k] for k in stacked])

    first = [tangents[k] if k in tangents else packing.zero(y[k]) for k in moving]
    last, stacks = packing.loop(
        first + [tangents[k] for k in rows],
        step,
        count,
        [*args[:n], *packing.pack(first)],
        [*args[n:first_shared], *packing.pack([tangents[k] for k in rows], stacks=True)],
        loop.course._replace(users=()),
    )
    pushed = packing.simplified(packing.unpack(last[n:])) + packing.unpack(stacks, stacks=True)
    found = dict(zip(loop.followed, pushed, strict=True))
    return Bundle(found[k] if k in found else packing.zero(part) for k, part in enumerate(y))


def on_a_batch(
    size: int, batched: list[bool], count: Array, *args: Array, loop: TracedLoop
) -> Bundle:
    """Run while any example would. The body of a `while` leaves the others' carry as it is."""
    n, first_shared = loop.carries, loop.first_shared
    count_varies, *given = batched
    varies = _varying(loop, given)
    in_axes = [0 if b else None for b in (*varies[:n], *given[n:])]
    out_axes = [0 if b else None for b in varies]
    one_step = vmap(lambda args, _: loop.step(*args), (in_axes, 0), out_axes)
    tests = int(loop.course.until_false)  # in front of the carry: whether any example goes on

    def new_carry(carry: Leaves, steps_taken: Array) -> Leaves:
        return [*map(np.any, carry[:tests]), *carry, steps_taken]

    def step(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        results = one_step([*carry[tests:-1], *row, *args[first_shared:]], np.arange(size))
        return new_carry(results[:n], carry[-1] + 1), results[n:]

    first = [_for_each(args[k], size) if varies[k] and not given[k] else args[k] for k in range(n)]
    last, stacks = current_mode().trace.loop(
        step,
        np.max(count) if count_varies else count,
        new_carry(first, np.int64(0)),
        [_swapped(args[k]) if given[k] else args[k] for k in range(n, first_shared)],
        loop.course._replace(users=()),
    )
    stacks = [_swapped(x) if v else x for x, v in zip(stacks, varies[n:], strict=True)]
    results = zip([*last[tests:-1], *stacks, last[-1]], [*varies, False], strict=True)
    return Bundle(x if v else _for_each(x, size) for x, v in results)


def _varying(loop: TracedLoop, batched: list[bool]) -> list[bool]:
    """Whether each result differs between examples, given which arguments do."""
    body = loop.body
    varying = {p for p, b in zip(body.parameters, batched, strict=True) if b}
    varying |= {body.results[k] for k, kind in enumerate(loop.kinds) if kind.is_example}
    known = -1
    while known < len(varying):  # each round follows one more step of the loop
        known = len(varying)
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
        course = Course(length, until_false=True, must_end=depth == most)
        return current_mode().trace.loop(body, np.where(carry[0], length, 0), carry, [], course)[0]

    return run(run(carry, 1), most)
