"""Three first programs, written as their authors would write them, and the usual mistakes."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import tinygrad_lite as tl
from tinygrad_lite import nn

with_and_without_jit = pytest.mark.parametrize("wrap", [lambda f: f, tl.jit], ids=["eager", "jit"])


class Neuron:
    def __init__(self, inputs, draw):
        self.w = [tl.Value(draw(-1, 1)) for _ in range(inputs)]
        self.b = tl.Value(0)

    def __call__(self, x):
        return sum((wi * xi for wi, xi in zip(self.w, x, strict=True)), self.b).tanh()


@with_and_without_jit
def test_a_micrograd_lesson(wrap):
    draw = random.Random(0).uniform
    hidden, output = [Neuron(2, draw) for _ in range(4)], Neuron(4, draw)
    parameters = [p for neuron in [*hidden, output] for p in [*neuron.w, neuron.b]]
    xs, ys = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [-1, 1, 1, -1]

    def net(x):
        return output([neuron(x) for neuron in hidden])

    @wrap
    def step():
        loss = sum((net(x) - y) ** 2 for x, y in zip(xs, ys, strict=True))
        for p in parameters:
            p.grad = 0.0
        loss.backward()
        for p in parameters:
            p.data += -0.05 * p.grad

    for _ in range(300):
        step()
    assert_allclose([net(x).data for x in xs], ys, atol=0.1)


TIME = np.linspace(0, 2, 20)
MEASURED = 3 * np.exp(-1.5 * TIME)


def residuals(p, t, y):
    return p[0] * np.exp(-p[1] * t) - y


def cost(p, t, y):
    return np.sum(residuals(p, t, y) ** 2)


@with_and_without_jit
def test_a_fit_with_scipy(wrap):
    problem = {"x0": [1, 1], "args": (TIME, MEASURED)}
    jac, hess, hessp = wrap(tl.grad(cost)), wrap(tl.hessian(cost)), wrap(tl.hvp(cost))
    fits = [
        optimize.minimize(wrap(tl.value_and_grad(cost)), jac=True, tol=1e-9, **problem),
        optimize.minimize(cost, jac=jac, hess=hess, method="trust-exact", tol=1e-9, **problem),
        optimize.minimize(cost, jac=jac, hessp=hessp, method="Newton-CG", tol=1e-9, **problem),
        optimize.least_squares(residuals, jac=wrap(tl.jacobian(residuals)), **problem),
    ]
    assert_allclose([fit.x for fit in fits], [[3, 1.5]] * 4, rtol=1e-6)


@with_and_without_jit
def test_a_pytorch_script_that_forgets_super_init_and_zero_grad(wrap):
    class Net(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(1, 1, bias=False)

        def forward(self, x):
            return self.layer(x)

    model = Net()
    model.layer.weight.data = [[0.0]]
    optimizer = tl.optim.SGD(model.parameters(), lr=0.25)

    @wrap
    def step(x, y):
        nn.mse_loss(model(x), y).backward()
        optimizer.step()

    # The gradient is 2 (w - 1). As in PyTorch it piles up: -2, -3, -2.5.
    for expected in 0.5, 1.25, 1.875:
        step(np.ones((1, 1)), np.ones((1, 1)))
        assert model.layer.weight.item() == expected


@pytest.mark.parametrize(
    "mistake, kind, remedy",
    [
        ("tl.tensor([1.0])", AttributeError, "tl.Value(data)"),
        ("tl.Value(2.0, label='a')", TypeError, "takes name="),
        ("np.mean([x.sum(), x.sum()])", TypeError, "import tinygrad_lite.numpy as np"),
        ("x.sum(dim=1)", TypeError, "write axis="),
        ("nn.cross_entropy(np.array([0, 1]), x)", ValueError, "the logits go first"),
        ("tl.optim.lr_scheduler", AttributeError, "assign optimizer.lr"),
        ("tl.jit(model).parameters()", AttributeError, "keep the model itself"),
        ("tl.exp(x)", AttributeError, "use np.exp"),
        ("tl.manual_seed(0)", AttributeError, "tl.seed"),
        ("tl.draw_dot(x)", AttributeError, "tl.draw(v)"),
        ("nn.CrossEntropyLoss()", AttributeError, "nn.cross_entropy(logits, labels)"),
        ("nn.relu(x)", AttributeError, "use tl.relu"),
        ("model.to('cpu')", AttributeError, "leave the call out"),
        ("x[None].transpose(1, 2)", ValueError, "use swapaxes"),
        ("nn.functional.relu(x)", AttributeError, "use tl.relu"),
        ("tl.optim.SGD(model.parameters)", TypeError, "with the brackets"),
        ("tl.jit(lambda x: x.view(-1))(x.data)", AttributeError, "use .reshape"),
        ("nn.Module()(x)", AttributeError, "define the method forward"),
        ("nn.ReLU(x)", TypeError, "ReLU()(x)"),
        ("nn.ReLU(inplace=True)", TypeError, "ReLU() does not take inplace"),
        ("nn.Flatten(x)", TypeError, "Flatten()(x)"),
        ("nn.Dropout(x.data)", TypeError, "Dropout()(x)"),
        ("nn.GELU(x)", TypeError, "GELU()(x)"),
        ("nn.Sequential([model])", TypeError, "unpack the list with *"),
        ("model.load_state_dict('model.npz')", TypeError, "tl.load(path)"),
        ("model.load_state_dict({'net': model.state_dict()})", ValueError, "its entry ['net']"),
    ],
)
def test_a_mistake_gets_its_remedy(mistake, kind, remedy):
    names = {"np": np, "tl": tl, "nn": nn, "x": tl.Value(np.ones((2, 2))), "model": nn.Linear(2, 2)}
    with pytest.raises(kind) as caught:
        eval(mistake, names)
    assert remedy in str(caught.value)


@pytest.mark.parametrize("decorator", [tl.no_grad, tl.no_grad()])
def test_no_grad_decorates_with_or_without_brackets(decorator):
    x = tl.Value(1.0)
    assert not decorator(lambda: 2 * x)().requires_grad and (2 * x).requires_grad


def test_a_name_with_no_remedy_gets_the_usual_error():
    with pytest.raises(AttributeError, match="has no attribute 'nothing'$"):
        _ = tl.nothing


@with_and_without_jit
def test_a_module_may_use_a_hinted_name_itself(wrap):
    class Scale(nn.Module):
        def forward(self, x):
            return self.to * x

    model = Scale()
    assert not hasattr(model, "to") and "to" not in dir(model) and "forward" in dir(model)
    run = wrap(lambda x: model(x))
    for model.to in 2, 3:
        assert run(5.0) == 5 * model.to
    assert "to" in dir(model)


def test_a_hint_does_not_hide_a_mixins_method():
    class Doubling:
        def forward(self, x):
            return 2 * x

    class Net(nn.Module, Doubling):
        pass

    assert Net()(3) == 6


def test_a_value_names_the_remedy_and_does_not_offer_the_name():
    x = tl.Value(1.0)
    with pytest.raises(AttributeError, match=r"'view': use \.reshape"):
        x.view(-1)
    with pytest.raises(AttributeError, match=r"'label': use \.name"):
        x.label = "x"
    assert "view" not in dir(x) and "reshape" in dir(x)


def test_a_subclass_of_value_may_use_a_hinted_name_itself():
    class Labelled(tl.Value):
        pass

    x = Labelled(1.0)
    assert not hasattr(x, "label")
    x.label = "x"
    assert x.label == "x"


def test_the_argument_given_to_the_transform_itself():
    with pytest.raises(TypeError, match=r"tl\.grad\(f\)\(x\)"):
        tl.grad(np.sin, 2.0)
