"""`tl.debug`: find the op that made a NaN or an inf.

When an op makes one, it is too early to say that it matters: `where` may yet discard it. So the
search starts from a spoilt result or gradient, and follows the spoilt entries to their source.
"""

from __future__ import annotations

import linecache
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core.chain import dense
from ..core.graph import history
from ..core.modes import switch
from ..core.unused import Partial, pull_partial, weights
from ..core.value import Value, numbers_of
from .notation import describe, printable
from .reading import trouble

LIBRARIES = (__name__.partition(".")[0], "numpy")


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
        if any(trouble(g.value) for g in grads.values()):
            self.check_gradients(grads)

    @switch(observer=None)
    @np.errstate(all="ignore")
    def check_result(self, result: Value, entries: Any) -> None:
        """Raise for the oldest op behind the spoilt ones among these entries of `result`."""
        if not trouble(result.saved[0]):
            return
        masks = {result: entries & _spoilt(result.saved[0])}
        culprit = receiver = None
        for node in reversed(history([result])):
            if node.op is None or not np.any(mask := masks.get(node, False)):
                continue
            made, causes = _worst(node.saved[0], mask), _causes(node, mask)
            kinds = {i: _worst(node.saved[i + 1], reached) for i, reached in causes.items()}
            if made not in kinds.values():
                culprit = node, f"made {made}"
            for i, reached in causes.items():
                x = node.inputs[i]
                if x is not None and x.op:
                    masks[x] = masks.get(x, False) | reached
                elif kinds[i] == "NaN":
                    culprit = node, "was given NaN"
                else:  # an infinite constant is a deliberate mask, unless it makes a loss infinite
                    receiver = node, "was given inf"
        if culprit := culprit or (None if result.shape else receiver):
            raise self.error(culprit[0], f"{culprit[1]} in the forward pass")

    @switch(observer=None)
    @np.errstate(all="ignore")
    def check_gradients(self, grads: dict[Value, Partial]) -> None:
        """Raise for the first rule that made what reaches a leaf's gradient."""
        uses: dict[Value, list[Any]] = defaultdict(list)
        for node in grads:
            for i, x in enumerate(node.inputs):
                uses[x].append((node, i))
        leaves = [node for node in grads if not any(x in grads for x in node.inputs)]
        masks = {leaf: _spoilt(grads[leaf].value) for leaf in leaves}
        culprit: Any = None
        for x in sorted(grads, key=lambda node: node.order):
            for node, i in uses[x] if np.any(masks.get(x, False)) else ():
                g, live = grads[node]
                share = _share(node, i, g, live)
                if not np.any(reached := _spoilt(share) & masks[x]):
                    continue
                # Would the rule have spoilt a sound gradient too?
                sound = np.where(_spoilt(g), 1, g)[()]
                own = _spoilt(_share(node, i, sound, live)) & reached
                if np.any(own) and (culprit is None or node.order > culprit[0].order):
                    culprit = node, i, _worst(share, own)
                if node.op.elementwise and np.shape(reached) == node.shape:
                    masks[node] = masks.get(node, False) | (_spoilt(g) & reached)
                else:
                    masks[node] = _spoilt(g)
        if culprit:
            node, i, kind = culprit
            live = True if grads[node].live is None else grads[node].live
            for k, x in enumerate((node, *node.inputs)):  # the rule may only have met an overflow
                if x is not None and x.op and np.shape(node.saved[k]) == node.shape:
                    self.check_result(x, live)
            incoming = f"incoming gradient: {describe(grads[node].value)}"
            raise self.error(node, f"made {kind} in the backward pass, for input {i}", incoming)
        for leaf in leaves:
            if uses[leaf] and (kind := trouble(grads[leaf].value)):
                what = f"passed on a gradient that was, or added up to, {kind}"
                raise self.error(uses[leaf][-1][0], what)

    def error(self, node: Any, what: str, *details: str) -> FloatingPointError:
        lines = [f"{printable(node.op.name)} {what}"]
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


def _spoilt(x: Any) -> Any:
    return ~np.isfinite(x)


def _worst(x: Any, entries: Any) -> str:
    return trouble(np.where(entries, x, 0))


def _share(node: Value, i: int, g: Any, live: Any) -> Any:
    return dense(pull_partial(node, i, Partial(g, live), node.saved).value)


def _causes(node: Any, entries: Any) -> dict[int, Any]:
    """For each argument, its spoilt entries that these entries of the result depend on."""
    op, y = node.op, node.saved[0]
    suspects = {i: _spoilt(x) for i, x in enumerate(node.saved[1:]) if trouble(x)}
    causes = {}
    for i, spoilt in suspects.items():
        if op.variadic or op.rules[i]:
            probe = Partial(weights(entries, y), entries)
            spoilt = spoilt & (dense(pull_partial(node, i, probe, node.saved).live) != 0)
        if np.any(spoilt):
            causes[i] = spoilt
    return causes or (suspects if op.selects else {})  # `floor` is flat, yet passes a NaN on
