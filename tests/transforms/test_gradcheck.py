import numpy as np
import pytest

import tinygrad_lite as tl
from tests.ops.table import ROWS

M = np.array([[2.0, 0.5], [-1.0, 3.0]])


def sine(rule):
    return tl.elementwise(lambda x: np.sin(x), rule, name="sine")


def test_right_rules_pass():
    inverse = tl.primitive(np.linalg.inv, lambda g, y, a: -y.T @ g @ y.T)
    assert tl.gradcheck(inverse, M, order=3) is None
    tl.gradcheck(sine(lambda g, y, x: g * np.cos(x)), np.linspace(0, 9, 300), order=2)
    tl.gradcheck(lambda x, i, power: x[i] ** power, M, np.array([1, 1]), power=3)
    tl.gradcheck(tl.primitive(lambda x, n: x * n, lambda g, y, x, n: g * n, None), 1, 3)
    tl.gradcheck(np.sin, np.ones(0))


def test_no_false_alarms():
    for row in ROWS[::9]:
        if not isinstance(row.f(*row.args()), list | tuple):
            tl.gradcheck(row.f, *row.args(), order=2)


@pytest.mark.parametrize(
    ("op", "x", "cause"),
    [
        (sine(lambda g, y, x: -g * np.cos(x)), M, "the sign is wrong"),
        (sine(lambda g, y, x: 2 * g * np.cos(x)), M, "constant factor: the rule gives 2 times"),
        (sine(lambda g, y, x: 1.001 * g * np.cos(x)), 1e-12, "1.001 times"),
        (sine(lambda g, y, x: np.cos(x)), M, "does not multiply by the incoming gradient"),
        (sine(lambda g, y, x: g * y), M, "none of the usual"),
        (sine(lambda g, y, x: g * np.nan), M, "none of the usual"),
        (tl.primitive(np.linalg.inv, lambda g, y, a: -y @ g @ y), M, "transpose"),
        (tl.primitive(lambda x: M @ x, lambda g, y, x: M @ g), M[0], "transpose"),
        (tl.relu, 0.0, "a kink at the sample point"),
        (np.sqrt, 0.0, "not finite"),
    ],
)
def test_the_likely_cause(op, x, cause):
    with pytest.raises(AssertionError, match=cause):
        tl.gradcheck(op, x)


def test_the_message_names_op_argument_entry_mode_order_and_numbers():
    def wrong(g, y, a, b):
        return g * a * np.array([1, 1.5])

    times = tl.elementwise(lambda a, b: a * b, lambda g, y, a, b: g * b, wrong, name="times")
    with pytest.raises(AssertionError) as error:
        tl.gradcheck(times, [2.0, 4.0], [5.0, 7.0])
    assert str(error.value).splitlines()[:4] == [
        "gradcheck of times failed for argument 1, order 1, in reverse mode:",
        "  entry: d result[1] / d argument[1], at 7",
        "  the rules give:          6",
        "  finite differences give: 4",
    ]


def test_a_fault_of_second_order_inside_a_function():
    cosine = tl.elementwise(lambda x: np.cos(x), lambda g, y, x: g * np.sin(x))
    op = sine(lambda g, y, x: g * cosine(x))
    tl.gradcheck(op, M)
    with pytest.raises(AssertionError, match="(?s)order 2.*The fault is in the op sine"):
        tl.gradcheck(lambda x: op(2 * x).sum(), M, order=2)


def test_a_check_of_nothing_is_refused():
    with pytest.raises(ValueError, match="order"):
        tl.gradcheck(np.sin, 1.0, order=0)
    with pytest.raises(ValueError, match="nothing to check"):
        tl.gradcheck(np.sin)
