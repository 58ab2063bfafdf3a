import gc
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate

import tinygrad_lite as tl
from tinygrad_lite import nn

IMAGES = np.random.default_rng(0).standard_normal((3, 2, 5, 4))


def test_conv2d_is_a_correlation():
    layer = nn.Conv2d(2, 3, (3, 2), stride=2, dtype=np.float64)
    filters = list(zip(layer.weight.data, layer.bias.data, strict=True))
    expected = [[correlate(x, w, "valid")[0, ::2, ::2] + b for w, b in filters] for x in IMAGES]
    assert_allclose(layer(IMAGES).data, expected, atol=1e-12)


def test_pooling_gives_a_tie_to_the_first():
    x = tl.Value([[[[1, 7, 0, 0], [7, 7, 0, 0]]]])
    y = nn.MaxPool2d(2)(x)
    y.sum().backward()
    assert y.tolist() == [[[[7, 0]]]]
    assert x.grad.tolist() == [[[[0, 1, 1, 0], [0, 0, 0, 0]]]]


def test_normalisation():
    def standard(axes):
        spread = np.sqrt(IMAGES.var(axes, keepdims=True) + 1e-5)
        return (IMAGES - IMAGES.mean(axes, keepdims=True)) / spread

    assert_allclose(nn.LayerNorm((5, 4))(IMAGES).data, standard((2, 3)), atol=1e-6)
    layer = nn.BatchNorm2d(2)
    assert_allclose(layer(IMAGES).data, standard((0, 2, 3)), atol=1e-6)
    mean, var = 0.1 * IMAGES.mean((0, 2, 3)), 0.9 + 0.1 * IMAGES.var((0, 2, 3), ddof=1)
    expected = (IMAGES - mean[:, None, None]) / np.sqrt(var[:, None, None] + 1e-5)
    assert_allclose(layer.eval()(IMAGES).data, expected, atol=1e-6)
    assert layer.state_dict()["num_batches_tracked"] == 1


LAYERS = {
    "Linear": lambda **dtype: nn.Linear(4, 2, **dtype),
    "Conv2d": lambda **dtype: nn.Conv2d(2, 2, 2, padding=1, groups=2, **dtype),
    "LayerNorm": lambda **dtype: nn.LayerNorm(4, **dtype),
    "BatchNorm2d": lambda **dtype: nn.BatchNorm2d(2, track_running_stats=False, **dtype),
}
FUNCTIONS = {
    "MaxPool2d": nn.MaxPool2d(2, padding=1),
    "attention": lambda x: nn.scaled_dot_product_attention(x, x, x, x[..., :1] > 0, is_causal=True),
    "cross_entropy": lambda x: nn.cross_entropy(x[0, 0], [1, -100, 0], label_smoothing=0.1),
    "bce": lambda x: nn.binary_cross_entropy_with_logits(x, np.full(x.shape, 0.25)),
    "embedding": lambda x: nn.embedding([2, 0, 2], x[0, 0]) ** 2,
}


@pytest.mark.parametrize("name", [*LAYERS, *FUNCTIONS])
def test_every_transform_works(name):
    f = FUNCTIONS.get(name) or LAYERS[name](dtype=np.float64).requires_grad_(False)
    x = IMAGES[:2, :, :3]
    tl.gradcheck(f, x, order=2)
    expected = [f(tl.Value(example)).data for example in (x, -x)]
    assert_allclose(tl.vmap(f)(np.stack([x, -x])), expected, atol=1e-12)


@pytest.mark.parametrize("name", LAYERS)
def test_float64_data_suits_a_float32_model(name):
    x = tl.Value(IMAGES)
    y = LAYERS[name]()(x)
    loss = nn.mse_loss(y, np.ones(y.shape))
    loss.backward()
    assert (loss.dtype, x.grad.dtype) == (np.float32, np.float64)


def test_an_empty_batch():
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(6, 2))
    assert model(IMAGES[:0]).shape == (0, 2)


def test_initial_weights_follow_the_seed():
    def weights(seed):
        tl.seed(seed)
        return nn.Linear(100, 50).weight.data

    assert_array_equal(weights(1), weights(1))
    assert (weights(1) != weights(2**40 + 1)).mean() > 0.99
    assert abs(weights(1)).max() <= 0.1
    assert weights(1).std() == pytest.approx(0.1 / 3**0.5, rel=0.03)


def test_dropout():
    tl.seed(0)
    layer, x = nn.Dropout(0.2), tl.Value(np.ones(10_000), dtype=np.float32)
    state = tl.get_rng_state()
    y = layer(x)
    y.sum().backward()
    assert set(y.data) == {0, 1.25}
    assert y.data.mean() == pytest.approx(1, abs=0.02)
    assert_array_equal(x.grad, y.data, strict=True)
    assert (layer(x) != y).any()
    tl.set_rng_state(state)
    assert (layer(x) == y).all()
    assert layer.eval()(x) is x
    assert not nn.Dropout(1)(x).data.any()


def test_dropout_gives_each_example_of_vmap_its_own_mask():
    tl.seed(0)
    layer, ones = nn.Dropout(), np.ones((3, 4, 64))
    for masks in (
        tl.vmap(tl.vmap(layer))(ones),
        tl.vmap(tl.vmap(lambda _: layer(np.ones(64))))(ones),
        tl.vmap(tl.vmap(tl.grad(lambda x: layer(x).sum())))(ones),
    ):
        assert len(np.unique(masks.reshape(12, 64), axis=0)) == 12


def test_cross_entropy():
    logits = tl.Value([[1.0, 2.0], [0.0, 0.0], [5.0, 1.0]])
    loss = nn.cross_entropy(logits, np.array([0, 1, -100], np.int8))
    assert loss.item() == pytest.approx((np.log(1 + np.e) + np.log(2)) / 2)
    assert nn.cross_entropy([[0.0, 0.0]], np.uint8([1])) == pytest.approx(np.log(2))


@pytest.mark.parametrize("target", [[1], [[0.0, 1.0]]])
def test_an_impossible_class_costs_nothing(target):
    logits = tl.Value([[-np.inf, 0]])
    loss = nn.cross_entropy(logits, target)
    loss.backward()
    assert (loss.item(), logits.grad.tolist()) == (0, [[0, 0]])


def test_binary_cross_entropy_in_the_tails():
    losses = nn.binary_cross_entropy_with_logits([50, -900, 0], [1, 1, 0], reduction="none")
    assert_allclose(losses, [np.exp(-50), 900, np.log(2)], rtol=1e-12)


Z = np.zeros
MISTAKES = [
    (lambda: nn.mse_loss(Z((4, 1)), Z(4)), r"\(4, 1\).*\(4,\)"),
    (lambda: nn.mse_loss(Z(4), Z(4), reduction="avg"), "'avg'"),
    (lambda: nn.binary_cross_entropy_with_logits(Z((4, 1)), Z(4)), r"\(4, 1\).*\(4,\)"),
    (lambda: nn.binary_cross_entropy_with_logits(Z(2), [1, -1]), "0 to 1: got -1"),
    (lambda: nn.binary_cross_entropy_with_logits(Z(2), Z(2), Z((2, 1))), r"\(2, 1\)"),
    (lambda: nn.cross_entropy(Z((2, 2)), [0, 2]), "label 2 .* 2 classes"),
    (lambda: nn.cross_entropy(Z((2, 2)), [0, -1]), "label -1 .* 2 classes"),
    (lambda: tl.vmap(nn.cross_entropy)(Z((2, 2)), np.array([0, -1])), "label -1"),
    (lambda: nn.cross_entropy(Z((2, 3)), [[0], [1]]), r"\(2, 3\).*\(2,\).*\(2, 1\)"),
    (lambda: nn.cross_entropy(Z((2, 3)), [0.0, 1.0]), "astype"),
    (lambda: nn.cross_entropy(Z((2, 3)), [0, 1], Z(2)), r"\(2,\).* 3 classes"),
    (lambda: nn.cross_entropy(Z((2, 3)), [0, 1], label_smoothing=2), "got 2"),
    (lambda: nn.Linear(3, 2)(Z((5, 4))), r"3 features.*\(5, 4\)"),
    (lambda: nn.Linear(0, 2), r"\(2, 0\)"),
    (lambda: nn.Embedding(5, 2)([1, -1]), "index -1 .* 5 rows"),
    (lambda: nn.Embedding(5, 2)([1.0]), "astype"),
    (lambda: nn.Conv2d(3, 2, 1)(IMAGES), r"3 channels.*got 2"),
    (lambda: nn.Conv2d(2, 2, 5)(IMAGES), "5 pixels does not fit in 4"),
    (lambda: nn.Conv2d(2, 2, 1)(Z((4, 4))), r"\(4, 4\)"),
    (lambda: nn.Conv2d(2, 3, 1, groups=2), "divide 2 and 3"),
    (lambda: nn.Conv2d(2, 2, 1, stride=0), "stride"),
    (lambda: nn.Conv2d(2, 2, 3, 2, "same")(IMAGES), "stride of 1"),
    (lambda: nn.Conv2d(2, 2, 3, padding_mode="mirror")(IMAGES), "mirror"),
    (lambda: nn.MaxPool2d(2, padding=2)(IMAGES), "more than half"),
    (lambda: nn.Flatten(2, 1)(IMAGES), "comes after"),
    (lambda: nn.LayerNorm(3)(IMAGES), r"\(3,\).*\(3, 2, 5, 4\)"),
    (lambda: nn.BatchNorm2d(3)(IMAGES), r"batch, 3,.*\(3, 2, 5, 4\)"),
    (lambda: nn.BatchNorm2d(1)(Z((1, 1, 1, 1))), "larger batch"),
    (lambda: tl.vmap(nn.BatchNorm2d(2))(IMAGES[None]), "under vmap"),
    (lambda: nn.Dropout(1.5), "1.5"),
    (lambda: nn.scaled_dot_product_attention(Z((2, 3)), Z((2, 4)), Z((2, 4))), r"\(2, 3\)"),
    (lambda: nn.scaled_dot_product_attention(*Z((3, 2, 2)), Z((2, 2), int)), "boolean or float"),
    (lambda: nn.scaled_dot_product_attention(*Z((3, 2, 2)), Z((2, 3))), r"\(2, 3\)"),
    (lambda: tl.seed(-1), "got -1"),
    (lambda: tl.set_rng_state([1, 2]), "get_rng_state"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        mistake()


def test_memory_stays_flat_even_without_the_garbage_collector():
    model = nn.Sequential(nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(40, 2))
    optimizer, used = tl.optim.Adam(model.parameters()), []
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(3):
            for _ in range(30):
                optimizer.zero_grad()
                nn.cross_entropy(model(IMAGES), [0, 1, 0]).backward()
                optimizer.step()
            arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
            used.append(len(tracemalloc.take_snapshot().filter_traces([arrays]).traces))
    finally:
        tracemalloc.stop()
        gc.enable()
    assert 0 < used[2] <= used[0]


def test_a_size_in_a_tuple_of_one_serves_both_axes():
    x = np.arange(16.0).reshape(1, 4, 4)
    assert nn.AvgPool2d((2,))(x).tolist() == [[[2.5, 4.5], [10.5, 12.5]]]


def test_functional_has_every_function():
    functions = {name for name in nn.__all__ if name.islower()} - {"functional_call"}
    assert all(getattr(nn.functional, name) is getattr(nn, name) for name in functions)


def test_a_numpy_number_as_a_setting_keeps_single_precision():
    x = np.ones((1, 2, 2), np.float32)
    assert nn.scaled_dot_product_attention(x, x, x, scale=1 / np.sqrt(2)).dtype == np.float32
    assert nn.avg_pool2d(x, 2, divisor_override=np.int64(3)).dtype == np.float32
