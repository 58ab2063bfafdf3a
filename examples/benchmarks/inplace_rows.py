"""Gradients of NumPy code that assigns into its arrays. `inplace_jax` has the same for JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import inplace_jax as ports
import numpy as np
from networks import Array
from stencils import INNER, advected, laplacian
from workloads import Random, Row, normal


def jacobi(xp: Any, a: Array, steps: int) -> Array:
    """Two arrays take turns to average each other, in any number of dimensions."""
    a, b, inner = a.copy(), 0.5 * a, INNER[: a.ndim]
    for _ in range(steps // 2):
        b[inner] = a[inner] + 0.1 * laplacian(a)
        a[inner] = b[inner] + 0.1 * laplacian(b)
    return xp.sum(a**2)


def burgers(xp: Any, u: Array, steps: int) -> Array:
    u = u.copy()
    for _ in range(steps):
        u[1:-1] = advected(u)
        u[0], u[-1] = u[-2], u[1]
    return xp.sum(u**2)


def maxwell(xp: Any, fields: tuple, source: Array) -> Array:
    ex, ey, hz = (field.copy() for field in fields)
    for pulse in source:
        ey[0, :] = pulse
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return xp.sum(hz**2)


def seismic(xp: Any, speed: Array, start: Array, steps: int) -> Array:
    before, now = xp.zeros_like(speed) + start, xp.zeros_like(speed) + start
    c = (0.4 + 0.1 * speed[1:-1, 1:-1]) ** 2
    for _ in range(steps):
        before[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + c * laplacian(now)
        before, now = now, before
    return xp.sum(now**2)


def pressure(xp: Any, b: Array, steps: int) -> Array:
    p = xp.zeros_like(b)
    for _ in range(steps):
        p[1:-1, 1:-1] += 0.25 * (laplacian(p) - b[1:-1, 1:-1])
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0
    return xp.sum(p**2)


def gauss_seidel(xp: Any, u: Array, steps: int) -> Array:
    u, n = u.copy(), len(u)
    for _ in range(steps):
        for i in range(1, n - 1):
            u[i, 1:-1] += u[i - 1, 1:-1] + u[i + 1, 1:-1] + u[i, 2:]
            for j in range(1, n - 1):
                u[i, j] = (u[i, j] + u[i, j - 1]) / 5
    return xp.sum(u**2)


def substitution(xp: Any, system: tuple) -> Array:
    a, b = system
    x = xp.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    return xp.sum(x**2)


def tridiagonal(xp: Any, system: tuple) -> Array:
    lower, middle, upper, x = (band.copy() for band in system)
    middle += 4
    for i in range(1, len(x)):
        w = lower[i] / middle[i - 1]
        middle[i] -= w * upper[i - 1]
        x[i] -= w * x[i - 1]
    x[-1] /= middle[-1]
    for i in range(len(x) - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / middle[i]
    return xp.sum(x**2)


def lu(xp: Any, a: Array) -> Array:
    a = a.copy()
    for i in range(1, len(a)):
        for k in range(i):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]
    return xp.sum(a**2)


def cholesky(xp: Any, a: Array) -> Array:
    a = a.copy()
    for j in range(len(a)):
        a[j:, j] -= a[j:, :j] @ a[j, :j]
        a[j:, j] /= xp.sqrt(a[j, j])
    return xp.sum(xp.tril(a) ** 3)


def gram_schmidt(xp: Any, a: Array) -> Array:
    a = a.copy()
    for k in range(a.shape[1]):
        a[:, k] /= xp.sqrt(a[:, k] @ a[:, k])
        for j in range(k + 1, a.shape[1]):
            a[:, j] -= a[:, k] * (a[:, k] @ a[:, j])
    return xp.sum(a**3)


def levinson(xp: Any, r: Array) -> Array:
    y, error = xp.zeros_like(r), 1.0
    for k in range(len(r)):
        alpha = -(r[k] + r[:k][::-1] @ y[:k]) / error
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha
        error = error * (1 - alpha**2)
    return xp.sum(y**2)


def dominant(n: int) -> Callable[[Random], tuple]:
    """A positive definite matrix that needs no pivoting."""
    return lambda rng: (np.eye(n) + rng.uniform(0, 1 / n, (n, n)),)


def system(rng: Random) -> tuple:
    return ((*dominant(2000)(rng), rng.normal(size=2000)),)


def row(name: str, function: Callable, arguments: Callable, **steps: int) -> Row:
    port = getattr(ports, function.__name__)
    forms = {how: partial(port, **steps, **options) for how, options in port.forms.items()}
    function = partial(function, **steps)
    return Row(name, "grad", function, arguments, group="in-place", native={"jax.jit": forms})


# fmt: off
ROWS = [
    row("Jacobi, 3,000, 800 steps", jacobi, normal(3000), steps=800),
    row("Jacobi, 150 x 150, 100 steps", jacobi, normal((150, 150)), steps=100),
    row("Jacobi, 40 x 40 x 40, 20 steps", jacobi, normal((40, 40, 40)), steps=20),
    row("Burgers in place, 1,000, 500 steps", burgers, normal(1000, scale=0.3), steps=500),
    row("Maxwell, 200 x 220, 40 steps", maxwell, normal([(200, 220)] * 3, 40)),
    row("seismic waves, 90 x 90, 200 steps", seismic, normal((90, 90), (90, 90), scale=0.3),
        steps=200),
    row("pressure, 61 x 61, 300 steps", pressure, normal((61, 61)), steps=300),
    row("Gauss-Seidel, 50 x 50, 8 sweeps", gauss_seidel, normal((50, 50)), steps=8),
    row("triangular solve, 2,000 rows", substitution, system),
    row("tridiagonal solve, 2,000 rows", tridiagonal, normal([2000] * 4, scale=0.3)),
    row("LU by rows, 80 rows", lu, dominant(80)),
    row("Cholesky by columns, 200 rows", cholesky, dominant(200)),
    row("Gram-Schmidt, 70 x 60", gram_schmidt, normal((70, 60))),
    row("Levinson-Durbin, 1,000 rows", levinson, normal(1000, scale=0.003)),
]
# fmt: on
