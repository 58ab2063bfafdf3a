"""The engine's one hook. Values do their work through the current Recorder, and the rest of the
library extends the engine by swapping in one whose functions wrap the plain ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..arrays.data import Array
from .backward import Gradients, backward, steps_behind
from .node import Node

V = TypeVar("V")


def plain_pass(root: Node, gradient: Array, retain_graph: bool) -> Gradients:
    return backward(steps_behind(root), {root: gradient}, keep=True)


@dataclass(slots=True)
class Recorder(Generic[V]):
    record: Callable[..., V]
    backward: Callable[[Node, Array, bool], Gradients] = plain_pass
    resolve: Callable[[V], V] = lambda value: value  # the Value that holds this one's numbers
    recording: bool = True  # False under `tl.no_grad()`
    locating: bool = True  # each Node notes where it was made
