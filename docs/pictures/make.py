"""Regenerate every picture in this folder: python docs/pictures/make.py [folder [suffix]]"""

import runpy
import sys
from pathlib import Path

import numpy as np

import tinygrad_lite as tl

HERE = Path(__file__).resolve().parent


def example(name: str) -> dict:
    return runpy.run_path(str(HERE.parents[1] / "examples" / f"{name}.py"))


def xor(path: Path) -> None:
    module = example("xor")
    module["draw"](module["train"](jit=False), path)
    path.with_suffix(".html").unlink()


def fit(path: Path) -> None:
    module = example("regression")
    x, y = module["noisy_line"]()
    module["plot"](x, y, *module["fit"](x, y, jit=False), path.with_suffix(".png"))


def line(path: Path) -> None:
    a, b = tl.Value(2.0), tl.Value(1.0)
    x, y = tl.Value(3.0, requires_grad=False), tl.Value(10.0, requires_grad=False)
    f = a * x + b
    L = (y - f) ** 2
    L.backward()
    tl.draw(L, path, names=locals())
    tl.draw(L, path.with_stem("line-every-op"), names=locals(), every_op=True)


def mlp(path: Path) -> None:
    tl.seed(0)
    model = tl.nn.Sequential(tl.nn.Linear(4, 16), tl.nn.Tanh(), tl.nn.Linear(16, 3))
    random = np.random.default_rng(0)
    x = tl.Value(random.normal(size=(32, 4)), name="x", requires_grad=False)
    scores = model(x)
    loss = tl.nn.mse_loss(scores, np.zeros((32, 3)))
    loss.backward()
    tl.draw(loss, path, names=locals())


def new_op(path: Path) -> None:
    inverse = tl.primitive(np.linalg.inv, lambda g, y, a: -y.T @ g @ y.T, name="inverse")
    A, b = tl.Value([[2.0, 1.0], [0.0, 4.0]]), tl.Value([1.0, 2.0])
    x = inverse(A) @ b
    energy = np.sum(x**2)
    energy.backward()
    tl.draw(energy, path, names=locals())


def nan(path: Path) -> None:
    p, q = tl.Value([1.0, 2.0]), tl.Value([1.0, 2.0])
    d = p - q
    distance = np.sqrt(np.sum(d * d))
    loss = 3 * distance
    loss.backward()
    tl.draw(loss, path, names=locals())


def chain(path: Path) -> None:
    x = y = tl.Value(1.0)
    for _ in range(100_000):
        y = y + x
    y.backward()
    tl.draw(y, path)


def main(folder: str | Path = HERE, suffix: str = ".svg") -> None:
    for make in (xor, fit, line, mlp, new_op, nan, chain):
        path = Path(folder, make.__name__.replace("_", "-") + suffix)
        make(path)
    print(f"Wrote the pictures to {folder}")


if __name__ == "__main__":
    main(*sys.argv[1:])
