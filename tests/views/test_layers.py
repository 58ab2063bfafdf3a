"""Pictures of models: layers, repeats, plots, and red only for harm."""

import re

import numpy as np
import pytest

import tinygrad_lite as tl
from tests.views.test_draw import SVG, cards, parts, rendered
from tinygrad_lite import nn
from tinygrad_lite.views import plots
from tinygrad_lite.views.scene import RED

RANDOM = np.random.default_rng(0)


def titles(picture, kind="node"):
    return sorted(g.find(f".//{SVG}text").text for g in parts(picture, kind))


def size(picture):
    image = rendered(picture)
    return max(float(image.get(side).removesuffix("pt")) for side in ("width", "height"))


def figure(lines, label):
    (line,) = (line for line in lines if line.startswith(label))
    return [float(x) for x in re.findall(r"\d[\d.]*(?:e[-+]\d+)?", line)]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(4), nn.Linear(4, 4)

    def forward(self, x):
        h = self.mix(self.norm(x))
        return x + nn.scaled_dot_product_attention(h, h, h, is_causal=True)


def transformer(blocks):
    model = nn.Sequential(nn.Embedding(5, 4), *(Block() for _ in range(blocks)))
    loss = nn.cross_entropy(model(np.arange(3)), np.arange(3))
    loss.backward()
    return model, loss


def test_a_layer_is_one_card_with_its_shapes_parameters_and_gradient():
    stages = [nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(2, 3, 2), nn.Tanh()]
    ending = [nn.AvgPool2d(2), nn.Flatten(), nn.Linear(3, 8), nn.GELU(), nn.Linear(8, 2)]
    model = nn.Sequential(*stages, *ending)
    x = tl.Value(RANDOM.normal(size=(4, 1, 8, 8)), name="x", requires_grad=False)
    loss = nn.mse_loss(model(x), np.zeros((4, 2)))
    loss.backward()
    picture = tl.draw(loss)
    assert titles(picture) == sorted(["x", "mse_loss", *(type(m).__name__ for m in model)])
    assert size(picture) <= 1600

    whole = cards(tl.draw(loss, depth=0))["Sequential"]
    assert whole[:2] == ["in 4×1×8×8", "out 4×2"] and "97 parameters" in whole
    expected = np.sqrt(sum(np.sum(p.grad**2) for p in model.parameters()))
    assert figure(whole, "their ‖∂‖") == pytest.approx([expected], rel=5e-3)


def test_depth_opens_a_layer_and_shows_its_parameters():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
    picture = tl.draw(model(np.ones((5, 2))).sum(), depth=2, names=locals())
    boxes = ["layer 0: Linear", "layer 1: Tanh", "layer 2: Linear", "model: Sequential"]
    assert titles(picture, "cluster") == boxes
    assert titles(picture).count("weight") == 2 and "v2 @ weightᵀ + bias" in picture.source
    with pytest.raises(ValueError, match="levels of layers"):
        tl.draw(tl.Value(1.0), depth=-1)


def test_repeated_blocks_roll_up_and_a_causal_mask_is_not_red():
    _, loss = transformer(24)
    assert titles(tl.draw(loss)) == ["Block × 24", "Embedding", "cross_entropy"]
    inside = tl.draw(loss, depth=3)
    assert "Block × 23" in titles(inside) and "softmax(" in inside.source
    assert RED not in inside.source
    assert titles(tl.draw(loss, depth=1, limit=240)).count("Block") == 24


@pytest.mark.parametrize("gain, verb", [(0.5, "fades"), (1.0, "holds"), (1.5, "grows")])
def test_time_steps_roll_up_and_show_what_becomes_of_the_gradient(gain, verb):
    W, h = tl.Value(gain * np.eye(9)), np.zeros(9)
    for x in np.zeros((25, 9)):
        h = np.tanh(h @ W + x)  # at 0, tanh has slope 1
    loss = h.sum()
    loss.backward()
    lines = cards(tl.draw(loss, names=locals()))["step × 25"]
    assert lines[0] == "h ← tanh(h @ W + ⟨9⟩)"
    assert figure(lines, "‖∂‖") == pytest.approx([3 * gain**24, 3], rel=0.05)
    assert figure(lines, verb) == [gain]


@pytest.mark.parametrize("grouped", [True, False])
@pytest.mark.parametrize("samples", [1, 4])
def test_a_net_of_scalars_from_the_users_own_classes_is_drawn_by_neuron(grouped, samples):
    class Neuron:
        def __init__(self, inputs):
            self.b, *self.w = map(tl.Value, RANDOM.uniform(-1, 1, inputs + 1))

        def __call__(self, x):
            return np.tanh(sum((w * a for w, a in zip(self.w, x, strict=True)), self.b))

    if grouped:
        Neuron.__call__ = tl.group("Neuron")(Neuron.__call__)
    layers = [[Neuron(a) for _ in range(b)] for a, b in ((3, 4), (4, 4), (4, 1))]
    loss = 0
    for x in RANDOM.normal(size=(samples, 3)):
        for layer in layers:
            x = [neuron(x) for neuron in layer]
        loss = loss + (x[0] - 1) ** 2
    loss.backward()
    picture = tl.draw(loss)
    assert size(picture) <= 1600
    assert len(re.findall(">[45] parameters<", picture.source)) == 9


def test_a_small_named_net_keeps_its_weights_on_its_edges():
    x = [tl.Value(0.5, name=f"x{k}", requires_grad=False) for k in range(2)]
    for layer, width in enumerate((3, 2, 1)):
        sums = [tl.Value(RANDOM.normal(), name=f"b{layer}{j}") for j in range(width)]
        for j, i in np.ndindex(width, len(x)):
            sums[j] = sums[j] + tl.Value(RANDOM.normal(), name=f"w{layer}{j}{i}") * x[i]
        x = [np.tanh(z) for z in sums]
    loss = (x[0] - 1) ** 2
    loss.backward()
    picture = tl.draw(loss)
    assert size(picture) <= 1200 and sum(" = " in title for title in titles(picture)) == 14


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_closed_layer_says_that_a_nan_began_inside_it():
    model, _ = transformer(4)
    model[2].mix.bias.data = np.nan
    lines = cards(tl.draw(model(np.arange(3)).sum(), depth=0))["Sequential"]
    assert lines[-2:] == ["NaN begins here", "in 2.mix.bias"]


def test_a_groups_name_stays_text():
    with tl.group('<b>"&\\N'):
        y = np.exp(tl.Value(1.0, name="x")) + 1
    assert '<b>"&\\N' in titles(tl.draw(y, depth=0))
    assert titles(tl.draw(y, depth=1), "cluster") == ['<b>"&\\N']


def test_a_heat_map_has_a_cell_for_each_entry_and_a_histogram_counts_them():
    row = np.array([-8, -2, 0, 2, 8, np.inf, 0])
    orange, pale_orange, white, pale_blue, blue, grey, red = 0, 2, 4, 6, 8, 9, 10
    assert plots.plot(row, False).colors == [
        [orange, pale_orange, white, pale_blue, blue, grey, white]
    ]
    assert plots.plot(row, True).colors[0][5] == red
    heights = plots.plot(np.repeat([-1.0, 1.0], [100, 400]), False).heights
    assert heights == [7, *[0] * 12, 28]

    source = tl.draw(tl.Value(np.eye(5))).source
    assert [source.count(plots.COLORS[color]) for color in (blue, white)] == [5, 20]


def test_large_arrays_that_the_graph_dropped_are_computed_again_or_said_to_be_lost():
    x = tl.Value(np.ones(5000), name="x")
    loss = np.sum((x * 2 + 1) * 3) + np.sum(x + np.arange(5000.0))
    loss.backward()
    shown = list(cards(tl.draw(loss, every_op=True)).values())
    assert ["v1 + 1", "shape 5000", "all 3", "∂ all 3"] in shown
    assert ["x + ⟨5000⟩", "shape 5000", "not kept", "∂ all 1"] in shown
    assert RED not in tl.draw(loss, every_op=True).source


def test_assignments_several_results_and_complex_numbers_are_shown(capsys):
    x = tl.Value([[2.0, 0.0], [0.0, 3.0]])
    a = x * 1
    a[0, 0] = 5
    w = np.linalg.eigh(a)[0]
    z = w[0] * (1 + 2j)
    loss = abs(z) ** 2
    loss.backward()
    shown = cards(tl.draw(loss, names=locals()))
    assert shown["a"][0] == "x·1 with [0, 0] = 5"
    assert shown["z"][1:] == ["(3+6j)", "∂ (6+12j)"]
    np.testing.assert_allclose(tl.explain(loss, x), [[0, 0], [0, 30]], atol=1e-12)
    assert "(6+12j)" in tl.explore(loss, names=locals()).html


def in_place(x):
    x.data[:] = 7


def replaced(x):
    x.data = np.full(x.shape, 7.0)


@pytest.mark.parametrize("change", [in_place, replaced])
@pytest.mark.parametrize(
    "options, is_taken, shown",
    [
        ({}, False, "all 1"),
        ({}, True, "not kept"),
        ({"requires_grad": False}, False, "not kept"),
        ({"requires_grad": False, "name": "x"}, False, "all 1"),
    ],
)
def test_a_large_input_is_never_shown_with_later_numbers(change, options, is_taken, shown):
    x = tl.Value(np.ones(5000), **options)
    if is_taken:
        assert x.data.flags.writeable
    loss = np.sum(x + tl.Value(0.0))
    change(x)
    lines = cards(tl.draw(loss, names={"x": x}, every_op=True))
    assert lines["x"][-1] == lines["v2"][-1] == shown


@pytest.mark.parametrize("change", [in_place, replaced])
def test_a_large_result_that_was_changed_is_computed_again(change):
    h = tl.Value(np.ones(5000)) * 2
    loss = h.sum()
    change(h)
    assert cards(tl.draw(loss, names={"h": h}))["h"][-1] == "all 2"


def test_constants_are_not_counted_as_parameters():
    w = [tl.Value(1.0) for _ in range(30)]
    x = [tl.Value(2.0, name=f"x{k}", requires_grad=False) for k in range(30)]
    (lines,) = cards(tl.draw(sum(a * b for a, b in zip(w, x, strict=True)))).values()
    assert lines[-2:] == ["30 constants", "30 parameters"]


def test_a_net_in_matrices_counts_its_parameters_before_it_leaves_out_a_layer():
    h = np.ones(7)
    for width in (9, 8, 10, 7, 11, 8, 12, 9):
        h = np.tanh(h @ tl.Value(np.ones((len(h), width))) + tl.Value(np.ones(width)))
    picture = tl.draw(h, names={"h": h}, limit=12)
    assert [lines[-1].split()[-1] for lines in cards(picture).values()] == ["parameters"] * 8


def test_a_nan_from_numbers_that_were_not_kept_is_not_blamed_on_the_next_step():
    loss = np.sum(tl.Value(1.0) + np.full(5000, np.nan))
    assert "NaN begins here or before" in tl.draw(loss).source


@pytest.mark.parametrize("transform", [tl.jit, lambda f: tl.grad(lambda x: np.sin(f(x)).sum())])
def test_a_transform_in_the_middle_of_a_module(transform):
    class Force(nn.Module):
        def forward(self, x):
            return np.tanh(self.inner(np.cos(x)))

    model = Force()
    model.inner = transform(nn.Linear(2, 2))
    y = model(tl.Value(np.ones((3, 2))))
    assert sum("Force" in title for title in titles(tl.draw(y, depth=0))) == 1
    assert "Force" in tl.draw(y).source
