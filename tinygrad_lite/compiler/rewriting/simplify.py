"""Merge repeats, fold constants and drop dead code.

Every rewrite is exact, for NaN and inf too. So there is no `0 * x = 0` or `log(exp(x)) = x` here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.node import history
from ...graph.facts import is_builtin
from ...ops.define import identity
from ...ops.elementwise import add, astype, divide, multiply, negative, positive, power
from ...ops.pieces import assemble, broadcast
from ...ops.products import matmul
from ...ops.views import reshape, select, transpose
from ...ops.writes import put
from ..tracing.loops import loop
from ..tracing.terms import WRITES, Term, apply, as_number, constant, evaluate

_MOVES_NOTHING = {identity, positive, astype, reshape, broadcast}  # if shape and dtype stay
_SWAP = {"axes": (1, 0)}


def simplify(outputs: list[Term], change: Callable[[Term], Term]) -> list[Term]:
    """Terms that compute the same outputs, each of which `change` has had a last look at.

    What the outputs do not depend on is never visited.
    """
    simpler: dict[Term, Term] = {}
    known: dict[Any, Term] = {}
    for term in history(outputs):
        inputs = tuple([simpler[x] for x in term.inputs])
        key = key_of(term, inputs)
        if key not in known:
            new = Term(term.op, inputs, term.params, term.shape, term.dtype) if term.op else term
            known[key] = change(_rewrite(new))
        simpler[term] = known[key]
    return [simpler[term] for term in outputs]


def key_of(term: Term, inputs: tuple[Term, ...]) -> Any:
    """Terms with equal keys are equal."""
    if term.is_constant:
        value = term.value
        if term.size > 4096:
            return id(value)
        return type(value), term.shape, term.dtype, np.asarray(value).tobytes()
    if term.is_input or not is_builtin(term.op):
        return term
    return term.op, inputs, repr(term.params) if term.params else ""


def _is(term: Term, number: float) -> bool:
    return (found := as_number(term)) is not None and found.value == number


def _has_gaps(term: Term) -> bool:
    return term.op is assemble and not term.params["tiles"] and len(term.inputs) < 8


def _is_plain_product(term: Term) -> bool:
    return term.op is matmul and all(len(factor.shape) == 2 for factor in term.inputs)


def _rewrite(term: Term) -> Term:
    op, inputs = term.op, term.inputs
    if op is None or op is loop or not is_builtin(op):
        return term
    if 0 in term.shape:
        return constant(np.empty(term.shape, term.dtype))
    # Folding a write would copy the whole array.
    folds = op is not broadcast and not (op in WRITES and term.size > 64)
    if folds and all(x.is_constant for x in inputs):
        return constant(evaluate(term))
    x, result = inputs[0], term
    if op in _MOVES_NOTHING or (op in (multiply, divide, power) and _is(inputs[1], 1)):
        result = x
    elif op is multiply and _is(x, 1):
        result = inputs[1]
    elif op is negative and x.op is negative:
        result = x.inputs[0]
    elif op is select and term.shape == x.shape and _is_forwards(term.params["key"]):
        result = x
    elif op in WRITES:
        result = _write(term)
    elif op is assemble:
        result = _assembly(term)
    elif op is select and x.op is assemble and x.params["tiles"] and len(x.inputs) <= 64:
        keyed = zip(x.inputs, x.params["keys"], strict=True)
        result = next((piece for piece, key in keyed if key == term.params["key"]), term)
    elif op is add and (found := [k for k in (0, 1) if _has_gaps(inputs[k])]):
        pieces, other = inputs[found[0]], inputs[1 - found[0]]
        if other.shape == pieces.shape and other.dtype == pieces.dtype:  # saves a pass over zeros
            params = pieces.params | {"keys": ((), *pieces.params["keys"])}
            result = _assembly(apply(assemble, [other, *pieces.inputs], params))
    elif op is transpose and term.params == _SWAP and _is_plain_product(x):  # spares a copy
        result = apply(matmul, [apply(transpose, [m], _SWAP) for m in x.inputs[::-1]], {})
    return result if (result.shape, result.dtype) == (term.shape, term.dtype) else term


def _is_forwards(key: Any) -> bool:
    return all(type(k) is slice and (k.step or 1) > 0 for k in key)


def _selects(term: Term, x: Term, key: Any) -> bool:
    return term.op is select and term.inputs[0] is x and term.params["key"] == key


def _write(term: Term) -> Term:
    x, values, *indices = term.inputs
    if not all(t.size for t in (values, *indices)):
        return x
    if term.op is put:
        key = term.params["key"]
        if _selects(values, x, key):
            return x
        if values.shape == x.shape and _is_forwards(key):
            return values
        if x.op is put and x.params["key"] == key:
            return Term(put, (x.inputs[0], values), term.params, term.shape, term.dtype)
    return term


def _assembly(term: Term) -> Term:
    pieces = [(x, key) for x, key in zip(term.inputs, term.params["keys"], strict=True) if x.size]
    if not pieces:
        return apply(broadcast, [constant(term.dtype.type(0))], {"shape": term.shape})
    rest, everywhere = pieces[0][0], pieces[0][1] == ()
    # The backward pass of `x[key] += v` takes a part out of the gradient, and then adds it back.
    if everywhere and rest.op is put and _is(rest.inputs[1], 0):
        g, key = rest.inputs[0], rest.params["key"]
        for k, (piece, place) in enumerate(pieces):
            if place == key and _selects(piece, g, key):
                pieces = [(g, ()), *pieces[1:k], *pieces[k + 1 :]]
                break
    if len(pieces) == 1 and everywhere and pieces[0][0].shape == term.shape:
        return pieces[0][0]
    if len(pieces) == len(term.inputs):
        return term
    inputs, keys = zip(*pieces, strict=True)
    return Term(assemble, inputs, term.params | {"keys": keys}, term.shape, term.dtype)
