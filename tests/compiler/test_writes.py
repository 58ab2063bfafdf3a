"""Writes that update memory in place, and long programs whose steps share their code."""

import random
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tinygrad_lite.compiler.lowering import schedule, templates
from tinygrad_lite.compiler.running import frame, scratch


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
        lines += rng.choice(
            [[], [], [], ["old = a"], ["b = a"], ["a, b = b.T, a"], ["s = s + a[i] @ b[0]"]]
        )
    source = f"def f(x, y):\n a, b, old, s, n = 1.5 * x, y, y, 0.0, {n}\n for i in range({steps}):"
    source += "".join(f"\n  {line}" for line in lines) + "\n return s + np.sum(a * np.cos(b) + old)"
    exec(source, namespace := {"np": np, "tl": tl})
    return source, namespace["f"], np.random.default_rng(seed).normal(size=(2, n, n))


@pytest.fixture(params=["whole", "templates", "general templates"])
def lowering(request, monkeypatch):
    monkeypatch.setattr(frame, "is_repetitive", lambda terms: request.param != "whole")
    if request.param == "general templates":  # lengths and strides come from the table
        monkeypatch.setattr(templates, "OWN_SHARE", 2)
    monkeypatch.setattr(templates, "THREADS_FROM", 12)
    monkeypatch.setattr(schedule, "THREADS_FROM", 1)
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


def substitution(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / (a[i, i] + len(b))
    return np.sum(x**2)


def test_slices_that_grow_share_their_code_and_are_not_copied():
    rng = np.random.default_rng(0)
    (_, few, _, _), (_, distinct, calls, memory) = (
        figures(assert_compiles_right(substitution, rng.random((n, n)), rng.random(n)))
        for n in (30, 120)
    )
    assert distinct <= few + 2 and calls == 0
    assert memory < 8 * 120 * 12  # a copy of each x[:i] would take 8 * 120 * 60


def heat(u, k, steps=14):
    u = u.copy()
    for _ in range(steps):
        flow = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += k[1:-1, 1:-1] * flow
        u[:, 0] = u[:, 1]
    return np.sum(u**2)


def test_a_stencil_keeps_only_what_its_gradient_reads():
    u, k = np.random.default_rng(0).random((2, 40, 50)) / 5
    linear = figures(assert_compiles_right(lambda u: heat(u, k), u))
    assert linear[3] < 5 * u.nbytes  # no step reads the state again
    assert u.nbytes * 14 < figures(assert_compiles_right(heat, u, k))[3] < u.nbytes * (14 + 8)


def test_what_a_mask_discards_leaves_no_trace(lowering):
    def f(u):
        u = u.copy()
        for _ in range(3):
            u[1:-1] = np.log(1 + np.abs(u[2:] - u[:-2]))
        return u

    u = np.array([-0.0, *np.arange(30.0), np.inf, 1, np.nan], np.float32)
    got = tl.jit(f)(u)
    assert_allclose(got, f(u), 1e-6, strict=True)
    assert np.signbit(got[0])


def test_writes_at_traced_indices_and_gathers_of_growing_length(lowering):
    def f(x, order):
        x, total = x.copy(), 0.0
        for i in range(1, 7):
            total = total + np.sum(np.sin(x[order[:i]]))
            x[order[:i]] = x[:i] ** 2
            np.add.at(x, order[i:], 0.5 * x[i])
            x[i:] = np.cumsum(x[i:]) / 9  # which NumPy computes
        return total + x @ x

    both, x = tl.value_and_grad(f), np.linspace(-1, 1, 9)
    compiled = tl.jit(both)
    for order in np.random.default_rng(0).integers(-9, 9, (2, 8)):
        value, gradient = compiled(x, order)
        assert_allclose(value, f(x, order))
        assert_allclose(gradient, both(x, order)[1])


def test_results_that_are_versions_of_one_array(lowering):
    def f(x):
        y, seen = x + 1, []
        for i in range(3):
            seen.append(y.copy())
            y[i] = y[i - 1] * 2
        return *seen, y, y.T, y[::-1], y.copy(), x

    x = np.arange(12).reshape(3, 4)
    for got, expected in zip(tl.jit(f)(x), f(x), strict=True):
        assert_allclose(got, expected, 0, strict=True)
    assert x[0, 0] == 0


def test_a_native_loop_among_the_writes(lowering):
    def f(x):
        x = x.copy()
        for i in range(2):
            last, each = tl.scan(lambda c, v: (np.sin(c + v), c * v), x[i], x)
            x[1:], x[i] = each[:-1], last
        return np.sum(x**2)

    assert_compiles_right(f, np.linspace(0, 1, 5))


def test_two_writes_into_copies_of_one_array(lowering):
    def f(x):
        first = x + 1
        second, before = first.copy(), first[1:].copy()
        first[0] = 7
        second[1:] = 2 * before[::-1]  # too much to save, so this one starts from a copy
        return first, second

    x = np.arange(5.0)
    assert_allclose(tl.jit(f)(x), f(x), 0)


def test_python_numbers_keep_their_meaning(lowering):
    def f(x, i):
        return x * -(10**20), x / 2**63, x < 0.1, i + 3, i == 300, i < 10**20, x**3

    args = np.float32([0.1, 2]), np.uint8([44, 255])
    for got, expected in zip(tl.jit(f)(*args), f(*args), strict=True):
        assert got.dtype == expected.dtype
        assert_allclose(got, expected, 1e-6)


def test_an_integer_too_large_for_numpy_can_be_written(lowering):
    def f(x):
        x = x + np.full_like(x, -(10**20))
        x[0] = 10**20
        return x

    assert tl.jit(f)(np.ones(2)).tolist() == f(tl.Value([1, 1])).data.tolist() == [1e20, -1e20]
    with pytest.raises(OverflowError):
        tl.jit(lambda x: x.__setitem__(0, 10**20))(np.arange(2))


def test_an_array_that_is_cut_into_columns(lowering):
    def f(x):
        y = np.zeros_like(x)
        for k in range(1, x.shape[-1]):
            y[..., k] = np.sin(y[..., k - 1]) * x[..., k] + x[..., k - 1]
        return np.sum(y.ravel() * np.arange(y.size)) + np.sum(y[0] @ x[1].T)

    assert_compiles_right(f, np.random.default_rng(0).normal(size=(2, 5, 12)))


def test_short_sums_whose_strides_vary():
    def f(x):
        y = np.zeros_like(x)
        for i in range(2, 30):
            y[i] = np.sum(x[: 3 * i : i]) + x[: 2 * i : i] @ x[i : 3 * i : i]
        return np.sum(y**2)

    assert_compiles_right(f, np.linspace(0, 1, 90))


STEPS = [
    "p.sum(0) + p.max(-2) + p.min()",
    "p.sum(-1, keepdims=True) * p",
    "p @ p[0] + p[:, 0] @ (p * p)[:, -1]",
    "p[None, :2] @ np.stack([p, p]).mT",
    "p.T[np.arange(len(p)) % 2] * p[[0, -1, 0]].sum(0)[0]",
    "tl.at(p)[np.arange(len(p)) // 2].add(p * p)[::-1]",
    "tl.at(p)[[1, 1], [0, 1]].set(p[0, :2]).reshape(-1)",
    "np.where(p > 0, np.exp(p), p[:, :1]) / np.concatenate([2 + p[1:] ** 2, 3 + p[:1] ** 2])",
]


@pytest.mark.parametrize("k", range(len(STEPS)))
def test_steps_whose_lengths_and_strides_vary(k, monkeypatch):
    monkeypatch.setattr(frame, "is_repetitive", lambda terms: True)
    monkeypatch.setattr(templates, "OWN_SHARE", 2)
    step = eval(f"lambda p: {STEPS[k]}")
    parts = [np.s_[:3, :4], np.s_[:9, 1:12], np.s_[::-2, ::3], np.s_[:2, :9:5], np.s_[:6:3, 4:0:-2]]

    def f(x):
        return sum(np.sum(np.sin(step(x[part]))) for part in parts)

    assert_compiles_right(f, np.random.default_rng(k).normal(size=(13, 14)))
