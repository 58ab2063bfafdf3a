import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tinygrad_lite as tl
from tinygrad_lite import nn

X = np.linspace(-1, 1, 8).reshape(4, 2)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = tl.Value(2.0, name="gain")
        self.layers = []
        self.layers.append(nn.Linear(2, 2, bias=False))
        self.heads = {"a": (nn.Linear(2, 1), nn.Dropout(0.0))}
        self.register_buffer("shift", np.ones(2, np.float32))
        self.register_buffer("order", np.array([1, 0]))
        self.register_buffer("scratch", np.zeros(1), persistent=False)

    def forward(self, x):
        self.hidden = np.tanh(self.layers[0](x) + self.shift)[..., self.order]
        return self.heads["a"][0](self.hidden) * self.scale


PARAMETERS = ["scale", "layers.0.weight", "heads.a.0.weight", "heads.a.0.bias"]


def train_once(model):
    model.zero_grad()
    np.sum(model(X) ** 2).backward()
    tl.optim.SGD(model.parameters(), lr=0.1).step()


def test_finds_parameters_and_buffers_but_not_kept_results():
    net = Net()
    for context in np.errstate(), tl.no_grad():
        with context:
            net(X)
        assert [name for name, _ in net.named_parameters()] == PARAMETERS
        assert list(net.state_dict()) == [*PARAMETERS, "shift", "order"]
    assert [name for name, _ in net.named_buffers()] == ["shift", "order", "scratch"]
    assert len(net.buffers()) == 3


def test_names_follow_nesting_and_leave_the_users_alone():
    net = Net()
    weight = net.layers[0].weight
    assert weight.name == "layers.0.weight"
    outer = nn.Sequential(nn.ReLU(), net)
    net.parameters(), net.layers[0].parameters(), outer[1:].parameters()
    assert (weight.name, net.scale.name) == ("1.layers.0.weight", "gain")
    outer[0] = nn.Linear(2, 2)
    assert outer[0].bias.name == "0.bias"


def test_train_and_eval_reach_every_module():
    net = Net()
    assert [m.training for m in net.eval().modules()] == [False] * 4
    assert [m.training for m in net.train().modules()] == [True] * 4
    visited = []
    net.apply(lambda module: visited.append(type(module)))
    assert visited == [nn.Linear, nn.Linear, nn.Dropout, Net]


def test_a_link_to_the_parent_is_not_followed():
    net = Net()
    net.layers[0].parent = net
    assert len(net.parameters()) == 4
    assert repr(net).count("Linear") == 2
    visited = []
    net.apply(visited.append)
    assert len(visited) == 4


def test_frozen_parameters_are_saved_and_not_trained():
    net = Net()
    net.layers[0].requires_grad_(False)
    net.fixed = nn.Parameter(np.ones(2), requires_grad=False)
    before = net.state_dict()
    train_once(net)
    changed = [key for key, x in net.state_dict().items() if not np.array_equal(x, before[key])]
    assert changed == ["scale", "heads.a.0.weight", "heads.a.0.bias"]
    assert {"fixed", "layers.0.weight"} <= set(before)


def test_state_dicts_are_copies():
    net = Net()
    best, loaded = net.state_dict(), Net().state_dict()
    expected = copy.deepcopy([best, loaded])
    train_once(net)
    net.load_state_dict(loaded)
    net.layers[0].weight.data += 1
    net.order[:] = 0
    train_once(net)
    assert_equal([best, loaded], expected)


def test_tied_weights_stay_tied():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    model.load_state_dict({"0.weight": np.eye(2), "1.weight": np.eye(2)})
    assert model[1].weight is model[0].weight
    train_once(model)
    assert_allclose(model[1].weight.data, np.eye(2) - 0.1 * 4 * X.T @ X, rtol=1e-5)
    with pytest.raises(ValueError, match="1.weight is tied"):
        nn.functional_call(model, model.state_dict(), X)
    with pytest.raises(ValueError, match="1.weight differs from 0.weight"):
        model.load_state_dict({"0.weight": np.eye(2), "1.weight": 2 * np.eye(2)})


def test_a_failed_load_reports_everything_and_changes_nothing():
    net, state = Net(), Net().state_dict()
    before = net.state_dict()
    del state["shift"], state["order"]
    state |= {"extra": 1.0, "heads.a.0.bias": np.zeros(3), "scale": "two"}
    with pytest.raises(ValueError) as error:
        net.load_state_dict(state)
    for part in (
        "missing keys: shift, order",
        "unexpected keys: extra",
        "(3,); expected (1,)",
        "two",
    ):
        assert part in str(error.value)
    assert_equal(net.state_dict(), before)


def test_loading_a_part():
    layer = nn.Linear(2, 1)
    assert layer.load_state_dict({"bias": [3], "x": 1}, strict=False) == (["weight"], ["x"])
    assert_array_equal(layer.bias.data, np.float32([3]), strict=True)


def test_assignment():
    net = Net()
    shift = net.shift
    net.shift = net.shift * 3
    assert net.shift is shift
    assert_array_equal(net.state_dict()["shift"], [3, 3])
    with pytest.raises(TypeError, match="weight.data"):
        net.layers[0].weight = np.eye(2)
    net.heads["a.0.bias"] = tl.Value(1.0)
    with pytest.raises(ValueError, match="two entries"):
        net.state_dict()


def test_containers_and_repr():
    model = nn.Sequential({"fc": nn.Linear(2, 3), "rest": nn.Sequential(nn.ReLU())})
    assert repr(model) == (
        "Sequential(\n  (fc): Linear(in_features=2, out_features=3)\n"
        "  (rest): Sequential(\n    (0): ReLU()\n  )\n)"
    )
    assert len(model.append(nn.Tanh())) == 3
    assert_array_equal(model[:1](X).data, model.fc(X).data)
    with pytest.raises(TypeError, match="holds modules"):
        nn.Sequential(nn.ReLU)


def squares(weights, model, x):
    return np.sum(nn.functional_call(model, weights, x) ** 2)


def test_transforms_reach_the_parameters():
    net = Net()
    weights = {name: p.data for name, p in net.named_parameters()}
    whole = tl.grad(squares)(weights, net, X)
    each = tl.vmap(tl.grad(squares), in_axes=(None, None, 0))(weights, net, X)
    part = tl.grad(squares)({"scale": 2.0}, net, X)
    assert all(p.grad is None for p in net.parameters())
    np.sum(net(X) ** 2).backward()
    assert part["scale"].item() == pytest.approx(net.scale.grad)
    for name, p in net.named_parameters():
        assert_allclose(whole[name], p.grad, rtol=1e-5)
        assert_allclose(each[name].sum(0), p.grad, rtol=1e-4, atol=1e-6)
    with pytest.raises(KeyError, match="no 'scales'"):
        squares({"scales": 1.0}, net, X)
    with pytest.raises(ValueError, match=r"\(2,\); expected \(\)"):
        squares({"scale": np.ones(2)}, net, X)


def test_parameters_that_are_not_replaced_still_get_their_gradient():
    layer = nn.Linear(2, 1)
    nn.functional_call(layer, {"weight": np.ones((1, 2))}, X).sum().backward()
    assert (layer.weight.grad, layer.bias.grad) == (None, len(X))


def test_a_model_pickles_with_its_optimizer_and_a_transform():
    net = Net()
    original = net, tl.optim.Adam(net.parameters()), tl.grad(squares, argnums=2)
    results = []
    for model, optimizer, gradient in pickle.loads(pickle.dumps(original)), original:
        np.sum(model(X)).backward()
        optimizer.step()
        results.append([model.state_dict(), gradient({}, model, X).data])
    assert_equal(*results)


@pytest.mark.parametrize("transform", [tl.jit, tl.vmap])
def test_a_transformed_layer_is_still_part_of_its_model(transform):
    class Outer(nn.Module):
        def forward(self, x):
            return self.inner(x).sum()

    model, layer = Outer(), nn.Linear(2, 1, bias=False)
    model.inner = transform(layer)
    assert model.eval().parameters()[0] is layer.weight and not layer.training
    slopes = tl.grad(lambda w: nn.functional_call(model, w, X + 1))(model.state_dict())
    assert_allclose(slopes["inner.weight"], [(X + 1).sum(0)], 1e-6)
