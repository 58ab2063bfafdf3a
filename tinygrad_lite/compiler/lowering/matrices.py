"""Matrix products too small for BLAS, as kernels that keep a tile of the result in registers.

Each part of a tile is a store of its own, and the stores share their loads.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ..machine import register_bytes, rounded_up
from .statements import (
    DOUBLE,
    Expr,
    Kernel,
    Shape,
    Store,
    View,
    dense,
    load,
    loads_in,
    move,
    number,
)

TINY = 256  # multiplications; up to here, tiles gain nothing
BLAS_FROM = 2**26  # multiplications; from here on, tiles gain little, and BLAS knows the caches
L1_BYTES = 16_384  # what surely stays in the first cache

Part = tuple[int, int, int]  # where it starts, how many tiles, and their length


def product(result: View, a: Expr, b: Expr, batch: Shape, m: int, n: int, k: int) -> list[Kernel]:
    """`result = a @ b`."""
    width = register_bytes() // result.dtype.itemsize
    if k >= 16 * width and k % width == 0 and _dense_along(a, -1) and _dense_along(b, -2):
        tiles = itertools.product(_parts(m, 4), _parts(n, 3))
        return [_dot_products(result, a, b, batch, *tile, k, width) for tile in tiles]
    height = next((h for h in (6, 5, 4) if m % h == 0), 6)
    return [
        kernel
        for columns in _parts(n, 2 * width)
        for kernel in _panels(result, a, b, batch, list(_parts(m, height)), columns, k)
    ]


def _parts(n: int, length: int) -> Iterator[Part]:
    """Whole tiles, then what is left."""
    if n >= length:
        yield 0, n // length, length
    if n % length:
        yield n - n % length, 1, n % length


def _dense_along(x: Expr, axis: int) -> bool:
    return x.kind == "load" and x.detail.full(2)[axis] == x.dtype.itemsize


def _looped(x: Expr, batch: Shape, start: tuple[int, int], *steps: tuple[int, int]) -> Expr:
    """Matrix `x` from `start` on, where each loop takes a step of (rows, columns)."""

    def how(view: View) -> View:
        *lead, down, across = view.full(len(batch) + 2)
        strides = [rows * down + columns * across for rows, columns in steps]
        return view.moved(lead + strides, start[0] * down + start[1] * across)

    return move(x, how)


def _dot_products(
    result: View, a: Expr, b: Expr, batch: Shape, rows: Part, columns: Part, k: int, lanes: int
) -> Kernel:
    """Loops over (tile of rows, tile of columns, k), with vectors along k."""
    (top, row_tiles, height), (left, column_tiles, width) = rows, columns
    stores = []
    for i, j in itertools.product(range(top, top + height), range(left, left + width)):
        target = _looped(load(result), batch, (i, j), (height, 0), (0, width), (0, 0))
        x = _looped(a, batch, (i, 0), (height, 0), (0, 0), (0, 1))
        y = _looped(b, batch, (0, j), (0, 0), (0, width), (1, 0))
        stores.append(Store(target, x * y, "add", reduces=True))
    shape = (*batch, row_tiles, column_tiles, k)
    return Kernel(shape, stores, len(shape) - 1, lanes, is_product=True)


def _panels(
    result: View, a: Expr, b: Expr, batch: Shape, row_parts: list[Part], columns: Part, k: int
) -> Iterator[Kernel]:
    """Loops over (panel of columns, tile of rows, k, column), with vectors along the columns."""
    left, panels, width = columns
    ndim = len(batch) + 4
    y = _looped(b, batch, (0, left), (0, width), (0, 0), (1, 0), (0, 1))
    # A panel of `b` is read once for each tile of rows, so it should be one short, dense block.
    spread = _dense_along(b, -1) and k * abs(b.detail.full(2)[-2]) > 2 * L1_BYTES and panels > 1
    if not _dense_along(b, -1) or (spread and row_parts[0][1] >= 4):
        varying = {i for e in loads_in([y]) for i, step in enumerate(e.detail.full(ndim)) if step}
        shape = tuple(n if i in varying else 1 for i, n in enumerate((*batch, panels, 1, k, width)))
        copy = load(dense(shape, result.dtype))
        yield Kernel(shape, [Store(copy, y)])
        y = copy
    for top, tiles, height in row_parts:
        stores = []
        for i in range(top, top + height):
            target = _looped(
                load(result), batch, (i, left), (0, width), (height, 0), (0, 0), (0, 1)
            )
            x = _looped(a, batch, (i, 0), (0, 0), (height, 0), (0, 1), (0, 0))
            stores.append(Store(target, x * y, "add", reduces=True))
        yield Kernel((*batch, panels, tiles, k, width), stores, ndim - 1, width, is_product=True)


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
