"""Find how well each part of a rod conducts heat, from one look at its temperatures.

The solver is ordinary NumPy that updates its arrays in place. Only its import is ours.

It needs: pip install "tinygrad-lite[all]"
"""

from pathlib import Path

from matplotlib.figure import Figure
from scipy.optimize import minimize

import tinygrad_lite as tl
import tinygrad_lite.numpy as np

POINTS, STEPS, NOISE = 31, 700, 2e-4
X, DX = np.linspace(0, 1, POINTS, retstep=True)
DT = 0.2 * DX**2  # stable for conductivities up to 2.5
BETWEEN = (X[1:] + X[:-1]) / 2
TRUE = 1 + 0.6 * np.exp(-100 * (BETWEEN - 0.25) ** 2) - 0.5 * np.exp(-100 * (BETWEEN - 0.6) ** 2)


def simulate(conductivity: np.ndarray) -> np.ndarray:
    """The temperatures of a cold rod, heated at its left end for a while. Its right end is iced."""
    u = np.zeros(POINTS)
    flux = np.empty(POINTS)
    flux[0] = 1.0  # the heater's power
    for _ in range(STEPS):
        flux[1:] = -conductivity * (u[1:] - u[:-1]) / DX
        u[:-1] -= DT * (flux[1:] - flux[:-1]) / DX
    return u


def misfit(conductivity: np.ndarray, measured: np.ndarray) -> float:
    """The squared errors, and a charge for roughness, which keeps the fit from chasing noise."""
    errors = (simulate(conductivity) - measured) / NOISE
    return np.sum(errors**2) + 200 * np.sum(np.diff(conductivity, 2) ** 2)


def plot(guess: np.ndarray, found: np.ndarray, measured: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.plot(X, measured, "o", color="0.3", ms=4, label="measured", zorder=3)
    left.plot(X, simulate(guess), ":", color="C1", label="first guess")
    left.plot(X, simulate(found), label="recovered")
    left.set(title="Final temperature", xlabel="position along the rod")
    right.plot(BETWEEN, TRUE, "--", color="0.3", label="true", zorder=3)
    right.plot(BETWEEN, guess, ":", color="C1", label="first guess")
    right.plot(BETWEEN, found, label="recovered")
    right.set(title="Conductivity", xlabel="position along the rod")
    left.legend()
    right.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    measured = simulate(TRUE) + np.random.default_rng(0).normal(0, NOISE, POINTS)
    guess = np.ones(POINTS - 1)
    objective = tl.jit(tl.value_and_grad(misfit))
    result = minimize(objective, guess, (measured,), jac=True, bounds=[(0.1, 2.4)] * len(guess))
    print(f"The misfit fell from {misfit(guess, measured):.1f} to {result.fun:.1f}")
    print(f"Mean error of the conductivity: {np.mean(abs(result.x - TRUE)):.3f}")
    path = Path("conductivity.png").resolve()
    plot(guess, result.x, measured, path)
    print(f"Wrote the temperatures and the conductivity to {path}")


if __name__ == "__main__":
    main()
