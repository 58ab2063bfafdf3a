"""The built-in ops, a file for each family. Importing them fills the core's table."""

from . import dispatch, elementwise, indexing, linalg, products, reductions, shape, special

__all__ = [
    "dispatch",
    "elementwise",
    "indexing",
    "linalg",
    "products",
    "reductions",
    "shape",
    "special",
]
