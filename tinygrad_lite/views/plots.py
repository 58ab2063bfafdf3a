"""Small plots of arrays, as plain data that a picture and a page can both show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.data import Array, is_placeholder
from .notation import TINY

SIDE = 32  # entries; a matrix with more on a side gets a histogram
BARS = 14
# Orange is negative and blue positive, which every common kind of colour blindness tells apart.
# The last two are for a NaN or an inf: grey if it is harmless, and red if not.
COLORS = [
    *("#a85400", "#dd8a1c", "#f6bc6a", "#fde4bd", "#f4f4f2"),
    *("#cfe2f2", "#8fbbdf", "#4689c4", "#14528f", "#6e7781", "#e0001b"),
]
NEGATIVE, ZERO, POSITIVE, HARMLESS, HARMFUL = 1, 4, 7, 9, 10


class Plot(NamedTuple):
    """A heat map if `heights` is empty, or else a bar chart, with one row of colours."""

    colors: list[list[int]]  # indices into COLORS
    heights: list[int]  # of the bars, in points
    cell: tuple[int, int]  # the width and the height of a cell, or of the tallest bar
    is_slice: bool = False  # it shows only the first matrix of a stack

    @property
    def size(self) -> tuple[int, int]:
        return len(self.colors[0]) * self.cell[0], len(self.colors) * self.cell[1]


def plot(x: Array, harmful: bool) -> Plot | None:
    """A heat map of the first matrix in `x`, or a histogram if that is large."""
    if np.size(x) <= TINY or is_placeholder(x):
        return None
    x = np.abs(x) if np.iscomplexobj(x) else np.asarray(x, float)
    if max(np.atleast_2d(x).shape[-2:]) > SIDE:
        return _histogram(x, harmful)
    matrix = first_matrix(x)
    finite = np.isfinite(matrix)
    levels = np.where(finite, matrix, 0) / (np.abs(matrix[finite]).max(initial=0) or 1)
    # The square root keeps small entries apart from zeros.
    colors = ZERO + np.rint(ZERO * np.sign(levels) * np.sqrt(np.abs(levels))).astype(int)
    colors[~finite] = HARMFUL if harmful else HARMLESS
    # Cells are square, unless the map would be too narrow or too flat to see.
    side = min(max(60 // max(matrix.shape), 2), 10)
    width, height = min(24 // matrix.shape[1], 10), min(16 // matrix.shape[0], 10)
    return Plot(colors.tolist(), [], (max(side, width), max(side, height)), x.ndim > 2)


def first_matrix(x: Array) -> Array:
    return np.atleast_2d(x)[(0,) * (np.ndim(x) - 2)]


def _histogram(x: Array, harmful: bool) -> Plot:
    """Zero is in the middle. NaNs and infs get a bar of their own, on the right."""
    finite = x[np.isfinite(x)]
    counts = np.histogram(finite / (np.abs(finite).max(initial=0) or 1), BARS, (-1, 1))[0].tolist()
    colors = [NEGATIVE] * (BARS // 2) + [POSITIVE] * (BARS // 2)
    if finite.size < x.size:
        counts.append(x.size - finite.size)
        colors.append(HARMFUL if harmful else HARMLESS)
    return Plot([colors], [math.ceil(28 * count / max(counts)) for count in counts], (4, 28))


def trend(sizes: Sequence[float]) -> Plot:
    """Bars on a logarithmic scale that spans at least a factor of 10, so that level looks level."""
    shown = np.array(sizes)[np.linspace(0, len(sizes) - 1, min(len(sizes), 40)).round().astype(int)]
    good = np.isfinite(shown) & (shown > 0)
    logs = np.log10(np.where(good, shown, shown[good].max(initial=1e-300)))
    heights = 44 - 41 * (logs.max() - logs) / max(np.ptp(logs), 1)
    colors = np.where(np.isfinite(shown), POSITIVE, HARMFUL)
    heights = np.where(shown == 0, 0, heights).round().astype(int)
    return Plot([colors.tolist()], heights.tolist(), (min(max(150 // len(shown), 4), 14), 44))


def norm(arrays: Sequence[Array]) -> float:
    """The length of all these arrays as one vector, even where its square is out of range."""
    return np.hypot.reduce([np.hypot.reduce(np.abs(x), None, float) for x in arrays])
