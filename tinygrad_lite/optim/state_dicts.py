"""An optimiser's state in PyTorch's layout, which lists the parameters only by position."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..checkpoint import stored_numbers
from ..core.value import Value
from .stepping import Settings

SavedSlots = Mapping[str, ArrayLike]


def in_pytorch_order(params: Sequence[Value], depth: int = 0) -> Sequence[Value]:
    """In PyTorch's order: a module's own parameters first, whenever they were assigned."""

    def child(p: Value) -> tuple[object, ...]:
        return getattr(p.name, "place", ())[:-1][depth : depth + 1]

    own = [p for p in params if not child(p)]
    if len(own) == len(params):
        return params
    if depth:  # at the top are separate models, and Values of no model, which stay in order
        params = own + [p for p in params if child(p)]
    runs = itertools.groupby(params, child)
    return [p for _, run in runs for p in in_pytorch_order(list(run), depth + 1)]


def paired(
    params: Sequence[Value], group: Settings, state: Mapping[int, SavedSlots]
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
    orders = list(filter(fits, {tuple(params), tuple(in_pytorch_order(params))}))
    if len(orders) > 1 and state:
        raise ValueError(
            "PyTorch lists a module's own parameters before its children's, and this state does "
            "not say which is which. Make PyTorch's optimiser from model.named_parameters(), or "
            "put the names, in PyTorch's order, in each saved group's 'param_names'"
        )
    return zip(orders[0] if orders else params, keys, strict=True)


def read_slots(
    saved: SavedSlots | None, names: list[str], p: Value, key: int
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
