"""Gaussian elimination in float64, as two native routines that work in place.

NumPy's `solve`, `inv` and `slogdet` each factorise their matrix anew, and a gradient needs several
of them. These routines let `bets` share one factorisation. Rows are padded to whole vectors.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..lowering.statements import (
    BOOL,
    DOUBLE,
    INDEX,
)
from ..machine import share
from .instructions import Builder, Register, helper_symbol, literal, type_of


class _Routine(Builder):
    """A function of the `n` rows of `x` and `t`. Their steps, in bytes, are its last arguments."""

    PARAMETERS = "ptr %x, ptr %t, i64 %n, i64 %width, i64 %x.down, i64 %t.down, i64 %t.across"

    @contextlib.contextmanager
    def each(self, first: Any, last: Any, step: int = 1) -> Iterator[str]:
        loop = self.open_loop(first, last, {})
        yield loop.counter
        self.close_loop(loop, step, {})

    def at(self, i: Any, j: Any, matrix: str = "%x") -> str:
        down = self.line(f"mul i64 {i}, {matrix}.down")
        across = self.line(f"mul i64 {j}, {8 if matrix == '%x' else '%t.across'}")
        return self.advance(self.advance(matrix, down), across)

    def get(self, pointer: str, lanes: int = 1) -> Register:
        name = self.line(f"load {type_of(DOUBLE, lanes)}, ptr {pointer}, align 8")
        return Register(name, DOUBLE, lanes)

    def put(self, pointer: str, value: Register) -> None:
        self.lines.append(f"  store {value}, ptr {pointer}, align 8")

    def swap(self, a: str, b: str, lanes: int = 1) -> None:
        first, second = self.get(a, lanes), self.get(b, lanes)
        self.put(a, second)
        self.put(b, first)

    def minus_product(self, total: Register, a: Register, b: Register) -> Register:
        return self.op("multiply_add", DOUBLE, self.op("negative", DOUBLE, a), b, total)


def _pivot(r: _Routine, k: str) -> str:
    """The row from `k` on whose entry in column `k` is largest."""
    loop = r.open_loop(k, "%n", {"row": Register(k, INDEX), "size": literal(0.0, DOUBLE)})
    new = {"row": Register(loop.counter, INDEX)}
    new["size"] = r.op("absolute", DOUBLE, r.get(r.at(loop.counter, k)))
    better = r.op("greater", BOOL, new["size"], loop.inside["size"])
    kept = {
        key: r.op("where", old.dtype, better, new[key], old) for key, old in loop.inside.items()
    }
    return r.close_loop(loop, 1, kept)["row"].name


def _factorise(r: _Routine, lanes: int) -> None:
    """LU with row swaps. Three more rows get each row's origin, its inverse, and -1 for a swap."""
    origins, places, signs = (r.line(f"add i64 %n, {k}") for k in range(3))
    with r.each(0, "%n") as k:
        r.put(r.at(origins, k), r.op("cast", DOUBLE, Register(k, INDEX)))
    with r.each(0, "%n") as k:
        p, below = _pivot(r, k), r.line(f"add i64 {k}, 1")
        with r.each(0, "%width", lanes) as j:
            r.swap(r.at(k, j), r.at(p, j), lanes)
        r.swap(r.at(origins, k), r.at(origins, p))
        origin = r.op("cast", INDEX, r.get(r.at(origins, k)))
        r.put(r.at(places, origin.name), r.op("cast", DOUBLE, Register(k, INDEX)))
        stays = r.op("equal", BOOL, Register(p, INDEX), Register(k, INDEX))
        r.put(r.at(signs, k), r.op("where", DOUBLE, stays, *(literal(s, DOUBLE) for s in (1, -1))))
        pivot = r.get(r.at(k, k))
        with r.each(below, "%n") as i:
            r.put(r.at(i, k), r.op("divide", DOUBLE, r.get(r.at(i, k)), pivot))
        numbers = ", ".join(f"i64 {c}" for c in range(lanes))
        counting = Register(f"<{numbers}>" if lanes > 1 else "0", INDEX, lanes)
        with r.each(r.line(f"and i64 {below}, {-lanes}"), "%width", lanes) as j:
            # The columns up to k hold L, so a zero in the pivot's row leaves them as they are.
            columns = r.op("add", INDEX, counting, Register(j, INDEX))
            right = r.op("greater", BOOL, columns, Register(k, INDEX))
            u = r.op("where", DOUBLE, right, r.get(r.at(k, j), lanes), literal(0.0, DOUBLE))
            with r.each(below, "%n") as i:
                r.put(r.at(i, j), r.minus_product(r.get(r.at(i, j), lanes), u, r.get(r.at(i, k))))


def _substitute(r: _Routine, lanes: int, unit: bool = False) -> None:
    """Solve `tril(t) @ result = x` from the top down. With `unit`, t's diagonal counts as ones."""
    with r.each(0, "%width", lanes) as j, r.each(0, "%n") as i:
        loop = r.open_loop(0, i, {"rest": r.get(r.at(i, j), lanes)})
        factor, known = r.get(r.at(i, loop.counter, "%t")), r.get(r.at(loop.counter, j), lanes)
        less = r.minus_product(loop.inside["rest"], factor, known)
        rest = r.close_loop(loop, 1, {"rest": less})["rest"]
        r.put(r.at(i, j), rest if unit else r.op("divide", DOUBLE, rest, r.get(r.at(i, i, "%t"))))


ROUTINES: dict[str, Any] = {
    "factorise": _factorise,
    "substitute": _substitute,
    "substitute_unit": functools.partial(_substitute, unit=True),
}


@functools.cache
def provide(name: str, dtype: np.dtype[Any], lanes: int) -> None:
    """Compile a routine, and make it known to the code that is compiled later."""
    r, symbol = _Routine(), helper_symbol(name, dtype, lanes)
    ROUTINES[name](r, lanes)
    head = f"define void @{symbol}({r.PARAMETERS}) nounwind {{\nentry:"
    ir = "\n".join([head, *r.lines, "  ret void", "}", *r.declarations])
    share(symbol, ir)
