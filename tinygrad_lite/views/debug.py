"""`tl.debug`, and which op is to blame for a NaN or an inf. Pictures ask that too.

When an op makes one, it is too early to say that it matters: `where` may yet discard it. So the
search starts from a result or a gradient that is not finite, and follows those entries back.
"""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple

import numpy as np

from ..arrays.callers import Call, source_of
from ..arrays.data import Array, differentiable, dtype_of, is_placeholder
from ..arrays.operand import is_batched
from ..core.node import Node, by_order, history
from ..core.op import dense
from ..core.value import numbers_of
from ..graph.bundles import Bundle
from ..graph.careful import Partial, pull_partial, saved_in, weights
from ..graph.facts import SELECTING
from ..graph.modes import switch
from ..graph.whole import is_example
from .notation import describe, printable
from .reading import Graph, op_of, paths_in, trouble

Saved = Callable[[Node], Sequence[Array]]  # gives a step's result and arguments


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
        if any(map(is_example, grads)) or any(is_batched(x) for x in parts):
            return  # under vmap, these are not the batch's numbers
        grads = {node: Partial(_each(numbers_of, g.value), g.live) for node, g in grads.items()}
        used = {x for node in grads for x in node.inputs}
        for node, g in grads.items():
            if node not in used:
                _check(node, True if g.live is None else g.live)
        if blame := blame_gradients(grads, saved_in):
            raise _error(blame, grads[blame.node].value if blame.fault is Fault.RULE else None)


@switch(observer=None)
def _check(result: Node, entries: Array = True) -> None:
    if blame := blame_result(result, saved_in, entries):
        raise _error(blame)


def _error(blame: Blame, incoming: Array | None = None) -> FloatingPointError:
    node = blame.node
    lines = [f"{printable(op_of(node).name)} {blame.fault.value.format(**blame._asdict())}"]
    if node.line:
        file, number = source_of(node.line)
        lines += [f'File "{file}", line {number}', "  " + linecache.getline(file, number).strip()]
    for i, (x, data) in enumerate(zip(node.inputs[:6], node.saved[1:], strict=False)):
        name = f" ({printable(str(x.name))})" if x is not None and x.name else ""
        lines.append(f"input {i}{name}: {describe(data)}")
    lines.append(f"result: {describe(node.saved[0])}")
    if incoming is not None:
        lines.append(f"incoming gradient: {describe(incoming)}")
    return FloatingPointError("\n  ".join(line for line in lines if line.strip()))


class Fault(Enum):
    """What an op did, as `debug` says it."""

    MADE = "made {kind} in the forward pass"
    GIVEN = "was given {kind} in the forward pass"
    RULE = "made {kind} in the backward pass, for input {input}"
    SUM = "passed on a gradient that was, or added up to, {kind}"


class Blame(NamedTuple):
    node: Node
    kind: str  # "NaN" or "inf"
    fault: Fault
    input: int  # the argument that was given, or whose gradient it is
    harmed: set[Node]  # the nodes through which it reaches the result or the gradient


@np.errstate(all="ignore")
def blame_result(result: Node, saved: Saved, entries: Array = True) -> Blame | None:
    """The oldest op behind those of these entries of `result` that are not finite."""
    if result.op is None or not trouble(saved(result)[0]):
        return None
    masks = {result: entries & _bad(saved(result)[0])}
    harmed: set[Node] = set()
    culprit = masked = None
    restoring: set[Call] = set()  # calls, such as attention, that take NaNs out and put them back
    for node in reversed(history([result])):
        for x, data in zip(node.inputs, saved(node)[1:], strict=True):
            if node.call in restoring and x and x.call is not node.call:
                masks[x] = masks.get(x, False) | _bad(data)
        if node.op is None or not np.any(mask := masks.get(node, False)):
            continue
        y, *args = operands = saved(node)
        made, causes = _worst(y, mask), _causes(node, operands, mask)
        kinds = {i: _worst(args[i], reached) for i, reached in causes.items()}
        if made:
            harmed.add(node)
            if made not in kinds.values():
                culprit = Blame(node, made, Fault.MADE, 0, harmed)
        for i, reached in causes.items():
            x = node.inputs[i]
            if x is not None and x.op:
                masks[x] = masks.get(x, False) | reached
            elif kinds[i] == "NaN":
                culprit = Blame(node, "NaN", Fault.GIVEN, i, harmed)
                if x is not None:
                    harmed.add(x)
                elif node.call:
                    restoring.add(node.call)
            elif kinds[i]:  # an infinite constant is a mask, unless it makes a loss infinite
                masked = Blame(node, "inf", Fault.GIVEN, i, harmed)
    return culprit or (None if np.ndim(saved(result)[0]) else masked)


def _causes(node: Node, operands: Sequence[Array], entries: Array) -> dict[int, Array]:
    """For each argument, the suspect entries that these entries of the result depend on.

    A zero is a suspect too. An overflowing softmax gives `1 / inf`, and only its log is infinite.
    """
    y, *args = operands = [np.float64(x) if type(x) is float else x for x in operands]
    op, causes = op_of(node), {}
    for i, x in enumerate(args):
        suspect = _bad(x) if node.inputs[i] is None else _bad(x) | (x == 0)
        has_rule = op.rules[min(i, len(op.rules) - 1)] and differentiable(dtype_of(x))
        if np.any(suspect) and has_rule and not any(isinstance(z, Bundle) for z in (x, y)):
            share = pull_partial(node, Partial(weights(entries, y), entries), operands, [i])[i]
            suspect = suspect & (dense(share.live) != 0)
        if np.any(suspect):
            causes[i] = suspect
    # `floor` is flat, so that no gradient passes through it, and yet a NaN does.
    if op in SELECTING and not causes and _worst(y, entries):
        return {i: _bad(x) for i, x in enumerate(args) if trouble(x)}
    return causes


@np.errstate(all="ignore")
def blame_gradients(grads: dict[Node, Partial], saved: Saved) -> Blame | None:
    """The first rule of a backward pass to make a NaN or an inf that reaches a leaf."""
    leaves = [node for node in grads if not any(x in grads for x in node.inputs)]
    masks = {leaf: _bad(grads[leaf].value) for leaf in leaves if trouble(grads[leaf].value)}
    if not masks:
        return None
    uses = paths_in(grads)

    def share(node: Node, i: int, g: Array) -> Array:
        return dense(pull_partial(node, Partial(g, grads[node].live), saved(node), [i])[i].value)

    harmed: set[Node] = set()
    culprit = None
    for x in sorted(grads, key=by_order):
        if not np.any(masks.get(x, False)):
            continue
        harmed.add(x)
        for node, i in uses[x]:
            g = grads[node].value
            passed = share(node, i, g)
            if not np.any(reached := _bad(passed) & masks[x]):
                continue
            # Would the rule have ruined a sound gradient too?
            sound = _each(lambda x: np.where(_bad(x), 1, x)[()], g)
            own = _bad(share(node, i, sound)) & reached
            if np.any(own) and (culprit is None or node.order > culprit.node.order):
                culprit = Blame(node, _worst(passed, own), Fault.RULE, i, harmed)
            if op_of(node).elementwise and np.shape(reached) == np.shape(g):
                masks[node] = masks.get(node, False) | (_bad(g) & reached)
            else:
                masks[node] = _bad(g)
    if culprit is None:
        for leaf in leaves:
            if leaf in masks and uses[leaf]:
                node, i = uses[leaf][-1]
                return Blame(node, trouble(grads[leaf].value), Fault.SUM, i, harmed)
        return None

    node, live = culprit.node, grads[culprit.node].live
    for z, data in zip((node, *node.inputs), saved(node), strict=True):
        entries = live if isinstance(live, np.ndarray) and np.shape(data) == live.shape else True
        if z is not None and (overflow := blame_result(z, saved, entries)):  # the rule only met it
            return overflow._replace(harmed=harmed | overflow.harmed)
    return culprit


class Harm:
    """For a picture: the nodes whose NaN or inf does harm, and those where that began."""

    def __init__(self, graph: Graph) -> None:
        self.graph, saved = graph, graph.saved.__getitem__
        forward = [blame_result(node, saved) for node in graph.roots if not graph.uses[node]]
        self.nodes: set[Node] = set()
        self.alarms: dict[Node, str] = {}
        for blame in filter(None, [*forward, blame_gradients(graph.grads, saved)]):
            given = blame.node.inputs[blame.input] if blame.fault is Fault.GIVEN else None
            origin = given or blame.node
            self.nodes |= {origin, *blame.harmed}
            if blame in forward or not any(forward):  # a bad result explains a bad gradient
                what = " gradient" if blame.fault in (Fault.RULE, Fault.SUM) else ""
                is_lost = blame.fault is Fault.MADE and any(map(is_placeholder, saved(origin)))
                where = "here or before" if is_lost else "here"
                self.alarms[origin] = f"{blame.kind}{what} begins {where}"

    def touches(self, nodes: Sequence[Node], numbers: Array) -> bool:
        return not self.nodes.isdisjoint(nodes) and bool(trouble(numbers))


def _bad(x: Array) -> Array:
    """The entries that are not finite. Several results count as one entry."""
    return np.bool_(trouble(x)) if isinstance(x, Bundle) or is_placeholder(x) else ~np.isfinite(x)


def _each(f: Callable[[Array], Array], g: Array) -> Array:
    """`f` of a gradient, or of each of its parts if it is that of several results."""
    return Bundle(x if x is None else f(x) for x in g) if isinstance(g, Bundle) else f(g)


def _worst(x: Array, entries: Array) -> str:
    return trouble(x) and trouble(x if np.all(entries) else np.where(entries, x, 0))
