"""`Module`: an object whose attributes hold parameters, buffers and other modules."""

from __future__ import annotations

import contextvars
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Never, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays.data import Array
from ..arrays.hints import MODULE, with_hints
from ..checkpoint import stored_numbers
from ..core.value import Value, grad_of, numbers_of
from ..graph.groups import group
from ..graph.modes import current_mode
from ..ops.dispatch import array
from ..transforms.base import Transformed


class _Name(str):
    """A parameter's name. Unless the user chose it, it is a path, which grows with nesting."""

    chosen = False
    place: tuple[object, ...] = ()  # the outermost module's id, then the keys that lead here


def Parameter(data: ArrayLike | Value, requires_grad: bool = True) -> Value:
    """A Value for a module to own. Any leaf Value will do, unless it starts out frozen."""
    parameter = Value(numbers_of(data), requires_grad=requires_grad)
    parameter.name = _Name("parameter")
    return parameter


def _is_parameter(x: object) -> bool:
    # A frozen parameter has a name, which tells it from a result kept from under `no_grad`.
    return isinstance(x, Value) and x.op is None and (x.requires_grad or x.name is not None)


def _members(x: object) -> Iterable[tuple[Any, object]]:
    """What a module or a container holds, as (key, member) pairs."""
    if isinstance(x, Module):
        return vars(x).items()
    if isinstance(x, dict):
        return x.items()
    return enumerate(x) if isinstance(x, list | tuple) else ()


class _Entry(NamedTuple):
    path: str
    item: Any  # an array, a Value or a module
    is_buffer: bool
    is_state: bool  # `state_dict` includes it


def _walk(
    owner: object, prefix: str = "", above: tuple[int, ...] = (), deep: bool = True
) -> Iterator[_Entry]:
    """The arrays, Values and modules below `owner`. A shared one comes once for each path."""
    above = (*above, id(owner))
    buffers = owner._buffers if isinstance(owner, Module) else {}
    for key, item in _members(owner):
        while isinstance(item, Transformed):  # `tl.jit(layer)` stands for the layer
            item = item.f
        if isinstance(item, _FOLLOWED) and id(item) not in above:  # not a link back to a parent
            if isinstance(item, _LISTED):
                is_state = buffers[key] if key in buffers else _is_parameter(item)
                yield _Entry(f"{prefix}{key}", item, key in buffers, is_state)
            if deep or not isinstance(item, Module):
                yield from _walk(item, f"{prefix}{key}.", above, deep)


def _once(entries: Iterable[_Entry]) -> list[tuple[str, Any]]:
    """Each item with the first of its paths."""
    first: dict[int, tuple[str, Any]] = {}
    for entry in entries:
        first.setdefault(id(entry.item), (entry.path, entry.item))
    return list(first.values())


def _named_parameters(owner: object, above: tuple[int, ...] = ()) -> list[tuple[str, Value]]:
    """The parameters below `owner`. Each takes its path as its name, if it has no longer one."""
    found = _once(e for e in _walk(owner, "", above) if _is_parameter(e.item) and not e.is_buffer)
    if current_mode().trace:
        return found
    for path, p in found:
        place = (id(owner), *path.split("."))
        if len(place) >= len(getattr(p.name, "place", ())):
            chosen = p.name is not None and getattr(p.name, "chosen", True)
            p.name = name = _Name(p.name if chosen else path)
            name.chosen, name.place = chosen, place
    return found


@with_hints(MODULE)
class Module:
    """The base of layers and models. Set attributes in `__init__`, and define `forward`.

    Leaf Values and modules among the attributes are found, also inside lists, tuples and dicts.
    """

    training = True
    _buffers: Mapping[str, bool] = {}  # name -> whether `state_dict` includes it
    forward: Callable[..., Any]

    def __init__(self, *args: Never, **kwargs: Never) -> None:
        if args or kwargs:
            kind = type(self).__name__
            raise TypeError(
                f"{kind}() does not take arguments; make the module, then call it: {kind}()(x)"
                if args
                else f"{kind}() does not take {', '.join(kwargs)}; leave that out"
            )
        self.training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if initialise := vars(cls).get("__init__"):

            @functools.wraps(initialise)
            def then_name(self: Module, *args: Any, **kwargs: Any) -> None:
                initialise(self, *args, **kwargs)
                _named_parameters(self)  # `__setattr__` cannot see a list being appended to

            cls.__init__ = then_name  # type: ignore[method-assign]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with group(type(self).__name__, self):
            return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if name in self._buffers:
            if isinstance(old, Value) and value is not None:
                old.data = value
                return
            value = _as_buffer(value)
        elif _is_parameter(old) and isinstance(value, np.ndarray):
            raise TypeError(f"{name} is a parameter, which an array is not; assign to {name}.data")
        elif isinstance(value, _FOLLOWED):
            _named_parameters({name: value}, above=(id(self),))
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Array | None, persistent: bool = True) -> None:
        """Add state that is not trained. Floats become a Value; other data stays an array."""
        vars(self).update(
            {"_buffers": {**self._buffers, name: persistent}, name: _as_buffer(tensor)}
        )

    def named_parameters(self) -> list[tuple[str, Value]]:
        """Each parameter with its dotted path. A shared one comes once; frozen ones come too."""
        return _named_parameters(self)

    def parameters(self) -> list[Value]:
        """The parameters of this module and of those in it, to give to an optimiser."""
        return [p for _, p in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Array]]:
        """Each buffer with its dotted path."""
        return _once(entry for entry in _walk(self) if entry.is_buffer)

    def buffers(self) -> list[Array]:
        """The state that is not trained, such as running statistics."""
        return [buffer for _, buffer in self.named_buffers()]

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module and all those in it, with their dotted paths."""
        return [("", self), *_once(e for e in _walk(self) if isinstance(e.item, Module))]

    def modules(self) -> list[Module]:
        """This module and all those in it."""
        return [module for _, module in self.named_modules()]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on each module in this one, and then on this one."""
        _tell_children(self, lambda child: child.apply(fn))
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch on dropout and batch statistics, here and in every module inside."""
        self.training = mode
        _tell_children(self, lambda child: child.train(mode))
        return self

    def eval(self) -> Self:
        """Switch off dropout, and normalise with the running statistics."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze every parameter (with False), or thaw it."""
        for p in self.parameters():
            p.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's `.grad` to None; or, with False, those that exist to zeros."""
        for p in self.parameters():
            p.grad = None if set_to_none or grad_of(p) is None else 0

    def _state(self) -> dict[str, _Entry]:
        entries = [entry for entry in _walk(self) if entry.is_state]
        state = {entry.path: entry for entry in entries}
        if len(state) < len(entries):
            clash = next(entry.path for entry in entries if state[entry.path] is not entry)
            raise ValueError(f"two entries of this module have the path {clash!r}; rename one")
        return state

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the parameters and buffers, as arrays under PyTorch's keys."""
        return {path: np.array(numbers_of(e.item), order="C") for path, e in self._state().items()}

    def load_state_dict(self, state_dict: Mapping[str, Array], strict: bool = True) -> Unmatched:
        """Copy in a `state_dict()`, ours or PyTorch's. If it does not fit, nothing changes.

        With `strict=False`, missing and unexpected keys are returned instead of being an error.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"load_state_dict takes a dict, not a {type(state_dict).__name__}; pass "
                "tl.load(path) or other.state_dict()"
            )
        state, problems = self._state(), []
        new: dict[int, tuple[str, np.ndarray]] = {}
        for path in filter(state_dict.__contains__, state):
            item = state[path].item
            try:
                data = np.array(stored_numbers(state_dict[path]), item.dtype, order="C")
            except (TypeError, ValueError) as error:
                problems.append(f"{path}: {error}")
                continue
            twin, other = new.setdefault(id(item), (path, data))
            if data.shape != item.shape:
                problems.append(f"{path} has shape {data.shape}; expected {item.shape}")
            elif other is not data and not np.array_equal(other, data, equal_nan=True):
                problems.append(f"{path} differs from {twin}, to which it is tied")
        unmatched = Unmatched(
            [k for k, entry in state.items() if k not in state_dict and id(entry.item) not in new],
            [k for k in state_dict if k not in state],
        )
        for field, keys in unmatched._asdict().items():
            if keys and strict:
                problems.append(f"{field.replace('_', ' ')}: {', '.join(map(str, keys))}")
        if problems:
            for key in unmatched.unexpected_keys:
                if isinstance(inner := state_dict[key], Mapping) and inner.keys() & state.keys():
                    problems.append(f"this looks like a whole checkpoint; pass its entry [{key!r}]")
            heading = f"the state does not fit this {type(self).__name__}, so nothing was loaded:"
            raise StateMismatch("\n  ".join([heading, *problems]))
        for path, data in new.values():
            item = state[path].item
            if isinstance(item, Value):
                item.data = data
            else:
                item[...] = data
        return unmatched

    def extra_repr(self) -> str:
        """The settings that `repr` shows. By default, the attributes that are plain constants."""
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if name != "training" and not name.startswith("_") and _is_setting(value)
        )

    def __repr__(self) -> str:
        return _outline(self)


_LISTED = Module, Value, np.ndarray
_FOLLOWED = *_LISTED, list, tuple, dict


class Unmatched(NamedTuple):
    """The keys that `load_state_dict` could not pair up."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class StateMismatch(ValueError, RuntimeError):
    """A state that does not fit the module. PyTorch scripts catch this as a RuntimeError."""


def _as_buffer(data: Array | None) -> Value | np.ndarray | None:
    if data is None:
        return None
    data = array(numbers_of(data))
    return Value(data, requires_grad=False) if data.dtype.kind == "f" else np.array(data)


def _children(owner: Module, above: tuple[int, ...]) -> list[_Entry]:
    return [e for e in _walk(owner, "", above, deep=False) if isinstance(e.item, Module)]


_callers: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar("callers", default=())


def _tell_children(module: Module, call: Callable[[Module], object]) -> None:
    """Call a method of each child, which may override it. A link back to a parent is left out."""
    above = _callers.get()
    token = _callers.set((*above, id(module)))
    try:
        for _, child in _once(_children(module, above)):
            call(child)
    finally:
        _callers.reset(token)


def _outline(module: Module, above: tuple[int, ...] = ()) -> str:
    kind, settings, children = type(module).__name__, module.extra_repr(), _children(module, above)
    lines = [f"({e.path}): {_outline(e.item, (*above, id(module)))}" for e in children]
    body = "\n".join(filter(None, [settings, *lines])).replace("\n", "\n  ")
    return f"{kind}(\n  {body}\n)" if children else f"{kind}({settings})"


def _is_setting(x: object) -> bool:
    return all(map(_is_setting, x)) if type(x) is tuple else isinstance(x, int | float | str)


def functional_call(
    module: Module,
    parameters: Mapping[str, Array],
    args: Array | tuple[object, ...] = (),
    kwargs: Mapping[str, object] | None = None,
) -> Any:
    """Call `module` with some of its parameters replaced, which is how transforms reach them.

    def loss(weights, x, y):
        return tl.nn.mse_loss(tl.nn.functional_call(model, weights, x), y)

    gradients = tl.grad(loss)(model.state_dict(), x, y)

    The call runs on a stand-in, so `module` keeps its own parameters.
    """
    state = module._state()
    copies: dict[int, Any] = {}  # id of a member -> what takes its place
    for path, new in parameters.items():
        if path not in state:
            raise KeyError(f"{type(module).__name__} has no {path!r}; it has {', '.join(state)}")
        old, new = state[path].item, array(new)
        if new.shape != old.shape:
            raise ValueError(f"{path} has shape {new.shape}; expected {old.shape}")
        if id(old) in copies:
            raise ValueError(f"{path} is tied to an entry that is already given; leave it out")
        copies[id(old)] = _as_buffer(new) if state[path].is_buffer else new

    def replaced(x: Any) -> Any:
        """A copy of a module or container, with the new members in it."""
        if id(x) not in copies and isinstance(x, Module | list | dict):
            twin = copies[id(x)] = copy.copy(x)
            holder = vars(twin) if isinstance(twin, Module) else twin
            for key, member in _members(x):
                holder[key] = replaced(member)
        elif isinstance(x, Transformed) and (inner := replaced(x.f)) is not x.f:
            copies[id(x)] = copy.copy(x)
            copies[id(x)].f = inner
        elif isinstance(x, tuple):
            return getattr(x, "_make", tuple)(map(replaced, x))
        return copies.get(id(x), x)

    args = args if type(args) is tuple else (args,)
    return replaced(module)(*args, **(kwargs or {}))
