"""Layers for sequences: attention, and recurrent networks on `scan`.

As in PyTorch, a batch has shape (length, batch, features) unless `batch_first` is set.
"""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

import numpy as np

from ..core.value import Value
from ..loops import scan
from ..ops.dispatch import array
from ..ops.special import sigmoid
from . import functional as F
from .layers import Linear, uniform
from .module import Module
from .random import generator


def _time_first(x: Any, batch_first: bool, layer: Module) -> Any:
    """`x` as (length, batch, features)."""
    if x.ndim not in (2, 3):
        axes = "(batch, length, features)" if batch_first else "(length, batch, features)"
        raise ValueError(f"{type(layer).__name__} expects {axes}: got shape {x.shape}")
    return x[:, None] if x.ndim == 2 else x.swapaxes(0, 1) if batch_first else x


def _as_given(y: Any, like: Any, batch_first: bool) -> Any:
    return y[:, 0] if like.ndim == 2 else y.swapaxes(0, 1) if batch_first else y


class MultiheadAttention(Module):
    """Attention in `num_heads` learned projections at once. Returns the result and the weights.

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
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}")
        self.embed_dim, self.num_heads, self.dropout = embed_dim, num_heads, F.probability(dropout)
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first

        def xavier(*shape: int) -> Value:
            return uniform(shape, math.sqrt(6 / sum(shape)), dtype)

        widths = {"q": embed_dim, "k": kdim or embed_dim, "v": vdim or embed_dim}
        packed = set(widths.values()) == {embed_dim}
        self.in_proj_weight: Any = xavier(3 * embed_dim, embed_dim) if packed else None
        for name, width in widths.items():
            setattr(self, f"{name}_proj_weight", None if packed else xavier(embed_dim, width))
        self.in_proj_bias: Any = Value(np.zeros(3 * embed_dim), dtype=dtype) if bias else None
        self.bias_k, self.bias_v = (
            Value(generator().normal(0, embed_dim**-0.5, (1, 1, embed_dim)), dtype=dtype)
            if add_bias_kv
            else None
            for _ in "kv"
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if bias:
            self.out_proj.bias.data = np.zeros(embed_dim)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        query = array(query)
        q, k, v = map(self._heads, range(3), (query, array(key), array(value)))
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

        extra: list[Any] = [] if self.bias_k is None else [(self.bias_k, self.bias_v)]
        for pair in extra + [[np.zeros(self.embed_dim, k.dtype)] * 2] * self.add_zero_attn:
            k, v = (  # one more key and value, which every query sees
                np.concatenate([x, np.tile(row.reshape(heads, 1, -1), (batch, 1, 1, 1))], 2)
                for x, row in zip((k, v), pair, strict=True)
            )
            masks = [np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, 1)]) for mask in masks]

        mask = sum(masks) if masks else None
        mixed, weights = F.attend(q, k, v, mask, self.dropout * self.training, False)
        y = self.out_proj(mixed.transpose(2, 0, 1, 3).reshape(length, batch, self.embed_dim))
        y = _as_given(y, query, self.batch_first)
        if not need_weights:
            return y, None
        weights = weights.mean(1) if average_attn_weights else weights
        return y, weights[0] if query.ndim == 2 else weights

    def _heads(self, i: int, x: Any) -> Any:
        """Project queries (0), keys (1) or values (2) to (batch, heads, length, features)."""
        rows = slice(i * self.embed_dim, (i + 1) * self.embed_dim)
        own = getattr(self, f"{'qkv'[i]}_proj_weight")
        bias = None if self.in_proj_bias is None else self.in_proj_bias[rows]
        y = F.linear(x, self.in_proj_weight[rows] if own is None else own, bias)
        y = _time_first(y, self.batch_first, self)
        y = y.reshape(*y.shape[:2], self.num_heads, self.embed_dim // self.num_heads)
        return y.transpose(1, 2, 0, 3)


def _added(name: str, mask: Any, *shapes: tuple[int, ...]) -> Any:
    """What a mask adds to the scores."""
    mask = array(mask)
    if mask.dtype.kind not in "bf":
        raise TypeError(f"{name} must be boolean or float, not {mask.dtype}")
    if mask.shape not in shapes:
        raise ValueError(f"{name} has shape {mask.shape}; expected {' or '.join(map(str, shapes))}")
    return np.where(mask, -np.inf, 0) if mask.dtype == bool else mask


class _Recurrent(Module):
    """Stacked layers, each of which carries a state along the sequence, in one or two directions.

    A subclass has `cell(w, state, x)`, which returns the next state and the output. Its `x` has
    already been through `weight_ih`, for all the steps at once.
    """

    gates: ClassVar[int]
    cell: Any

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        if min(hidden_size, num_layers) < 1:
            raise ValueError(
                f"got hidden_size={hidden_size}, num_layers={num_layers}; use 1 or more"
            )
        if proj_size and not (isinstance(self, LSTM) and 0 < proj_size < hidden_size):
            raise ValueError("only an LSTM takes a proj_size, which must be below hidden_size")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout = batch_first, F.probability(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        rows, width = self.gates * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            inputs = width * (1 + bidirectional) if layer else input_size
            shapes: dict[str, Any] = {"weight_ih": (rows, inputs), "weight_hh": (rows, width)}
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for suffix in self._suffixes(layer):
                for name, shape in shapes.items():
                    setattr(self, name + suffix, uniform(shape, hidden_size**-0.5, dtype))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _run(self, input: Any, starts: Any, widths: list[int]) -> tuple[Any, ...]:
        """The output and each part of the last state, given the first state's parts or None."""
        input = F.cast(input, vars(self)["weight_ih_l0"].dtype)
        x, count = _time_first(input, self.batch_first, self), 1 + self.bidirectional
        batch = x.shape[1:2] if input.ndim == 3 else ()
        shapes = [(count * self.num_layers, *batch, width) for width in widths]
        starts = [F.cast(s, x.dtype) for s in (map(np.zeros, shapes) if starts is None else starts)]
        if x.shape[2] != self.input_size or [s.shape for s in starts] != shapes:
            raise ValueError(
                f"{type(self).__name__} expects {self.input_size} features and a state of shapes "
                f"{shapes}: got {x.shape[2]} and {[s.shape for s in starts]}"
            )
        ends: list[Any] = []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training and layer > 0)
            outputs: list[Any] = []
            for suffix in self._suffixes(layer):
                w = {n.removesuffix(suffix): p for n, p in vars(self).items() if n.endswith(suffix)}
                start = tuple(s[len(ends)].reshape(x.shape[1], s.shape[-1]) for s in starts)
                steps = F.linear(x, w["weight_ih"], w.get("bias_ih"))
                end, y = scan(functools.partial(self.cell, w), start, steps, reverse=bool(outputs))
                ends.append(end)
                outputs.append(y)
            x = np.concatenate(outputs, -1)
        last = map(np.reshape, map(np.stack, zip(*ends, strict=True)), shapes)
        return _as_given(x, input, self.batch_first), *last


class LSTM(_Recurrent):
    """Long short-term memory. `lstm(x)` or `lstm(x, (h, c))` returns `output, (h, c)`."""

    gates = 4

    def forward(self, input: Any, hx: tuple[Any, Any] | None = None) -> tuple[Any, tuple[Any, Any]]:
        output, h, c = self._run(input, hx, [self.proj_size or self.hidden_size, self.hidden_size])
        return output, (h, c)

    @staticmethod
    def cell(w: dict[str, Any], state: tuple[Any, ...], x: Any) -> tuple[tuple[Any, ...], Any]:
        h, c = state
        write, keep, new, show = np.split(x + F.linear(h, w["weight_hh"], w.get("bias_hh")), 4, -1)
        c = sigmoid(keep) * c + sigmoid(write) * np.tanh(new)
        h = sigmoid(show) * np.tanh(c)
        h = F.linear(h, w["weight_hr"]) if "weight_hr" in w else h
        return (h, c), h


class GRU(_Recurrent):
    """Gated recurrent units. `gru(x)` or `gru(x, h)` returns `output, h`."""

    gates = 3

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, ...]:
        return self._run(input, None if hx is None else [hx], [self.hidden_size])

    @staticmethod
    def cell(w: dict[str, Any], state: tuple[Any, ...], x: Any) -> tuple[tuple[Any, ...], Any]:
        (h,) = state
        x_reset, x_keep, x_new = np.split(x, 3, -1)
        h_reset, h_keep, h_new = np.split(F.linear(h, w["weight_hh"], w.get("bias_hh")), 3, -1)
        new = np.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
        h = new + sigmoid(x_keep + h_keep) * (h - new)
        return (h,), h
