"""Which arrays a Node keeps for the backward pass.

A rule must see the numbers that the op saw, even if the user has changed them since. But to copy
every array, or even to keep it, would cost too much. So:

- The library marks its own arrays read-only, and shares those freely. Any other is copied.
- Of a large array that no rule reads, only the shape and the dtype are kept.
"""

from __future__ import annotations

from collections.abc import Sequence

from numpy import ndarray

from ..arrays.data import SCALARS, Array, is_sliver, placeholder, snapshot
from .node import Node
from .op import Op

SMALL = Op.small


def gradient_is_worth_keeping(node: Node) -> bool:
    """It is if it is small, or if the user still holds a Value that could show it."""
    return node.saved[0].size <= node.op.small or node.holder() is not None  # type: ignore[union-attr]


def to_save(
    op: Op, arrays: Sequence[Array], inputs: Sequence[Node | None], wanted: Sequence[int]
) -> list[Array]:
    """What to keep of `arrays`, which are the op's result and then its arguments."""
    saved = list(arrays)
    for k, x in enumerate(arrays):
        if type(x) is not ndarray:
            if type(x) not in SCALARS:
                saved[k] = snapshot(x)  # it stands in for an array, and can change as one does
            continue
        ours = not x.flags.writeable and (k == 0 or inputs[k - 1] is not None)
        shared = ours and (x.base is None or not is_sliver(x))  # which would keep all its base
        source = inputs[k - 1] if shared and k else None
        if source and source.op is None and (source.requires_grad or source.name):
            continue  # the user holds it anyway, and its old numbers should outlast an update
        if x.size > (SMALL if shared else op.small) and k not in op.needs(wanted, len(arrays)):
            saved[k] = placeholder(x.shape, x.dtype)
        elif not shared:
            saved[k] = snapshot(x)
    return saved
