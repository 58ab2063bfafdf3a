"""Fit a growth curve to real data with SciPy, using exact Jacobians for the fit and its errors.

The data are dry weights of onion bulbs and tops, from D. A. Ratkowsky, Nonlinear Regression
Modeling (Marcel Dekker, 1983), as given in NIST's Statistical Reference Datasets (Rat43). NIST
certifies the best parameters and their standard deviations, which are printed beside ours.

It needs: pip install "tinygrad-lite[all]"
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares

import tinygrad_lite as tl

TIME = np.arange(1.0, 16.0)
WEIGHT = np.array(
    [16.08, 33.83, 65.80, 97.20, 191.55, 326.20, 386.87, 520.53]
    + [590.03, 651.92, 724.93, 699.56, 689.96, 637.56, 717.41]
)
NAMES = "final weight", "delay", "rate", "shape"
CERTIFIED = 699.64151270, 5.2771253025, 0.75962938329, 1.2792483859
CERTIFIED_ERRORS = 16.302297817, 2.0828735829, 0.19566123451, 0.68761936385


def growth(parameters: np.ndarray, time: np.ndarray) -> np.ndarray:
    final, delay, rate, shape = parameters
    return final / (1 + np.exp(delay - rate * time)) ** (1 / shape)


def residuals(parameters: np.ndarray) -> np.ndarray:
    return growth(parameters, TIME) - WEIGHT


def fit() -> tuple[np.ndarray, np.ndarray, float]:
    """The best parameters, their covariance, and the scatter of one measurement."""
    start = [700, 5, 0.75, 1.3]
    result = least_squares(residuals, start, tl.jacobian(residuals), ftol=1e-15, xtol=1e-15)
    variance = np.sum(result.fun**2) / (len(TIME) - len(start))
    return result.x, variance * np.linalg.inv(result.jac.T @ result.jac), np.sqrt(variance)


def plot(best: np.ndarray, covariance: np.ndarray, scatter: float, path: Path) -> None:
    time = np.linspace(0, 16, 200)
    curve = growth(best, time)
    # The same Jacobian carries the parameters' uncertainty over to the curve.
    slopes = tl.jacobian(growth)(best, time)
    spread = np.sqrt(np.sum(slopes @ covariance * slopes, axis=1))

    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.errorbar(
        TIME, WEIGHT, scatter, fmt="o", color="0.3", ms=4, label="data ± residual scatter"
    )
    axes.plot(time, curve, linewidth=2, label="fit")
    axes.fill_between(time, curve - spread, curve + spread, alpha=0.25, label="± standard error")
    axes.set(title="Growth of onions (Ratkowsky 1983)", xlabel="growing time", ylabel="dry weight")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    best, covariance, scatter = fit()
    errors = np.sqrt(np.diag(covariance))
    print(f"{'':14}{'fitted':^22}{'certified by NIST':^24}")
    for row in zip(NAMES, best, errors, CERTIFIED, CERTIFIED_ERRORS, strict=True):
        print("{:14}{:10.5f} ± {:8.5f}  {:10.5f} ± {:8.5f}".format(*row))
    path = Path("curve_fit.png").resolve()
    plot(best, covariance, scatter, path)
    print(f"Wrote the data and the fit to {path}")


if __name__ == "__main__":
    main()
