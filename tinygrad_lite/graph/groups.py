"""`tl.group`: give a name to a run of steps, which pictures then show as one card."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import Token
from typing import TypeVar

from ..arrays.callers import Call, calling_line, running_call

F = TypeVar("F", bound=Callable[..., object])


class group(ContextDecorator):
    """Show these steps as one card: `with tl.group("neuron"):`, or `@tl.group("neuron")`."""

    def __init__(self, name: str, owner: object = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f'a group needs a name, as in tl.group("block"): got {name!r:.60}')
        self.name, self.owner = name, owner
        self.tokens: list[Token[Call | None]] = []

    def __enter__(self) -> None:
        call = Call(self.name, self.owner, running_call.get(), calling_line(2))
        self.tokens.append(running_call.set(call))

    def __exit__(self, *error: object) -> None:
        running_call.reset(self.tokens.pop())

    def _recreate_cm(self) -> group:
        return group(self.name, self.owner)  # each call of a decorated function has its own tokens


def one_card(function: F) -> F:
    """Make each call of one of the library's functions a group, with the function's name."""
    return group(function.__name__, function)(function)
