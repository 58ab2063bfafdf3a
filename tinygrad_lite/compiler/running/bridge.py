"""Native functions that Python calls as it does `len`, which costs less than a ctypes call.

They read objects as C extensions do. Every object starts with a header that ends in its type. The
next word is the value of a float or a NumPy scalar, and the address of an ndarray's data.
`machine.objects_are_readable` checks that before any of this is compiled.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..codegen.drivers import DRIVERS
from ..machine import HEADER, NativeCode, llvm

LONG = f"i{8 * ctypes.sizeof(ctypes.c_long)}"
FASTCALL = 0x80  # Python passes (self, the arguments, their count)

# `self` is an array of words. The struct is NumPy's PyArrayObject, from its data pointer on.
BUILTINS = f"""
%ndarray = type {{ptr, i32, ptr, ptr, ptr, ptr, i32}}
declare ptr @PyBool_FromLong({LONG})
declare i64 @PyObject_Size(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare i32 @PyDict_Next(ptr, ptr, ptr, ptr)

define internal ptr @first_word(ptr %object) nounwind {{
  %at = getelementptr i8, ptr %object, i64 {HEADER}
  %word = load ptr, ptr %at
  ret ptr %word
}}

define internal ptr @answer(i1 %bit) nounwind {{
  %long = zext i1 %bit to {LONG}
  %object = tail call ptr @PyBool_FromLong({LONG} %long)
  ret ptr %object
}}

define ptr @start(ptr %self, ptr %args, i64 %count) nounwind {{
  %job = call ptr @first_word(ptr %self)
  call void @run(ptr %job)
  %yes = call ptr @answer(i1 true)
  ret ptr %yes
}}

define ptr @fill(ptr %self, ptr %args, i64 %count) nounwind {{
entry:
  %frame = call ptr @first_word(ptr %self)
  br label %next
next:
  %k = phi i64 [0, %entry], [%after, %next]
  %from = getelementptr ptr, ptr %args, i64 %k
  %object = load ptr, ptr %from
  %word = call ptr @first_word(ptr %object)
  %to = getelementptr ptr, ptr %frame, i64 %k
  store ptr %word, ptr %to
  %after = add i64 %k, 1
  %more = icmp slt i64 %after, %count
  br i1 %more, label %next, label %end
end:
  %yes = call ptr @answer(i1 true)
  ret ptr %yes
}}

; The words are, for each container: itself, its length, and how many entries follow; then a null.
; An entry is a key, or null in a list; and the object that must be there, or null if any will do.
define ptr @holds(ptr %self, ptr %args, i64 %count) nounwind {{
entry:
  %position = alloca i64
  %key.at = alloca ptr
  %value.at = alloca ptr
  %words = call ptr @first_word(ptr %self)
  br label %next
next:
  %at = phi ptr [%words, %entry], [%pair, %entries]
  %holder = load ptr, ptr %at
  %done = icmp eq ptr %holder, null
  br i1 %done, label %end, label %length
length:
  %wanted = load {{ptr, i64, i64}}, ptr %at
  %wanted.n = extractvalue {{ptr, i64, i64}} %wanted, 1
  %listed = extractvalue {{ptr, i64, i64}} %wanted, 2
  %first = getelementptr i64, ptr %at, i64 3
  store i64 0, ptr %position
  %n = call i64 @PyObject_Size(ptr %holder)
  %same.n = icmp eq i64 %n, %wanted.n
  br i1 %same.n, label %entries, label %end
entries:
  %i = phi i64 [0, %length], [%j, %compare]
  %pair = getelementptr {{ptr, ptr}}, ptr %first, i64 %i
  %no.more = icmp eq i64 %i, %listed
  br i1 %no.more, label %next, label %read
read:
  %both = load {{ptr, ptr}}, ptr %pair
  %wanted.key = extractvalue {{ptr, ptr}} %both, 0
  %wanted.value = extractvalue {{ptr, ptr}} %both, 1
  %is.list = icmp eq ptr %wanted.key, null
  br i1 %is.list, label %list, label %dict
list:
  %item = call ptr @PyList_GetItem(ptr %holder, i64 %i)
  br label %compare
dict:
  call i32 @PyDict_Next(ptr %holder, ptr %position, ptr %key.at, ptr %value.at)
  %key = load ptr, ptr %key.at
  %stored = load ptr, ptr %value.at
  %same.key = icmp eq ptr %key, %wanted.key
  br i1 %same.key, label %compare, label %end
compare:
  %value = phi ptr [%item, %list], [%stored, %dict]
  %j = add i64 %i, 1
  %any = icmp eq ptr %wanted.value, null
  %same.value = icmp eq ptr %value, %wanted.value
  %good = or i1 %any, %same.value
  br i1 %good, label %entries, label %end
end:
  %result = call ptr @answer(i1 %done)
  ret ptr %result
}}

; The words are, for each argument: its type, its dtype or null, its number of axes, their lengths.
define ptr @fits(ptr %self, ptr %args, i64 %count) nounwind {{
entry:
  %words = call ptr @first_word(ptr %self)
  br label %next
next:
  %k = phi i64 [0, %entry], [%after, %passed]
  %at = phi ptr [%words, %entry], [%rest, %passed]
  %from = getelementptr ptr, ptr %args, i64 %k
  %object = load ptr, ptr %from
  %wanted = load {{ptr, ptr, i64}}, ptr %at
  %wanted.type = extractvalue {{ptr, ptr, i64}} %wanted, 0
  %wanted.dtype = extractvalue {{ptr, ptr, i64}} %wanted, 1
  %wanted.ndim = extractvalue {{ptr, ptr, i64}} %wanted, 2
  %wanted.shape = getelementptr i64, ptr %at, i64 3
  %type.at = getelementptr i8, ptr %object, i64 {HEADER - 8}
  %type = load ptr, ptr %type.at
  %same.type = icmp eq ptr %type, %wanted.type
  br i1 %same.type, label %kind, label %end
kind:
  %is.number = icmp eq ptr %wanted.dtype, null
  br i1 %is.number, label %passed, label %array
array:
  %fields.at = getelementptr i8, ptr %object, i64 {HEADER}
  %fields = load %ndarray, ptr %fields.at
  %short.ndim = extractvalue %ndarray %fields, 1
  %shape = extractvalue %ndarray %fields, 2
  %dtype = extractvalue %ndarray %fields, 5
  %flags = extractvalue %ndarray %fields, 6
  %ndim = zext i32 %short.ndim to i64
  %contiguous = trunc i32 %flags to i1
  %same.ndim = icmp eq i64 %ndim, %wanted.ndim
  %same.dtype = icmp eq ptr %dtype, %wanted.dtype
  %same.both = and i1 %same.ndim, %same.dtype
  %same.all = and i1 %same.both, %contiguous
  br i1 %same.all, label %axis, label %end
axis:
  %i = phi i64 [0, %array], [%j, %length]
  %no.more = icmp eq i64 %i, %ndim
  br i1 %no.more, label %passed, label %length
length:
  %n.at = getelementptr i64, ptr %shape, i64 %i
  %wanted.n.at = getelementptr i64, ptr %wanted.shape, i64 %i
  %n = load i64, ptr %n.at
  %wanted.n = load i64, ptr %wanted.n.at
  %j = add i64 %i, 1
  %same.n = icmp eq i64 %n, %wanted.n
  br i1 %same.n, label %axis, label %end
passed:
  %rest = getelementptr i64, ptr %wanted.shape, i64 %wanted.ndim
  %after = add i64 %k, 1
  %more = icmp slt i64 %after, %count
  br i1 %more, label %next, label %end
end:
  %bit = phi i1 [false, %next], [false, %array], [false, %length], [true, %passed]
  %result = call ptr @answer(i1 %bit)
  ret ptr %result
}}
"""


class Words(np.ndarray):
    """64-bit words for native code. `owners` keeps alive what they point to."""

    owners: Any


def words(values: Sequence[int], *owners: Any) -> Words:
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
def _code() -> NativeCode:
    for name in ("PyBool_FromLong", "PyObject_Size", "PyList_GetItem", "PyDict_Next"):
        address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        llvm().add_symbol(name, address)
    return NativeCode(DRIVERS + BUILTINS)


@functools.cache
def _method(name: str) -> _Method:
    return _Method(name.encode(), _code().address(name), FASTCALL, None)


def builtin(name: str, self: Words) -> Callable[..., bool]:
    """One of the functions above, bound to some words. It holds the GIL."""
    types = ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    new = ctypes.PYFUNCTYPE(*types)(("PyCFunction_NewEx", ctypes.pythonapi))
    return new(ctypes.addressof(_method(name)), self, None)


def driver(name: str, job: Words) -> Callable[[], None]:
    """One of the `drivers`, bound to a job. It releases the GIL."""
    function: Any = ctypes.CFUNCTYPE(None)(_code().address(name))
    function.argtypes = None  # converting the argument would double the cost of a call
    return functools.partial(function, ctypes.byref(ctypes.c_int64.from_buffer(job.data)))


def matcher(examples: Sequence[Any]) -> Callable[..., bool]:
    """A test that objects have these types, and arrays these shapes and dtypes, in C order."""
    values: list[int] = []
    owners: list[Any] = []
    for x in examples:
        dtype, shape = (x.dtype, x.shape) if type(x) is np.ndarray else (None, ())
        values += [id(type(x)), 0 if dtype is None else id(dtype), len(shape), *shape]
        owners += [type(x), dtype]
    return builtin("fits", words(values, owners))
