"""`vmap` does not let its examples share a random number."""

import random

import numpy as np
import pytest

import tinygrad_lite as tl
import tinygrad_lite.numpy as tnp

RNG = np.random.default_rng(0)


def noise():
    return sum(RNG.normal() for _ in range(2))


class Noisy(tl.nn.Module):
    def __init__(self):
        super().__init__()
        self.rng = np.random.RandomState(0)

    def forward(self, x):
        return x + self.rng.randn()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + np.random.randn(),
        lambda x: x + random.random(),
        lambda x, seed=None: x + np.random.default_rng(seed).normal(),
        lambda x: x + tnp.random.default_rng().normal(),
        lambda x, make=np.random.default_rng: x + make().normal(),
        tl.grad(lambda x: x * noise()),
        tl.nn.Sequential(Noisy()),
    ],
)
def test_a_draw_is_refused(f):
    with pytest.raises(TypeError, match="would share the random numbers"):
        tl.vmap(f)(np.zeros(3))


def test_a_generator_that_is_passed_in_is_refused():
    with pytest.raises(TypeError, match="would share the random numbers"):
        tl.vmap(lambda x, rng: x + rng.normal(), (0, None))(np.zeros(3), RNG)


def test_what_a_loop_would_also_give_is_allowed():
    def f(x):
        x = x + np.random.RandomState(0).normal()
        return x + np.random.default_rng(1).normal() + (noise() if x.ndim else 0)

    assert tl.vmap(f)(np.zeros(2)).tolist() == [f(np.float64(0))] * 2
    jitter = tl.primitive(lambda x: x + RNG.normal(), lambda g, y, x: g)
    assert len(set(tl.vmap(lambda x: jitter(x))(np.zeros(3)))) == 3
