"""Rewrite each complex term as two real ones, so that later passes know only real numbers.

Where a complex array enters or leaves native code it is *packed*: seen as a real array with one
more axis, of length 2. That is how NumPy stores it, so packing copies nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...arrays.data import Array, zeros_view
from ...core.node import history
from ...core.op import Op
from ...graph.facts import ForeignOp, is_builtin
from ...graph.modes import switch
from ...ops import complex_parts as parts
from ...ops import elementwise as ew
from ...ops.complex_parts import is_complex
from ...ops.define import identity
from ...ops.pieces import assemble, broadcast, gather, scatter
from ...ops.products import matmul
from ...ops.reductions import total
from ...ops.shape import stack
from ...ops.views import reshape, select, transpose
from ...ops.writes import add_at, put, put_at
from ..tracing.loops.terms import STEPS, loop, loop_of, opened, result, result_of
from ..tracing.terms import Term, apply, as_function, constant, kind_of, leaf, parameter
from ..tracing.tracer import TermWriter, Tracer


def pack(z: Array) -> np.ndarray:
    z = np.asarray(z, order="C")
    return z.reshape(-1).view(z.real.dtype).reshape(*z.shape, 2)


def unpack(packed: np.ndarray) -> Array:
    return np.ascontiguousarray(packed).view(np.result_type(packed, 1j))[..., 0][()]


class Pair(NamedTuple):
    re: Array
    im: Array


def _product(times: Callable[[Array, Array], Array], a: Pair, b: Pair) -> Pair:
    return Pair(times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re))


_multiply = functools.partial(_product, ew.multiply)


def _divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, as in NumPy. It divides by the larger part first, so nothing overflows."""
    wide = abs(b.re) >= abs(b.im)
    large, small = ew.where(wide, b.re, b.im), ew.where(wide, b.im, b.re)
    ratio = np.where(large == 0, small, small / large)
    scale = 1 / np.where(large == 0, abs(large), large + small * ratio)
    return Pair(
        np.where(wide, a.re + a.im * ratio, a.re * ratio + a.im) * scale,
        np.where(wide, a.im - a.re * ratio, a.im * ratio - a.re) * scale,
    )


def _exp(z: Pair) -> Pair:
    root = np.exp(z.re / 2)  # the length itself may overflow where the parts do not
    re, im = root * np.cos(z.im) * root, root * np.sin(z.im) * root
    im = np.where(z.im == 0, z.im, im)  # not inf * 0
    return Pair(*(np.where(root == 0, root, part) for part in (re, im)))  # whatever the angle


_FORMULAS: dict[Op, Callable[..., Pair | Array]] = {
    ew.multiply: _multiply,
    ew.square: lambda z: _multiply(z, z),
    ew.divide: _divide,
    ew.exp: _exp,
    ew.absolute: lambda z: np.hypot(*z),
    parts.conjugate: lambda z: Pair(z.re, -z.im),
    parts.real: lambda z: z.re,
    parts.imag: lambda z: z.im,
    parts.join: lambda re, im: Pair(*np.broadcast_arrays(re.re, im.re)),
    matmul: functools.partial(_product, matmul),
}
# Tests that hold if they do for either part, or for both.
_TESTS = {
    **dict.fromkeys([np.isnan, np.isinf, np.not_equal], np.logical_or),
    **dict.fromkeys([np.isfinite, np.equal], np.logical_and),
}
# These treat the two parts alike. Each slice gives the arguments that hold numbers, not indices.
_PART_BY_PART = {
    **dict.fromkeys([ew.add, ew.subtract, ew.negative, ew.positive, identity], slice(None)),
    **dict.fromkeys([total, assemble, broadcast, reshape, select, transpose], slice(None)),
    **dict.fromkeys([put, put_at, add_at], slice(2)),
    **dict.fromkeys([gather, scatter], slice(1)),
    ew.where: slice(1, None),
}


def _on_packed(term: Term) -> Op:
    """What has no formula here, such as an FFT, is left to NumPy."""
    function, packed = as_function(term), list(map(is_complex, term.inputs))

    def forward(*args: Array) -> Array:
        y = function(*(unpack(x) if p else x for x, p in zip(args, packed, strict=True)))
        return pack(y) if np.iscomplexobj(y) else y

    return (Op if is_builtin(term.op) else ForeignOp)(forward, (), term.op.name)


class Pairs(TermWriter):
    """Rewrites a program."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[Term, list[Term]] = {}  # two for a complex term, and one for a real one
        self.packed: dict[Term, Term] = {}

    def rewrite(self, outputs: list[Term]) -> list[Term]:
        """The same outputs, with complex ones packed."""
        with switch(trace=self):
            self._visit(outputs)
            return list(map(self.whole, outputs))

    def whole(self, term: Term) -> Term:
        """What a term has become: packed, if it is complex."""
        if is_complex(term) and term not in self.packed:
            self.packed[term] = stack(self._pair(term, term.dtype), -1).term
        return self.packed.get(term) or self.parts[term][0]

    def _visit(self, outputs: list[Term]) -> None:
        for term in history(outputs):
            if term not in self.parts:
                self.parts[term] = self._parts(term)

    def _pair(self, term: Term, dtype: np.dtype) -> Pair:
        """The two parts of any term, once that is cast to the precision of `dtype`."""
        zeros = [] if is_complex(term) else [constant(np.broadcast_to(0.0, term.shape))]
        real = np.finfo(dtype).dtype
        return Pair(*(Tracer(self, part).astype(real) for part in self.parts[term] + zeros))

    def _parts(self, term: Term) -> list[Term]:
        op, inputs = term.op, term.inputs
        if op is loop:
            return [self._loop(term)]
        if op is result:
            k = term.params["k"]
            keys = [k] if k == STEPS else [2 * k, 2 * k + 1][: 1 + is_complex(term)]
            return [result_of(self.whole(inputs[0]), key) for key in keys]
        if not any(map(is_complex, (term, *inputs))):
            return [term.with_inputs(map(self.whole, inputs)) if op else term]
        if term.is_constant:
            return [constant(np.real(term.value)), constant(np.imag(term.value))]
        found = self._formula(term) if op and term.size and all(x.size for x in inputs) else None
        if found is not None:
            return [x.term for x in found] if isinstance(found, Pair) else [found.term]
        inputs = tuple(map(self.whole, inputs))
        if not is_complex(term):
            return [Term(_on_packed(term), inputs, {}, term.shape, term.dtype)]
        like = zeros_view((*term.shape, 2), np.finfo(term.dtype).dtype)
        new = Term(_on_packed(term), inputs, {}, like.shape, like.dtype) if op else leaf(like, True)
        self.packed[term] = new
        return [Tracer(self, new)[..., k].term for k in (0, 1)]

    def _loop(self, term: Term) -> Term:
        """Each complex parameter becomes two, and result k becomes 2k and, if complex, 2k + 1."""
        count, given, body = opened(term)

        def split(x: Term) -> list[Term]:
            return [y.term for y in self._pair(x, x.dtype)] if is_complex(x) else self.parts[x]

        inputs: dict[Term, Term] = {}
        for p, x in given.items():
            like = Term(None, (), {}, p.shape, np.finfo(p.dtype).dtype) if is_complex(p) else p
            self.parts[p] = [parameter(like) for _ in range(1 + is_complex(p))]
            inputs |= zip(self.parts[p], split(x), strict=True)
        self._visit(body.outputs)
        carried = body.carried.items()
        body = replace(
            body,
            rows=frozenset(part for p in body.rows for part in self.parts[p]),
            carried={part: j for p, k in carried for j, part in enumerate(self.parts[p], 2 * k)},
            results={j: y for k, x in body.results.items() for j, y in enumerate(split(x), 2 * k)},
            go_on=self.whole(body.go_on),
        )
        return loop_of(self.whole(count), inputs, body)

    def _formula(self, term: Term) -> Pair | Tracer | None:
        op, inputs, common = term.op, term.inputs, term.dtype
        if not is_complex(term):
            common = np.result_type(*[kind_of(x)(1) for x in inputs])
        elif op in _PART_BY_PART:
            numbers = range(len(inputs))[_PART_BY_PART[op]]
            args = [
                [part.term for part in self._pair(x, common)] if k in numbers else self.parts[x] * 2
                for k, x in enumerate(inputs)
            ]
            re, im = (apply(op, terms, term.params) for terms in zip(*args, strict=True))
            return Pair(Tracer(self, re), Tracer(self, im))
        pairs = [self._pair(x, common) for x in inputs]
        if op is ew.astype and term.dtype.kind != "b":
            return pairs[0] if is_complex(term) else pairs[0].re.astype(term.dtype)
        if op is ew.power and inputs[1].is_constant and not inputs[1].shape:
            n = inputs[1].value
            return functools.reduce(_multiply, [pairs[0]] * int(n.real)) if n in (2, 3, 4) else None
        if is_builtin(op) and op.forward in _TESTS:
            return _TESTS[op.forward](*map(op, *pairs))
        return _FORMULAS[op](*pairs) if op in _FORMULAS else None
