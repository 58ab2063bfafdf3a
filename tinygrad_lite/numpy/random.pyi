# ruff: noqa: F403, I001
# mypy: ignore-errors
from numpy.random import *

# Jedi, which many editors use, finds a name only in the module that defines it.
from numpy.random._generator import *
from numpy.random.mtrand import *
