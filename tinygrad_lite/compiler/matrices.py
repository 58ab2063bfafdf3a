"""Small matrix products, as kernels that keep a tile of the result in registers."""

from __future__ import annotations

from .machine import register_bytes
from .statements import Expr, Kernel, Shape, Store, View, load, move

TINY = 256  # multiplications; up to here, tiles gain nothing
BLAS_FROM = 2**21  # multiplications; from here on, BLAS and its threads win


def tiled_product(
    result: View, a: Expr, b: Expr, batch: Shape, m: int, n: int, k: int
) -> list[Kernel]:
    """`result = a @ b`, in loops over (batch, tile of rows, vector of columns, k).

    Each row of a tile is a store of its own. They share the loads from `b`, whose rows are dense.
    """
    lanes = min(n, 2 * register_bytes() // result.dtype.itemsize)
    height = next((h for h in (6, 5, 4) if m % h == 0), min(m, 6))
    ndim = len(batch) + 2

    def tiles(first: int, count: int, height: int) -> Kernel:
        def rows(view: View, row: int, inner: bool) -> View:
            *lead, down, across = view.full(ndim)
            last = [0, across] if inner else [across, 0]
            return view.moved([*lead, down * height * (count > 1), *last], down * row)

        def columns(view: View) -> View:
            *lead, down, across = view.full(ndim)
            return view.moved([*lead, 0, across, down])

        stores = [
            Store(
                load(rows(result, row, False)),
                move(a, lambda view: rows(view, row, True)) * move(b, columns),  # noqa: B023
                "add",
                reduces=True,
            )
            for row in range(first, first + height)
        ]
        return Kernel((*batch, count, n, k), stores, len(batch) + 1, lanes, is_product=True)

    whole = tiles(0, m // height, height)
    return [whole, tiles(m - m % height, 1, m % height)] if m % height else [whole]
