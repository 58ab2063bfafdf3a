import io
import re
import sys

import numpy as np
import pytest

import tinygrad_lite as tl


def table(capsys):
    return [re.split(r" {3,}", line.strip()) for line in capsys.readouterr().out.splitlines()]


def test_each_step_shows_its_local_derivative_and_the_product(capsys):
    a, b = tl.Value(2.0), tl.Value(1.0)
    f = a * 3 + b
    L = (10 - f) ** 2
    assert tl.explain(L, wrt=a, names=locals()) == -18
    assert table(capsys)[1:] == [
        ["L = v2²", "9", "∂L/∂v2 = 6", "1 × 6 = 6"],
        ["v2 = 10 − f", "3", "∂v2/∂f = -1", "6 × -1 = -6"],
        ["f = v1 + b", "7", "∂f/∂v1 = 1", "-6 × 1 = -6"],
        ["v1 = a·3", "6", "∂v1/∂a = 3", "-6 × 3 = -18"],
        ["total: ∂L/∂a = -18"],
    ]
    assert a.grad is b.grad is f.grad is None


def test_paths_add_up_where_they_meet(capsys):
    x = tl.Value(3.0, name="x")
    y = x * x - x
    y.name = "y"
    assert tl.explain(y, x) == 5
    assert ["3 paths meet at x: ∂y/∂x = -1 + 3 + 3 = 5"] in table(capsys)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f, x",
    [
        (lambda x: np.sum(np.where(x > 0, np.sqrt(x), 3 * x)), [-4.0, 4.0]),
        (lambda x: np.sqrt(x)[1], [0.0, 4.0]),
        (lambda x: np.mean((x * np.arange(50.0) - 1) ** 2), 0.3),
        (lambda x: tl.logsumexp(np.tanh(x @ x.T)) + x[[0, 0], 1].sum(), np.eye(3, 4) + 0.5),
        (lambda x: np.stack([x, 2 * x]).max(), np.float32(2)),
        (lambda x: 1 / x, 0.0),
        (lambda x: x, 1.0),
    ],
)
def test_the_total_is_the_gradient(f, x, capsys):
    x = tl.Value(x)
    y = f(x)
    y.backward()
    np.testing.assert_array_equal(tl.explain(y, x), x.grad)
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("total") and "NaN" not in last


def test_it_can_stop_at_a_value_in_between():
    h = tl.Value(3.0) * 2
    assert tl.explain(h**2, h) == 12


def test_it_stays_short_on_a_large_graph(capsys):
    x = y = tl.Value(1.0, name="x")
    for _ in range(5000):
        y = y + x
    assert tl.explain(y, x) == 5001
    text = capsys.readouterr().out
    assert len(text) < 3000
    assert "9,970 steps left out" in text and "5,001 paths meet at x" in text


def test_it_says_when_there_is_no_path(capsys):
    w, frozen = tl.Value(1.0, name="w"), tl.Value(1.0, name="c", requires_grad=False)
    assert tl.explain(w.detach() * tl.Value(2.0), w) is None
    assert "w is not connected" in capsys.readouterr().out
    assert tl.explain(w * frozen, frozen) is None
    assert "requires_grad=False" in capsys.readouterr().out


def test_it_points_out_a_gradient_that_has_accumulated(capsys):
    w = tl.Value(3.0, name="w")
    y = w * w
    y.backward()
    y.backward()
    assert tl.explain(y, w) == 6
    assert "w.grad is 12" in capsys.readouterr().out


def test_bad_arguments_are_explained():
    x = tl.Value([1.0, 2.0])
    with pytest.raises(ValueError, match="needs a scalar"):
        tl.explain(x * 2, x)
    with pytest.raises(TypeError, match="wrt must be one Value"):
        tl.explain(x.sum(), [x])


def test_a_matrix_product_gets_its_rule_and_its_shapes(capsys):
    x, W = tl.Value(np.ones((8, 4))), tl.Value(np.ones((4, 3)))
    z = x @ W
    L = z.sum()
    tl.explain(L, W, names=locals())
    assert table(capsys)[2][2:] == ["∂L/∂W = xᵀ @ ∂L/∂z", "⟨8×4⟩ᵀ @ ⟨8×3⟩ = ⟨4×3: all 8⟩"]
    tl.explain(L, x, names=locals())
    assert table(capsys)[2][2:] == ["∂L/∂x = ∂L/∂z @ Wᵀ", "⟨8×3⟩ @ ⟨4×3⟩ᵀ = ⟨8×4: all 3⟩"]


@pytest.mark.parametrize(
    "f, rule",
    [
        (lambda x: np.ones((5, 2, 2)) + x, "∂L/∂x = sum(∂L/∂z, axis=-3)"),
        (np.exp, "∂L/∂x = ∂L/∂z·z"),
        (tl.softmax, "∂L/∂x = z·(∂L/∂z − sum(∂L/∂z·z, axis=-1))"),
        (tl.primitive(np.linalg.inv, lambda g, y, a: -y.T @ g @ y.T), "∂L/∂x = −zᵀ @ ∂L/∂z @ zᵀ"),
        (lambda x: x @ x, "∂L/∂x += ∂L/∂z @ xᵀ"),
    ],
)
def test_the_rule_that_is_written_is_the_ops_own(f, rule, capsys):
    x = tl.Value([[1.0, 2.0], [0.0, 3.0]])
    z = f(x)
    L = z.sum()
    tl.explain(L, x, names=locals())
    assert table(capsys)[2][2] == rule


def test_names_off_the_path_are_kept(capsys):
    x1, w1, x2, w2 = map(tl.Value, (2.0, -3.0, 0.0, 1.0))
    n = x1 * w1 + x2 * w2
    tl.explain(n, w1, names=locals())
    assert [row[0] for row in table(capsys)[1:3]] == ["n = v1 + x2·w2", "v1 = x1·w1"]


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_it_prints_where_the_output_lacks_its_signs(monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    θ = tl.Value(np.ones((2, 4)), name="θ")
    tl.explain(tl.sigmoid(1 - θ.T @ θ).sum(), θ)
    tl.explain(tl.Value(1.0), θ)
    sys.stdout.seek(0)
    text = sys.stdout.read()
    assert "v4 = sigmoid(v3)" in text and "dv5/dv3" in text and "\\u03b8 is not connected" in text
