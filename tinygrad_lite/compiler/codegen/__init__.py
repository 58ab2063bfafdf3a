"""Pass 4: write the kernels in LLVM IR."""
