"""Faults that generated programs have found, each cut down to its cause."""

import numpy as np
import pytest

from tests.fuzz.compare import Case
from tests.fuzz.generate import Program

VECTOR, COMPLEX = "rng.normal(size=3)", "rng.normal(size=(2, 3, 2)) @ [1, 1j]"
FOUND = [
    (VECTOR, "v = x * 1; first = v[..., 0]; first *= 3; v[1:] += first; v *= v", "v, first"),
    (COMPLEX, "v = np.max(x.imag, 0); x.real[0] = v; x.imag[...] *= 2", "x, v"),
    (COMPLEX, "v = np.sqrt(x); v[1:, ::2] -= x[:-1, ::2]", "v"),
    (VECTOR, "v = x[..., np.argmax(x)]; x **= 2", "v"),
    (VECTOR, "first = x[..., 0]; v = first.ravel(); first **= 2", "v"),
    (VECTOR, "v = np.arcsin(x * 1e-12)", "v"),
    ("rng.normal(size=(2, 2, 2)).T", "v = x.ravel(); x *= x.T; v += x.ravel() ** 2", "x, v"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["values", "arrays", "grad of grad"])
@pytest.mark.parametrize("argument, statements, results", FOUND)
def test_found(argument, statements, results, mode):
    with np.errstate(all="ignore"):
        Case(Program({"x": argument}, statements.split("; "), [results]), mode).check()
