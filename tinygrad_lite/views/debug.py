"""`tl.debug`: watch a block of code, and raise for the op that made a NaN or an inf."""

from __future__ import annotations

import linecache
from collections.abc import Iterator
from contextlib import contextmanager

from ..arrays.callers import source_of
from ..arrays.data import Array
from ..core.node import Node
from ..core.value import numbers_of
from ..graph.bundles import Bundle
from ..graph.careful import Partial, saved_in
from ..graph.modes import switch
from ..graph.whole import is_example
from .blame import Blame, Fault, blame_gradients, blame_result
from .notation import describe, printable
from .reading import op_of, trouble


@contextmanager
def debug() -> Iterator[None]:
    """Raise FloatingPointError for the first op that makes a NaN or an inf that matters.

        with tl.debug():
            loss(x).backward()

    One matters if it reaches a result or a gradient. The error names the op, its inputs and the
    line that called it. It comes at the next backward pass, or else at the end of the block.
    """
    watcher = _Watcher()
    with switch(observer=watcher):
        yield
    for node in watcher.loose:
        _check(node)


class _Watcher:
    """What the engine tells of each new step and each backward pass."""

    def __init__(self) -> None:
        self.loose: dict[Node, None] = {}  # results that are not finite, and that no op has used

    def created(self, node: Node) -> None:
        for x in filter(None, node.inputs):
            self.loose.pop(x, None)
        if not is_example(node) and trouble(node.saved[0]):
            self.loose[node] = None

    @switch(observer=None)
    def swept(self, grads: dict[Node, Partial]) -> None:
        parts = [part for g in grads.values() for part in (g.value, g.live)]
        if any(map(is_example, grads)) or any(getattr(x, "_traced", False) for x in parts):
            return  # under vmap, these are not the batch's numbers
        grads = {node: Partial(_numbers(g.value), g.live) for node, g in grads.items()}
        used = {x for node in grads for x in node.inputs}
        for node, g in grads.items():
            if node not in used:
                _check(node, True if g.live is None else g.live)
        if blame := blame_gradients(grads, saved_in):
            if blame.fault is not Fault.RULE:
                raise _error(blame)
            raise _error(blame, f"incoming gradient: {describe(grads[blame.node].value)}")


def _numbers(g: Array) -> Array:
    if isinstance(g, Bundle):
        return Bundle(part if part is None else numbers_of(part) for part in g)
    return numbers_of(g)


@switch(observer=None)
def _check(result: Node, entries: Array = True) -> None:
    if blame := blame_result(result, saved_in, entries):
        raise _error(blame)


def _error(blame: Blame, detail: str = "") -> FloatingPointError:
    node = blame.node
    lines = [f"{printable(op_of(node).name)} {blame.fault.value.format(**blame._asdict())}"]
    if node.line:
        file, number = source_of(node.line)
        lines += [f'File "{file}", line {number}', "  " + linecache.getline(file, number).strip()]
    for i, (x, data) in enumerate(zip(node.inputs[:6], node.saved[1:], strict=False)):
        name = f" ({printable(str(x.name))})" if x is not None and x.name else ""
        lines.append(f"input {i}{name}: {describe(data)}")
    lines += [f"result: {describe(node.saved[0])}", detail]
    return FloatingPointError("\n  ".join(line for line in lines if line.strip()))
