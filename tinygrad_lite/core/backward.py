"""Backpropagation: the chain rule, applied to each step from the newest to the oldest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from ..arrays.data import Array
from .node import Node, history
from .op import dense
from .saving import gradient_is_worth_keeping

Gradients = dict[Node, Array]
Pull = Callable[[Node, Array], Iterable[tuple[int, Array]]]


def steps_behind(root: Node) -> list[Node]:
    """The Nodes that a gradient passes through from `root`, newest first."""
    return history([root], attrgetter("requires_grad"))[::-1]


def chain_rule(node: Node, g: Array) -> Iterable[tuple[int, Array]]:
    """From a Node's gradient, the share of each input that wants one, and that input's position."""
    assert node.op is not None
    shares = node.op.backward(g, node.saved, node.params, node.wanted)
    return zip(node.wanted, shares)  # noqa: B905


def backward(
    steps: Sequence[Node], seeds: Gradients, keep: bool = False, pull: Pull = chain_rule
) -> Gradients:
    """Carry the gradients `seeds` back through `steps`, and return those that reach the leaves.

    A Node is newer than its inputs. So by its turn, every step that used it has added its share,
    and its gradient is complete. With `keep`, the gradients on the way are returned too.
    """
    grads = dict(seeds)
    for node in steps:
        if node.op is None or node not in grads:
            continue  # a leaf keeps what it has got
        g = grads.pop(node)
        if keep and gradient_is_worth_keeping(node):
            g = grads[node] = dense(g)
        for i, share in pull(node, g):
            x = node.inputs[i]
            assert x is not None  # a plain number wants no gradient
            grads[x] = grads[x] + share if x in grads else share
    return grads
