"""A compiled function gives what the plain one gives, or an error that names the line."""

import collections
import contextlib
import dataclasses
import functools
import gc
import math
import multiprocessing
import pickle
import random
import signal
import sys
import threading
import time
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tests.compiler.checks import counting_compiles, follows, refuses
from tinygrad_lite.compiler.jit import MAX_VERSIONS

pytestmark = pytest.mark.filterwarnings("ignore:tl.jit has compiled")

X = np.array([1.0, 2.0, 3.0])
SCALE = 2.0
TABLE = np.array([1.0, 10.0, 100.0])


def scaled(x):
    return x * SCALE


# What the function reads from outside


def test_a_global_read_by_a_helper(monkeypatch):
    follows(lambda x: scaled(x) + 1, lambda: monkeypatch.setitem(globals(), "SCALE", 3.0))


def test_a_closure_variable_and_a_replaced_helper():
    k, helper = 1.0, np.sin

    def change(new_k, new_helper):
        nonlocal k, helper
        k, helper = new_k, new_helper

    follows(
        lambda x: helper(x) / k,
        lambda: change(2.0, np.sin),
        lambda: change(2.0, np.cos),
        lambda: change(X, np.cos),
    )


def test_container_entries():
    config = {"a": [1.0, {"b": 2.0}], "long": [1.0] * 100}
    seen, queue = {1}, collections.deque([1.0])
    follows(
        lambda x: (
            x * config["a"][1]["b"] + len(config["a"]) + sum([*config["long"], *seen, *queue])
        ),
        lambda: config["a"][1].update(b=5.0),
        lambda: config["a"].append(0),
        lambda: config["long"].__setitem__(70, 3.0),
        lambda: config["long"].append(1.0),
        lambda: seen.add(4),
        lambda: queue.__setitem__(0, 9.0),
    )


def test_attributes_of_objects_classes_and_modules():
    class Settings:
        shared = 1.0

        def __init__(self):
            self.own, self._hidden = 1.0, 1.0

        @property
        def hidden(self):
            return self._hidden

        def __call__(self, x):
            return x * self.own + self.shared

    @dataclasses.dataclass(slots=True)
    class Slots:
        value: float

    s, slots, space = Settings(), Slots(1.0), types.SimpleNamespace(k=1.0)
    module = types.ModuleType("settings")
    module.k = 1.0
    follows(
        lambda x: s(x) + s.hidden + slots.value + space.k * module.k,
        lambda: setattr(s, "own", 2.0),
        lambda: setattr(Settings, "shared", 5.0),
        lambda: setattr(s, "shared", 7.0),
        lambda: setattr(s, "_hidden", 3.0),
        lambda: setattr(slots, "value", 3.0),
        lambda: setattr(space, "k", 3.0),
        lambda: setattr(module, "k", 3.0),
    )


def test_state_behind_partials_defaults_decorators_and_getattr():
    weights, default, names = [1.0], [1.0], ["depth"]
    box = types.SimpleNamespace(**{names[0]: 1.0})

    @tl.no_grad()
    def inner(w, x, d=default):
        return x * w[0] + d[0] * getattr(box, names[0])

    follows(
        functools.partial(inner, weights),
        lambda: weights.__setitem__(0, 2.0),
        lambda: default.__setitem__(0, 2.0),
        lambda: setattr(box, names[0], 2.0),
    )


def test_state_read_by_a_users_rule():
    slope = [2.0]
    op = tl.elementwise(lambda x: x * slope[0], lambda g, y, x: g * slope[0])
    follows(tl.grad(lambda x: np.sum(op(x) ** 2)), lambda: slope.__setitem__(0, 3.0))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, c: x * c,
        lambda x, c: x * c.sum(),
        lambda x, c: x * float(c[0]),
        lambda x, c: x * math.exp(c[0]),
        lambda x, c: x if c[0] > 1.5 else -x,
        lambda x, c: x * np.asarray(c),
        lambda x, c: x * c.tolist()[0],
        lambda x, c: x * np.fft.fft(c).real,
        lambda x, c: x * c[c > 1.5].sum(),
        lambda x, c: x * scipy.special.softmax(c),
        lambda x, c: x * (c if isinstance(c, np.ndarray) else 0),
    ],
)
@pytest.mark.parametrize("holder", [list, tuple])
def test_a_captured_array_changed_in_place(use, holder, backend):
    held = holder([np.array([1.0, 2.0, 4.0])])
    follows(lambda x: use(x, held[0]), lambda: held[0].__setitem__(0, 3.0))
    assert type(held[0]) is np.ndarray


def test_captured_arrays_are_read_live_without_recompiling(monkeypatch):
    traces, data = counting_compiles(monkeypatch), {"x": X.copy(), "pair": (X.copy(), [1.0])}
    follows(
        lambda w: w * data["x"] / data["x"].sum() + data["pair"][0],
        lambda: data["pair"][0].fill(2.0),
        lambda: data["x"].fill(1.0),
        lambda: data.update(x=X[::-1]),
    )
    assert len(traces) == 1
    follows(lambda x: x * data["pair"][1][0], lambda: data["pair"][1].insert(0, 2.0))
    default = X.copy()
    follows(lambda x, c=default: x * c, lambda: default.fill(2.0))


def test_a_captured_table():
    frame = pd.DataFrame({"a": X, "b": X**2})
    follows(
        lambda x: x * frame["a"],
        lambda: frame.__setitem__("a", X + 1),
        lambda: setattr(frame, "columns", frame.columns[::-1]),
    )


def test_one_method_serves_two_objects():
    class Scaler:
        def __init__(self, k):
            self.k = k

        @tl.jit
        def apply(self, x):
            return x * self.k

    a, b = Scaler(2.0), Scaler(3.0)
    assert [a.apply(1.0), b.apply(1.0), a.apply(1.0)] == [2, 3, 2]
    a.k = 4.0
    assert a.apply(1.0) == 4


def test_an_unrelated_attribute_or_global_does_not_recompile(monkeypatch):
    class Model(tl.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.history = tl.nn.Linear(3, 1), []

        def forward(self, x):
            return self.layer(x)

    traces, model = counting_compiles(monkeypatch), Model()
    predict = tl.jit(lambda x: model(x).data)
    for _ in range(3):
        model.history.append(predict(X))
    assert len(traces) == 1


# What cannot be compiled


def test_random_numbers_and_clocks_are_refused():
    rng, own = np.random.default_rng(0), random.Random(0)
    normal = rng.normal
    refuses(lambda x: x + np.random.rand(), X, match="random", line="np.random.rand")
    refuses(lambda x: x + random.random(), X, match="random", line="random.random")
    refuses(lambda x: x + rng.normal(), X, match="random", line="rng.normal")
    refuses(lambda x: x + own.random(), X, match="random", line="own.random")
    refuses(lambda x: x + normal(), X, match="random", line="normal()")
    refuses(lambda x: x + np.random.default_rng().normal(), X, match="random", line="default_rng")
    refuses(lambda x: x + time.perf_counter(), X, match="clock", line="perf_counter")
    follows(lambda x: x + np.random.default_rng(0).normal())


def test_side_effects_are_refused_and_undone():
    log, state, batches, count = [], types.SimpleNamespace(calls=0), iter([X, X]), 0
    data = X.copy()

    def counts(x):
        state.calls += 1
        return x

    def rebinds(x):
        nonlocal count
        count += 1
        return x

    def leaks(x):
        global LAST
        LAST = x

    refuses(lambda x: log.append(x), X, match="changes `log`", line="log.append")
    refuses(counts, X, match="changes `state.calls`", line="state.calls += 1")
    refuses(rebinds, X, match="changes `count`", line="count += 1")
    refuses(leaks, X, match="changes `LAST`", line="LAST = x")
    refuses(lambda x, c=data: c.fill(0), X, match="changes", line="c.fill")
    refuses(lambda x: x + next(batches), X, match="iterator", line="next(batches)")
    refuses(lambda xs: xs.append(1.0), [X], match="list or dict", line="xs.append")
    assert (log, state.calls, count, "LAST" in globals()) == ([], 0, 0, False)
    assert_array_equal(data, X)


def test_an_object_that_would_hold_stand_ins_is_refused():
    refuses(lambda x: types.SimpleNamespace(y=x), X, match="named tuples", line="SimpleNamespace")


# Arguments and results


def test_earlier_results_stay(backend):
    f = tl.jit(lambda x: (x * 2, x, np.ones(3), x.T))
    first = f(X)
    for part in f(X + 1):
        part += 1
    assert_array_equal(first, [2 * X, X, np.ones(3), X])
    assert_array_equal(f(X), first)
    assert not any(np.shares_memory(part, X) for part in first)


def test_any_layout_shape_and_dtype(backend):
    def f(a, b):
        return a * 2 - b

    compiled, m = tl.jit(f), np.arange(16.0).reshape(4, 4)
    for a, b in [
        (m, m),
        (m, m + 1),
        (m.T, m[::-1]),
        (np.broadcast_to(m[0], (4, 4)), m),
        (m[::2], m[1::2]),
        (m.astype(np.float32), 0.5),
        (m.astype(np.float32), np.float64(0.5)),
        (m.astype(np.uint8), m.astype(np.int32)),
        (m.astype(np.float16), m > 3),
        (m.astype(">f8"), m),
        (m[:0], m[0]),
        (np.array(2.0), np.float32(1)),
        (np.int64(2), np.True_),
    ]:
        assert_array_equal(compiled(a, b), f(a, b), strict=True)


def test_one_true_and_one_point_zero_differ():
    f = tl.jit(lambda k: (np.arange(2) * k, k is True))
    results = [f(k) for k in (1, True, 1.0, 1)]
    assert [(y.dtype.kind, flag) for y, flag in results] == [("i", 0), ("i", 1), ("f", 0), ("i", 0)]


@pytest.mark.parametrize("kind", [dict.fromkeys, set])
def test_so_do_keys_that_are_equal(kind, backend):
    table = kind([])
    given, captured = tl.jit(lambda d: list(d)[0]), tl.jit(lambda: list(table)[0])
    for key in 1, True, 1.0, 0.0, -0.0, (1, 2), (1.0, 2):
        table.clear()
        table.update(kind([key]))
        assert repr(given(table)) == repr(captured()) == repr(key)


def test_nested_and_keyword_arguments(backend):
    Pair = collections.namedtuple("Pair", "a b")

    def f(tree, *, scale=None, label="plain"):
        y = tree["x"][0] * (scale or 1) + tree["pair"].b
        return {label: [y, None], "pair": Pair(y.sum(), 3)}

    compiled = tl.jit(f)
    for kwargs in ({}, {"scale": 2}, {"label": "'\n{0}"}, {"scale": None}):
        for tree in ({"x": [X], "pair": Pair(1.0, 2.0)}, {"pair": Pair(1.0, X), "x": (X + 1,)}):
            np.testing.assert_equal(compiled(tree, **kwargs), f(tree, **kwargs))


def test_arrays_changed_in_place(backend):
    def f(x, y):
        row = x[0]
        x += y
        x[1, ::2] = row[1]
        x.T[2] *= 3
        work = np.zeros_like(y)
        work[1:] += x.reshape(-1)[:2]
        velocity[...] = 0.5 * velocity + work
        return row + velocity

    outcomes = []
    for g in (f, tl.jit(f)):
        x, velocity = np.arange(6.0).reshape(2, 3), np.ones(3)
        outcomes.append([g(x, X), g(x, X), g(x, x[1]), x, velocity])
    np.testing.assert_equal(*outcomes)
    with pytest.raises(ValueError, match="read-only"):
        tl.jit(f)(np.broadcast_to(1.0, (2, 3)), X)


def test_values_as_arguments(backend):
    def step(a, b):
        (a * a * b).sum().backward()
        a.data -= 0.1 * a.grad
        return a

    outcomes = []
    for g in (step, tl.jit(step)):
        u, v, w = (tl.Value(X + k) for k in range(3))
        assert [g(u, u), g(u, v), g(v, w), g(w, w), g(w, u)] == [u, u, v, w, w]
        outcomes.append([(p.data, p.grad) for p in (u, v, w)])
    assert_allclose(*outcomes)


@pytest.mark.parametrize("index", [3, -4, 2**62])
def test_an_index_out_of_range_changes_nothing(index, backend):
    w = tl.Value(X)

    @tl.jit
    def step(i):
        w.grad = None
        (w[i] * TABLE[i]).sum().backward()
        w.data = tl.at(w.data)[i].add(w.grad[i])

    step(np.array([0, -1]))
    assert_array_equal(w.data, [2, 2, 103])
    with pytest.raises(IndexError):
        step(np.array([0, index]))
    assert_array_equal(w.data, [2, 2, 103])
    with pytest.raises(IndexError):
        tl.jit(lambda x: x[[0, index]])(X)


def test_numpy_functions_that_we_lack_and_shapes_that_depend_on_data(backend):
    def f(x):
        values, counts = np.unique(x, return_counts=True)
        return values @ counts + scipy.special.j0(x) + np.linalg.pinv(x[None])[0]

    compiled = tl.jit(f)
    for x in (X, X + 1, np.array([1.0, 1.0, 2.0])):
        assert_allclose(compiled(x), f(x))


def test_users_ops_need_nothing_extra(backend):
    cube = tl.elementwise(lambda x, k: k * x**3, lambda g, y, x, k: g * k * 3 * x**2)
    odd = tl.primitive(
        lambda x: sum(map(math.exp, x)), lambda g, y, x: g * np.array([math.exp(v) for v in x])
    )
    f = tl.jit(tl.grad(lambda x, k: np.sum(cube(x, k=k) + cube(x, k=TABLE)) + odd(x)))
    for x, k in ((X, 2.0), (X + 1, 3.0)):
        assert_allclose(f(x, k), 3 * (k + TABLE) * x**2 + np.exp(x))


def test_arrays_of_scalars(backend):
    def rhs(state):
        return np.array([state[1], -np.sin(state[0])])

    follows(lambda x: rhs(x + 0.1 * rhs(x)), args=(X[:2],))


# Training


def make_step():
    tl.seed(0)
    model = tl.nn.Sequential(tl.nn.Linear(3, 4), tl.nn.Dropout(0.3), tl.nn.Linear(4, 1))
    optimizer = tl.optim.Adam(model.parameters(), lr=0.1)

    def step(x):
        optimizer.zero_grad()
        loss = np.mean(model(x) ** 2)
        loss.backward()
        optimizer.step()
        return loss

    return model, optimizer, step


def test_everything_that_changes_between_training_steps(backend):
    histories = []
    for wrap in (lambda f: f, tl.jit):
        model, optimizer, step = make_step()
        step, start, weight = wrap(step), model.state_dict(), model[0].weight
        history = []
        for change in (
            lambda: None,
            lambda: None,
            functools.partial(setattr, optimizer, "lr", 0.01),
            functools.partial(setattr, optimizer, "weight_decay", 0.5),
            functools.partial(weight.data.fill, 0.5),
            functools.partial(setattr, weight, "data", np.ones((4, 3))),
            model.eval,
            model.train,
            functools.partial(model.load_state_dict, start),
            functools.partial(setattr, weight, "requires_grad", False),
        ):
            change()
            loss = step(np.stack([X, -X]))
            history.append([loss.item(), *weight.data.flat, *model[2].weight.grad.flat])
        histories.append(history)
    assert_allclose(*histories, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("data", [2.0, X])
def test_both_ways_to_update_and_gradients_that_accumulate(data, backend):
    outcomes = []
    for wrap in (lambda f: f, tl.jit):
        a, b = tl.Value(data), tl.Value(data)

        def step(params=(a, b)):
            p, q = params
            np.sum(p * q).backward()
            p.data -= 0.1 * p.grad
            with tl.no_grad():
                q -= 0.1 * q.grad

        step = wrap(step)
        for _ in range(4):
            step()
        outcomes.append([a.data, a.grad, b.data, b.grad])
        assert type(a.data) is type(b.grad) is type(data)
    assert_allclose(*outcomes)


def test_a_failed_trace_moves_nothing_and_a_good_one_steps_once():
    w = tl.Value(1.0)

    def step(check):
        (w * w).backward()
        w.data -= 0.25 * w.grad
        return check and len(w)

    with pytest.raises(TypeError):
        tl.jit(step)(True)
    assert (w.data, w.grad) == (1, None)
    tl.jit(step)(False)
    assert (w.data, w.grad) == (0.5, 2)


def test_the_result_of_a_whole_step_says_that_it_has_no_graph():
    loss = tl.jit(make_step()[2])(X)
    for use in (loss.backward, (2 * loss).backward, lambda: tl.draw(loss)):
        with pytest.raises((RuntimeError, ValueError), match="jit"):
            use()


def test_gradients_through_a_compiled_function():
    w = tl.Value(2.0)
    f = tl.jit(lambda x: np.sum(np.sin(w.data * x)))
    assert_allclose(tl.grad(f)(X), 2 * np.cos(2 * X))
    assert_allclose(tl.jit(tl.hessian(f))(X), np.diag(-4 * np.sin(2 * X)))
    assert_allclose(tl.vmap(f)(X), np.sin(2 * X))
    for scale in (1, 2):
        x = tl.Value(X)
        f(x * 1 if scale == 2 else x).backward()
        assert_allclose(x.grad, 2 * np.cos(2 * X))
    g = tl.jit(lambda x: w * x)
    g(3.0).backward()
    assert w.grad == 3 and "backward pass" in g.report()
    with tl.no_grad():
        assert not g(3.0).requires_grad and "native" in g.report()


def test_unused_entries_contribute_nothing(backend):
    f = tl.jit(tl.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 3 * x))))
    with np.errstate(invalid="ignore"):
        assert_array_equal(f(np.array([1.0, 4.0])), [0.5, 0.25])
        assert_array_equal(f(np.array([-4.0, 4.0])), [3, 0.25])
    assert_array_equal(f(np.array([16.0, -1.0])), [0.125, 3])  # compiled again: NumPy would warn
    jacobian = tl.jit(tl.jacobian(np.sqrt))
    for _ in range(2):
        assert_array_equal(jacobian(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])


# The cache


def test_threads_share_a_function():
    total = tl.Value(np.zeros(3), requires_grad=False)

    @tl.jit
    def f(x):
        total.data += 1
        return np.tanh(x[:, None] * TABLE).sum()

    inputs = [np.full(20_000 + k % 2, k / 1000) for k in range(100)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(f, inputs))
    assert_allclose(results, [np.tanh(x[:, None] * TABLE).sum() for x in inputs])
    assert_array_equal(total.data, [100] * 3)


def test_another_thread_can_use_a_captured_array_during_a_trace():
    started, done = threading.Semaphore(0), threading.Semaphore(0)
    pause = tl.primitive(lambda x: (started.release(), done.acquire(), x)[-1], None)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(tl.jit(lambda x: pause(x) * TABLE), X)
        started.acquire()
        seen = TABLE * 2, np.asarray(TABLE), TABLE.sum(), np.unique(TABLE)
        done.release(2)
    np.testing.assert_equal(seen, (TABLE * 2, TABLE, 111, TABLE))
    assert all(type(x) in (np.ndarray, np.float64) for x in seen)
    assert_array_equal(result.result(), X * TABLE)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize("calls_before", [0, 1])
def test_a_child_forked_during_a_call_can_call_too(calls_before):
    started, done, waits = threading.Event(), threading.Event(), [False]
    pause = tl.primitive(lambda x: (waits[0] and (started.set(), done.wait()), x)[-1], None)
    f = tl.jit(lambda x: pause(x) * TABLE)

    def in_child():
        assert type(TABLE) is np.ndarray and f(X).sum() == 321 and gc.isenabled()

    for _ in range(calls_before):
        f(X)
    waits[0] = True
    with ThreadPoolExecutor(1) as pool:
        pool.submit(f, X)
        started.wait()
        waits[0] = False
        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
        done.set()
    child.join(30)
    assert child.exitcode == 0


def test_an_interrupted_call_lets_the_next_one_in():
    def interrupt(frame, event, arg):
        nonlocal countdown
        countdown -= event in ("call", "c_return")  # where Python looks for signals
        if countdown == 0:
            raise KeyboardInterrupt

    f = tl.jit(lambda x: x * 2)
    f(X)
    with ThreadPoolExecutor(1) as pool:
        for k in range(1, 12):
            countdown = k
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                f(X)
                sys.setprofile(None)
            assert pool.submit(lambda: f._lock.acquire(False) and not f._lock.release()).result()


def test_ctrl_c_waits_until_weights_that_are_written_over_are_stored(monkeypatch):
    entry = sys.modules["tinygrad_lite.compiler.running.entry"]
    reused, presses = entry._reused, []
    monkeypatch.setattr(
        entry, "_reused", lambda *args: [*map(signal.raise_signal, presses), reused(*args)][-1]
    )
    w, count = tl.Value(np.zeros(20_000)), tl.Value(0.0)

    @tl.jit
    def step():
        w.data = w.data + 1
        count.data = count.data + 1

    step()
    presses.append(signal.SIGINT)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            step()
    finally:
        signal.signal(signal.SIGINT, handler)
    assert w.data[0] == count.data == 2


def test_the_cache_is_bounded_and_recompiling_is_explained():
    f = tl.jit(lambda x, k: x * k)
    with pytest.warns(RuntimeWarning, match="argument 1, which is not a float") as caught:
        assert [f(2.0, k) for k in range(40)] == list(range(0, 80, 2))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert len(f._versions) == MAX_VERSIONS
    with warnings.catch_warnings(action="error"):
        for k in [38, 39] * 10:
            f(2.0, k)


def test_native_code_and_arguments_are_freed(monkeypatch):
    native, codes = sys.modules["tinygrad_lite.compiler.running.native"], []
    make = native.NativeCode

    def watched(ir):
        codes.append(weakref.ref(code := make(ir)))
        return code

    monkeypatch.setattr(native, "NativeCode", watched)
    f, x, v = tl.jit(lambda x, v: x + v.data), X.copy(), tl.Value(X)
    f(x, v)
    arguments = weakref.ref(x), weakref.ref(v)
    del x, v
    gc.collect()
    assert [ref() for ref in arguments] == [None, None] and codes[0]()
    del f
    assert codes[0]() is None


@tl.jit
def decorated(x):
    return 2 * x


def test_compiled_functions_pickle():
    decorated(1.0)
    assert pickle.loads(pickle.dumps(decorated))(3.0) == 6
    assert pickle.loads(pickle.dumps(tl.jit(tl.grad(scaled))))(3.0) == SCALE


def test_an_array_with_no_axes_changes_in_place(backend):
    @tl.jit
    def triple(x, y):
        alias = x
        alias *= 3
        return x + y

    x = np.array(1.0)
    assert triple(x, np.array(10.0)) == 13 and x == 3
    assert triple(x, x) == 18 and x == 9


def test_keys_of_a_class_of_its_own_need_only_be_equal(monkeypatch):
    @dataclasses.dataclass(frozen=True, repr=False)
    class Key:
        number: int

    traces, total = counting_compiles(monkeypatch), tl.jit(lambda d: sum(d.values()))
    tables = [{Key(1): 1.0, Key(2): float(k)} for k in range(3)]
    assert list(map(total, tables)) == [1, 2, 3] and len(traces) == 1
