"""`record` and `sweep` again, for plain eager code on small operands, in half the time.

Each function here gives what the general one would, or else leaves the work to it. They are
written for the interpreter, not for the reader, and hold nothing to learn about derivatives.
"""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

from numpy import add, errstate, float32, float64, ndarray, ufunc

from .blocks import HUGE, spread
from .chain import Pieces, conform, dense, passes, pull, unbroadcast
from .data import LARGE, READY, freeze, snapshot
from .modes import EAGER, IN_TRANSFORM, current_mode
from .node import Node, check_not_overwritten, clock, new, record
from .op import Op
from .operand import TABLE, binary
from .unused import has_nan

NO_PARAMS: dict[str, Any] = {}


def arithmetic(key: ufunc, compute: Any, reflected: bool = False) -> Callable[[Any, Any], Any]:
    """An operator. Two Python floats never reach NumPy, unless only it knows the IEEE answer."""
    general = binary(key, reflected)

    def call(self: Any, other: Any) -> Any:
        kind, a = type(other), self._data
        if kind is Node._kind:
            b, x = other._data, other
        elif kind is float or kind is float64:
            b, x = float(other), None
        elif kind is int and not self._traced:
            b, x = (other := float(other)), None  # NumPy too is quicker with a float
        elif kind is ndarray:
            b = x = None
        else:
            return general(self, other)
        if type(a) is float is type(b) and (self.requires_grad or x is other and x.requires_grad):
            mode = current_mode()
            if mode is EAGER or mode is IN_TRANSFORM:
                node = new(self._kind)
                try:
                    if reflected:
                        node._data = y = compute(b, a)
                        node.inputs = x, self
                        node.saved = y, b, a
                    else:
                        node._data = y = compute(a, b)
                        node.inputs = self, x
                        node.saved = y, a, b
                except (ArithmeticError, ValueError):
                    return general(self, other)
                node._grad = node.name = node.params = None
                node.requires_grad = True
                node.op = TABLE[key]
                node.order = next(clock)
                node.uses = 0
                self.uses += 1
                if x is not None:
                    x.uses += 1
                return node
        if reflected:
            return of_two(TABLE[key], other, self, NO_PARAMS)
        return of_two(TABLE[key], self, other, NO_PARAMS)

    return call


def apply(op: Op, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
    """Apply an op to its arguments, of which some are nodes."""
    if len(args) == 1:
        return of_one(op, args[0], params)
    return of_two(op, args[0], args[1], params) if len(args) == 2 else record(op, args, params)


def of_one(op: Op, x: Any, params: Any) -> Any:
    mode, a = current_mode(), x._data
    if not ((mode is EAGER or mode is IN_TRANSFORM) and x.requires_grad and type(x) is Node._kind):
        return record(op, (x,), params)
    node = new(Node._kind)
    if type(a) is float and op.scalar:
        try:
            node._data = y = op.scalar(a)
        except (ArithmeticError, ValueError):  # NumPy knows the IEEE answer
            return record(op, (x,), params)
        params = None
    else:
        if (a := _data(x)) is None:
            return record(op, (x,), params)
        y = op.compute(a, **params) if params else op.compute(a)
        if y.dtype.kind != "f":
            return y
        if y.ndim:
            y.setflags(False)
            node._data = y
        else:
            node._data, y = freeze(y), y[()]
    node._grad = node.name = None
    node.requires_grad = True
    node.op = op
    node.inputs = (x,)
    node.saved = y, a
    node.params = params
    node.order = next(clock)
    node.uses = 0
    x.uses += 1
    return node


def of_two(op: Op, left: Any, right: Any, params: dict[str, Any]) -> Any:
    a: Any
    b: Any
    mode, value = current_mode(), Node._kind
    if mode is not EAGER and mode is not IN_TRANSFORM:
        return record(op, (left, right), params)
    if type(left) is value:
        x, a, wanted = left, _data(left), left.requires_grad
    else:
        x, a, wanted = None, left if type(left) is float else _constant(left), False
    if type(right) is value:
        z, b, wanted = right, _data(right), wanted or right.requires_grad
    else:
        z, b = None, right if type(right) is float else _constant(right)
    if not wanted or a is None or b is None:
        return record(op, (left, right), params)
    if type(a) is type(b) and op.elementwise and a.shape != b.shape and spread(a.shape, b.shape):
        return record(op, (left, right), params)
    y = op.compute(a, b, **params) if params else op.compute(a, b)
    if y.dtype.kind != "f":
        return y
    node = new(value)
    if y.ndim:
        y.setflags(False)
        node._data = y
    else:
        node._data, y = freeze(y), y[()]
    node._grad = node.name = None
    node.requires_grad = True
    node.op = op
    node.inputs = x, z
    node.saved = y, a, b
    node.params = params
    node.order = next(clock)
    node.uses = 0
    if x is not None:
        x.uses += 1
    if z is not None:
        z.uses += 1
    return node


def _data(x: Any) -> Any:
    """A node's numbers, if they are few, in a form that nobody can change. Otherwise None."""
    data = x._data
    if type(data) is not ndarray:
        return float64(data) if type(data) is float else data if type(data) is float32 else None
    if data.size >= LARGE:
        return None
    if data.base is not None and x.inputs:
        check_not_overwritten(x)
    return snapshot(data) if data.flags.writeable else data


def _constant(x: Any) -> Any:
    """The same, for an operand that is no node."""
    if type(x) is ndarray:
        return snapshot(x) if x.size < LARGE and x.dtype.kind in "fiub" else None
    return x if type(x) in READY else None


def _plain(g: ndarray) -> bool:
    """Whether `pull` would find no repeats to skip and no blocks to cut."""
    return g.ndim > 0 and g.nbytes < HUGE and 0 not in g.strides


def _sum_of(g: ndarray) -> Any:
    total = add.reduce(g, None)
    return float(total) if type(total) is float64 else total


@errstate(all="ignore")
def quick_sweep(node: Any, g: Any, keep: bool, since: int = -1) -> dict[Any, Any] | None:
    """The leaves' gradients. With `keep`, each node on the way shows its own in `.grad`.

    None if the general sweep is needed: after a NaN, an error, or a node made before `since`.
    Most nodes have a single use, so their gradient is complete at once and need not wait its turn.
    """
    grads: dict[Any, Any] = {}
    ready: list[Any] = []
    waiting: list[Any] = []
    only_floats = True

    def deliver(x: Any, share: Any) -> None:
        if x in grads:
            grads[x] = grads[x] + share
        else:
            grads[x] = share
            if x.inputs:
                heappush(waiting, (-x.order, x))

    try:
        while node.order > since:
            saved = node.saved
            if node.params is None and type(g) is float:
                if keep:
                    node._grad = g
                if len(saved) == 3:
                    y, a, b = saved
                    x, z = node.inputs
                    first, second = node.op.rules
                    if z is not None and z.requires_grad:
                        share = g if second is passes else second(g, y, a, b)
                        ready.append((z, share)) if z.uses == 1 and z.inputs else deliver(z, share)
                    if first is not passes and x is not None:
                        g = first(g, y, a, b)
                else:
                    y, a = saved
                    (x,) = node.inputs
                    g = float(node.op.rules[0](g, y, a))
                if x is not None and x.requires_grad:
                    if not x.inputs:
                        grads[x] = grads[x] + g if x in grads else g
                    elif x.uses == 1:
                        node = x
                        continue
                    else:
                        deliver(x, g)
            else:
                if type(g) is Pieces:
                    g = dense(g)
                if keep:
                    node._grad = freeze(g)
                op, params, i, only_floats = node.op, node.params, 0, False
                direct = type(g) is ndarray and op.direct and (1 < g.size < 512 or _plain(g))
                for x in node.inputs:
                    i += 1  # noqa: SIM113
                    if x is None or not x.requires_grad:
                        continue
                    if not direct:
                        share = pull(node, i - 1, g, saved)
                    else:
                        rule, a = op.rules[i - 1], saved[i]
                        if rule is passes:
                            share = g
                        else:
                            share = rule(g, *saved, **params) if params else rule(g, *saved)
                        if type(share) is not ndarray or share.dtype is not a.dtype:
                            share = conform(share, op, saved[0], a)
                        elif share.shape != a.shape:
                            share = unbroadcast(share, a.shape) if a.ndim else _sum_of(share)
                    ready.append((x, share)) if x.uses == 1 and x.inputs else deliver(x, share)
            if ready:
                node, g = ready.pop()
            elif waiting:
                node = heappop(waiting)[1]
                g = grads.pop(node)
            elif only_floats:
                total = sum(grads.values())
                return grads if total == total else None
            else:
                for x, g in grads.items():
                    if type(g) is not float or g != g:
                        grads[x] = g = dense(g)
                        if has_nan(g):
                            return None
                return grads
    except (ArithmeticError, TypeError):  # Python's 1/0, where NumPy gives inf; or a missing rule
        pass
    return None
