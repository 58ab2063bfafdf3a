"""The processor at hand, and LLVM's code generator for it. llvmlite is loaded on first use."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from typing import Any

import numpy as np

HEADER = object.__basicsize__  # bytes; every object starts with a header that ends in its type
# What LLVM may call for its own instructions. Each also has a float32 form, whose name ends in f.
_C_MATHS = "exp exp2 log log2 log10 pow sin cos tan asin acos atan atan2 sinh tanh"
_C_MATHS += " floor ceil trunc rint fma"


@functools.cache
def llvm() -> Any:
    """llvmlite's binding, or None if it is not installed or its code could not be called."""
    if not objects_are_readable():
        return None
    try:
        from llvmlite import binding
    except ImportError:
        return None
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    if sys.platform == "win32":  # LLVM would take the first C runtime that it finds, however old
        runtime = ctypes.CDLL("ucrtbase")
        for name in (name + ending for name in _C_MATHS.split() for ending in ("", "f")):
            binding.add_symbol(name, ctypes.cast(getattr(runtime, name), ctypes.c_void_p).value)
    return binding


def objects_are_readable() -> bool:
    """Whether numbers and arrays lie in memory as `running.bridge` expects them to."""
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return False

    def holds(x: object, offset: int, expected: Any) -> bool:
        inside = offset + expected.nbytes <= type(x).__basicsize__
        return inside and ctypes.string_at(id(x) + offset, expected.nbytes) == expected.tobytes()

    array = np.zeros((2, 3))
    return (
        all(holds(x, HEADER, np.array(x)) for x in (0.1, np.float32(0.1), np.int16(-7), np.True_))
        and holds(array, HEADER - 8, np.array([id(np.ndarray), array.ctypes.data], np.uint64))
        and holds(array, HEADER + 8, np.int32(array.ndim))
        and holds(array, HEADER + 40, np.uint64(id(array.dtype)))
        and holds(array, HEADER + 48, np.int32(array.flags.num))
    )


@functools.cache
def _features() -> str:
    try:
        return llvm().get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system
        return ""


@functools.cache
def register_bytes() -> int:
    features = _features().split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


class NativeCode:
    """A compiled module of LLVM IR. Its machine code is freed with this object."""

    def __init__(self, ir: str) -> None:
        binding = llvm()
        target = binding.Target.from_triple(binding.get_process_triple())
        # The IR is already vectorised and free of repeats, so only the code generator runs.
        machine = target.create_target_machine(
            binding.get_host_cpu_name(), _features(), opt=1, jit=True
        )
        context = binding.create_context()
        module = binding.parse_assembly(ir, context)
        module.triple = target.triple
        module.verify()
        self.engine = binding.create_mcjit_compiler(module, machine)
        self.engine.finalize_object()
        weakref.finalize(self, _close, self.engine, context).atexit = False

    def address(self, function: str) -> int:
        return self.engine.get_function_address(function)


@functools.cache
def share(function: str, ir: str) -> NativeCode:
    """Compile a function that all later code can call by name. The cache keeps it alive."""
    code = NativeCode(ir)
    llvm().add_symbol(function, code.address(function))
    return code


def _close(engine: Any, context: Any) -> None:
    engine.close()
    context.close()


def rounded_up(lanes: int) -> int:
    """LLVM is good only at vectors whose length is a power of two, so others get spare lanes."""
    return 1 << (lanes - 1).bit_length()
