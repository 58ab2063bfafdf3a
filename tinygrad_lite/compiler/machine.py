"""The processor at hand, and LLVM's code generator for it. llvmlite is loaded on first use."""

from __future__ import annotations

import functools
import weakref
from typing import Any


@functools.cache
def llvm() -> Any:
    """llvmlite's binding, or None if it is not installed."""
    try:
        from llvmlite import binding
    except ImportError:
        return None
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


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
