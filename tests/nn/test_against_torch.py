"""From the same weights and batches, layers, losses and optimisers follow PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl

torch = pytest.importorskip("torch")
torch.set_num_threads(1)  # threads only slow down work this small
F = torch.nn.functional
IMAGES = (6, 4, 9, 8)


def attention(nn, functions):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(7, 8)
            self.maps = nn.ModuleList([nn.Linear(8, 8, bias=False) for _ in range(3)])
            self.head = nn.Linear(8, 7, bias=False)
            self.head.weight = self.embed.weight

        def forward(self, tokens):
            q, k, v = (layer(self.embed(tokens)) for layer in self.maps)
            return self.head(functions.scaled_dot_product_attention(q, k, v, is_causal=True))

    return Attention()


def after_linear(make):
    return lambda nn, _: nn.Sequential(nn.Linear(5, 6), make(nn)), (8, 3, 5)


def conv(**options):
    return lambda nn, _: nn.Sequential(nn.Conv2d(4, 4, 1), nn.Conv2d(4, 6, **options)), IMAGES


def after_conv(make):
    return lambda nn, _: nn.Sequential(nn.Conv2d(4, 3, 2, bias=False), make(nn)), IMAGES


MODELS = {
    "Tanh": after_linear(lambda nn: nn.Tanh()),
    "ReLU": after_linear(lambda nn: nn.ReLU()),
    "Sigmoid": after_linear(lambda nn: nn.Sigmoid()),
    "GELU": after_linear(lambda nn: nn.GELU()),
    "GELU tanh": after_linear(lambda nn: nn.GELU("tanh")),
    "Flatten": after_linear(lambda nn: nn.Flatten(0, 1)),
    "Dropout": after_linear(lambda nn: nn.Dropout(0.0)),
    "LayerNorm": after_linear(lambda nn: nn.LayerNorm(6)),
    "LayerNorm 2": after_linear(lambda nn: nn.LayerNorm((3, 6), eps=0.1, bias=False)),
    "LayerNorm bare": after_linear(lambda nn: nn.LayerNorm(6, elementwise_affine=False)),
    "Conv2d": conv(kernel_size=3, padding=1),
    "Conv2d strided": conv(kernel_size=(2, 3), stride=(3, 2), padding=(0, 2), dilation=(2, 1)),
    "Conv2d groups": conv(kernel_size=3, groups=2, bias=False),
    "Conv2d same": conv(kernel_size=(2, 3), padding="same", padding_mode="replicate", groups=2),
    "Conv2d reflect": conv(kernel_size=3, padding=2, padding_mode="reflect"),
    "Conv2d circular": conv(kernel_size=3, padding=1, padding_mode="circular"),
    "Conv2d unbatched": (lambda nn, _: nn.Conv2d(4, 2, 3, padding="valid"), IMAGES[1:]),
    "MaxPool2d": after_conv(lambda nn: nn.MaxPool2d(2)),
    "MaxPool2d padded": after_conv(lambda nn: nn.MaxPool2d((3, 2), 2, 1, (1, 2))),
    "BatchNorm2d": after_conv(lambda nn: nn.BatchNorm2d(3)),
    "BatchNorm2d average": after_conv(lambda nn: nn.BatchNorm2d(3, 0.1, None, affine=False)),
    "BatchNorm2d untracked": after_conv(lambda nn: nn.BatchNorm2d(3, track_running_stats=False)),
    "SiLU": after_linear(lambda nn: nn.SiLU()),
    "LeakyReLU": after_linear(lambda nn: nn.LeakyReLU(0.2)),
    "Identity": after_linear(lambda nn: nn.Identity(6, unused=True)),
    "RMSNorm": after_linear(lambda nn: nn.RMSNorm(6)),
    "RMSNorm 2": after_linear(lambda nn: nn.RMSNorm((3, 6), 0.1, elementwise_affine=False)),
    "BatchNorm1d": after_linear(lambda nn: nn.BatchNorm1d(3)),
    "Embedding": (lambda nn, _: nn.Embedding(7, 3, padding_idx=-2), "tokens"),
    "attention": (attention, "tokens"),
}
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3}),
    ("Adam", {}),
    ("Adam", {"lr": 0.05, "betas": (0.8, 0.6), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.05, "weight_decay": 0.5}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]


def twins(make):
    torch.manual_seed(0)
    ours, theirs = make(tl.nn, tl.nn), make(torch.nn, F)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def follow(models, optimizers, shape, steps=20):
    (ours, theirs), rng = models, np.random.default_rng(0)
    for _ in range(steps):
        x = rng.integers(7, size=(8, 5)) if shape == "tokens" else rng.standard_normal(shape, "f")
        y = ours(x)
        target = rng.standard_normal(y.shape, "f")
        losses = (
            tl.nn.mse_loss(y, target),
            F.mse_loss(theirs(torch.tensor(x)), torch.tensor(target)),
        )
        for loss, optimizer in zip(losses, optimizers, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert losses[0].dtype == np.float32
        assert_allclose(losses[0].item(), losses[1].item(), rtol=1e-5)
    for key, expected in theirs.state_dict().items():
        assert_allclose(ours.state_dict()[key], expected, rtol=1e-5, atol=2e-6, err_msg=key)
    assert_allclose(ours.eval()(x).data, theirs.eval()(torch.tensor(x)).detach(), 1e-5, 1e-5)


def optimizers_for(models, name, **options):
    libraries = zip((tl.optim, torch.optim), models, strict=True)
    return [getattr(optim, name)(model.parameters(), **options) for optim, model in libraries]


@pytest.mark.parametrize("name", MODELS)
def test_layer(name):
    make, shape = MODELS[name]
    models = twins(make)
    assert list(models[0].state_dict()) == list(models[1].state_dict())
    follow(models, optimizers_for(models, "SGD", lr=0.05), shape)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_optimizer_and_taking_over_its_state(name, options):
    make, shape = MODELS["Tanh"]
    models = twins(make)
    ours, theirs = optimizers_for(models, name, **options)
    follow(models, (ours, theirs), shape)
    ours = getattr(tl.optim, name)(models[0].parameters())
    ours.load_state_dict(theirs.state_dict())
    follow(models, (ours, theirs), shape, steps=3)


def compare(name, inputs, *constants, **options):
    """A function's result and its gradients, in float64."""

    def tensor(x):
        return torch.tensor(x) if isinstance(x, np.ndarray) else x

    values = [tl.Value(x) for x in inputs]
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    ours = getattr(tl.nn, name)(*values, *constants, **options)
    theirs = getattr(F, name)(
        *tensors, *map(tensor, constants), **{key: tensor(x) for key, x in options.items()}
    )
    assert ours.shape == theirs.shape
    assert_allclose(ours.data, theirs.detach(), rtol=1e-12, atol=1e-14)
    seed = normal(*ours.shape)
    ours.backward(seed)
    theirs.backward(torch.tensor(seed))
    for value, expected in zip(values, tensors, strict=True):
        assert_allclose(value.grad, expected.grad, rtol=1e-12, atol=1e-14)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weight", [None, np.array([0.5, 2.0, 1.0])])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy(reduction, weight, smoothing):
    options = {"reduction": reduction, "weight": weight, "label_smoothing": smoothing}
    compare("cross_entropy", [normal(4, 3)], np.array([2, 0, 1, 1]), **options)
    compare("cross_entropy", [normal(4, 3)], np.array([2, -100, 1, 1]), **options)
    compare("cross_entropy", [normal(3)], np.array(1), **options)
    compare(
        "cross_entropy", [normal(2, 3, 2)], np.array([[2, 0], [1, 1]]), ignore_index=0, **options
    )
    compare("cross_entropy", [normal(4, 3, 2), tl.softmax(normal(2, 3, 4), 1).T], **options)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_other_losses(reduction):
    x, target = normal(4, 3) * 30, tl.sigmoid(normal(3, 4).T)
    compare("mse_loss", [x, target], reduction=reduction)
    compare("binary_cross_entropy_with_logits", [x, target], reduction=reduction)
    weights = {"weight": abs(normal(4, 1)), "pos_weight": abs(normal(3)), "reduction": reduction}
    compare("binary_cross_entropy_with_logits", [x], target.round(), **weights)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.3},
        {"attn_mask": normal(3, 5)},
        {"attn_mask": normal(2, 1, 5) > -0.5},
        {"attn_mask": np.tri(3, 5, -1, bool)},  # the first query may look nowhere
    ],
)
def test_attention(options):
    inputs = [normal(2, 3, 4), normal(2, 5, 4), normal(2, 5, 6)]
    compare("scaled_dot_product_attention", inputs, **options)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("settings", [(2, 2, 0), (3, 2, 1), (2, 3, 1), (3, 1, 0), (1, 2, 0)])
def test_pooling_with_ties(settings, ceil_mode):
    compare("max_pool2d", [normal(2, 3, 7, 6).round()], *settings, ceil_mode=ceil_mode)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("settings", [(2, None, 0), (3, 2, 1), ((2, 3), (3, 2), 1), (4, 3, 2)])
@pytest.mark.parametrize("divisor", [(True, None), (False, None), (True, 3)])
def test_average_pooling(settings, ceil_mode, divisor):
    compare("avg_pool2d", [normal(2, 3, 7, 6)], *settings, ceil_mode, *divisor)


HIDDEN = np.array([[0, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)
# A layer's name and arguments, the shapes of its inputs, and the options of the call.
CALLS = [
    ("Conv1d", (4, 6, 3, 2, 1, 2, 2), [(2, 4, 9)], {}),
    ("Conv1d", (2, 3, 4, 1, "same", 1, 1, False, "circular"), [(2, 7)], {}),
    ("BatchNorm1d", (3,), [(5, 3)], {}),
    ("AvgPool2d", (3, 2, 1, True, False), [(2, 6, 5)], {}),
    ("AdaptiveAvgPool2d", (1,), [(2, 3, 4, 5)], {}),
    ("AdaptiveAvgPool2d", ((3, None),), [(2, 7, 2)], {}),
    ("AdaptiveAvgPool2d", ((5, 2),), [(1, 2, 3, 5)], {}),
    ("RMSNorm", (4,), [(3, 4)], {}),
    ("SiLU", (), [(3, 4)], {}),
    ("LeakyReLU", (), [(3, 4)], {}),
    ("MultiheadAttention", (6, 2), [(4, 6)] * 3, {"attn_mask": ~np.tri(4, dtype=bool)}),
    (
        "MultiheadAttention",
        (6, 2, 0, False, False, False, None, None, True),
        [(3, 2, 6), (3, 4, 6), (3, 4, 6)],
        {"key_padding_mask": HIDDEN, "need_weights": False},
    ),
    (
        "MultiheadAttention",
        (6, 2, 0, True, True, True, 5, 3),
        [(2, 3, 6), (4, 3, 5), (4, 3, 3)],
        {
            "key_padding_mask": normal(3, 4),
            "attn_mask": normal(6, 2, 4),
            "average_attn_weights": False,
        },
    ),
    ("LSTM", (3, 4), [(5, 3)], {}),
    ("LSTM", (3, 4, 2, True, True, 0, True, 2), [(2, 3, 3), (4, 2, 2), (4, 2, 4)], {}),
    ("GRU", (3, 4, 2, False), [(3, 2, 3)], {}),
    ("GRU", (3, 4, 1, True, False, 0, True), [(3, 3), (2, 4)], {}),
]


def results(layer, inputs, options):
    """Everything that a layer returns, in a flat list."""
    if type(layer).__name__ == "LSTM":
        output, state = layer(inputs[0], tuple(inputs[1:]) or None)
        return [output, *state]
    found = layer(*inputs, **options)
    return [y for y in found if y is not None] if isinstance(found, tuple) else [found]


@pytest.mark.parametrize("wrap", [lambda f: f, tl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("name", "arguments", "shapes", "options"), CALLS)
def test_results_gradients_and_state(name, arguments, shapes, options, wrap):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*arguments).double()
    ours = getattr(tl.nn, name)(*arguments, **{"dtype": float} if theirs.state_dict() else {})
    for p in theirs.parameters():
        torch.nn.init.normal_(p)
    ours.load_state_dict(theirs.state_dict())
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in shapes]

    @wrap
    def step(*arrays):
        inputs = [tl.Value(x) for x in arrays]
        found = results(ours, inputs, options)
        sum((y * normal(*y.shape)).sum() for y in found).backward()
        return [y.data for y in found] + [x.grad for x in inputs + ours.parameters()]

    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    options_as_tensors = {k: torch.tensor(x) if np.ndim(x) else x for k, x in options.items()}
    found = results(theirs, inputs, options_as_tensors)
    sum((y * torch.tensor(normal(*y.shape))).sum() for y in found).backward()
    expected = [y.detach() for y in found] + [x.grad for x in [*inputs, *theirs.parameters()]]
    for got, right in zip(step(*arrays), expected, strict=True):
        assert got.shape == right.shape
        assert_allclose(got, right, rtol=1e-10, atol=1e-12)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, right in theirs.state_dict().items():
        assert_allclose(ours.state_dict()[key], right, rtol=1e-12)


@pytest.mark.parametrize("norm_type", [1, 2, np.inf])
@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_clipping(max_norm, norm_type):
    ours, theirs = twins(MODELS["LayerNorm"][0])
    for p, q in zip(ours.parameters(), theirs.parameters(), strict=True):
        p.grad = normal(*p.shape)
        q.grad = torch.tensor(p.grad)
    norm = tl.optim.clip_grad_norm_(ours.parameters(), max_norm, norm_type)
    expected = torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm, norm_type)
    assert_allclose(norm, expected, rtol=1e-6)
    for p, q in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert p.grad.dtype == np.float32
        assert_allclose(p.grad, q.grad, rtol=1e-6)


@pytest.mark.parametrize("name", ["attention", "BatchNorm2d"])
def test_weights_travel_both_ways(name, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    make = MODELS[name][0]
    ours, theirs = make(tl.nn, tl.nn), make(torch.nn, F)
    safetensors.save_model(theirs, tmp_path / "model.safetensors")  # keeps one of tied weights
    ours.load_state_dict(tl.load(tmp_path / "model.safetensors"))
    back = make(torch.nn, F)
    back.load_state_dict({key: torch.tensor(x) for key, x in ours.state_dict().items()})
    for key, expected in theirs.state_dict().items():
        assert torch.equal(back.state_dict()[key], expected)


def test_bfloat16_weights_load(tmp_path):
    theirs = torch.nn.Linear(3, 2).bfloat16()
    path = tmp_path / "model.safetensors"
    pytest.importorskip("safetensors.torch").save_model(theirs, path)
    for state in theirs.state_dict(), tl.load(path):
        ours = tl.nn.Linear(3, 2)
        ours.load_state_dict(state)
        assert ours.weight.tolist() == theirs.weight.tolist()


def scaled(size):
    def make(nn, _):
        class Scaled(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.ModuleList([nn.Linear(size, size, bias=False)])
                start = torch.ones(3, 3) if nn is torch.nn else np.ones((3, 3), "f")
                self.gain = nn.Parameter(start)  # PyTorch lists this first

            def forward(self, x):
                return self.layers[0](x) * (self.gain**2).mean()

        return nn.Sequential(nn.Linear(5, size), Scaled())

    return make


@pytest.mark.parametrize("name", ["Adam", "RMSprop"])
@pytest.mark.parametrize("size", [3, 4])  # at 3, the shapes do not tell the parameters apart
def test_optimizer_states_travel_both_ways(name, size):
    models = twins(scaled(size))
    ours, theirs = optimizers_for(models, name)
    follow(models, (ours, theirs), (8, 5), steps=2)
    to_them, to_us = ours.state_dict(), theirs.state_dict()
    ours, theirs = optimizers_for(models, name)
    if size == 3:
        with pytest.raises(ValueError, match="param_names"):
            ours.load_state_dict(to_us)
        to_us["param_groups"][0]["param_names"] = list(dict(models[1].named_parameters()))
    ours.load_state_dict(to_us)
    for slots in to_them["state"].values():
        slots.update({key: torch.tensor(x) for key, x in slots.items()})
    theirs.load_state_dict(to_them)
    follow(models, (ours, theirs), (8, 5), steps=2)


@pytest.mark.parametrize("wrap", [lambda f: f, tl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("images", "filters", "settings"),
    [
        ((3, 2, 150, 120), (5, 2, 3, 3), (1, 1, 1, 1)),  # unfolded and summed in parts
        ((3, 4, 150, 120), (5, 4, 3, 3), (1, 1, 1, 1)),  # with the kernel's height over the outputs
        ((2, 6, 70, 90), (4, 3, 4, 2), ((1, 2), (2, 0), (3, 2), 2)),
        ((2, 3, 60, 50), (2, 3, 2, 3), (1, (3, 0), 1, 1)),  # some windows see only padding
        ((1, 36, 13, 9), (35, 36, 3, 2), ((2, 3), (0, 2), (2, 1), 1)),
        ((2, 20, 9, 9), (20, 1, 3, 3), (1, 1, 1, 20)),
        ((4, 6, 1, 1), (4, 3, 1, 1), (2, 0, 1, 2)),
        ((0, 2, 4, 4), (3, 2, 2, 2), (1, 1, 1, 1)),
    ],
)
def test_convolution(images, filters, settings, wrap):
    def loss(x, w):
        return np.sum(np.sin(tl.nn.conv2d(x, w, None, *settings)))

    x, w = (torch.tensor(normal(*shape), requires_grad=True) for shape in (images, filters))
    expected = F.conv2d(x, w, None, *settings).sin().sum()
    expected.backward()
    value, gradients = wrap(tl.value_and_grad(loss, (0, 1)))(normal(*images), normal(*filters))
    for got, right in zip([value, *gradients], [expected.detach(), x.grad, w.grad], strict=True):
        assert_allclose(got, right, rtol=1e-9, atol=1e-10)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("which", [0, 1], ids=["in the images", "in the filters"])
def test_an_infinity_reaches_only_the_gradients_that_it_enters(which):
    arrays = [normal(2, 2, 60, 60), normal(1, 2, 3, 3)]
    arrays[which][0, 0, 0, 1] = np.inf
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    F.conv2d(*tensors).sum().backward()
    got = tl.grad(lambda x, w: tl.nn.conv2d(x, w).sum(), 1 - which)(*arrays)
    assert_allclose(got, tensors[1 - which].grad, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("wrap", [lambda f: f, tl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("name", "size"), [("Adam", ()), ("RMSprop", (3,)), ("AdamW", (70_000,))])
def test_complex_parameters(name, size, wrap):
    start = np.complex64(normal(*size, 2) @ [1, 1j])
    p, q = tl.Value(start), torch.tensor(start, requires_grad=True)
    ours, theirs = getattr(tl.optim, name)([p], 0.1), getattr(torch.optim, name)([q], 0.1)

    def step(z, optimizer):
        optimizer.zero_grad()
        (abs(z - 10 - 20j) ** 2).sum().backward()
        optimizer.step()

    our_step = wrap(lambda: step(p, ours))
    for _ in range(3):
        our_step()
        step(q, theirs)
    assert p.dtype == np.complex64
    assert_allclose(p.data, q.detach(), atol=1e-5)
