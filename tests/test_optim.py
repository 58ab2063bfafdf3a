import copy
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_lite as tl
from tinygrad_lite.optim import SGD, Adam, AdamW, RMSprop, clip_grad_norm_

# Where 1 is after two steps with gradients 2 and then -1, at a learning rate of 0.1.
ADAM = 0.1 + 0.1 * (0.08 / 0.19) / ((0.999 * 0.004 + 0.001) / 0.001999) ** 0.5
TWO_STEPS = [
    (SGD, {}, 0.9),
    (SGD, {"momentum": 0.9}, 0.8 - 0.08),
    (SGD, {"momentum": 0.9, "dampening": 0.5}, 0.8 - 0.13),
    (SGD, {"momentum": 0.9, "nesterov": True}, 1 - 0.38 + 0.028),
    (SGD, {"weight_decay": 0.5}, 0.75 - 0.1 * (-1 + 0.375)),
    (Adam, {}, 1 - ADAM),
    (AdamW, {"weight_decay": 0.5}, 0.85 * 0.95 - (ADAM - 0.1)),
    (RMSprop, {}, 0.1 / (0.99 * 0.04 + 0.01) ** 0.5),
]


@pytest.mark.parametrize(("kind", "options", "expected"), TWO_STEPS)
@pytest.mark.parametrize("start", [1.0, np.float32(1), np.ones(2), np.ones((1, 2), np.float32)])
def test_two_steps_by_hand(kind, options, expected, start):
    p = tl.Value(start)
    optimizer = kind([p, p], lr=np.float64(0.1), **options)
    for g in 2, -1:
        optimizer.zero_grad()
        np.sum(g * p).backward()
        optimizer.step()
    assert_allclose(p.data, expected, rtol=1e-6)
    assert (type(p.data), p.dtype) == (type(start), np.result_type(start))
    assert_equal(p.grad, np.full(p.shape, -1))


@pytest.mark.parametrize("kind", [SGD, Adam, AdamW, RMSprop])
def test_frozen_and_unused_parameters_stay(kind):
    frozen, unused = tl.Value(1.0), tl.Value(1.0)
    frozen.grad, frozen.requires_grad = 1.0, False
    kind([frozen, unused]).step()
    assert frozen.data == unused.data == 1


def test_settings_can_be_assigned():
    p = tl.Value(np.zeros(1, np.float32))
    optimizer = SGD([p], lr=1)
    optimizer.lr, optimizer.momentum, p.grad = 0.5, np.float64(0.5), 1
    optimizer.step()
    optimizer.step()
    assert (p.tolist(), p.dtype) == ([-1.25], np.float32)
    with pytest.raises(ValueError, match="got nan"):
        optimizer.lr = np.nan
    assert repr(optimizer).startswith("SGD(lr=0.5, momentum=0.5,")


def test_a_step_does_not_change_the_graph_or_arrays_read_before():
    p = tl.Value([3.0])
    before, y = p.data, np.sum(p * p)
    p.grad = 1
    SGD([p], lr=1).step()
    p.grad = None
    y.backward()
    assert (before, p.grad, p.data) == (3, 6, 2)


def test_a_failed_step_changes_nothing():
    a, b = tl.Value(np.ones(2)), tl.Value(np.ones(2))
    optimizer = Adam([a, b])
    before = optimizer.state_dict()
    a.grad, b.grad = 1, np.inf
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        optimizer.step()
    assert_equal([a.data, optimizer.state_dict()], [np.ones(2), before])


def test_bad_arguments():
    p = tl.Value(1.0)
    used_up = iter([p])
    SGD(used_up)
    for mistake, message in [
        (lambda: SGD([]), "no parameters"),
        (lambda: SGD(used_up), "used up"),
        (lambda: clip_grad_norm_(used_up, 1), "used up"),
        (lambda: clip_grad_norm_([p], -1), "got -1"),
        (lambda: SGD([2 * p]), "leaf"),
        (lambda: SGD([np.ones(2)]), "not a ndarray"),
        (lambda: SGD([{"params": [p]}, {"params": p}]), "two groups"),
        (lambda: SGD([{"params": [p]}, p]), "a dict such as"),
        (lambda: SGD([{"params": [p], "lr": -1}]), "got -1"),
        (lambda: SGD([{"params": [p], "maximize": True}]), "maximize"),
        (lambda: SGD([p], lr=-1), "got -1"),
        (lambda: SGD([p], nesterov=True), "momentum"),
        (lambda: Adam([p], betas=(0.9, 1)), "less than 1"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()


def test_state_is_copied_in_and_out():
    p = tl.Value(np.ones(2))
    first, second = Adam([p], lr=0.3, amsgrad=True), Adam([p])
    p.grad = 1
    first.step()
    state = first.state_dict()
    expected = copy.deepcopy(state)
    second.load_state_dict(state)
    first.step()
    second.step()
    assert_equal(state, expected)
    assert_equal(second.state_dict(), first.state_dict())


def test_a_state_that_does_not_fit_changes_nothing():
    a, b = tl.Value(np.ones(2)), tl.Value(np.ones(3))
    optimizer = Adam([a, b], lr=0.5)
    before = optimizer.state_dict()
    for other, message in [
        (Adam([a]), "1 parameters"),
        (Adam([a, tl.Value(np.ones(4))]), r"\(4,\); expected \(3,\)"),
        (SGD([a, b]), "one Adam"),
        (AdamW([a, b]), "decay"),
    ]:
        a.grad = 1
        other.step()
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(other.state_dict())
    assert_equal(optimizer.state_dict(), before)


@pytest.mark.parametrize("size", [1, 1e30])
def test_clipping(size):
    a, b, unused = tl.Value(np.float32(0)), tl.Value(np.zeros((1, 2), np.float32)), tl.Value(0.0)
    a.grad, b.grad = 3 * size, [[0, 4 * size]]
    assert clip_grad_norm_([a, b, b, unused], 2) == pytest.approx(5 * size)
    assert clip_grad_norm_([a, b], 10) == pytest.approx(2)
    assert_allclose([a.grad, *b.grad[0]], [1.2, 0, 1.6], rtol=1e-6)
    assert clip_grad_norm_([unused], 1) == 0


@pytest.mark.parametrize("wrap", [lambda step: step, tl.jit])
def test_groups_have_their_own_settings(wrap):
    a, b, c = (tl.Value(np.ones(2)) for _ in range(3))
    optimizer = SGD([{"params": [a]}, {"params": b, "lr": 0.5, "name": "head"}], lr=0.25)

    @wrap
    def step():
        optimizer.zero_grad()
        np.sum(a + b + c).backward()
        optimizer.step()

    step()
    with pytest.raises(ValueError, match="param_groups"):
        optimizer.lr *= 2
    for group in optimizer.param_groups:
        group["lr"] *= 2
    step()
    optimizer.add_param_group({"params": [c], "weight_decay": 1})
    optimizer.param_groups[0]["momentum"] = 0.5
    step()
    step()
    assert_equal([a.data[0], b.data[0], c.data[0]], [0.25 - 0.5 - 0.75, -2.5, 0.5 - 0.375])
    other = SGD([{"params": [p]} for p in (a, b, c)])
    other.load_state_dict(optimizer.state_dict())
    assert_equal(other.state_dict(), optimizer.state_dict())
    assert other.param_groups[1]["name"] == "head"


def test_zero_grad_can_keep_zeros_and_step_takes_a_closure():
    p, unused = tl.Value(np.ones(2)), tl.Value(1.0)
    optimizer = SGD([p, unused], lr=0.25)

    def closure():
        loss = np.sum(p * p)
        loss.backward()
        return loss

    assert optimizer.step(closure).item() == 2
    optimizer.zero_grad(set_to_none=False)
    assert_equal([p.data, p.grad, unused.grad], [[0.5, 0.5], [0, 0], None])


@pytest.mark.parametrize("kind", [SGD, AdamW])
def test_a_schedule_for_any_setting_does_not_keep_compiling(kind):
    def train(wrap):
        p = tl.Value(np.ones(3, np.float32))
        optimizer = kind([p], lr=0.1)

        @wrap
        def step():
            optimizer.zero_grad()
            np.sum(p**3).backward()
            optimizer.step()

        for k in range(1, 7):
            optimizer.weight_decay = k / 10
            optimizer.param_groups[0].update(
                {"momentum": k / 10} if kind is SGD else {"betas": (k / 10, 0.9)}
            )
            step()
        assert optimizer.state_dict()["param_groups"][0]["weight_decay"] == 0.6
        return p.data, step

    expected, _ = train(lambda step: step)
    result, compiled = train(tl.jit)
    assert_allclose(result, expected, rtol=1e-5)
    assert len(compiled._versions) == 1


def test_ctrl_c_waits_for_the_end_of_a_step():
    class Interrupted(Adam):
        def update(self, *args):
            signal.raise_signal(signal.SIGINT)
            return super().update(*args)

    p = tl.Value(np.zeros(300_000))
    optimizer, p.grad = Interrupted([p], lr=1), 2
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            optimizer.step()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_allclose(p.data, -1)
    assert_allclose(optimizer.state[p]["exp_avg"].data, 0.2)


def test_a_parameter_that_has_changed_its_shape_is_refused():
    a, b = tl.Value(np.ones(2)), tl.Value(np.ones(3))
    optimizer = Adam([a, b])
    a.data, b.data = np.ones(3), np.ones(2)
    a.grad = b.grad = 1
    with pytest.raises(ValueError, match=r"from \(2,\) to \(3,\).*new optimiser"):
        optimizer.step()
