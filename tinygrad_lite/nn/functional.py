"""What the layers compute, as functions of arrays. Their derivatives follow from the ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import hints
from ..core.value import Value
from ..ops.dispatch import array
from ..ops.indexing import gather, in_range
from ..ops.special import softmax
from .random import coin_flips

if not TYPE_CHECKING:  # PyTorch users import this module as F

    def __getattr__(name: str) -> Any:
        elsewhere = "cross_entropy mse_loss binary_cross_entropy_with_logits conv2d max_pool2d"
        raise hints.missing(__name__, name, {**hints.NN, elsewhere: "use tl.nn.{}"})


def cast(x: Any, dtype: Any) -> Any:
    """`x` as an array or Value of this dtype, so that float64 data suits a float32 model."""
    x = array(x)
    return x if x.dtype == dtype else x.astype(dtype)


def floats(x: Any) -> Any:
    """`x` as a floating-point array or Value."""
    x = array(x)
    return x if x.dtype.kind == "f" else x.astype(float)


def integers(x: Any, what: str) -> Any:
    """`x`, which must hold integers."""
    x = array(x)
    if x.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {x.dtype}; convert them with .astype(int)")
    return cast(x, np.intp)


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """input @ weight.T + bias."""
    x = cast(input, weight.dtype)
    if x.shape[-1:] != weight.shape[-1:]:
        raise ValueError(
            f"Linear expects {weight.shape[-1]} features in the last axis: got shape {x.shape}"
        )
    y = x @ weight.T
    return y if bias is None else y + bias


def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """The rows of `weight` that `input` lists. Row `padding_idx` gets no gradient."""
    size = len(weight)
    complaint = f"index {{}} is out of range for an Embedding of {size} rows (0 to {size - 1})"
    index = in_range(integers(input, "an Embedding's indices"), size=size, complaint=complaint)
    rows = gather(weight, index)
    if padding_idx is None or not isinstance(rows, Value):
        return rows
    return np.where((index == padding_idx % size)[..., None], rows.detach(), rows)


def moments(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """The mean along `axes`, `x` less that mean, and the variance."""
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    return mean, centred, np.square(centred).mean(axes, keepdims=True)


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Give the last axes mean 0 and variance 1; then scale by `weight` and shift by `bias`."""
    x, shape = floats(input) if weight is None else cast(input, weight.dtype), (*normalized_shape,)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"LayerNorm expects a shape that ends in {shape}: got {x.shape}")
    _, centred, variance = moments(x, tuple(range(-len(shape), 0)))
    y = centred * (1 / np.sqrt(variance + float(eps)))
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def probability(p: float) -> float:
    """`p`, which must be from 0 to 1."""
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability must be from 0 to 1: got {p}")
    return float(p)


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    """Zero each entry with probability `p`, and scale the rest so that the mean stays."""
    keep, x = 1 - probability(p), floats(input)
    if not training or keep == 1:
        return x
    return x * (coin_flips(keep, x.shape).astype(x.dtype) * (1 / keep if keep else 0.0))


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
    q, k, v = floats(query), floats(key), floats(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "attention expects shapes (..., L, E), (..., S, E) and (..., S, V): got "
            f"{q.shape}, {k.shape} and {v.shape}"
        )
    scores = (q * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)) @ k.mT
    zero, never = scores.dtype.type(0), scores.dtype.type(-np.inf)
    bias = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), zero, never) if is_causal else None
    if attn_mask is not None:
        mask = array(attn_mask)
        if mask.dtype.kind not in "bf":
            raise TypeError(f"attn_mask must be boolean or float, not {mask.dtype}")
        sizes = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
        if mask.ndim > scores.ndim or any(m not in (1, n) for m, n in sizes):
            raise ValueError(f"attn_mask of shape {mask.shape} does not fit scores {scores.shape}")
        mask = np.where(mask, zero, never) if mask.dtype == bool else cast(mask, scores.dtype)
        bias = np.atleast_1d(mask) if bias is None else bias + mask
    weights = softmax(scores if bias is None else scores + bias)
    if attn_mask is not None:
        weights = weights * np.any(bias != never, axis=-1, keepdims=True)
    return dropout(weights, dropout_p) @ v
