"""A short run of generated programs, and proof that a run can fail."""

import warnings

import numpy as np
import pytest

from tests.fuzz import compare, rounding
from tests.fuzz.generate import Program
from tinygrad_lite.compiler.lowering import formulas


@pytest.mark.parametrize("width", compare.WIDTHS)
def test_generated_programs_agree(width):
    for seed in range(1000 * width, 1000 * width + 12):
        compare.check(seed, width)


def test_the_width_is_forced():
    def code(width):
        with compare.vectors_of(width):
            double = compare.tl.jit(lambda x: 2 * x)
            double(np.ones(1000))
        return double.report(ir=True)

    assert len(set(map(code, compare.WIDTHS))) == 3


def test_a_tiny_fault_in_the_compiler_gives_a_small_program_that_runs(monkeypatch, capsys):
    wrong = lambda x: formulas._cosh(x) * (1 + 1e-12)  # noqa: E731
    monkeypatch.setitem(formulas._FLOAT_FORMULAS, "cosh", wrong)
    statements = ["v0 = x0 * 2", "v1 = np.cosh(x0)", "v2 = v1 + v0"]
    program = Program({"x0": "rng.normal(size=5)"}, statements, ["v2", "v0"])
    monkeypatch.setattr(compare, "generate", lambda *_: program)
    with pytest.raises(AssertionError, match="jit and") as failure:
        for seed in range(10):
            compare.check(seed)
    text = str(failure.value)
    assert "np.cosh" in text and "x0 * 2" not in text
    exec(text, {})
    assert "jit:" in capsys.readouterr().out


def test_a_tiny_fault_in_a_derivative_is_found(monkeypatch):
    pytest.importorskip("torch")
    twin = compare._twin()
    monkeypatch.setitem(twin.RULES, "sin", lambda x: x.sin() * (1 + 1e-12))
    program = Program({"x0": "rng.normal(size=5)"}, ["v0 = np.sin(x0)"], ["v0"])
    for mode in ("backward", "jvp", "grad of grad"):
        with pytest.raises(compare.Difference, match="eager and torch"):
            compare.Case(program, mode).check()


def test_only_an_entry_that_cancels_gets_room():
    scope = rounding.noise()
    exec(rounding.disturbed("def f(x, y):\n    return [x - y]"), scope)
    x, y = np.array([1.0, 1.0]), np.array([1 - 1e-9, 0.5])
    trials = [scope["f"](x, y)[0] for _ in range(max(compare.TRIALS))]
    with warnings.catch_warnings(action="error"):
        assert rounding.differing((x - y) * (1 + 1e-13), x - y, trials).tolist() == [False, True]
        assert rounding.differing((x - y) * (1 + 1e-4), x - y, trials).tolist() == [True, True]
