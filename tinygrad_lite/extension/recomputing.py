"""`tl.recompute`: trade time for memory, by computing a block's steps again in the backward pass.

The function itself runs once. Its graph is then replaced by one Node, which keeps the list of the
steps but none of their results. Since the steps are repeated and not the Python code, a random
draw stays what it was, and nothing is updated twice.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from ..arrays.data import Array, snapshot
from ..arrays.operand import Operand, is_batched
from ..core.node import Node, history, next_order
from ..core.value import Value, current
from ..graph.bundles import Bundle, Nested, Several, unpack
from ..graph.modes import current_mode, switch
from ..graph.whole import hand_over, is_example, value_of
from ..nn.module import Module
from ..ops.define import again
from ..ops.views import root_of
from ..transforms.base import Wrapper
from ..transforms.recording import pulled_back, pushed_forward
from ..transforms.tree import Tree, flatten
from .custom import CustomOp

F = TypeVar("F", bound=Callable[..., Tree])


def recompute(f: F) -> F:
    """`f`, a function or a module, with a graph that keeps only its inputs.

    What the backward pass needs beyond those, it computes again. The gradients are the same.
    """
    if not isinstance(f, Module):
        return Wrapper(_recompute, f)  # type: ignore[return-value]
    # The same module, called in another way.
    twin = object.__new__(_recomputing(type(f)))  # type: ignore[arg-type]
    object.__setattr__(twin, "__dict__", vars(f))
    return twin  # type: ignore[return-value]


@functools.cache
def _recomputing(kind: type[Module]) -> type[Module]:
    def call(self: Module, *args: Tree, **kwargs: Tree) -> Tree:
        return _recompute(functools.partial(kind.__call__, self), args, kwargs)

    def reduce(self: Module, protocol: int) -> tuple[object, ...]:
        plain = object.__new__(kind)
        object.__setattr__(plain, "__dict__", vars(self))
        return recompute, (plain,)

    members = {"__call__": call, "__reduce_ex__": reduce, "__module__": kind.__module__}
    return type(kind.__name__, (kind,), members)


def _recompute(f: Callable[..., Tree], args: Tree, kwargs: dict[str, Tree]) -> Tree:
    mode, start = current_mode(), next_order()
    if not mode.recording or mode.observer:
        return f(*args, **kwargs)
    with switch(repeat_from=start):
        result = f(*args, **kwargs)

    def is_step(node: Node) -> bool:
        return node.order > start and node.requires_grad and bool(node.inputs)

    values = [current().resolve(y) for y in flatten(result)[0] if isinstance(y, Value)]
    # The Values themselves move to the new Node, so that views and other names stay what they are.
    roots = [y for y in dict.fromkeys(map(root_of, values)) if is_step(y.node)]
    steps = history([y.node for y in roots], is_step)
    # `vmap` keeps whole graphs in any case, and a user's body is to run only once.
    if not steps or any(is_example(x) or isinstance(x.op, CustomOp) for x in steps):
        return result
    op = Block(steps, [y.node for y in roots], getattr(f, "__name__", "block"))
    inputs, op.inputs = list(op.inputs.values()), dict.fromkeys(op.inputs)
    results = Bundle(snapshot(y._data, ours=True) for y in roots)
    vars(results)["held"] = list(op.constants.values())
    bundle = current().record(op, inputs, {}, lambda *_: results)
    for y, part in zip(roots, unpack(bundle), strict=True):
        hand_over(y, y.node, part.node)
        y.node = part.node
    for y in values:
        _ = y.node  # a view now lets go of its old Node
    return result


class Block(Nested, Several):
    """Steps of a graph, as one op. Its inputs are all that they used that has a gradient.

    Each array that they use or give has a key, which is not its Node: that would keep the array.
    """

    # As attributes, these two would make a cycle, and the constants would wait for the collector.
    forward = property(lambda self: self._repeat)  # type: ignore[assignment]
    rules = property(lambda self: (self._rule,))  # type: ignore[assignment]

    def __init__(self, nodes: list[Node], results: list[Node], name: str) -> None:
        self.name, self.results = f"recompute({name})", [node.order for node in results]
        self.inputs: dict[Hashable, Array] = {}  # the caller takes these away
        self.constants: dict[Hashable, Array] = {}
        inside = set(nodes)

        def key_of(node: Node, i: int) -> Hashable:
            x, data = node.inputs[i], node.saved[i + 1]
            if x is None or i not in node.wanted:
                # A stand-in is an input too: in the body of a loop, each step has other numbers.
                table = self.inputs if isinstance(data, Operand) else self.constants
                table[node.order, "argument", i] = data
                return node.order, "argument", i
            if x in inside:
                return x.order
            key = x.order, id(getattr(data, "term", data))  # it may be updated between two uses
            self.inputs[key] = value_of(x, data)
            return key

        self.steps = [
            (node.order, node.op, [key_of(node, i) for i in range(len(node.inputs))], node.params)
            for node in nodes
        ]

    def __call__(self, *inputs: Array) -> Array:  # type: ignore[override]
        """Stand-ins and batches go through the steps one by one, as only those know of them."""
        has_values = any(isinstance(x, Value) for x in inputs)
        as_one = has_values and not any(map(is_batched, inputs))
        return super().__call__(*inputs) if as_one else self._repeat(*inputs)

    def _repeat(self, *inputs: Array) -> Bundle:
        known = self.constants | dict(zip(self.inputs, inputs, strict=True))
        left = Counter(key for _, _, args, _ in self.steps for key in args) + Counter(self.results)

        def take(key: Hashable) -> Array:
            left[key] -= 1  # after its last use, a result stays only if a rule reads it
            return known[key] if left[key] else known.pop(key)

        for key, op, args, params in self.steps:
            known[key] = op(*map(take, args), **params)  # type: ignore[misc]
        return Bundle(map(take, self.results))

    def _rule(self, g: Bundle, y: Bundle, *args: Array, wanted: Sequence[int]) -> Sequence[Array]:
        # A compiler would notice that it has computed all this before, and keep the results.
        fresh = [
            again(x) if isinstance(x, Operand) and k in wanted else x for k, x in enumerate(args)
        ]
        return pulled_back(self._repeat, fresh, wanted, g, quick=True)

    def push(self, tangents: dict[int, Array], y: Bundle, *args: Array, **params: Array) -> Bundle:
        return Bundle(pushed_forward(self._repeat, args, tangents)[1])
