"""`np.pad`, which adds a margin at both ends of each axis in turn."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays.data import Array, lift
from ..core.value import data_of
from .dispatch import Function, Unsupported, cast, implements, only
from .pieces import assemble, broadcast
from .shape import along, concatenate
from .writes import put

COPIES = ["edge", "reflect", "symmetric", "wrap"]
STATISTICS: dict[str, Function] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
# The one keyword that a mode takes, and its default.
OPTIONS: dict[str, tuple[str, int | None]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(STATISTICS, ("stat_length", None)),
}


def _margin(a: Array, width: int, mode: str, option: Array) -> Array:
    """The `width` rows that go before `a`."""
    if mode == "constant":
        rows = option
    elif mode == "linear_ramp":
        rows = np.linspace(option, a[0], width, endpoint=False, dtype=a.dtype)
    else:
        rows = STATISTICS[mode](a[:option], 0)
        rows = np.round(rows) if a.dtype.kind in "iu" else rows
    return broadcast(cast(rows, a.dtype), shape=(width, *a.shape[1:]))


def in_zeros(a: Array, widths: Sequence[Sequence[int]]) -> Array:
    """`a` with margins of zeros. With four axes or more, it keeps their order in memory."""
    key = tuple(slice(lo, lo + n) for (lo, _), n in zip(widths, a.shape, strict=True))
    shape = tuple(n + lo + hi for (lo, hi), n in zip(widths, a.shape, strict=True))
    return assemble(a, shape=shape, keys=(key,), tiles=False)


def _in_numpys_order(x: Array) -> Array:
    """Unlike `in_zeros`, NumPy keeps no order but Fortran's. A later `reshape` can tell."""
    return np.copy(x, "A") if x.ndim > 3 else x


@implements(np.pad)
def _pad(array: Array, pad_width: Array, mode: str = "constant", **kwargs: Array) -> Array:
    only(mode=(mode, ["constant", "empty", "linear_ramp", *COPIES, *STATISTICS]))
    a, (name, default) = array, OPTIONS.get(mode, ("", None))
    option = kwargs.pop(name, default)
    if kwargs:
        raise Unsupported(f"on a Value, mode {mode!r} does not take {', '.join(kwargs)}")
    if isinstance(pad_width, dict):
        raise Unsupported("give pad_width as a pair for each axis, not as a dict")
    widths = np.broadcast_to(pad_width, (a.ndim, 2)).tolist()
    if min(map(min, widths), default=0) < 0:
        raise ValueError(f"pad_width cannot be negative: got {pad_width}")
    if mode == "empty" or not a.ndim or (mode == "constant" and option is default):
        return _in_numpys_order(in_zeros(a, widths))
    options = np.broadcast_to(np.array(None) if option is None else lift(option), (a.ndim, 2))
    for axis, (width, (first, last)) in enumerate(zip(widths, options, strict=True)):
        if mode in COPIES:
            a = a[along(axis, np.pad(np.arange(a.shape[axis]), width, mode))]  # type: ignore
        else:
            rows = a.swapaxes(0, axis)
            before = _margin(rows, width[0], mode, first).swapaxes(0, axis)
            after = _margin(rows[::-1], width[1], mode, last)[::-1].swapaxes(0, axis)
            a = concatenate([before, a, after], axis)
    if a.ndim < 2:
        return a
    return put(_in_numpys_order(in_zeros(data_of(array), widths)), a, key=())
