"""The rows of `inplace_rows` for JAX, whose loops need fixed shapes, and so masks for `x[:i]`.

Each has several forms, of which the quickest counts. Where an inner loop can be one array
operation, it is.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from networks import Array
from stencils import INNER, advected, laplacian

LOOPS = {"scan": {}, "unrolled": {"unroll": 4}, "checkpoint": {"checkpoint": True}}
GRIDS = LOOPS | {"padded": {"padded": True}}


def forms(options: dict[str, dict]) -> Callable:
    def note(f: Any) -> Callable:
        f.forms = options
        return f

    return note


def scan(step: Callable, state: Any, xs: Any, checkpoint: bool = False, **how: Any) -> Any:
    import jax

    return jax.lax.scan(jax.checkpoint(step) if checkpoint else step, state, xs, **how)


def loop(step: Callable, state: Any, count: int, **how: Any) -> Any:
    return scan(lambda state, i: (step(state, i), None), state, np.arange(count), **how)[0]


def inside(xp: Any, u: Array, new: Array, padded: bool) -> Array:
    """`u` with new numbers in all but its border."""
    if padded:
        return xp.where(np.pad(np.ones(new.shape, bool), 1), xp.pad(new, 1), u)
    return u.at[INNER[: u.ndim]].set(new)


@forms(GRIDS)
def jacobi(xp: Any, a: Array, steps: int, padded: bool = False, **how: Any) -> Array:
    def step(state: tuple, _: Any) -> tuple:
        (a, b), inner = state, INNER[: state[0].ndim]
        b = inside(xp, b, a[inner] + 0.1 * laplacian(a), padded)
        return inside(xp, a, b[inner] + 0.1 * laplacian(b), padded), b

    return xp.sum(loop(step, (a, 0.5 * a), steps // 2, **how)[0] ** 2)


@forms(LOOPS)
def burgers(xp: Any, u: Array, steps: int, **how: Any) -> Array:
    return xp.sum(loop(lambda u, _: xp.pad(advected(u), 1, "wrap"), u, steps, **how) ** 2)


@forms(GRIDS)
def maxwell(xp: Any, fields: tuple, source: Array, padded: bool = False, **how: Any) -> Array:
    def less(x: Array, change: Array, borders: tuple) -> Array:
        key = tuple(slice(a, n - b) for (a, b), n in zip(borders, x.shape, strict=True))
        return x - xp.pad(change, borders) if padded else x.at[key].add(-change)

    def step(fields: tuple, i: Array) -> tuple:
        ex, ey, hz = fields
        ey = less(ey.at[0].set(source[i]), 0.5 * (hz[1:] - hz[:-1]), ((1, 0), (0, 0)))
        ex = less(ex, 0.5 * (hz[:, 1:] - hz[:, :-1]), ((0, 0), (1, 0)))
        curl = ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]
        return ex, ey, less(hz, 0.7 * curl, ((0, 1), (0, 1)))

    return xp.sum(loop(step, fields, len(source), **how)[2] ** 2)


@forms(GRIDS)
def seismic(
    xp: Any, speed: Array, start: Array, steps: int, padded: bool = False, **how: Any
) -> Array:
    c = (0.4 + 0.1 * speed[1:-1, 1:-1]) ** 2

    def step(state: tuple, _: Any) -> tuple:
        before, now = state
        new = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + c * laplacian(now)
        return now, inside(xp, before, new, padded)

    return xp.sum(loop(step, (start, start), steps, **how)[1] ** 2)


@forms(GRIDS)
def pressure(xp: Any, b: Array, steps: int, padded: bool = False, **how: Any) -> Array:
    def step(p: Array, _: Any) -> Array:
        p = inside(xp, p, p[1:-1, 1:-1] + 0.25 * (laplacian(p) - b[1:-1, 1:-1]), padded)
        p = p.at[:, -1].set(p[:, -2])
        p = p.at[0].set(p[1])
        return p.at[:, 0].set(p[:, 1]).at[-1].set(0)

    return xp.sum(loop(step, xp.zeros_like(b), steps, **how) ** 2)


@forms(LOOPS)
def gauss_seidel(xp: Any, u: Array, steps: int, **how: Any) -> Array:
    def next_row(above: Array, rows: tuple) -> tuple:
        row, below = rows
        sums = row[1:-1] + (above[1:-1] + below[1:-1] + row[2:])
        _, inner = scan(lambda left, x: ((x + left) / 5,) * 2, row[0], sums, **how)
        return (row.at[1:-1].set(inner),) * 2

    def sweep(u: Array, _: Any) -> Array:
        return u.at[1:-1].set(scan(next_row, u[0], (u[1:-1], u[2:]))[1])

    return xp.sum(loop(sweep, u, steps) ** 2)


@forms(LOOPS)
def substitution(xp: Any, system: tuple, **how: Any) -> Array:
    def step(x: Array, given: tuple) -> tuple:
        i, row, b = given
        return x.at[i].set((b - xp.where(indices < i, row, 0) @ x) / row[i]), None

    indices = np.arange(len(system[1]))
    return xp.sum(scan(step, xp.zeros_like(system[1]), (indices, *system), **how)[0] ** 2)


@forms(LOOPS)
def tridiagonal(xp: Any, system: tuple, **how: Any) -> Array:
    def down(last: tuple, row: tuple) -> tuple:
        lower, middle, upper_before, x = row
        w = lower / last[0]
        return ((middle - w * upper_before, x - w * last[1]),) * 2

    def up(later: Array, row: tuple) -> tuple:
        middle, x, upper = row
        return ((x - upper * later) / middle,) * 2

    lower, middle, upper, x = system
    rows = lower.at[0].set(0), middle + 4, xp.roll(upper, 1), x
    _, reduced = scan(down, (xp.ones(()), xp.zeros(())), rows, **how)
    return xp.sum(scan(up, xp.zeros(()), (*reduced, upper), reverse=True, **how)[1] ** 2)


@forms(LOOPS)
def lu(xp: Any, a: Array, **how: Any) -> Array:
    def step(a: Array, k: Array) -> Array:
        later = np.arange(len(a)) > k
        factors = xp.where(later, a[:, k] / a[k, k], 0)
        a = a - xp.outer(factors, xp.where(later, a[k], 0))
        return a.at[:, k].set(xp.where(later, factors, a[:, k]))

    return xp.sum(loop(step, a, len(a) - 1, **how) ** 2)


@forms(LOOPS)
def cholesky(xp: Any, a: Array, **how: Any) -> Array:
    def step(a: Array, j: Array) -> Array:
        earlier = np.arange(len(a)) < j
        column = a[:, j] - a @ xp.where(earlier, a[j], 0)
        return a.at[:, j].set(xp.where(earlier, a[:, j], column / xp.sqrt(column[j])))

    return xp.sum(xp.tril(loop(step, a, len(a), **how)) ** 3)


@forms(LOOPS)
def gram_schmidt(xp: Any, a: Array, **how: Any) -> Array:
    def step(a: Array, k: Array) -> Array:
        q = a[:, k] / xp.sqrt(a[:, k] @ a[:, k])
        return (a - xp.outer(q, xp.where(np.arange(a.shape[1]) > k, q @ a, 0))).at[:, k].set(q)

    return xp.sum(loop(step, a, a.shape[1], **how) ** 3)


@forms(LOOPS)
def levinson(xp: Any, r: Array, **how: Any) -> Array:
    def step(state: tuple, k: Array) -> tuple:
        y, flipped, error = state  # `flipped` is y[:k][::-1], and both end in zeros
        alpha = -(r[k] + r @ flipped) / error
        y, flipped = y + alpha * flipped, flipped + alpha * y
        return y.at[k].set(alpha), xp.append(alpha, flipped[:-1]), error * (1 - alpha**2)

    start = xp.zeros_like(r), xp.zeros_like(r), xp.ones(())
    return xp.sum(loop(step, start, len(r), **how)[0] ** 2)
