"""Walking and pickling a graph, without recursion: a graph may be a million nodes deep."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from operator import attrgetter
from typing import Any

by_order = attrgetter("order")


def history(roots: Iterable[Any], include: Callable[[Any], bool] | None = None) -> list[Any]:
    """The roots and all that they were computed from, oldest first.

    The walk does not enter a node that fails `include`.
    """
    nodes = list(dict.fromkeys(roots))
    seen = {None, *nodes}  # None is the input that stands for a constant
    for node in nodes:
        for x in node.inputs:
            if x not in seen:
                seen.add(x)
                if include is None or include(x):
                    nodes.append(x)
    return sorted(nodes, key=by_order)


class _Listed(set[Any]):
    """The nodes that the running pickler has listed. Its memo keeps this alive until it ends."""

    def __reduce__(self) -> Any:
        return tuple, ()


_listed: ContextVar[Callable[[], _Listed | None]] = ContextVar("listed", default=lambda: None)


def ancestors_to_pickle(node: Any) -> tuple[Any, ...]:
    """What to pickle ahead of `node`, so that each node finds its inputs in the pickler's memo."""
    if not node.inputs:
        return ()
    listed = _listed.get()()
    if listed is None:
        listed = _Listed()
        _listed.set(weakref.ref(listed))
    if node in listed:
        return ()
    nodes = history([node], lambda x: x not in listed)
    listed.update(nodes)
    return listed, nodes[:-1]
