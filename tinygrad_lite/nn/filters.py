"""Convolutional layers. `convolution.py` has the ops that they run on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike

from ..arrays.data import Array, Shape
from ..core.value import Value
from ..graph.groups import one_card
from ..ops.dispatch import array, only
from .arguments import Size, converted, images, per_axis
from .convolution import Sliding, convolve
from .module import Module
from .random import weight_and_bias

PADDING_MODES: dict[str, Literal["constant", "reflect", "edge", "wrap"]] = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


@one_card
def conv2d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Array:
    """Slide the filters `weight`, of shape (out, in / groups, height, width), over the images."""
    x = images(converted(input, weight.dtype), "Conv2d")
    stride, dilation = per_axis(stride, "stride"), per_axis(dilation, "dilation")
    filters, channels, *kernel = weight.shape
    if x.shape[-3] != channels * groups:
        raise ValueError(
            f"Conv2d expects {channels * groups} channels, as (batch, channels, height, width): "
            f"got {x.shape[-3]} in shape {x.shape}"
        )
    only(padding_mode=(padding_mode, PADDING_MODES))
    widths = _conv_padding(padding, kernel, stride, dilation)
    if padding_mode != "zeros":
        x = np.pad(x, [(0, 0)] * (x.ndim - 2) + widths, PADDING_MODES[padding_mode])
        widths = [(0, 0)] * 2
    sliding = Sliding(x.shape[-2:], (*kernel,), stride, dilation, (*widths,))
    sliding.check()
    if groups == 1 and x.ndim == 4:
        y = convolve(x, weight, sliding=sliding)
    else:  # each group is a convolution of its own, along a leading axis
        grouped = x.reshape(math.prod(x.shape[:-3]), groups, channels, *x.shape[-2:]).swapaxes(0, 1)
        y = convolve(grouped, weight.reshape(groups, -1, channels, *kernel), sliding=sliding)
        y = y.swapaxes(0, 1).reshape(*x.shape[:-3], filters, *sliding.output)
    return y if bias is None else y + bias.reshape(filters, 1, 1)


@one_card
def conv1d(
    input: Array,
    weight: Array,
    bias: Array = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Array:
    """Slide the filters `weight`, of shape (out, in / groups, length), along the sequences."""
    x, channels = array(input), weight.shape[1] * groups
    if x.ndim not in (2, 3) or x.shape[-2] != channels:
        raise ValueError(f"Conv1d expects (batch, {channels}, length): got shape {x.shape}")
    # A sequence is an image one pixel wide.
    stride, dilation = (*per_axis(stride, "stride", 1), 1), (*per_axis(dilation, "dilation", 1), 1)
    if not isinstance(padding, str):
        padding = (*per_axis(padding, "padding", 1, least=0), 0)
    x, weight = x.reshape(*x.shape, 1), weight.reshape(*weight.shape, 1)
    y = conv2d(x, weight, bias, stride, padding, dilation, groups, padding_mode=padding_mode)
    return y.reshape(y.shape[:-1])


def _conv_padding(
    padding: Size | str, kernel: Sequence[int], stride: Shape, dilation: Shape
) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis(padding, "padding", least=0)]
    only(padding=(padding, ["valid", "same"]))
    if padding == "same" and stride != (1, 1):
        raise ValueError(f"padding='same' needs a stride of 1: got {stride}")
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(kernel, dilation, strict=True)]
    return [(n // 2, n - n // 2) for n in totals]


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
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide {in_channels} and {out_channels}")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = per_axis(kernel_size, "kernel_size", self.axes)
        self.stride = per_axis(stride, "stride", self.axes)
        if not isinstance(padding, str):
            padding = per_axis(padding, "padding", self.axes, least=0)
        self.padding = padding
        self.dilation, self.groups = per_axis(dilation, "dilation", self.axes), groups
        self.padding_mode = padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight, self.bias = weight_and_bias(shape, bias, dtype)

    def forward(self, x: Array) -> Value:
        settings = self.stride, self.padding, self.dilation, self.groups
        conv = conv1d if self.axes == 1 else conv2d
        return conv(x, self.weight, self.bias, *settings, padding_mode=self.padding_mode)


class Conv1d(_Conv):
    """Learned filters that slide along sequences of shape (batch, channels, length)."""

    axes = 1


class Conv2d(_Conv):
    """Learned filters that slide over images of shape (batch, channels, height, width)."""

    axes = 2
