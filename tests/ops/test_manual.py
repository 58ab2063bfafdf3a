"""The manual's list of functions is the real one."""

import re
from pathlib import Path

import numpy as np
import scipy.special

from tests.ops import checks
from tinygrad_lite.ops.dispatch import SCIPY

PAGE = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text(encoding="utf-8")
MODULES = {
    "np": np,
    "np.linalg": np.linalg,
    "np.fft": np.fft,
    "np.lib.stride_tricks": np.lib.stride_tricks,
    "scipy.special": scipy.special,
}


def test_the_list_of_functions_is_complete_and_true():
    listed = {
        getattr(MODULES[module], name)
        for module, names in re.findall(r"\(`([\w.]+)`\):\*\* ([^.]+)\.", PAGE)
        for name in re.findall(r"\w+", names)
    }
    supported = {f for f in checks.supported() if not f.__name__.startswith(("reduce", "accum"))}
    supported |= {getattr(scipy.special, name) for name in SCIPY}
    assert listed == supported
