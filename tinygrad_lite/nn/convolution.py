"""Convolution and its two gradients: three ops, each of whose rules is one of the others.

Images have shape (..., batch, channels, height, width), and filters (..., filters, channels,
height, width). Each op *unfolds* them into a matrix with a column for each window, a strip of rows
at a time, so that no unfolded copy is kept. Inside, the batch axis comes last, where it makes long
runs of adjacent numbers however small the image is, which is what NumPy is quick at.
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

UNFOLDED, COLUMNS = 2**21, 1024  # a matrix has about this many entries, or else this many columns


class Sliding(NamedTuple):
    """How a kernel moves over an image. Each field has an entry for the height and the width."""

    image: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]  # zeros before and after

    @property
    def padded(self) -> Shape:
        rows, columns = self.padding
        return self.image[0] + sum(rows), self.image[1] + sum(columns)

    @property
    def inside(self) -> tuple[slice, slice]:
        """Where the image lies in the padded one."""
        (top, _), (left, _) = self.padding
        return slice(top, top + self.image[0]), slice(left, left + self.image[1])

    @property
    def span(self) -> Shape:
        """The kernel's size, with the gaps that dilation makes."""
        (height, width), (down, across) = self.kernel, self.dilation
        return down * (height - 1) + 1, across * (width - 1) + 1

    @property
    def output(self) -> Shape:
        (height, width), (tall, wide), (down, across) = self.padded, self.span, self.stride
        return (height - tall) // down + 1, (width - wide) // across + 1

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


def _windows(padded: ndarray, sliding: Sliding) -> ndarray:
    """A view with the axes (..., channels, kernel's height and width, output's, batch)."""
    (*lead, _, _, batch), (*outer, down, across, next_image) = padded.shape, padded.strides
    taps, steps = ((down * i, across * j) for i, j in (sliding.dilation, sliding.stride))
    shape = (*lead, *sliding.kernel, *sliding.output, batch)
    return as_strided(padded, shape, (*outer, *taps, *steps, next_image))


def _strips(a: ndarray, b: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
    """The windows of the images and those of the outputs, a few rows at a time."""
    height, width, batch = a.shape[-3:]
    columns = max(UNFOLDED // max(math.prod(a.shape[:-3]), math.prod(b.shape[:-3]), 1), COLUMNS)
    count = math.ceil(height / math.ceil(max(height * width * batch, 1) / columns))
    for top in range(0, height, count):
        yield a[..., top : top + count, :, :], b[..., top : top + count, :, :]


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


def _sides(w: Shape, batch: int, sliding: Sliding, factor: ndarray) -> tuple[Sliding, Sliding]:
    """The part of the kernel that slides over the images, and that which slides over the outputs.

    Usually all of it goes over the images. Where they are large, it is quicker to slide its width
    over them, and its height, upside down, over the outputs. A 3 by 3 kernel then makes three
    copies of each, in place of nine of the images. That pads the outputs with zeros, so the
    `factor` that they meet has to be finite.
    """
    (filters, channels, height, width), (rows, columns) = w[-4:], sliding.padding
    outputs = Sliding(sliding.output, (1, 1), (1, 1), sliding.dilation, ((0, 0), (0, 0)))
    is_large = batch * math.prod(outputs.image) > max(channels * height * width, 4 * COLUMNS)
    wastes = 6 * sliding.image[0] > 7 * outputs.image[0]  # it works on every row of the images
    pays = is_large and height > 1 and filters < channels * width and not wastes
    above, below = (sliding.span[0] - 1 - n for n in rows)
    fits = sliding.stride[0] == 1 and min(above, below) >= 0
    if not (pays and fits and np.isfinite(factor).all()):
        return sliding, outputs
    images = sliding._replace(kernel=(1, width), padding=((0, 0), columns))
    return images, outputs._replace(kernel=(height, 1), padding=((above, below), (0, 0)))


def _from_filters(w: ndarray, outputs: Sliding) -> ndarray:
    """The matrix that leads from unfolded images to unfolded outputs."""
    if outputs.kernel == (1, 1):
        return _matrix(w)
    return _matrix(w.swapaxes(-3, -2)[..., ::-1, :, :], 2, 2)


def _as_filters(matrix: ndarray, outputs: Sliding, shape: Shape) -> ndarray:
    """The inverse of `_from_filters`."""
    if outputs.kernel == (1, 1):
        return matrix.reshape(shape)
    *lead, channels, height, width = shape
    return matrix.reshape(*lead, height, channels, width)[..., ::-1, :, :].swapaxes(-3, -2).copy()


def _carry(x: ndarray, matrix: ndarray, source: Sliding, target: Sliding, shape: Shape) -> ndarray:
    """Unfold `x`, multiply it by a matrix, and add each column to its window of the result."""
    *lead, batch, channels, _, _ = shape
    padded = np.zeros((*lead, channels, *target.padded, batch), np.result_type(x, matrix))
    product = np.multiply if matrix.shape[-1] == 1 else np.matmul  # which is slow for one column
    for read, written in _strips(_windows(_padded(x, source), source), _windows(padded, target)):
        if target.kernel == target.stride == (1, 1):  # each pixel is a window
            product(matrix, _unfolded(read), out=_matrix(written, 3))
            continue
        shares = product(matrix, _unfolded(read)).reshape(written.shape)
        for i, j in itertools.product(*map(range, target.kernel)):  # windows overlap
            written[..., i, j, :, :, :] += shares[..., i, j, :, :, :]
    return _batch_first(padded[..., *target.inside, :])


def _convolve(x: ndarray, w: ndarray, sliding: Sliding) -> ndarray:
    shape = result_shape(convolve, x.shape, w.shape, sliding)
    images, outputs = _sides(w.shape, x.shape[-4], sliding, w)
    return _carry(x, _from_filters(w, outputs), images, outputs, shape)


def _to_images(g: ndarray, w: ndarray, sliding: Sliding) -> ndarray:
    shape = result_shape(to_images, g.shape, w.shape, sliding)
    images, outputs = _sides(w.shape, g.shape[-4], sliding, w)
    return _carry(g, _from_filters(w, outputs).mT, outputs, images, shape)


def _to_filters(x: ndarray, g: ndarray, sliding: Sliding) -> ndarray:
    shape = result_shape(to_filters, x.shape, g.shape, sliding)
    images, outputs = _sides(shape, x.shape[-4], sliding, x)
    strips = _strips(_windows(_padded(g, outputs), outputs), _windows(_padded(x, images), images))
    total = functools.reduce(operator.iadd, (_unfolded(a) @ _unfolded(b).mT for a, b in strips))
    return _as_filters(total, outputs, shape)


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
