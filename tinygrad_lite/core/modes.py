"""What the engine is doing right now. A context variable holds it, so threads stay apart."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import ContextVar, Token
from typing import Any, NamedTuple, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])


class Mode(NamedTuple):
    recording: bool = True  # ops add to the graph
    lean: bool = False  # nobody will look at this graph, so it may drop what no rule reads
    in_rule: bool = False  # a user's rule is running
    trace: Any = None  # the `jit` trace that stands in for data and gradients
    observer: Any = None  # told of every new node and every backward sweep
    examples: tuple[Any, ...] = ()  # for each `vmap` that is running, the example's index


EAGER, IN_TRANSFORM, NO_GRAD = Mode(), Mode(lean=True), Mode(recording=False)
_COMMON = {m: m for m in (EAGER, IN_TRANSFORM, NO_GRAD)}  # shortcuts test for these by `is`
_mode = ContextVar("mode", default=EAGER)
current_mode, set_mode, reset_mode = _mode.get, _mode.set, _mode.reset


def changed(**changes: Any) -> Mode:
    """The current mode, with some fields changed."""
    mode = current_mode()._replace(**changes)
    return _COMMON.get(mode, mode)


class switch(ContextDecorator):
    """Change some fields of the mode, for a `with` block or a decorated function."""

    def __init__(self, **changes: Any) -> None:
        self.changes = changes
        self.tokens: list[Token[Mode]] = []

    def __enter__(self) -> None:
        self.tokens.append(set_mode(changed(**self.changes)))

    def __exit__(self, *error: object) -> None:
        reset_mode(self.tokens.pop())

    def _recreate_cm(self) -> switch:
        return switch(**self.changes)  # each call of a decorated function gets its own tokens


@overload
def no_grad() -> switch: ...
@overload
def no_grad(f: F, /) -> F: ...
def no_grad(f: Any = None, /) -> Any:
    """Stop recording the graph: `with tl.no_grad():`, or `@tl.no_grad` on a function."""
    return switch(recording=False) if f is None else switch(recording=False)(f)
