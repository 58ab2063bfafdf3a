"""`tl.debug`: watch a block of code, and raise for the op that made a NaN or an inf."""

from __future__ import annotations

import linecache
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..core.modes import switch
from ..core.unused import Partial
from ..core.value import Value, numbers_of
from .blame import Blame, blame_gradients, blame_result
from .notation import describe, printable
from .reading import trouble

LIBRARIES = (__name__.partition(".")[0], "numpy")
FAULTS = {
    "made": "made {kind} in the forward pass",
    "given": "was given {kind} in the forward pass",
    "rule": "made {kind} in the backward pass, for input {input}",
    "sum": "passed on a gradient that was, or added up to, {kind}",
}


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
        watcher.check_result(node, True)


class _Watcher:
    """What the engine tells of each new node and each backward sweep."""

    def __init__(self) -> None:
        self.places: dict[int, tuple[str, int, Any]] = {}  # by the node's `order`
        self.loose: dict[Value, None] = {}  # spoilt nodes that no op has used yet

    def created(self, node: Value) -> None:
        frame: Any = sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES:
            frame = frame.f_back
        places, order = self.places, node.order
        forget = weakref.ref(node, lambda _: places.pop(order))
        places[order] = frame.f_code.co_filename, frame.f_lineno, forget
        for x in node.inputs:
            self.loose.pop(x, None)
        if not node._traced and trouble(node.saved[0]):
            self.loose[node] = None

    def swept(self, grads: dict[Value, Partial]) -> None:
        parts = [part for node, g in grads.items() for part in (node, *g)]
        if any(getattr(part, "_traced", False) for part in parts):
            return  # under vmap, these are not the batch's numbers
        grads = {node: Partial(numbers_of(g.value), g.live) for node, g in grads.items()}
        used = {x for node in grads for x in node.inputs}
        for node, g in grads.items():
            if node.op and node not in used:
                self.check_result(node, True if g.live is None else g.live)
        with switch(observer=None):
            blame = blame_gradients(grads, lambda node: node.saved)
        if blame and blame.fault == "rule":
            raise self.error(blame, f"incoming gradient: {describe(grads[blame.node].value)}")
        if blame:
            raise self.error(blame)

    @switch(observer=None)
    def check_result(self, result: Value, entries: Any) -> None:
        if blame := blame_result(result, lambda node: node.saved, entries):
            raise self.error(blame)

    def error(self, blame: Blame, *details: str) -> FloatingPointError:
        node = blame.node
        lines = [f"{printable(node.op.name)} {FAULTS[blame.fault].format(**blame._asdict())}"]
        if node.order in self.places:
            file, line, _ = self.places[node.order]
            lines += [f'File "{file}", line {line}', "  " + linecache.getline(file, line).strip()]
        else:
            lines.append("(it ran before the block; move it inside to see its line)")
        for i, (x, data) in enumerate(zip(node.inputs[:6], node.saved[1:], strict=False)):
            name = f" ({printable(str(x.name))})" if x is not None and x.name else ""
            lines.append(f"input {i}{name}: {describe(data)}")
        lines += [f"result: {describe(node.saved[0])}", *details]
        return FloatingPointError("\n  ".join(line for line in lines if line.strip()))
