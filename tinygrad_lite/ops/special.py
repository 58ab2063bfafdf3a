"""Activations and the softmax family, in forms that hold in the tails."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..arrays.blocks import in_blocks
from ..arrays.data import Array, lift
from ..arrays.idioms import masked
from ..arrays.operand import TABLE, Operand
from ..core.op import Op
from ..core.value import Value
from .define import elementwise, primitive
from .dispatch import only, real_floats
from .elementwise import LN2
from .pieces import broadcast
from .reductions import Axis, from_end, kept, largest, reduction, total

ROOT_PI, ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


def _logistic(x: Array) -> Array:
    if type(x) is np.float64 and x > -700:  # it cannot overflow, and `errstate` is slow
        return 1 / (1 + np.exp(-x))
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


logistic: Op = elementwise(
    _logistic,
    lambda g, y, x: g * y * logistic(-x),  # y * (1 - y) would be 0 from x = 37 on
    name="sigmoid",
    composite=True,
)


def _rectify(x: Array) -> Array:
    if type(x) is np.float64:  # NumPy is slow on a single number
        return np.float64(0) if x <= 0 else x
    return np.maximum(x, 0)


rectify = elementwise(
    _rectify,
    lambda g, y, x: masked(g, y != 0),
    name="relu",
    reads=("y",),
    selects=True,
    composite=True,
)
TABLE[Operand.sigmoid], TABLE[Operand.relu] = logistic, rectify


def _gap(a: Array, b: Array) -> Array:
    """a - b, where equal infinities are a tie."""
    return np.where((a == b) & np.isinf(a), 0, a - b)


logaddexp = elementwise(
    np.logaddexp,
    lambda g, y, a, b: g * logistic(_gap(a, b)),
    lambda g, y, a, b: g * logistic(_gap(b, a)),
)
TABLE[np.logaddexp2] = lambda a, b: logaddexp(lift(a) * LN2, lift(b) * LN2) / LN2


@functools.cache
def _erfc_polynomial(single: bool) -> list[float]:
    """NumPy has no erf. Fit p in erfc(z) / 2 = exp(-z²) * t * p(t), where t = 3 / (3 + z)."""
    reach, degree = (10, 7) if single else (26, 21)
    low = 3 / (3 + reach)
    t = low + (1 - low) * (1 + np.cos(np.linspace(0, np.pi, 200))) / 2
    z = np.round((3 / t - 3) * 2**20) / 2**20  # short enough for z*z to be exact
    t = 3 / (3 + z)
    exact = [math.erfc(v) * math.exp(v * v) / 2 for v in z]
    fitted = np.polynomial.Chebyshev.fit(t, exact / t, degree)
    return list(map(float, fitted.convert(kind=np.polynomial.Polynomial).coef))


@in_blocks
def _normal_cdf(x: Array) -> Array:
    *rest, top = _erfc_polynomial(x.dtype.itemsize <= 4)
    t = 3 * ROOT_2 / (3 * ROOT_2 + abs(x))
    tail = top * t
    for coefficient in reversed(rest):
        tail += coefficient
        tail *= t
    with np.errstate(over="ignore"):
        tail *= np.exp(x * x * -0.5)
    return abs((x > 0) - tail)


def _normal_pdf(x: Array) -> Array:
    return np.exp(x * x * -0.5) * (1 / (ROOT_2 * ROOT_PI))


normal_cdf = elementwise(
    _normal_cdf, lambda g, y, x: g * _normal_pdf(x), reads=("x",), composite=True
)


@in_blocks
def _gelu_rule(g: Array, y: Array, x: Array) -> Array:
    if type(x) is np.ndarray:  # to divide it out of `y` is far quicker than to compute it again
        with np.errstate(invalid="ignore"):
            cdf = y / x
        cdf[abs(x) < 4 * np.finfo(x.dtype).tiny] = 0.5
    else:
        cdf = normal_cdf(x)
    return g * (cdf + x * _normal_pdf(x))


exact_gelu = elementwise(
    in_blocks(lambda x: x * normal_cdf(x)), _gelu_rule, name="gelu", composite=True
)


def _tanh_gate(x: Array) -> tuple[Array, Array]:
    """The estimate of `normal_cdf(x)` is sigmoid(u). This gives u, and x times its slope."""
    x = np.clip(x, -30, 30)  # further out the gate is 0 or 1, and the cube could overflow
    scale = 2 * ROOT_2 / ROOT_PI
    bend = x * x * (0.044715 * scale)
    return x * (scale + bend), x * (scale + 3 * bend)


@in_blocks
def _tanh_gelu_rule(g: Array, y: Array, x: Array) -> Array:
    u, growth = _tanh_gate(x)
    return g * logistic(u) * (1 + logistic(-u) * growth)


tanh_gelu = elementwise(
    in_blocks(lambda x: x * logistic(_tanh_gate(x)[0])),
    _tanh_gelu_rule,
    name="gelu_tanh",
    reads=("x",),
    composite=True,
)


def _below_max(x: Array, axis: tuple[int, ...]) -> tuple[Array, Array]:
    """`x` less its maximum, which keeps `exp` in range; and that maximum."""
    if not x.size:
        return x.copy(), total(x, axis=axis, keepdims=True)
    top = largest(x, axis=axis, keepdims=True)
    if isinstance(top, Operand) or np.isinf(top).any():
        with np.errstate(invalid="ignore"):
            return np.where(x == top, 0, x - top), top
    return x - top, top


def _logsumexp(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    shifted, top = _below_max(x, axis)
    result = np.log(total(np.exp(shifted), axis=axis, keepdims=True)) + top
    return result if keepdims else result.squeeze(axis)


def _softmax(x: Array, axis: tuple[int, ...]) -> Array:
    e = np.exp(_below_max(x, axis)[0])
    e /= total(e, axis=axis, keepdims=True)
    return e


def _log_softmax(x: Array, axis: tuple[int, ...]) -> Array:
    shifted = _below_max(x, axis)[0]
    shifted -= np.log(total(np.exp(shifted), axis=axis, keepdims=True))
    return shifted


# Each entry of the result depends on all the entries along the axis.
mixing: Op = primitive(
    lambda x, axis: broadcast(total(x, axis=axis, keepdims=True), shape=x.shape),
    lambda g, y, x, axis: mixing(g, axis=axis),
    linear=True,
    composite=True,
)
normalise: Op = primitive(
    _softmax,
    lambda g, y, x, axis: y * (g - total(g * y, axis=axis, keepdims=True)),
    reads=("y",),
    pattern=mixing,
    composite=True,
)
log_normalise = primitive(
    _log_softmax,
    lambda g, y, x, axis: g - np.exp(y) * total(g, axis=axis, keepdims=True),
    reads=("y",),
    pattern=mixing,
    composite=True,
)
log_total = primitive(
    _logsumexp,
    lambda g, y, x, axis, keepdims: kept(g, x, axis) * normalise(x, axis=axis),
    pattern=total,
    composite=True,
)


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), of a Value or of plain numbers."""
    return x.sigmoid() if type(x) is Value else logistic(real_floats(x))


def relu(x: Array) -> Array:
    """max(x, 0). Its derivative at 0 is 0."""
    return x.relu() if type(x) is Value else rectify(x)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    return logaddexp(x, 0.0)


def gelu(x: Array, approximate: str = "none") -> Array:
    """x times the standard normal distribution function, or with "tanh" the usual estimate."""
    only(approximate=(approximate, ["none", "tanh"]))
    return (tanh_gelu if approximate == "tanh" else exact_gelu)(real_floats(x))


def logsumexp(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) along `axis`, by default over everything, without overflow."""
    return reduction(log_total, real_floats(x), axis, keepdims)


TABLE[np.logaddexp.reduce] = functools.partial(logsumexp, axis=0)


def softmax(x: Array, axis: Axis = -1) -> Array:
    """exp(x), scaled to sum to 1 along `axis`."""
    x = real_floats(x)
    return normalise(x, axis=from_end(axis, x.ndim))


def log_softmax(x: Array, axis: Axis = -1) -> Array:
    """log(softmax(x)), accurate where the softmax itself rounds to 0."""
    x = real_floats(x)
    return log_normalise(x, axis=from_end(axis, x.ndim))
