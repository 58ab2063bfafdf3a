"""Writes that update memory in place, and long programs whose steps share their code."""

import random
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tinygrad_lite.compiler.lowering import schedule, templates
from tinygrad_lite.compiler.running import program, scratch


def figures(compiled):
    """Kernels run, distinct kernels, NumPy calls and bytes of scratch memory."""
    return [int(n) for n in re.findall(r"\d+", compiled.report().replace(",", ""))[:4]]


def assert_compiles_right(f, *args, rtol=1e-9):
    """The value is NumPy's, and the gradient eager mode's, on the second call too."""
    both = tl.value_and_grad(f, argnums=tuple(range(len(args))))
    compiled = tl.jit(both)
    for scale in (1.0, 0.5):
        scaled = [scale * x for x in args]
        value, gradients = compiled(*scaled)
        assert_allclose(value, f(*scaled), rtol)
        for got, expected in zip(gradients, both(*scaled)[1], strict=True):
            assert_allclose(got, expected, rtol, rtol * np.abs(expected).max())
    return compiled


def random_writes(seed):
    """A few statements on two arrays, in a loop whose index moves and stretches their slices."""
    rng = random.Random(seed)
    n, steps = rng.choice([5, 9, 21]), rng.choice([1, 4])
    lengths = {
        "1": ["i", "0", "-1", "-1 - i"],
        "i": [":i", "1:i + 1", "n - i:"],
        "n - i": ["i:", ":n - i", "-1 - i::-1"],
        "n - 2": ["1:-1", "1:-1", "2:", ":-2"],
        "n": [":", "::-1"],
        "3": [":5:2", "[0, 2, 0]", "[i, 1, -1]"],
    }

    def part(rows, columns):
        name = rng.choice(["a", "a", "b", "b", "x", "old"])
        if rng.random() < 0.15:
            return f"{name}.T[{rng.choice(lengths[rows])}, {rng.choice(lengths[columns])}]"
        return f"{name}[{rng.choice(lengths[rows])}, {rng.choice(lengths[columns])}]"

    lines = []
    for _ in range(rng.randint(1, 4)):
        rows = rng.choice(list(lengths))
        columns = rng.choice([rows] * 3 + list(lengths)[:-1]) if rows != "3" else "n"
        name, key = (
            rng.choice("ab"),
            f"[{rng.choice(lengths[rows])}, {rng.choice(lengths[columns])}]",
        )
        p, q, r = (part(rows, columns) for _ in range(3))
        dot = f"{part('1', 'i')} @ {part('i', '1')} / n"
        values = [p, f"0.5 * ({p} - {q})", f"np.sin({p}) * {q} - {r} / (i + 2)", "0.25", dot]
        values += [f"{name}{key} - 0.3 * {p} * {q}", f"{p} * np.sum({q}) / n**2"]
        how = rng.choice(["set", "set", "add"])
        lines.append(f"{name} = tl.at({name}){key}.{how}({rng.choice(values)})")
        lines += rng.choice([[], [], [], ["old = a"], ["a, b = b.T, a"], ["s = s + a[i] @ b[0]"]])
    source = f"def f(x, y):\n a, b, old, s, n = 1.5 * x, y, y, 0.0, {n}\n for i in range({steps}):"
    source += "".join(f"\n  {line}" for line in lines) + "\n return s + np.sum(a * np.cos(b) + old)"
    exec(source, namespace := {"np": np, "tl": tl})
    return source, namespace["f"], np.random.default_rng(seed).normal(size=(2, n, n))


@pytest.fixture(params=["whole", "templates", "general templates"])
def lowering(request, monkeypatch):
    monkeypatch.setattr(program, "is_repetitive", lambda terms: request.param != "whole")
    if request.param == "general templates":  # lengths and strides come from the table
        monkeypatch.setattr(templates, "OWN_SHARE", 2)
    else:
        monkeypatch.setattr(schedule, "THREADS_FROM", 0)
        monkeypatch.setattr(schedule, "CHUNK_FROM", 100)


@pytest.mark.parametrize("seed", range(8))
def test_random_writes(seed, lowering):
    source, f, args = random_writes(seed)
    print(source)
    assert_compiles_right(f, *args)


def test_gaps_in_scratch_memory_are_split_and_joined():
    heap = scratch._Heap()
    assert [heap.take(size) for size in (10, 20, 30, 5)] == [0, 10, 30, 60]
    heap.give_back(0, 10)
    heap.give_back(30, 30)
    assert [heap.take(8), heap.take(8)] == [0, 30]
    for start, size in ((30, 8), (10, 20), (60, 5)):
        heap.give_back(start, size)
    assert (heap.take(60), heap.end) == (8, 68)
