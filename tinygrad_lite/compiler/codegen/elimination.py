"""Gaussian elimination in float64, as native routines that work in place.

NumPy's `solve`, `inv` and `slogdet` each factorise their matrix anew, and a gradient needs several
of them. These routines let them share one factorisation. Rows are padded to whole vectors.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from ..lowering.statements import DOUBLE, INDEX
from .instructions import POINTER, Builder, Register

Index = tuple[Register, Register]


@dataclass
class _Matrix:
    """`x[i, j]` is so many `lanes` of row i, from column j on."""

    start: Register
    down: Register  # the strides, in bytes
    across: Register | int = 8
    lanes: int = 1

    def _address(self, i: Register, j: Register) -> Register:
        return self.start.advance(i * self.down).advance(j * self.across)

    def __getitem__(self, index: Index) -> Register:
        return self._address(*index).load(DOUBLE, self.lanes)

    def __setitem__(self, index: Index, value: Register) -> None:
        self._address(*index).store(value.cast(DOUBLE))


def _minus_product(total: Register, a: Register, b: Register) -> Register:
    return a.op("negative").op("multiply_add", b, total)


def _pivot(x: _Matrix, k: Register, n: Register) -> Register:
    """The row from `k` on whose entry in column `k` is largest."""
    best = {"row": k, "size": n.code.number(0, DOUBLE)}
    with n.code.each(k, n, carried=best) as i:
        size = x[i, k].op("absolute")
        better = size > best["size"]
        best |= {"row": better.choose(i, best["row"]), "size": better.choose(size, best["size"])}
    return best["row"]


def _factorise(rows: _Matrix, n: Register, width: Register) -> None:
    """LU with row swaps. Three more rows get each row's origin, its inverse, and -1 for a swap."""
    code, x, lanes = n.code, replace(rows, lanes=1), rows.lanes
    origins, places, signs = n, n + 1, n + 2
    numbers = ", ".join(f"i64 {c}" for c in range(lanes))
    counting = Register(code, f"<{numbers}>" if lanes > 1 else "0", INDEX, lanes)
    with code.each(0, n) as k:
        x[origins, k] = k
    with code.each(0, n) as k:
        p = _pivot(x, k, n)
        with code.each(0, width, lanes) as j:
            rows[k, j], rows[p, j] = rows[p, j], rows[k, j]
        x[origins, k], x[origins, p] = x[origins, p], x[origins, k]
        x[places, x[origins, k].cast(INDEX)] = k
        x[signs, k] = (p == k).choose(code.number(1), -1)
        pivot = x[k, k]
        with code.each(k + 1, n) as i:
            x[i, k] /= pivot
        with code.each((k + 1) & -lanes, width, lanes) as j:
            # The columns up to k hold L, so a zero in the pivot's row leaves them as they are.
            u = (counting + j > k).choose(rows[k, j], 0)
            with code.each(k + 1, n) as i:
                rows[i, j] = _minus_product(rows[i, j], u, x[i, k])


def _substitute(x: _Matrix, t: _Matrix, n: Register, width: Register, unit: bool) -> None:
    """Solve `tril(t) @ result = x` from the top down. With `unit`, t's diagonal counts as ones."""
    with n.code.each(0, width, x.lanes) as j, n.code.each(0, n) as i:
        row = {"rest": x[i, j]}
        with n.code.each(0, i, carried=row) as k:
            row["rest"] = _minus_product(row["rest"], t[i, k], x[k, j])
        x[i, j] = row["rest"] if unit else row["rest"] / t[i, i]


@functools.cache
def routine(name: str, lanes: int) -> str:
    """Compile "factorise", "substitute" or "substitute_unit". Returns the name to call it by."""
    code, symbol = Builder(), f"tl.{name}.{lanes}"
    starts = [Register(code, x, POINTER) for x in ("%x", "%t")]
    numbers = [Register(code, x) for x in ("%n", "%width", "%x.down", "%t.down", "%t.across")]
    n, width, x_down, t_down, t_across = numbers
    x, t = _Matrix(starts[0], x_down, lanes=lanes), _Matrix(starts[1], t_down, t_across)
    if name == "factorise":
        _factorise(x, n, width)
    else:
        _substitute(x, t, n, width, unit=name == "substitute_unit")
    code.share(symbol, starts + numbers, x.start)
    return symbol
