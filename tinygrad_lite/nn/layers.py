"""The layers, with PyTorch's arguments, weight layouts and initial distributions."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.value import Value, data_of
from ..ops.dispatch import array
from ..ops.shape import as_shape
from ..ops.special import gelu, relu, sigmoid
from . import functional as F
from .images import Size, conv2d, max_pool2d, pair
from .module import Module
from .random import generator


def _weight_and_bias(shape: tuple[int, ...], bias: bool, dtype: Any) -> tuple[Value, Any]:
    """Uniform within 1 / sqrt(inputs per output), which keeps the outputs' scale in check."""
    if min(map(operator.index, shape)) < 1:
        raise ValueError(f"a layer's sizes must be positive: got a weight of shape {shape}")
    rng, bound = generator(), math.prod(shape[1:]) ** -0.5
    weight = Value(rng.uniform(-bound, bound, shape), dtype=dtype)
    return weight, Value(rng.uniform(-bound, bound, shape[0]), dtype=dtype) if bias else None


def _setting(layer: Module, x: Any) -> Any:
    """A layer whose arguments are all optional is easily mistaken for a function."""
    if isinstance(x, Value) or np.ndim(x):
        kind = type(layer).__name__
        raise TypeError(
            f"{kind}() takes settings, not data; make the module, then call it: {kind}()(x)"
        )
    return x


class Linear(Module):
    """x @ weight.T + bias, along the last axis. `weight` has shape (out_features, in_features)."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = np.float32
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight, self.bias = _weight_and_bias((out_features, in_features), bias, dtype)

    def forward(self, x: Any) -> Any:
        return F.linear(x, self.weight, self.bias)


class Conv2d(Module):
    """Learned filters that slide over images of shape (batch, channels, height, width)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide {in_channels} and {out_channels}")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = pair(kernel_size, "kernel_size"), pair(stride, "stride")
        self.padding = padding if isinstance(padding, str) else pair(padding, "padding", 0)
        self.dilation, self.groups = pair(dilation, "dilation"), groups
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = _weight_and_bias(shape, bias, dtype)

    def forward(self, x: Any) -> Any:
        settings = self.stride, self.padding, self.dilation, self.groups
        return conv2d(x, self.weight, self.bias, *settings, padding_mode=self.padding_mode)


class MaxPool2d(Module):
    """The largest entry of each window of an image. By default the windows do not overlap."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def forward(self, x: Any) -> Any:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return max_pool2d(x, *settings)


class Flatten(Module):
    """Merge the axes from `start_dim` to `end_dim`: by default, all but the batch axis."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = _setting(self, start_dim), _setting(self, end_dim)

    def forward(self, x: Any) -> Any:
        x = array(x)
        start, end = (normalize_axis_index(k, x.ndim) for k in (self.start_dim, self.end_dim))
        if start > end:
            raise ValueError(f"start_dim {start} comes after end_dim {end} in shape {x.shape}")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


class Embedding(Module):
    """A learned vector for each integer. That of `padding_idx` is zero and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        rows = generator().standard_normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            rows[padding_idx] = 0
        self.weight = Value(rows, dtype=dtype)

    def forward(self, x: Any) -> Any:
        return F.embedding(x, self.weight, self.padding_idx)


class LayerNorm(Module):
    """Give each example's last axes mean 0 and variance 1, then a learned scale and shift."""

    def __init__(
        self,
        normalized_shape: int | tuple[int, ...],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        shape = self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.weight = Value(np.ones(shape), dtype=dtype) if elementwise_affine else None
        self.bias = Value(np.zeros(shape), dtype=dtype) if elementwise_affine and bias else None

    def forward(self, x: Any) -> Any:
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class BatchNorm2d(Module):
    """Give each channel mean 0 and variance 1 over the batch, then a learned scale and shift.

    Training also keeps running statistics, which take the batch's place after `eval()`. With
    `momentum=None` they are plain averages over all the batches.
    """

    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats = track_running_stats
        zeros, ones = np.zeros(num_features, dtype), np.ones(num_features, dtype)
        self.weight: Any = Value(ones) if affine else None
        self.bias: Any = Value(zeros) if affine else None
        statistics = {"running_mean": zeros, "running_var": ones, "num_batches_tracked": 0.0}
        for name, start in statistics.items():
            self.register_buffer(name, start if track_running_stats else None)

    def forward(self, x: Any) -> Any:
        like = self.running_mean if self.weight is None else self.weight
        x = F.floats(x) if like is None else F.cast(x, like.dtype)
        if x.ndim != 4 or x.shape[1] != self.num_features:
            raise ValueError(
                f"BatchNorm2d expects (batch, {self.num_features}, height, width): got {x.shape}"
            )
        per_channel = self.num_features, 1, 1
        if self.training or self.running_mean is None:
            count = x.size // self.num_features
            if count < 2:
                raise ValueError(
                    f"batch statistics need two numbers per channel: got shape {x.shape}; use a "
                    "larger batch, or call .eval()"
                )
            mean, centred, variance = F.moments(x, (0, 2, 3))
            if self.track_running_stats and self.running_mean is not None:
                self._track(mean, variance * (count / (count - 1)))
        else:
            centred = x - data_of(self.running_mean).reshape(per_channel)
            variance = data_of(self.running_var).reshape(per_channel)
        scale = 1 / np.sqrt(variance + float(self.eps))
        if self.weight is None:
            return centred * scale
        return centred * (scale * self.weight.reshape(per_channel)) + self.bias.reshape(per_channel)

    def _track(self, mean: Any, variance: Any) -> None:
        if getattr(mean, "_traced", False):
            raise RuntimeError(
                "BatchNorm2d cannot update its running statistics under vmap; call .eval(), or "
                "make it with track_running_stats=False"
            )
        seen = self.num_batches_tracked.data + 1
        share = 1 / seen if self.momentum is None else self.momentum
        for running, batch in (self.running_mean, mean), (self.running_var, variance):
            batch = data_of(batch) if isinstance(batch, Value) else batch
            running.data = (1 - share) * data_of(running) + share * batch.ravel()
        self.num_batches_tracked.data = seen


class Dropout(Module):
    """In training, zero each entry with probability `p` and scale up the rest."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = F.probability(_setting(self, p))

    def forward(self, x: Any) -> Any:
        return F.dropout(x, self.p, self.training)


class Tanh(Module):
    """tanh(x)."""

    def forward(self, x: Any) -> Any:
        return np.tanh(array(x))


class Sigmoid(Module):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Any) -> Any:
        return sigmoid(x)


class ReLU(Module):
    """max(x, 0)."""

    def forward(self, x: Any) -> Any:
        return relu(x)


class GELU(Module):
    """x times the standard normal distribution function, or with "tanh" the usual estimate."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = _setting(self, approximate)

    def forward(self, x: Any) -> Any:
        return gelu(x, self.approximate)
