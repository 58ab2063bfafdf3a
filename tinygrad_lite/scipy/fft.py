"""`scipy.fft`. Given Values, the transforms that it shares with `np.fft` are NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import scipy.fft

from ..arrays.data import Array
from ..mirror import Mirrored, mirror, stacked

if TYPE_CHECKING:
    from scipy.fft import *  # noqa: F403


def _by_numpy(name: str) -> Callable[..., Array]:
    def transform(x: Array, *args: object, **options: object) -> Array:
        options = {k: v for k, v in options.items() if k not in ("overwrite_x", "workers")}
        return getattr(np.fft, name)(stacked(x), *args[:3], **options)

    return Mirrored(getattr(scipy.fft, name), f"{__name__}:{name}", transform)


globals().update({name: _by_numpy(name) for name in np.fft.__all__ if "freq" not in name})
mirror(__name__)
