"""Layers that rescale their input by its own statistics, which keeps deep networks trainable."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ..core.value import Value, data_of
from ..ops.shape import as_shape
from . import functional as F
from .module import Module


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


class RMSNorm(Module):
    """Divide each example's last axes by their root mean square; then a learned scale."""

    def __init__(
        self,
        normalized_shape: int | tuple[int, ...],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__()
        shape = self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.weight = Value(np.ones(shape), dtype=dtype) if elementwise_affine else None

    def forward(self, x: Any) -> Any:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class _BatchNorm(Module):
    """Give each channel mean 0 and variance 1 over the batch, then a learned scale and shift.

    Training also keeps running statistics, which take the batch's place after `eval()`. With
    `momentum=None` they are plain averages over all the batches.
    """

    layouts: ClassVar[dict[int, str]]  # for each number of axes, those after the channels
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
        if x.ndim not in self.layouts or x.shape[1] != self.num_features:
            shapes = (f"(batch, {self.num_features}{rest})" for rest in self.layouts.values())
            raise ValueError(f"{type(self).__name__} expects {' or '.join(shapes)}: got {x.shape}")
        per_channel = self.num_features, *[1] * (x.ndim - 2)
        if self.training or self.running_mean is None:
            count = x.size // self.num_features
            if count < 2:
                raise ValueError(
                    f"batch statistics need two numbers per channel: got shape {x.shape}; use a "
                    "larger batch, or call .eval()"
                )
            axis = -x.ndim, *range(2 - x.ndim, 0)
            centred = F.centre(x, axis=axis)
            variance = F.mean_square(centred, axis=axis, keepdims=True)
            if self.track_running_stats and self.running_mean is not None:
                mean = F.first(x, axis) - F.first(centred, axis)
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
