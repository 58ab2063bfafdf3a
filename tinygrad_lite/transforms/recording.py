"""Run a function once on fresh Values; then carry derivatives through its graph, either way.

Each transform has its own fresh Nodes and keeps its derivatives to itself, so nested transforms
cannot confuse theirs, and `.grad` is never touched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..arrays.data import Array, as_data, boxed, differentiable, dtype_of, is_array, lift, shape_of
from ..core.backward import backward
from ..core.node import Node, history, next_order
from ..core.op import dense
from ..core.value import Value, data_of, leaf
from ..graph.bundles import operands_of
from ..graph.careful import Partial, any_nan, carefully, gradients, puller, weights
from ..graph.lifetime import check_not_gone
from ..graph.modes import EAGER, IN_TRANSFORM, changed, current_mode, reset_mode, set_mode
from ..graph.whole import Argument, holder_for, is_example, value_of
from ..graph.zero_d import as_ndarray
from ..ops.define import identity
from ..ops.elementwise import astype
from .base import as_it_is, export, is_followed, to_plain
from .batching import Batch
from .forward import Pusher
from .tree import Tree, flatten, leaves_like, unflatten


def _fresh(x: Array) -> Value:
    """A Value with a Node of its own, which the function may assign into."""
    x = lift(x)
    if not (isinstance(x, Value) and is_followed(x.node)):
        return holder_for(leaf(True, Argument), as_data(data_of(x)))
    fresh = identity(x if differentiable(x.dtype) else x.astype(float))
    fresh.node.requires_grad = True
    return fresh


class Recording:
    """The graph of `f(primals)`, where `primals` and the result are trees of arrays."""

    steps: list[Node]  # the Nodes between the results and the inputs, newest first
    wanted: set[Node] | None = None  # those and the inputs, if the graph has other Nodes too
    nested = False  # something further out follows what a sweep computes

    def __init__(self, f: Callable[[Tree], Tree], primals: Tree, has_aux: bool = False) -> None:
        self.start = next_order()
        leaves, self.in_structure = flatten(primals)
        given = list(map(_fresh, leaves))
        self.inputs = [value_of(x.node, x._data) for x in given]
        self.sources = [x.node for x in given]
        if current_mode() is EAGER:
            tokens = set_mode(IN_TRANSFORM)
        else:
            tokens = set_mode(changed(recording=True, in_transform=True, in_rule=False))
        try:
            given = [as_ndarray(v) if is_array(leaves[k]) else v for k, v in enumerate(given)]
            result = f(unflatten(self.in_structure, given))
            if has_aux:
                if not (isinstance(result, tuple | list) and len(result) == 2):
                    raise TypeError("with has_aux=True, the function must return (result, aux)")
                result, self.aux = result
            outputs, self.out_structure = flatten(result)
            self.outputs = [as_it_is(lift(y)) for y in outputs]
        finally:
            reset_mode(tokens)
            for node in self.sources:
                if type(node) is Argument:
                    node.in_use = False
        self._find_steps()

    def _find_steps(self) -> None:
        start = self.start
        outer: list[Node] = []

        def is_inside(x: Node) -> bool:
            if not (x.requires_grad or is_example(x)):
                return False
            if x.order < start:
                outer.append(x)
            return x.order > start

        nodes = history([y.node for y in self.outputs if isinstance(y, Value)], is_inside)
        ends = [node for node in nodes if not node.inputs]
        wanted = set(self.sources)
        if not outer and wanted.issuperset(ends) and not any(map(is_example, wanted)):
            self.steps = [node for node in reversed(nodes) if node.inputs]
            return
        check_not_gone([node for node in ends if node.order > start])
        steps = []
        for node in nodes:
            if node.requires_grad and not wanted.isdisjoint(node.inputs):
                wanted.add(node)
                steps.append(node)
        self.steps, self.wanted, self.nested = steps[::-1], wanted, any(map(is_followed, outer))

    def result(self) -> Tree:
        if self.wanted is None:  # it depends on the inputs alone
            return unflatten(self.out_structure, to_plain(self.outputs, self.outputs))
        return unflatten(self.out_structure, export(self.outputs, self.start, self.outputs))

    def auxiliary(self) -> Tree:
        leaves, structure = flatten(self.aux)
        exported = iter(export([x for x in leaves if isinstance(x, Value)], self.start))
        return unflatten(structure, [next(exported) if isinstance(x, Value) else x for x in leaves])

    def _follows(self, y: Array) -> bool:
        """Whether this output depends on the inputs."""
        return isinstance(y, Value) and (self.wanted is None or y.node in self.wanted)

    def seeds(self, tree: Tree, forward: bool) -> list[Array]:
        """A user's tangents or cotangents, checked against what they belong to."""
        what = "the tangents" if forward else "the cotangents"
        given = leaves_like(self.in_structure if forward else self.out_structure, tree, what)
        seeds = []
        for seed, x in zip(map(lift, given), self.inputs if forward else self.outputs, strict=True):
            if shape_of(seed) != shape_of(x):
                raise ValueError(f"one of {what} has shape {shape_of(seed)}, not {shape_of(x)}")
            dtype = np.result_type(dtype_of(x), 1.0)
            if isinstance(seed, Value) and is_followed(seed.node):
                seeds.append(astype(seed, dtype=dtype))
            else:
                seeds.append(as_data(data_of(seed), dtype))
        return seeds

    def _operands_of(self, node: Node) -> Sequence[Array]:
        return operands_of(node) if self.nested else node.saved

    def _by_node(self, cotangents: Iterable[Array]) -> dict[Node, Array]:
        seeds: dict[Node, Array] = {}
        for y, g in zip(self.outputs, map(boxed, cotangents), strict=True):
            if g is not None and self._follows(y):
                seeds[y.node] = seeds[y.node] + g if y.node in seeds else g
        return seeds

    def pull(self, cotangents: Sequence[Array], quick: bool = False) -> list[Array]:
        """Reverse mode. With `quick`, the caller looks for NaN itself (see `graph.careful`)."""
        seeds = self._by_node(cotangents)
        if quick:
            grads = backward(self.steps, seeds, pull=puller(self.wanted))
        elif self.nested or any(isinstance(g, Value) for g in seeds.values()):
            grads = carefully(self.steps, seeds, None, self.wanted, self._operands_of)
        else:
            grads = gradients(self.steps, seeds, wanted=self.wanted)
        return [dense(grads[x.node]) if x.node in grads else _zeros(x) for x in self.inputs]

    def pull_partials(self, cotangents: Sequence[Partial | None]) -> list[Partial]:
        """Reverse mode, as a part of a careful pass further out."""
        pull = puller(self.wanted, self._operands_of, careful=True)
        grads = backward(self.steps, self._by_node(cotangents), pull=pull)
        return [
            grads[x.node].dense() if x.node in grads else Partial.unused(x) for x in self.inputs
        ]

    def push_partials(self, tangents: Sequence[Partial]) -> list[Partial]:
        """Forward mode, likewise."""
        pushed = self._push([t.dense() for t in tangents], Pusher.push_partial)
        return [t if type(t) is Partial else Partial(t, weights(False, t)) for t in pushed]

    def show_observer(self, tangents: Sequence[Array] | None = None) -> None:
        """An observer can follow only a plain backward pass, so run one for it: from all the
        entries of the result, or from those whose tangent is not finite."""
        if current_mode().observer:
            seeds = {
                y.node: _zeros(y) + (1 if tangents is None else ~np.isfinite(tangents[k]))
                for k, y in enumerate(self.outputs)
                if self._follows(y)
            }
            carefully(self.steps, seeds, wanted=self.wanted)

    @np.errstate(all="ignore")
    def push(self, tangents: Sequence[Array], quick: bool = False) -> list[Array]:
        """Forward mode, with the same care for unused entries as `pull` takes."""
        tangents = list(map(boxed, tangents))
        if quick or not (self.nested or any(isinstance(t, Value) for t in tangents)):
            results = self._push(tangents, Pusher.push)
            if quick or not any_nan(results):
                return results
        return [t.value for t in self.push_partials(list(map(Partial.seed, tangents)))]

    def _push(self, seeds: Sequence[Array], step: Callable[..., Array]) -> list[Array]:
        tangents: dict[Node | None, Array] = dict(zip(self.sources, seeds, strict=True))
        nodes = self.steps[::-1]
        last_use: dict[Node | None, Node | None] = {x: node for node in nodes for x in node.inputs}
        last_use.update({y.node: None for y in self.outputs if isinstance(y, Value)})
        for node in nodes:
            given = {i: tangents[x] for i in node.wanted if (x := node.inputs[i]) in tangents}
            if given:
                tangents[node] = step(Pusher(node, self._operands_of(node), _transpose), given)
            for x in node.inputs:
                if last_use[x] is node:
                    tangents.pop(x, None)
        found = [tangents.get(y.node) if isinstance(y, Value) else None for y in self.outputs]
        return [_zeros(y) if t is None else t for y, t in zip(self.outputs, found, strict=True)]


def _zeros(like: Array) -> Array:
    return np.zeros(shape_of(like), np.result_type(dtype_of(like), 1.0))[()]


# For the rule of an op that is itself made of steps: those of `f(*args)`.


def pulled_back(
    f: Callable[..., Sequence[Array]],
    args: Sequence[Array],
    chosen: Sequence[int],
    g: Sequence[Array | None],
    quick: bool = False,
) -> list[Array]:
    """The gradient of each chosen argument, given those of the results. Partials give Partials."""
    if Partial in map(type, g):
        # A careful pass does not work out which entries of a leaf are live, so it gets no leaves.
        recording = _of_some(f, args, chosen, identity)
        grads = recording.pull_partials(g)
    else:
        recording = _of_some(f, args, chosen)
        grads = recording.pull(g, quick or Batch in map(type, g))
    found = dict(zip(chosen, _exported(grads, recording.start), strict=True))
    return [found.get(k) for k in range(len(args))]


def pushed_forward(
    f: Callable[..., Sequence[Array]], args: Sequence[Array], tangents: dict[int, Array]
) -> tuple[list[Array], list[Array]]:
    """The results and their tangents, given those of some arguments. Partials give Partials."""
    recording, given = _of_some(f, args, list(tangents)), list(tangents.values())
    if Partial in map(type, given):
        pushed = recording.push_partials(given)
    else:
        pushed = recording.push(given, quick=True)
    return _exported(recording.outputs, recording.start), _exported(pushed, recording.start)


def _of_some(
    f: Callable[..., Sequence[Array]],
    args: Sequence[Array],
    chosen: Sequence[int],
    prepare: Callable[[Value], Value] = lambda x: x,
) -> Recording:
    def of_chosen(values: list[Value]) -> list[Array]:
        given = dict(zip(chosen, map(prepare, values), strict=True))
        return list(f(*(given.get(k, x) for k, x in enumerate(args))))

    return Recording(of_chosen, [args[k] for k in chosen])


def _exported(arrays: Sequence[Array], start: int) -> list[Array]:
    if Partial not in map(type, arrays):
        return list(map(boxed, export(arrays, start)))
    values = _exported([x.value for x in arrays], start)
    return [Partial(value, x.live).dense() for value, x in zip(values, arrays, strict=True)]


def _transpose(f: Callable[..., Tree], like: Sequence[Array], t: Sequence[Array]) -> list[Array]:
    return pulled_back(lambda *g: f(g), list(map(_zeros, like)), range(len(like)), t)
