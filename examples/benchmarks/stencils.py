"""Differences on a grid, which the in-place rows and their JAX ports share."""

from networks import Array

INNER = (slice(1, -1),) * 3


def laplacian(u: Array) -> Array:
    inner = INNER[: u.ndim]
    total = -2 * u.ndim * u[inner]
    for axis in range(u.ndim):
        for side in (slice(2, None), slice(None, -2)):
            total = total + u[(*inner[:axis], side, *inner[axis + 1 :])]
    return total


def advected(u: Array) -> Array:
    return u[1:-1] - 0.1 * u[1:-1] * (u[2:] - u[:-2]) + 0.2 * laplacian(u)
