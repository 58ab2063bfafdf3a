"""Reading a recorded graph: its nodes, their names and the numbers they had."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.data import Overwritten
from ..core.graph import history
from ..core.modes import current_mode
from ..core.value import Value, no_graph


def nodes_behind(roots: Sequence[Any], caller: str) -> list[Value]:
    """All that `roots` were computed from, oldest first, or an error if there is no graph."""
    for root in roots:
        if not isinstance(root, Value):
            raise TypeError(
                f"tl.{caller} needs a Value, not a {type(root).__name__}: pass the result itself "
                "(not its .data), computed from at least one tl.Value"
            )
    nodes = history(roots)
    if current_mode().trace or any(node._traced for node in nodes):
        raise RuntimeError(
            f"tl.{caller} cannot see the numbers while jit or vmap is tracing; call the plain "
            "function, and look at its result"
        )
    if any(node.op is no_graph for node in nodes):
        raise RuntimeError(
            f"tl.{caller} has no graph to show: this Value comes from a compiled step that ran "
            "backward() itself; compute it once more without tl.jit"
        )
    return nodes


def numbers_in(nodes: Sequence[Value]) -> dict[Value, Any]:
    """The data of each node as the graph used it: a weight may have been updated since."""
    numbers = {}
    for node in nodes:
        data = node.saved[0] if node.op else node._data
        numbers[node] = data.data if type(data) is Overwritten else data
        for x, used in zip(node.inputs, node.saved[1:], strict=True):
            if x is not None and x.op is None:
                numbers[x] = used
    return numbers


def paths_to(wrt: Value, nodes: Sequence[Value]) -> dict[Value, bool]:
    """The nodes whose gradient can reach `wrt`, and whether a sweep goes on past them."""
    if not isinstance(wrt, Value):
        raise TypeError(f"wrt must be one Value, not a {type(wrt).__name__}")
    wanted = {wrt: False}
    for node in nodes:
        if node.requires_grad and any(x in wanted for x in node.inputs):
            wanted[node] = True
    return wanted


def given_names(nodes: Sequence[Value], variables: Mapping[str, Any] | None) -> dict[Value, str]:
    """Each node's `.name`, or else the variable that holds it, also in a list or a dict."""
    found: dict[Value, str] = {}
    # IPython keeps earlier results in `_`, `_3` and `Out`, which nobody means as names.
    public = {k: v for k, v in (variables or {}).items() if k != "Out" and str(k)[:1] != "_"}
    for depth in range(3):  # the plainest name wins: `h` before `hidden[0]`
        for variable, held in public.items():
            for name, value in _values_at(depth, str(variable), held):
                found.setdefault(value, name)
    return {node: str(node.name or found[node]) for node in nodes if node.name or node in found}


def _values_at(depth: int, name: str, held: Any) -> Iterator[tuple[str, Value]]:
    if not depth:
        if isinstance(held, Value):
            yield name, held
    elif isinstance(held, list | tuple | dict) or _is_object_array(held):
        for key, item in held.items() if isinstance(held, dict) else enumerate(held):
            if not isinstance(item, float | int | str):
                yield from _values_at(depth - 1, f"{name}[{key}]", item)


def _is_object_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype == object and x.ndim > 0


def spare_names(taken: Mapping[Value, str]) -> Iterator[str]:
    """v1, v2, ... for steps that have no name."""
    used = set(taken.values())
    return (name for k in itertools.count(1) if (name := f"v{k}") not in used)


def trouble(x: Any) -> str:
    """Gives "NaN" or "inf" if `x` holds one, and "" if it is finite or None."""
    if x is None or (math.isfinite(x) if isinstance(x, float) else np.isfinite(x).all()):
        return ""
    return "NaN" if np.isnan(x).any() else "inf"
