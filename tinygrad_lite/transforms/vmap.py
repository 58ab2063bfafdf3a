"""`vmap`: run the function on one example, then replay its graph on the whole batch."""

from __future__ import annotations

import numpy as np

from ..arrays.data import Array, freeze, lift, shape_of, snapshot
from ..core.node import Node, history, next_order
from ..core.value import Value, data_of
from ..graph.modes import current_mode, switch
from ..graph.whole import is_example, new_example, value_of
from ..ops.dispatch import array
from ..ops.pieces import broadcast
from .base import Args, Function, Kwargs, Transformed, as_it_is, export, reaches_outside, to_plain
from .batching import batch
from .draws import refusing_draws
from .tree import Tree, flatten, leaves_like, unflatten

# For each `vmap` that is running, by its index: the arguments of `_replay` for a look ahead.
_running: dict[Node, tuple[dict[Node, Array], int, int]] = {}


def vmap(f: Function, in_axes: Tree = 0, out_axes: Tree = 0) -> Function:
    """Return a function that maps `f` over an axis of its arguments, without a Python loop.

    `in_axes` is an axis, or one for each argument, or None for an argument that all the examples
    share. `out_axes` says where the batch axis goes in the results.
    """
    return Transformed(_vmap, f, in_axes, out_axes)


def _vmap(f: Function, in_axes: Tree, out_axes: Tree, args: Args, kwargs: Kwargs) -> Tree:
    leaves, structure = flatten((args, kwargs))
    axes = leaves_like(structure, (in_axes, 0), "in_axes", spread=True)
    mapped = {k: _axis_first(leaves[k], axis) for k, axis in enumerate(axes) if axis is not None}
    sizes = sorted({len(xs) for xs in mapped.values()})
    if len(sizes) != 1:
        raise ValueError(f"vmap needs mapped axes of one common length: got {sizes}")

    start = next_order()
    batches: dict[Node, Array] = {}
    for k, xs in mapped.items():
        leaves[k] = _first_example(xs)
        batches[leaves[k].node] = xs
    args, kwargs = unflatten(structure, leaves)
    indices = np.arange(sizes[0])  # with which dropout gives each example its own draw
    index = _first_example(indices)
    batches[index.node] = indices
    _running[index.node] = dict(batches), start, sizes[0]
    try:
        with switch(examples=(*current_mode().examples, index)), refusing_draws(f, *leaves):
            outputs, out_structure = flatten(f(*args, **kwargs))
    except IndexError as error:
        if "valid indices" in str(error):  # NumPy's words for an index that it cannot read
            error.add_note("Under vmap, index a plain array as tl.Value(a, requires_grad=False)[i]")
        raise
    finally:
        del _running[index.node]
    outputs = [as_it_is(lift(y)) for y in outputs]  # a view may be recorded anew at each look

    nested = reaches_outside([*outputs, *mapped.values()], start)
    if current_mode().observer:  # it sees only what is computed on Values
        nested = True
        for x, xs in batches.items():
            if not isinstance(xs, Value) and xs.dtype.kind == "f":
                batches[x] = Value(xs, requires_grad=False)
    elif not nested:
        batches = {x: data_of(xs) for x, xs in batches.items()}
    given = list(batches.values())
    _replay(batches, [y.node for y in outputs if isinstance(y, Value)], start, sizes[0], nested)
    results = []
    axes = leaves_like(out_structure, out_axes, "out_axes", spread=True)
    for y, axis in zip(outputs, axes, strict=True):
        varies = isinstance(y, Value) and y.node in batches
        if axis is None and varies:
            raise ValueError("out_axes is None for a result that differs between examples")
        if axis is not None:
            y = batches[y.node] if varies else broadcast(y, shape=(sizes[0], *shape_of(y)))
        results.append(np.moveaxis(y, 0, axis) if axis else y)
    results = export(results, start, given) if nested else to_plain(results, given)
    return unflatten(out_structure, results)


def any_example(flag: Array) -> bool:
    """Whether a boolean is true for any example, of any `vmap` that is running."""
    flag = as_it_is(flag)
    for index in reversed(current_mode().examples):
        batches, start, size = _running[index.node]
        if isinstance(flag, Value) and flag.node not in batches:
            with switch(recording=False):
                _replay(batches, [flag.node], start, size, nested=True, keep=True)
        flag = np.any(batches.get(flag.node, flag)) if isinstance(flag, Value) else flag
    return bool(flag)


def _axis_first(xs: Array, axis: int) -> Array:
    xs = array(xs)
    if not -xs.ndim <= axis < xs.ndim:
        raise ValueError(
            f"vmap cannot map over axis {axis} of an argument of shape {xs.shape}; pass a batch "
            "as one array, and give None in `in_axes` for an argument that is shared"
        )
    return np.moveaxis(xs, axis, 0) if axis else xs


def _first_example(xs: Array) -> Value:
    data = data_of(xs)
    first = data[0] if len(xs) else np.zeros(xs.shape[1:], xs.dtype)
    first = snapshot(first) if type(first) is np.ndarray else first.copy()
    return new_example(freeze(first), getattr(xs, "requires_grad", False))


def _replay(
    batches: dict[Node, Array],
    outputs: list[Node],
    start: int,
    size: int,
    nested: bool,
    keep: bool = False,
) -> None:
    """Add to `batches` the batched form of each output that depends on an example."""
    nodes = history(outputs, lambda x: is_example(x) and x.order > start and x not in batches)
    last_use: dict[Node | None, Node | None] = {x: node for node in nodes for x in node.inputs}
    last_use.update(dict.fromkeys(outputs))
    for node in nodes:
        batched = [x in batches for x in node.inputs]
        if node.op is None or not any(batched):
            continue
        args = [
            batches[x] if x in batches else value_of(x, data) if x and nested else data
            for x, data in zip(node.inputs, node.saved[1:], strict=True)
        ]
        y = batch(node.op, args, batched, node.params, size)
        batches[node] = y.detach() if isinstance(y, Value) and not node.requires_grad else y
        for x in node.inputs:
            if last_use[x] is node and not keep:
                batches.pop(x, None)  # type: ignore[arg-type]
