"""Fit the rates of a predator-prey model to noisy counts, through 100,000 steps of an ODE solver.

The solver is plain NumPy, and knows nothing of derivatives. Its loop is a `tl.scan`, which
`tl.jit` compiles once, however many steps it takes.
"""

from collections.abc import Callable
from time import perf_counter

import numpy as np
from scipy.optimize import minimize

import tinygrad_lite as tl

TRUE_RATES = np.array([1.1, 0.4, 0.1, 0.4])  # birth, predation, conversion and death, a year
START = np.array([10.0, 2.0])  # prey and predators, in thousands
YEARS, COUNTS, STEPS_BETWEEN = 10, 100, 1000


def runge_kutta(slope: Callable, y: np.ndarray, dt: float) -> np.ndarray:
    """One step of the classic fourth-order method."""
    k1 = slope(y)
    k2 = slope(y + dt / 2 * k1)
    k3 = slope(y + dt / 2 * k2)
    k4 = slope(y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def populations(rates: np.ndarray) -> np.ndarray:
    """The prey and the predators at each count."""
    birth, predation, conversion, death = rates

    def slope(y: np.ndarray) -> np.ndarray:
        prey, predators = y
        growth = np.stack([birth - predation * predators, conversion * prey - death])
        return growth * y

    def step(y: np.ndarray, _: None) -> tuple:
        return runge_kutta(slope, y, YEARS / (COUNTS * STEPS_BETWEEN)), None

    def until_next_count(y: np.ndarray, _: None) -> tuple:
        y, _ = tl.scan(step, y, length=STEPS_BETWEEN)
        return y, y

    return tl.scan(until_next_count, START, length=COUNTS)[1]


@tl.jit
@tl.value_and_grad
def misfit(log_rates: np.ndarray, counts: np.ndarray) -> float:
    return np.mean(np.log(populations(np.exp(log_rates)) / counts) ** 2)


def main() -> None:
    began = perf_counter()
    noise = np.random.default_rng(0).lognormal(sigma=0.05, size=(COUNTS, 2))
    counts = tl.jit(populations)(TRUE_RATES) * noise
    fit = minimize(misfit, np.log([1.0, 0.5, 0.15, 0.5]), args=(counts,), jac=True)
    print("true rates  ", TRUE_RATES)
    print("fitted rates", np.exp(fit.x).round(4))
    print(f"misfit {fit.fun:.6f}")
    print(f"{fit.nfev} gradients through {COUNTS * STEPS_BETWEEN:,} steps each, ", end="")
    print(f"in {perf_counter() - began:.1f} s with compilation")


if __name__ == "__main__":
    main()
