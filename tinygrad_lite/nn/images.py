"""Convolution and pooling, for images of shape (batch, channels, height, width)."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

from ..arrays.idioms import masked
from ..graph.groups import one_card
from ..ops.define import elementwise
from ..ops.dispatch import array, only
from ..ops.padding import in_zeros
from ..ops.shape import along
from .convolution import Sliding, convolve
from .functional import cast, floats

Size = int | tuple[int, ...]
PADDING_MODES: dict[str, Literal["constant", "reflect", "edge", "wrap"]] = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}

# Unlike `np.maximum`, which shares the gradient on a tie, PyTorch's pooling picks the first.
first_max = elementwise(
    lambda a, b: np.maximum(a, b),
    lambda g, y, a, b: masked(g, a == y),
    lambda g, y, a, b: masked(g, a != y),
    name="first_max",
    reads=("y a", "y a"),
    selects=True,
    composite=True,
)


def per_axis(size: Any, name: str, axes: int = 2, least: int = 1) -> tuple[int, ...]:
    """A number for each axis, such as the height and the width."""
    sizes = tuple(map(operator.index, size if isinstance(size, tuple | list) else [size] * axes))
    if len(sizes) != axes or min(sizes) < least:
        count = "one integer" if axes == 1 else "one or two integers"
        raise ValueError(f"{name} must be {count} of at least {least}: got {size}")
    return sizes


def _images(x: Any, layer: str) -> Any:
    if x.ndim not in (3, 4):
        raise ValueError(f"{layer} expects (batch, channels, height, width): got shape {x.shape}")
    return x


def _on_all_axes(x: Any, widths: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    return [*[(0, 0)] * (x.ndim - 2), *widths]


def _filled(x: Any, widths: list[tuple[int, int]], fill: float) -> Any:
    """Padded with `fill`. Zeros come first, as they leave the axes' order in memory as it is."""
    border = np.pad(np.zeros(x.shape[-2:], x.dtype), widths, constant_values=fill)
    padded = in_zeros(x, _on_all_axes(x, widths))
    return padded + border if fill else padded


def _shifts(size: int, kernel: int, stride: int, dilation: int) -> list[slice]:
    """For each entry of a kernel, the positions that it visits along one axis."""
    span = dilation * (kernel - 1) + 1
    if span > size:
        raise ValueError(f"a kernel that spans {span} pixels does not fit in {size} with padding")
    return [slice(k, k + size - span + 1, stride) for k in range(0, span, dilation)]


@one_card
def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Any:
    """Slide the filters `weight`, of shape (out, in / groups, height, width), over the images."""
    x = _images(cast(input, weight.dtype), "Conv2d")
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
        x, widths = np.pad(x, _on_all_axes(x, widths), PADDING_MODES[padding_mode]), [(0, 0)] * 2
    sliding = Sliding(x.shape[-2:], (*kernel,), stride, dilation, (*widths,))
    for sizes in zip(sliding.padded, kernel, stride, dilation, strict=True):
        _shifts(*sizes)  # which checks that the kernel fits
    if groups == 1 and x.ndim == 4:
        y = convolve(x, weight, sliding=sliding)
    else:  # each group is a convolution of its own, along a leading axis
        grouped = x.reshape(math.prod(x.shape[:-3]), groups, channels, *x.shape[-2:]).swapaxes(0, 1)
        y = convolve(grouped, weight.reshape(groups, -1, channels, *kernel), sliding=sliding)
        y = y.swapaxes(0, 1).reshape(*x.shape[:-3], filters, *sliding.output)
    return y if bias is None else y + bias.reshape(filters, 1, 1)


@one_card
def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Any:
    """Slide the filters `weight`, of shape (out, in / groups, length), along the sequences."""
    x, channels = array(input), weight.shape[1] * groups
    if x.ndim not in (2, 3) or x.shape[-2] != channels:
        raise ValueError(f"Conv1d expects (batch, {channels}, length): got shape {x.shape}")
    # A sequence is an image one pixel wide.
    stride, dilation = (*per_axis(stride, "stride", 1), 1), (*per_axis(dilation, "dilation", 1), 1)
    if not isinstance(padding, str):
        padding = (*per_axis(padding, "padding", 1, least=0), 0)
    arguments = x[..., None], weight[..., None], bias, stride, padding, dilation, groups
    return conv2d(*arguments, padding_mode=padding_mode)[..., 0]


def _conv_padding(padding: Any, kernel: Any, stride: Any, dilation: Any) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis(padding, "padding", least=0)]
    only(padding=(padding, ["valid", "same"]))
    if padding == "same" and stride != (1, 1):
        raise ValueError(f"padding='same' needs a stride of 1: got {stride}")
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(kernel, dilation, strict=True)]
    return [(n // 2, n - n // 2) for n in totals]


@one_card
def max_pool2d(
    input: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Any:
    """The largest entry of each window. On a tie, the first one gets the gradient."""
    x = _images(floats(input), "MaxPool2d")
    return _pool(x, first_max, -np.inf, kernel_size, stride, padding, dilation, ceil_mode)


@one_card
def avg_pool2d(
    input: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """The mean of each window, or its sum over `divisor_override`."""
    if divisor_override == 0:
        raise ValueError("divisor_override cannot be 0")
    x, window = _images(floats(input), "AvgPool2d"), (kernel_size, stride, padding, 1, ceil_mode)
    ones = np.ones(x.shape[-2:], x.dtype)
    counts = divisor_override or _pool(ones, np.add, int(count_include_pad), *window, beyond=0)
    return _pool(x, np.add, 0, *window) / counts


@one_card
def adaptive_avg_pool2d(input: Any, output_size: int | tuple[int | None, int | None]) -> Any:
    """Means over as many windows as give an image of `output_size`. None keeps an axis's size."""
    x = _images(floats(input), "AdaptiveAvgPool2d")
    sizes = output_size if isinstance(output_size, tuple | list) else [output_size] * 2
    sizes = [x.shape[axis] if n is None else n for axis, n in enumerate(sizes, x.ndim - 2)]
    for axis, n in enumerate(per_axis(sizes, "output_size"), x.ndim - 2):
        size = x.shape[axis]
        windows = [slice(i * size // n, math.ceil((i + 1) * size / n)) for i in range(n)]
        x = np.stack([x[along(axis, window)].mean(axis) for window in windows], axis)
    return x


def _pool(
    x: Any,
    combine: Callable[[Any, Any], Any],
    fill: float,
    kernel_size: Size,
    stride: Size | None,
    padding: Size,
    dilation: Size,
    ceil_mode: bool,
    beyond: float | None = None,
) -> Any:
    """Combine the entries of each window. The padding holds `fill`, as by default does what
    `ceil_mode` adds `beyond` it."""
    kernel = per_axis(kernel_size, "kernel_size")
    stride = kernel if stride is None else per_axis(stride, "stride")
    padding, dilation = per_axis(padding, "padding", least=0), per_axis(dilation, "dilation")
    if any(2 * pad > k for pad, k in zip(padding, kernel, strict=True)):
        raise ValueError(f"padding {padding} is more than half of the kernel size {kernel}")
    if any(padding):
        x = _filled(x, [(n, n) for n in padding], fill)
    # Along each row first and then down the columns, so that "first" means in reading order.
    for axis in -1, -2:
        k, step, pad, gap = (sizes[axis] for sizes in (kernel, stride, padding, dilation))
        span = gap * (k - 1) + 1
        extra = (span - x.shape[axis]) % step if ceil_mode else 0
        if extra and pad + extra < span:  # a window must start inside the image
            widths = [(0, extra * (i == axis)) for i in (-2, -1)]
            x = _filled(x, widths, fill if beyond is None else beyond)
        shifts = _shifts(x.shape[axis], k, step, gap)
        x = functools.reduce(combine, [x[along(x.ndim + axis, shift)] for shift in shifts])
    return x
