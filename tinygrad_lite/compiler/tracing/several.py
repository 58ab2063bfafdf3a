"""An op with several results: one term for the bytes of a record, and one for each field."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ...arrays.data import Array
from ...core.op import Op, Params
from ...graph.bundles import Bundle
from ...graph.facts import ForeignOp, is_builtin
from .terms import ShapeChanged, Term, example, run

_field = Op(lambda packed, layout, k: packed.view(layout)[0][k], (None,), "one result")


def _layout(results: Bundle) -> np.dtype:
    fields = [("", np.result_type(y), np.shape(y)) for y in results]
    return np.dtype([*fields, ("", np.uint8)], align=True)  # a record cannot be empty


def _packed(op: Op, layout: np.dtype) -> Op:
    forms = [(layout[k].shape, layout[k].base) for k in range(len(layout) - 1)]

    def forward(*args: Array, **params: object) -> np.ndarray:
        results = op.forward(*args, **params)
        if [(y.shape, y.dtype) for y in results] != forms:
            raise ShapeChanged
        return np.array([(*results, 0)], layout).view(np.uint8)

    return (Op if is_builtin(op) else ForeignOp)(forward, (), op.name)


_packed_builtin = functools.lru_cache(_packed)  # so that equal calls are merged


def several(op: Op, terms: Sequence[Term], params: Params) -> tuple[Term, list[Term]]:
    """The term that calls `op`, and one for each of its results."""
    layout = _layout(example(lambda *args: run(op, args, params), terms, is_builtin(op)))
    packed = (_packed_builtin if is_builtin(op) else _packed)(op, layout)
    call = Term(packed, tuple(terms), params, (layout.itemsize,), np.dtype(np.uint8))
    return call, [
        Term(_field, (call,), {"layout": layout, "k": k}, layout[k].shape, layout[k].base)
        for k in range(len(layout) - 1)
    ]
