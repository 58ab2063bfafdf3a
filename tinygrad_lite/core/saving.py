"""Which arrays a Node keeps for the backward pass.

A rule must see the numbers that the op saw, even if the user has changed them since. But to copy
every array, or even to keep it, would cost too much. So:

- The library marks its own arrays read-only, and shares those freely. Any other is copied.
- Of a large array that no rule reads, only the shape and the dtype are kept.
"""

from __future__ import annotations

import numpy as np

from ..arrays.data import Array, bytes_held, is_shareable, placeholder, snapshot
from ..arrays.operand import Operand
from .node import Node
from .op import Op


def save_arrays(node: Node, op: Op) -> None:
    """Replace each array in `node.saved` by what the Node should keep of it."""
    saved: list[Array] = list(node.saved)
    for k, x in enumerate(saved):
        if type(x) is np.ndarray:
            from_a_value = k == 0 or node.inputs[k - 1] is not None
            shared = from_a_value and is_shareable(x)
            small = x.size <= (Op.small if shared else op.small)
            if not small and k not in op.needs(node.wanted, len(saved)):
                saved[k] = placeholder(x.shape, x.dtype)
            elif not shared:
                saved[k] = snapshot(x)
            node.nbytes += bytes_held(saved[k])
        elif isinstance(x, Operand):  # it stands in for an array, and can change as one does
            saved[k] = x.copy("K")
    node.saved = saved
    node.small = saved[0].size <= op.small
