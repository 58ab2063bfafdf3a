"""`tl.jit`. A function goes through these folders in order:

tracing    run it on stand-ins, which write down terms; note what it read from outside
rewriting  merge repeats, fold constants and drop dead code
lowering   turn terms into loops over memory, and group those into kernels
codegen    write each kernel in LLVM IR
running    give buffers their places, check each call's inputs, and run the kernels
"""

from .jit import Jitted, jit

__all__ = ["Jitted", "jit"]
