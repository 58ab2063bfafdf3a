"""Attention, in which each position of a sequence takes a weighted mean of the others."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from ..arrays.data import Array, Shape
from ..arrays.operand import is_batched
from ..core.value import Value, numbers_of
from ..graph.careful import any_nan
from ..graph.groups import one_card
from ..ops.dispatch import array, real_floats
from ..ops.special import softmax
from .arguments import as_given, converted, probability, time_first
from .layers import Linear, dropout, linear
from .module import Module
from .random import generator, uniform


@one_card
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Array:
    """softmax(query @ key.mT * scale) @ value, for shapes (..., L, E), (..., S, E), (..., S, V).

    A boolean `attn_mask` is true where a query may look; a float one is added to the scores.
    `is_causal` hides later positions. A query that may look nowhere gives zeros.
    """
    return _attend(query, key, value, attn_mask, dropout_p, is_causal, scale)[0]


def _attend(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array,
    dropout_p: float,
    is_causal: bool,
    scale: float | None = None,
) -> tuple[Array, Array]:
    """`scaled_dot_product_attention`, and the weight that each query gave to each key."""
    q, k, v = real_floats(query), real_floats(key), real_floats(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "attention expects shapes (..., L, E), (..., S, E) and (..., S, V): got "
            f"{q.shape}, {k.shape} and {v.shape}"
        )
    q = q * (1 / math.sqrt(q.shape[-1]) if scale is None else converted(scale, q.dtype))
    shape = (*np.broadcast_shapes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
    visible = np.tri(*shape[-2:], dtype=np.bool_) if is_causal else None
    bias = None
    if attn_mask is not None:
        mask = np.atleast_2d(_mask("attn_mask", attn_mask))
        sizes = zip(mask.shape[::-1], shape[::-1], strict=False)
        if mask.ndim > len(shape) or any(m not in (1, n) for m, n in sizes):
            raise ValueError(f"attn_mask of shape {mask.shape} does not fit scores {shape}")
        if mask.dtype != bool:
            bias = converted(mask, np.result_type(q.dtype, k.dtype))
            mask = bias != -np.inf
        visible = mask if visible is None else visible & mask

    # 0 * NaN is NaN, so a product would carry a hidden NaN or inf to every query. They are taken
    # out first, and come back as NaN for the queries that see them.
    careful = visible is not None and not _surely_finite(k, v)
    if careful:
        good_keys, good_values = np.isfinite(k), np.isfinite(v)
        k, v = np.where(good_keys, k, 0), np.where(good_values, v, 0)
    scores = q @ k.mT if bias is None else q @ k.mT + bias
    if careful:
        scores = np.where(good_keys.all(-1)[..., None, :], scores, np.nan)
    weights = softmax(scores if visible is None else np.where(visible, scores, -np.inf))
    if attn_mask is not None:
        weights = np.where(np.any(visible, -1, keepdims=True), weights, 0)
    weights = dropout(weights, dropout_p)
    if not careful:
        return weights @ v, weights
    seen = (visible * np.ones(shape[-1], np.float32)) @ ~good_values
    return np.where(seen > 0, np.nan, weights @ v), weights


def _mask(name: str, mask: Array) -> Array:
    mask = array(mask)
    if mask.dtype.kind not in "bf":
        raise TypeError(f"{name} must be boolean or float, not {mask.dtype}")
    return mask


@np.errstate(all="ignore")
def _surely_finite(*arrays: Array) -> bool:
    """Under `jit` this is assumed, and a call in which it fails compiles again."""
    if any(is_batched(x) for x in arrays):  # one example cannot tell for a batch
        return False
    return not any_nan([0 * numbers_of(x).sum() for x in arrays])


class MultiheadAttention(Module):
    """Attention in `num_heads` learned projections at once. Returns the result and the weights.

    As in PyTorch, a batch has shape (length, batch, features) unless `batch_first` is set.
    Here, unlike in `scaled_dot_product_attention`, a boolean mask is true where a key is hidden.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        if not 0 < num_heads <= embed_dim or embed_dim % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}")
        self.embed_dim, self.num_heads, self.dropout = embed_dim, num_heads, probability(dropout)
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first

        def xavier(*shape: int) -> Value:
            return uniform(shape, math.sqrt(6 / sum(shape)), dtype)

        def normal() -> Value:
            return Value(generator().normal(0, embed_dim**-0.5, (1, 1, embed_dim)), dtype=dtype)

        widths = {"q": embed_dim, "k": kdim or embed_dim, "v": vdim or embed_dim}
        packed = set(widths.values()) == {embed_dim}
        self.in_proj_weight: Array = xavier(3 * embed_dim, embed_dim) if packed else None
        for name, width in widths.items():
            setattr(self, f"{name}_proj_weight", None if packed else xavier(embed_dim, width))
        self.in_proj_bias: Array = Value(np.zeros(3 * embed_dim), dtype=dtype) if bias else None
        self.bias_k = normal() if add_bias_kv else None
        self.bias_v = normal() if add_bias_kv else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if bias:
            self.out_proj.bias.data = np.zeros(embed_dim)

    def forward(
        self,
        query: Array,
        key: Array,
        value: Array,
        key_padding_mask: Array = None,
        need_weights: bool = True,
        attn_mask: Array = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Value, Array]:
        query = array(query)
        q, k, v = self._heads(0, query), self._heads(1, key), self._heads(2, value)
        (batch, heads, length, _), keys = q.shape, k.shape[2]
        if len(k) != batch or v.shape != k.shape:
            shapes = ", ".join(str(np.shape(x)) for x in (query, key, value))
            raise ValueError(f"query, key and value differ in batch size or length: {shapes}")
        if is_causal and attn_mask is None:
            attn_mask = ~np.tri(length, keys, dtype=np.bool_)
        masks = []
        if attn_mask is not None:
            mask = _added("attn_mask", attn_mask, (length, keys), (batch * heads, length, keys))
            masks.append(mask if mask.ndim == 2 else mask.reshape(batch, heads, length, keys))
        if key_padding_mask is not None:
            mask = _added("key_padding_mask", key_padding_mask, (batch, keys)[3 - query.ndim :])
            masks.append(mask.reshape(batch, 1, 1, keys))

        extra: list[tuple[Array, ...]] = []
        if self.bias_k is not None:
            extra.append((self.bias_k, self.bias_v))
        if self.add_zero_attn:
            extra.append((np.zeros(self.embed_dim, k.dtype),) * 2)
        for extra_key, extra_value in extra:  # which every query sees
            k, v = _with_one_more(k, extra_key), _with_one_more(v, extra_value)
            masks = [np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, 1)]) for mask in masks]

        mask = sum(masks) if masks else None
        mixed, weights = _attend(q, k, v, mask, self.dropout * self.training, False)
        y = self.out_proj(mixed.transpose(2, 0, 1, 3).reshape(length, batch, self.embed_dim))
        y = as_given(y, query, self.batch_first)
        if not need_weights:
            return y, None
        weights = weights.mean(1) if average_attn_weights else weights
        return y, weights[0] if query.ndim == 2 else weights

    def _heads(self, i: int, x: Array) -> Array:
        """Project queries (0), keys (1) or values (2) to (batch, heads, length, features)."""
        rows = slice(i * self.embed_dim, (i + 1) * self.embed_dim)
        own = getattr(self, f"{'qkv'[i]}_proj_weight")
        bias = None if self.in_proj_bias is None else self.in_proj_bias[rows]
        y = linear(x, self.in_proj_weight[rows] if own is None else own, bias)
        y = time_first(y, self.batch_first, self)
        y = y.reshape(*y.shape[:2], self.num_heads, self.embed_dim // self.num_heads)
        return y.transpose(1, 2, 0, 3)


def _with_one_more(x: Array, row: Array) -> Array:
    """Keys or values, with `row` split among the heads and put at the end of each sequence."""
    batch, heads, _, features = x.shape
    return np.concatenate([x, np.tile(row.reshape(heads, 1, features), (batch, 1, 1, 1))], 2)


def _added(name: str, mask: Array, *shapes: Shape) -> Array:
    """What a mask adds to the scores."""
    mask = _mask(name, mask)
    if mask.shape not in shapes:
        raise ValueError(f"{name} has shape {mask.shape}; expected {' or '.join(map(str, shapes))}")
    return np.where(mask, -np.inf, 0) if mask.dtype == bool else mask
