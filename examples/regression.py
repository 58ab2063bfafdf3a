"""Fit a line, as in "Neural Networks - backpropagation": f = ax + b, L = (y - f)².

The loss here is the mean over the points, so that one step size suits any number of them.
"""

from pathlib import Path

import numpy as np

import tinygrad_lite as tl

STEPS = 3000


def noisy_line(count: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """Points near y = 1.5x - 0.7."""
    random = np.random.default_rng(0)
    x = random.uniform(-2, 3, count)
    return x, 1.5 * x - 0.7 + random.normal(0, 0.6, count)


def fit(x: np.ndarray, y: np.ndarray, jit: bool = True) -> tuple[float, float, list[float]]:
    """Gradient descent from a = b = 0. Returns a, b and the loss at each step."""
    a, b = tl.Value(0.0, name="a"), tl.Value(0.0, name="b")
    optimizer = tl.optim.SGD([a, b], lr=0.01)

    def step(x: np.ndarray, y: np.ndarray) -> tl.Value:
        optimizer.zero_grad()
        f = a * x + b
        loss = np.mean((y - f) ** 2)
        loss.backward()
        optimizer.step()
        return loss

    run = tl.jit(step) if jit else step  # the same results either way
    losses = [run(x, y).item() for _ in range(STEPS)]
    return a.item(), b.item(), losses


def plot(x: np.ndarray, y: np.ndarray, a: float, b: float, losses: list[float], path: Path) -> None:
    """The points with the fitted line, and the loss."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    ends = np.array([x.min(), x.max()])
    left.scatter(x, y, s=12, color="0.5", label="data")
    left.plot(ends, a * ends + b, linewidth=2, label=f"a = {a:.3f}, b = {b:.3f}")
    left.set(title="The fit", xlabel="x", ylabel="y")
    left.legend()
    right.semilogx(range(1, len(losses) + 1), losses, linewidth=2)
    right.set(title="The loss", xlabel="step", ylabel="mean squared error", ylim=0)
    figure.savefig(path, dpi=110)


def main() -> None:
    x, y = noisy_line()
    a, b, losses = fit(x, y)
    best_a, best_b = np.polyfit(x, y, 1)
    print(f"gradient descent   a = {a:.10f}   b = {b:.10f}   ({STEPS:,} steps)")
    print(f"least squares      a = {best_a:.10f}   b = {best_b:.10f}")
    path = Path("regression.png").resolve()
    try:
        plot(x, y, a, b, losses, path)
        print(f"Wrote the fit and the loss to {path}")
    except ImportError:
        print('No picture: plotting needs matplotlib: pip install "tinygrad-lite[all]"')


if __name__ == "__main__":
    main()
