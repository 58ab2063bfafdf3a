"""What the library is doing right now, and the Recorder that the engine needs for that.

A context variable holds the mode, so threads stay apart.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import ContextDecorator
from contextvars import ContextVar, Token
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from ..arrays.callers import calling_line, current_call
from ..arrays.data import Array, differentiable, is_placeholder, snapshot
from ..core.op import Op, Params
from ..core.recorder import Recorder
from ..core.value import DEFAULT, Value, current, data_of, in_charge, record
from .whole import record_whole

F = TypeVar("F", bound=Callable[..., Any])
Forward = Callable[..., Array] | None


class Mode(NamedTuple):
    recording: bool = True  # ops add to the graph
    in_transform: bool = False  # the function given to `grad` or one of its kin is running
    in_rule: bool = False  # a user's rule is running
    trace: Any = None  # the `jit` trace that stands in for data and gradients
    observer: Any = None  # told of every new step and every backward pass
    examples: tuple[Value, ...] = ()  # for each `vmap` that is running, the example's index
    repeat_from: int | None = None  # the steps after this order will be computed again


EAGER, IN_TRANSFORM, NO_GRAD = Mode(), Mode(in_transform=True), Mode(recording=False)
_COMMON = {m: m for m in (EAGER, IN_TRANSFORM, NO_GRAD)}  # a compiled call tests for these by `is`
_mode = ContextVar("mode", default=EAGER)
current_mode = _mode.get
Tokens = tuple[Token[Mode], Token[Recorder[Value]]]


def _stand_in(value: Value) -> Value:
    return current_mode().trace.holder(value)


def unwatched(f: F) -> F:
    """`jit` watches each call that a trace makes, which is slow, and needless in our own code."""

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (hook := sys.getprofile()) or not hasattr(current_mode().trace, "watch"):
            return f(*args, **kwargs)
        sys.setprofile(None)
        try:
            return f(*args, **kwargs)
        finally:
            sys.setprofile(hook)

    return call  # type: ignore[return-value]


@unwatched
def _record_traced(op: Op, args: Sequence[Array], params: Params, forward: Forward = None) -> Value:
    """Under `jit`, Values hold stand-ins. Calling the op on those writes down a term."""
    args = [_stand_in(x) if isinstance(x, Value) else x for x in args]
    y = record(op, args, params, forward or op)
    if isinstance(y, Value) and any(map(is_placeholder, y.node.saved)):  # it may be run again
        pairs = zip((y, *args), y.node.saved, strict=True)
        y.node.saved = [snapshot(data_of(x)) if is_placeholder(kept) else kept for x, kept in pairs]
    return y


def _record_observed(op: Op, args: Sequence[Array], params: Params, _: Forward = None) -> Value:
    result = record_whole(op, args, params)
    if not differentiable(result.dtype):
        return result._data.copy()
    result.node.call, result.node.line = current_call(), calling_line(2)
    current_mode().observer.created(result.node)
    return result


def _record_repeatable(
    op: Op, args: Sequence[Array], params: Params, forward: Forward = None
) -> Value:
    """To repeat a step takes each argument that is not computed again itself, read or not."""
    mode, kept = current_mode(), {}
    start = mode.repeat_from or 0
    for k, x in enumerate(args):
        node = current().resolve(x).node if isinstance(x, Value) else None
        if not (node and node.inputs and node.requires_grad and node.order > start):
            kept[k + 1] = snapshot(data_of(x) if node else x, ours=node is not None)
    result = (_record_traced if mode.trace else record)(op, args, params, forward)
    if isinstance(result, Value) and result.node.inputs:
        saved = enumerate(result.node.saved)
        result.node.saved = [kept.get(k, x) if type(x) is np.ndarray else x for k, x in saved]
    return result


@functools.cache
def _recorder(traced: bool, observed: bool, repeated: bool, **flags: bool) -> Recorder[Value]:
    recorder = dataclasses.replace(DEFAULT, **flags)  # type: ignore[arg-type]
    if traced:
        recorder.record, recorder.resolve = _record_traced, _stand_in
    elif observed:
        recorder.record = _record_observed
    if repeated and not observed:
        recorder.record = _record_repeatable
    return recorder


def set_mode(mode: Mode) -> Tokens:
    traced, observed = mode.trace is not None, mode.observer is not None
    on_show = not (mode.in_transform or traced)
    repeated = mode.repeat_from is not None
    recorder = _recorder(traced, observed, repeated, recording=mode.recording, on_show=on_show)
    return _mode.set(mode), in_charge.set(recorder)


def reset_mode(tokens: Tokens) -> None:
    _mode.reset(tokens[0])
    in_charge.reset(tokens[1])


def changed(**changes: object) -> Mode:
    """The current mode, with some fields changed."""
    mode = current_mode()._replace(**changes)  # type: ignore[arg-type]
    return _COMMON.get(mode, mode)


class switch(ContextDecorator):
    """Change some fields of the mode, for a `with` block or a decorated function."""

    def __init__(self, **changes: object) -> None:
        self.changes = changes
        self.tokens: list[Tokens] = []

    def __enter__(self) -> None:
        self.tokens.append(set_mode(changed(**self.changes)))

    def __exit__(self, *error: object) -> None:
        reset_mode(self.tokens.pop())

    def _recreate_cm(self) -> switch:
        return switch(**self.changes)  # each call of a decorated function gets its own tokens

    def __call__(self, f: F) -> F:
        if not inspect.isgeneratorfunction(f):
            return super().__call__(f)

        @functools.wraps(f)
        def in_turns(*args: object, **kwargs: object) -> Generator[object, object, object]:
            resume, sent = self(f(*args, **kwargs).send), None  # the caller keeps its own mode
            try:
                while True:
                    sent = yield resume(sent)
            except StopIteration as end:
                return end.value

        return in_turns  # type: ignore[return-value]


class in_rule(switch):
    """For a `with` block that runs the code of a user's op, which `jit` has to watch again."""

    def __enter__(self) -> None:
        self.tokens.append(set_mode(changed(in_rule=True)))
        trace = current_mode().trace
        self.resumes = hasattr(trace, "watch") and not sys.getprofile()
        if self.resumes:
            sys.setprofile(trace.watch.event)

    def __exit__(self, *error: object) -> None:
        if self.resumes:
            sys.setprofile(None)
        super().__exit__()


@overload
def no_grad() -> switch: ...
@overload
def no_grad(f: F, /) -> F: ...
def no_grad(f: Any = None, /) -> Any:
    """Stop recording the graph: `with tl.no_grad():`, or `@tl.no_grad` on a function."""
    return switch(recording=False) if f is None else switch(recording=False)(f)
