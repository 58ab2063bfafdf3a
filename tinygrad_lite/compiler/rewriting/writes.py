"""Rewrites of writes and of assembled arrays, which spare copies of their slices."""

from __future__ import annotations

import functools
import math

import numpy as np

from ...arrays.data import Shape
from ...ops.elementwise import add
from ...ops.pieces import ALL, Key, assemble, broadcast, scatter
from ...ops.views import select, transpose
from ...ops.writes import add_at, put
from ..tracing.terms import WRITES, Term, apply, as_number, constant

FEW = 8  # pieces or writes, up to which they are searched
Box = tuple[range, ...]  # what a key selects on each axis


def is_number(term: Term, number: float) -> bool:
    return (found := as_number(term)) is not None and found.value == number


def box_of(shape: Shape, key: Key) -> Box:
    entries = [k for k in key if k is not None]
    entries += [ALL] * (len(shape) - len(entries))
    chosen = [range(n)[k] for n, k in zip(shape, entries, strict=True)]
    return tuple(c if isinstance(c, range) else range(c, c + 1) for c in chosen)


def is_forwards(key: Key) -> bool:
    return all(type(k) is slice and (k.step or 1) > 0 for k in key)


def has_rest(term: Term) -> bool:
    """Whether an assembled array starts as its first piece."""
    first, params = term.inputs[0], term.params
    alike = first.shape == term.shape and first.dtype == term.dtype
    return alike and params["keys"][0] == () and not params["tiles"]


def is_write(term: Term) -> bool:
    """Whether a term is its first input with some entries changed, or with a few added to."""
    if term.op is assemble and has_rest(term):
        boxes = [box_of(term.shape, key) for key in term.params["keys"][1:]]
        return 8 * sum(math.prod(map(len, box)) for box in boxes) < term.size
    return term.op in WRITES


def _selects(term: Term, x: Term, key: Key) -> bool:
    return term.op is select and term.inputs[0] is x and term.params["key"] == key


def simpler_write(term: Term) -> Term:
    x, values, *indices = term.inputs
    if not all(t.size for t in (values, *indices)):
        return x
    if term.op is put:
        key = term.params["key"]
        if _selects(values, x, key):
            return x
        if values.shape == x.shape and is_forwards(key):
            return values
    return term


def added_into(total: Term, part: Term, depth: int = FEW) -> Term | None:
    """`total + part` without a pass over the zeros of `part`, if it is the gradient of `x[key]`."""
    if (total.shape, total.dtype) != (part.shape, part.dtype) or not depth:
        return None
    if part.op is assemble and not part.params["tiles"] and len(part.inputs) < FEW:
        params = part.params | {"keys": ((), *part.params["keys"])}
        return simpler_assembly(apply(assemble, [total, *part.inputs], params))
    if part.op is scatter:
        return apply(add_at, [total, *part.inputs], {})
    if part.op is add_at and (earlier := added_into(total, part.inputs[0], depth - 1)):
        return part.with_inputs([earlier, *part.inputs[1:]])
    if part.op is transpose and part.inputs[0].op is scatter:  # that of `x[:, i]`
        turned = apply(
            transpose, [total], {"axes": tuple(np.argsort(part.params["axes"]).tolist())}
        )
        return part.with_inputs([apply(add_at, [turned, *part.inputs[0].inputs], {})])
    return None


def simpler_assembly(term: Term) -> Term:
    pieces = [(x, key) for x, key in zip(term.inputs, term.params["keys"], strict=True) if x.size]
    if not pieces:
        return apply(broadcast, [constant(term.dtype.type(0))], {"shape": term.shape})
    rest, everywhere = pieces[0][0], pieces[0][1] == ()
    if everywhere and rest.op is put and is_number(rest.inputs[1], 0) and len(pieces) <= 16:
        g, key = rest.inputs[0], rest.params["key"]
        inside = [piece for piece, place in pieces[1:] if place == key]
        others = [(piece, place) for piece, place in pieces[1:] if place != key]
        # The backward pass of `x[key] += v` takes a part out of the gradient, and adds it back.
        if part := next((piece for piece in inside if _selects(piece, g, key)), None):
            inside.remove(part)
            return _joined(term, [(g, ()), *others, *((piece, key) for piece in inside)])
        # With the zeros written last, `g[key]` needs no copy for the pieces that read it.
        if all(_are_apart(term.shape, key, place) for _, place in others):
            total = functools.reduce(lambda a, b: apply(add, [a, b], {}), inside or rest.inputs[1:])
            inputs = _joined(term, [(g, ()), *others]), total
            return Term(put, inputs, rest.params, term.shape, term.dtype)
    return term if len(pieces) == len(term.inputs) > 1 else _joined(term, pieces)


def _are_apart(shape: Shape, a: Key, b: Key) -> bool:
    """Whether two keys surely select no entry in common."""
    pairs = zip(box_of(shape, a), box_of(shape, b), strict=True)
    ends = [(sorted([r[0], r[-1]]), sorted([s[0], s[-1]])) for r, s in pairs]
    return any(r[1] < s[0] or s[1] < r[0] for r, s in ends)


def _joined(term: Term, pieces: list[tuple[Term, Key]]) -> Term:
    """An assembled term with these pieces in place of its own."""
    if len(pieces) == 1 and pieces[0][1] == () and pieces[0][0].shape == term.shape:
        return pieces[0][0]
    inputs, keys = zip(*pieces, strict=True)
    return Term(assemble, inputs, term.params | {"keys": keys}, term.shape, term.dtype)
