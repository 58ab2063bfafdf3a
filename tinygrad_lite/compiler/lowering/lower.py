"""Turn terms into statements.

An array is kept as an expression for as long as possible, and goes into memory only where
recomputing it would cost more. That alone fuses through broadcasts, slices and reductions.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...arrays.data import zeros_view
from ...core.node import history
from ...core.op import Op
from ...graph.facts import is_builtin
from ...nn.convolution import CONVOLUTIONS, Sliding
from ...ops.patterns import windows
from ...ops.pieces import ALL, Key, assemble, broadcast, gather, scatter
from ...ops.products import matmul
from ...ops.reductions import cumprod, cumsum, largest, smallest, total
from ...ops.views import reshape, select, transpose
from ...ops.writes import add_at, put, put_at
from ..rewriting.linear_algebra import eliminate
from ..rewriting.writes import Box, box_of, is_write
from ..tracing.loops.terms import Body, loop, result
from ..tracing.terms import Term, is_huge
from .boxes import can_mask, extent, is_column, masked, regions, slices_of
from .convolutions import channels_last, convolution, padded, roles
from .formulas import formula
from .loops import LoopSteps
from .matrices import TINY, in_place, product, suits_blas
from .statements import (
    INDEX,
    Buffer,
    Call,
    Expr,
    Kernel,
    NeedsCopy,
    Shape,
    Step,
    Store,
    Varying,
    View,
    dense,
    load,
    loads_in,
    move,
    number,
    part_of,
    varying_in,
    widest,
)

CHEAP = 6  # an expression that costs no more is recomputed at each use
LONG = 48  # one that costs more goes into memory, which bounds the size of kernels
SHORT = 8  # an axis shorter than this fills vectors badly
UNROLL = 4  # a reduction of this few entries is written out
_COMBINE = {total: "add", largest: "maximum", smallest: "minimum"}
VIEWS = select, transpose, reshape, windows


def lower(
    inputs: dict[Term, View], outputs: list[tuple[Term, View]], spare: Iterable[Buffer] = ()
) -> list[Step]:
    """Steps that fill the outputs' views, given those of the inputs. They may overwrite `spare`."""
    return _Lowering(inputs, outputs, spare).steps


class _Lowering:
    def __init__(
        self, inputs: dict[Term, View], outputs: list[tuple[Term, View]], spare: Iterable[Buffer]
    ) -> None:
        self.steps: list[Step] = []
        self.exprs = {term: load(view) for term, view in inputs.items()}
        self.outs = {term: view for term, view in outputs if term.shape}  # as NumPy's `out=`
        self.loops: dict[Term, LoopSteps] = {}
        self.padded: dict[tuple[Term, object], View] = {}  # images, for each padding
        self.owned = set(spare)  # and the scratch buffers made here: those that writes may reuse
        terms = history((term for term, _ in outputs), lambda term: term not in inputs)
        terms = [term for term in terms if term not in inputs]
        uses = Counter(x for term in terms for x in set(term.inputs))
        self.uses_left = uses + Counter(term for term, _ in outputs)
        needed_whole = {x for term in terms for x in _read_from_memory(term)}
        for term in reversed(terms):  # a chain of writes starts out where its result must end up
            if term in self.outs and is_write(term) and is_write(term.inputs[0]):
                self.outs.setdefault(term.inputs[0], self.outs[term])
        for term in terms:
            if term.op is loop:
                self.loop(term, **term.params)
            else:
                expr = self.exprs[term] = self.term(term)
                if term in self.outs and expr is not load(self.outs[term]):
                    self.exprs[term] = self.keep(expr, term.shape, self.outs[term])
                elif expr.cost > (CHEAP if uses[term] > 1 else LONG) or term in needed_whole:
                    self.view(term)
            for x in set(term.inputs):
                self.uses_left[x] -= 1
                if not self.uses_left[x]:
                    self.exprs.pop(x, None)
        for term, view in outputs:
            if self.exprs[term] is not load(view):
                self.keep(self.exprs[term], term.shape, view)

    def store(self, shape: Shape, target: Expr, value: Expr, **how: Any) -> None:
        if math.prod(shape):
            self.steps.append(Kernel(shape, [Store(target, value.cast(target.dtype), **how)]))

    def scratch(self, shape: Shape, dtype: np.dtype, axes: list[int] | None = None) -> View:
        view = dense(shape, dtype, axes, is_padded=True)
        self.owned.add(view.buffer)
        return view

    def keep(self, expr: Expr, shape: Shape, view: View | None = None) -> Expr:
        """Put an expression into memory, by default laid out as the arrays that it reads are."""
        view = view or self.scratch(shape, expr.dtype, _layout(expr, shape))
        steps = zip(shape, view.full(len(shape)), strict=True)
        self.store(tuple(n if step else min(n, 1) for n, step in steps), load(view), expr)
        return load(view)

    def view(self, term: Term) -> View:
        expr = self.exprs[term]
        if expr.kind != "load" or expr.inputs:
            expr = self.exprs[term] = self.keep(expr, term.shape)
        return expr.view

    def new(self, term: Term, axes: list[int] | None = None) -> View:
        return self.outs.get(term) or self.scratch(term.shape, term.dtype, axes)

    def operand(self, x: Term, size: int) -> Expr:
        """`x` for use in a loop of `size`. What broadcasting would compute repeatedly is kept."""
        expr = self.exprs[x]
        if x.size < size and expr.cost > (1 if x.size > 1 else CHEAP):
            self.view(x)
        elif 16 * x.size <= size and (axes := _layout(expr, x.shape)) != _long_last(axes, x.shape):
            view = dense(x.shape, x.dtype, _long_last(axes, x.shape))
            self.exprs[x] = self.keep(expr, x.shape, view)
        return self.exprs[x]

    def term(self, term: Term) -> Expr:
        op = term.op
        if op is None:
            if is_huge(term):
                return number(term.value, np.dtype(np.uint64 if 0 < term.value < 2**64 else float))
            if not term.shape:
                return number(term.value, term.dtype)
            return load(dense(term.shape, term.dtype, array=np.ascontiguousarray(term.value)))
        if op is result:
            return self.loops[term.inputs[0]].results[term.params["k"]]
        expr = None
        if (is_builtin(op) or op is eliminate) and term.size and all(x.size for x in term.inputs):
            if op.elementwise:
                expr = formula(term, [self.operand(x, term.size) for x in term.inputs])
            elif op in self.RULES:
                expr = self.RULES[op](self, term, *term.inputs, **term.params)
        return expr or self.call(term)

    def call(self, term: Term) -> Expr:
        inputs = [x.value if x.is_constant and not x.shape else self.view(x) for x in term.inputs]
        self.steps.append(Call(term, inputs, result := self.new(term)))
        return load(result)

    def loop(self, term: Term, body: Body) -> None:
        inputs = {}
        for p, x in zip(body.parameters, term.inputs[1:], strict=True):
            if body.is_shared(p) and x.op is transpose and body.length > 1:
                inputs[p] = self.keep(self.exprs[x], x.shape, dense(x.shape, x.dtype))  # but once
            else:
                inputs[p] = self.exprs[x] if p in body.carried else load(self.view(x))
        outs = {t.params["k"]: view for t, view in self.outs.items() if t.inputs == (term,)}
        self.loops[term] = LoopSteps(body, self.exprs[term.inputs[0]], inputs, outs, lower)
        self.steps += self.loops[term].steps

    # Moving entries only changes views.

    def _broadcast(self, term: Term, x: Term, shape: Shape) -> Expr:
        return self.operand(x, term.size)

    def _view(self, term: Term, x: Term, **_: object) -> Expr:
        if term.op is windows:  # which would compute each entry many times
            self.view(x)
        try:
            return move(self.exprs[x], lambda view: viewed(view, term))
        except NeedsCopy:
            view = self.new(term)
            self.exprs[x] = self.keep(self.exprs[x], x.shape, view.reshaped(term.shape, x.shape))
            return load(view)

    def _reduction(self, term: Term, x: Term, axis: Shape, keepdims: bool) -> Expr:
        axes = [k + len(x.shape) for k in axis]
        return self.reduce(term, self.exprs[x].cast(term.dtype), x.shape, axes, _COMBINE[term.op])

    def reduce(self, term: Term, expr: Expr, shape: Shape, axes: list[int], combine: str) -> Expr:
        kept = tuple(1 if k in axes else n for k, n in enumerate(shape))
        if math.prod(shape) <= UNROLL * term.size and not varying_in(shape, [expr]):
            choices = [
                [slice(i, i + 1) for i in range(n)] if k in axes else [ALL]
                for k, n in enumerate(shape)
            ]
            parts = [part_of(expr, shape, key) for key in itertools.product(*choices)]
            expr = functools.reduce(lambda a, b: a.op(combine, b), parts)
            return move(expr, lambda view: view.reshaped(kept, term.shape))
        if term in self.outs:
            target = self.outs[term].reshaped(term.shape, kept)
        else:
            varying = _long_last([k for k in _layout(expr, shape) if k not in axes], shape)
            others = [k for k in range(len(shape)) if k not in varying]
            target = dense(kept, term.dtype, others + varying)
        self.store(shape, load(target), expr, combine=combine, reduces=True)
        return load(target.reshaped(kept, term.shape))

    def _running(self, term: Term, x: Term, axis: int) -> Expr:
        """A running total. Its axis becomes the innermost loop."""
        view, ndim = self.new(term), len(x.shape)
        combine = "add" if term.op is cumsum else "multiply"
        store = Store(load(view), self.exprs[x].cast(term.dtype), combine, True, running=True)
        axes = [k for k in range(-ndim, 0) if k != axis and x.shape[k] > 1] + [axis]
        kernel = Kernel(tuple(x.shape[k] for k in axes), [store], pinned=True, serial=not axes[1:])
        kernel.change_views(lambda view: view.transposed(axes, ndim))
        self.steps.append(kernel)
        return load(view)

    def _assemble(
        self, term: Term, *pieces: Term, shape: Shape, keys: list[Key], tiles: bool
    ) -> Expr:
        if is_write(term):
            view = self.writable(term)
            for piece, key in zip(pieces[1:], keys[1:], strict=True):
                self.write(view, term, piece, key, combine="add")
            return load(view)
        sums: dict[Box, Expr] = {}
        for piece, key in zip(pieces, keys, strict=True):
            box, expr = self.boxed(piece, key, term)
            sums[box] = sums[box] + expr if box in sums else expr
        parts = sums if tiles else regions(shape, sums, term.dtype)
        # A region that is a column has its entries far apart, so there masks are better.
        is_cut = tiles or len(sums) == 1 or (parts and not any(map(is_column, parts)))
        if not is_cut and all(can_mask(expr, box, shape) for box, expr in sums.items()):
            first, *others = (masked(expr, box, shape) for box, expr in sums.items())
            return self.keep(sum(others, first), shape, self.new(term))
        axes = _layout(next(iter(sums.values())), shape)  # images keep their order in memory
        view = self.new(term, axes if not tiles and len(axes) == len(shape) > 3 else None)
        if parts is None and extent(next(iter(sums))) != shape:
            self.store(shape, load(view), number(0, term.dtype))
        for k, (box, expr) in enumerate((parts or sums).items()):
            target = load(view.indexed(shape, slices_of(box)))
            self.store(extent(box), target, expr, combine="add" if k and not parts else None)
        return load(view)

    def boxed(self, piece: Term, key: Key, whole: Term) -> tuple[Box, Expr]:
        """The box that a key selects, and the piece in the shape of that box."""
        box, selected = box_of(whole.shape, key), zeros_view(whole.shape, INDEX)[tuple(key)].shape
        expr = self.operand(piece, math.prod(selected)).cast(whole.dtype)
        return box, move(expr, lambda view: view.reshaped(selected, extent(box)))

    # A write goes into the memory of the old array, if little of that is still to be read.

    def _put(self, term: Term, x: Term, values: Term, key: Key) -> Expr:
        box, expr = self.boxed(values, key, term)
        if not self.reusable(term) and can_mask(expr, box, term.shape):
            return masked(expr, box, term.shape, self.exprs[x])
        return self.write(self.writable(term), term, values, key)

    def write(self, view: View, term: Term, values: Term, key: Key, **how: str) -> Expr:
        box, expr = self.boxed(values, key, term)
        target = load(view.indexed(term.shape, slices_of(box)))
        self.store(extent(box), target, expr, overwrites=True, **how)
        return load(view)

    def _write_at(self, term: Term, *inputs: Term, **_: Shape) -> Expr:
        if term.op is scatter:  # which is `add_at` on zeros
            view, (values, *indices) = self.new(term), inputs
            self.store(term.shape, load(view), number(0, term.dtype))
        else:
            view, (values, *indices) = self.writable(term), inputs[1:]
        loops = widest(*(index.shape for index in indices)) + term.shape[len(indices) :]
        target = self.pick(view, term.shape, indices, math.prod(loops))
        combine = None if term.op is put_at else "add"
        self.store(loops, target, self.exprs[values], combine=combine, overwrites=True)
        return load(view)

    def readers(self, term: Term, view: View) -> list[Term]:
        """The terms that still need what is in this view's buffer, once `term` writes there."""
        x, values = term.inputs[0], term.inputs[-1]
        target = term.op is put and load(view.indexed(term.shape, term.params["key"]))
        found = []
        for t, expr in self.exprs.items():
            loads = [e for e in loads_in([expr]) if e.view.buffer is view.buffer]
            # The write itself reads each entry just before it overwrites that entry.
            in_step = t is x or (t is values and loads == [target])
            if loads and not (in_step and self.uses_left[t] == term.inputs.count(t) == 1):
                found.append(t)
        return found

    def reusable(self, term: Term) -> View | None:
        old = self.exprs[term.inputs[0]]
        if old.kind != "load" or old.inputs:
            return None
        view = old.view
        if term in self.outs:
            return view if view == self.outs[term] else None
        if view.buffer not in self.owned or not view.is_all(term.shape):
            return None
        return view if 2 * sum(t.size for t in self.readers(term, view)) <= term.size else None

    def writable(self, term: Term) -> View:
        """Memory that holds the array that `term` writes into, and that nothing else needs."""
        view = self.reusable(term)
        if view is None:
            return self.keep(self.exprs[term.inputs[0]], term.shape, self.new(term)).view
        for t in self.readers(term, view):
            self.exprs[t] = self.keep(self.exprs[t], t.shape)
        return view

    def pick(self, view: View, shape: Shape, indices: Sequence[Term], size: int) -> Expr:
        """`view[indices]`. A bad index is reported elsewhere; here it only must stay in bounds."""
        rest, strides = len(shape) - len(indices), view.full(len(shape))
        offsets = []
        for index, n, stride in zip(indices, shape, strides, strict=False):
            i = self.operand(index, size).cast(INDEX)
            i = move(i, lambda v: v.moved(v.strides + (0,) * rest))
            i = i.test("less", 0).choose(i + n, i)
            offsets.append(i.test("below", n).choose(i, 0) * stride)
        return load(view.moved(strides[len(indices) :]), sum(offsets[1:], offsets[0]))

    def _gather(self, term: Term, x: Term, *indices: Term) -> Expr:
        return self.pick(self.view(x), x.shape, indices, term.size)

    def _matmul(self, term: Term, a: Term, b: Term) -> Expr | None:
        batch, m, n, k = _product_shape(term)
        a_shape, b_shape = (*a.shape[:-2], m, k), (*b.shape[:-2], k, n)
        if is_thin(term):  # a sum of products like any other, over the axes (batch, m, k, n)
            size = term.size * k
            left = move(self.operand(a, size), lambda v: v.reshaped(a.shape, (*a_shape, 1)))
            right = move(
                self.operand(b, size), lambda v: v.reshaped(b.shape, (*b_shape[:-2], 1, k, n))
            )
            products = left.cast(term.dtype) * right.cast(term.dtype)
            return self.reduce(term, products, (*batch, m, k, n), [len(batch) + 1], "add")
        if needs_blas(term):
            for x in (a, b):  # BLAS needs rows or columns that are dense
                strides = self.view(x).full(2)[-2:]
                if x.dtype.itemsize not in strides or min(strides) <= 0:
                    self.exprs[x] = self.keep(self.exprs[x], x.shape, dense(x.shape, x.dtype))
            return None
        factors = self.view(a), self.view(b)
        self.steps += product(result := self.new(term), *factors, batch, m, n, k)
        return load(result)

    def _convolution(self, term: Term, a: Term, b: Term, sliding: Sliding) -> Expr | None:
        if a.dtype != b.dtype or term.dtype.kind != "f":
            return None
        x, w, y = roles(term)
        if x is term:
            images, result, clear = padded(x, sliding)
            self.steps.append(clear)
        else:
            images = self._padded(x, sliding)
            result = self.new(term) if w is term else channels_last(term.shape, term.dtype)
        filters, outputs = (result if t is term else self.view(t) for t in (w, y))
        self.steps += convolution(term, images, filters, outputs, sliding)
        return load(result)

    def _padded(self, x: Term, sliding: Sliding) -> View:
        """One padded copy serves both passes, and takes the place of `x` for all who read it."""
        key, expr = (x, sliding.padding), self.exprs[x]
        if sliding.padded == sliding.image and _layout(expr, x.shape)[-1:] == [len(x.shape) - 3]:
            return self.view(x)
        if key not in self.padded:
            self.padded[key], inside, clear = padded(x, sliding)
            self.steps.append(clear)
            self.exprs[x] = self.keep(expr, x.shape, inside)
        return self.padded[key]

    def _eliminate(self, term: Term, x: Term, t: Term | None = None, *, routine: str) -> Expr:
        triangle = self.view(t) if t else None
        result, steps = in_place(routine, term.shape, self.exprs[x], x.shape, triangle)
        self.steps += steps
        return load(result)

    RULES: dict[Op, Callable[..., Expr | None]] = {
        broadcast: _broadcast,
        **dict.fromkeys(VIEWS, _view),
        cumsum: _running,
        cumprod: _running,
        assemble: _assemble,
        put: _put,
        **dict.fromkeys([put_at, add_at, scatter], _write_at),
        gather: _gather,
        matmul: _matmul,
        eliminate: _eliminate,
        **dict.fromkeys(CONVOLUTIONS, _convolution),
        **dict.fromkeys(_COMBINE, _reduction),
    }


def viewed(view: View, term: Term) -> View:
    """Where the entries of one of the `VIEWS` lie, given where those of its input do."""
    shape = term.inputs[0].shape
    if term.op is select:
        return view.indexed(shape, term.params["key"])
    if term.op is transpose:
        return view.transposed(term.params["axes"], len(shape))
    if term.op is reshape:
        return view.reshaped(shape, term.shape)
    return view.windows(term.shape) if term.op is windows else view


def _product_shape(term: Term) -> tuple[Shape, int, int, int]:
    """The batch, rows, columns and inner length of a matrix product."""
    a, b = (x.shape for x in term.inputs)
    m, n = a[-2] if len(a) > 1 else 1, b[-1] if len(b) > 1 else 1
    return widest(a[:-2], b[:-2]), m, n, a[-1]


def is_thin(term: Term) -> bool:
    _, m, n, k = _product_shape(term)
    return min(m, n) < 4 or k <= 2 or m * n * k <= TINY or Varying in map(type, (m, n, k))


def needs_blas(term: Term) -> bool:
    _, m, n, k = _product_shape(term)
    return not is_thin(term) and (term.dtype.kind != "f" or suits_blas(m, n, k))


def _read_from_memory(term: Term) -> list[Term]:
    """The arrays behind the operands of a matrix product, which share one copy among all views."""
    found = []
    for x in term.inputs if term.op is matmul and not is_thin(term) else ():
        while x.op in (transpose, reshape):
            x = x.inputs[0]
        found.append(x)
    return found


def _layout(expr: Expr, shape: Shape) -> list[int]:
    """The axes along which an expression varies, in the order of the largest array it reads."""
    strides = [e.view.full(len(shape)) for e in loads_in([expr])]
    varying = [k for k in range(len(shape)) if any(s[k] for s in strides)]
    whole = next((s for s in strides if all(s[k] for k in varying)), None)
    return sorted(varying, key=lambda k: -abs(whole[k])) if whole else _long_last(varying, shape)


def _long_last(axes: list[int], shape: Shape) -> list[int]:
    """Vectors run along the last axis, so short ones, as of 3-D points, go first instead."""
    if axes and shape[axes[-1]] < SHORT and max(shape[k] for k in axes) >= 4 * SHORT:
        return sorted(axes, key=lambda k: shape[k] >= SHORT)
    return axes
