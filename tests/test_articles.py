"""The engine against the formulas that two articles derive by hand.

"Backpropagation From Scratch" (2014) trains an XOR net; "Neural Networks - backpropagation" fits
ax + b. The formulas are restated here in plain arithmetic, which suits floats and symbols alike.
"""

import runpy
from pathlib import Path

import numpy as np
import pytest
import sympy

import tinygrad_lite as tl

EXAMPLES = Path(__file__).parents[1] / "examples"
POINTS = 200

with_and_without_jit = pytest.mark.parametrize("jit", [False, True], ids=["eager", "jit"])


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-15)


# The first article


def xor_by_hand(w, x, target, exp=np.exp):
    """The five errors, and how far each of the ten weights moves."""

    def neuron(inputs, k):
        return 1 / (1 + exp(-(inputs[0] * w[2 * k] + inputs[1] * w[2 * k + 1])))

    o = [neuron(x, 0), neuron(x, 1)]
    o += [neuron(o, 2), neuron(o, 3)]
    o += [neuron(o[2:], 4)]
    slope = [out * (1 - out) for out in o]
    e4 = slope[4] * (target - o[4])
    e2, e3 = slope[2] * e4 * w[8], slope[3] * e4 * w[9]
    e0, e1 = slope[0] * (e2 * w[4] + e3 * w[6]), slope[1] * (e2 * w[5] + e3 * w[7])
    errors = [e0, e1, e2, e3, e4]
    inputs = [x, x, o[:2], o[:2], o[2:4]]
    return errors, [inputs[k][j] * errors[k] / 2 for k in range(5) for j in range(2)]


def xor_of_scalars(w, x, target):
    """The loss, and the sums that go into the sigmoids."""
    sums = []
    for layer in ([0, 1], [2, 3], [4]):
        z = [x[0] * w[2 * k] + x[1] * w[2 * k + 1] for k in layer]
        x = [tl.sigmoid(total) for total in z]
        sums += z
    return 0.5 * (target - x[0]) ** 2, sums


def xor_of_tensors(w, x, target):
    sums = []
    for matrix in w:
        sums.append(matrix @ x)
        x = tl.sigmoid(sums[-1])
    return 0.5 * np.sum((target - x) ** 2), sums


@with_and_without_jit
@pytest.mark.parametrize(
    "net, shapes",
    [(xor_of_scalars, [()] * 10), (xor_of_tensors, [(2, 2), (2, 2), (1, 2)])],
    ids=["scalars", "tensors"],
)
def test_the_five_errors_and_ten_updates(net, shapes, jit):
    w = [tl.Value(np.zeros(shape)) for shape in shapes]
    optimizer = tl.optim.SGD(w, lr=0.5)

    def step(x, target):
        optimizer.zero_grad()
        loss, sums = net(w, x, target)
        loss.backward()
        optimizer.step()
        return [-z.grad for z in sums]

    def weights():
        return np.concatenate([np.ravel(part.data) for part in w])

    run = tl.jit(step) if jit else step
    random = np.random.default_rng(0)
    for _ in range(POINTS):
        for part in w:
            part.data = random.uniform(-3, 3, part.shape)
        before, x, target = weights(), random.uniform(-1, 2, 2), random.uniform()
        errors, moves = xor_by_hand(before, x, target)
        close(np.hstack(run(x, target)), errors)
        close(weights() - before, moves)


def test_the_xor_formulas_are_the_engines_symbolically():
    names = [f"w{k}" for k in range(10)] + ["x0", "x1", "target"]
    *w, x0, x1, target = (tl.Value(0.1, name=name) for name in names)
    loss, sums = xor_of_scalars(w, [x0, x1], target)
    *w_symbols, x0_symbol, x1_symbol, target_symbol = sympy.symbols(names)
    errors, moves = xor_by_hand(w_symbols, [x0_symbol, x1_symbol], target_symbol, sympy.exp)

    # Name each neuron's output. With 1/(1 + exp(z)) = 1 - output, both sides are polynomials.
    outputs = {}
    for k, z in enumerate(map(tl.formula, sums)):
        output = sympy.Symbol(f"o{k}")
        outputs |= {1 / (1 + sympy.exp(-z)): output, 1 / (1 + sympy.exp(z)): 1 - output}

    ours = [-tl.formula(loss, wrt=z) for z in sums] + [-tl.formula(loss, wrt=v) / 2 for v in w]
    for found, expected in zip(ours, errors + moves, strict=True):
        assert sympy.expand((found - expected).xreplace(outputs)) == 0


# What the first article's own C# program gives, in float32.
WEIGHTS_AT_1000 = [
    *(0.437769949, 1.04681242, -0.2961098, 0.333868235, -0.623821557),
    *(-0.398451865, -1.14472008, -0.06611375, 0.354275, -0.4230045),
]
OUTPUTS_AT_10000 = [0.00488922745, 0.9777081, 0.977605462, 0.0274606925]


@with_and_without_jit
def test_the_xor_example_follows_the_articles_program(jit):
    xor = example("xor")
    weights = [w.data for w in xor["train"](1000, jit)]
    np.testing.assert_allclose(weights, WEIGHTS_AT_1000, rtol=0, atol=1e-5)
    w = xor["train"](10_000, jit)
    outputs = [xor["net"](w, x0, x1)[-1].data for x0, x1, _ in xor["SAMPLES"]]
    np.testing.assert_allclose(outputs, OUTPUTS_AT_10000, rtol=0, atol=1e-3)


# The second article


def line_by_hand(a, b, x, y):
    """dL/df, dL/da and dL/db, for each point."""
    dL_df = -2 * (y - (a * x + b))
    return dL_df, x * dL_df, dL_df


@with_and_without_jit
@pytest.mark.parametrize("shape", [(), (7,)], ids=["scalars", "tensors"])
def test_the_three_derivatives_of_the_line(shape, jit):
    a, b = tl.Value(0.0), tl.Value(0.0)

    def derivatives(x, y):
        a.grad = b.grad = None
        f = a * x + b
        np.sum((y - f) ** 2).backward()
        return f.grad, a.grad, b.grad

    run = tl.jit(derivatives) if jit else derivatives
    random = np.random.default_rng(1)
    for _ in range(POINTS):
        a.data, b.data = random.normal(size=2)
        x, y = random.normal(size=(2, *shape))
        dL_df, dL_da, dL_db = line_by_hand(a.data, b.data, x, y)
        close(np.hstack(run(x, y)), np.hstack([dL_df, np.sum(dL_da), np.sum(dL_db)]))


def test_the_line_formulas_are_the_engines_symbolically():
    a, b, x, y = (tl.Value(0.1, name=name) for name in "abxy")
    f = a * x + b
    loss = (y - f) ** 2
    for wrt, expected in zip([f, a, b], line_by_hand(*sympy.symbols("a b x y")), strict=True):
        assert sympy.expand(tl.formula(loss, wrt) - expected) == 0


def test_the_second_articles_last_listing_has_the_wrong_sign():
    x, y = np.array([0.0, 1.0, 2.0]), np.array([1.0, 3.0, 5.0])

    def loss(p):
        return np.sum((y - (p[0] * x + p[1])) ** 2)

    p = np.zeros(2)
    for _ in range(10):
        listed = -2 * (p[0] * x + p[1] - y)
        gradient = np.array([listed @ x, listed.sum()])
        close(gradient, -tl.grad(loss)(p))
        assert loss(p - 0.01 * gradient) > loss(p) > loss(p + 0.01 * gradient)
        p -= 0.01 * gradient


@with_and_without_jit
def test_the_regression_example_finds_the_least_squares_line(jit):
    regression = example("regression")
    x, y = regression["noisy_line"]()
    found = regression["fit"](x, y, jit)[:2]
    np.testing.assert_allclose(found, np.polyfit(x, y, 1), rtol=0, atol=1e-8)
