"""Write a kernel as a function in LLVM IR.

The function finds its buffers in a table, and the lengths and strides that vary. So kernels that
differ only in those, as in an unrolled loop, have the same text and are compiled once. The
table ends in the function to jump to next, whose own table follows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ...core.node import history
from ..lowering.schedule import depth_of, identity_of, varies
from ..lowering.statements import BOOL, DOUBLE, INDEX, Buffer, Carry, Expr, Kernel, Store, Varying
from ..machine import rounded_up
from . import elimination, vector_math
from .instructions import POINTER, Builder, Register

BYTE = np.dtype(np.uint8)  # a boolean, in memory
Integer = Register | int
Totals = dict[Store, Register]  # the reductions that are under way


@dataclass
class _Scope:
    """What is known at a point inside the loops."""

    indices: tuple[Integer, ...] = ()  # of the loops around it
    lanes: int = 1  # how many entries it works on at once
    values: dict[Expr, Register] = field(default_factory=dict)
    pointers: dict[tuple[Buffer, tuple[int, ...]], Register] = field(default_factory=dict)

    def inside(self, index: Integer, lanes: int) -> _Scope:
        return _Scope((*self.indices, index), lanes, dict(self.values), dict(self.pointers))


class Emitter:
    """`code` is the function's body. Its table holds `numbers`, and then `operands`: the buffers
    that it needs, each from an offset on."""

    def __init__(self, kernel: Kernel) -> None:
        self.code, self.kernel, self.ndim = Builder(), kernel, len(kernel.shape)
        self.axes: dict[Expr, frozenset[int]] = {}  # along which each expression changes
        for store in kernel.stores:
            factors = *store.value.inputs, *store.target.inputs
            for e in factors if kernel.is_product else store.reads:
                self._collect(e)
        self.depths = {s: depth_of(s, kernel) for s in kernel.stores if type(s) is not Carry}
        self.operands: dict[Buffer, int] = {}
        for e in [*self.axes, *(store.target for store in kernel.stores)]:
            if e.kind == "load":
                self.operands.setdefault(e.view.buffer, e.view.offset)

        table, self.chunk = Register(self.code, "%table", POINTER), Register(self.code, "%chunk")
        lengths = kernel.varying() or kernel.shape[:1]
        self.numbers = {n: table.advance(8 * k).load(INDEX) for k, n in enumerate(lengths)}
        buffers = enumerate(self.operands, len(lengths))
        self.starts = {buffer: table.advance(8 * k).load(POINTER) for k, buffer in buffers}
        if type(kernel.stores[-1]) is Carry:
            self._rounds()
        else:
            self._nest(_Scope(), {})
        end = table.advance(8 * (len(lengths) + len(self.operands)))
        self.code.add(f"musttail call void {end.load(POINTER).name}({end.advance(8)}, i64 0)")
        self.code.add("ret void")

    def _collect(self, root: Expr) -> None:
        """List expressions depth first, an order that depends on nothing but their structure."""
        todo = [root]
        while todo:
            e = todo.pop()
            if missing := [x for x in e.inputs if x not in self.axes]:
                todo += [e, *reversed(missing)]
            elif e not in self.axes:
                strides = e.view.full(self.ndim) if e.kind == "load" else ()
                own = frozenset(k for k, stride in enumerate(strides) if stride)
                self.axes[e] = own.union(*(self.axes[x] for x in e.inputs))

    # Loops

    def _nest(self, scope: _Scope, totals: Totals) -> None:
        """The code inside some loops. Each expression is computed as far out as it can be."""
        kernel, depth = self.kernel, len(scope.indices)
        for e, axes in self.axes.items():
            if e not in scope.values and max(axes, default=-1) < depth:
                scope.values[e] = self._expression(e, scope)
        starting = [store for store in self.depths if self.depths[store] == depth]
        if depth == self.ndim:
            totals |= {s: self._accumulate(s, total, scope) for s, total in totals.items()}
            for store in self.depths:
                if store.running or store in starting:
                    value = totals.get(store) or scope.values[store.value]
                    self._finish(store, value, scope, scope.lanes)
            return
        has_vectors = kernel.vector_axis is not None and kernel.vector_axis >= depth
        total_lanes = kernel.lanes if has_vectors else scope.lanes
        totals |= {store: self._start(store, depth, total_lanes) for store in starting}
        for first, end, step in self._ranges(depth):
            lanes = step if depth == kernel.vector_axis else scope.lanes
            if type(first) is int and type(end) is int and end - first == step:
                self._nest(scope.inside(first, lanes), totals)
            else:
                with self.code.each(first, end, step, totals) as i:
                    self._nest(scope.inside(i, lanes), totals)
        for store in starting:
            total = totals.pop(store)
            if not store.running:
                self._finish(store, total, scope, total_lanes)

    def _ranges(self, axis: int) -> list[tuple[Integer, Integer, int]]:
        """Whole vectors, then one shorter vector for what is left."""
        kernel, n = self.kernel, self.kernel.shape[axis]
        step = kernel.lanes if axis == kernel.vector_axis else 1
        if type(n) is Varying:
            return self._varying_ranges(axis, self.numbers[n], step)
        whole = n - n % step
        ranges: list[tuple[Integer, Integer, int]] = [(0, whole, step), (whole, n, n - whole)]
        if axis == kernel.chunk_axis and kernel.chunk:
            first = self.chunk * kernel.chunk
            ends = [(first + kernel.chunk).op("minimum", end) for end in (whole, n)]
            ranges = [(first, ends[0], step), (whole, ends[1], n - whole)]
        elif axis == 0 and whole == n > step:  # so that other lengths can share the code
            ranges[0] = 0, self.numbers.get(n, n), step
        return ranges if whole < n else ranges[:1]

    def _varying_ranges(
        self, axis: int, end: Register, step: int
    ) -> list[tuple[Integer, Integer, int]]:
        """Whole vectors, then what is left, one entry at a time."""
        kernel, first = self.kernel, self.code.number(0)
        if axis == kernel.chunk_axis and kernel.chunk:  # so many chunks, as long as they need to be
            length = (end / (kernel.chunks * step) + 1) * step
            start = self.chunk * length
            first, end = start.op("minimum", end), (start + length).op("minimum", end)
        whole = first.op("maximum", end & -step)
        return [(first, whole, step), (whole, end, 1)] if step > 1 else [(first, whole, step)]

    def _rounds(self) -> None:
        """Repeat a kernel on single numbers, and keep what it carries in registers."""
        *carries, again = (store for store in self.kernel.stores if type(store) is Carry)
        before = _Scope()
        for e in history(carry.target for carry in carries):
            before.values[e] = self._expression(e, before)
        carried = {carry.target: before.values[carry.target] for carry in carries}
        with self.code.loop(carried) as go_on_if:
            scope = _Scope(values=dict(carried))
            self._nest(scope, {})
            go_on_if(scope.values[again.value])
            carried |= {carry.target: scope.values[carry.value] for carry in carries}

    def _expression(self, e: Expr, scope: _Scope) -> Register:
        inputs = [scope.values[x] for x in e.inputs]
        match e.kind:
            case "load":
                is_vector = scope.lanes > 1 and self.kernel.vector_axis in self.axes[e]
                return self._load(e, scope, scope.lanes if is_vector else 1)
            case "number":
                return self.code.number(e.detail, e.dtype)
            case "varying":
                return self.numbers[e.detail]
            case "chunk":
                return self.chunk
            case "cast":
                return inputs[0].cast(e.dtype)
            case "bits":
                return inputs[0].convert("bitcast", e.dtype)
            case "where":
                return inputs[0].choose(*inputs[1:])
            case "call":
                return vector_math.call(e.detail, *inputs)
            case "routine":  # it rewrites a whole matrix, whose first entry is its result
                name, lanes, *numbers = e.detail
                x, t = (self._addresses(corner, scope, 1)[0] for corner in e.inputs)
                x.call(elimination.routine(name, lanes), t, *map(self.code.number, numbers))
                return x.load(e.dtype)
        return inputs[0].op(e.kind, *inputs[1:])

    # Reductions

    def _start(self, store: Store, depth: int, lanes: int) -> Register:
        kernel, dtype, lanes = self.kernel, store.view.dtype, rounded_up(lanes)
        long = math.prod(kernel.shape[depth:]) > 64 * lanes and not kernel.is_product
        if dtype.kind == "f" and store.combine == "add" and store.running:
            return self.code.number(-0.0, dtype).resize(lanes)  # 0.0 would change a first -0.0
        if dtype.kind == "f" and store.combine == "add" and long:
            dtype = DOUBLE  # so that a long float32 sum is no worse than NumPy's pairwise one
        return self._identity(store, dtype).resize(lanes)

    def _identity(self, store: Store, dtype: np.dtype) -> Register:
        return self.code.number(identity_of(store.combine, dtype).detail, dtype)

    def _accumulate(self, store: Store, total: Register, scope: _Scope) -> Register:
        if self.kernel.is_product:
            a, b = (scope.values[x] for x in store.value.inputs)
            return a.op("multiply_add", b, total)
        value = scope.values[store.value].cast(total.dtype)
        value = value.pad(scope.lanes, total.lanes, self._identity(store, total.dtype))
        return total.op(str(store.combine), value)

    def _finish(self, store: Store, value: Register, scope: _Scope, lanes: int) -> None:
        if store.combine and self.kernel.vector_axis not in varies(store.target, self.kernel):
            value = value.pad(lanes, rounded_up(lanes), self._identity(store, value.dtype))
            value, lanes = value.fold(store.combine), 1
        value = value.cast(store.view.dtype)
        if store.combine and not store.reduces:
            value = self._load(store.target, scope, lanes).op(store.combine, value)
        value = value.cast(BYTE) if value.dtype == BOOL else value
        pointers = self._addresses(store.target, scope, lanes)
        for k, pointer in enumerate(pointers):
            pointer.store(value.resize(lanes) if len(pointers) == 1 else value.lane(k))

    # Memory

    def _addresses(self, e: Expr, scope: _Scope, lanes: int) -> list[Register]:
        """One address if the lanes lie side by side, else one for each."""
        view, axis = e.view, self.kernel.vector_axis
        strides = view.full(self.ndim)
        steps = [self.numbers[n] if type(n) is Varying else n for n in strides]
        if (view.buffer, strides) not in scope.pointers:
            pointer = self.starts[view.buffer]
            for i, step in zip(scope.indices, steps, strict=False):
                pointer = pointer.advance(i * step) if i and step else pointer
            scope.pointers[view.buffer, strides] = pointer
        pointer = scope.pointers[view.buffer, strides]
        pointer = pointer.advance(view.offset - self.operands[view.buffer])
        offset = scope.values[e.inputs[0]] if e.inputs else None
        if offset and offset.lanes == 1:
            pointer, offset = pointer.advance(offset), None
        if axis is None or lanes == 1 or (not offset and strides[axis] == view.dtype.itemsize):
            return [pointer]
        pointers = [pointer.advance(k * steps[axis]) for k in range(lanes)]
        return [p.advance(offset.lane(k)) for k, p in enumerate(pointers)] if offset else pointers

    def _load(self, e: Expr, scope: _Scope, lanes: int) -> Register:
        dtype = BYTE if e.dtype == BOOL else e.dtype
        pointers = self._addresses(e, scope, lanes)
        if len(pointers) == 1:
            x = pointers[0].load(dtype, lanes)
        else:
            x = Register(self.code, "poison", dtype, lanes)
            for k, pointer in enumerate(pointers):
                x = x.with_lane(k, pointer.load(dtype))
        return x.resize(rounded_up(lanes)).cast(e.dtype)
