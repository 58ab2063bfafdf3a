"""Run part of a trace again, on other arguments: the body of a loop, or a whole compiled call.

The user's own function will not do for that: by the backward pass, its variables may hold other
things.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays.data import Array, boxed
from ...arrays.operand import Operand
from ...core.node import Node, history
from ...core.value import Value, data_of
from ...graph.bundles import Bundle, pick, unpack
from ...graph.whole import is_example
from ...ops.dispatch import array
from .terms import Term
from .tracer import Tracer


class Traced(NamedTuple):
    """An array as the trace saw it: the term for its numbers and, if it was a Value, its Node."""

    term: Term
    node: Node | None = None


@dataclass(eq=False)
class Replay:
    """A gradient or a batch follows Nodes, so those `steps` are taken again, op by op. Whatever
    else was computed has left only terms, and of those, the ones that are needed are run again."""

    parameters: list[Traced]
    steps: list[Node]
    results: list[Traced]

    def __call__(self, *args: Array) -> list[Array]:
        given = list(zip(self.parameters, args, strict=True))
        values = {p.node: x for p, x in given if p.node}
        numbers = {p.term: _detached(x) for p, x in given}
        for node in self.steps:
            values[node] = _take_again(node, values, numbers)
        return [
            values[y.node] if y.node in values else _computed(y.term, numbers) for y in self.results
        ]


def terms_read(steps: Iterable[Node]) -> list[Term]:
    """The terms that these steps were given, as arguments or as keywords."""
    given = (x for node in steps for x in (*node.saved[1:], *node.params.values()))
    return [part._term for x in given for part in _parts(x) if type(part) is Tracer]


def _take_again(node: Node, values: dict[Node, Array], numbers: dict[Term, Array]) -> Array:
    assert node.op is not None
    y, *saved = node.saved
    args = []
    for i, (source, x) in enumerate(zip(node.inputs, saved, strict=True)):
        if source in values:
            keeps_gradient = i in node.wanted or node.op is pick
            args.append(values[source] if keeps_gradient else _detached(values[source]))
        elif type(x) is Tracer and x.weak and node.op.elementwise and y.dtype.kind == "f":
            args.append(array(_anew(x, numbers)).astype(y.dtype))  # a batch would not give way
        else:
            args.append(_anew(x, numbers))
    result = node.op(*args, **{name: _anew(x, numbers) for name, x in node.params.items()})
    parts = unpack(result) if isinstance(y, Bundle) else [result]
    for old, new in zip(_parts(y), parts, strict=True):
        if type(old) is Tracer:
            numbers.setdefault(old._term, _detached(new))
    return result


def _anew(x: Array, numbers: dict[Term, Array]) -> Array:
    """What takes the place of `x` in this run. A Python number stays one."""
    if type(x) is not Tracer:
        return x
    new = _computed(x._term, numbers)
    if type(new) is Tracer:
        return Tracer(new.owner, new.term, x.weak)
    return np.asarray(new).item() if x.weak and not isinstance(new, Operand) else new


def _computed(term: Term, numbers: dict[Term, Array]) -> Array:
    if term not in numbers:
        with np.errstate(all="ignore"):
            for t in history([term], lambda t: t not in numbers):
                numbers[t] = t.op(*map(numbers.get, t.inputs), **t.params) if t.op else t.value
    return numbers[term]


def _detached(x: Array) -> Array:
    return x.detach() if isinstance(x, Value) and is_example(x.node) else boxed(data_of(x))


def _parts(x: Array) -> Sequence[Array]:
    return x if isinstance(x, Bundle) else [x]
