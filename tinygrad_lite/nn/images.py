"""Convolution and pooling, from shifted slices: the only loops are over the kernel's entries.

Users pass (batch, channels, height, width). Inside, the batch axis comes last, where it makes
long runs of adjacent numbers however small the image is, which is what NumPy is quick at.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from ..core.op import elementwise
from ..ops.dispatch import only
from ..ops.idioms import masked
from ..ops.shape import along
from .functional import cast, floats

Size = int | tuple[int, int]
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


def pair(size: Any, name: str, least: int = 1) -> tuple[int, int]:
    """One number for the height and one for the width."""
    sizes = tuple(map(operator.index, size if isinstance(size, tuple | list) else (size, size)))
    if len(sizes) != 2 or min(sizes) < least:
        raise ValueError(f"{name} must be one or two integers of at least {least}: got {size}")
    return sizes[0], sizes[1]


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
    stride, dilation = pair(stride, "stride"), pair(dilation, "dilation")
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


def _conv_padding(padding: Any, kernel: Any, stride: Any, dilation: Any) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(n, n) for n in pair(padding, "padding", 0)]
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
    images, kernel = floats(input), pair(kernel_size, "kernel_size")
    x = _batch_last(images, "MaxPool2d")
    stride = kernel if stride is None else pair(stride, "stride")
    padding, dilation = pair(padding, "padding", 0), pair(dilation, "dilation")
    # Along each row first and then down the columns, so that "first" means in reading order.
    for axis in 2, 1:
        k, step, pad, gap = (sizes[axis - 1] for sizes in (kernel, stride, padding, dilation))
        if 2 * pad > k:
            raise ValueError(f"padding {pad} is more than half of the kernel size {k}")
        size, span = x.shape[axis], gap * (k - 1) + 1
        extra = (span - size - 2 * pad) % step if ceil_mode else 0
        if pad + extra >= span:  # a window must start inside the image
            extra = 0
        if pad or extra:
            widths = [(pad, pad + extra) if i == axis else (0, 0) for i in range(4)]
            x = np.pad(x, widths, constant_values=-np.inf)
        shifted = [x[along(axis, shift)] for shift in _shifts(x.shape[axis], k, step, gap)]
        x = functools.reduce(first_max, shifted)
    return _batch_first(x, images)
