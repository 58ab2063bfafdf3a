"""Pass 3: turn terms into loops over memory, and group the loops into kernels."""
