"""An op with several results: one term for the bytes of a record, and one for each field."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ...arrays.data import Array, Shape
from ...core.op import Op, Params
from ...graph.bundles import Bundle
from ...graph.facts import ForeignOp, is_builtin
from .terms import ShapeChanged, Term, example, run

_field = Op(lambda packed, layout, k: packed.view(layout)[0][k], (None,), "one result")
Forms = tuple[tuple[np.dtype, Shape], ...]


def _forms(results: Bundle) -> Forms:
    return tuple((y.dtype, y.shape) for y in results)


def _layout(forms: Forms) -> np.dtype:
    return np.dtype([("", *form) for form in (*forms, (np.uint8,))], align=True)  # never empty


def _packed(op: Op, forms: Forms) -> Op:
    layout = _layout(forms)

    def forward(*args: Array, **params: object) -> np.ndarray:
        results = op.forward(*args, **params)
        if _forms(results) != forms:
            raise ShapeChanged
        return np.array([(*results, 0)], layout).view(np.uint8)

    return (Op if is_builtin(op) else ForeignOp)(forward, (), op.name)


_packed_builtin = functools.lru_cache(_packed)  # so that equal calls are merged


def several(op: Op, terms: Sequence[Term], params: Params) -> tuple[Term, list[Term]]:
    """The term that calls `op`, and one for each of its results."""
    forms = _forms(example(lambda *args: run(op, args, params), terms, is_builtin(op)))
    packed, layout = (_packed_builtin if is_builtin(op) else _packed)(op, forms), _layout(forms)
    call = Term(packed, tuple(terms), params, (layout.itemsize,), np.dtype(np.uint8))
    return call, [
        Term(_field, (call,), {"layout": layout, "k": k}, shape, dtype)
        for k, (dtype, shape) in enumerate(forms)
    ]
