"""Every row of the table gives NumPy's answer on hostile inputs: eagerly, under vmap and under jit.

To stay quick, the suite tries a few kinds of input on each row, and compiles it for one. A long run
tries every kind in every mode, with as many seeds as you give:

    SEEDS=3 pytest tests/ops/test_against_numpy.py
"""

import ast
import inspect
import itertools
import os
import re
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.memory import peak
from tests.ops import checks
from tests.ops.checks import supported
from tests.ops.table import NAMES, ROWS
from tinygrad_lite.arrays.operand import TABLE

pytestmark = pytest.mark.filterwarnings("ignore")
GRID = NAMES["GRID"]  # np.histogram returns it
SEEDS = int(os.environ.get("SEEDS", 0))


def sprinkled(*numbers):
    return lambda rng, x: np.where(rng.random(x.shape) < 0.3, rng.choice(numbers, x.shape), x)


def drawn_from(*numbers):
    return lambda rng, x: rng.choice(numbers, x.shape)


def ties(rng, x):
    return rng.integers(-1, 3, x.shape)


FLOATS = [ties, sprinkled(np.nan), sprinkled(np.inf), sprinkled(np.nan, -np.inf, np.inf, 0, -0.0)]
# For each kind of input: the dtypes of the arguments, and the ways to draw their entries.
KINDS = {
    "float64": (["f8"], FLOATS),
    "float32": (["f4"], FLOATS),
    "mixed floats": (["f4", "f8"], FLOATS),
    "int32 and float32": (["i4", "f4"], [ties]),
    "int64": (["i8"], [ties, drawn_from(18 * 10**17, 17 * 10**17, 1)]),
    "uint8": (["u1"], [drawn_from(0, 1, 2, 200, 255)]),
    "bool": (["?"], [drawn_from(0, 1)]),
    "no axes": (["f8"], [lambda rng, x: x.flat[0]]),
    "no rows": (["f8"], [lambda rng, x: x[:0] if x.ndim else x]),
    "no columns": (["f8"], [lambda rng, x: x[..., :0] if x.ndim else x]),
}
# Where terms are added in another order than NumPy's, inf - inf may come up in only one of the two.
REORDERS = re.compile(r"einsum|matrix_power|1j\) @")
# Given an inf or a NaN, NumPy's own LAPACK routine behind these gives noise, or hangs.
HANGS = re.compile(r"svd\(x(.T|, full.*)?\)|pinv|lstsq|polyfit|qr")
# The rows and kinds of input on which we differ from NumPy, and why.
DIFFERENCES = [
    (r"conj|x \*\* 2", "bool", "NumPy takes the booleans for 8-bit integers"),
    (r"mean=|optimize", "int64|uint8", "NumPy's integers wrap around"),
    (r"histogram\(GRID", "int64", "NumPy rounds its sums to float64"),
    (r"histogram\(x, GRID", "float|mixed", "NumPy lets a NaN weight spoil the bins after its own"),
    (r"nanquantile", "float32|mixed|no ", "NumPy's dtype and shape follow its first slice"),
    (r"bincount", "no ", "NumPy ignores the weights of no data"),
    (r"cov=True", "int64", "the fit is singular but for rounding"),
    (r"special.logsumexp|gamma.pdf", "float|mixed", "we take the limit where SciPy has inf - inf"),
    (r"multivariate_normal.logpdf", "float|mixed", "likewise"),
    (r"special.softmax|stats\.|(?<!np.)linalg", "uint8|bool", "SciPy computes in small types"),
]


def calls(row, kind, seed):
    """Arguments of one kind that NumPy has an answer for, each with that answer."""
    dtypes, draws = KINDS[kind]
    rng = np.random.default_rng([seed, zlib.crc32(f"{row} {kind}".encode())])
    for draw in draws:
        args = [np.array(draw(rng, x), dtypes[k % len(dtypes)]) for k, x in enumerate(row.args())]
        if HANGS.search(row.name):
            args = [np.where(np.isfinite(x), x, x.dtype.type(0)) for x in args]
        try:
            yield args, checks.parts(row.f(*[x.copy() for x in args]))
        except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError):
            continue


def assert_agrees(row, got, expected, args):
    single = any(np.asarray(x).dtype in ("f2", "f4") for x in (*args, *expected))
    for a, b in zip(map(checks.plain, got), map(np.asarray, expected), strict=True):
        assert a.shape == b.shape, args
        if b.dtype == np.float16:  # NumPy's choice for small integers; a Value is never so narrow
            assert a.dtype.kind == "f"
        else:
            assert a.dtype == b.dtype, args
        if b.dtype.kind in "iub":
            assert np.array_equal(a, b), args
            continue
        if REORDERS.search(row.name):
            a, b = (np.where(np.isinf(x), np.nan, x) for x in (a, b))
        tolerance = 2e-3 if b.dtype == np.float16 else 2e-5 if single else 1e-11
        scale = max(np.abs(x[np.isfinite(x)] * 1.0).max(initial=1) for x in (b, *args))
        assert_allclose(a, b, tolerance, tolerance * scale, err_msg=repr(args))


def eagerly(f, examples):
    return [f(*[tl.Value(x) if x.dtype.kind == "f" else x for x in args]) for args in examples]


def under_vmap(f, examples):
    batches = checks.parts(tl.vmap(f)(*map(np.stack, zip(*examples, strict=True))))
    return [[batch[k] for batch in batches] for k in range(len(examples))]


def under_jit(f, examples):
    compiled = tl.jit(f)
    return [compiled(*args) for args in examples]


def compare(row, kind, seed, modes):
    if any(re.search(rows, row.name) and re.match(kinds, kind) for rows, kinds, _ in DIFFERENCES):
        return
    cases = list(calls(row, kind, seed))
    for mode in modes if cases else ():
        if not row.static and mode is not eagerly:
            continue
        results = mode(row.f, [args for args, _ in cases])
        for got, (args, expected) in zip(results, cases, strict=True):
            try:
                assert_agrees(row, checks.parts(got), expected, args)
            except AssertionError as error:
                error.add_note(f"{mode.__name__}, {kind}, seed {seed}")
                raise


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_hostile_inputs(row):
    order = np.random.default_rng(zlib.crc32(str(row).encode())).permutation(list(KINDS)).tolist()
    for seed, kind in itertools.product(range(SEEDS), KINDS):
        compare(row, kind, seed, [eagerly, under_vmap, under_jit])
    compare(row, "float64", 0, [eagerly, under_vmap])
    compare(row, order[0], 0, [under_jit])
    for kind in order[1:4]:
        compare(row, kind, 0, [eagerly, under_vmap])


def inside_larger(x):
    """A copy of `x` that is a slice of another array, so that most reshapes of it must copy."""
    return np.concatenate([x, x], -1)[..., : x.shape[-1]]


@pytest.mark.parametrize("row", [row for row in ROWS if all(row.shapes)], ids=str)
def test_a_result_is_a_view_or_a_copy_as_in_numpy(row):
    f, args = row.f, row.args()
    writable = [
        y.flags.writeable and y.dtype.kind == "f" and 0 not in y.strides and y is not GRID
        for y in checks.parts(f(*map(inside_larger, args)))
        if np.ndim(y)
    ]

    def after_writes(*given):
        """What the results show once the arguments have changed, and the other way round."""
        xs = [inside_larger(x) for x in given]
        results = [y for y in checks.parts(f(*xs)) if np.ndim(y)]
        for x in xs:
            x += 1
        seen = [y.copy() for y in results]
        for y, allowed in zip(results, writable, strict=True):
            if allowed:
                y[...] = 7
        return seen + xs

    for mode in [eagerly, under_jit] if SEEDS and row.static else [eagerly]:
        assert_agrees(row, mode(after_writes, [args])[0], after_writes(*args), args)


NO_EFFECT = {"overwrite_input", "newshape"}  # a permission, and the name that `shape` once had


def code_of(function):
    """Functions that one piece of code makes, such as `np.sum` and `np.prod`, share their rows."""
    return getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", function)


def test_every_keyword_has_a_row():
    """A parameter that is not listed in our signature is refused, so these are all that we take."""
    used = {}
    for row in ROWS:
        for call in ast.walk(ast.parse(row.name)):
            if isinstance(call, ast.Call) and re.fullmatch(r"np[.\w]+", ast.unparse(call.func)):
                function = eval(ast.unparse(call.func), NAMES)
                if function in TABLE and not isinstance(function, np.ufunc):
                    names = list(inspect.signature(TABLE[function]).parameters)[: len(call.args)]
                    given = used.setdefault(code_of(TABLE[function]), set())
                    given.update(names, (keyword.arg for keyword in call.keywords))
    missing = [
        f"{function.__name__}: {p.name}"
        for function, ours in supported().items()
        if code_of(ours) in used
        for p in inspect.signature(ours).parameters.values()
        if p.default is not p.empty and p.name in function.__doc__
        if p.name not in used[code_of(ours)] | NO_EFFECT
    ]
    assert len(used) > 120
    assert not missing, ", ".join(missing)


@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.multi_dot([x[:, None], x[None], x[:, None]])",
        "np.linalg.multi_dot([x[None], x[:, None], x[None], x[:, None] * C, C])",
        "np.einsum('i,j,j->i', x, x, x)",
        "np.einsum('i,j->', x, x)",
        "np.einsum('i,j,k,i,j->k', x, x, x, x, x, optimize=True)",
        "np.convolve(x, C) + np.correlate(C, x, 'full')",
        "np.interp(x, np.sort(x), x)",
        "np.histogram(x, 1000, weights=x)[0]",
        "np.cov(x, x * x)",
        "np.linalg.lstsq(np.vander(x, 3), np.sin(x), 1e-9)[0]",
        "np.linalg.pinv(np.vander(x, 3).T)",
        "np.linalg.norm(np.vander(x, 3), 2)",
        "np.polyfit(x, np.sin(x), 2)",
        "np.quantile(x, np.linspace(0, 1, 1000))",
    ],
)
def test_memory_stays_linear_where_numpys_does(expression):
    f, x = eval(f"lambda x: np.sum({expression})", NAMES), np.linspace(1, 2, 3000)
    limit = 100 * x.nbytes  # one array of 3,000 by 1,000 is ten times that
    assert peak(f, x) < limit
    assert peak(tl.grad(f), x) < limit
    assert peak(tl.vmap(f), x[None]) < limit
