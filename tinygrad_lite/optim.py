"""Optimisers, with PyTorch's names, defaults and arithmetic.

Whatever changes from step to step lives in a Value, the learning rate included, so a compiled
step sees it change. The updates use in-place operators, but only on their own temporaries.
"""

from __future__ import annotations

import itertools
import math
from collections import UserDict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .arrays import hints
from .arrays.data import LARGE, Array, dtype_of, freeze
from .arrays.operand import Operand
from .checkpoint import stored_numbers
from .core.value import Value, assign, current, data_of, grad_of
from .graph.modes import current_mode
from .ops.dispatch import array, call

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_grad_norm_"]

BLOCK = 2**16  # entries, whose temporaries stay in the cache
Parameters = Iterable[Value] | Iterable[Mapping[str, Any]]  # or groups of them


def _distinct(params: Iterable[Value], may_be_empty: bool = False) -> list[Value]:
    """The parameters as a checked list, each of them once."""
    if callable(params):
        raise TypeError("got a module or a method; pass model.parameters(), with the brackets")
    found = [params] if isinstance(params, Value) else list(params)
    if not found and not may_be_empty:
        raise ValueError(
            "got no parameters: the list is empty, or it is a generator that was already used "
            "up; pass model.parameters() or a list of Values"
        )
    for p in found:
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


class Group(UserDict[str, Any]):
    """Some parameters and their settings: a dict that checks what is assigned to it."""

    def __init__(self, optimizer: Optimizer, params: Iterable[Value]) -> None:
        self.optimizer, self.lr = optimizer, Value(0.0, requires_grad=False)
        self.params = tuple(params)
        self.data = {"params": self.params, "lr": self.lr}
        self.slots: dict[str, tuple[Value, ...]] = {}  # for each slot, one Value per parameter

    def make_slots(self) -> None:
        for name in self.optimizer.slots(self):
            if name not in self.slots:
                zeros = (0.0 if name == "step" else np.zeros(p.shape, p.dtype) for p in self.params)
                self.slots[name] = tuple(Value(zero, requires_grad=False) for zero in zeros)

    def __getitem__(self, name: str) -> Any:
        return self.lr.data if name == "lr" else self.data[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "lr":
            traced = isinstance(value, Operand) and not value.shape
            self.lr.data = value if traced else _checked(name, value)
        elif name == "params":
            raise TypeError("a group's parameters are fixed; call optimizer.add_param_group")
        elif name in self.optimizer.settings:
            self.data[name] = _checked(name, value)
            if self in self.optimizer.param_groups:
                self.make_slots()
        elif name in self.optimizer.fixed and value != self.optimizer.fixed[name]:
            raise ValueError(f"{type(self.optimizer).__name__} cannot honour {name}={value}")
        else:
            self.data[name] = value  # the user's own, such as a name

    __eq__, __hash__ = object.__eq__, object.__hash__


def _setting(name: str) -> Any:
    """An attribute of an optimiser that stands for a setting of all its groups."""

    def read(optimizer: Optimizer) -> Any:
        first, *others = (group[name] for group in optimizer.param_groups)
        if any(other != first for other in others):
            raise ValueError(
                f"the groups differ in {name}; use group[{name!r}] for each group in .param_groups"
            )
        return first

    def write(optimizer: Optimizer, value: Any) -> None:
        for group in optimizer.param_groups:
            group[name] = value

    return property(read, write)


class Optimizer:
    """What the optimisers share. A subclass lists its `settings` and `slots`, and has `update`."""

    settings: ClassVar[tuple[str, ...]] = ()
    # PyTorch's settings that we have no choice of. Other values are refused.
    fixed: ClassVar[dict[str, bool]] = {"maximize": False, "decoupled_weight_decay": False}
    lr = _setting("lr")

    def __init__(self, params: Parameters, lr: float, **settings: Any) -> None:
        self.defaults = {"lr": lr, **settings}
        self.param_groups: list[Group] = []
        given: Any = params if callable(params) or isinstance(params, Value) else list(params)
        grouped = isinstance(given, list) and given and isinstance(given[0], Mapping)
        for group in given if grouped else [{"params": _distinct(given)}]:
            self.add_param_group(group)

    def __init_subclass__(cls) -> None:
        for name in cls.settings:
            setattr(cls, name, _setting(name))

    def slots(self, group: Group) -> list[str]:
        """What to remember for each parameter. All start at zero, and "step" is a scalar."""
        return []

    def update(self, p: Array, g: Array, state: dict[str, Array], group: Group) -> Array:
        """The new numbers of `p`, entry by entry. Replaces the entries of `state` with new ones."""
        raise NotImplementedError

    @property
    def params(self) -> tuple[Value, ...]:
        """The parameters of all the groups."""
        return tuple(p for group in self.param_groups for p in group.params)

    @property
    def state(self) -> dict[Value, dict[str, Value]]:
        """What is remembered for each parameter."""
        return {
            p: {name: values[k] for name, values in group.slots.items()}
            for group in self.param_groups
            for k, p in enumerate(group.params)
        }

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters, given as {"params": ..., and settings of their own}."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('a parameter group is a dict such as {"params": [w, b], "lr": 0.1}')
        settings = {**self.defaults, **param_group}
        group = Group(self, _distinct(settings.pop("params"), may_be_empty=True))
        if not set(self.params).isdisjoint(group.params):
            raise ValueError("a parameter is in two groups; leave it out of one")
        group.update(settings)
        group.make_slots()
        self.param_groups.append(group)

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to None."""
        for group in self.param_groups:
            for p in map(current().resolve, group.params):
                p.node.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        tracing, changes, huge = current_mode().trace, [], []
        for group in self.param_groups:
            grads, counts = list(map(grad_of, group.params)), group.slots.get("step")
            batches: dict[object, list[int]] = {}
            for k, g in enumerate(grads):
                if g is None or not group.params[k].requires_grad:
                    continue
                size = g.size if type(g) is np.ndarray and not tracing else -1
                if size > BLOCK and all(v[k].shape in ((), g.shape) for v in group.slots.values()):
                    huge.append((group, k, g))
                elif 0 <= size < LARGE:  # a NumPy call would be all overhead, so these go together
                    batches.setdefault((g.dtype, counts and counts[k]._data), []).append(k)
                else:
                    batches[k] = [k]
            for batch in batches.values():
                changes += self._changes(group, batch, [grads[k] for k in batch])
        for value, data in changes:  # only now, so that an error changes nothing
            current().resolve(value)._data = data
        for group, k, g in huge:
            self._update_in_blocks(group, k, g)

    def _update(self, p: Array, g: Array, state: dict[str, Array], group: Group) -> Array:
        """`update`, for which a complex number is two real ones."""
        if dtype_of(p).kind != "c":
            return self.update(p, g, state, group)
        real, imag = ({name: part(x) for name, x in state.items()} for part in (np.real, np.imag))
        imag |= {"step": state["step"]} if "step" in state else {}
        x, y = self.update(p.real, g.real, real, group), self.update(p.imag, g.imag, imag, group)
        state |= {name: x if name == "step" else x + 1j * imag[name] for name, x in real.items()}
        return x + 1j * y

    def _changes(
        self, group: Group, batch: list[int], grads: list[Array]
    ) -> list[tuple[Value, Array]]:
        """New data for some parameters that have taken as many steps, and for their slots."""
        params = [group.params[k] for k in batch]
        slots = {name: [values[k] for k in batch] for name, values in group.slots.items()}
        state = {
            name: values[0].data if name == "step" else _joined(list(map(data_of, values)))
            for name, values in slots.items()
        }
        new = self._update(_joined(list(map(data_of, params))), _joined(grads), state, group)
        changes = list(zip(params, _divided(new, grads), strict=True))
        for name, values in slots.items():
            x = state[name]
            parts = [freeze(x)] * len(batch) if name == "step" else _divided(x, grads)
            changes += zip(values, parts, strict=True)
        return changes

    @np.errstate(all="ignore")  # it must not fail halfway
    def _update_in_blocks(self, group: Group, k: int, g: np.ndarray) -> None:
        """A few rows at a time, so that there is never a second copy of the slots."""
        p, slots = group.params[k], {name: values[k].data for name, values in group.slots.items()}
        old, new, count = data_of(p), np.empty(p.shape, p.dtype), math.ceil(BLOCK * len(g) / g.size)
        for rows in (slice(top, top + count) for top in range(0, len(g), count)):
            state = {name: x if name == "step" else x[rows] for name, x in slots.items()}
            new[rows] = self._update(old[rows], g[rows], state, group)
            for name in slots.keys() - {"step"}:
                slots[name][rows] = state[name]
        if "step" in slots:
            group.slots["step"][k].data = state["step"]
        assign(p, new)  # a graph may still need the old numbers

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and of all that is remembered, in PyTorch's layout."""
        number = {p: k for k, p in enumerate(self.params)}
        state = {
            number[p]: {name: np.array(data_of(slot), order="C") for name, slot in slots.items()}
            for p, slots in self.state.items()
            if slots
        }
        groups = [
            {**group, **self.fixed, "params": [number[p] for p in _as_pytorch(group.params)]}
            for group in self.param_groups
        ]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict()`, ours or PyTorch's. If it does not fit, change nothing."""
        kind, saved_groups = type(self).__name__, state_dict.get("param_groups", ())
        needed = {"lr", "params", *self.settings}
        if len(saved_groups) != len(self.param_groups) or any(needed - {*g} for g in saved_groups):
            raise ValueError(
                f"this is not the state_dict() of one {kind} with {len(self.param_groups)} "
                "parameter group(s)"
            )
        groups, loaded = [], {}
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            groups.append(checked := Group(self, group.params))
            checked.update({name: x for name, x in saved.items() if name not in _PYTORCH_ONLY})
            for p, key in _paired(group.params, saved, state_dict["state"]):
                loaded[p] = _read_slots(state_dict["state"].get(key), self.slots(checked), p, key)
        for group, checked in zip(self.param_groups, groups, strict=True):
            group.update({name: x for name, x in checked.items() if name != "params"})
        for p, slots in self.state.items():
            for name, slot in slots.items():
                slot.data = loaded[p][name] if name in loaded[p] else np.zeros(slot.shape)

    def __repr__(self) -> str:
        groups = (
            ", ".join(f"{name}={group[name]}" for name in ("lr", *self.settings))
            for group in self.param_groups
        )
        return f"{type(self).__name__}({'; '.join(groups)})"


# Of a saved group, these say nothing about the arithmetic.
_PYTORCH_ONLY = "params", "param_names", "foreach", "fused", "capturable", "differentiable"


def _as_pytorch(params: Sequence[Value], depth: int = 0) -> Sequence[Value]:
    """In PyTorch's order: a module's own parameters first, whenever they were assigned."""

    def child(p: Value) -> tuple[object, ...]:
        return getattr(p.name, "place", ())[:-1][depth : depth + 1]

    own = [p for p in params if not child(p)]
    if len(own) == len(params):
        return params
    if depth:  # at the top are separate models, and Values of no model, which stay in order
        params = own + [p for p in params if child(p)]
    runs = itertools.groupby(params, child)
    return [p for _, run in runs for p in _as_pytorch(list(run), depth + 1)]


def _paired(
    params: Sequence[Value], group: Mapping[str, Any], state: Mapping[int, Mapping[str, Any]]
) -> Iterable[tuple[Value, int]]:
    """Each parameter with its key in a saved state, which lists them only by position."""
    keys, names = group["params"], list(group.get("param_names", ()))
    if len(keys) != len(params):
        raise ValueError(f"the state has {len(keys)} parameters for a group of {len(params)}")
    # No version of PyTorch writes just the first of these. Our keys count in our own order.
    if "decoupled_weight_decay" in group and "foreach" not in group:
        return zip(params, sorted(keys), strict=True)
    by_path = {".".join(getattr(p.name, "place", ())[1:]): p for p in params}
    if len(by_path) == len(params) and sorted(names) == sorted(by_path):
        return zip(map(by_path.__getitem__, names), keys, strict=True)

    def fits(order: tuple[Value, ...]) -> bool:
        return all(
            name == "step" or np.shape(x) == p.shape
            for p, key in zip(order, keys, strict=True)
            for name, x in state.get(key, {}).items()
        )

    # PyTorch's list came from its `parameters()`, or else it was written out just as ours was.
    orders = list(filter(fits, {tuple(params), tuple(_as_pytorch(params))}))
    if len(orders) > 1 and state:
        raise ValueError(
            "PyTorch lists a module's own parameters before its children's, and this state does "
            "not say which is which. Make PyTorch's optimiser from model.named_parameters(), or "
            "put the names, in PyTorch's order, in each saved group's 'param_names'"
        )
    return zip(orders[0] if orders else params, keys, strict=True)


def _read_slots(
    saved: Mapping[str, Any] | None, names: list[str], p: Value, key: int
) -> dict[str, np.ndarray]:
    """One parameter's saved state, checked. PyTorch has none for one that it never updated."""
    slots = {}
    for name in names if saved else ():
        data = {"step": 1.0, **(saved or {})}.get(name)  # SGD and RMSprop may come with no count
        shape = () if name == "step" else p.shape
        if data is None or np.shape(data) != shape:
            got = "is missing" if data is None else f"has shape {tuple(np.shape(data))}"
            raise ValueError(f"{name} of parameter {key} {got}; expected {shape}")
        slots[name] = stored_numbers(data)
    return slots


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

    def __init__(
        self,
        params: Parameters,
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

    def slots(self, group: Group) -> list[str]:
        return ["momentum_buffer", *["step"] * bool(group["dampening"])] * bool(group["momentum"])

    def step(self) -> None:
        group, *others = self.param_groups
        params, settings = group.params, group.data
        plain = not (others or settings["momentum"] or settings["weight_decay"])
        if not (plain and params and type(params[0]._data) is float) or current_mode().trace:
            return super().step()
        lr = group.lr._data
        for p in params:  # the same, less the bookkeeping that would dwarf a float's update
            g = p.node.grad
            if g is not None and p.requires_grad:
                p._data = p._data - lr * g

    def update(self, p: Array, g: Array, state: dict[str, Array], group: Group) -> Array:
        if decay := group["weight_decay"]:
            g = _plus(g, decay, p)
        if momentum := group["momentum"]:
            if dampening := group["dampening"]:  # from the second step on
                g = g * (1 - dampening * (1 - 0.0 ** state["step"]))
                state["step"] = state["step"] + 1
            velocity = state["momentum_buffer"] = _plus(g, momentum, state["momentum_buffer"])
            g = _plus(g, momentum, velocity) if group["nesterov"] else velocity
        return _plus(p, -group["lr"], g)


class Adam(Optimizer):
    """Steps along the mean gradient over its root mean square (Kingma and Ba, 2015)."""

    settings = ("betas", "eps", "weight_decay", "amsgrad")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(
            params, lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad
        )

    def slots(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]

    def update(self, p: Array, g: Array, state: dict[str, Array], group: Group) -> Array:
        lr, (beta1, beta2), decay = group["lr"], group["betas"], group["weight_decay"]
        if decay and self.fixed["decoupled_weight_decay"]:
            p = p * (1 - lr * decay)
        elif decay:
            g = _plus(g, decay, p)
        t = state["step"] = state["step"] + 1
        mean = state["exp_avg"] = _average(state["exp_avg"], beta1, g)
        square = state["exp_avg_sq"] = _average_square(state["exp_avg_sq"], beta2, g)
        if group["amsgrad"]:
            square = state["max_exp_avg_sq"] = np.maximum(state["max_exp_avg_sq"], square)
        # Both averages start at zero. The corrections for that go into the scalars.
        correction = (1 - beta2**t) ** 0.5
        root = np.sqrt(square)
        root += group["eps"] * correction
        change = mean / root
        change *= -lr * correction / (1 - beta1**t)
        change += p
        return change


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter, 2019)."""

    fixed = {**Adam.fixed, "decoupled_weight_decay": True}

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)


class RMSprop(Optimizer):
    """Steps along the gradient over its recent root mean square."""

    settings = ("alpha", "eps", "weight_decay", "momentum", "centered")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        values = alpha, eps, weight_decay, momentum, centered
        super().__init__(params, lr, **dict(zip(self.settings, values, strict=True)))

    def slots(self, group: Group) -> list[str]:
        optional = {"momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return ["step", "square_avg", *(name for name, wanted in optional.items() if wanted)]

    def update(self, p: Array, g: Array, state: dict[str, Array], group: Group) -> Array:
        state["step"] = state["step"] + 1  # only PyTorch needs it
        if decay := group["weight_decay"]:
            g = _plus(g, decay, p)
        square = state["square_avg"] = _average_square(state["square_avg"], group["alpha"], g)
        if group["centered"]:
            mean = state["grad_avg"] = _average(state["grad_avg"], group["alpha"], g)
            square = np.maximum(square - mean * mean, 0)  # rounding can take it below 0
        root = np.sqrt(square)
        root += group["eps"]
        g = g / root
        if momentum := group["momentum"]:
            g = state["momentum_buffer"] = _plus(g, momentum, state["momentum_buffer"])
        return _plus(p, -group["lr"], g)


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
        current().resolve(p).node.grad = freeze(g * scale.astype(g.dtype))
    return freeze(norm)


if not TYPE_CHECKING:  # a type checker should still flag a name that is not here

    def __getattr__(name: str) -> Any:
        raise hints.missing(__name__, name, hints.OPTIM)
