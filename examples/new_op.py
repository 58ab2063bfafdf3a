"""Add an op with one rule, check it, and use it in every mode.

The op is Lambert's W, the solution w of w * exp(w) = x. Its forward function iterates, but its
derivative follows from the equation, so no gradient has to pass through the iterations.
"""

import numpy as np

import tinygrad_lite as tl


def solve(x: np.ndarray) -> np.ndarray:
    """Newton's method, for x >= 0. It sees only plain arrays, so any code will do here."""
    w = np.log1p(x)
    for _ in range(20):
        w = w - (w - x * np.exp(-w)) / (1 + w)
    return w


# A rule gets the incoming gradient g, the result and the argument.
lambert = tl.elementwise(solve, lambda g, w, x: g * np.exp(-w) / (1 + w), name="lambert")


def main() -> None:
    points = np.array([0.5, 1.0, 2.0])
    tl.gradcheck(lambert, points, order=2)
    print("gradcheck passed, to second order\n")

    x = tl.Value(1.0)
    w = lambert(x)
    w.backward()
    print(f"W(1)                 {w:.8f}")
    print(f"W'(1), reverse mode  {x.grad:.8f}")
    print(f"W'(1), forward mode  {tl.jvp(lambert, (1.0,), (1.0,))[1]:.8f}")
    print(f"W''(1)               {tl.hessian(lambert)(1.0):.8f}")
    print(f"W'({points})    {tl.vmap(tl.grad(lambert))(points)}")

    print("\nWith a mistake in the rule, gradcheck says:\n")
    wrong = tl.elementwise(solve, lambda g, w, x: -g * np.exp(-w) / (1 + w), name="lambert")
    try:
        tl.gradcheck(wrong, points)
    except AssertionError as error:
        print(error)


if __name__ == "__main__":
    main()
