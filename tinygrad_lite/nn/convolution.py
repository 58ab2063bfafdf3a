"""Convolution and its two gradients: three ops, each of whose rules is one of the others.

Images have shape (..., batch, channels, height, width), and filters (..., filters, channels,
height, width). Each op unfolds a few rows of the images at a time into a matrix with a column for
each window, so that no unfolded copy is kept. Inside, the batch axis comes last, where it makes
long runs of adjacent numbers however small the image is, which is what NumPy is quick at.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import as_strided

from ..arrays.data import Shape
from ..core.op import Op
from ..ops.define import primitive

UNFOLDED, COLUMNS = 2**22, 1024  # a matrix has about this many entries, or else this many columns


class Sliding(NamedTuple):
    """How a kernel moves over an image. Each field has an entry for the height and the width."""

    image: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]  # zeros before and after

    @property
    def padded(self) -> Shape:
        return tuple(n + sum(pad) for n, pad in zip(self.image, self.padding, strict=True))

    @property
    def inside(self) -> tuple[slice, slice]:
        """Where the image lies in the padded one."""
        (top, _), (left, _) = self.padding
        return slice(top, top + self.image[0]), slice(left, left + self.image[1])

    @property
    def span(self) -> Shape:
        """The kernel's size, with the gaps that dilation makes."""
        return tuple(gap * (k - 1) + 1 for k, gap in zip(self.kernel, self.dilation, strict=True))

    @property
    def output(self) -> Shape:
        axes = zip(self.padded, self.span, self.stride, strict=True)
        return tuple((n - span) // step + 1 for n, span, step in axes)

    def check(self) -> None:
        for n, span in zip(self.padded, self.span, strict=True):
            if span > n:
                raise ValueError(
                    f"a kernel that spans {span} pixels does not fit in {n} with padding"
                )


def _batch_last(x: ndarray) -> ndarray:
    return x.transpose(*range(x.ndim - 4), -3, -2, -1, -4)


def _batch_first(x: ndarray) -> ndarray:
    return x.transpose(*range(x.ndim - 4), -1, -4, -3, -2)


def _matrix(x: ndarray, rows: int = 1, columns: int = 3) -> ndarray:
    """Merge the last axes into columns, and those before them into rows."""
    lead, cut = x.ndim - rows - columns, x.ndim - columns
    return x.reshape(*x.shape[:lead], math.prod(x.shape[lead:cut]), math.prod(x.shape[cut:]))


def _padded(x: ndarray, sliding: Sliding) -> ndarray:
    x = _batch_last(x)
    if sliding.padded == sliding.image:
        return np.ascontiguousarray(x)
    padded = np.zeros((*x.shape[:-3], *sliding.padded, x.shape[-1]), x.dtype)
    padded[..., *sliding.inside, :] = x
    return padded


def _windows(padded: ndarray, sliding: Sliding) -> Iterator[tuple[slice, ndarray]]:
    """A few rows of the output at a time, with a view of what they see.

    Its axes are (..., channels, kernel's height and width, output's height and width, batch).
    """
    (*lead, _, _, batch), (height, width) = padded.shape, sliding.output
    *outer, down, across, next_image = padded.strides
    taps, steps = ((down * i, across * j) for i, j in (sliding.dilation, sliding.stride))
    shape = (*lead, *sliding.kernel, height, width, batch)
    windows = as_strided(padded, shape, (*outer, *taps, *steps, next_image))
    columns = max(UNFOLDED // max(math.prod(shape[:-3]), 1), COLUMNS)
    count = math.ceil(height / math.ceil(max(height * width * batch, 1) / columns))
    for top in range(0, height, count):
        yield slice(top, top + count), windows[..., top : top + count, :, :]


def _unfolded(windows: ndarray) -> ndarray:
    """A matrix with a column for each window."""
    batch = windows.shape[-1] * windows.itemsize
    if windows.size and windows.itemsize < batch < windows.strides[-2]:
        # A stride breaks up the runs. NumPy then copies a batch more quickly as a single item.
        windows = windows.view(f"V{batch}").copy().view(windows.dtype)
    return _matrix(windows, 3)


def result_shape(op: Op, a: Shape, b: Shape, sliding: Sliding) -> Shape:
    """The shape of what one of the three ops gives, for arguments of these shapes."""
    own = {
        convolve: (a[-4], b[-4], *sliding.output),
        to_images: (a[-4], b[-3], *sliding.image),
        to_filters: (b[-3], a[-3], *sliding.kernel),
    }
    return np.broadcast_shapes(a[:-4], b[:-4]) + own[op]


def _convolve(x: ndarray, w: ndarray, sliding: Sliding) -> ndarray:
    *lead, batch, filters, height, width = result_shape(convolve, x.shape, w.shape, sliding)
    y, w = np.empty((*lead, filters, height, width, batch), np.result_type(x, w)), _matrix(w)
    for rows, windows in _windows(_padded(x, sliding), sliding):
        np.matmul(w, _unfolded(windows), out=_matrix(y[..., rows, :, :]))
    return _batch_first(y)


def _to_images(g: ndarray, w: ndarray, sliding: Sliding) -> ndarray:
    *lead, batch, channels, _, _ = result_shape(to_images, g.shape, w.shape, sliding)
    padded = np.zeros((*lead, channels, *sliding.padded, batch), np.result_type(g, w))
    g, w = _batch_last(g), _matrix(w).mT
    product = np.multiply if w.shape[-1] == 1 else np.matmul  # which is slow for a single filter
    for rows, windows in _windows(padded, sliding):
        shares = product(w, _matrix(g[..., rows, :, :])).reshape(windows.shape)
        for i, j in itertools.product(*map(range, sliding.kernel)):  # windows overlap
            windows[..., i, j, :, :, :] += shares[..., i, j, :, :, :]
    return _batch_first(padded[..., *sliding.inside, :])


def _to_filters(x: ndarray, g: ndarray, sliding: Sliding) -> ndarray:
    shape, g = result_shape(to_filters, x.shape, g.shape, sliding), _batch_last(g)
    parts = (
        _matrix(g[..., rows, :, :]) @ _unfolded(windows).mT
        for rows, windows in _windows(_padded(x, sliding), sliding)
    )
    return functools.reduce(operator.iadd, parts).reshape(shape)


convolve: Op = primitive(
    _convolve,
    lambda g, y, x, w, sliding: to_images(g, w, sliding=sliding),
    lambda g, y, x, w, sliding: to_filters(x, g, sliding=sliding),
    reads=("w", "x"),
    bilinear=True,
)
to_images: Op = primitive(
    _to_images,
    lambda h, _, g, w, sliding: convolve(h, w, sliding=sliding),
    lambda h, _, g, w, sliding: to_filters(h, g, sliding=sliding),
    reads=("w", "g"),
    bilinear=True,
)
to_filters: Op = primitive(
    _to_filters,
    lambda h, _, x, g, sliding: to_images(g, h, sliding=sliding),
    lambda h, _, x, g, sliding: convolve(x, h, sliding=sliding),
    reads=("g", "x"),
    bilinear=True,
)
CONVOLUTIONS = convolve, to_images, to_filters
