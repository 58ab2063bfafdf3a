"""Each class holds the formulas of one distribution, and takes SciPy's parameters."""

from __future__ import annotations

import math

import numpy as np
import scipy.special as sp

from ..arrays.data import Array
from ..ops.dispatch import Function, array, double
from ..ops.scipy_special import log_beta_density, log_gamma_density, log_t_density

LOG_2PI = math.log(2 * math.pi)


def nan_unless(valid: Array, x: Array) -> Array:
    """`x`, or else NaN with a gradient of NaN. From `np.where`, that gradient would be 0."""
    return x * np.where(valid, np.ones((), x.dtype), np.nan)


class Univariate:
    """Shifts and scales a standard form, which is given by `log_density`, `below` and `above`."""

    low = -np.inf  # where the standard form starts
    high = np.inf
    log_density: Function
    below: Function
    above: Function

    def __init__(self, loc: Array = 0, scale: Array = 1, **shapes: Array) -> None:
        self.loc, self.scale = double(loc), double(scale)
        self.shapes, self.valid = list(map(double, shapes.values())), self.scale > 0
        for shape in self.shapes:
            self.valid = self.valid & (shape > 0)

    def _at(self, x: Array, formula: Function, left: float, right: float) -> Array:
        """`formula` at the standardised `x`, with these values on either side of its range."""
        z = nan_unless(self.valid, (x - self.loc) / self.scale)
        if self.low == -np.inf:
            return formula(z, *self.shapes)
        before, after = z < self.low, (z > self.high) | (z == np.inf)
        y = formula(np.where(before | after, 0.5, z), *self.shapes)
        return np.where(before, left, np.where(after, right, y))

    def logpdf(self, x: Array) -> Array:
        return self._at(x, self.log_density, -np.inf, -np.inf) - np.log(self.scale)

    def pdf(self, x: Array) -> Array:
        log = self.logpdf(x)  # at the edge of the support, its slope is infinite
        return np.where(log == -np.inf, 0, np.exp(log))

    def cdf(self, x: Array) -> Array:
        return self._at(x, self.below, 0, 1)

    def sf(self, x: Array) -> Array:
        return self._at(x, self.above, 1, 0)

    def logcdf(self, x: Array) -> Array:
        return _log_of(self.cdf(x), self.sf(x))

    def logsf(self, x: Array) -> Array:
        return _log_of(self.sf(x), self.cdf(x))


def _log_of(p: Array, rest: Array) -> Array:
    """log(p), from whichever of p and rest = 1 - p is smaller, and so more accurate."""
    small = p < 0.5
    with np.errstate(divide="ignore"):
        return np.where(small, np.log(p), np.log1p(-np.where(small, 0, rest)))


class Normal(Univariate):
    log_density = staticmethod(lambda z: -(z * z + LOG_2PI) / 2)
    below = staticmethod(sp.ndtr)
    above = staticmethod(lambda z: sp.ndtr(-z))

    def logcdf(self, x: Array) -> Array:
        return self._at(x, sp.log_ndtr, -np.inf, 0)

    def logsf(self, x: Array) -> Array:
        return self._at(x, lambda z: sp.log_ndtr(-z), 0, -np.inf)

    def ppf(self, q: Array) -> Array:
        return nan_unless(self.valid, self.loc + self.scale * sp.ndtri(q))


class Student(Univariate):
    log_density = staticmethod(log_t_density)
    below = staticmethod(lambda z, df: sp.stdtr(df, z))
    above = staticmethod(lambda z, df: sp.stdtr(df, -z))

    def __init__(self, df: Array, loc: Array = 0, scale: Array = 1) -> None:
        super().__init__(loc, scale, df=df)


class Gamma(Univariate):
    low = 0
    log_density = staticmethod(log_gamma_density)
    below = staticmethod(lambda z, a: sp.gammainc(a, z))
    above = staticmethod(lambda z, a: sp.gammaincc(a, z))

    def __init__(self, a: Array, loc: Array = 0, scale: Array = 1) -> None:
        super().__init__(loc, scale, a=a)


class ChiSquared(Gamma):
    def __init__(self, df: Array, loc: Array = 0, scale: Array = 1) -> None:
        super().__init__(double(df) / 2, loc, 2 * double(scale))


class Beta(Univariate):
    low, high = 0, 1
    log_density = staticmethod(log_beta_density)
    below = staticmethod(lambda z, a, b: sp.betainc(a, b, z))
    above = staticmethod(lambda z, a, b: sp.betaincc(a, b, z))

    def __init__(self, a: Array, b: Array, loc: Array = 0, scale: Array = 1) -> None:
        super().__init__(loc, scale, a=a, b=b)


class Poisson(Univariate):
    low = 0
    log_density = staticmethod(lambda k, mu: sp.xlogy(k, mu) - mu - sp.gammaln(k + 1))
    below = staticmethod(lambda k, mu: sp.gammaincc(_whole(k) + 1, mu))
    above = staticmethod(lambda k, mu: sp.gammainc(_whole(k) + 1, mu))

    def __init__(self, mu: Array, loc: Array = 0) -> None:
        super().__init__(loc, mu=mu)
        self.valid = double(mu) >= 0

    def logpmf(self, k: Array) -> Array:
        return self.logpdf(np.where((k - self.loc) % 1 > 0, -np.inf, k))

    def pmf(self, k: Array) -> Array:
        return np.exp(self.logpmf(k))


def _whole(k: Array) -> Array:
    """`k` rounded down. As an integer, it asks for no derivative by a shape parameter."""
    return np.where(np.isnan(k), np.nan, np.floor(np.fmin(k, 2.0**62)).astype(np.int64))


class MultivariateNormal:
    def __init__(self, mean: Array = None, cov: Array = 1, allow_singular: bool = False) -> None:
        cov = double(cov)
        self.mean_ = np.zeros(len(cov) if cov.ndim else 1) if mean is None else double(mean).ravel()
        self.rank = n = len(self.mean_)
        cov = cov if cov.ndim == 2 else cov * np.eye(n)
        if cov.shape != (n, n):
            raise ValueError(f"cov must be {n} by {n} for a mean of length {n}: got {cov.shape}")
        self.flat = None
        if allow_singular:  # give unit variance to the directions that have none
            cov = np.tril(cov) + np.tril(cov, -1).T
            self.flat = np.eye(n) - np.linalg.pinv(cov, 1e6 * np.finfo(float).eps) @ cov
            cov, self.rank = cov + self.flat, n - np.rint(np.trace(self.flat))
        self.root = np.linalg.cholesky(cov)

    def entropy(self) -> Array:
        return self.rank * (1 + LOG_2PI) / 2 + np.log(np.diagonal(self.root)).sum()

    def logpdf(self, x: Array) -> Array:
        n = len(self.mean_)
        offsets = (x[..., None] if n == 1 and x.ndim < 2 else x) - self.mean_
        far = np.isinf(offsets).any(-1) & ~np.isnan(offsets).any(-1)
        offsets = np.where(np.isinf(offsets), 0, offsets)
        z = np.linalg.solve(self.root, offsets.reshape(-1, n).T)
        y = (self.rank - (z * z).sum(0).reshape(offsets.shape[:-1])) / 2 - self.entropy()
        if self.flat is not None:
            far = far | (abs(offsets @ self.flat).max(-1) > 1e-7 * (1 + abs(offsets).max(-1)))
        return np.squeeze(np.where(far, -np.inf, y))

    def pdf(self, x: Array) -> Array:
        return np.exp(self.logpdf(x))


class Dirichlet:
    def __init__(self, alpha: Array) -> None:
        self.alpha = array(alpha)

    def logpdf(self, x: Array) -> Array:
        alpha = self.alpha
        if len(x) == len(alpha) - 1:  # the last share may be left out
            x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
        if alpha.ndim != 1 or len(x) != len(alpha):
            raise ValueError(f"x has shape {x.shape}, which does not fit alpha's {alpha.shape}")
        y = sp.xlogy(alpha - 1, x.T).T.sum(0) + sp.gammaln(alpha.sum()) - sp.gammaln(alpha).sum()
        valid = (alpha > 0).all() & (x >= 0).all(0) & (abs(x.sum(0) - 1) <= 1e-6)
        return np.squeeze(nan_unless(valid, y))

    def pdf(self, x: Array) -> Array:
        return np.exp(self.logpdf(x))
