"""NumPy and SciPy fail in words of their own on a Value that they did not hand over to us."""

from __future__ import annotations

import re
import traceback

import numpy as np

from ..arrays.operand import NotPlain, Operand

# What the two say of an object array of Values.
_OBJECTS = re.compile(r"dtype\('O'\)|object arrays|no callable|not supported for the input types")

_NUMPY = """\
Plain NumPy arrays cannot hold Values. Write `import tinygrad_lite.numpy as np`: in a transform, \
the float arrays that its functions make can. One that is made outside, or by a method or an \
operator, such as `start.copy()` or `np.arange(n) / n`, also needs `a = np.array(a)`."""
_READ_ONLY = """\
In a transform, np.asarray(value) gives a read-only array, as the Value could not see a write into \
it. Write into the Value itself or into a .copy(), or `import tinygrad_lite.numpy as np`."""
_SCIPY = """\
SciPy itself takes no Values. Write `from tinygrad_lite.scipy import linalg, special, stats`, \
which has the common functions. For another, write it in NumPy, or use tl.custom_gradient."""
_BEYOND = """\
This part of SciPy does not take Values. Use np.* and np.linalg.*, or tl.custom_gradient."""


def add_remedy(error: Exception) -> None:
    """If a Value is why `error` was raised, make it say what to write."""
    said = " ".join([str(error), *getattr(error, "__notes__", ())])
    if "read-only" in said and ".copy()" not in said:
        error.add_note(_READ_ONLY)
        return
    # NumPy turns our refusal into "setting an array element with a sequence", as its cause.
    by_value = isinstance(error.__cause__ or error, NotPlain) or _OBJECTS.search(said)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    in_scipy = [k for k, name in enumerate(modules) if name.startswith("scipy.")]
    in_hand = [x for k in in_scipy for x in frames[k].f_locals.values()]
    if in_scipy and (by_value or any(map(_is_array_of_values, in_hand))):
        mirrored = modules[in_scipy[0] - 1] == "tinygrad_lite.mirror"
        remedy = _BEYOND if mirrored else _SCIPY
    elif by_value and not isinstance(error, NotPlain):  # our own error has its remedy
        remedy = _NUMPY
    else:
        return
    if remedy in said:  # from a transform further in
        return
    if error.args == (str(error),):
        error.args = (f"{error}\n{remedy}",)
    else:
        error.add_note(remedy)


def _is_array_of_values(x: object) -> bool:
    if type(x) is not np.ndarray or x.dtype.kind != "O":
        return False
    return any(isinstance(entry, Operand) for entry in x.flat)
