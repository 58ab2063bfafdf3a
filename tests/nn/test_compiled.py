"""Layers and optimisers leave the same state with and without `jit`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tinygrad_lite import nn, optim


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(5, 4, padding_idx=0), nn.LayerNorm(4)
        self.head = nn.Sequential(nn.GELU(), nn.Flatten(), nn.Linear(12, 3))

    def forward(self, tokens):
        x, mask = self.embed(tokens), (tokens != 0)[:, None]
        mixed = nn.scaled_dot_product_attention(x, x, x, mask, 0.1, is_causal=True)
        return self.head(self.norm(x + mixed + np.arange(4)))


def convnet():
    features = nn.Conv2d(2, 3, 3, padding=1, bias=False), nn.BatchNorm2d(3), nn.ReLU()
    return nn.Sequential(*features, nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(), nn.Linear(12, 3))


def mlp():
    return nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 3))


INPUTS = {
    mlp: lambda rng: rng.standard_normal((6, 2)),
    convnet: lambda rng: rng.standard_normal((6, 2, 4, 4)),
    Reader: lambda rng: rng.integers(5, size=(6, 3)),
}


def trainer(wrap, make, kind, options):
    tl.seed(0)
    model = make()
    optimizer = kind(model.parameters(), lr=0.05, **options)

    @wrap
    def step(x, y):
        model.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optim.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss

    return model, optimizer, step


def run(wrap, make, kind, options):
    model, optimizer, step = trainer(wrap, make, kind, options)
    rng, losses, start = np.random.default_rng(0), [], optimizer.state_dict()
    for i in range(6):
        if i == 3:
            optimizer.load_state_dict(start)
        optimizer.lr *= 0.8
        model.train(i != 4 or make is not convnet)
        losses.append(step(INPUTS[make](rng), rng.integers(3, size=6)).item())
    return {"losses": np.array(losses), "random": tl.get_rng_state(), **model.state_dict()}


@pytest.mark.parametrize(
    "case",
    [
        (convnet, optim.SGD, {"momentum": 0.9, "dampening": 0.5}),
        (Reader, optim.SGD, {}),
        (mlp, optim.Adam, {"amsgrad": True}),
        (mlp, optim.AdamW, {}),
        (mlp, optim.RMSprop, {"centered": True, "momentum": 0.5}),
    ],
    ids=lambda case: f"{case[0].__name__}-{case[1].__name__}",
)
def test_training(case):
    eager, compiled = run(lambda f: f, *case), run(tl.jit, *case)
    for key, expected in eager.items():
        assert_allclose(compiled[key], expected, rtol=1e-5, atol=2e-6, err_msg=key, strict=True)


def test_a_bad_label_is_named_and_no_weight_moves():
    model, _, step = trainer(tl.jit, mlp, optim.SGD, {})
    step(np.ones((2, 2)), np.array([0, 1]))
    before = model.state_dict()
    with pytest.raises(ValueError, match="label -1 .* 3 classes"):
        step(np.ones((2, 2)), np.array([0, -1]))
    for key, after in model.state_dict().items():
        assert_array_equal(after, before[key])


def test_dropout_in_vmap_and_jit_together():
    def noise():
        return nn.dropout(np.ones(64))

    masks = []
    for inner, outer in (noise, lambda f: f), (tl.jit(noise), lambda f: f), (noise, tl.jit):
        tl.seed(0)
        f = outer(tl.vmap(lambda x, inner=inner: x * inner()))
        masks.append([f(np.ones(3)), f(np.ones(3))])
    assert_array_equal(masks[1], masks[0])
    assert_array_equal(masks[2], masks[0])
