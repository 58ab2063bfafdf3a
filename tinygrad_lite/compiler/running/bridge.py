"""Native functions that Python calls as it does `len`, which costs less than a ctypes call.

They read objects as C extensions do. Every object starts with a header that ends in its type. The
next word is the value of a float or a NumPy scalar, and the address of an ndarray's data.
`machine.objects_are_readable` checks that before any of this is compiled.

Each function here runs once, on registers, and so writes its own native code. It gets the address
of the words that it was bound to, that of its arguments, and their count.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from ..codegen import drivers
from ..codegen.instructions import Builder, Register
from ..machine import HEADER

# The words of an object: its type, and then the fields of NumPy's PyArrayObject.
TYPE, DATA, NDIM, SHAPE, _, _, DTYPE, FLAGS = range(HEADER // 8 - 1, HEADER // 8 + 7)
C_INT, C_CONTIGUOUS = np.dtype(np.int32), 1
FASTCALL = 0x80  # Python passes (self, the arguments, their count)


def _python(code: Builder, name: str) -> Register:
    """A function of Python's C interface."""
    return code.number(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0)


def _require(condition: Register) -> None:
    """Return False unless this holds."""
    with condition.code.when(condition ^ True):
        condition.code.leave(_python(condition.code, "PyBool_FromLong")(0))


def _start(job: Register, args: Register, count: Register) -> None:
    drivers.run(job)


def _fill(frame: Register, args: Register, count: Register) -> None:
    """Copy each number, and each array's address, into the frame."""
    with frame.code.each(0, count) as k:
        frame[k] = args[k][DATA]


def _fits(wanted: Register, args: Register, count: Register) -> None:
    """The words are, for each argument: its type, its dtype or 0, its ndim, and its shape."""
    code, at = wanted.code, {"wanted": wanted}
    with code.each(0, count, carried=at) as k:
        x, wanted = args[k], at["wanted"]
        kind, dtype, ndim, shape = wanted[0], wanted[1], wanted[2], wanted + 8 * 3
        _require(x[TYPE] == kind)
        with code.when(dtype != 0):
            _require(x[DTYPE] == dtype)
            _require(x.word(NDIM).load(C_INT) == ndim.cast(C_INT))
            _require((x.word(FLAGS).load(C_INT) & C_CONTIGUOUS) != 0)
            with code.each(0, ndim) as axis:
                _require(x[SHAPE][axis] == shape[axis])
        at["wanted"] = shape + 8 * ndim


def _holds(wanted: Register, args: Register, count: Register) -> None:
    """The words are, for each list or dict: itself, its length, and how many entries follow.

    An entry is a key, or 0 in a list; and the object that must be there, or 0 if any will do.
    Another 0 ends the words.
    """
    code, at = wanted.code, {"wanted": wanted}
    position, key, value = code.stack(1), code.stack(1), code.stack(1)
    with code.loop(at) as go_on_if:
        wanted = at["wanted"]
        holder, entries = wanted[0], wanted + 8 * 3
        go_on_if(holder != 0)
        _require(_python(code, "PyObject_Size")(holder) == wanted[1])
        position[0] = 0
        with code.each(0, wanted[2]) as k:
            wanted_key, wanted_value = entries[2 * k], entries[2 * k + 1]
            with code.when(wanted_key == 0):
                value[0] = _python(code, "PyList_GetItem")(holder, k)
            with code.when(wanted_key != 0):
                _python(code, "PyDict_Next")(holder, position, key, value)
                _require(key[0] == wanted_key)
            _require((wanted_value == 0) | (value[0] == wanted_value))
        at["wanted"] = entries + 8 * 2 * wanted[2]


_BUILTINS = {"start": _start, "fill": _fill, "fits": _fits, "holds": _holds}


class Words(np.ndarray):
    """64-bit words for native code. `owners` keeps alive what they point to."""

    owners: object


def words(values: Sequence[int], *owners: object) -> Words:
    array = np.array(values, np.int64).view(Words)
    array.owners = owners
    return array


class _Method(ctypes.Structure):
    """Python's PyMethodDef."""

    _fields_ = [
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    ]


@functools.cache
def _method(name: str) -> _Method:
    code = Builder()
    self, args, count = inputs = [Register(code, x) for x in ("%self", "%args", "%count")]
    _BUILTINS[name](self[DATA], args, count)
    address = code.share(f"tl.{name}", inputs, _python(code, "PyBool_FromLong")(1))
    return _Method(name.encode(), address, FASTCALL, None)


def builtin(name: str, self: Words) -> Callable[..., bool]:
    """One of the functions above, bound to some words. It holds the GIL."""
    types = ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    new = ctypes.PYFUNCTYPE(*types)(("PyCFunction_NewEx", ctypes.pythonapi))
    return new(ctypes.addressof(_method(name)), self, None)


@functools.cache
def _driver(write: Callable[[Register], Register]) -> Callable[..., None]:
    job = Register(Builder(), "%job")
    function = ctypes.CFUNCTYPE(None)(job.code.share(f"tl.{write.__name__}", [job], write(job)))
    function.argtypes = None  # type: ignore[assignment]  # converting would double a call's cost
    return function


def driver(write: Callable[[Register], Register], job: Words) -> Callable[[], None]:
    """One of the `drivers`, bound to a job. It releases the GIL."""
    return functools.partial(_driver(write), ctypes.byref(ctypes.c_int64.from_buffer(job.data)))


def matcher(examples: Sequence[object]) -> Callable[..., bool]:
    """A test that objects have these types, and arrays these shapes and dtypes, in C order."""
    values: list[int] = []
    owners: list[object] = []
    for x in examples:
        dtype, shape = (x.dtype, x.shape) if type(x) is np.ndarray else (None, ())
        values += [id(type(x)), 0 if dtype is None else id(dtype), len(shape), *shape]
        owners += [type(x), dtype]
    return builtin("fits", words(values, owners))
