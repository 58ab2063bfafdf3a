"""What is known of an op beyond its rules. Each table serves the pass that its comment names.

All of it is optional: an op that is in no table gets the same derivatives, by a longer way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..arrays.data import Array
from ..core.arithmetic import add, subtract
from ..core.op import Op

# Forward mode
LINEAR = {add: True, subtract: True}  # it is its own forward derivative
BILINEAR: dict[Op, bool] = {}  # it is linear in each argument while the other is held

# The careful pass
SELECTING: dict[Op, bool] = {}  # the result ignores some entries of its arguments altogether
PATTERNS: dict[Op, Op] = {}  # a linear op that connects the same entries
# Or `restrict(live, i, y, *args)`, which gives the entries of argument `i` that reach a live
# result, and the operands that keep its rule clear of the others.
Restriction = Callable[..., tuple[Array, Sequence[Array]]]
RESTRICTIONS: dict[Op, Restriction] = {}

# The compiler
COMPOSITE: dict[Op, bool] = {}  # `forward` is made of other ops, so it can be traced

# The keywords with which `ops.define` enters an op in these tables
BY_KEYWORD: dict[str, dict] = {"pattern": PATTERNS, "restrict": RESTRICTIONS, "selects": SELECTING}
BY_KEYWORD |= {"linear": LINEAR, "bilinear": BILINEAR, "composite": COMPOSITE}

# Pictures
OPENED: dict[type[Op], Callable[..., Sequence[Array]]] = {}  # `f(op, *args)` takes its inner steps


class ForeignOp(Op):
    """An op whose code is not the library's, so that nothing may be assumed about it."""

    may_be_traced = False  # the compiler can try its `forward` on stand-ins


def is_builtin(op: Op) -> bool:
    return not isinstance(op, ForeignOp)
