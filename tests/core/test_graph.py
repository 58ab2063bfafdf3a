"""The backward pass, and the life of a graph."""

import copy
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tests.memory import peak

SIZES = pytest.mark.parametrize("n", [2, 2_000, 10_000])


def test_a_deep_graph():
    y = x = tl.Value(1.0)
    for _ in range(100_000):
        y = y + x
    y.backward()
    assert x.grad == 100_001
    y2, x2 = pickle.loads(pickle.dumps((y, x)))
    y2.backward()
    assert x2.grad == 200_002
    last = weakref.ref(x)
    del x, y
    assert last() is None


def test_leaves_accumulate_and_the_values_between_do_not():
    x = tl.Value(3.0)
    y = 5 * x * x
    y.backward()
    y.backward()
    assert x.grad == 60
    h = x * x
    (2 * h).backward()
    x.grad = None
    (5 * h).backward()
    assert (x.grad, h.grad) == (30, 5)


def test_the_gradient_to_start_from():
    x = tl.Value([1.0, 2.0])
    with pytest.raises(ValueError, match="needs a scalar"):
        (x * x).backward()
    with pytest.raises(ValueError, match="shape"):
        (x * x).backward([1, 2, 3])
    with pytest.raises(RuntimeError, match="no graph"):
        x.detach().sum().backward()
    assert x.grad is None
    (x * x).backward([1, 10])
    x[:1].backward()
    x[1].backward(2)
    assert_array_equal(x.grad, [3, 42])


@SIZES
@pytest.mark.parametrize(
    "run",
    [
        lambda f, x: f(tl.Value(x)).backward(),
        lambda f, x: tl.grad(f)(x),
        lambda f, x: tl.jvp(f, (x,), (x,)),
        lambda f, x: tl.hvp(f)(x, x),
        lambda f, x: tl.vmap(tl.grad(f))(x[None]),
    ],
)
def test_a_graph_is_freed_without_the_garbage_collector(run, n):
    nodes = []

    def f(x):
        h = np.sin(x)[::-1] * x[0]
        y = np.linalg.norm(h[[0, 1]] @ np.ones((2, 2)))
        nodes.extend(map(weakref.ref, (x, h, y)))
        return y

    gc.disable()
    try:
        run(f, np.ones(n))
        assert [node() for node in nodes] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_graph_stands_alone(clone):
    x = tl.Value(3.0, name="x")
    x2, y2 = clone((x, x * x))
    y2.backward()
    assert (x2.name, x2.grad, x.grad) == ("x", 6, None)


def test_threads_add_up_their_gradients():
    x = tl.Value(np.ones(20_000))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: x.sum().backward(), range(400)))
    assert set(x.grad) == {400}


def test_no_grad_belongs_to_its_thread():
    inside, done = threading.Event(), threading.Event()

    @tl.no_grad()
    def quiet():
        inside.set()
        done.wait(10)
        return (tl.Value(3.0) * 2).requires_grad

    with ThreadPoolExecutor() as pool:
        recorded = pool.submit(quiet)
        inside.wait(10)
        x = tl.Value(3.0)
        (x * x).backward()
        done.set()
        assert (x.grad, recorded.result()) == (6, False)


@SIZES
def test_changing_an_array_later_does_not_change_the_gradient(n):
    x, c, index = tl.Value(np.full(n, 5.0)), np.full(n, 2.0), np.zeros(n, int)
    mask, seen = index == 0, x.data
    h = np.exp(x - 5)
    y = np.sum(x * c + x * x + x[index] + np.where(mask, x, 0) + h + x[::-1] ** 2) + x @ c
    c[:], index[:], mask[:], seen[:], h.data[:] = 9, 1, False, 9, 9
    x.data *= 2
    y.backward()
    assert_array_equal(x.grad, 26 + n * (np.arange(n) == 0))


@SIZES
def test_a_buffer_that_is_refilled_in_a_loop(n):
    def f(x):
        buffer, total = np.zeros(n), 0
        for k in range(4):
            buffer[0] = k
            total = total + x @ buffer + np.sum(buffer * x)
        return total

    assert tl.grad(f)(np.ones(n))[0] == 12


@SIZES
def test_gradients_share_no_memory(n):
    a, b = tl.Value(np.ones(n)), tl.Value(np.ones(n))
    c, seed = a + b, np.ones(n)
    c.backward(seed)
    a.grad *= 5
    c.grad *= 7
    seed *= 9
    assert_array_equal(b.grad, 1)
    da, db = tl.grad(lambda a, b: np.sum((a + b) * np.arange(n)), (0, 1))(seed, seed)
    da *= 5
    assert_array_equal(db, np.arange(n))


@pytest.mark.parametrize("n", [8_000, 50_000])
def test_a_loop_keeps_one_copy_of_a_constant(n):
    c = np.ones(n)
    assert peak(tl.grad(lambda x: sum(x @ c for _ in range(100))), c) < 20 * c.nbytes


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i, 0],
        lambda x, i: x[i][1],
        lambda x, i: x[i : i + 2],
        lambda x, i: x[[i, i + 1], 0],
        lambda x, i: x[np.array([i, i]), 1:],
        lambda x, i: x[:1, [i, i + 1]],
    ],
)
def test_a_loop_over_entries_makes_one_dense_gradient(pick, monkeypatch):
    x, made = np.ones((300, 300)), []
    zeros = np.zeros
    monkeypatch.setattr(np, "zeros", lambda *a: made.append(out := zeros(*a)) or out)
    g = tl.grad(lambda x: sum(np.sum(pick(x, i) ** 2) for i in range(50)))(x)
    assert sum(out.size >= x.size for out in made) == 1
    assert_allclose(g.sum(), 100 * pick(x, 0).size)


def test_a_convolution_is_not_quadratic_at_second_order(monkeypatch):
    work, correlate = [], np.correlate

    def counted(x, kernel, mode):
        work.append((len(x) - len(kernel) + 1) * len(kernel))
        return correlate(x, kernel, mode)

    monkeypatch.setattr(np, "correlate", counted)
    x = np.ones(1_000)
    tl.hvp(lambda x: np.sum(np.convolve(x, x[:3]) ** 2))(x, x)
    assert max(work) < 4 * len(x)


def test_a_transform_keeps_only_the_arrays_that_rules_read():
    def f(x):
        for _ in range(50):
            x = 0.5 * x + 1
        return x.sum()

    x = np.ones(50_000)
    assert peak(tl.grad(f), x) < 8 * x.nbytes
