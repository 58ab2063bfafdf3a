"""NumPy's signatures, and the errors for what is not supported or makes no sense."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tests.ops import checks
from tests.ops.checks import supported
from tests.ops.table import NAMES, ROWS

X = np.arange(1.0, 7.0).reshape(2, 3)


def test_parameters_have_numpys_names_order_and_defaults():
    compared, wrong = 0, []
    for function, ours in supported().items():
        if isinstance(function, str | np.ufunc):
            continue
        try:
            theirs = list(inspect.signature(function).parameters.values())
        except ValueError:  # older NumPy has no signature for some
            continue
        compared += 1
        by_name = {p.name: p for p in theirs}
        for k, p in enumerate(inspect.signature(ours).parameters.values()):
            twin = (
                theirs[min(k, len(theirs) - 1)]
                if p.kind == p.POSITIONAL_OR_KEYWORD
                else by_name.get(p.name)
            )
            if twin is None or twin.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL):
                continue
            if p.name != twin.name and twin.name != "newshape":
                wrong.append((function.__name__, p.name, twin.name))
            elif p.default is not p.empty and twin.default not in (p.default, p.empty, np._NoValue):
                wrong.append((function.__name__, p.name, twin.default))
    assert compared > 90 and not wrong


@pytest.mark.parametrize(
    "call",
    [
        *("np.ravel(x, 'K')", "np.exp(x, where=x > 0)"),
        *("np.pad(x, 5, 'reflect', reflect_type='odd')", "np.histogram(x, 'auto')[0]"),
        "np.nanquantile(x, 0.3, method='lower')",
        "np.power.accumulate(x)",
        "np.concatenate([x, x], dtype=float, casting='no')",
    ],
)
def test_an_argument_that_we_cannot_honour_is_refused(call):
    f = eval(f"lambda x: {call}", NAMES)
    with pytest.raises(TypeError, match="not supported|does not take"):
        f(tl.Value(X))
    assert_allclose(f(tl.Value(X).detach()), f(X))  # with no gradient to lose, NumPy does it


@pytest.mark.parametrize(
    "call",
    [
        *("x[2]", "x[0, -4]", "x[[2]]", "x[:, [3]]", "x[0, 0, 0]", "x[0, 0, [0]]", "x[..., ...]"),
        *("x[1.0]", "x[x]", "x[[True]]", "np.take(x, 6)", "np.take_along_axis(x, I, 0)"),
        *("np.sum(x, 2)", "np.sum(x, (0, 0))", "x + np.ones(2)", "x @ x", "x @ 2", "x.reshape(4)"),
        *("np.tensordot(x, x, 1)", "np.cross(x[:, :1], x)", "np.einsum('ij,ij', x, x.T)"),
        *("np.convolve(x, x)", "np.interp(1, x[0], x[1, 1:])", "np.concatenate([x, x.T])"),
        *("np.stack([x, x.T])", "np.split(x, 2, 1)", "np.pad(x, -1)", "np.diag(x[None])"),
        *("np.pad(x, 1, 'edge', constant_values=3)", "np.average(x, weights=C)", "np.diff(x, -1)"),
        *("np.quantile(x, 2)", "np.linalg.norm(x, 3)", "np.linalg.inv(x)", "np.max(x[:0])"),
        *("np.sort(x, 5)", "np.transpose(x, (0, 0))", "np.broadcast_to(x, 3)", "np.squeeze(x, 0)"),
        *("np.linalg.matrix_power(x, 1)", "np.vecdot(x, x[:, :1])", "np.repeat(x, -1)"),
        *("np.linalg.matrix_power(x @ x.T, 0.5)", "np.max(x, where=MASK)", "np.gradient(x, C, C)"),
        *("np.gradient(x, 1, 2, 3)", "np.gradient(x, edge_order=2)", "np.linspace(x, 1, -1)"),
        *("np.select([x], [x])", "np.select([MASK], [x, x])", "np.piecewise(x, [MASK], [1, 2, 3])"),
        *("np.bincount(I[1:], x[0])", "np.einsum('ii', x[:1])", "np.block([[x], x])"),
        *("np.cumsum(x[0, 0], 1)", "np.argmax(x[0, 0], 3)", "np.vander(x[0], -1)"),
        *("np.bincount(x[0])", "np.bincount([0], x[0])", "np.histogram(x, [1, 0])"),
        *("np.histogram(x, 0)", "np.histogram(x, weights=C)", "np.vander(x)", "np.cov(x[None])"),
        *("np.polyfit(x[0], x, 1)", "np.polyfit(x[0], C, 2, cov=True)"),
        *(
            "np.linalg.lstsq(x, C)",
            "np.linalg.cholesky(x)",
            "np.linalg.multi_dot([x])",
        ),
        *("np.einsum(x, [0, 99])", "np.var(x, ddof=1, correction=1)", "np.rot90(x, axes=(0, 0))"),
        *("tl.at(x)[2].set(0)", "tl.at(x)[[2]].add(0)", "tl.at(x)[C > 0].set(0)"),
        *("tl.at(x)[0].set(x)", "tl.gelu(x, 'fast')", "np.clip(x, 1, 2, min=0)"),
    ],
)
def test_a_mistake_raises_as_it_does_in_numpy(call):
    f = eval(f"lambda x: {call}", NAMES)
    with pytest.raises((IndexError, ValueError, TypeError)) as plain:
        f(X)
    family = IndexError if plain.type is IndexError else (ValueError, TypeError, IndexError)
    with pytest.raises(family):
        f(tl.Value(X))
    with pytest.raises(family):
        tl.vmap(f)(X[None])


def test_an_unsupported_call_shows_the_lines_that_add_it():
    with pytest.raises(
        TypeError, match=r"tl.elementwise\(scipy.special.spence, lambda g, y, x: g \*"
    ):
        sp.spence(tl.Value(X))
    with pytest.raises(TypeError, match=r"poly = tl.primitive\(np.poly, lambda g, y, x"):
        np.poly(tl.Value(X[0]))
    with pytest.raises(TypeError, match="np.poly"):
        tl.vmap(np.poly)(X)
    constant = tl.Value(X).detach()
    assert_allclose(np.poly(constant[0]), np.poly(X[0]))
    assert_allclose(tl.vmap(sp.spence)(X), sp.spence(X))
    assert_array_equal(np.lexsort([X[0], constant[1]]), np.lexsort(X))


def test_repeated_indices():
    assert_array_equal(tl.grad(lambda x: np.sum(x[[2, 0, 2, 2]]))(np.ones(3)), [1, 0, 3])
    assert_array_equal(tl.grad(lambda x: tl.at(np.zeros(2))[[1, 1]].set(x).sum())(X[:, 0]), [0, 1])


def test_floats_put_into_an_integer_array_stay_floats():
    def f(x):
        return tl.at(np.arange(2))[0].set(x).sum()

    assert (f(1.5), *tl.value_and_grad(f)(1.5)) == (2.5, 2.5, 1)


def test_the_graph_of_every_row_pickles():
    for row in ROWS:
        args = [tl.Value(x) for x in row.args()]
        y = checks.mixed(row.f)(*args) + sum(x.sum() for x in args)
        copies, y2 = pickle.loads(pickle.dumps((args, y)))
        y.backward()
        y2.backward()
        checks.assert_same([x.grad for x in copies], [x.grad for x in args])
