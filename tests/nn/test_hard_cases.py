"""What is not used contributes nothing, and rounding is not amplified."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tinygrad_lite import nn

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, tl.jit], ids=["eager", "jit"])


@both_ways
@pytest.mark.parametrize(
    "mask",
    [{"is_causal": True}, {"attn_mask": np.arange(3) < 2}, {"attn_mask": [0, 1, -np.inf]}],
)
def test_attention_ignores_what_it_hides(wrap, mask):
    @wrap
    @tl.value_and_grad
    def first_two(qkv):
        return np.sum(nn.scaled_dot_product_attention(*qkv, **mask)[:2] ** 2)

    clean = np.random.default_rng(0).standard_normal((3, 3, 4))
    expected = first_two(clean)
    for bad in np.nan, np.inf:
        dirty = clean.copy()
        dirty[1:, 2, 1] = bad
        for got, right in zip(first_two(dirty), expected, strict=True):
            assert_allclose(got, right, atol=1e-14)


def test_attention_shows_a_nan_that_it_sees():
    x, bad = np.ones((2, 2)), np.array([[1, 1], [np.nan, 1]])
    assert_array_equal(nn.scaled_dot_product_attention(x, x, bad, is_causal=True), bad)
    assert_array_equal(
        nn.scaled_dot_product_attention(x, bad, x, is_causal=True), [[1, 1], [np.nan] * 2]
    )


@both_ways
def test_infinite_logits_on_the_right_side_cost_nothing(wrap):
    def check(loss, logits, value, gradient):
        got = wrap(tl.value_and_grad(loss))(np.array(logits))
        assert_allclose(got[0], value)
        assert_allclose(got[1], gradient)

    inf, half = np.inf, np.log(2)
    binary = nn.binary_cross_entropy_with_logits
    check(lambda x: binary(x, [1, 0, 1]), [inf, -inf, 0], half / 3, [0, 0, -1 / 6])
    check(lambda x: binary(x, [0, 1], [0, 2]), [inf, 0], half, [0, -0.5])
    check(lambda x: nn.cross_entropy(x, 0), [inf, 0, -inf], 0, [0, 0, 0])
    check(lambda x: nn.cross_entropy(x, [0, 1.0]), [0, inf], 0, [0, 0])
    logits = [[0, 0], [-inf, 0]]
    check(lambda x: nn.cross_entropy(x, [1, 0], [0, 1]), logits, half, [[0.5, -0.5], [0, 0]])


def test_dropout_drops_a_nan():
    assert_array_equal(nn.dropout(np.full(1000, np.nan), 1.0), 0)


@both_ways
def test_a_constant_normalises_to_zero(wrap):
    x = np.full((8, 1, 30, 30), 1234.567, np.float32)
    batch_norm = nn.BatchNorm2d(1, momentum=1)
    assert not wrap(batch_norm)(x).data.any()
    assert (batch_norm.running_mean.item(), batch_norm.running_var.item()) == (x.flat[0], 0)
    assert not wrap(nn.LayerNorm((30, 30)))(x).data.any()


def test_a_child_may_override_train():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(nn.Dropout(), Frozen(nn.Dropout()))
    model[0].parent = model
    assert [m.training for m in model.train().modules()] == [True, True, False, False]


def test_vmap_of_attention_looks_at_every_example():
    x = np.ones((2, 2, 2))
    x[1, 1] = np.nan
    attend = tl.vmap(lambda x: nn.scaled_dot_product_attention(x, x, x, is_causal=True))
    assert_array_equal(attend(x), x)
    assert_array_equal(tl.jit(attend)(x), x)


@both_ways
def test_a_pixel_that_is_not_used_does_not_spoil_the_filters(wrap):
    image = np.float64([[[1, 2, 3, np.nan]]])
    gradient = tl.grad(lambda w: np.sum(nn.conv2d(image, w)[..., :2]))
    assert_array_equal(wrap(gradient)(np.ones((1, 1, 1, 2))), [[[[3, 5]]]])


@both_ways
def test_adam_on_float16(wrap):
    layer = nn.Linear(2, 1, bias=False, dtype=np.float16)
    layer.weight.data = np.float16([[1, 1]])
    optimizer = tl.optim.Adam(layer.parameters(), lr=0.25)
    layer(np.float16([0, 1e-4])).backward()  # the square of either is 0 in float16, as is eps
    wrap(lambda: optimizer.step())()
    assert_allclose(layer.weight.data, [[1, 0.75]], rtol=1e-4)


def test_a_real_layer_refuses_complex_numbers():
    for layer in nn.Linear(2, 2), nn.RMSNorm(2, elementwise_affine=False):
        with pytest.raises(TypeError, match="not complex"):
            layer(np.array([1j, 1]))


def test_a_norm_has_a_formula():
    pytest.importorskip("sympy")
    x = tl.Value([1.0, 2.0], name="x")
    formula = tl.formula(nn.layer_norm(x, (2,), eps=3)[0])
    a, b = sorted(formula.free_symbols, key=str)
    assert float(formula.subs({a: 0, b: 2})) == pytest.approx(-1 / 2)
