"""`x[key] = values`, `x += y` and NumPy's other ways to write, for Values and jit's stand-ins.

A write follows the links from a view to its base, and is there recorded as one of the ops in
`writes`. The base then points at the new Node, and what was computed earlier keeps the old one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from ..arrays.data import Array, differentiable, is_array, lift, shape_of
from ..arrays.operand import TABLE, Operand, StandIn
from ..core.value import Value, current, data_of, grad_of
from ..graph.modes import switch
from ..graph.whole import Argument, is_example
from .complex_parts import imag, join, real
from .dispatch import PlainArrayError, array, call, cast, implements
from .indexing import getitem, in_range, locate, picked
from .pieces import Place, broadcast
from .plain_views import check_plain_views
from .views import ViewOp, are_few, in_base, root_of, select
from .writes import add_at, become, overwrite, put, put_at


def _resolved(x: Array) -> Array:
    return current().resolve(x) if isinstance(x, Value) else x


def _is_parameter(x: Array) -> bool:
    node = x.node
    is_of_a_transform = type(node) is Argument or is_example(node)
    return node.op is None and node.requires_grad and not is_of_a_transform


def _check_writable(x: Array, values: Array = None) -> None:
    root = root_of(x)
    check_plain_views(root, values)
    if isinstance(root, Value) and _is_parameter(root) and current().recording:
        raise RuntimeError(
            "a leaf that requires a gradient cannot change while it is recorded. Update it under "
            "`with tl.no_grad():` or through `.data`; to compute with it, take a `.copy()` first; "
            "for a buffer, use np.zeros_like(v) or requires_grad=False"
        )


def _storable(x: Array, values: Array) -> Array:
    """`values` in the dtype of `x`, provided that `x` can hold them."""
    values = values if type(values) is int else array(values)  # `cast` checks that an int fits
    if isinstance(values, Value) and not isinstance(x, Value):
        if values._batched or values._carries_gradient():
            raise PlainArrayError
        values = array(data_of(values))
    return cast(values, x.dtype)


def _spread(values: Array, shape: tuple[int, ...]) -> Array:
    while values.ndim > len(shape) and len(values) == 1:
        values = values[0]
    return values if values.shape == shape else broadcast(values, shape=shape)


def _changed(
    x: Array, place: Place, values: Array, add: bool, how: Callable[..., Array] = operator.call
) -> Array:
    """`x` with `values` written or added at `place`: a copy, unless `how` is `overwrite`."""
    if place.indices:
        return how(add_at if add else put_at, x, values, *place.indices)
    return how(put, x, place.read(x) + values if add else values, key=place.key)


def write(x: Array, place: Place, values: Array, add: bool = False) -> None:
    """Write `values`, which have the place's shape and the array's dtype, into `x`."""
    link, root = x._link, root_of(x)
    # Under `no_grad`, what is written is a constant, but the other entries keep their graph.
    unseen = isinstance(x, Value) and root.requires_grad and not x._carries_gradient()
    unseen = unseen and not _is_parameter(root)
    if unseen and (x is root or link.op in (real, imag)):
        values = values.detach() if isinstance(values, Value) else values
        with switch(recording=True):
            return write(x, place, values, add)
    if x is root:
        return become(x, _changed(x, place, values, add, overwrite))
    if link.op in (real, imag):
        z, part = link.base, _changed(x, place, values, add)
        return write(z, Place(), join(part, imag(z)) if link.op is real else join(real(z), part))
    if link.op is picked:
        return setitem(link.base, link.params["key"], _changed(x, place, values, add))
    if type(link.op) is not ViewOp and not link.params.get("writeable"):
        raise ValueError(f"as in NumPy, this view ({link.op.name}) is read-only; take a .copy()")
    if not values.size:
        return None
    if type(link.op) is not ViewOp:  # the same view of the base's positions says where to write
        positions = link.op(np.arange(link.base.size).reshape(link.base.shape), **link.params)
        indices = np.unravel_index(place.read(positions), link.base.shape)
        return write(link.base, Place((), indices), values, add)
    if unseen or are_few(values.size, x.size):
        place = Place(place.key, tuple(map(_checked, place.indices, x.shape)))
        place = in_base(place, x.shape, link.op, link.params, link.base.shape)
        return write(link.base, place, values, add)
    if place.key or place.indices or add:  # change a copy of the view, and write all that back
        values = _changed(x, place, values, add)
    if link.op is select:
        return write(link.base, Place(link.params["key"]), values)
    # The rule of a reshape or a transpose is its inverse.
    return write(link.base, Place(), link.op.backward(values, (x, link.base), link.params, [0])[0])


def _checked(index: Array, size: int) -> Array:
    complaint = f"an index is out of bounds for an axis of size {size}"
    return in_range(array(index).astype(np.intp) + size, size=2 * size, complaint=complaint)


def _whole_mask(x: Array, key: object, values: Array) -> Array | None:
    """A mask that is given one number needs no shape that depends on the data."""
    if not (getattr(key, "dtype", None) == np.bool_ and not shape_of(values)):
        return None
    mask = array(key)
    if mask.shape != x.shape[: mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit shape {x.shape}")
    return mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))


@implements(operator.setitem)
def setitem(x: Array, key: Array, values: Array, add: bool = False) -> None:
    x = _resolved(x)
    whole = key._selected_from(values) if isinstance(key, StandIn) and not add else None
    if whole is not None and whole.shape == x.shape:
        _check_writable(x, whole)
        return write(x, Place(), np.where(key, _storable(x, whole), x))
    values = _storable(x, values)
    _check_writable(x, values)
    if isinstance(key, Operand) and (mask := _whole_mask(x, key, values)) is not None:
        return write(x, Place(), np.where(mask, x + values if add else values, x))
    view, place, position = locate(x, key)
    link = getattr(values, "_link", None)
    if link and not add:  # at the end of `x[key] += y`, the view has already written through
        is_sliced = link.op is select and link.base is view and not place.indices
        if is_sliced and link.params["key"] == place.key:
            return None
        if link.op is picked and link.base is x and link.params["key"] is key:
            return None
    shape = place.shape_in(view.shape)
    if position:  # the picked axes, which come first in the place, stand here in `x[key]`
        count = len(shape) - view.ndim + len(place.indices)
        shape = (*shape[count : count + position], *shape[:count], *shape[count + position :])
        axes = range(position, position + count)
        return write(view, place, np.moveaxis(_spread(values, shape), axes, range(count)), add)
    return write(view, place, _spread(values, shape), add)


@implements(Value.shape.fset)  # type: ignore[attr-defined]
def _set_shape(x: Value, shape: tuple[int, ...]) -> None:
    if x._link or _resolved(x) is not x:
        raise AttributeError("this Value's shape cannot be set; write `v = v.reshape(...)`")
    _check_writable(x)
    new = x.copy().reshape(shape).copy()
    x._data = new._data
    become(x, new)


def update(compute: Callable[[Array, Array], Array], x: Array, other: Array) -> Array:
    """`x += other` and its kin."""
    result = compute(x, other)
    if not is_array(x):  # like a Python float, a scalar is replaced and not changed
        if isinstance(x, Value) and _is_parameter(x) and not result.shape:
            return _update_scalar_parameter(x, result, other)
        return result
    if result.shape != x.shape:
        raise ValueError(
            f"a result of shape {result.shape} does not fit in place of shape {x.shape}; "
            "write `v = v + ...`"
        )
    if result.dtype != x.dtype and not np.can_cast(result.dtype, x.dtype, "same_kind"):
        raise TypeError(
            f"cannot store {result.dtype} in an array of {x.dtype}; write `v = v + ...`"
        )
    target = _resolved(x)
    _check_writable(target, result)
    if root_of(target) is target:
        become(target, _storable(target, result))
    else:
        write(target, Place(), _storable(target, result))
    return x


for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
]:
    TABLE[getattr(operator, f"i{_name}")] = partial(update, getattr(operator, f"__{_name}__"))


def _update_scalar_parameter(x: Value, result: Value, other: Array) -> Value:
    if not result.requires_grad:
        x.data = result
        return x
    if grad_of(x) is not None and not getattr(lift(other), "requires_grad", False):
        raise RuntimeError(
            "this would make a new Value and leave the parameter as it was; update it "
            "under `with tl.no_grad():`, or write `p.data -= lr * p.grad`"
        )
    return result


@implements(Operand._like)
def _constant(x: Value, numbers: np.ndarray) -> Array:
    if differentiable(numbers.dtype):
        return Value(numbers, requires_grad=False)
    return np.array(numbers)


class at:
    """Item assignment that returns a changed copy, for Values and plain arrays alike.

    y = tl.at(x)[1:3].set(v)  # like y = x.copy(); y[1:3] = v
    y = tl.at(x)[[0, 0]].add(v)  # like np.add.at: repeated indices add up
    """

    def __init__(self, x: Array, key: object = ...) -> None:
        self.x, self.key = array(x), key

    def __getitem__(self, key: object) -> at:
        return at(self.x, key)

    def set(self, values: Array) -> Array:
        """A copy with these entries replaced. Of repeated indices, the last one wins."""
        return self._changed(values, add=False)

    def add(self, values: Array) -> Array:
        """A copy with `values` added to these entries."""
        return self._changed(values, add=True)

    def _changed(self, values: Array, add: bool) -> Array:
        values, dtype = array(values), self.x.dtype
        if differentiable(values.dtype) and not differentiable(dtype):
            dtype = np.result_type(dtype, values.dtype)  # as integers, they would lose the gradient
        x, values = cast(self.x, dtype), cast(values, dtype)
        if (mask := _whole_mask(x, self.key, values)) is not None:
            return call(np.where, mask, x + values if add else values, x)
        view, place, position = locate(x, self.key)
        if view is x and not position:
            return _changed(x, place, _spread(values, place.shape_in(x.shape)), add)
        flat = getitem(np.arange(x.size).reshape(x.shape), self.key)
        place, values = Place((), (flat,)), _spread(values, flat.shape)
        return _changed(x.ravel(), place, values, add).reshape(x.shape)
