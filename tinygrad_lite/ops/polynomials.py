"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ..arrays.data import Array
from ..arrays.operand import Operand
from .dispatch import array, call, implements
from .elementwise import inexact
from .linalg import inv
from .reductions import cast


@implements(np.polyval)
def _polyval(p: Any, x: Array) -> Array:
    p, x = array(p), array(x)
    y = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        y = y * x + coefficient
    return y


@implements(np.vander)
def _vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError(f"np.vander takes a vector: got shape {x.shape}")
    x = cast(x, np.result_type(x.dtype, int))
    powers = [np.ones(x.shape, x.dtype)]
    for _ in range(1, n := len(x) if N is None else N):
        powers.append(powers[-1] * x)
    return call(np.stack, powers if increasing else powers[::-1], 1) if n else x[:, None][:, :0]


@implements(np.polyfit)
def _polyfit(
    x: Array,
    y: Array,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Array = None,
    cov: Any = False,
) -> Array:
    x, y, w = inexact(x), inexact(y), None if w is None else array(w)
    if deg < 0 or not x.size or x.shape != y.shape[:1]:
        raise ValueError(f"cannot fit degree {deg} to x of {x.shape} and y of {y.shape}")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers = np.vander(x, int(deg) + 1)
    if w is not None:
        powers, y = powers * w[:, None], (y.T * w).T
    scale = np.linalg.norm(powers, axis=0)  # columns of one size are better conditioned
    powers = powers / scale
    scaled, residuals, rank, s = call(np.linalg.lstsq, powers, y, rcond)
    coefficients = (scaled.T / scale).T
    if full:
        return coefficients, residuals, rank, s, rcond
    if not isinstance(rank, Operand) and rank < len(scale):
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return coefficients
    spread = inv(powers.T @ powers) / np.outer(scale, scale)
    if cov != "unscaled" and len(x) <= len(scale):
        raise ValueError("to scale the covariance, there must be more points than coefficients")
    variance = 1 if cov == "unscaled" else residuals / (len(x) - len(scale))
    return coefficients, (spread if y.ndim == 1 else spread[..., None]) * variance
