"""All the rows of the benchmark, and which libraries run each group of them."""

import inplace_rows
import loop_rows
import workloads
from libraries import LIBRARIES

ROWS = [*workloads.ROWS, *loop_rows.ROWS, *inplace_rows.ROWS]
GROUPS = {
    "workloads": list(LIBRARIES),
    "transforms": [name for name, library in LIBRARIES.items() if not library.compiled],
    "loops": ["ours.jit", "jax.jit"],
    "in-place": ["ours", "ours.jit", "jax.jit"],
}
