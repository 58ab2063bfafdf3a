"""Write a kernel as a function in LLVM IR.

The function finds its buffers in a table, and the lengths and strides that vary. So kernels that
differ only in those, as in an unrolled loop, have the same text and are compiled once. The
table ends in the function to jump to next, whose own table follows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..lowering.schedule import depth_of, identity_of, varies
from ..lowering.statements import BOOL, DOUBLE, INDEX, Buffer, Expr, Kernel, Store, Varying
from ..machine import rounded_up
from .instructions import Builder, Register, helper_symbol, literal, type_of

BYTE = np.dtype(np.uint8)
Scope = dict[
    Any, Any
]  # what has been computed so far: an expression, or a loop's number -> register
Totals = dict[Store, Register]


class Emitter(Builder):
    """`text` is the function's body; its table holds `numbers`, then `operands`: the buffers that
    it needs, each from an offset on."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel, self.ndim = kernel, len(kernel.shape)
        self.exprs: list[Expr] = []
        self.axes: dict[Expr, frozenset[int]] = {}  # along which each expression changes
        for store in kernel.stores:
            for e in (
                (*store.value.inputs, *store.target.inputs) if kernel.is_product else store.reads
            ):
                self._collect(e)
        self.depths = {store: depth_of(store, kernel) for store in kernel.stores}
        self.numbers: list[int] = list(kernel.varying() or kernel.shape[:1])
        self.varying = {n: self._entry(k, "i64") for k, n in enumerate(self.numbers)}
        self.operands: dict[Buffer, int] = {}
        self.pointers: dict[Buffer, str] = {}
        for e in [*self.exprs, *(store.target for store in kernel.stores)]:
            if e.kind == "load" and e.detail.buffer not in self.operands:
                position = len(self.numbers) + len(self.operands)
                self.pointers[e.detail.buffer] = self._entry(position, "ptr")
                self.operands[e.detail.buffer] = e.detail.offset
        self._nest(0, {}, 1, {})
        end = len(self.numbers) + len(self.operands)
        successor, its_table = self._entry(end, "ptr"), self.advance("%table", 8 * (end + 1))
        self.lines.append(f"  musttail call void {successor}(ptr {its_table}, i64 0)")
        self.text = "\n".join(["entry:", *self.lines, "  ret void"])

    def _collect(self, root: Expr) -> None:
        """List expressions depth first, an order that depends on nothing but their structure."""
        todo = [root]
        while todo:
            e = todo.pop()
            if missing := [x for x in e.inputs if x not in self.axes]:
                todo += [e, *reversed(missing)]
            elif e not in self.axes:
                strides = e.detail.full(self.ndim) if e.kind == "load" else ()
                own = frozenset(k for k, stride in enumerate(strides) if stride)
                self.axes[e] = own.union(*(self.axes[x] for x in e.inputs))
                self.exprs.append(e)

    def _entry(self, k: int, kind: str) -> str:
        return self.line(f"load {kind}, ptr {self.advance('%table', 8 * k)}")

    def _nest(self, depth: int, scope: Scope, lanes: int, totals: Totals) -> Totals:
        """The code inside `depth` loops. Each expression is computed as far out as it can be."""
        kernel = self.kernel
        for e in self.exprs:
            if e not in scope and max(self.axes[e], default=-1) < depth:
                scope[e] = self._expression(e, scope, lanes)
        starting = [store for store in kernel.stores if self.depths[store] == depth]
        if depth == self.ndim:
            totals = {s: self._accumulate(s, total, scope, lanes) for s, total in totals.items()}
            for store in kernel.stores:
                if store.running or store in starting:
                    self._finish(store, totals.get(store) or scope[store.value], scope, lanes)
            return totals
        totals = totals | {store: self._start(store, depth, lanes) for store in starting}
        for first, last, step in self._ranges(depth):
            width = step if depth == kernel.vector_axis else lanes

            def body(i: Any, totals: Totals, width: int = width) -> Totals:
                return self._nest(depth + 1, scope | {depth: i}, width, totals)

            totals = self._loop(first, last, step, body, totals)
        for store in starting:
            total = totals.pop(store)
            if not store.running:
                self._finish(store, total, scope, self._lanes_from(depth, lanes))
        return totals

    def _ranges(self, axis: int) -> list[tuple[Any, Any, int]]:
        """Whole vectors, then one shorter vector for what is left."""
        kernel, n = self.kernel, self.kernel.shape[axis]
        step = kernel.lanes if axis == kernel.vector_axis else 1
        if type(n) is Varying:
            return self._varying_ranges(axis, Register(self.varying[n], INDEX), step)
        whole: Any = n - n % step
        first: Any = 0
        ends: list[Any] = [whole, n]
        if axis == kernel.chunk_axis and kernel.chunk:
            first = self.line(f"mul i64 %chunk, {kernel.chunk}")
            stop = Register(self.line(f"add i64 {first}, {kernel.chunk}"), INDEX)
            ends = [self.op("minimum", INDEX, stop, literal(end, INDEX)).name for end in ends]
        elif axis == 0 and whole == n > step:
            ends[0] = self.varying.get(n, n)
        return [(first, ends[0], step)] + ([(whole, ends[1], n - whole)] if whole < n else [])

    def _varying_ranges(self, axis: int, end: Register, step: int) -> list[tuple[Any, Any, int]]:
        """Whole vectors, then what is left, one entry at a time."""
        kernel, first = self.kernel, literal(0, INDEX)
        if axis == kernel.chunk_axis and kernel.chunk:  # so many chunks, as long as they need to be
            share = self.line(f"udiv {end}, {kernel.chunks * step}")
            length = self.line(f"mul i64 {self.line(f'add i64 {share}, 1')}, {step}")
            start = self.line(f"mul i64 %chunk, {length}")
            ends = start, self.line(f"add i64 {start}, {length}")
            first, end = (self.op("minimum", INDEX, Register(x, INDEX), end) for x in ends)
        whole = self.op("maximum", INDEX, first, self.op("and", INDEX, end, literal(-step, INDEX)))
        return [(first.name, whole.name, step)] + [(whole.name, end.name, 1)] * (step > 1)

    def _loop(
        self, first: Any, last: Any, step: int, body: Callable[..., Totals], totals: Totals
    ) -> Totals:
        if isinstance(last, int) and last - first == step:
            return body(first, totals)
        loop = self.open_loop(first, last, totals)
        return self.close_loop(loop, step, body(loop.counter, dict(loop.inside)))

    def _expression(self, e: Expr, scope: Scope, lanes: int) -> Register:
        if e.kind == "load":
            return self._load(e, scope, lanes if self.kernel.vector_axis in self.axes[e] else 1)
        if e.kind == "varying":
            return Register(self.varying[e.detail], INDEX)
        if e.kind == "chunk":
            return Register("%chunk", INDEX)
        if e.kind == "routine":
            self._routine(e, scope)
            return self._load(e.inputs[0], scope, 1)
        return self.compute(e, [scope[x] for x in e.inputs])

    def _routine(self, e: Expr, scope: Scope) -> None:
        name, lanes, *numbers = e.detail
        self.helpers.add((name, e.dtype, lanes))
        arguments = [f"ptr {self._addresses(x, scope, 1)[0]}" for x in e.inputs]
        arguments += [f"i64 {n}" for n in numbers]
        function = f"void @{helper_symbol(name, e.dtype, lanes)}"
        self.declarations.add(f"declare {function}({', '.join(x[:3] for x in arguments)}) nounwind")
        self.lines.append(f"  call {function}({', '.join(arguments)})")

    # Reductions

    def _lanes_from(self, depth: int, lanes: int) -> int:
        """How many lanes a sum that starts at `depth` uses."""
        axis = self.kernel.vector_axis
        return self.kernel.lanes if axis is not None and axis >= depth else lanes

    def _start(self, store: Store, depth: int, lanes: int) -> Register:
        kernel, dtype = self.kernel, store.view.dtype
        lanes = rounded_up(self._lanes_from(depth, lanes))
        long = math.prod(kernel.shape[depth:]) > 64 * lanes and not kernel.is_product
        if dtype.kind == "f" and store.combine == "add" and store.running:
            return self.widen(literal(-0.0, dtype), lanes)  # adding 0.0 would change a first -0.0
        if dtype.kind == "f" and store.combine == "add" and long:
            dtype = DOUBLE  # so that a long float32 sum is no worse than NumPy's pairwise one
        return self.widen(self._identity(store, dtype), lanes)

    def _identity(self, store: Store, dtype: np.dtype[Any]) -> Register:
        return literal(identity_of(store.combine, dtype).detail, dtype)

    def _accumulate(self, store: Store, total: Register, scope: Scope, lanes: int) -> Register:
        if self.kernel.is_product:
            return self.op(
                "multiply_add", total.dtype, *(scope[x] for x in store.value.inputs), total
            )
        value = self.op("cast", total.dtype, scope[store.value])
        value = self.pad(value, lanes, total.lanes, self._identity(store, total.dtype))
        return self.op(str(store.combine), total.dtype, total, value)

    def _finish(self, store: Store, value: Register, scope: Scope, lanes: int) -> None:
        if store.combine and self.kernel.vector_axis not in varies(store.target, self.kernel):
            value = self.pad(value, lanes, rounded_up(lanes), self._identity(store, value.dtype))
            value, lanes = self.fold(store.combine, value), 1
        value = self.op("cast", store.view.dtype, value)
        if store.combine and not store.reduces:
            value = self.op(
                store.combine, value.dtype, self._load(store.target, scope, lanes), value
            )
        value = self.op("cast", BYTE, value) if value.dtype == BOOL else value
        pointers, align = self._addresses(store.target, scope, lanes), value.dtype.itemsize
        for k, pointer in enumerate(pointers):
            part = self.resize(value, lanes) if len(pointers) == 1 else self.lane(value, k)
            self.lines.append(f"  store {part}, ptr {pointer}, align {align}")

    # Memory

    def _addresses(self, e: Expr, scope: Scope, lanes: int) -> list[str]:
        """One address if the lanes lie side by side, else one for each."""
        view, axis = e.detail, self.kernel.vector_axis
        strides = view.full(self.ndim)
        key: Any = view.buffer, strides
        if key not in scope:
            scope[key] = self.pointers[view.buffer]
            for k, stride in enumerate(strides):
                if stride and scope.get(k):
                    scope[key] = self.advance(scope[key], self._times(scope[k], stride))
        pointer = self.advance(scope[key], view.offset - self.operands[view.buffer])
        offset = scope[e.inputs[0]] if e.inputs else None
        if offset and offset.lanes == 1:
            pointer, offset = self.advance(pointer, offset.name), None
        if axis is None or lanes == 1 or (not offset and strides[axis] == view.dtype.itemsize):
            return [pointer]
        pointers = [self.advance(pointer, self._times(k, strides[axis])) for k in range(lanes)]
        if offset:
            return [self.advance(p, self.lane(offset, k).name) for k, p in enumerate(pointers)]
        return pointers

    def _times(self, count: Any, stride: int) -> Any:
        if type(stride) is Varying:
            return self.line(f"mul i64 {count}, {self.varying[stride]}")
        return count * stride if type(count) is int else self.line(f"mul i64 {count}, {stride}")

    def _load(self, e: Expr, scope: Scope, lanes: int) -> Register:
        dtype = BYTE if e.dtype == BOOL else e.dtype
        pointers, vector = self._addresses(e, scope, lanes), type_of(dtype, lanes)
        if len(pointers) == 1:
            name = self.line(f"load {vector}, ptr {pointers[0]}, align 1")
        elif not e.inputs and e.detail.full(self.ndim)[self.kernel.vector_axis] == -dtype.itemsize:
            flipped = Register(
                self.line(f"load {vector}, ptr {pointers[-1]}, align 1"), dtype, lanes
            )
            name = self.shuffle(flipped, flipped, range(lanes)[::-1]).name
        else:
            name = "poison"
            for k, pointer in enumerate(pointers):
                part = Register(self.line(f"load {type_of(dtype)}, ptr {pointer}, align 1"), dtype)
                name = self.line(f"insertelement {vector} {name}, {part}, i32 {k}")
        x = self.resize(Register(name, dtype, lanes), rounded_up(lanes))
        return self.op("not_equal", BOOL, x, literal(0, BYTE)) if e.dtype == BOOL else x
