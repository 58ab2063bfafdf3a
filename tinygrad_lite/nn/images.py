"""Convolution and pooling, from shifted slices: the only loops are over the kernel's entries.

Users pass (batch, channels, height, width). Inside, the batch axis comes last, where it makes
long runs of adjacent numbers however small the image is, which is what NumPy is quick at.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.op import elementwise
from ..ops.dispatch import array, only
from ..ops.idioms import masked
from ..ops.shape import along
from .functional import cast, floats

Size = int | tuple[int, ...]
PADDING_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

# Unlike `np.maximum`, which shares the gradient on a tie, PyTorch's pooling picks the first.
first_max = elementwise(
    lambda a, b: np.maximum(a, b),
    lambda g, y, a, b: masked(g, a == y),
    lambda g, y, a, b: masked(g, a != y),
    name="first_max",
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


def _batch_last(x: Any, layer: str) -> Any:
    if x.ndim not in (3, 4):
        raise ValueError(f"{layer} expects (batch, channels, height, width): got shape {x.shape}")
    return x.transpose(1, 2, 3, 0) if x.ndim == 4 else x[..., None]


def _batch_first(y: Any, like: Any) -> Any:
    return y.transpose(3, 0, 1, 2) if like.ndim == 4 else y[..., 0]


def _shifts(size: int, kernel: int, stride: int, dilation: int) -> list[slice]:
    """For each entry of a kernel, the positions that it visits along one axis."""
    span = dilation * (kernel - 1) + 1
    if span > size:
        raise ValueError(f"a kernel that spans {span} pixels does not fit in {size} with padding")
    return [slice(k, k + size - span + 1, stride) for k in range(0, span, dilation)]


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
    images = cast(input, weight.dtype)
    x = _batch_last(images, "Conv2d")
    stride, dilation = per_axis(stride, "stride"), per_axis(dilation, "dilation")
    filters, channels, *kernel = weight.shape
    if len(x) != channels * groups:
        raise ValueError(
            f"Conv2d expects {channels * groups} channels, as (batch, channels, height, width): "
            f"got {len(x)} in shape {images.shape}"
        )
    only(padding_mode=(padding_mode, PADDING_MODES))
    widths = _conv_padding(padding, kernel, stride, dilation)
    if any(map(any, widths)):
        x = np.pad(x, [(0, 0), *widths, (0, 0)], PADDING_MODES[padding_mode])  # type: ignore
    rows, columns = map(_shifts, x.shape[1:3], kernel, stride, dilation)
    patches = np.stack([x[:, i, j] for i in rows for j in columns], 1)

    depth, pixels = channels * len(rows) * len(columns), patches.shape[2:]
    split = (groups,) if groups > 1 else ()
    patches = patches.reshape(*split, depth, math.prod(pixels))
    y = weight.reshape(*split, filters // groups, depth) @ patches
    if bias is not None:
        y = y + bias.reshape(*split, filters // groups, 1)
    return _batch_first(y.reshape(filters, *pixels), images)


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
    settings = stride, padding, dilation, groups
    return conv2d(x[..., None], weight[..., None], bias, *settings, padding_mode=padding_mode)[
        ..., 0
    ]


def _conv_padding(padding: Any, kernel: Any, stride: Any, dilation: Any) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis(padding, "padding", least=0)]
    only(padding=(padding, ["valid", "same"]))
    if padding == "same" and stride != (1, 1):
        raise ValueError(f"padding='same' needs a stride of 1: got {stride}")
    totals = [d * (k - 1) * (padding == "same") for k, d in zip(kernel, dilation, strict=True)]
    return [(n // 2, n - n // 2) for n in totals]


def max_pool2d(
    input: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Any:
    """The largest entry of each window. On a tie, the first one gets the gradient."""
    images = floats(input)
    window = kernel_size, stride, padding, dilation, ceil_mode
    return _batch_first(
        _pool(_batch_last(images, "MaxPool2d"), first_max, -np.inf, *window), images
    )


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
    images, window = floats(input), (kernel_size, stride, padding, 1, ceil_mode)
    x = _batch_last(images, "AvgPool2d")
    ones = np.ones((1, *x.shape[1:3], 1), x.dtype)
    counts = divisor_override or _pool(ones, np.add, int(count_include_pad), *window, beyond=0)
    return _batch_first(_pool(x, np.add, 0, *window) / counts, images)


def adaptive_avg_pool2d(input: Any, output_size: int | tuple[int | None, int | None]) -> Any:
    """Means over as many windows as give an image of `output_size`. None keeps an axis's size."""
    images = floats(input)
    x = _batch_last(images, "AdaptiveAvgPool2d")
    sizes = output_size if isinstance(output_size, tuple | list) else [output_size] * 2
    sizes = [x.shape[axis] if n is None else n for axis, n in enumerate(sizes, 1)]
    for axis, n in enumerate(per_axis(sizes, "output_size"), 1):
        size = x.shape[axis]
        windows = [slice(i * size // n, math.ceil((i + 1) * size / n)) for i in range(n)]
        x = np.stack([x[along(axis, window)].mean(axis) for window in windows], axis)
    return _batch_first(x, images)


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
        x = np.pad(x, [(0, 0), *((n, n) for n in padding), (0, 0)], constant_values=fill)
    # Along each row first and then down the columns, so that "first" means in reading order.
    for axis in 2, 1:
        k, step, pad, gap = (sizes[axis - 1] for sizes in (kernel, stride, padding, dilation))
        span = gap * (k - 1) + 1
        extra = (span - x.shape[axis]) % step if ceil_mode else 0
        if extra and pad + extra < span:  # a window must start inside the image
            widths = [(0, extra * (i == axis)) for i in range(4)]
            x = np.pad(x, widths, constant_values=fill if beyond is None else beyond)
        shifted = [x[along(axis, shift)] for shift in _shifts(x.shape[axis], k, step, gap)]
        x = functools.reduce(combine, shifted)
    return x
