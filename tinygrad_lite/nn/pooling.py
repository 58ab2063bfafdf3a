"""Pooling, for images of shape (batch, channels, height, width)."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..arrays.data import Array
from ..arrays.idioms import masked
from ..graph.groups import one_card
from ..ops.define import elementwise
from ..ops.dispatch import real_floats
from ..ops.padding import in_zeros
from ..ops.shape import along
from .arguments import Size, converted, images, per_axis
from .convolution import Sliding
from .module import Module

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


def _sliding(
    x: Array, kernel_size: Size, stride: Size | None, padding: Size, dilation: Size, ceil_mode: bool
) -> Sliding:
    """How the windows move over `x`. `ceil_mode` pads further, for one that hangs over the end."""
    kernel = per_axis(kernel_size, "kernel_size")
    stride = kernel if stride is None else per_axis(stride, "stride")
    padding, dilation = per_axis(padding, "padding", least=0), per_axis(dilation, "dilation")
    widths = []
    for n, k, step, pad, gap in zip(x.shape[-2:], kernel, stride, padding, dilation, strict=True):
        if 2 * pad > k:
            raise ValueError(f"padding {padding} is more than half of the kernel size {kernel}")
        span = gap * (k - 1) + 1
        extra = (span - n - 2 * pad) % step if ceil_mode else 0
        widths.append((pad, pad + extra if pad + extra < span else pad))  # it must start inside
    sliding = Sliding(x.shape[-2:], kernel, stride, dilation, tuple(widths))
    sliding.check()
    return sliding


def _padded(x: Array, sliding: Sliding, fill: float = 0) -> Array:
    if sliding.padded == sliding.image:
        return x
    # Unlike `np.pad`, this leaves the axes' order in memory as it is.
    padded = in_zeros(x, [(0, 0)] * (x.ndim - 2) + [*sliding.padding])
    if not fill:
        return padded
    return padded + np.pad(np.zeros(sliding.image, x.dtype), sliding.padding, constant_values=fill)


def _pool(combine: Callable[[Array, Array], Array], padded: Array, sliding: Sliding) -> Array:
    """Combine the entries of each window: along the rows, then down, which is reading order."""
    x = padded
    for axis in -1, -2:
        span, step = sliding.span[axis], sliding.stride[axis]
        starts = range(0, span, sliding.dilation[axis])  # one for each entry of the kernel
        shifts = [slice(k, k + x.shape[axis] - span + 1, step) for k in starts]
        x = functools.reduce(combine, [x[along(x.ndim + axis, shift)] for shift in shifts])
    return x


@one_card
def max_pool2d(
    input: Array,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest entry of each window. On a tie, the first one gets the gradient."""
    x = images(real_floats(input), "MaxPool2d")
    sliding = _sliding(x, kernel_size, stride, padding, dilation, ceil_mode)
    return _pool(first_max, _padded(x, sliding, -np.inf), sliding)


@one_card
def avg_pool2d(
    input: Array,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window, or its sum over `divisor_override`."""
    if divisor_override == 0:
        raise ValueError("divisor_override cannot be 0")
    x = images(real_floats(input), "AvgPool2d")
    sliding = _sliding(x, kernel_size, stride, padding, 1, ceil_mode)
    counted = np.zeros(sliding.padded, x.dtype)
    height, width = (
        n + 2 * pad for n, (pad, _) in zip(sliding.image, sliding.padding, strict=True)
    )
    counted[np.s_[:height, :width] if count_include_pad else sliding.inside] = 1
    counts = converted(divisor_override or _pool(np.add, counted, sliding), x.dtype)
    return _pool(np.add, _padded(x, sliding), sliding) / counts


@one_card
def adaptive_avg_pool2d(input: Array, output_size: int | tuple[int | None, int | None]) -> Array:
    """Means over as many windows as give an image of `output_size`. None keeps an axis's size."""
    x = images(real_floats(input), "AdaptiveAvgPool2d")
    sizes = output_size if isinstance(output_size, tuple | list) else [output_size] * 2
    sizes = [x.shape[axis] if n is None else n for axis, n in enumerate(sizes, x.ndim - 2)]
    for axis, n in enumerate(per_axis(sizes, "output_size"), x.ndim - 2):
        size = x.shape[axis]
        windows = [slice(i * size // n, math.ceil((i + 1) * size / n)) for i in range(n)]
        x = np.stack([x[along(axis, window)].mean(axis) for window in windows], axis)
    return x


@dataclass(eq=False, repr=False)
class _Pool(Module):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0

    def __post_init__(self) -> None:
        super().__init__()
        if self.stride is None:
            self.stride = self.kernel_size


@dataclass(eq=False, repr=False)
class MaxPool2d(_Pool):
    """The largest entry of each window of an image. By default the windows do not overlap."""

    dilation: Size = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, x: Array) -> Array:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return max_pool2d(x, *window)


@dataclass(eq=False, repr=False)
class AvgPool2d(_Pool):
    """The mean of each window of an image. By default the windows do not overlap."""

    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    def forward(self, x: Array) -> Array:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return avg_pool2d(x, *window, self.count_include_pad, self.divisor_override)


class AdaptiveAvgPool2d(Module):
    """Means over as many windows as give an image of `output_size`. None keeps an axis's size."""

    def __init__(self, output_size: int | tuple[int | None, int | None]) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, x: Array) -> Array:
        return adaptive_avg_pool2d(x, self.output_size)
