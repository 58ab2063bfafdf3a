"""Classic least-squares problems, as vectors of residuals."""

import numpy as np


def helical_valley(x):
    x = np.asarray(x, dtype=float)
    theta = np.arctan(x[1] / x[0]) / (2 * np.pi)
    if x[0] < 0:
        theta += 0.5
    return np.array([10 * (x[2] - 10 * theta), 10 * (np.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]])


def watson(x, m=8):
    n = len(x)
    fvec = np.zeros(m)
    for i in range(m - 2):
        t = (i + 1) / (m - 2)
        powers = t ** np.arange(n)
        slope = np.sum([j * x[j] * powers[j - 1] for j in range(1, n)])
        fvec[i] = slope - powers.dot(x) ** 2 - 1
    fvec[-2:] = x[0], x[1] - x[0] ** 2 - 1
    return fvec


def chebyquad(x):
    n = x.size
    fvec = np.zeros((n,), dtype="float64")
    for xj in x:
        before, current = 1.0, 2 * xj - 1
        twice = 2 * current
        for i in range(n):
            fvec[i] += current
            before, current = current, twice * current - before
    fvec /= n
    even = np.arange(2, n + 1, 2)
    fvec[1::2] += 1 / (even**2 - 1)
    return fvec


def broyden_tridiagonal(x):
    padded = np.r_[0, x, 0]
    out = np.ones(len(x))
    np.add(out, (3 - 2 * x) * x, out=out)
    out -= padded[:-2] + 2 * padded[2:]
    return out


class Exponentials:
    def __init__(self, m):
        self.t = 0.1 * np.arange(1, m + 1)
        self.y = np.exp(-self.t) - 5 * np.exp(-10 * self.t)

    def residuals(self, x):
        f = -self.y
        for amplitude, rate in np.reshape(x, (-1, 2)):
            f += amplitude * np.exp(-self.t * rate)
        return f


def biggs(x):
    return Exponentials(7).residuals(np.atleast_1d(np.array(x, dtype=np.double, copy=True)))


STARTS = {
    helical_valley: np.array([-1.0, 0.3, 0.2]),
    watson: np.array([0.1, 0.9, -0.2, 0.4]),
    chebyquad: np.arange(1, 5) / 5.3,
    broyden_tridiagonal: -np.linspace(0.5, 1.5, 5),
    biggs: np.array([1.0, 2.0, -1.0, 4.0]),
}
