"""What training keeps in memory, as tracemalloc and the compiler count it."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tests.memory import peak
from tinygrad_lite import nn
from tinygrad_lite.compiler.rewriting import recomputing
from tinygrad_lite.nn import convolution


def energy(w, x):
    return np.sum(nn.conv2d(x, w, padding=3) ** 2)


@pytest.mark.parametrize(
    "f",
    [
        tl.grad(energy, (0, 1)),
        tl.grad(lambda w, x: np.sum(tl.grad(energy)(w, x) ** 2), (0, 1)),
        lambda w, x: tl.vmap(tl.grad(energy), (None, 0))(w, x[:, None]),
        tl.jit(tl.grad(energy, (0, 1))),
    ],
    ids=["backward", "second order", "vmap", "jit"],
)
def test_a_convolution_keeps_no_unfolded_copy(f, monkeypatch):
    monkeypatch.setattr(convolution, "UNFOLDED", 2**16)
    tl.jit(np.exp)(np.ones(2))  # so that loading the compiler does not count
    w, x = np.ones((4, 4, 7, 7)), np.ones((2, 4, 128, 128))
    assert peak(f, w, x) < 49 * x.nbytes / 3


@pytest.mark.parametrize("kind", [tl.optim.AdamW, tl.optim.RMSprop])
def test_an_optimizer_makes_no_second_copy(kind):
    gradient = np.random.default_rng(0).standard_normal((600, 1000))
    params = [tl.Value(np.ones_like(gradient)) for _ in range(2)]
    row = tl.Value(np.ones(1000))  # small enough to be updated at once
    optimizer = kind([*params, row])
    row.grad = gradient[-1]
    for p in params:
        p.grad = gradient
    optimizer.step()
    tracemalloc.start()  # for the arrays that the next step frees to count too
    optimizer.step()
    before = tracemalloc.get_traced_memory()[0]
    assert peak(optimizer.step) - before < 2 * gradient.nbytes
    assert_array_equal(params[0].data[-1], row.data)


def test_jit_computes_activations_again_rather_than_keep_them(monkeypatch):
    def loss(weights, x):
        for w in weights:
            x = tl.gelu(x @ w)
        return np.sum(x)

    rng = np.random.default_rng(0)
    arguments = list(rng.standard_normal((6, 16, 16)) / 4), rng.standard_normal((2**13, 16))
    gradient, peaks = tl.grad(loss), []
    for far in 2**40, 2**20:
        monkeypatch.setattr(recomputing, "FAR", far)
        compiled = tl.jit(gradient)
        peaks.append(peak(compiled, *arguments))
    assert peaks[1] < 0.7 * peaks[0]
    assert_allclose(compiled(*arguments), gradient(*arguments), rtol=1e-9)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_makes_no_large_temporaries(approximate):
    def f(x):
        return tl.vjp(lambda x: tl.gelu(x, approximate), x)[1](x)[0]

    x = np.linspace(-8, 8, 2 * 5 * 70_001, dtype=np.float32).reshape(2, 5, -1).transpose(2, 0, 1)
    x[0] = 0
    assert peak(f, x) < 6 * x.nbytes
    assert_array_equal(f(x)[::1000], f(x[::1000]))


def test_the_gradient_of_a_first_layer_lies_in_memory_as_its_weight_does():
    layer = tl.nn.Linear(100, 80)
    layer(np.ones((3, 100))).sum().backward()
    assert layer.weight.node.grad.flags.c_contiguous  # or each update would go across its rows
