"""The built-in ops, a file for each family. Importing them fills the core's table."""

from . import (  # noqa: F401
    calculus,
    dispatch,
    einsum,
    elementwise,
    indexing,
    linalg,
    patterns,
    polynomials,
    products,
    reductions,
    scipy_special,
    shape,
    sorting,
    special,
    statistics,
)
