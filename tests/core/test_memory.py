"""What a graph keeps, and for how long."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.memory import peak
from tinygrad_lite.graph import lifetime


@pytest.mark.parametrize("retain_graph", [False, True])
def test_a_graph_keeps_no_large_array_that_no_rule_reads(retain_graph):
    def run():
        y = x = tl.Value(np.ones(10**6))
        for _ in range(40):
            y = y * 0.5 + 1
        y.sum().backward(retain_graph=retain_graph)
        assert x.grad[0] == 0.5**40 and y.grad[0] == 1

    assert peak(run) < 70e6


@pytest.mark.parametrize("root", [lambda loss: loss, lambda loss: loss / 4])
def test_kept_losses_do_not_add_up(root):
    w, data = tl.Value(np.ones(20_000)), np.linspace(0, 1, 20_000)

    def run():
        losses, total = [], 0
        for _ in range(300):  # of 0.5 MB each
            loss = np.mean(np.tanh(w * data) ** 2)
            root(loss).backward()
            w.data -= 1e-3
            losses.append(loss)
            total += loss
        losses[-1].backward()
        with pytest.raises(RuntimeError, match="retain_graph=True"):
            losses[0].backward()
        assert_allclose(total.item(), sum(loss.item() for loss in losses))

    assert peak(run) < 100e6


def test_a_lessons_graph_outlasts_a_training_loop(monkeypatch):
    monkeypatch.setattr(lifetime, "LIMIT", 100_000)
    a = tl.Value(3.0)
    shared, lesson = a * 2, a * a
    lesson.backward()
    kept = []
    for _ in range(300):
        (a * a * a).backward()
    a.grad = None
    lesson.backward()
    assert a.grad == 6
    for _ in range(300):  # a step that every graph uses is never old
        kept.append(shared * 1)
        kept[-1].backward()
    assert a.grad == 606


def test_a_large_graph_goes_unless_it_is_retained(monkeypatch):
    monkeypatch.setattr(lifetime, "LIMIT", 100_000)
    x = tl.Value(np.ones(20_000))
    h = x * x
    y = np.sum(h * h)
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad[0] == 8 and h.grad[0] == 2
    for use in (y.backward, (2 * h).sum().backward, lambda: y.inputs):
        with pytest.raises(RuntimeError, match="retain_graph=True"):
            use()
    assert x.grad[0] == 8
    assert tl.grad(lambda s: s * y)(1.0).item() == 20_000


def test_thawing_a_weight_later_gives_no_gradient_that_was_not_prepared():
    x, w = tl.Value(np.full(10_000, 2.0)), tl.Value(np.full(10_000, 3.0), requires_grad=False)
    y = np.sum(x * w)
    w.requires_grad = True
    y.backward()
    assert x.grad[0] == 3 and w.grad is None


def test_inputs_are_the_values_that_were_used():
    x = tl.Value(np.full(10_000, 2.0))
    h = x * 3
    y = (h + 1) * 2
    (middle, constant), first = y.inputs, h.inputs[0]
    assert first is x and constant is None and middle.inputs[0] is h
    assert middle.op.name == "add" and middle.data[0] == 7


def test_what_was_not_kept_is_computed_again_from_the_weights_of_that_time():
    w = tl.Value(np.full(10_000, 2.0))
    y = (w * 3 + 1).sum()
    y.backward()
    tl.optim.SGD([w], lr=1.0).step()
    assert w.data[0] == -1 and y.inputs[0].data[0] == 7


def test_a_transform_keeps_no_array_of_middling_size_that_no_rule_reads():
    def f(x):
        for _ in range(100):
            x = x * 0.5 + 1
        return x.sum()

    gradient, x = tl.grad(f), np.ones(4000)
    assert gradient(x)[0] == 0.5**100
    assert peak(gradient, x) < 20 * x.nbytes  # and not 200 times


def test_the_graphs_of_dropped_losses_leave_no_trace():
    w = tl.Value(1.0)
    before = len(lifetime._graphs)
    for _ in range(50):
        (w * w).backward()
    assert len(lifetime._graphs) <= before + 1
