"""`tl.recompute`: trade time for memory, by computing a block's steps again in the backward pass.

The function itself runs once. Its graph is then replaced by one Node, which keeps the list of the
steps but none of their results. Since the steps are repeated and not the Python code, a random
draw stays what it was, and nothing is updated twice.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ..arrays.data import Array, snapshot
from ..arrays.operand import Operand
from ..core.node import Node, history, next_order
from ..core.op import Op, Params
from ..core.value import Value, current
from ..graph.bundles import Bundle, Nested, Several, unpack
from ..graph.modes import current_mode, switch
from ..graph.whole import hand_over, is_example, value_of
from ..nn.module import Module
from ..ops.assignment import root_of
from ..ops.define import again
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
    op, inputs = Block.of(steps, [y.node for y in roots], getattr(f, "__name__", "block"))
    results = Bundle(snapshot(y._data, ours=True) for y in roots)
    vars(results)["held"] = [x for step in op.steps for x in step.args]
    bundle = current().record(op, inputs, {}, lambda *_: results)
    for y, part in zip(roots, unpack(bundle), strict=True):
        hand_over(y, y.node, part.node)
        y.node = part.node
    for y in values:
        _ = y.node  # a view now lets go of its old Node
    return result


class Earlier(NamedTuple):
    """An argument of a step: one of the block's inputs, or the result of an earlier step."""

    position: int


class Step(NamedTuple):
    op: Op
    args: list[Earlier | Array]  # constants stand for themselves
    params: Params


class Block(Nested, Several):
    """A list of steps, as one op."""

    # As attributes, these two would make a cycle, and the constants would wait for the collector.
    forward = property(lambda self: self._repeat)  # type: ignore[assignment]
    rules = property(lambda self: (self._rule,))  # type: ignore[assignment]

    def __init__(self, steps: list[Step], results: list[Earlier], name: str) -> None:
        self.steps, self.results, self.name = steps, results, f"recompute({name})"

    def __call__(self, *inputs: Array) -> Array:  # type: ignore[override]
        """Stand-ins and batches go through the steps one by one, as only those know of them."""
        operands = [x for x in inputs if isinstance(x, Operand)]
        as_one = any(isinstance(x, Value) for x in operands) and not any(
            x._traced for x in operands
        )
        return super().__call__(*inputs) if as_one else self._repeat(*inputs)

    @staticmethod
    def of(nodes: list[Node], results: list[Node], name: str) -> tuple[Block, list[Array]]:
        """The block for these steps, and its inputs: all that they used that has a gradient."""
        found = {node: Earlier(k) for k, node in enumerate(nodes)}
        inputs: dict[tuple[Node, int], tuple[Earlier, Array]] = {}

        def argument(node: Node, i: int) -> Earlier | Array:
            x, data = node.inputs[i], node.saved[i + 1]
            if x is None or i not in node.wanted:
                if not isinstance(data, Operand):
                    return data
                # A stand-in is an input too: in the body of a loop, each step has other numbers.
                return inputs.setdefault((node, i), (Earlier(-1 - len(inputs)), data))[0]
            if x in found:
                return found[x]
            # A parameter may have been updated between two uses.
            key = x, id(getattr(data, "term", data))
            return inputs.setdefault(key, (Earlier(-1 - len(inputs)), value_of(x, data)))[0]

        steps = [
            Step(node.op, [argument(node, i) for i in range(len(node.inputs))], node.params)  # type: ignore[arg-type]
            for node in nodes
        ]
        block = Block(steps, [found[y] for y in results], name)
        return block, [value for _, value in inputs.values()]

    def _repeat(self, *inputs: Array) -> Bundle:
        known = {-1 - k: x for k, x in enumerate(inputs)}
        uses = (x for step in self.steps for x in step.args if type(x) is Earlier)
        left = collections.Counter(x.position for x in (*uses, *self.results))

        def take(x: Earlier) -> Array:
            left[x.position] -= 1  # after its last use, a result stays only if a rule reads it
            return known[x.position] if left[x.position] else known.pop(x.position)

        for k, (op, args, params) in enumerate(self.steps):
            known[k] = op(*(take(x) if type(x) is Earlier else x for x in args), **params)
        return Bundle(map(take, self.results))

    def _rule(self, g: Bundle, y: Bundle, *args: Array, wanted: Sequence[int]) -> Sequence[Array]:
        # A compiler would notice that it has computed all this before, and keep the results.
        fresh = [
            again(x) if isinstance(x, Operand) and k in wanted else x for k, x in enumerate(args)
        ]
        return pulled_back(self._repeat, fresh, wanted, g, quick=True)

    def push(self, tangents: dict[int, Array], y: Bundle, *args: Array, **params: Array) -> Bundle:
        return Bundle(pushed_forward(self._repeat, args, tangents)[1])
