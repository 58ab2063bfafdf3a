"""Looking back into a graph: the numbers that a Node had, even if it did not keep them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..arrays.data import Array, is_placeholder, snapshot
from ..arrays.operand import TABLE
from ..core.node import Node, history, next_order
from ..core.value import Value, data_of
from .bundles import pick
from .facts import OPENED
from .lifetime import check_not_gone
from .modes import EAGER, switch
from .whole import holder_for, value_of


def held_value(node: Node) -> Value | None:
    """The Value that was made with this Node, if it is alive and has not been assigned into."""
    value = node.holder()
    return value if isinstance(value, Value) and value.node is node else None


def _is_kept(node: Node) -> bool:
    return bool(node.saved) and not is_placeholder(node.saved[0])


@np.errstate(all="ignore")
def result_of(node: Node, known: dict[Node, Array | None]) -> Array | None:
    """A Node's result, computed again if need be; None if that needs an array that is gone.

    `known` collects what is worked out on the way.
    """
    if node not in known and _is_kept(node):
        return node.saved[0]
    for step in history([node], lambda x: x not in known and not _is_kept(x)):
        if step not in known:
            known[step] = _computed_again(step, known)
    return known[node]


def _computed_again(node: Node, known: dict[Node, Array | None]) -> Array | None:
    if node.op is None or not node.inputs:
        return None  # a leaf may have been updated since, so today's numbers say nothing
    args = arguments_of(node, known)
    if all(x is not None for x in args):
        return node.op.forward(*args, **node.params)
    value = held_value(node)  # unless it is writable, it still has the result
    return None if value is None or data_of(value).flags.writeable else data_of(value)


def arguments_of(node: Node, known: dict[Node, Array | None]) -> list[Array | None]:
    """The numbers that a Node's op was given."""
    return [
        data if not is_placeholder(data) else None if x is None else result_of(x, known)
        for x, data in zip(node.inputs, node.saved[1:], strict=True)
    ]


def open_up(roots: Iterable[Node]) -> None:
    """Replace each step that stands for many, such as a compiled call, by those."""
    nodes = history(roots)
    for node in (node for node in nodes if type(node.op) in OPENED):
        start, pairs = next_order(), zip(node.inputs, node.saved[1:], strict=True)
        args = [data if x is None else value_of(x, data) for x, data in pairs]
        with switch(**EAGER._asdict()):
            results = [y.node for y in OPENED[type(node.op)](node.op, *args)]  # type: ignore[index]
        inner = history(results, lambda x: x.order > start)  # noqa: B023
        for k, step in enumerate(inner):  # they go where the one step stood
            step.order = node.order - 1 + (k + 1) / (len(inner) + 1)  # type: ignore[assignment]
        picks = [x for x in nodes if x.op is pick and x.inputs[0] is node]
        for old in picks or [node]:
            new = results[old.params.get("k", 0)]  # type: ignore[call-overload]
            old.op, old.inputs, old.saved, old.params = new.op, new.inputs, new.saved, new.params
            old.wanted = new.wanted


def _inputs(value: Value) -> tuple[Value | None, ...]:
    """`Value.inputs`. A Value that the user has let go of is made anew."""
    node = value.node
    found: list[Value | None] = []
    check_not_gone([node])
    for x, data in zip(node.inputs, node.saved[1:], strict=True):
        held = held_value(x) if x else None
        if x is not None and held is None:
            data = result_of(x, {}) if is_placeholder(data) else data
            if data is None:
                raise RuntimeError("this input was large and was not kept; hold it in a variable")
            held = holder_for(x, snapshot(data, ours=True))
        found.append(held)
    return tuple(found)


TABLE[Value.inputs.fget] = _inputs  # type: ignore[attr-defined]
