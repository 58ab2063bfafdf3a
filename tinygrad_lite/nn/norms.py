"""Layers that rescale their input by its own statistics, which keeps deep networks trainable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ..arrays.data import Array, Shape
from ..arrays.operand import is_batched
from ..core.value import Value, data_of
from ..graph.groups import one_card
from ..ops.define import primitive
from ..ops.dispatch import real_floats
from ..ops.reductions import count, kept, total
from ..ops.shape import as_shape
from ..ops.special import mixing
from .arguments import Size, converted
from .module import Module


def _first(x: Array, axis: Shape) -> Array:
    """The first entry along each of these axes, which count from the end."""
    return x[(..., *(slice(1 if k in axis else None) for k in range(min(axis), 0)))]


def _centre(x: Array, axis: Shape) -> Array:
    # Measured from one of its own entries, `x` is small, and so is the rounding in its mean.
    y = x - _first(x, axis)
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
    lambda g, y, x, axis, keepdims: x * (kept(g, x, axis) * (2 / count(x, axis))),
    name="mean_square",
    reads=("x",),
    pattern=total,
    composite=True,
)


def _last_axes(
    input: Array, shape: Sequence[int], weight: Array, layer: str
) -> tuple[Array, Shape]:
    """The input of a norm, and the axes that `shape` stands for."""
    x = real_floats(input) if weight is None else converted(input, weight.dtype)
    shape = tuple(shape)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"{layer} expects a shape that ends in {shape}: got {x.shape}")
    return x, tuple(range(-len(shape), 0))


@one_card
def layer_norm(
    input: Array,
    normalized_shape: Sequence[int],
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
) -> Array:
    """Give the last axes mean 0 and variance 1; then scale by `weight` and shift by `bias`."""
    x, axes = _last_axes(input, normalized_shape, weight, "LayerNorm")
    x = centre(x, axis=axes)
    y = x * (1 / np.sqrt(mean_square(x, axis=axes, keepdims=True) + float(eps)))
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@one_card
def rms_norm(
    input: Array, normalized_shape: Sequence[int], weight: Array = None, eps: float | None = None
) -> Array:
    """Divide the last axes by their root mean square; then scale by `weight`."""
    x, axes = _last_axes(input, normalized_shape, weight, "RMSNorm")
    eps = float(np.finfo(x.dtype).eps if eps is None else eps)
    y = x * (1 / np.sqrt(mean_square(x, axis=axes, keepdims=True) + eps))
    return y if weight is None else y * weight


class LayerNorm(Module):
    """Give each example's last axes mean 0 and variance 1, then a learned scale and shift."""

    def __init__(
        self,
        normalized_shape: Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        shape = self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.weight = Value(np.ones(shape), dtype=dtype) if elementwise_affine else None
        self.bias = Value(np.zeros(shape), dtype=dtype) if elementwise_affine and bias else None

    def forward(self, x: Array) -> Array:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Divide each example's last axes by their root mean square; then a learned scale."""

    def __init__(
        self,
        normalized_shape: Size,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        shape = self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.weight = Value(np.ones(shape), dtype=dtype) if elementwise_affine else None

    def forward(self, x: Array) -> Array:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class _BatchNorm(Module):
    """Give each channel mean 0 and variance 1 over the batch, then a learned scale and shift.

    Training also keeps running statistics, which take the batch's place after `eval()`. With
    `momentum=None` they are plain averages over all the batches.
    """

    layouts: ClassVar[dict[int, str]]  # for each number of axes, those after the channels
    running_mean: Array
    running_var: Array
    num_batches_tracked: Array

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats = track_running_stats
        zeros, ones = np.zeros(num_features, dtype), np.ones(num_features, dtype)
        self.weight: Array = Value(ones) if affine else None
        self.bias: Array = Value(zeros) if affine else None
        statistics = {"running_mean": zeros, "running_var": ones, "num_batches_tracked": 0.0}
        for name, start in statistics.items():
            self.register_buffer(name, start if track_running_stats else None)

    def forward(self, x: Array) -> Array:
        like = self.running_mean if self.weight is None else self.weight
        x = real_floats(x) if like is None else converted(x, like.dtype)
        if x.ndim not in self.layouts or x.shape[1] != self.num_features:
            shapes = (f"(batch, {self.num_features}{rest})" for rest in self.layouts.values())
            raise ValueError(f"{type(self).__name__} expects {' or '.join(shapes)}: got {x.shape}")
        per_channel = self.num_features, *[1] * (x.ndim - 2)
        if self.training or self.running_mean is None:
            n = x.size // self.num_features
            if n < 2:
                raise ValueError(
                    f"batch statistics need two numbers per channel: got shape {x.shape}; use a "
                    "larger batch, or call .eval()"
                )
            axis = -x.ndim, *range(2 - x.ndim, 0)  # all but the channels
            centred = centre(x, axis=axis)
            variance = mean_square(centred, axis=axis, keepdims=True)
            if self.track_running_stats and self.running_mean is not None:
                mean = _first(x, axis) - _first(centred, axis)
                self._track(mean, variance * (n / (n - 1)))
        else:
            centred = x - data_of(self.running_mean).reshape(per_channel)
            variance = data_of(self.running_var).reshape(per_channel)
        scale = 1 / np.sqrt(variance + float(self.eps))
        if self.weight is None:
            return centred * scale
        return centred * (scale * self.weight.reshape(per_channel)) + self.bias.reshape(per_channel)

    def _track(self, mean: Array, variance: Array) -> None:
        if is_batched(mean):
            raise RuntimeError(
                f"{type(self).__name__} cannot update its running statistics under vmap; call "
                ".eval(), or make it with track_running_stats=False"
            )
        seen = self.num_batches_tracked.data + 1
        share = 1 / seen if self.momentum is None else self.momentum
        for running, batch in (self.running_mean, mean), (self.running_var, variance):
            running.data = (1 - share) * data_of(running) + share * data_of(batch).ravel()
        self.num_batches_tracked.data = seen


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of features, or of the channels of sequences."""

    layouts = {2: "", 3: ", length"}


class BatchNorm2d(_BatchNorm):
    """Batch normalisation of the channels of images."""

    layouts = {4: ", height, width"}
