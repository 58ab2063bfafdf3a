"""Merge repeats, fold constants and drop dead code.

Every rewrite is exact, for NaN and inf too. So there is no `0 * x = 0` or `log(exp(x)) = x` here.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...core.node import history
from ...graph.facts import is_builtin
from ...ops.define import identity
from ...ops.elementwise import add, astype, divide, multiply, positive, power
from ...ops.pieces import assemble, broadcast
from ...ops.products import matmul
from ...ops.views import in_order_of, reshape, select, transpose
from ..tracing.loops.terms import loop
from ..tracing.terms import WRITES, Term, apply, constant, evaluate
from .writes import added_into, is_forwards, is_number, simpler_assembly, simpler_write

# These give their first argument, if shape and dtype stay.
_MOVES_NOTHING = {identity, in_order_of, positive, astype, reshape, broadcast}
_SWAP = {"axes": (1, 0)}


def simplify(outputs: list[Term], change: Callable[[Term], Term]) -> list[Term]:
    """Terms that compute the same outputs, each of which `change` has had a last look at.

    What the outputs do not depend on is never visited.
    """
    simpler: dict[Term, Term] = {}
    known: dict[object, Term] = {}
    for term in history(outputs):
        inputs = tuple([simpler[x] for x in term.inputs])
        key = key_of(term, inputs)
        if key not in known:
            known[key] = change(_rewrite(term.with_inputs(inputs)) if term.op else term)
        simpler[term] = known[key]
    return [simpler[term] for term in outputs]


def key_of(term: Term, inputs: tuple[Term, ...]) -> object:
    """Terms with equal keys are equal."""
    if term.is_constant:
        value = term.value
        if term.size > 4096:
            return id(value)
        return type(value), term.shape, term.dtype, np.asarray(value).tobytes()
    if term.is_input or not is_builtin(term.op):
        return term
    return term.op, inputs, repr(term.params) if term.params else ""


def _is_plain_product(term: Term) -> bool:
    return term.op is matmul and all(len(factor.shape) == 2 for factor in term.inputs)


def _rewrite(term: Term) -> Term:
    op, inputs = term.op, term.inputs
    if op is loop or not is_builtin(op):
        return term
    if 0 in term.shape:
        return constant(np.empty(term.shape, term.dtype))
    # Folding a write would copy the whole array.
    folds = op is not broadcast and not (op in WRITES and term.size > 64)
    if folds and all(x.is_constant for x in inputs):
        return constant(evaluate(term))
    x, result = inputs[0], term
    if op in _MOVES_NOTHING or (op in (multiply, divide, power) and is_number(inputs[1], 1)):
        result = x
    elif op is multiply and is_number(x, 1):
        result = inputs[1]
    elif op is select and term.shape == x.shape and is_forwards(term.params["key"]):
        result = x
    elif op in WRITES:
        result = simpler_write(term)
    elif op is assemble:
        result = simpler_assembly(term)
    elif op is add:
        result = added_into(x, inputs[1]) or added_into(inputs[1], x) or term
    elif op is transpose and term.params == _SWAP and _is_plain_product(x):  # spares a copy
        result = apply(matmul, [apply(transpose, [m], _SWAP) for m in x.inputs[::-1]], {})
    return result if (result.shape, result.dtype) == (term.shape, term.dtype) else term
