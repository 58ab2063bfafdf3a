"""Turn a loop into steps that are repeated.

The body is lowered and fused on its own, as a program whose inputs and outputs lie in buffers of
their own. Then each of those buffers is given its real place, which may move with the counter.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ops.define import identity
from ...ops.views import reshape, transpose
from ..rewriting.writes import is_write
from ..tracing.loops.terms import STEPS, Body
from ..tracing.terms import Term, apply
from .fuse import fuse
from .recurrences import written_out
from .schedule import schedule
from .statements import (
    BOOL,
    INDEX,
    Buffer,
    Call,
    Carry,
    Expr,
    Kernel,
    Loop,
    Shape,
    Step,
    Store,
    View,
    dense,
    flattened,
    load,
    loads_in,
    number,
)

ROUNDS = 4096  # steps that a recurrence takes before the driver gets a turn; a power of two
STAND_IN = "stand-in"
Lower = Callable[[dict[Term, View], list[tuple[Term, View]], list[Buffer]], list[Step]]


class Address(NamedTuple):
    """Where a stand-in buffer really lies: where `start` does, and `shift` bytes further on."""

    start: View
    shift: Expr | None = None

    def of(self, e: Expr) -> Expr:
        """A load from the stand-in, as one from here."""
        view = self.start.moved(e.view.strides, e.view.offset)._replace(dtype=e.dtype)
        if e.inputs and self.shift:
            return load(view, e.inputs[0] + self.shift)
        return load(view, self.shift) if self.shift else load(view, *e.inputs)


def _row(stack: View, like: Term, index: Expr) -> Address:
    stride = stack.full(len(like.shape) + 1)[0]
    return Address(stack, index * stride if stride else None)


class LoopSteps:
    """`steps` run the loop, and `results` are the expressions for what it gives.

    `inputs` has an expression for each carried parameter, and a load for each other one. `outs`
    says where some of the results must end up.
    """

    def __init__(
        self, body: Body, count: Expr, inputs: dict[Term, Expr], outs: dict[int, View], lower: Lower
    ) -> None:
        self.body, self.steps, self.written = body, list[Step](), list[View]()
        self.addresses: dict[Buffer, Address] = {}
        self._start_counting(count)
        self.results = {STEPS: self.first - self.counter if body.reverse else self.counter}
        # A stack of what is carried anyway needs no stores of its own.
        carried = {term for p, k in body.carried.items() for term in (p, body.results[k])}
        self.free = [k for k in body.stacked if body.results[k] in carried and k not in outs]
        # The stand-ins for the body's parameters, and for its results.
        self.now = {p: self._input(p, x) for p, x in inputs.items()}
        self.later = {
            k: dense(term.shape, term.dtype, variable=STAND_IN)
            for k, term in body.results.items()
            if k not in self.free
        }
        steps, recurrence = self._lower_body(lower)
        for p in body.carried:
            self._carry(p, inputs[p], steps)
        for k in body.stacked:
            if k not in self.free:
                self._stack(k, outs.get(k))
        if recurrence:
            self._add_rounds(recurrence)
        self._repeat(steps, min(ROUNDS, body.length) if recurrence else 1)

    def _lower_body(self, lower: Lower) -> tuple[list[Step], Kernel | None]:
        """The steps of one round; and if they are one kernel on a few numbers, that kernel."""
        body = self.body
        # A write goes straight into the carry. The copy that follows it then has nothing to do.
        changed = {k: self.now[p].buffer for p, k in body.carried.items() if _is_written(body, p)}
        results = body.results | {k: apply(identity, [body.results[k]], {}) for k in changed}
        outputs = [(results[k], view) for k, view in self.later.items()]
        outputs += [] if body.always_goes_on else [(body.go_on, self.go_on.view)]
        steps = lower(self.now, outputs, list(changed.values()))
        recurrence = written_out(steps, {view.buffer for _, view in outputs})
        return [recurrence] if recurrence else fuse(steps), recurrence

    def _repeat(self, steps: list[Step], rounds: int) -> None:
        once = [step for step in steps if _packs_what_is_fixed(step)]
        self.steps += self._moved(once)
        steps = self._moved(schedule([step for step in steps if step not in once]))
        held = [address.start for address in self.addresses.values()]
        held += [view for step in once for view in step.views()]
        work = sum(step.size + 16 for step in flattened(steps) if isinstance(step, Kernel)) + 16
        written = [self.counter.view, *self.written]
        self.steps.append(Loop(steps, self.control, self.by, work * rounds, held, written))

    def _start_counting(self, count: Expr) -> None:
        """Fill in the words that steer the loop. Whatever the count, no row is out of bounds."""
        self.control, reverse = np.zeros(3, INDEX), self.body.reverse
        self.counter, self.limit, self.go_on = (
            load(View(Buffer(8, array=self.control, offset=8 * k), dtype))
            for k, dtype in enumerate((INDEX, INDEX, BOOL))
        )
        count = count.cast(INDEX).op("maximum", 0).op("minimum", self.body.length)
        self.by, self.first = (-1, count - 1) if reverse else (1, number(0, INDEX))
        self._set((), self.counter, self.first)
        self._set((), self.limit, count)
        self._set((), self.go_on, number(True, BOOL))

    def _set(self, shape: Shape, target: Expr, value: Expr) -> None:
        if 0 not in shape:
            self.steps.append(Kernel(shape, [Store(target, value)]))

    def _input(self, p: Term, x: Expr) -> View:
        if p in self.body.carried:
            return dense(p.shape, p.dtype, variable=STAND_IN, is_padded=True)
        view = dense(p.shape, p.dtype, variable=STAND_IN).moved(x.view.full(len(p.shape) + 1)[1:])
        if p in self.body.rows:
            self.addresses[view.buffer] = _row(x.view, p, self.counter)
        else:
            self.addresses[view.buffer] = Address(x.view)
            view.buffer.is_fixed = self.body.length > 1
        return view

    def _stack(self, k: int, out: View | None) -> None:
        row = self.body.results[k]
        stack = out or dense((self.body.length, *row.shape), row.dtype)
        self.addresses[self.later[k].buffer] = _row(stack, row, self.counter)
        self.results[k] = load(stack)
        self.written.append(stack)

    def _carry(self, p: Term, init: Expr, steps: list[Step]) -> None:
        """Place a carry: in a stack if that is wanted, else in one row, or else in two by turns."""
        body, now, later = self.body, self.now[p], self.later[self.body.carried[p]]
        # The row at which the stack of its old values starts, and that of its new ones.
        starts = {p: int(body.reverse), body.results[body.carried[p]]: int(not body.reverse)}
        wanted = [k for k in self.free if k not in self.results]
        stacks = {k: starts[body.results[k]] for k in wanted if body.results[k] in starts}
        rows = body.length + 1 if stacks else 1 if may_overwrite(now, later, steps) else 2
        stack = dense((rows, *p.shape), p.dtype, margin=now.buffer.margin)
        self.written.append(stack)

        def place(t: Expr, after: bool) -> Address:
            index = t + 1 if after != body.reverse else t
            return _row(stack, p, index if stacks else index.op("and", 1))

        self.addresses[now.buffer] = place(self.counter, False)
        self.addresses[later.buffer] = place(self.counter, True)
        self._set(p.shape, place(self.first, False).of(load(now)), init)
        self.results[body.carried[p]] = self.addresses[now.buffer].of(load(now))
        for k, start in stacks.items():
            key = [slice(start, start + body.length)]
            self.results[k] = load(stack.indexed((rows, *p.shape), key))

    def _add_rounds(self, kernel: Kernel) -> None:
        """Let the kernel take many steps by itself. It leaves the counter at the last of them."""
        stored, t = {store.target: store.value for store in kernel.stores}, self.counter + self.by
        kernel.stores += [Store(self.counter, t - self.by), Carry(self.counter, t)]
        for p, k in self.body.carried.items():
            for i in np.ndindex(p.shape):
                now, later = (load(x.indexed(p.shape, i)) for x in (self.now[p], self.later[k]))
                kernel.stores.append(Carry(now, stored[later]))
        again = t.test("below", self.limit).op("and", t.op("and", ROUNDS - 1).cast(BOOL))
        kernel.stores.append(Carry(self.go_on, again.op("and", stored.get(self.go_on, True))))

    def _placed(self, e: Expr) -> Expr:
        address = self.addresses.get(e.view.buffer)
        return address.of(e) if address else e

    def _moved(self, steps: list[Step]) -> list[Step]:
        """The steps, with the real addresses in place of the stand-ins."""
        moved: list[Step] = []
        for step in steps:
            if isinstance(step, Kernel):
                step.change_loads(self._placed)
                step.stores = [store for store in step.stores if not _is_idle(store)]
                moved += [step] if step.stores else []
            elif isinstance(step, Loop):
                moved.append(replace(step, body=self._moved(step.body)))
            else:
                moved += self._moved_call(step)
        return moved

    def _moved_call(self, call: Call) -> list[Step]:
        """NumPy gets arrays that stay where they are, so one that moves is copied."""
        steps: list[Step] = [call]

        def fixed(view: View, term: Term) -> View:
            there = self._placed(load(view))
            if not (there.inputs and term.size):
                return there.view
            copy = load(dense(term.shape, term.dtype))
            if term is call.term:
                steps.append(Kernel(term.shape, [Store(there, copy)]))
            else:
                steps.insert(0, Kernel(term.shape, [Store(copy, there)]))
            return copy.view

        pairs = zip(call.inputs, call.term.inputs, strict=True)
        call.inputs = [fixed(view, x) if type(view) is View else view for view, x in pairs]
        call.result = fixed(call.result, call.term)
        return schedule(steps)


def _is_written(body: Body, p: Term) -> bool:
    """Whether a step changes a carry by writes alone, and nobody wants its old numbers."""
    x, writes = body.results[body.carried[p]], 0
    if any(body.results[k] in (p, x) for k in body.stacked):
        return False
    while is_write(x) or x.op in (reshape, transpose):
        x, writes = x.inputs[0], writes + is_write(x)
    return x is p and writes > 0


def _packs_what_is_fixed(step: Step) -> bool:
    """Whether a step copies a factor for a product, and can do so once before the loop."""
    if not (isinstance(step, Kernel) and step.pinned) or step.stores[0].combine:
        return False
    return step.stores[0].value.view.buffer.is_fixed


def _is_idle(store: Store) -> bool:
    return store.target is store.value and not store.combine


def may_overwrite(now: View, later: View, steps: list[Step]) -> bool:
    """Whether no entry of a carry is read once its next value has been written."""
    written = False
    for step in steps:
        if not isinstance(step, Kernel):
            buffers = {view.buffer for view in step.views()}
            written = written or later.buffer in buffers
            if written and now.buffer in buffers:
                return False
            continue
        place = Address(now)
        stores = [s for s in step.stores if s.view.buffer is later.buffer]
        copies = [s for s in stores if _is_idle(Store(place.of(s.target), s.value, s.combine))]
        reads = loads_in(e for s in step.stores if written or s not in copies for e in s.reads)
        reads = [e for e in reads if e.view.buffer is now.buffer]
        stores = [s for s in stores if s not in copies]
        # Within a kernel, each entry is read before it is written.
        clash = step.shape and any(
            s.combine or e.inputs or e is not place.of(s.target) for s in stores for e in reads
        )
        if reads and (written or clash):
            return False
        written = written or bool(stores)
    return True
