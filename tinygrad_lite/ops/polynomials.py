"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np

from .dispatch import array, call, implements
from .reductions import cast
from .shape import atleast_1d, concatenate


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = array(p), array(x)
    y = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        y = y * x + coefficient
    return y


@implements(np.vander)
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise ValueError(f"np.vander takes a vector: got shape {x.shape}")
    x = cast(x, np.result_type(x.dtype, int))
    powers = [np.ones(x.shape, x.dtype)]
    for _ in range(1, n := len(x) if N is None else N):
        powers.append(powers[-1] * x)
    return call(np.stack, powers if increasing else powers[::-1], 1) if n else x[:, None][:, :0]


def _aligned(a: Any, b: Any) -> list[Any]:
    """Two polynomials, the shorter with zeros in front."""
    a, b = atleast_1d(a, b)
    return [np.pad(p, (max(len(a), len(b)) - len(p), 0)) for p in (a, b)]


implements(np.polyadd)(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: np.subtract(*_aligned(a1, a2)))


@implements(np.polyder)
def _polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError(f"the order of a derivative cannot be negative: got {m}")
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def _polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    constants = atleast_1d(0.0 if k is None else k)
    for constant in np.broadcast_to(constants[:m], m):
        p = concatenate([p / np.arange(len(p), 0, -1), constant], None)
    return p
