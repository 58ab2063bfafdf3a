"""An op with several results, as one term: its results lie side by side in one array."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...arrays.data import Array, Shape
from ...core.op import Op, Params
from ...graph.bundles import Bundle
from ...graph.facts import ForeignOp, is_builtin
from ...graph.modes import switch
from ...ops.complex_parts import join
from .terms import ShapeChanged, Term, example

Forms = tuple[tuple[Shape, np.dtype], ...]
_HALF = 2**32  # of a 64-bit integer


def _forms(results: Bundle) -> Forms:
    return tuple((np.shape(y), np.result_type(y)) for y in results)


def _halves(y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Real arrays that a float can hold exactly."""
    if y.dtype.kind == "c":
        return y.real, y.imag
    return divmod(y, _HALF) if _is_halved(y.dtype) else (y,)


def _is_halved(dtype: np.dtype) -> bool:
    return dtype.kind == "c" or (dtype.kind in "iu" and dtype.itemsize == 8)


def _packed(op: Op, forms: Forms) -> Op:
    real = np.result_type(*(np.zeros((), dtype).real for _, dtype in forms))

    def forward(*args: Array, **params: object) -> np.ndarray:
        results = op.forward(*args, **params)
        if _forms(results) != forms:
            raise ShapeChanged
        parts = [half for y in results for half in _halves(np.asarray(y))]
        return np.concatenate(parts, None, dtype=real)

    return (Op if is_builtin(op) else ForeignOp)(forward, (), op.name)


_packed_builtin = functools.lru_cache(_packed)  # so that equal calls are merged


def several(op: Op, terms: Sequence[Term], params: Params, call: Callable[[Op], Array]) -> Bundle:
    """The results of `op`. `call(packed)` applies an op that has one result to the arguments."""

    def run(*args: Array) -> Bundle:
        with switch(trace=None), np.errstate(all="ignore"):
            return op.forward(*args, **params)

    forms = _forms(example(run, terms, is_ours=is_builtin(op)))
    flat = call((_packed_builtin if is_builtin(op) else _packed)(op, forms))
    results = []
    for shape, dtype in forms:
        count, size = 1 + _is_halved(dtype), math.prod(shape)
        parts = [flat[k * size : (k + 1) * size].reshape(shape) for k in range(count)]
        flat = flat[count * size :]
        if dtype.kind == "c":
            results.append(join(*parts).astype(dtype))
        elif _is_halved(dtype):
            results.append(parts[0].astype(dtype) * _HALF + parts[1].astype(dtype))
        else:
            results.append(parts[0].astype(dtype))
    return Bundle(results)
