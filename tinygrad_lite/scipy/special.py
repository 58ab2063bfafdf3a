"""`scipy.special`. Its ufuncs take Values as they are; these are the functions that do not."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import scipy.special

from ..arrays.data import Array
from ..mirror import instead_of, mirror
from ..ops import scipy_special, special
from ..ops.dispatch import array, double
from ..ops.reductions import Axis
from ._distributions import nan_unless

if TYPE_CHECKING:
    from scipy.special import *  # noqa: F403


@instead_of(scipy.special.logsumexp)
def logsumexp(
    a: Array, axis: Axis = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Array:
    a = np.atleast_1d(array(a))
    if b is None and not return_sign:
        return special.logsumexp(a, axis, keepdims)
    a, b = np.broadcast_arrays(a, np.ones((), a.dtype) if b is None else array(b))
    top = np.max(np.where(b == 0, -np.inf, a.real), axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    shifted = a - top
    # A term of weight 0 adds nothing, however large. If it is in range, its weight has a gradient.
    ignored = (b == 0) & ~(shifted < np.log(np.finfo(shifted.dtype).max))
    total = np.sum(b * np.exp(np.where(ignored, -np.inf, shifted)), axis, keepdims=True)
    result = np.log(abs(total) if return_sign else total) + top
    if not keepdims:
        result, total = np.squeeze(result, axis), np.squeeze(total, axis)
    return (result, np.sign(total)) if return_sign else result


@instead_of(scipy.special.softmax)
def softmax(x: Array, axis: Axis = None) -> Array:
    return special.softmax(x, axis)


@instead_of(scipy.special.log_softmax)
def log_softmax(x: Array, axis: Axis = None) -> Array:
    return special.log_softmax(x, axis)


@instead_of(scipy.special.polygamma)
def polygamma(n: Array, x: Array) -> Array:
    return scipy_special.polygamma(n, double(x))


@instead_of(scipy.special.multigammaln)
def multigammaln(a: Array, d: int) -> Array:
    terms = scipy.special.gammaln(array(a)[..., None] - np.arange(d) / 2)
    result = d * (d - 1) / 4 * math.log(math.pi) + terms.sum(-1)
    return nan_unless(array(a) > (d - 1) / 2, result)


mirror(__name__)
