"""The simple layers, with PyTorch's arguments, weight layouts and initial distributions."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ..arrays.data import Array
from ..core.value import Value
from ..graph.groups import one_card
from ..ops.dispatch import array, real_floats
from ..ops.indexing import in_range
from ..ops.pieces import gather
from ..ops.special import gelu, relu, sigmoid
from .arguments import converted, integers, probability
from .module import Module
from .random import coin_flips, generator, weight_and_bias


@one_card
def linear(input: Array, weight: Array, bias: Array = None) -> Array:
    """input @ weight.T + bias."""
    x = converted(input, weight.dtype)
    if x.shape[-1:] != weight.shape[-1:]:
        raise ValueError(
            f"Linear expects {weight.shape[-1]} features in the last axis: got shape {x.shape}"
        )
    y = x @ weight.T
    return y if bias is None else y + bias


class Linear(Module):
    """x @ weight.T + bias, along the last axis. `weight` has shape (out_features, in_features)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight, self.bias = weight_and_bias((out_features, in_features), bias, dtype)

    def forward(self, x: Array) -> Value:
        return linear(x, self.weight, self.bias)


@one_card
def embedding(input: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The rows of `weight` that `input` lists. Row `padding_idx` gets no gradient."""
    size = len(weight)
    complaint = f"index {{}} is out of range for an Embedding of {size} rows (0 to {size - 1})"
    index = in_range(integers(input, "an Embedding's indices"), size=size, complaint=complaint)
    rows = gather(weight, index)
    if padding_idx is None or not isinstance(rows, Value):
        return rows
    return np.where((index == padding_idx % size)[..., None], rows.detach(), rows)


class Embedding(Module):
    """A learned vector for each integer. That of `padding_idx` is zero and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        rows = generator().standard_normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            rows[padding_idx] = 0
        self.weight = Value(rows, dtype=dtype)

    def forward(self, x: Array) -> Value:
        return embedding(x, self.weight, self.padding_idx)


@dataclass(eq=False, repr=False)
class _Plain(Module):
    """A layer with settings alone, as the fields of a dataclass."""

    def __post_init__(self) -> None:
        # With all its arguments optional, such a layer is easily mistaken for a function.
        settings = [getattr(self, field.name) for field in fields(self)]
        if any(isinstance(x, Value) or np.ndim(x) for x in settings):
            kind = type(self).__name__
            raise TypeError(
                f"{kind}() takes settings, not data; make the module, then call it: {kind}()(x)"
            )
        super().__init__()


@one_card
def dropout(input: Array, p: float = 0.5, training: bool = True) -> Array:
    """Zero each entry with probability `p`, and scale the rest so that the mean stays."""
    keep, x = 1 - probability(p), real_floats(input)
    if not training or keep == 1:
        return x
    return np.where(coin_flips(keep, x.shape), x * (1 / keep if keep else 1.0), 0)


@dataclass(eq=False, repr=False)
class Dropout(_Plain):
    """In training, zero each entry with probability `p` and scale up the rest."""

    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.p = probability(self.p)

    def forward(self, x: Array) -> Array:
        return dropout(x, self.p, self.training)


@dataclass(eq=False, repr=False)
class Flatten(_Plain):
    """Merge the axes from `start_dim` to `end_dim`: by default, all but the batch axis."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, x: Array) -> Array:
        x = array(x)
        start, end = (normalize_axis_index(k, x.ndim) for k in (self.start_dim, self.end_dim))
        if start > end:
            raise ValueError(f"start_dim {start} comes after end_dim {end} in shape {x.shape}")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, x: Array) -> Array:
        return x


class Tanh(Module):
    """tanh(x)."""

    def forward(self, x: Array) -> Array:
        return np.tanh(array(x))


class Sigmoid(Module):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Array) -> Array:
        return sigmoid(x)


class ReLU(Module):
    """max(x, 0)."""

    def forward(self, x: Array) -> Array:
        return relu(x)


@one_card
def leaky_relu(input: Array, negative_slope: float = 0.01) -> Array:
    """x where that is positive, and elsewhere `negative_slope` times x."""
    x = real_floats(input)
    return np.where(x > 0, x, x * float(negative_slope))


@dataclass(eq=False, repr=False)
class LeakyReLU(_Plain):
    """x where that is positive, and elsewhere `negative_slope` times x."""

    negative_slope: float = 0.01

    def forward(self, x: Array) -> Array:
        return leaky_relu(x, self.negative_slope)


@one_card
def silu(input: Array) -> Array:
    """x * sigmoid(x)."""
    x = real_floats(input)
    return x * sigmoid(x)


class SiLU(Module):
    """x * sigmoid(x), also known as swish."""

    def forward(self, x: Array) -> Array:
        return silu(x)


@dataclass(eq=False, repr=False)
class GELU(_Plain):
    """x times the standard normal distribution function, or with "tanh" the usual estimate."""

    approximate: str = "none"

    def forward(self, x: Array) -> Array:
        return gelu(x, self.approximate)
