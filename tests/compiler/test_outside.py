"""Whatever a trace reads or calls is known to be pure, checked on each call, or refused by name."""

import argparse
import collections
import configparser
import contextlib
import copy
import ctypes
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import heapq
import importlib
import io
import itertools
import logging
import math
import operator
import os
import pathlib
import queue
import random
import secrets
import subprocess
import sys
import threading
import types
import uuid
import warnings
import weakref
from time import time as clock

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.compiler.checks import X, counting_compiles, follows, refuses

pytestmark = pytest.mark.filterwarnings("ignore:tl.jit has compiled")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes modules where pip would."""
    site, before = tmp_path / "site-packages", set(sys.modules)
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def write(name, text):
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)
        importlib.invalidate_caches()

    yield write
    for name in set(sys.modules) - before:
        if name.startswith("acme"):
            del sys.modules[name]


# Settings are followed


def test_a_base_class_whose_constructor_reads_a_setting():
    settings = {"k": 1.0}

    class Base:
        shift = 0.0

        def __init__(self):
            self.k = settings["k"]

    class Child(Base):
        pass

    follows(
        lambda x: x * Child().k + Child().shift,
        lambda: settings.update(k=2.0),
        lambda: setattr(Base, "shift", 1.0),
        lambda: setattr(Child, "shift", 2.0),
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda d: collections.ChainMap({}, d),
        types.MappingProxyType,
        lambda d: setattr(user := collections.UserDict(), "data", d) or user,
    ],
)
def test_mappings(wrap):
    inner = {"k": 1.0}
    settings = wrap(inner)
    follows(
        lambda x: x * settings["k"] + settings.get("late", 0),
        lambda: inner.update(k=2.0),
        lambda: inner.update(late=1.0),
    )


def test_an_objects_class_its_bases_and_its_dict():
    class Plus:
        def k(self):
            return self.v

    class Minus:
        def k(self):
            return -self.v

    class Child(Plus):
        pass

    thing = Child()
    thing.v = 2
    follows(
        lambda x: x * thing.k(),
        lambda: setattr(Child, "__bases__", (Minus,)),
        lambda: setattr(thing, "__class__", Plus),
        lambda: setattr(thing, "__dict__", {"v": 5}),
    )


def test_attributes_that_a_pattern_or_a_format_names():
    @dataclasses.dataclass
    class Options:
        rate: int

    def matches(x):
        match options:
            case Options(1):
                return x
        return -x

    options, args = Options(1), types.SimpleNamespace(rate=1)
    follows(matches, lambda: setattr(options, "rate", 2))
    template = lambda x: x * len("{0.rate}".format(args))  # noqa: E731, UP030, UP032
    follows(template, lambda: setattr(args, "rate", 100))


def test_a_sparse_matrix_multiplies_an_argument_and_a_captured_array():
    matrix, column = scipy.sparse.csr_array(np.diag(X)), X.copy()
    follows(lambda x: matrix @ x + matrix @ column, lambda: column.fill(5))


def test_a_function_that_is_registered_later():
    factor = functools.singledispatch(lambda x: 1)
    follows(lambda x: x * factor(0), lambda: factor.register(int, lambda x: 2))


def test_the_precision_of_decimals():
    with decimal.localcontext() as context:
        follows(lambda x: x * float(decimal.Decimal(1) / 3), lambda: setattr(context, "prec", 2))


def test_numpys_print_options(capsys):
    def f(x):
        print(x / 3, X / 7, np.arange(3) / 7)
        with np.printoptions(precision=1):
            print(x / 3, f"{x / 7}")

    def sets_them(x):
        print(x / 3)
        np.set_printoptions(precision=4)
        print(x / 3)

    for plain in (f, sets_them):
        compiled = tl.jit(plain)
        for precision in (8, 2, 4, 4):
            outputs = []
            for function in (plain, compiled):
                with np.printoptions(precision=precision):
                    function(X)
                    outputs.append((capsys.readouterr().out, np.get_printoptions()))
            assert outputs[0] == outputs[1]
        assert "not compiled" not in compiled.report()


def test_a_config_parser_and_the_environment(monkeypatch):
    parser = configparser.ConfigParser()
    parser.read_string("[a]\nk = 1")
    follows(
        lambda x: x * parser.getfloat("a", "k") + float(parser["a"].get("late", "0")),
        lambda: parser.set("a", "k", "2"),
        lambda: parser.set("a", "late", "2"),
    )
    for read in (lambda: os.environ.get("TL_K", "1"), lambda: os.getenv("TL_K", "1")):
        follows(
            lambda x, read=read: x * float(read()),
            lambda: monkeypatch.setenv("TL_K", "2"),
            lambda: monkeypatch.setenv("TL_K", "3"),
            lambda: monkeypatch.delenv("TL_K"),
        )


@pytest.mark.parametrize("cache", [functools.cache, functools.lru_cache(2)])
def test_a_cached_function(cache, tmp_path):
    file = tmp_path / "k"
    file.write_text("1")

    @cache
    def settings():
        return {"k": float(file.read_text())}

    follows(
        lambda x: x * settings()["k"],
        lambda: settings().update(k=2.0),
        lambda: (file.write_text("3"), settings.cache_clear()),
    )


def test_memos_are_filled_with_real_arrays():
    memo = {}

    class Model:
        late = None

        @functools.cached_property
        def doubled(self):
            return X * 2

    def f(x):
        if len(x) not in memo:
            memo[len(x)] = np.arange(len(x))
        if model.late is None:
            model.late = X + 1
        return x * model.doubled + memo[len(x)] + model.late

    model = Model()
    follows(f, lambda: memo[3].fill(7))
    assert type(model.doubled) is np.ndarray


@pytest.mark.parametrize(
    "make",
    [
        types.SimpleNamespace,
        argparse.Namespace,
        threading.local,
        lambda: types.ModuleType("settings"),
        lambda: type("Settings", (), {}),
        lambda: type("Settings", (), {})(),
        lambda: type("Settings", (), {"__slots__": ["k"]})(),
        lambda: lambda: None,
    ],
)
def test_an_attribute_added_later(make):
    box = make()
    follows(
        lambda x: x * (box.k if hasattr(box, "k") else 1),
        lambda: setattr(box, "k", 2.0),
        lambda: setattr(box, "k", 3.0),
        lambda: delattr(box, "k"),
    )


def test_a_global_that_hides_a_builtin_later_and_a_function_that_is_reloaded(monkeypatch):
    def helper(x, k=1):
        return abs(x) * k

    follows(
        lambda x: helper(x),
        lambda: monkeypatch.setitem(globals(), "abs", np.square),
        lambda: setattr(helper, "__defaults__", (2,)),
        lambda: setattr(helper, "__code__", (lambda x, k: x - k).__code__),
    )


def test_modules_imported_inside(install):
    install("acme/__init__.py", "def f(x):\n    from .settings import K\n    return x * K")
    install("acme/settings.py", "K = 1.0")
    install("acme_other.py", "K = 1.0")

    def f(x):
        import acme

        return acme.f(x) + importlib.import_module("acme_other").K

    follows(
        f,
        lambda: setattr(sys.modules["acme.settings"], "K", 2.0),
        lambda: setattr(sys.modules["acme_other"], "K", 2.0),
    )


def test_a_module_from_an_installed_package(install):
    install(
        "acme.py",
        "import tinygrad_lite as tl\nSHIFT = 0.0\nclass Scale(tl.nn.Module):\n    k = 1\n"
        "    def forward(self, x):\n        return x * self.k + SHIFT",
    )
    acme = importlib.import_module("acme")
    model = tl.nn.Sequential(acme.Scale())
    follows(
        lambda x: model(x), lambda: setattr(model[0], "k", 2), lambda: setattr(acme, "SHIFT", 1.0)
    )


def test_objects_that_only_a_library_looks_into():
    @dataclasses.dataclass
    class Settings:
        unnamed: float

    @functools.singledispatch
    def offset(x):
        return 0

    s, number, shift = Settings(1.0), ctypes.c_double(1), [0.0]
    offset.register(int, lambda _: shift[0])
    spline, matrix = scipy.interpolate.CubicSpline(X, X**2), scipy.sparse.csr_array(np.eye(3))
    ref, get = weakref.ref(s), operator.attrgetter("unnamed")
    for read in (
        lambda: dataclasses.astuple(s)[0],
        lambda: dataclasses.astuple(copy.copy(ref()))[0],
        lambda: get(s),
    ):
        follows(lambda x, read=read: x * read(), lambda: setattr(s, "unnamed", s.unnamed + 1))
    follows(
        lambda x: x * spline(1.5) + matrix @ np.ones(3) + number.value + offset(1),
        lambda: spline.c.fill(1),
        lambda: matrix.data.fill(2),
        lambda: setattr(number, "value", 2),
        lambda: shift.__setitem__(0, 1.0),
    )


def test_only_the_columns_that_are_read_count(monkeypatch):
    frame = pd.DataFrame({"a": X, "b": X, "text": list("abc")})
    traces = counting_compiles(monkeypatch)
    f = tl.jit(lambda x: x * frame.a.to_numpy())
    f(X)
    frame.loc[0, "b"] = 5.0
    assert_allclose(f(X), X * X)
    assert len(traces) == 1
    follows(lambda x: x * frame[["a", "b"]].sum(axis=1), lambda: frame.__setitem__("b", X + 1))
    follows(lambda x: x * len(frame.columns), lambda: frame.__setitem__("c", X))
    follows(lambda x: x * frame.loc[1, "a"], lambda: frame.iloc.__setitem__((1, 0), 9.0))


@pytest.mark.parametrize("dtype", ["<f8", ">f8", ">i4"])
def test_memmaps_and_either_byte_order_are_read_live(dtype, tmp_path, monkeypatch, backend):
    traces = counting_compiles(monkeypatch)
    mapped = np.memmap(tmp_path / "data", dtype, "w+", shape=3)
    array, index = X.astype(dtype), np.array([2, 0, 1], ">i8")
    follows(
        lambda x: x[index] * mapped + array,
        lambda: mapped.fill(2),
        lambda: array.fill(2),
        lambda: index.fill(0),
        args=(X.astype(dtype),),
    )
    assert len(traces) == 1
    follows(lambda x: x * np.arange(3).astype(dtype) + x[np.array([1], ">i4")])


def test_ordinary_pure_code_compiles():
    class Kind(enum.Enum):
        A = 2

    @dataclasses.dataclass(frozen=True)
    class Point:
        x: float

    @contextlib.contextmanager
    def scope():
        yield 2

    Pair, lock, path = collections.namedtuple("Pair", "a b"), threading.Lock(), pathlib.Path("a.b")
    normal, fixed = scipy.stats.norm(0, 2), Point(1.0)

    def f(x):
        with scope() as k, lock:
            k += math.gamma(3.5) + sum(a * b for a, b in itertools.combinations(range(4), 2))
        k += float(fractions.Fraction(1, 3)) + Kind.A.value + len(path.suffix)
        k += normal.pdf(0.3) + scipy.linalg.expm(np.eye(2))[0, 0] + np.median(np.pad(X, 1))
        k += np.random.default_rng(1).random() + random.Random(1).random()
        k += np.polynomial.Polynomial([1, 2])(3) + collections.Counter("aab")["a"]
        k += dataclasses.replace(fixed, x=2.0).x + datetime.timedelta(1).total_seconds()
        if k < 0:
            print(clock(), open)  # only what runs counts
        return functools.reduce(operator.mul, sorted([k, 2])) * Pair(Point(x).x, 1).a

    follows(f)


def test_numpy_is_trusted_wherever_it_is_installed(tmp_path):
    for folder in pathlib.Path(np.__file__).parent.parent.glob("numpy*"):
        (tmp_path / folder.name).symlink_to(folder)
    program = f"""if True:
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import numpy as np, tinygrad_lite as tl
        assert np.__file__.startswith(sys.path[0])
        f = tl.jit(lambda x: np.roll(np.pad(x, 1), 1) + np.median([1, 2, 9]))
        assert f(np.ones(1)).tolist() == [2, 2, 3] and "native" in f.report()
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_branch_on_the_exact_type_is_the_plain_functions():
    f = tl.jit(lambda x: x * 2 if type(x) is np.ndarray else x)
    assert_allclose(f(X), 2 * X)
    assert f(1.0) == 1 and "isinstance" in f.report()
    assert tl.jit(lambda x: x * hasattr(x, "__len__"))(1.0) == 0


def test_one_array_by_two_names_is_the_same_object():
    f = tl.jit(lambda x, y: x * (x is y))
    assert_allclose([f(X, X + 0), f(X, X), f(X, X + 0)], [0 * X, X, 0 * X])


def test_changes_that_native_code_makes_are_undone():
    heap, seen = [1, 2, 3], {1}
    refuses(lambda x: x * heapq.heappop(heap), X, match="changes `heap", line="heappop")
    refuses(lambda x: seen.update({2}), X, match="changes `seen", line="update")
    assert (heap, seen) == ([1, 2, 3], {1})


# What cannot be checked is refused

QUEUE, SIMPLE, NOW = queue.Queue(), queue.SimpleQueue(), functools.partial(clock)
QUEUE.put(1.0)
TEXT, COUNTER = io.StringIO("1\n2\n"), itertools.count().__next__


@pytest.mark.parametrize(
    "f, name, line",
    [
        (lambda x: x + QUEUE.get(), "queue.Queue.get", "QUEUE.get"),
        (lambda x: x + SIMPLE.get(), "SimpleQueue.get", "SIMPLE.get"),
        (lambda x: x + (clock() > 0), "time.time", "clock()"),
        (lambda x: x + NOW(), "time.time", "NOW()"),
        (lambda x: x + next(iter(clock, 0)), "time.time", "clock"),
        (lambda x: x + COUNTER(), "iterator", "COUNTER()"),
        (lambda x: x + (np.random.default_rng().random() < 2), "default_rng", "default_rng"),
        (lambda x: x + (random.Random().random() < 2), "Random", "Random()"),
        (lambda x: x + scipy.stats.norm.rvs(), "random numbers", "rvs"),
        (lambda x: x + secrets.randbelow(9), "secrets.randbelow", "randbelow"),
        (lambda x: x + uuid.uuid4().int % 2, "uuid", "uuid4"),
        (lambda x: x + datetime.datetime.now().year, "now", "now()"),
        (lambda x: x + len(open(__file__).read()), "open", "open("),  # noqa: SIM115
        (lambda x: x + len(pathlib.Path(__file__).read_text()), "read_text", "read_text"),
        (lambda x: x + os.path.exists("k"), "exists", "exists"),
        (lambda x: x + np.loadtxt(__file__), "loadtxt", "loadtxt"),
        (lambda x: np.info(np.add), "info", "np.info"),
        (lambda x: x + np.fromfile(__file__)[0], "fromfile", "fromfile"),
        (lambda x: x + float(TEXT.readline()), "readline", "readline"),
        (lambda x: x + float(next(TEXT)), "next", "next(TEXT)"),
    ],
)
def test_the_world_is_refused_by_name(f, name, line):
    refuses(f, X, match=name, line=line)
    assert QUEUE.qsize() == 1 and TEXT.tell() == 0


def test_another_librarys_random_numbers_are_refused():
    torch = pytest.importorskip("torch")
    refuses(lambda x: x + torch.randn(3).numpy(), X, match="randn", line="torch.randn")


def test_a_refusal_cannot_be_swallowed():
    def f(x):
        try:
            return x * clock()
        except TypeError:
            return x

    def g(x):
        try:
            return x * datetime.datetime.now().year
        except Exception:
            return x

    assert tl.jit(f)(1.0) > 1e9
    refuses(g, X, match="datetime.now", line="now()")


def test_a_refusal_keeps_what_another_thread_did():
    log, state = [], {"calls": 0, "other": 0}

    def meanwhile(x):
        work = threading.Thread(target=lambda: (log.append("theirs"), state.update(new=1)))
        work.start()
        work.join()
        return x

    def f(x):
        state["calls"] += 1
        log.append(pause(x) * len(log))

    pause, done = tl.primitive(meanwhile, None), threading.Event()
    threading.Thread(target=done.wait).start()
    try:
        refuses(f, X, match="changes `log`", line="log.append")
    finally:
        done.set()
    assert log == ["theirs"] and state == {"calls": 0, "other": 0, "new": 1}


# Handlers


@pytest.mark.parametrize("order", [(1, -1, 1), (-1, 1, -1)])
@pytest.mark.parametrize("uses_the_result", [True, False])
def test_a_handler_is_not_baked_in(order, uses_the_result, backend):
    def f(a):
        try:
            factor = np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return a * 0
        return factor if uses_the_result else a * 2

    compiled = tl.jit(f)
    for sign in order:
        assert_allclose(compiled(sign * 4 * np.eye(2)), f(sign * 4 * np.eye(2)))


@pytest.mark.parametrize("name", ["eigh", "eig", "svd", "pinv", "matrix_rank", "inv", "cholesky"])
def test_an_op_raises_even_if_its_result_is_not_used(name):
    op = getattr(np.linalg, name)
    bad = np.zeros((3, 3)) if name in ("inv", "cholesky") else np.full((3, 3), np.nan)

    def check(a):
        op(a)
        return a * 2

    compiled = tl.jit(check)
    assert_allclose(compiled(np.eye(3)), 2 * np.eye(3))
    with pytest.raises(np.linalg.LinAlgError):
        compiled(bad)


def test_a_handler_in_the_body_of_a_loop():
    def step(a, _):
        try:
            np.linalg.eigh(a)
        except np.linalg.LinAlgError:
            return np.ones_like(a), None
        return a * 2, None

    compiled = tl.jit(lambda a: tl.scan(step, a, length=2)[0])
    assert_allclose(compiled(np.eye(3)), 4 * np.eye(3))
    assert_allclose(compiled(np.full((3, 3), np.nan)), 2)


def test_errors_that_are_asked_for_outside_reach_a_handler_inside():
    @tl.jit
    def f(x):
        try:
            return 1 / x
        except FloatingPointError:
            return -x

    assert_allclose(f(X), 1 / X)
    with np.errstate(divide="raise"):
        assert_allclose(f(X - 1), 1 - X)


@pytest.mark.parametrize("op", [operator.floordiv, operator.mod])
def test_python_floats_stay_python_floats(op):
    compiled = tl.jit(op)
    assert repr(compiled(7.0, 2.0)) == repr(op(7.0, 2.0))
    with pytest.raises(ZeroDivisionError):
        compiled(7.0, 0.0)


def test_floating_point_errors_reach_their_handlers():
    def f(x):
        try:
            with np.errstate(divide="raise"):
                return 1 / x
        except FloatingPointError:
            return -x

    def g(x):
        try:
            return 1 / x
        except ZeroDivisionError:
            return 7.0

    @tl.jit
    def h(x):
        with warnings.catch_warnings(action="error"):
            try:
                return np.log(x)
            except RuntimeWarning:
                return -x

    assert_allclose([h(X), h(-X)], [np.log(X), X])
    f, g = tl.jit(f), tl.jit(g)
    assert_allclose([f(X), f(X - 1)], [1 / X, 1 - X])
    assert [g(2.0), g(0.0), g(4.0)] == [0.5, 7, 0.25]


# Output


def test_printing_happens_on_every_call(capsys, caplog, backend):
    logger, file = logging.getLogger("training"), io.StringIO()

    def step(x, rate):
        loss = np.sum(w * x)
        w.grad = None
        loss.backward()
        print("loss", loss, w, [x, rate], f"{loss:8.3f} {x} {rate!r} {loss.item():.1e}", sep="|")
        w.data -= rate * w.grad
        message = f"w is {w}, " + ", ".join(f"{v:.1f}" for v in w.data)
        print(message, file=sys.stderr)
        logger.warning("%.2f %s", rate, x)
        logging.error(f"{x[0]}")
        logging.getLogger("other").log(logging.ERROR, "%r", rate)
        file.write(f"{rate}\n")
        print(x.sum(), file=file)

    outputs = []
    for f in (step, compiled := tl.jit(step)):
        w = tl.Value(X, name="w")
        for k in range(8):
            f(X * 10**k, 0.5**k)
        outputs.append([capsys.readouterr(), caplog.messages, file.getvalue()])
        caplog.clear(), file.seek(0), file.truncate()
    assert outputs[0] == outputs[1] and "not compiled" not in compiled.report()
    assert "print" not in globals()


@pytest.mark.filterwarnings("ignore:tl.jit runs")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: f"{x:.1f}",
        lambda x: len(str(x)),
        lambda x: float(f"{x:.0f}"),
        lambda x: print(f"{x}".rjust(30)),
        lambda x: print(f"{x!s:>30}", "%30s" % x),  # noqa: UP031
        lambda x: print(text := f"{x}", "-" * len(text)),
        lambda x: (lambda text: print(text, "-" * len(text)))(f"{x}"),
    ],
)
def test_text_that_is_more_than_printed_is_real(f, capsys):
    compiled = tl.jit(f)
    for x in (1.25, 100.5):
        assert (compiled(x), capsys.readouterr()) == (f(x), capsys.readouterr())


def test_what_is_printed_before_an_error_is_shown(capsys):
    def f(x):
        print(x.sum())
        raise ValueError(f"bad {x[0]}")

    with pytest.raises(ValueError, match="bad 1.0"):
        tl.jit(f)(X)
    assert capsys.readouterr().out == "6.0\n"


def test_a_function_that_seeds_numpys_generator_runs_as_it_is():
    def f(x):
        np.random.seed(17)
        return np.sum(x * np.random.rand(3))

    np.random.rand()
    expected = np.random.RandomState(17).rand(3)
    assert_allclose(tl.jit(tl.grad(f))(X), expected)


def test_a_name_that_was_put_among_the_builtins(monkeypatch):
    monkeypatch.setattr("builtins.SCALE", 2.0, raising=False)
    follows(lambda x: x * SCALE, lambda: monkeypatch.setattr("builtins.SCALE", 3.0))  # noqa: F821


def test_what_native_code_reads_of_a_namespace_or_an_exception():
    settings, error = types.SimpleNamespace(mode="a"), ValueError(2.0)
    follows(lambda x: x * len(repr(settings)), lambda: setattr(settings, "mode", "abc"))
    follows(lambda x: x * error.args[0], lambda: setattr(error, "args", (3.0,)))


def test_the_name_of_a_value():
    w = tl.Value(2.0, name="weight")
    follows(lambda x: x * w.data * (w.name == "bias"), lambda: setattr(w, "name", "bias"))


def test_a_random_state_that_is_made_inside_runs_plain():
    seeded = tl.jit(lambda x: x * np.random.RandomState(0).rand(3))
    assert_allclose(seeded(X), X * np.random.RandomState(0).rand(3))
    unseeded = tl.jit(lambda x: x * np.random.RandomState().rand(3))
    assert not np.array_equal(unseeded(X), unseeded(X))
