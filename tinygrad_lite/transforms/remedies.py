"""NumPy and SciPy fail in words of their own on a Value that they did not hand over to us."""

from __future__ import annotations

import re
import traceback

from ..arrays.operand import NotPlain

# What the two say of an object array of Values.
_OBJECTS = re.compile(r"dtype\('O'\)|object arrays|no callable|not supported for the input types")

_NUMPY = """\
Plain NumPy arrays cannot hold Values. Write `import tinygrad_lite.numpy as np`: in a transform, \
the float arrays that its functions make can. An array from elsewhere needs `a = np.array(a)`."""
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
    if not (isinstance(error.__cause__ or error, NotPlain) or _OBJECTS.search(said)):
        return
    modules = [f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__)]
    entry = next((k for k, name in enumerate(modules) if name.startswith("scipy.")), None)
    if entry is not None:
        remedy = _BEYOND if modules[entry - 1] == "tinygrad_lite.mirror" else _SCIPY
    elif isinstance(error, NotPlain):
        return  # it is our own error, which has its remedy
    else:
        remedy = _NUMPY
    if remedy in said:  # from a transform further in
        return
    if error.args == (str(error),):
        error.args = (f"{error}\n{remedy}",)
    else:
        error.add_note(remedy)
