"""The layers, with PyTorch's arguments, weight layouts and initial distributions."""

from __future__ import annotations

import math
import operator
from typing import Any, ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.value import Value
from ..ops.dispatch import array
from ..ops.special import gelu, relu, sigmoid
from . import functional as F
from .images import Size, adaptive_avg_pool2d, avg_pool2d, conv1d, conv2d, max_pool2d, per_axis
from .module import Module
from .random import generator


def _sizes(shape: tuple[int, ...]) -> tuple[int, ...]:
    if min(map(operator.index, shape)) < 1:
        raise ValueError(f"a layer's sizes must be positive: got a weight of shape {shape}")
    return shape


def uniform(shape: tuple[int, ...], bound: float, dtype: Any) -> Value:
    """A new parameter, with entries from -bound to bound."""
    return Value(generator().uniform(-bound, bound, _sizes(shape)), dtype=dtype)


def _weight_and_bias(shape: tuple[int, ...], bias: bool, dtype: Any) -> tuple[Value, Any]:
    """Uniform within 1 / sqrt(inputs per output), which keeps the outputs' scale in check."""
    rng, bound = generator(), math.prod(_sizes(shape)[1:]) ** -0.5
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


class _Conv(Module):
    axes: ClassVar[int]  # along which the filters slide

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
        self.kernel_size = per_axis(kernel_size, "kernel_size", self.axes)
        self.stride = per_axis(stride, "stride", self.axes)
        named = isinstance(padding, str)
        self.padding: Any = padding if named else per_axis(padding, "padding", self.axes, least=0)
        self.dilation, self.groups = per_axis(dilation, "dilation", self.axes), groups
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = _weight_and_bias(shape, bias, dtype)

    def forward(self, x: Any) -> Any:
        settings = self.stride, self.padding, self.dilation, self.groups
        conv = conv1d if self.axes == 1 else conv2d
        return conv(x, self.weight, self.bias, *settings, padding_mode=self.padding_mode)


class Conv1d(_Conv):
    """Learned filters that slide along sequences of shape (batch, channels, length)."""

    axes = 1


class Conv2d(_Conv):
    """Learned filters that slide over images of shape (batch, channels, height, width)."""

    axes = 2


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


class AvgPool2d(Module):
    """The mean of each window of an image. By default the windows do not overlap."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, x: Any) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return avg_pool2d(x, *window, self.count_include_pad, self.divisor_override)


class AdaptiveAvgPool2d(Module):
    """Means over as many windows as give an image of `output_size`. None keeps an axis's size."""

    def __init__(self, output_size: int | tuple[int | None, int | None]) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, x: Any) -> Any:
        return adaptive_avg_pool2d(x, self.output_size)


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


class Dropout(Module):
    """In training, zero each entry with probability `p` and scale up the rest."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = F.probability(_setting(self, p))

    def forward(self, x: Any) -> Any:
        return F.dropout(x, self.p, self.training)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, x: Any) -> Any:
        return x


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


class LeakyReLU(Module):
    """x where that is positive, and elsewhere `negative_slope` times x."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self.negative_slope = _setting(self, negative_slope)

    def forward(self, x: Any) -> Any:
        return F.leaky_relu(x, self.negative_slope)


class SiLU(Module):
    """x * sigmoid(x), also known as swish."""

    def forward(self, x: Any) -> Any:
        return F.silu(x)


class GELU(Module):
    """x times the standard normal distribution function, or with "tanh" the usual estimate."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = _setting(self, approximate)

    def forward(self, x: Any) -> Any:
        return gelu(x, self.approximate)
