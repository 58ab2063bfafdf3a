"""Optimisers, with PyTorch's names, defaults and arithmetic.

Whatever changes from step to step lives in a Value, the learning rate included, so a compiled
step sees it change. The updates use in-place operators, but only on their own temporaries.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .core import hints
from .core.data import LARGE, freeze, lift, shape_of
from .core.modes import current_mode
from .core.node import holder_of
from .core.operand import Operand
from .core.value import Value, data_of, grad_of
from .ops.dispatch import array, call

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_grad_norm_"]


def _distinct(params: Iterable[Value]) -> list[Value]:
    """The parameters as a checked list, each of them once."""
    if callable(params):
        raise TypeError("got a module or a method; pass model.parameters(), with the brackets")
    found = [params] if isinstance(params, Value) else list(params)
    if not found:
        raise ValueError(
            "got no parameters: the list is empty, or it is a generator that was already used "
            "up; pass model.parameters() or a list of Values"
        )
    for p in found:
        if isinstance(p, dict):
            raise TypeError("parameter groups are not supported; make an optimiser for each group")
        if not isinstance(p, Value):
            raise TypeError(
                f"a parameter must be a Value, not a {type(p).__name__}; pass model.parameters() "
                "or a flat list of Values"
            )
        if p.op is not None:
            raise ValueError(
                f"a parameter must be a leaf, but this one was computed by {p.op.name}; do the "
                "arithmetic first and wrap the result: tl.Value(0.1 * x), not 0.1 * tl.Value(x)"
            )
    return list(dict.fromkeys(found))


def _checked(name: str, value: Any) -> Any:
    """A setting as plain Python, since a NumPy float64 would turn float32 weights into float64."""
    if name in ("nesterov", "amsgrad", "centered"):
        return bool(value)
    if name == "betas":
        first, second = value
        return _checked("beta", first), _checked("beta", second)
    limit = 1 if name in ("beta", "alpha") else math.inf
    if not 0 <= float(value) < limit:
        raise ValueError(f"{name} must be at least 0 and less than {limit}: got {value}")
    return float(value)


@hints.with_hints({"param_groups": "read or assign .lr; the parameters are in .params"})
class Optimizer:
    """What the optimisers share. A subclass lists its `settings` and `slots`, and has `update`."""

    settings: ClassVar[tuple[str, ...]] = ()
    # PyTorch's settings that we have no choice of. A state with other values is refused.
    fixed: ClassVar[dict[str, Any]] = {"maximize": False, "decoupled_weight_decay": False}

    def __init__(self, params: Iterable[Value], lr: float, **settings: Any) -> None:
        self.params = tuple(_distinct(params))
        self.state: dict[str, tuple[Value, ...]] = {}  # for each slot, one Value per parameter
        self._lr = Value(_checked("lr", lr), requires_grad=False)
        self._configure(settings)

    def slots(self) -> list[str]:
        """What to remember for each parameter. All start at zero, and "step" is a scalar."""
        return []

    def update(self, p: Any, g: Any, lr: Any, state: dict[str, Any]) -> Any:
        """The new numbers of `p`, entry by entry. Replaces the entries of `state` with new ones."""
        raise NotImplementedError

    def _configure(self, settings: Mapping[str, Any]) -> None:
        vars(self).update({name: _checked(name, value) for name, value in settings.items()})
        for slot in self.slots():
            if slot not in self.state:
                zeros = (0.0 if slot == "step" else np.zeros(p.shape, p.dtype) for p in self.params)
                self.state[slot] = tuple(Value(zero, requires_grad=False) for zero in zeros)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.settings:
            self._configure({name: value})
        else:
            super().__setattr__(name, value)

    @property
    def lr(self) -> Any:
        """The learning rate. Assign to it to follow a schedule."""
        return self._lr.data

    @lr.setter
    def lr(self, lr: Any) -> None:
        self._lr.data = lr if isinstance(lr, Operand) and not lr.shape else _checked("lr", lr)

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to None."""
        for holder in map(holder_of, self.params) if current_mode().trace else self.params:
            holder._grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        counts, tracing = self.state.get("step"), current_mode().trace
        grads = list(map(grad_of, self.params))
        groups: dict[Any, list[int]] = {}
        for k, g in enumerate(grads):
            if g is not None and self.params[k].requires_grad:
                # A NumPy call on a small array is all overhead, so those are updated together.
                small = type(g) is np.ndarray and g.size < LARGE and not tracing
                key = (g.dtype, counts and counts[k]._data) if small else k
                groups.setdefault(key, []).append(k)
        changes = [self._changes(group, [grads[k] for k in group]) for group in groups.values()]
        for value, data in itertools.chain(*changes):  # only now, so that an error changes nothing
            (tracing.holder(value) if tracing else value)._data = data

    def _changes(self, group: list[int], grads: list[Any]) -> list[tuple[Value, Any]]:
        """New data for some parameters that have taken as many steps, and for their slots."""
        params = [self.params[k] for k in group]
        slots = {name: [values[k] for k in group] for name, values in self.state.items()}
        state = {
            name: values[0].data if name == "step" else _joined(list(map(data_of, values)))
            for name, values in slots.items()
        }
        new = self.update(_joined(list(map(data_of, params))), _joined(grads), self.lr, state)
        changes = list(zip(params, _divided(new, grads), strict=True))
        for name, values in slots.items():
            parts = (
                [freeze(state[name])] * len(group)
                if name == "step"
                else _divided(state[name], grads)
            )
            changes += zip(values, parts, strict=True)
        return changes

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and of all that is remembered, in PyTorch's layout."""
        group = {name: getattr(self, name) for name in ("lr", *self.settings)}
        indices = list(range(len(self.params)))
        state = {
            k: {name: np.array(data_of(values[k])) for name, values in self.state.items()}
            for k in (indices if self.state else ())
        }
        return {"state": state, "param_groups": [{**group, **self.fixed, "params": indices}]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict()`. If it does not fit, raise and change nothing."""
        kind, groups = type(self).__name__, state_dict.get("param_groups", ())
        if len(groups) != 1 or not {"lr", "params", *self.settings} <= set(groups[0]):
            raise ValueError(f"this is not the state_dict() of one {kind} with one parameter group")
        (group,) = groups
        for name, value in self.fixed.items():
            if group.get(name, value) != value:
                raise ValueError(f"the state has {name}={group[name]}, which {kind} cannot honour")
        if len(group["params"]) != len(self.params):
            raise ValueError(
                f"the state is for {len(group['params'])} parameters; this {kind} has "
                f"{len(self.params)}"
            )
        fresh = object.__new__(type(self))
        settings = {name: group[name] for name in self.settings}
        Optimizer.__init__(fresh, self.params, group["lr"], **settings)
        for k, key in enumerate(group["params"]):
            saved = state_dict["state"].get(key)
            # PyTorch has no entry for a parameter that it never updated, and no count in SGD.
            for name, values in fresh.state.items() if saved else ():
                slot, data = values[k], saved.get(name, 1.0 if name == "step" else None)
                if data is None or shape_of(lift(data)) != slot.shape:
                    got = "is missing" if data is None else f"has shape {np.shape(data)}"
                    raise ValueError(f"{name} of parameter {key} {got}; expected {slot.shape}")
                slot.data = data
        self.lr = fresh.lr
        self._configure(settings)
        for name, values in self.state.items():
            for k, slot in enumerate(values):
                slot.data = fresh.state[name][k] if name in fresh.state else np.zeros(slot.shape)

    def __repr__(self) -> str:
        settings = (f"{name}={getattr(self, name)}" for name in ("lr", *self.settings))
        return f"{type(self).__name__}({', '.join(settings)})"


def _joined(arrays: Sequence[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, None)


def _divided(joined: Any, like: Sequence[Any]) -> list[Any]:
    joined, parts, start = freeze(joined), [], 0
    if len(like) == 1:
        return [joined]
    for x in like:
        parts.append(joined[start : (start := start + x.size)].reshape(x.shape))
    return parts


def _plus(x: Any, factor: Any, y: Any) -> Any:
    """x + factor * y, in one new array."""
    result = factor * y
    result += x
    return result


def _average(old: Any, keep: float, new: Any) -> Any:
    """A moving average: keep * old + (1 - keep) * new."""
    result = new - old
    result *= 1 - keep
    result += old
    return result


def _average_square(old: Any, keep: float, new: Any) -> Any:
    """A moving average of squares. Unlike `_average`, it makes no NaN after an overflow."""
    result = (1 - keep) * new
    result *= new
    result += keep * old
    return result


class SGD(Optimizer):
    """Gradient descent, `p -= lr * p.grad`, optionally with momentum and weight decay."""

    settings = ("momentum", "dampening", "weight_decay", "nesterov")
    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and (not momentum or dampening):
            raise ValueError("nesterov=True needs a momentum above 0 and no dampening")
        values = momentum, dampening, weight_decay, nesterov
        super().__init__(params, lr, **dict(zip(self.settings, values, strict=True)))

    def slots(self) -> list[str]:
        return ["momentum_buffer", *["step"] * bool(self.dampening)] if self.momentum else []

    def step(self) -> None:
        plain = not (self.momentum or self.weight_decay or current_mode().trace)
        if not (plain and type(self.params[0]._data) is float):
            return super().step()
        lr = self._lr._data
        for p in self.params:  # the same, less the bookkeeping that would dwarf a float's update
            g = p._grad
            if g is not None and p.requires_grad:
                p._data = p._data - lr * g

    def update(self, p: Any, g: Any, lr: Any, state: dict[str, Any]) -> Any:
        if self.weight_decay:
            g = _plus(g, self.weight_decay, p)
        if self.momentum:
            if self.dampening:  # from the second step on
                g = g * (1 - self.dampening * (1 - 0.0 ** state["step"]))
                state["step"] = state["step"] + 1
            velocity = state["momentum_buffer"] = _plus(g, self.momentum, state["momentum_buffer"])
            g = _plus(g, self.momentum, velocity) if self.nesterov else velocity
        return _plus(p, -lr, g)


class Adam(Optimizer):
    """Steps along the mean gradient over its root mean square (Kingma and Ba, 2015)."""

    settings = ("betas", "eps", "weight_decay", "amsgrad")
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    amsgrad: bool

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(
            params, lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad
        )

    def slots(self) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * self.amsgrad]

    def _decay(self, p: Any, g: Any, lr: Any) -> tuple[Any, Any]:
        return p, _plus(g, self.weight_decay, p)

    def update(self, p: Any, g: Any, lr: Any, state: dict[str, Any]) -> Any:
        if self.weight_decay:
            p, g = self._decay(p, g, lr)
        beta1, beta2 = self.betas
        t = state["step"] = state["step"] + 1
        mean = state["exp_avg"] = _average(state["exp_avg"], beta1, g)
        square = state["exp_avg_sq"] = _average_square(state["exp_avg_sq"], beta2, g)
        if self.amsgrad:
            square = state["max_exp_avg_sq"] = np.maximum(state["max_exp_avg_sq"], square)
        # Both averages start at zero. The corrections for that go into the scalars.
        correction = (1 - beta2**t) ** 0.5
        root = np.sqrt(square)
        root += self.eps * correction
        change = mean / root
        change *= -lr * correction / (1 - beta1**t)
        change += p
        return change


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter, 2019)."""

    fixed = {**Adam.fixed, "decoupled_weight_decay": True}

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)

    def _decay(self, p: Any, g: Any, lr: Any) -> tuple[Any, Any]:
        return p * (1 - lr * self.weight_decay), g


class RMSprop(Optimizer):
    """Steps along the gradient over its recent root mean square."""

    settings = ("alpha", "eps", "weight_decay", "momentum", "centered")
    alpha: float
    eps: float
    weight_decay: float
    momentum: float
    centered: bool

    def __init__(
        self,
        params: Iterable[Value],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        values = alpha, eps, weight_decay, momentum, centered
        super().__init__(params, lr, **dict(zip(self.settings, values, strict=True)))

    def slots(self) -> list[str]:
        optional = {"momentum_buffer": self.momentum, "grad_avg": self.centered}
        return ["square_avg", *(name for name, wanted in optional.items() if wanted)]

    def update(self, p: Any, g: Any, lr: Any, state: dict[str, Any]) -> Any:
        if self.weight_decay:
            g = _plus(g, self.weight_decay, p)
        square = state["square_avg"] = _average_square(state["square_avg"], self.alpha, g)
        if self.centered:
            mean = state["grad_avg"] = _average(state["grad_avg"], self.alpha, g)
            square = np.maximum(square - mean * mean, 0)  # rounding can take it below 0
        root = np.sqrt(square)
        root += self.eps
        g = g / root
        if self.momentum:
            g = state["momentum_buffer"] = _plus(g, self.momentum, state["momentum_buffer"])
        return _plus(p, -lr, g)


def clip_grad_norm_(parameters: Iterable[Value], max_norm: float, norm_type: float = 2.0) -> Any:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns the old norm."""
    if not isinstance(max_norm, Operand) and not (max_norm >= 0 and norm_type > 0):
        raise ValueError(f"max_norm and norm_type must be positive: got {max_norm}, {norm_type}")
    grads = {p: array(grad_of(p)) for p in _distinct(parameters) if grad_of(p) is not None}
    if not grads:
        return 0.0
    norms = [call(np.linalg.norm, g.ravel(), norm_type) for g in grads.values()]
    norm = call(np.linalg.norm, np.stack(norms), norm_type)
    scale = np.minimum(max_norm / (norm + 1e-6), 1)
    for p, g in grads.items():
        holder_of(p)._grad = freeze(g * scale.astype(g.dtype))
    return freeze(norm)


if not TYPE_CHECKING:  # a type checker should still flag a name that is not here

    def __getattr__(name: str) -> Any:
        raise hints.missing(__name__, name, hints.OPTIM)
