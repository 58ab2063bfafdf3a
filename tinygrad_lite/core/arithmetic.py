"""The ops behind Python's operators. All the others, in `ops/`, are made in the same way.

Each rule is the derivative of `y` with respect to one argument, times the incoming gradient `g`.
`reads` names the arrays that each rule needs, so that the graph can let go of the others.
"""

import operator

from .op import Op

add = Op(
    operator.add,
    (lambda g, y, a, b: g, lambda g, y, a, b: g),
    name="add",
    elementwise=True,
    reads=("", ""),
)
subtract = Op(
    operator.sub,
    (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    name="subtract",
    elementwise=True,
    reads=("", ""),
)
multiply = Op(
    operator.mul,
    (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    name="multiply",
    elementwise=True,
    reads=("b", "a"),
)
divide = Op(
    operator.truediv,
    (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * (y / b)),
    name="divide",
    elementwise=True,
    reads=("b", "y b"),
)
