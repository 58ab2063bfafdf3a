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

SMALL_OFF_SHOW = 256  # entries; if nobody will look, `Op.small` would keep too much


def gradient_is_worth_keeping(node: Node) -> bool:
    """It is if it is small, or if the user still holds a Value that could show it."""
    return node.saved[0].size <= node.op.small or node.holder() is not None  # type: ignore[union-attr]


def to_save(
    op: Op, arrays: list[Array], inputs: Sequence[Node | None], wanted: Sequence[int], on_show: bool
) -> list[Array]:
    """Turn `arrays`, which are the op's result and then its arguments, into what is to be kept."""
    small = Op.small if on_show else SMALL_OFF_SHOW
    for k, x in enumerate(arrays):
        if type(x) is not ndarray:
            if type(x) not in SCALARS:
                arrays[k] = snapshot(x)  # it stands in for an array, and can change as one does
            continue
        source = inputs[k - 1] if k else None
        ours = (source or not k) and not x.flags.writeable
        if ours and (x.base is None or not is_sliver(x)):  # which would keep all its base
            if x.size <= small:
                continue
            if source and source.op is None and (source.requires_grad or source.name):
                continue  # the user holds it anyway, and its old numbers should outlast an update
            if op.is_read(k, wanted):
                continue
        elif x.size <= op.small or op.is_read(k, wanted):
            arrays[k] = snapshot(x)
            continue
        arrays[k] = placeholder(x.shape, x.dtype)
    return arrays
