"""Backpropagation: the chain rule, applied to each step from the newest to the oldest."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numpy import float64

from ..arrays.data import Array
from .node import Node, history, requires_grad
from .op import Shares, dense
from .saving import gradient_is_worth_keeping

Gradients = dict[Node, Array]
Pull = Callable[[Node, Array], Shares]  # takes the place of `op.backward` at each step


def steps_behind(root: Node) -> list[Node]:
    """The Nodes that a gradient passes through from `root`, newest first."""
    return history([root], requires_grad)[::-1]


def backward(
    steps: Sequence[Node], seeds: Gradients, kept: Gradients | None = None, pull: Pull | None = None
) -> Gradients:
    """Carry the gradients `seeds` back through `steps`, and return those that reach the leaves.

    A Node is newer than its inputs. So by its turn, every step that used it has added its share,
    and its gradient is complete. The gradients on the way are put in `kept`, if that is given.
    """
    grads = dict(seeds)
    for node in steps:
        if node.op is None or node not in grads:
            continue  # a leaf keeps what it has got
        g = grads.pop(node)
        if kept is not None:
            if type(g) is float64:
                kept[node] = g
            elif gradient_is_worth_keeping(node):
                kept[node] = g = dense(g)
        if pull is None:
            shares = node.op.backward(g, node.saved, node.params, node.wanted)
        else:
            shares = pull(node, g)
        while shares:  # what is popped is freed at once, or NumPy can add into it
            i, share = shares.popitem()
            x = node.inputs[i]
            assert x is not None  # a plain number wants no gradient
            grads[x] = grads.pop(x) + share if x in grads else share
    return grads
