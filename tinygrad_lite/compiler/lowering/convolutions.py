"""Convolutions as tiled products that read each window where it lies, with nothing unfolded.

All three ops run over the same axes: the image n, the output's row h and column v, the filter f,
the channel c, and the kernel's row i and column j. Channels come last in memory, to fill vectors.
"""

from __future__ import annotations

import math

import numpy as np

from ...nn.convolution import Sliding, convolve, to_images
from ..tracing.terms import Term
from .statements import Kernel, Shape, Store, View, dense, load, number
from .tiles import Indexed, Sizes, even_parts, tiles

PIXELS = 4096  # so many vectors of an image and of its gradient stay in the second cache


def roles(term: Term) -> tuple[Term, Term, Term]:
    """The images, the filters and the outputs, of which `term` is one and reads the other two."""
    a, b = term.inputs
    if term.op is convolve:
        return a, b, term
    return (term, b, a) if term.op is to_images else (a, term, b)


def channels_last(shape: Shape, dtype: np.dtype[np.generic]) -> View:
    n, c, h, v = range(len(shape) - 4, len(shape))
    return dense(shape, dtype, [n, h, v, *range(n), c])


def cleared(view: View, shape: Shape) -> Kernel:
    return Kernel(shape, [Store(load(view), number(0, view.dtype))])


def padded(x: Term, sliding: Sliding) -> tuple[View, View, Kernel]:
    """Room for `x` with its padding, the part that `x` takes, and a kernel that fills in zeros."""
    shape = (*x.shape[:-2], *sliding.padded)
    whole = channels_last(shape, x.dtype)
    inside = whole.indexed(shape, [slice(None)] * (len(shape) - 2) + [*sliding.inside])
    return whole, inside, cleared(whole, shape)


def convolution(term: Term, x: View, w: View, y: View, sliding: Sliding) -> list[Kernel]:
    """Kernels that fill the view that is `term`'s from the other two. That of `x` is padded."""
    _, w_shape, y_shape = (t.shape for t in roles(term))
    groups = [f"group {k}" for k in range(len(term.shape) - 4)]
    lengths = *term.shape[:-4], *y_shape[-3:], y_shape[-4], *sliding.kernel, w_shape[-3]
    sizes: Sizes = dict(zip([*groups, *"fhvnijc"], lengths, strict=True))

    def named(view: View, axes: list[str], shape: Shape) -> Indexed:
        return Indexed.of(view, [*groups, *axes], (*term.shape[:-4], *shape))

    filters, outputs = named(w, [*"fcij"], w_shape[-4:]), named(y, [*"nfhv"], y_shape[-4:])
    images = named(x, ["n", "c", "down", "across"], (sizes["n"], sizes["c"], *sliding.padded))
    directions = ["down", "across"] * 2
    moves = zip(directions, sliding.stride + sliding.dilation, strict=True)
    images = images._replace(slides=dict(zip("hvij", moves, strict=True)))

    def nest(order: str, rows: str, channels: str) -> tuple[list[str], str, str]:
        """The loops, and the axes of a tile. With one channel a group, vectors run over groups."""
        row = max(rows, key=lambda axis: min(even_parts(sizes[axis])[-1][2], 4))
        column = groups[-1] if groups and sizes[channels] == 1 else channels
        return [*groups, *order], row, column

    # The larger operand goes in the outer loop, so that it is read from memory only once.
    many_filters = math.prod(w_shape[-4:]) > math.prod(y_shape[-4:])
    if term.op is convolve:
        order = "fnhv" if many_filters else "nhfv"
        return tiles(outputs, images, filters, sizes, *nest(order, "vnh", "f"))
    if term.op is to_images:  # neighbouring windows add to the same pixels
        order = "cnhijv" if many_filters else "nhcijv"
        return tiles(images, outputs, filters, sizes, *nest(order, "vnh", "c"), shared="hvij")
    pixels = sizes["h"] * sizes["v"]
    blocks = "h" if pixels > PIXELS else "n" if sizes["n"] * pixels > PIXELS else ""
    sums = tiles(filters, images, outputs, sizes, *nest(f"f{blocks}cij", "cij", "f"), shared=blocks)
    return [cleared(w, term.shape), *sums] if blocks else sums
