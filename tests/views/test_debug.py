import gc
import inspect
import weakref

import numpy as np
import pytest

import tinygrad_lite as tl
from tinygrad_lite.graph.modes import EAGER, current_mode

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def complaint(run):
    with pytest.raises(FloatingPointError) as caught, tl.debug():
        run()
    assert current_mode() is EAGER
    return str(caught.value)


def test_the_length_of_zero_blames_sqrt_and_its_line():
    d = tl.Value([0.0, 0.0])

    def run():
        squares = np.sum(d * d)
        length = np.sqrt(squares)
        (3 * length).backward()

    assert complaint(run).splitlines() == [
        "sqrt made inf in the backward pass, for input 0",
        f'  File "{__file__}", line {inspect.getsourcelines(run)[1] + 2}',
        "    length = np.sqrt(squares)",
        "  input 0: 0",
        "  result: 0",
        "  incoming gradient: 3",
    ]
    assert d.grad is None


def softmax(x):
    e = np.exp(x)
    return e / e.sum(axis=-1, keepdims=True)


MASK = np.array([0, -np.inf])
SPOILT = [
    (lambda x: np.sum(np.log(x) * 2), [-1, 1], "log made NaN in the forward"),
    (lambda x: np.sum(np.exp(x) - np.exp(x)), [900, 1], "exp made inf in the forward"),
    (lambda x: 1 / (1 + np.exp(x)), 900, "exp made inf in the forward"),
    (lambda x: 1 / x, 0, "divide made inf in the forward"),
    (lambda x: np.floor(np.log(x)) + x, -1, "log made NaN"),
    (lambda x: np.sum((x + MASK) * 0), [1, 1], "multiply made NaN"),
    (lambda x: np.sum(np.sin(x)), [np.nan, 1], "sin was given NaN"),
    (lambda x: np.sum(np.outer(np.sqrt(x), x) @ x), [-1, 1], "sqrt made NaN"),
    (lambda x: np.sqrt(x) ** 2, 0, "sqrt made NaN in the backward"),
    (lambda x: np.sum(np.arccos(np.stack([x, x]))), 1, "arccos made inf in the backward"),
    (lambda x: -np.log(softmax(x)[1]), [900, 1], "exp made inf in the forward"),
    (lambda x: -np.log(softmax(x)[0]), [900, 1], "exp made inf in the forward"),
    (lambda x: -np.log(softmax(x)[1] + 1e-9), [900, 1], "exp made inf in the forward"),
    (lambda x: -np.sum([0, 1] * np.log(softmax(x))), [900, 1], "exp made inf in the forward"),
    (lambda x: -np.log(softmax(x)[[0, 1], [1, 0]]).mean(), [[900, 1], [1, 2]], "exp made inf"),
    (lambda x: -np.log(softmax(x + MASK)[1]), [1, 2], "log made inf in the forward"),
    # In these, another NaN or inf comes first, and does no harm.
    (lambda x: np.sum(np.where(x > 0, np.log(x), np.sqrt(x))), [-1, 1], "sqrt made NaN"),
    (lambda x: np.log(x)[1] + np.arcsin(x)[1], [-1, 2], "arcsin made NaN"),
    (lambda x: np.cbrt(x + 1) + np.sqrt(tl.relu(x)), -1, "cbrt made inf in the backward"),
]
HARMLESS = [
    (lambda x: np.sum(np.where(x > 0, np.sqrt(x), 3 * x)), [-4, 4]),
    (lambda x: np.where(x < 0, np.exp(x), 2 * x), 900),
    (lambda x: np.sqrt(x)[1], [-1, 4]),
    (lambda x: np.sqrt(x)[1], [0, 4]),
    (lambda x: np.sum(np.maximum(np.log(x), -5)), [0, 1]),
    (lambda x: np.sqrt(tl.relu(x)), -1),
    (lambda x: tl.softmax(x + MASK)[0], [1, 2]),
    (lambda x: tl.log_softmax(x + MASK)[0], [1, 2]),
    (lambda x: np.logaddexp(tl.logsumexp(x + np.full(2, -np.inf)), 3 * x), 1),
]


def backward(f, x):
    f(x := tl.Value(x)).backward()
    return x.grad


WAYS = [
    backward,
    lambda f, x: tl.grad(f)(np.array(x, float)),
    lambda f, x: tl.jacobian(lambda x: f(x) * np.ones(9))(np.array(x, float)),
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("f, x, blame", SPOILT)
def test_the_op_that_matters_is_blamed(way, f, x, blame):
    assert complaint(lambda: way(f, x)).startswith(blame)


def test_a_mask_that_makes_the_loss_infinite_matters():
    assert complaint(np.sum(tl.Value(1.0) + MASK).backward).startswith("add was given inf")


@pytest.mark.parametrize("way", [*WAYS, lambda f, x: tl.hessian(f)(np.array(x, float))])
@pytest.mark.parametrize("f, x", HARMLESS)
def test_what_is_discarded_or_deliberate_passes(way, f, x):
    expected = way(f, x)
    with tl.debug():
        np.testing.assert_allclose(way(f, x), expected, rtol=1e-14)


def test_a_forward_pass_alone_is_checked_at_the_end_of_the_block():
    x = tl.Value([-1.0, 1.0], name="x")
    assert "input 0 (x): [-1, 1]" in complaint(lambda: np.log(x) + 1)
    assert complaint(tl.no_grad()(lambda: np.log(x).sum().item())).startswith("log made NaN")
    with tl.debug():
        assert tl.log_softmax(x + MASK).data[1] == -np.inf


def test_forward_mode_and_batches_are_checked():
    x = np.array([1.0, 0.0])
    assert complaint(lambda: tl.jvp(np.sqrt, (x,), (np.ones(2),))).startswith("sqrt made inf")
    assert complaint(lambda: tl.vmap(np.log)(x)).startswith("log made inf")
    assert "made inf" in complaint(lambda: tl.vmap(tl.grad(np.sqrt))(x))
    with tl.debug():
        assert tl.jvp(np.sqrt, (x,), (x,))[1].tolist() == [0.5, 0]
        slopes = tl.vmap(tl.grad(lambda x: np.where(x > 0, np.sqrt(x), 3 * x)))(np.array([-4.0, 4]))
    assert type(slopes) is np.ndarray and slopes.tolist() == [3, 0.25]


def test_gradients_that_overflow_as_they_add_up_are_reported():
    assert "added up to, inf" in complaint(lambda: backward(lambda x: x * 1e308 + x * 1e308, 0))


def test_a_users_rule_is_blamed_by_name():
    broken = tl.elementwise(lambda x: x, lambda g, y, x: g * np.nan, name="broken")
    assert complaint(lambda: (2 * broken(tl.Value(1.0) + 1)).backward()).startswith("broken made")


def test_a_compiled_function_is_checked_too():
    slope = tl.jit(tl.grad(np.sqrt))
    assert slope(4.0) == 0.25
    assert complaint(lambda: slope(0.0)).startswith("sqrt made inf")


def test_a_graph_from_before_the_block_is_still_searched():
    y = np.sqrt(tl.Value(0.0))
    assert "sqrt made inf" in (text := complaint(y.backward)) and "y = np.sqrt(" in text


def test_the_block_keeps_no_graph_alive():
    gc.disable()
    try:
        with tl.debug():
            y = np.exp(tl.Value(1.0))
            y.backward()
            gone = weakref.ref(y.node)
            del y
            assert gone() is None
    finally:
        gc.enable()


def test_the_other_views_can_show_a_nan_inside_the_block():
    x = tl.Value(0.0)
    y = np.sqrt(x)
    y.backward()
    with tl.debug():
        assert "begins here" in tl.draw(y).source
        assert tl.explain(y, x) == np.inf


def test_a_nan_that_attention_takes_out_and_puts_back_is_followed_to_its_source():
    def attend(x):
        return tl.nn.scaled_dot_product_attention(x, x, np.log(x), is_causal=True).sum()

    assert complaint(lambda: backward(attend, [[1.0], [-1.0]])).startswith("log made NaN")
