"""`tl.jit`. A function goes through these files in order:

trace     run it on stand-ins (`tracer`), which write down `terms`; note what it read `outside`
simplify  merge repeats, fold constants, drop dead code; make `bets` on linear algebra
lower     turn terms into `statements`: loops over memory
fuse      group statements into kernels
schedule  order each kernel's loops, and choose vectors and threads
emit      write LLVM IR (`instructions`, `vector_math`)
program   give buffers their places, and run the kernels (`native`, `bridge`)
entry     generate the function that checks the inputs, runs the program and stores the results
"""

from .jit import Jitted, jit

__all__ = ["Jitted", "jit"]
