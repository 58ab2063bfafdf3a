"""Assignment, with NumPy running the same text as the reference."""

import copy
import dataclasses
import operator
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
import tinygrad_lite.numpy as tnp
from tests.ops import checks
from tinygrad_lite.ops import views

WRITES = [
    "a[1] = w[0]",
    "a[1:, ::2] = w[:2]",
    "a[:, None, 1] += w[:3, None]",
    "a[1:] = a[:-1]",
    "a[:, 1:] *= a[:, :-1]",
    "a[[0, 2, 0]] = a * w",
    "a[[0, 0], [1, 1]] += w[:2]",
    "a[1:, [3, 0]] = w[:2]",
    "a[[1], None, [2]] = w[3]",
    "a[np.eye(3, 4, dtype=bool)] = w[:3]",
    "a[a > 1.2] = w[0]",
    "a[0][1] = w[1]",
    "a.T[1] = w[:3]",
    "a.T[[1, -1], 2] -= w[:2]",
    "a.reshape(-1)[[2, -3]] = w[:2]",
    "a.T.reshape(-1)[0] = w[0]",  # NumPy copies here
    "a.T.copy().reshape(-1)[0] = w[0]",
    "b = a.T.copy(); b.reshape(-1)[1] = w[0]; a = b.T",
    "a[::-1, 1:].T[1:][0, 1] = w[2]",
    "b = a[1]; a[1, 2] = w[0]; a[0] = b * b",
    "b = a; b **= 2; b /= w",
    "b = a[0, 0]; a[0, 0] = 5; a[1, 1] = b",
    "b = np.broadcast_to(a[0], (3, 4)); a[0, 0] = w[1]; a = b * a",
    "a[1].fill(w[0])",
    "np.multiply(a, w, out=a)",
    "np.exp(w, out=a[0], where=np.arange(4) > 1)",
    "np.sum(a * w, 0, out=a[2])",
    "np.dot(a[:2, :2] * 1, a[:2] * w, out=a[1:])",
    "np.add.at(a, ([0, 0, 1], [1, 1, 2]), w[:3])",
    "np.subtract.at(a[1], [0, 0], w[:2])",
    "np.multiply.at(a, ([0, 0], [1, 1]), w[:2])",
    "np.fill_diagonal(a, w[:2])",
    "np.copyto(a, w, where=np.eye(3, 4) > 0)",
    "np.put(a, [1, 13], w[:2], mode='wrap')",
    "np.putmask(a, np.eye(3, 4) > 0, w[:3])",
    "np.place(a, np.eye(3, 4) > 0, w[:2])",
    "np.put_along_axis(a, np.array([[1], [0], [3]]), w[0], 1)",
    "a.flat[::5] += w[:3]",
    "a.sort(0)",
    "b = np.zeros_like(a); b[0] = w; b[1] += a[2]; a = b",
    "b = np.ones((3, 4), like=w); b[1:] *= w; a = a * b",
]


def program(line):
    def f(x, w):
        names = {"np": np, "a": x * 1.5, "w": w}
        before = np.sin(names["a"]) * names["a"]  # its gradient needs the old numbers
        exec(line, names)
        return names["a"] * before

    return f


def arguments(seed):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.5, 1.5, (3, 4)), rng.uniform(0.5, 1.5, 4)]


@pytest.mark.parametrize("few", [64, 1], ids=["whole views", "single entries"])
@pytest.mark.parametrize("line", WRITES)
def test_a_write_in_every_mode(line, few, monkeypatch):
    if few == 1:  # as for large arrays
        monkeypatch.setattr(views, "FEW", 1)
        monkeypatch.setattr("tinygrad_lite.ops.pieces.OnPart.small", 0)
    f, args = program(line), arguments(0)
    checks.check_value(f, args)
    checks.check_reverse(f, args)
    checks.check_forward(f, args)
    checks.check_second_order(f, args)
    checks.check_vmap(f, [args, arguments(1)])
    values = [tl.Value(x) for x in args]
    f(*values).sum().backward()
    assert_allclose(values[0].grad, tl.grad(lambda *xs: f(*xs).sum())(*args))


@pytest.mark.parametrize("wrap", [lambda f: f, tl.jit])
def test_a_batched_integer_gives_a_view(wrap):
    def f(x):
        a = x * 1
        row = a[np.argmax(x[:, 0])]
        row += 1
        a[:, 1] *= 3
        return np.sum(a * a) + row[1]

    xs = np.random.default_rng(0).normal(size=(4, 3, 2))
    values, grads = wrap(tl.vmap(tl.value_and_grad(f)))(xs)
    assert_allclose(values, [f(x) for x in xs])
    assert_allclose(grads, [tl.grad(f)(x) for x in xs])
    assert_allclose(wrap(tl.vmap(f))(xs), values)


def test_writes_under_jit():
    source = "def f(x, w):\n    total = 0\n" + "".join(
        f"    a = x * 1.5; before = np.sin(a) * a; {line}; total += np.sum(a * before)\n"
        for line in WRITES
    )
    names = {"np": np}
    exec(source + "    return total", names)
    compiled = tl.jit(tl.value_and_grad(names["f"], (0, 1)))
    for args in map(arguments, (0, 1)):
        value, grads = compiled(*args)
        assert_allclose(value, names["f"](*args))
        checks.assert_same(grads, tl.grad(names["f"], (0, 1))(*args), 1e-10)
    assert "not compiled" not in compiled.report()


@pytest.mark.parametrize("wrap", [lambda f: f, tl.jit])
def test_a_transforms_arguments_can_be_assigned_into(wrap):
    def f(a, b, count):
        b[1:] = a[:-1] ** 2
        a[0] = b[2]
        count[0] += 1
        return np.sum(a * b) * count[0]

    a, b, count = np.array([1.0, 2.0, 3.0]), np.array([5.0, 0.0, 0.0]), np.array([1])
    # f = 2 * (5 a1² + a1 a0² + a2 a1²)
    assert_allclose(wrap(tl.grad(f))(a, b, count), [8, 66, 8])
    assert_array_equal([*a, *b, *count], [1, 2, 3, 5, 0, 0, 1])
    rows = tl.vmap(f, (0, None, None))(np.stack([a, a]), b, count)
    assert_array_equal([*rows, *b], [68, 68, 5, 0, 0])


def test_arrays_in_containers_stay_as_they_were_and_lists_can_grow():
    def f(x, fields, log):
        log.append(len(log))
        fields["u"][0][1] += 1
        fields["u"][0][0] = x
        fields["seen"] = True
        return fields["u"][0].prod()

    u = np.ones(2)
    fields, log = {"u": [u]}, [u]
    assert tl.grad(f)(3.0, fields, log) == 2
    assert u.tolist() == [1, 1] and fields["u"][0] is u and fields["seen"]
    assert log[0] is u and log[1:] == [1]


def test_a_parameter_changes_only_under_no_grad():
    p = tl.Value([1.0, 2.0])
    row, y = p[:1], np.sum(p * p)
    for change in ("p[0] = 5", "p *= 2", "row[0] = 5", "np.exp(p, out=p)", "p.fill(0)"):
        with pytest.raises(RuntimeError, match="no_grad"):
            exec(change, {"p": p, "row": row, "np": np})
    assert p.tolist() == [1, 2]
    held = p.data
    with tl.no_grad():
        p[:1] -= 4
        p *= 2
    assert p.op is None and p.requires_grad and row.tolist() == [-6] and held.tolist() == [-6, 4]
    (y + row.sum()).backward()
    assert p.grad.tolist() == [3, 4]


def test_a_write_under_no_grad_leaves_the_other_entries_their_gradient():
    x = tl.Value([1.0, 2.0, 3.0])
    h = 2 * x
    tail = h[1:]
    with tl.no_grad():
        h[::-1][0] = x[0]
        assert tail.tolist() == [4, 1]
    (h.sum() + tail.sum()).backward()
    assert x.grad.tolist() == [2, 4, 0]


def test_a_refused_write_changes_nothing():
    v = tl.Value(np.arange(200.0)) * 1
    v[0] = 0
    for key, values in [([1, 200], 7), (slice(2), [1, 2, 3]), (200, 7), (0.5, 7), (0, "a")]:
        with pytest.raises((IndexError, ValueError, TypeError)):
            v[key] = values
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(v, (2, 200))[0] = 1
    with pytest.raises(TypeError, match="cannot store"):
        v += 1j
    assert_array_equal(v.data, np.arange(200))


@pytest.mark.parametrize("line", ["out += v", "np.add(v, 1, out=out)", "np.add.at(out, [0], v[0])"])
def test_a_plain_array_cannot_take_a_gradient(line):
    v, out = tl.Value([1.0, 2.0]), np.zeros(2)
    with pytest.raises(TypeError, match="zeros_like"):
        exec(line, {"np": np, "v": v, "out": out})
    assert not out.any()


def test_an_object_array_and_its_value_never_disagree():
    def write(x, through_array):
        u = 2 * x
        a = np.asarray(u)
        (a if through_array else u)[0] = 0
        return np.sum(u) + np.sum(a)

    for through_array in (True, False):
        with pytest.raises((ValueError, RuntimeError), match="np.asarray"):
            tl.grad(write)(np.ones(2), through_array)


@dataclasses.dataclass
class Settings:
    w: object


def test_copies_inside_a_transform_keep_the_gradient():
    assert tl.grad(lambda w: dataclasses.asdict(Settings(w))["w"] ** 2)(3.0) == 6
    assert tl.jit(tl.grad(lambda w: copy.deepcopy([2 * w])[0] ** 2))(3.0) == 24
    assert tl.vmap(lambda w: copy.deepcopy(w) * 2)(np.arange(2.0)).tolist() == [0, 2]
    with pytest.raises(TypeError, match="pickled Value would lose"):
        tl.grad(lambda w: pickle.loads(pickle.dumps(2 * w)))(3.0)


def recurrence(x, steps):
    out = np.zeros_like(x)
    for i in range(1, steps):
        out[i] = out[i - 1] * 0.5 + x[i] ** 2
    return out


def through_views(x, steps):
    out = np.zeros_like(x).reshape(2, -1)
    flat, rows = out.ravel(), x.reshape(-1, 2)
    for i in range(steps):
        flat[2 * i] = rows.T[0][i] + flat[i]
        np.add.at(out, (1, [i]), x[i])
    return out


@pytest.mark.parametrize("fill", [recurrence, through_views])
def test_a_write_costs_what_it_touches(fill):
    """All that is ever allocated is counted, since a copy at each step would soon be freed."""

    def allocated(n):
        total = 0

        def count(frame, event, _):
            nonlocal total
            if event == "return" and frame.f_code.co_name in ("record", "backward"):
                now, peak = tracemalloc.get_traced_memory()
                total += peak - count.last
                count.last = now
                tracemalloc.reset_peak()

        x = tl.Value(np.ones(n))
        tracemalloc.start()
        count.last = 0
        sys.setprofile(count)
        try:
            out = fill(x, 100)  # which stays, as the user's would
            out.sum().backward()
        finally:
            sys.setprofile(None)
            tracemalloc.stop()
        return total

    # The same 100 steps on an array that is 800 kB longer: a few copies of it, not hundreds.
    assert allocated(120_000) - allocated(20_000) < 12 * 800_000


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "mean", "linear_ramp"])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_a_write_through_a_reshape_reaches_a_padded_array_where_numpys_does(mode, axes):
    def f(x):
        padded = np.pad(x.transpose(axes), 1, mode)
        padded.reshape(-1)[::2] = 0
        return (padded**2).sum()

    x = np.arange(12.0).reshape(2, 3, 2)
    np.testing.assert_allclose(tl.value_and_grad(f)(x)[0], f(x))
    np.testing.assert_allclose(tl.jit(f)(x), f(x))
    np.testing.assert_allclose(tl.jit(tl.value_and_grad(f))(x)[0], f(x))
    np.testing.assert_allclose(tl.vmap(f)(np.stack([x, 2 * x])), [f(x), f(2 * x)])


@pytest.mark.parametrize(
    "make",
    [
        lambda a: np.pad(a.T, 1) * 2,
        lambda a: np.pad(a.T[None, None, ::2], 1, "edge"),
        lambda a: np.concatenate([a.T, a.T]),
        lambda a: np.concatenate([a.T, a.T.copy()]),
        lambda a: np.zeros_like(a.T) + a[0, 0],
        lambda a: np.full_like(a.T, a[0, 1]),
        lambda a: np.sort(a.T, 0),
        lambda a: np.roll(a.T, 1, 0),
    ],
)
def test_arrays_that_are_put_together_lie_in_memory_as_numpys_do(make):
    def f(x):
        made = make(x)
        made.ravel()[1] = 7  # which is lost where `ravel` has to copy
        return made

    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(tl.vjp(f, x)[0], f(x))
    np.testing.assert_array_equal(tl.jit(f)(x), f(x))


@pytest.mark.parametrize("wrap", [lambda f: f, tl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.zeros_like(x[0]),
        lambda x: np.zeros((), like=x),
        lambda x: np.zeros_like(x[0]).copy().astype(float),
        lambda x: tnp.zeros(()),
        lambda x: tnp.array(0 * x[0]),
        lambda x: tnp.full((), 0 * x[0]),
    ],
)
def test_an_array_with_no_axes_changes_in_place(make, wrap):
    def add(total, term):
        total += term

    def f(x):
        total = make(x)
        before = total.copy()
        for entry in x:
            add(total, entry**2)
        return total + 10 * before

    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    assert wrap(f)(x[0]) == 5
    values, grads = wrap(tl.vmap(tl.value_and_grad(f)))(x)
    assert values.tolist() == [5, 25] and grads.tolist() == (2 * x).tolist()


@pytest.mark.parametrize("wrap", [lambda f: f, tl.jit], ids=["eager", "jit"])
def test_an_argument_with_no_axes_changes_in_place_but_not_for_the_caller(wrap):
    def f(x, other):
        alias = x
        x *= x
        other += 1
        tl.cond(other > 0, lambda a: operator.iadd(a, 1), lambda a: a, other)
        return alias * other

    x, other = np.array(3.0), np.array(1.0)
    assert wrap(tl.value_and_grad(f))(x, other) == (18, 12)
    assert (x, other) == (3, 1)


@pytest.mark.parametrize("convert", [np.asarray, lambda a: np.asarray(a)[:1], np.ma.array])
@pytest.mark.parametrize(
    "transform", [tl.grad, lambda f: tl.jit(tl.grad(f)), lambda f: lambda x: tl.vmap(f)(x[None])]
)
def test_a_plain_view_of_a_buffer_does_not_hide_a_gradient(convert, transform):
    def f(x):
        buffer = np.zeros_like(x)
        view = convert(buffer)
        buffer[0] = x[0]
        return x[0] * view[0]

    with pytest.raises(RuntimeError, match="plain view"):
        transform(f)(np.ones(2))


def test_a_plain_view_shows_plain_writes_and_bars_nothing_once_it_has_gone():
    def f(x):
        buffer = np.zeros_like(x)
        view = np.asarray(buffer)
        buffer[0] = 3
        seen = view[0]
        del view
        assert not np.ma.is_masked(buffer)
        buffer[1] = x[1] * seen
        return buffer.sum()

    assert tl.grad(f)(np.ones(2)).tolist() == [0, 3]


NO_AXES = [
    "y = z.reshape(1); y += x",
    "y = z[None]; z += x; z = y[0]",
    "z = z.astype(complex); z.real += x; z = z.real",
    "z += 1; z[z > 0] *= x",
    "z = tl.scan(lambda c, r: (add(c, r) or c, None), z, np.stack([x / 4, 3 * x / 4]))[0]",
    "z = tl.while_loop(lambda c: c < 1.5, lambda c: add(c, x / 2) or c, z)",
    "z = tl.vmap(lambda y, c: add(c, y) or c, (0, None))(np.stack([x, 0 * x]), z).sum()",
]


@pytest.mark.parametrize("wrap", [lambda f: f, tl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("line", NO_AXES)
def test_other_ways_to_write_into_an_array_with_no_axes(line, wrap):
    """Each line leaves the value of `x` in `z`."""

    def add(total, term):
        total += term

    names = {"np": np, "tl": tl, "add": add}
    exec(f"def f(x): z = np.zeros_like(x); {line}; return z * 1", names)
    f = names["f"]
    assert wrap(f)(np.float64(2)) == 2
    assert wrap(tl.value_and_grad(f))(2.0) == (2, 1)


def test_an_array_with_no_axes_can_be_a_parameter():
    p = np.zeros_like(tl.Value(1.0))
    p.requires_grad, p.data = True, 1.0
    scalar = tl.Value(1.0)
    assert tnp.asarray(scalar) is scalar
    optimizer = tl.optim.SGD([p, scalar], 0.25)
    ((p - 3) ** 2 + (scalar - 3) ** 2).backward()
    optimizer.step()
    assert p.data == scalar.data == copy.deepcopy(p).data == 2
