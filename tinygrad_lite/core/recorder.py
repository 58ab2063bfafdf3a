"""The engine's one hook. Values do their work through the current Recorder, and the rest of the
library extends the engine by putting in functions that wrap the plain ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from .backward import Gradients, backward
from .node import Node

V = TypeVar("V")


@dataclass(slots=True)
class Recorder(Generic[V]):
    record: Callable[..., V]
    # `graph/` wraps this one for good: after a NaN, it calls `backward` again with more care.
    backward: Callable[[Sequence[Node], Gradients, Gradients], Gradients] = backward
    # It is told of each graph that has been used, and whether that must be retained.
    finished: Callable[[Sequence[Node], bool], None] = lambda steps, retain: None
    resolve: Callable[[V], V] = lambda value: value  # the Value that holds this one's numbers
    recording: bool = True  # False under `tl.no_grad()`
    on_show: bool = True  # people may look at this graph, so Nodes keep more than the rules need
