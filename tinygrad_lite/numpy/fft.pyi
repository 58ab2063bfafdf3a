# ruff: noqa: F403, I001
# mypy: ignore-errors
from numpy.fft import *

# Jedi, which many editors use, finds a name only in the module that defines it.
from numpy.fft._helper import *
from numpy.fft._pocketfft import *
