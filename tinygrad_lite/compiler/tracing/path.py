"""Python's own `if`, `while` and indices on data: follow the traced call, and check later ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...arrays.data import Array
from .errors import RunPlain, describe
from .terms import Term, evaluate
from .tracer import Tracer

MAX_LOOKS = 5000


class Look(NamedTuple):
    """One look at the data."""

    seen: bytes
    what: str  # its purpose, and the line
    is_exact: bool  # it saw floats, which another call is unlikely to repeat


class Path:
    """The looks that the traced call took, in order."""

    def __init__(self) -> None:
        self.looks: list[Look] = []
        self.left: Array = 0  # traced: MAX_LOOKS less the first look that comes out otherwise, or 0
        self._looked: set[Term] = set()

    def follow(self, x: Tracer, purpose: str) -> Array:
        """The numbers that `x` has in the traced call. A call with others leaves the path."""
        value = evaluate(x.term)
        if x.size and x.term not in self._looked:
            self._looked.add(x.term)
            what = f"{purpose} {describe()}"
            if len(self.looks) == MAX_LOOKS:
                raise RunPlain(f"it looks at data over {MAX_LOOKS:,} times, last for {what}")
            differs, is_exact = x != value, x.dtype.kind == "f"
            if is_exact:  # NaN is the same as NaN, but -0.0 is not the same as 0.0
                flipped = np.copysign(1.0, x) != np.copysign(1.0, value)
                differs = np.where(np.isnan(value), x == x, differs | flipped)
            leaves = np.where(np.max(differs), MAX_LOOKS - len(self.looks), 0)
            self.left = np.maximum(self.left, leaves)
            self.looks.append(Look(np.asarray(value).tobytes(), what, is_exact))
        return value
