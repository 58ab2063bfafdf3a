"""Differentiate through an ODE solver written in plain NumPy, to aim a ball against air drag.

With drag there is no formula for the flight. Newton's method finds the throw that reaches a
target at a given time, from the Jacobian of the solver's end point.
"""

from collections.abc import Callable

import numpy as np

import tinygrad_lite as tl

GRAVITY = np.array([0.0, -9.81])  # m/s²
DRAG = 0.02  # 1/m
TARGET, DURATION = np.array([30.0, 3.0]), 2.5  # m, s


def runge_kutta(rates: Callable, state: np.ndarray, duration: float, steps: int = 40) -> np.ndarray:
    """The classic fourth-order method. It knows nothing of derivatives."""
    dt = duration / steps
    for _ in range(steps):
        k1 = rates(state)
        k2 = rates(state + dt / 2 * k1)
        k3 = rates(state + dt / 2 * k2)
        k4 = rates(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return state


def end_point(throw: np.ndarray, drag: float = DRAG) -> np.ndarray:
    """Where a ball thrown with this velocity is after DURATION seconds."""

    def rates(state: np.ndarray) -> np.ndarray:
        velocity = state[2:]
        return np.concatenate([velocity, GRAVITY - drag * np.linalg.norm(velocity) * velocity])

    return runge_kutta(rates, np.concatenate([np.zeros(2), throw]), DURATION)[:2]


def aim() -> np.ndarray:
    throw = TARGET / DURATION - GRAVITY * DURATION / 2  # right in a vacuum
    for _ in range(5):
        miss = end_point(throw) - TARGET
        print(f"throw ({throw[0]:.5f}, {throw[1]:.5f}) m/s misses by {np.linalg.norm(miss):.1e} m")
        throw = throw - np.linalg.solve(tl.jacobian(end_point)(throw), miss)
    return throw


def main() -> None:
    throw = aim()

    def distance(drag: float) -> float:
        return end_point(throw, drag)[0]

    h = 1e-6
    estimate = (distance(DRAG + h) - distance(DRAG - h)) / (2 * h)
    print(f"\nd distance / d drag    {tl.grad(distance)(DRAG):.5f}")
    print(f"by finite differences  {estimate:.5f}")


if __name__ == "__main__":
    main()
