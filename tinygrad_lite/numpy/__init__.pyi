# ruff: noqa: F403, I001
# mypy: ignore-errors
from numpy import *

# Jedi, which many editors use, finds a name only in the module that defines it.
from numpy._core._asarray import *
from numpy._core._type_aliases import *
from numpy._core.arrayprint import *
from numpy._core.einsumfunc import *
from numpy._core.fromnumeric import *
from numpy._core.function_base import *
from numpy._core.getlimits import *
from numpy._core.multiarray import *
from numpy._core.numeric import *
from numpy._core.numerictypes import *
from numpy._core.records import *
from numpy._core.shape_base import *
from numpy.lib._arraypad_impl import *
from numpy.lib._arraysetops_impl import *
from numpy.lib._function_base_impl import *
from numpy.lib._histograms_impl import *
from numpy.lib._index_tricks_impl import *
from numpy.lib._nanfunctions_impl import *
from numpy.lib._npyio_impl import *
from numpy.lib._polynomial_impl import *
from numpy.lib._shape_base_impl import *
from numpy.lib._stride_tricks_impl import *
from numpy.lib._twodim_base_impl import *
from numpy.lib._type_check_impl import *
from numpy.lib._ufunclike_impl import *
from numpy._core._ufunc_config import *
