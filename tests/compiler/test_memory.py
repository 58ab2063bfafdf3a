"""Who sees a change in place, and how much memory a compiled function holds."""

import gc
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tests.compiler.checks import X

pytestmark = pytest.mark.filterwarnings("ignore:tl.jit")
N = 20_011


@pytest.fixture
def memory():
    """Gives the bytes in use and their peak since the last look, with no help from `gc`."""

    def look():
        found = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        return found

    gc.disable()
    tracemalloc.start()
    yield look
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("size", [3, N])
@pytest.mark.parametrize("hold", [lambda w: w, lambda w: (w,), lambda w: w[None]])
def test_a_name_for_the_data_sees_updates_in_place(size, hold, backend):
    p = tl.Value(np.ones(size))
    held = hold(p.data)

    @tl.jit
    def step():
        p.data -= 0.1 * held[0]

    @tl.jit
    def halve():
        with tl.no_grad():
            p[...] = p / 2

    for _ in range(3):
        step()
    assert_allclose(p.data, 0.729)
    halve(), halve()
    assert_allclose([held[0] * np.ones(size), p.data], 0.729 / 4)
    assert "not compiled" not in halve.report()


@pytest.mark.parametrize(
    "alias",
    [
        np.asarray,
        np.ascontiguousarray,
        np.atleast_1d,
        lambda x: np.asarray(x, float),
        lambda x: np.array(x, copy=False),
        lambda x: x.astype(float, copy=False),
        lambda x: x.real,
        np.array,
    ],
)
def test_an_array_and_its_alias_change_together(alias):
    def through_the_alias(x):
        y = alias(x)
        y += 1
        return x * 1

    def through_the_original(x):
        y = alias(x)
        x += 1
        return y * 1

    for f in (through_the_alias, through_the_original):
        compiled = tl.jit(f)
        for start in (X, X + 5):
            a, b = start.copy(), start.copy()
            assert_array_equal([compiled(a), a], [f(b), b])


def test_whether_a_reshape_is_a_view_follows_the_layout():
    def f(x):
        x.reshape(-1)[0] = 9
        return x * 1

    compiled = tl.jit(f)
    for order in "CFC":
        assert compiled(np.zeros((2, 2), order=order))[0, 0] == (9 if order == "C" else 0)


def test_large_values_are_written_over_only_when_that_cannot_be_seen():
    def step(i):
        a.grad = b.grad = None
        np.sum(a * b[::-1] + a[i]).backward()
        a.data, b.data, c.data = b.data - 1e-6 * a.grad, a.data * 0.5, c.data[::-1] + a.data

    outcomes = []
    for f in (step, tl.jit(step)):
        a, b, c = (tl.Value(np.linspace(k, 2, N)) for k in range(3))
        f(np.int64(0)), f(np.int64(1))
        kept, graph = [a.data, a.grad[1:], b.detach()], np.sum(c * c)
        f(np.int64(2)), f(np.int64(3))
        with pytest.raises(IndexError):
            f(np.int64(N))
        graph.backward()
        outcomes.append([a.data, b.data, c.data, c.grad, kept[0], kept[1], kept[2].data])
    for got, expected in zip(*outcomes, strict=True):
        assert_allclose(got, expected, atol=1e-12)


def test_an_error_before_zero_grad_leaves_the_gradient():
    w = tl.Value(np.ones(N))

    @tl.jit
    def step(i):
        loss = np.sum(w * w[i])
        w.grad = None
        loss.backward()

    step(np.int64(1))
    with pytest.raises(IndexError):
        step(np.int64(N))
    assert w.grad[:3].tolist() == [1, N + 1, 1]


def test_a_step_holds_no_second_copy_of_weights_moments_or_gradients(memory):
    def train(wrap):
        w = tl.Value(np.ones((500, 500)))
        optimizer = tl.optim.Adam([w], lr=0.01)

        @wrap
        def step(x):
            optimizer.zero_grad()
            np.sum(np.tanh(x @ w)).backward()
            optimizer.step()

        for _ in range(3):
            before, _ = memory()
            step(np.linspace(-0.001, 0.002, 1000).reshape(2, 500))
        return memory()[1] - before, w.data

    (growth, got), (_, expected) = train(tl.jit), train(lambda f: f)
    assert_allclose(got, expected)
    assert growth < got.nbytes / 10


def test_versions_hold_bounded_memory_and_free_it(memory, monkeypatch):
    monkeypatch.setitem(tl.jit.__globals__, "MAX_BYTES", 20_000_000)
    f = tl.jit(lambda x: np.sum(np.sort(np.exp(x) + np.arange(len(x)))[::2]))
    f(X)
    before, _ = memory()
    for n in range(6):
        f(np.zeros(250_000 + n))
    assert 1e7 < memory()[0] - before < 2.3e7
    del f
    for _ in range(500):  # a helper thread may still be on its way out of the last kernel
        if memory()[0] - before < 3e6:
            break
        time.sleep(0.01)
    assert memory()[0] - before < 3e6
