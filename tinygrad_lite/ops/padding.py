"""`np.pad`, which adds a margin at both ends of each axis in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..arrays.data import Array, lift
from ..graph.modes import current_mode
from .dispatch import Unsupported, implements, only
from .pieces import assemble, broadcast
from .reductions import cast
from .shape import along, concatenate
from .views import layout

COPIES = ["edge", "reflect", "symmetric", "wrap"]
STATISTICS: dict[str, Callable[..., Array]] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
# The one keyword that a mode takes, and its default.
OPTIONS: dict[str, tuple[str, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(STATISTICS, ("stat_length", None)),
}


def _margin(a: Array, width: int, mode: str, option: Any) -> Array:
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


@implements(np.pad)
def _pad(array: Array, pad_width: Any, mode: str = "constant", **kwargs: Any) -> Array:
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
    # NumPy's order in memory, which decides whether a later `reshape` gives a view. To learn it,
    # a trace would have to compute and keep every array that led here.
    by_columns = a.ndim > 1 and not current_mode().trace and layout(a).flags.fnc
    order: Literal["C", "F"] = "F" if by_columns else "C"
    if mode == "empty" or not a.ndim or (mode == "constant" and option is default):
        a = in_zeros(a, widths)
        return np.copy(a, order) if by_columns or a.ndim > 3 else a
    options = np.broadcast_to(np.array(None) if option is None else lift(option), (a.ndim, 2))
    for axis, (width, (first, last)) in enumerate(zip(widths, options, strict=True)):
        if mode in COPIES:
            a = a[along(axis, np.pad(np.arange(a.shape[axis]), width, mode))]  # type: ignore
        else:
            rows = a.swapaxes(0, axis)
            before = _margin(rows, width[0], mode, first).swapaxes(0, axis)
            after = _margin(rows[::-1], width[1], mode, last)[::-1].swapaxes(0, axis)
            a = concatenate([before, a, after], axis)
    return np.copy(a, order)
