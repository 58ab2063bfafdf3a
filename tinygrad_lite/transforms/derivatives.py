"""`grad` and its kin. Each is a few lines on top of `Recording`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..arrays.data import Array, conjugate, freeze, one, shape_of
from ..graph.careful import any_nan
from ..ops.dispatch import array
from ..ops.pieces import broadcast
from ..ops.shape import concatenate, stack
from .base import Args, Function, Kwargs, Transformed, export
from .batching import Batch
from .forward import NotLinear
from .recording import Recording
from .tree import LEAF, Tree, unflatten
from .vmap import vmap

Argnums = int | Sequence[int]

FEW = 2  # this many sweeps cost less one by one than as a batch
BATCH_ENTRIES = 2**21  # a Jacobian is built in batches whose arrays stay about this small


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the gradient of `f`, which returns a scalar, with respect to argument `argnums`.

    That argument may be a number, an array, or lists, tuples and dicts of them; the gradient is
    shaped alike. With `has_aux`, `f` returns `(scalar, aux)` and the gradient `(grad, aux)`.
    """
    return Transformed(_grad, f, _checked(argnums), has_aux)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the function returns `(value, grad)`, or `((value, aux), grad)`."""
    return Transformed(_value_and_grad, f, _checked(argnums), has_aux)


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the Jacobian of `f`, of shape `result.shape + argument.shape`.

    It takes forward mode if there are fewer inputs than outputs, and reverse mode otherwise.
    """
    return Transformed(_jacobian, f, _checked(argnums), has_aux)


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return the second derivatives of `f`, of shape `result.shape + 2 * argument.shape`."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def hvp(f: Function) -> Function:
    """Return `(x, v, *args) -> hessian(f)(x, *args) @ v`, which never forms the Hessian."""
    return Transformed(_hvp, f)


def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Tree, ...]:
    """Return `f(*primals)` and a pullback, and with `has_aux` the aux as well.

    The pullback turns a gradient of the result into a tuple of gradients of the primals.
    """
    recording = Recording(lambda args: f(*args), primals, has_aux)

    def pullback(cotangent: Tree) -> Tree:
        return _pulled(recording, recording.seeds(cotangent, forward=False))

    return (recording.result(), pullback, *([recording.auxiliary()] if has_aux else []))


def jvp(f: Function, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Tree, Tree]:
    """Return `f(*primals)` and its derivative along `tangents`, by forward mode."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("give one primal and one tangent per argument: tl.jvp(f, (x,), (v,))")
    recording = Recording(lambda args: f(*args), primals)
    pushed = recording.push(recording.seeds(tangents, forward=True))
    recording.show_observer(pushed)
    return recording.result(), unflatten(recording.out_structure, export(pushed, recording.start))


def _checked(argnums: Argnums) -> Argnums:
    if isinstance(argnums, int | np.integer):
        return int(argnums)
    several = isinstance(argnums, tuple | list | range)
    if several and all(isinstance(k, int | np.integer) for k in argnums):
        return tuple(map(int, argnums))
    raise TypeError(
        f"argnums must be one or more positions, not {argnums!r:.40}; a transform returns a "
        "function, so write tl.grad(f)(x), not tl.grad(f, x)"
    )


def _record(f: Function, argnums: Argnums, has_aux: bool, args: Args, kwargs: Kwargs) -> Recording:
    if argnums == 0 and args:
        rest = args[1:]
        return Recording(lambda x: f(x, *rest, **kwargs), args[0], has_aux)
    chosen = [argnums] if isinstance(argnums, int) else argnums
    if not all(-len(args) <= k < len(args) for k in chosen):
        raise TypeError(
            f"argnums={argnums} needs more than the {len(args)} positional argument(s) given"
        )
    if len({k % len(args) for k in chosen}) < len(chosen):
        raise ValueError(f"argnums={argnums} names an argument twice")

    def of_chosen(values: Tree) -> Tree:
        full = list(args)
        for k, x in zip(chosen, values if chosen is argnums else [values], strict=True):
            full[k] = x
        return f(*full, **kwargs)

    primals = tuple(args[k] for k in chosen)
    return Recording(of_chosen, primals if chosen is argnums else primals[0], has_aux)


def _pulled(recording: Recording, seeds: list[Array]) -> Tree:
    grads = map(conjugate, recording.pull(list(map(conjugate, seeds))))
    return unflatten(recording.in_structure, export(list(grads), recording.start))


def _gradient(recording: Recording) -> Tree:
    if recording.out_structure is not LEAF or math.prod(shape_of(recording.outputs[0])) != 1:
        found = unflatten(recording.out_structure, [array(y).shape for y in recording.outputs])
        raise TypeError(
            f"grad needs a function that returns one scalar, but this one returned "
            f"{'None' if found is None else f'shape {found}'}; reduce it with np.sum, use "
            "tl.jacobian, or pass has_aux=True for extra results"
        )
    y = array(recording.outputs[0])
    if y.dtype.kind == "c":
        raise TypeError("grad needs a real result; take its abs() or .real, or use tl.jacobian")
    return _pulled(recording, [one(y.shape, y.dtype)])


def _grad(f: Function, argnums: Argnums, has_aux: bool, args: Args, kwargs: Kwargs) -> Tree:
    recording = _record(f, argnums, has_aux, args, kwargs)
    gradient = _gradient(recording)
    return (gradient, recording.auxiliary()) if has_aux else gradient


def _value_and_grad(
    f: Function, argnums: Argnums, has_aux: bool, args: Args, kwargs: Kwargs
) -> Tree:
    recording = _record(f, argnums, has_aux, args, kwargs)
    gradient, value = _gradient(recording), recording.result()
    return (value, recording.auxiliary()) if has_aux else value, gradient


def _hvp(f: Function, args: Args, kwargs: Kwargs) -> Tree:
    if len(args) < 2:
        raise TypeError("give the point and then the vector: tl.hvp(f)(x, v)")
    x, v, *rest = args
    # The Hessian is symmetric, so a second reverse sweep serves.
    recording = _record(grad(f), 0, False, (x, *rest), kwargs)
    return _pulled(recording, recording.seeds(v, forward=False))


def _jacobian(f: Function, argnums: Argnums, has_aux: bool, args: Args, kwargs: Kwargs) -> Tree:
    recording = _record(f, argnums, has_aux, args, kwargs)
    recording.show_observer()
    inputs, outputs = recording.inputs, [array(y) for y in recording.outputs]
    # One real direction reaches both parts of a complex number, but cannot start from both.
    is_complex = [any(x.dtype.kind == "c" for x in side) for side in (inputs, outputs)]
    blocks = None
    if is_complex[1] or (not is_complex[0] and _size(inputs) < _size(outputs)):
        try:
            blocks = _by_columns(recording, inputs, outputs)
        except NotLinear:
            if is_complex[1]:
                raise
    if blocks is None:
        blocks = list(map(conjugate, _by_rows(recording, inputs, outputs)))
    supply = iter(export(blocks, recording.start))
    result = unflatten(
        recording.out_structure, [unflatten(recording.in_structure, supply) for _ in outputs]
    )
    return (result, recording.auxiliary()) if has_aux else result


def _size(leaves: Sequence[Array]) -> int:
    return sum(x.size for x in leaves)


def _by_columns(
    recording: Recording, inputs: Sequence[Array], outputs: Sequence[Array]
) -> list[Array]:
    """A block of the Jacobian for each output and input, by forward mode."""
    columns = _each_direction(recording, recording.push, inputs, outputs)
    return [
        np.moveaxis(part, 0, -1).reshape(y.shape + x.shape)
        for y, column in zip(outputs, columns, strict=True)
        for x, part in zip(inputs, _divide(column, inputs), strict=True)
    ]


def _by_rows(
    recording: Recording, inputs: Sequence[Array], outputs: Sequence[Array]
) -> list[Array]:
    """The same by reverse mode."""
    if len(outputs) == 1 and not outputs[0].shape:
        return recording.pull([outputs[0].dtype.type(1)])
    rows = [
        _divide(r, outputs) for r in _each_direction(recording, recording.pull, outputs, inputs)
    ]
    return [
        parts[k].reshape(y.shape + x.shape)
        for k, y in enumerate(outputs)
        for x, parts in zip(inputs, rows, strict=True)
    ]


def _divide(x: Array, leaves: Sequence[Array]) -> list[Array]:
    """Cut the first axis of `x` into a part for each leaf."""
    if len(leaves) == 1:
        return [x]
    edges = itertools.accumulate((leaf.size for leaf in leaves), initial=0)
    return [x[start:stop] for start, stop in itertools.pairwise(edges)]


def _each_direction(
    recording: Recording, carry: Function, sources: Sequence[Array], targets: Sequence[Array]
) -> list[Array]:
    """Carry a unit vector for each entry of the sources, and stack what reaches each target."""
    n = _size(sources)
    if not n:
        return [np.zeros((0, *y.shape), y.dtype) for y in targets]
    largest = max([n] + [node.saved[0].size for node in recording.steps])
    step = max(BATCH_ENTRIES // largest, 1)

    def batch(first: int, quick: bool) -> list[Array]:
        count = min(step, n - first)
        units = []  # rows of the identity matrix, whose columns are shared out among the sources
        for x in sources:
            rows = np.eye(count, x.size, first, np.result_type(x.dtype, 1.0))
            units.append(rows.reshape(count, *x.shape))
            first -= x.size
        if count > FEW and quick:
            results = carry(list(map(Batch, units)), quick)
            return [
                y.data if type(y) is Batch else broadcast(y, shape=(count, *shape_of(y)))
                for y in results
            ]
        if count > FEW:
            return vmap(lambda *seeds: carry(seeds, quick))(*units)
        singly = [carry(list(map(freeze, seeds)), quick) for seeds in zip(*units, strict=True)]
        return [stack(results) for results in zip(*singly, strict=True)]

    def every(quick: bool) -> list[Array]:
        batches = zip(*[batch(first, quick) for first in range(0, n, step)], strict=True)
        return [concatenate(parts) if len(parts) > 1 else parts[0] for parts in batches]

    with np.errstate(all="ignore"):
        if not recording.nested and not any_nan(results := every(quick=True)):
            return results
        return every(quick=False)
