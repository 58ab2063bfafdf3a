"""A parameter group: some parameters, their settings, and what is remembered for each.

Whatever changes from step to step lives in a Value, so that a compiled step sees it change.
"""

from __future__ import annotations

import math
import operator
from collections import UserDict
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Protocol

import numpy as np

from ..arrays.data import Array, shape_of
from ..arrays.operand import Operand
from ..core.value import Value, grad_of

Settings = Mapping[str, Any]  # numbers, flags and pairs of numbers, by name
State = dict[str, Array]  # the numbers in one parameter's slots


class Algorithm(Protocol):
    """What a group needs to know of its `Optimizer`."""

    settings: ClassVar[tuple[str, ...]]
    fixed: ClassVar[dict[str, bool]]
    param_groups: list[Group]

    def slots(self, group: Settings) -> list[str]: ...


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


def _stored(old: Any, new: Any) -> Any:
    """What to keep for a setting. One that changes follows a schedule, so it moves into a Value."""
    if isinstance(old, tuple):
        pair = tuple(map(_stored, old, new))
        return old if all(map(operator.is_, old, pair)) else pair  # `jit` would notice a new one
    if type(new) is not float or not new:  # a flag or a zero decides which steps there are
        return new
    if isinstance(old, Value):
        old.data = new
        return old
    if old is None:
        return new
    return old if old == new else Value(new, requires_grad=False)


def _read(stored: Any) -> Any:
    if isinstance(stored, tuple):
        return tuple(map(_read, stored))
    return stored.data if isinstance(stored, Value) else stored


class Group(UserDict[str, Any]):
    """Some parameters and their settings: a dict that checks what is assigned to it."""

    def __init__(self, optimizer: Algorithm, params: Iterable[Value], settings: Settings) -> None:
        self.optimizer, self.params = optimizer, tuple(params)
        self.lr = Value(0.0, requires_grad=False)
        self.slots: dict[str, tuple[Value, ...]] = {}  # for each name, one Value per parameter
        self.data = {"params": self.params, "lr": self.lr}
        self.update(settings)

    def make_slots(self) -> None:
        """Add those that the settings call for."""
        for name in self.optimizer.slots(self):
            if name not in self.slots:
                zeros = (0.0 if name == "step" else np.zeros(p.shape, p.dtype) for p in self.params)
                self.slots[name] = tuple(Value(zero, requires_grad=False) for zero in zeros)

    def gradients(self) -> dict[int, Array]:
        """Those of the parameters that are to be trained, by position."""
        grads = {}
        slot = next((values for name, values in self.slots.items() if name != "step"), None)
        for k, p in enumerate(self.params):
            if (g := grad_of(p)) is None or not p.requires_grad:
                continue
            if slot and slot[k].shape != shape_of(g):
                raise ValueError(
                    f"a parameter has changed its shape from {slot[k].shape} to {p.shape}, so what "
                    "is remembered of it no longer fits; make a new optimiser"
                )
            grads[k] = g
        return grads

    def __getitem__(self, name: str) -> Any:
        is_setting = name == "lr" or name in self.optimizer.settings
        return _read(self.data[name]) if is_setting else self.data[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "lr":
            traced = isinstance(value, Operand) and not value.shape
            self.lr.data = value if traced else _checked(name, value)
        elif name == "params":
            raise TypeError("a group's parameters are fixed; call optimizer.add_param_group")
        elif name in self.optimizer.settings:
            self.data[name] = _stored(self.data.get(name), _checked(name, value))
            if self in self.optimizer.param_groups:
                self.make_slots()
        elif name in self.optimizer.fixed and value != self.optimizer.fixed[name]:
            raise ValueError(f"{type(self.optimizer).__name__} cannot honour {name}={value}")
        else:
            self.data[name] = value  # the user's own, such as a name

    __eq__, __hash__ = object.__eq__, object.__hash__
