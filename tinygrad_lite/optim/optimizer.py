"""`Optimizer` and its parameter groups: all that an algorithm needs around its formula.

Whatever may change from step to step lives in a Value, so that a compiled step sees it change.
"""

from __future__ import annotations

import math
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from ..arrays.data import Array
from ..arrays.operand import Operand
from ..core.value import Value, current, data_of
from .state_dicts import in_pytorch_order, paired, read_slots
from .stepping import Job, Settings, Slots, State, apply_updates

Parameters = Iterable[Value] | Iterable[Settings]  # or groups of them
# Of a saved group, these say nothing about the arithmetic.
NOT_SETTINGS = "params", "param_names", "foreach", "fused", "capturable", "differentiable"


def distinct(params: Iterable[Value], may_be_empty: bool = False) -> list[Value]:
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


def _checked(name: str, value: Array) -> Array:
    if name == "lr" and isinstance(value, Operand) and not value.shape:
        return value  # a compiled step has computed it
    limit = 1 if name in ("beta", "alpha") else math.inf
    if not 0 <= float(value) < limit:
        raise ValueError(f"{name} must be at least 0 and less than {limit}: got {value}")
    return float(value)


def _number() -> Value:
    return Value(0.0, requires_grad=False)


class Group(UserDict[str, Any]):
    """Some parameters and their settings: a dict that checks what is assigned to it."""

    def __init__(self, optimizer: Optimizer, params: Iterable[Value], settings: Settings) -> None:
        self.optimizer, self.params = optimizer, tuple(params)
        self.slots: Slots = {}
        self.data = {"params": self.params}
        self.update(settings)

    def make_slots(self) -> None:
        """Add those that the settings call for."""
        for name in self.optimizer.slots(self):
            if name not in self.slots:
                zeros = (0.0 if name == "step" else np.zeros(p.shape, p.dtype) for p in self.params)
                self.slots[name] = tuple(Value(zero, requires_grad=False) for zero in zeros)

    def __getitem__(self, name: str) -> Any:
        stored = self.data[name]
        if name not in self.optimizer.settings:
            return stored
        if name == "betas":
            return stored[0].data, stored[1].data
        return stored.data if isinstance(stored, Value) else stored

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "params":
            raise TypeError("a group's parameters are fixed; call optimizer.add_param_group")
        if name in self.optimizer.fixed and value != self.optimizer.fixed[name]:
            raise ValueError(f"{type(self.optimizer).__name__} cannot honour {name}={value}")
        if name not in self.optimizer.settings:
            self.data[name] = value  # the user's own, such as a name
        elif name in ("nesterov", "amsgrad", "centered"):
            self.data[name] = bool(value)
        elif name == "betas":
            first, second = self.data.setdefault(name, (_number(), _number()))
            first.data, second.data = (_checked("beta", beta) for beta in value)
        elif name != "lr" and _checked(name, value) == 0:
            self.data[name] = 0.0  # which leaves a part of the update out
        else:
            value = _checked(name, value)
            if not isinstance(self.data.get(name), Value):
                self.data[name] = _number()
            self.data[name].data = value
        if name != "lr" and self in self.optimizer.param_groups:
            self.make_slots()

    __eq__, __hash__ = object.__eq__, object.__hash__


def _setting(name: str) -> property:
    """An attribute of an optimiser that stands for a setting of all its groups."""

    def read(optimizer: Optimizer) -> object:
        first, *others = (group[name] for group in optimizer.param_groups)
        if any(other != first for other in others):
            raise ValueError(
                f"the groups differ in {name}; use group[{name!r}] for each group in .param_groups"
            )
        return first

    def write(optimizer: Optimizer, value: object) -> None:
        for group in optimizer.param_groups:
            group[name] = value

    return property(read, write)


class Optimizer:
    """What the optimisers share. A subclass lists its `settings` and `slots`, and has `update`."""

    settings: ClassVar[tuple[str, ...]] = ("lr",)
    # PyTorch's settings that we have no choice of. Other values are refused.
    fixed: ClassVar[dict[str, bool]] = {"maximize": False, "decoupled_weight_decay": False}
    lr: Any = _setting("lr")

    def __init__(self, params: Parameters, *settings: object) -> None:
        self.defaults = dict(zip(self.settings, settings, strict=True))
        self.param_groups: list[Group] = []
        given: Any = params if callable(params) or isinstance(params, Value) else list(params)
        grouped = isinstance(given, list) and given and isinstance(given[0], Mapping)
        for group in given if grouped else [{"params": distinct(given)}]:
            self.add_param_group(group)

    def __init_subclass__(cls) -> None:
        for name in cls.settings:
            setattr(cls, name, _setting(name))

    def slots(self, group: Settings) -> list[str]:
        """What to remember for each parameter. All start at zero; "step" counts for `t`."""
        return []

    def update(self, p: Array, g: Array, t: Array, state: State, group: Settings) -> Array:
        """The new `p` after step `t`, entry by entry. It may change `state` and its arrays."""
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

    def add_param_group(self, param_group: Settings) -> None:
        """Train more parameters, given as {"params": ..., and settings of their own}."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('a parameter group is a dict such as {"params": [w, b], "lr": 0.1}')
        settings = {**self.defaults, **param_group}
        group = Group(self, distinct(settings.pop("params"), may_be_empty=True), settings)
        if not set(self.params).isdisjoint(group.params):
            raise ValueError("a parameter is in two groups; leave it out of one")
        group.make_slots()
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's `.grad` to None; or, with False, those that exist to zeros."""
        for group in self.param_groups:
            for p in map(current().resolve, group.params):
                if set_to_none:
                    p.node.grad = None
                elif p.node.grad is not None:
                    p.grad = 0

    def step(self, closure: Callable[[], Value] | None = None) -> Value | None:
        """Update each parameter that has a gradient and is not frozen.

        A `closure` is called first, to compute the gradients, and its loss is returned.
        """
        loss = closure() if closure else None
        jobs = []
        for group in self.param_groups:
            settings = {name: group[name] for name in self.settings}
            jobs.append(Job(self.update, settings, group.params, group.slots))
        apply_updates(jobs)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings and of all that is remembered, in PyTorch's layout."""
        number = {p: k for k, p in enumerate(self.params)}
        state = {
            number[p]: {name: np.array(data_of(slot), order="C") for name, slot in slots.items()}
            for p, slots in self.state.items()
            if slots
        }
        groups = [
            {**group, **self.fixed, "params": [number[p] for p in in_pytorch_order(group.params)]}
            for group in self.param_groups
        ]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict()`, ours or PyTorch's. If it does not fit, change nothing."""
        kind, saved_groups = type(self).__name__, state_dict.get("param_groups", ())
        needed = {"params", *self.settings}
        if len(saved_groups) != len(self.param_groups) or any(needed - {*g} for g in saved_groups):
            raise ValueError(
                f"this is not the state_dict() of one {kind} with {len(self.param_groups)} "
                "parameter group(s)"
            )
        settings, loaded = [], {}
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            settings.append({name: x for name, x in saved.items() if name not in NOT_SETTINGS})
            names = self.slots(Group(self, (), settings[-1]))  # a trial, which checks the settings
            for p, key in paired(group.params, saved, state_dict["state"]):
                loaded[p] = read_slots(state_dict["state"].get(key), names, p, key)
        for group, new in zip(self.param_groups, settings, strict=True):
            group.update(new)
        for p, slots in self.state.items():
            for name, slot in slots.items():
                slot.data = loaded[p][name] if name in loaded[p] else np.zeros(slot.shape)

    def __repr__(self) -> str:
        groups = (
            ", ".join(f"{name}={group[name]}" for name in self.settings)
            for group in self.param_groups
        )
        return f"{type(self).__name__}({'; '.join(groups)})"
