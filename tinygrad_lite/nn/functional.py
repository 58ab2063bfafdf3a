"""What the layers compute, as functions of arrays. Most are composed from other ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import hints
from ..arrays.data import Array, Shape
from ..arrays.idioms import masked
from ..core.value import Value, numbers_of
from ..graph.careful import any_nan
from ..graph.groups import one_card
from ..ops.define import elementwise, primitive
from ..ops.dispatch import array
from ..ops.indexing import in_range
from ..ops.pieces import gather
from ..ops.reductions import kept, total
from ..ops.special import mixing, sigmoid, softmax
from .random import coin_flips

if not TYPE_CHECKING:  # PyTorch users import this module as F

    def __getattr__(name: str) -> Any:
        elsewhere = (
            "cross_entropy mse_loss binary_cross_entropy_with_logits conv1d conv2d max_pool2d "
            "avg_pool2d adaptive_avg_pool2d"
        )
        raise hints.missing(__name__, name, {**hints.NN, elsewhere: "use tl.nn.{}"})


# `np.where(keep, x, 0)`, several times as fast. Unlike `x * keep`, it drops a NaN too.
only_where = elementwise(
    masked,
    lambda g, y, x, keep: masked(g, keep),
    None,
    reads=("keep", ""),
    selects=True,
    composite=True,
)


def cast(x: Any, dtype: Any) -> Any:
    """`x` as an array or Value of this dtype, so that float64 data suits a float32 model."""
    x = array(x)
    if x.dtype.kind == "c" != np.dtype(dtype).kind:
        raise TypeError("this layer takes real numbers, not complex ones; use .real or abs()")
    return x if x.dtype == dtype else x.astype(dtype)


def floats(x: Any) -> Any:
    """`x` as a floating-point array or Value."""
    x = array(x)
    return x if x.dtype.kind == "f" else cast(x, float)


def integers(x: Any, what: str) -> Any:
    """`x`, which must hold integers."""
    x = array(x)
    if x.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {x.dtype}; convert them with .astype(int)")
    return cast(x, np.intp)


@one_card
def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """input @ weight.T + bias."""
    x = cast(input, weight.dtype)
    if x.shape[-1:] != weight.shape[-1:]:
        raise ValueError(
            f"Linear expects {weight.shape[-1]} features in the last axis: got shape {x.shape}"
        )
    y = x @ weight.T
    return y if bias is None else y + bias


@one_card
def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """The rows of `weight` that `input` lists. Row `padding_idx` gets no gradient."""
    size = len(weight)
    complaint = f"index {{}} is out of range for an Embedding of {size} rows (0 to {size - 1})"
    index = in_range(integers(input, "an Embedding's indices"), size=size, complaint=complaint)
    rows = gather(weight, index)
    if padding_idx is None or not isinstance(rows, Value):
        return rows
    return np.where((index == padding_idx % size)[..., None], rows.detach(), rows)


def first(x: Array, axis: Shape) -> Array:
    """The first entry along each of these axes, which count from the end."""
    return x[(..., *(slice(1 if k in axis else None) for k in range(min(axis), 0)))]


def _centre(x: Array, axis: Shape) -> Array:
    # Measured from one of its own entries, `x` is small, and so is the rounding in its mean.
    y = x - first(x, axis)
    return y - y.mean(axis, keepdims=True)


# As ops of their own, the two steps of a norm make fewer large arrays in both passes.
centre = primitive(
    _centre,
    lambda g, y, x, axis: g - g.mean(axis, keepdims=True),
    reads=("",),
    pattern=mixing,
    composite=True,
)
mean_square = primitive(
    lambda x, axis, keepdims: np.square(x).mean(axis, keepdims=keepdims),
    lambda g, y, x, axis, keepdims: (
        x * (kept(g, x, axis) * (2 / math.prod(x.shape[k] for k in axis)))
    ),
    name="mean_square",
    reads=("x",),
    pattern=total,
    composite=True,
)


def _last_axes(input: Any, shape: Any, weight: Any, layer: str) -> tuple[Any, tuple[int, ...]]:
    """The input of a norm, and the axes that `shape` stands for."""
    x, shape = floats(input) if weight is None else cast(input, weight.dtype), (*shape,)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"{layer} expects a shape that ends in {shape}: got {x.shape}")
    return x, tuple(range(-len(shape), 0))


@one_card
def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Give the last axes mean 0 and variance 1; then scale by `weight` and shift by `bias`."""
    x, axes = _last_axes(input, normalized_shape, weight, "LayerNorm")
    x = centre(x, axis=axes)
    y = x * (1 / np.sqrt(mean_square(x, axis=axes, keepdims=True) + float(eps)))
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@one_card
def rms_norm(
    input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Any:
    """Divide the last axes by their root mean square; then scale by `weight`."""
    x, axes = _last_axes(input, normalized_shape, weight, "RMSNorm")
    eps = float(np.finfo(x.dtype).eps if eps is None else eps)
    y = x * (1 / np.sqrt(mean_square(x, axis=axes, keepdims=True) + eps))
    return y if weight is None else y * weight


@one_card
def silu(input: Any) -> Any:
    """x * sigmoid(x)."""
    x = floats(input)
    return x * sigmoid(x)


@one_card
def leaky_relu(input: Any, negative_slope: float = 0.01) -> Any:
    """x where that is positive, and elsewhere `negative_slope` times x."""
    x = floats(input)
    return np.where(x > 0, x, x * float(negative_slope))


def probability(p: float) -> float:
    """`p`, which must be from 0 to 1."""
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability must be from 0 to 1: got {p}")
    return float(p)


@one_card
def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    """Zero each entry with probability `p`, and scale the rest so that the mean stays."""
    keep, x = 1 - probability(p), floats(input)
    if not training or keep == 1:
        return x
    return only_where(x * (1 / keep if keep else 1.0), coin_flips(keep, x.shape))


@one_card
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    """softmax(query @ key.mT * scale) @ value, for shapes (..., L, E), (..., S, E), (..., S, V).

    A boolean `attn_mask` is true where a query may look; a float one is added to the scores.
    `is_causal` hides later positions. A query that may look nowhere gives zeros.
    """
    return attend(query, key, value, attn_mask, dropout_p, is_causal, scale)[0]


def attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any,
    dropout_p: float,
    is_causal: bool,
    scale: float | None = None,
) -> tuple[Any, Any]:
    """`scaled_dot_product_attention`, and the weight that each query gave to each key."""
    q, k, v = floats(query), floats(key), floats(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "attention expects shapes (..., L, E), (..., S, E) and (..., S, V): got "
            f"{q.shape}, {k.shape} and {v.shape}"
        )
    q = q * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    shape = (*np.broadcast_shapes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
    visible, bias = np.tri(*shape[-2:], dtype=np.bool_) if is_causal else None, None
    if attn_mask is not None:
        mask = np.atleast_2d(array(attn_mask))
        if mask.dtype.kind not in "bf":
            raise TypeError(f"attn_mask must be boolean or float, not {mask.dtype}")
        sizes = zip(mask.shape[::-1], shape[::-1], strict=False)
        if mask.ndim > len(shape) or any(m not in (1, n) for m, n in sizes):
            raise ValueError(f"attn_mask of shape {mask.shape} does not fit scores {shape}")
        if mask.dtype != bool:
            bias = cast(mask, np.result_type(q.dtype, k.dtype))
            mask = bias != -np.inf
        visible = mask if visible is None else visible & mask

    # 0 * NaN is NaN, so a product would carry a hidden NaN or inf to every query. They are taken
    # out first, and come back as NaN for the queries that see them.
    careful = visible is not None and not _surely_finite(k, v)
    if careful:
        good_keys, good_values = np.isfinite(k), np.isfinite(v)
        k, v = only_where(k, good_keys), only_where(v, good_values)
    scores = q @ k.mT if bias is None else q @ k.mT + bias
    if careful:
        scores = np.where(good_keys.all(-1)[..., None, :], scores, np.nan)
    weights = softmax(scores if visible is None else np.where(visible, scores, -np.inf))
    if attn_mask is not None:
        weights = only_where(weights, np.any(visible, -1, keepdims=True))
    weights = dropout(weights, dropout_p)
    if not careful:
        return weights @ v, weights
    seen = (visible * np.ones(shape[-1], np.float32)) @ ~good_values
    return np.where(seen > 0, np.nan, weights @ v), weights


@np.errstate(all="ignore")
def _surely_finite(*arrays: Any) -> bool:
    """Under `jit` this is a bet, and a call that loses it compiles again."""
    if any(getattr(x, "_traced", False) for x in arrays):  # one example cannot tell for a batch
        return False
    return not any_nan([0 * numbers_of(x).sum() for x in arrays])
