"""Matrix products as native kernels, and the room that routines on whole matrices work in."""

from __future__ import annotations

import itertools
import math

from ..machine import register_bytes, rounded_up
from .statements import DOUBLE, Expr, Kernel, Shape, Store, View, dense, load, number
from .tiles import Indexed, parts, tiles

TINY = 256  # multiplications; up to here, tiles gain nothing
BLAS_FROM = 2**26  # multiplications; see `suits_blas`
L2_BYTES = 2**19  # the second cache
MANY_ROWS = 256  # so many repay transposing the other factor


def suits_blas(m: int, n: int, k: int) -> bool:
    """BLAS blocks for the caches, but its threads fight ours for the cores. Tiles keep up with it
    for longer where the sums are short and each entry is used many times."""
    return m * n * k >= BLAS_FROM * (16 if k <= 2048 and min(m, n) >= 128 else 1)


def product(result: View, a: View, b: View, batch: Shape, m: int, n: int, k: int) -> list[Kernel]:
    """`result = a @ b`."""
    lead = [f"batch {i}" for i in range(len(batch))]
    sizes = dict(zip([*lead, *"mnk"], (*batch, m, n, k), strict=True))
    z, x, y = (
        Indexed.of(view, [*lead, *axes], (*batch, *(sizes[axis] for axis in axes)))
        for view, axes in ((result, "mn"), (a, "mk"), (b, "kn"))
    )
    width = register_bytes() // result.dtype.itemsize
    rows = m * math.prod(sizes[axis] for axis in lead if not y.step(axis))
    along_k = all(v.step("k") == v.start.dtype.itemsize for v in (x, y))
    if not (along_k and k >= 16 * width and k % width == 0 and rows < MANY_ROWS):
        # If only `b` stays in the cache, each row of `a` should be fetched just once.
        order = "mn" if n * k * b.dtype.itemsize <= L2_BYTES < m * k * a.dtype.itemsize else "nm"
        return tiles(z, x, y, sizes, [*lead, *order], "m", "n")

    # Both factors are dense along k, so vectors run along it, for a tile of dot products at once.
    kernels, loops = [], [*lead, *"mnk"]
    for down, across in itertools.product(parts(m, 4), parts(n, 3)):
        tile = [v.cut("m", down, "row").cut("n", across, "column") for v in (z, x, y)]
        stores = []
        for i, j in itertools.product(range(down[2]), range(across[2])):
            target, left, right = (v.load(loops, row=i, column=j).cast(result.dtype) for v in tile)
            stores.append(Store(target, left * right, "add", reduces=True))
        kernels.append(Kernel((*batch, down[1], across[1], k), stores, len(batch) + 2, width, True))
    return kernels


def in_place(
    routine: str, shape: Shape, x: Expr, x_shape: Shape, t: View | None
) -> tuple[View, list[Kernel]]:
    """A new array of `shape`, and the kernels that put `x` in it and run a routine on that."""
    registers = 4 if t else 1  # four hide the latency of substitution's sums
    lanes = min(rounded_up(shape[-1]), registers * register_bytes() // 8)
    width = -(-shape[-1] // lanes) * lanes
    gap = 8 * (width % 16 == 0)  # or a column's entries would crowd into a few sets of the cache
    view = dense((*shape[:-1], width + gap), DOUBLE)
    (*x_batch, x_down, _), (*t_batch, t_down, t_across) = (
        v.full(len(shape)) for v in (view, t or view)
    )
    corners = load(view.moved(x_batch)), load((t or view).moved(t_batch))
    detail = routine, lanes, x_shape[-2], width, x_down, t_down, t_across
    padding = [Kernel((*shape[:-1], width), [Store(load(view), number(0, DOUBLE))])]
    return view, [
        *padding * (width > shape[-1]),
        Kernel(x_shape, [Store(load(view), x.cast(DOUBLE))]),
        Kernel(shape[:-2], [Store(corners[0], Expr("routine", DOUBLE, *corners, detail=detail))]),
    ]
