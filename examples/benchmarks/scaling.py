"""Time each interface at one size and at ten times that, and print a Markdown table."""

import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
from report import number
from workloads import pendulums, rosenbrock

import tinygrad_lite as tl

FOLDER = TemporaryDirectory()


def chain(nodes: int, value: Callable = tl.Value) -> tl.Value:
    y, w = value(1.0), value(0.5)
    for _ in range(nodes // 2):
        y = y * w + w
    return y


def checkpoint(weights: int) -> Callable:
    state, path = {"weight": np.ones(weights, "float32")}, Path(FOLDER.name, "model.npz")
    return lambda: (tl.save(path, state), tl.load(path))


def inference(rows: int) -> Callable:
    model = tl.nn.Sequential(tl.nn.Linear(64, 64), tl.nn.ReLU(), tl.nn.Linear(64, 10))
    return given(tl.no_grad(model), np.ones((rows, 64), "float32"))


def compiling(steps: int) -> Callable:
    return lambda: tl.jit(tl.grad(lambda *a: pendulums(np, *a)))(np.ones(64), np.ones(steps))


def given(f: Callable, *arguments: object) -> Callable:
    return lambda: f(*arguments)


# Each takes a size, and returns the function to measure.
JOBS = {
    "scalar nodes, built and swept": (100_000, lambda n: lambda: chain(n).backward()),
    "entries in Rosenbrock's gradient": (
        1_000_000,
        lambda n: given(tl.grad(lambda x: rosenbrock(np, x)), np.ones(n)),
    ),
    "rows through an MLP under no_grad": (1_000, inference),
    "nodes drawn as SVG": (10_000, lambda n: given(tl.draw, chain(n), Path(FOLDER.name, "a.svg"))),
    "weights saved and loaded": (1_000_000, checkpoint),
    "loop steps compiled": (100, compiling),
}


def peak(f: Callable) -> int:
    tracemalloc.start()
    try:
        f()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def import_time() -> float:
    code = "import numpy, timeit; print(timeit.timeit('import tinygrad_lite', number=1))"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9))


def main() -> None:
    from micrograd.engine import Value as Micrograd

    print("|  | ms | ms at 10× | peak MB | peak MB at 10× |\n| :-- | --: | --: | --: | --: |")
    for name, (size, build) in JOBS.items():
        jobs = build(size), build(10 * size)
        times = [1e3 * min(repeat(job, "gc.enable()", number=1, repeat=5)) for job in jobs]
        cells = map(number, times + [peak(job) / 1e6 for job in jobs])
        print(f"| {size:,} {name} | {' | '.join(cells)} |")
    ours, theirs = (peak(given(chain, 10_000, kind)) // 10_000 for kind in (tl.Value, Micrograd))
    print(f"\nA scalar node takes {ours} bytes, and micrograd's {theirs}.")
    print(f"The import adds {1e3 * import_time():.0f} ms to NumPy's.")


if __name__ == "__main__":
    main()
