"""`Optimizer`: all that an algorithm needs around its formula."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from ..arrays.data import Array, dtype_of
from ..core.value import Value, current, data_of
from .groups import Group, Settings, State, distinct
from .state_dicts import in_pytorch_order, paired, read_slots
from .stepping import apply_updates

Parameters = Iterable[Value] | Iterable[Settings]  # or groups of them
# Of a saved group, these say nothing about the arithmetic.
_NOT_SETTINGS = "params", "param_names", "foreach", "fused", "capturable", "differentiable"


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

    settings: ClassVar[tuple[str, ...]] = ()
    # PyTorch's settings that we have no choice of. Other values are refused.
    fixed: ClassVar[dict[str, bool]] = {"maximize": False, "decoupled_weight_decay": False}
    lr: Any = _setting("lr")

    def __init__(self, params: Parameters, lr: float, *values: object, **named: object) -> None:
        self.defaults = {"lr": lr, **dict(zip(self.settings, values, strict=False)), **named}
        self.param_groups: list[Group] = []
        given: Any = params if callable(params) or isinstance(params, Value) else list(params)
        grouped = isinstance(given, list) and given and isinstance(given[0], Mapping)
        for group in given if grouped else [{"params": distinct(given)}]:
            self.add_param_group(group)

    def __init_subclass__(cls) -> None:
        for name in cls.settings:
            setattr(cls, name, _setting(name))

    def slots(self, group: Settings) -> list[str]:
        """What to remember for each parameter. All start at zero, and "step" is a scalar."""
        return []

    def update(self, p: Array, g: Array, state: State, group: Settings) -> Array:
        """The new numbers of `p`, entry by entry. It may change `state` and the arrays in it."""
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
        updates = {}
        for group in self.param_groups:
            settings = {name: group[name] for name in ("lr", *self.settings)}
            updates[group] = functools.partial(self._update_reals, group=settings)
        apply_updates(updates)
        return loss

    def _update_reals(self, p: Array, g: Array, state: State, group: Settings) -> Array:
        """`update`, for which a complex number is two real ones."""
        if dtype_of(p).kind != "c":
            return self.update(p, g, state, group)
        real = {name: x if name == "step" else x.real for name, x in state.items()}
        imag = {name: x if name == "step" else x.imag for name, x in state.items()}
        new_real = self.update(p.real, g.real, real, group)
        new_imag = self.update(p.imag, g.imag, imag, group)
        state |= {name: x if name == "step" else x + 1j * imag[name] for name, x in real.items()}
        return new_real + 1j * new_imag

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
        needed = {"lr", "params", *self.settings}
        if len(saved_groups) != len(self.param_groups) or any(needed - {*g} for g in saved_groups):
            raise ValueError(
                f"this is not the state_dict() of one {kind} with {len(self.param_groups)} "
                "parameter group(s)"
            )
        settings, loaded = [], {}
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            settings.append({name: x for name, x in saved.items() if name not in _NOT_SETTINGS})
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
            ", ".join(f"{name}={group[name]}" for name in ("lr", *self.settings))
            for group in self.param_groups
        )
        return f"{type(self).__name__}({'; '.join(groups)})"
