import runpy
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import lambertw

import tinygrad_lite as tl


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_the_fit_matches_the_certified_values():
    found = example("curve_fit")
    best, covariance, _ = found["fit"]()
    assert_allclose(best, found["CERTIFIED"], 1e-6)
    assert_allclose(np.sqrt(np.diag(covariance)), found["CERTIFIED_ERRORS"], 1e-6)


def test_the_throw_hits_its_target_under_another_solver():
    def rates(t, state):
        return [*state[2:], *([0, -9.81] - 0.02 * np.hypot(*state[2:]) * state[2:])]

    flight = solve_ivp(rates, (0, 2.5), [0, 0, *example("ode")["aim"]()], rtol=1e-10, atol=1e-10)
    assert_allclose(flight.y[:2, -1], [30, 3], 1e-5)


def test_the_new_op_is_lamberts_function():
    x = np.array([0.1, 1.0, 1e6])
    w = lambertw(x).real
    got = tl.vmap(tl.value_and_grad(example("new_op")["lambert"]))(x)
    assert_allclose(got, [w, w / (x * (1 + w))])
