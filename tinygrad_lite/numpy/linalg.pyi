# ruff: noqa: F403, I001
# mypy: ignore-errors
from numpy.linalg import *

# Jedi, which many editors use, finds a name only in the module that defines it.
from numpy.linalg._linalg import *
