"""What the transforms share: the function object they return, and their way out of the graph."""

from __future__ import annotations

import functools
import inspect
import operator
import pkgutil
import types
from collections.abc import Callable, Sequence

from numpy import ndarray

from ..arrays.data import SCALARS, Array, differentiable, is_array, snapshot, thaw
from ..arrays.operand import NotPlain, Operand, StandIn
from ..core.node import Node
from ..core.value import Value, current, data_of
from ..graph.bundles import Bundle
from ..graph.modes import current_mode
from ..graph.whole import is_example, value_of
from ..graph.zero_d import as_ndarray
from .remedies import add_remedy
from .tree import Tree

Function = Callable[..., Tree]
Args = tuple[Tree, ...]
Kwargs = dict[str, Tree]


class Transformed:
    """The function `how(f, *options, args, kwargs)`. Unlike a closure, it can be pickled."""

    def __init__(self, how: Function, f: Function, *options: object) -> None:
        if not callable(f):
            raise TypeError(
                f"a transform takes a function, not a {type(f).__name__}: write tl.grad(f)(x), "
                "not tl.grad(f(x))"
            )
        self.how, self.f, self.options = how, f, options
        functools.update_wrapper(self, f, updated=())

    def __call__(self, /, *args: Tree, **kwargs: Tree) -> Tree:
        """The function may assign into its arguments, but the caller's arrays stay as they are.

        Most functions only read them, and work best on plain arrays. So those are first given
        read-only. If the function then turns out to write, it starts again on constant Values.
        """
        for loan in map(Loan, (_read_only, _assignable)):
            try:
                result = self.how(self.f, *self.options, loan.of(args), loan.of(kwargs))
                break
            except Exception as error:
                if not loan.may_have_caused(error):
                    add_remedy(error)
                    raise
        loan.settle()
        return result

    def __set_name__(self, owner: type, name: str) -> None:
        self.__name__ = name  # a bound method is pickled by this

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<{self.how.__name__.strip('_')} of {self.f!r}>"

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.how, findable(self.f), *self.options)


class Wrapper(Transformed):
    """The same, for a function that takes the arguments as they are."""

    def __call__(self, /, *args: Tree, **kwargs: Tree) -> Tree:
        return self.how(self.f, *self.options, args, kwargs)


class Loan:
    """Substitutes for the arrays among a function's arguments, in copies of their containers."""

    def __init__(self, convert: Callable[[Array], Array]) -> None:
        self.convert = convert
        self.lent: dict[int, tuple[Tree, Tree]] = {}  # by a substitute's id: it, and the original
        self.containers: list[tuple[Tree, Tree, list[Tree]]] = []

    def of(self, x: Tree) -> Tree:
        kind = type(x)
        if kind is tuple:
            substitute: Tree = tuple([self.of(item) for item in x])
        elif kind is list or kind is dict:
            given = x.values() if kind is dict else x
            if SCALARS.issuperset(map(type, given)):
                return x
            items = list(map(self.of, given))
            if all(map(operator.is_, given, items)):
                return x
            substitute = dict(zip(x, items, strict=True)) if kind is dict else items
            self.containers.append((x, substitute, _contents(substitute)))
        elif is_array(x):
            substitute = self.convert(x)
        else:
            return x
        self.lent[id(substitute)] = substitute, x
        return substitute

    def may_have_caused(self, error: Exception) -> bool:
        """Whether a write has failed, which may have been one into a read-only substitute."""
        if self.convert is not _read_only or not isinstance(error, ValueError | NotPlain):
            return False
        writes = isinstance(error.__cause__ or error, NotPlain) or "read-only" in str(error)
        return writes and any(isinstance(x, ndarray) for _, x in self.lent.values())

    def settle(self) -> None:
        """What the function has added to a list or a dict, or taken out, its caller should see."""
        for original, copy, before in self.containers:
            now = _contents(copy)
            if len(now) != len(before) or any(map(operator.is_not, now, before)):
                items = copy.values() if type(copy) is dict else copy
                items = [self.lent.get(id(x), (x, x))[1] for x in items]
                original.clear()
                if type(copy) is dict:
                    original.update(zip(copy, items, strict=True))
                else:
                    original.extend(items)


def _contents(container: list[Tree] | dict[object, Tree]) -> list[Tree]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _read_only(x: Array) -> Array:
    if isinstance(x, Operand):  # a copy of one of these shares its numbers
        if not isinstance(x, Value):
            return as_ndarray(x.copy("K"))
        is_state = x.op is None and (x.name or (x.requires_grad and type(x.node) is Node))
        return x if is_state else as_ndarray(as_it_is(x))  # parameters and buffers stay a model's
    view = x.view()
    view.setflags(write=False)
    return view


def _assignable(x: Array) -> Array:
    if isinstance(x, Value):
        return _read_only(x)
    return as_ndarray(Value(x, requires_grad=False) if differentiable(x.dtype) else x.copy("K"))


def as_it_is(x: Array) -> Array:
    """A Value with the same numbers and Node, which no assignment into `x` will change."""
    if not isinstance(x, Value):
        return x
    x = current().resolve(x)
    return value_of(x.node, snapshot(x._data, ours=True))


def sample_of(x: Array) -> Array:
    """The plain numbers that `x` has now, or that it stands for. They serve checks, not results."""
    if isinstance(x, Bundle):
        return Bundle(map(sample_of, x))
    x = x._data if isinstance(x, Value) else x
    return x._sample() if isinstance(x, StandIn) else x


def is_followed(node: Node) -> bool:
    """Whether a backward pass or a `vmap` further out depends on what happens to this Node."""
    return is_example(node) or (node.requires_grad and current_mode().recording)


def findable(f: Function) -> Function:
    """Pickle finds a function by name. If a decorator took that name, rename the function."""
    if inspect.isfunction(f) and "<" not in f.__qualname__:
        found, path = pkgutil.resolve_name(f"{f.__module__}:{f.__qualname__}"), f.__qualname__
        while found is not f and hasattr(found, "__wrapped__"):
            found, path = found.__wrapped__, path + ".__wrapped__"
        if found is f:
            f.__qualname__ = path
    return f


def reaches_outside(results: Sequence[Array], start: int) -> bool:
    """Whether these depend on a Value older than `start` that someone is still following."""
    todo = [current().resolve(x).node for x in results if isinstance(x, Value)]
    seen = set(todo)
    while todo:
        node = todo.pop()
        if is_followed(node):
            if node.order < start:
                return True
            for x in node.inputs:
                if x is not None and x not in seen:
                    seen.add(x)
                    todo.append(x)
    return False


def export(results: Sequence[Array], start: int, borrowed: Sequence[Array] = ()) -> list[Array]:
    """A transform's results: Values if they reach outside it, else plain data of their own."""
    return list(results) if reaches_outside(results, start) else to_plain(results, borrowed)


def to_plain(results: Sequence[Array], borrowed: Sequence[Array]) -> list[Array]:
    """Floats, and arrays that share no memory with each other or with those `borrowed`."""
    taken, plain = set(map(id, borrowed)), []
    for x in results:
        x = data_of(x)
        if type(x) is ndarray:
            x = x.copy() if x.base is not None or id(x) in taken else x
            taken.add(id(x))
        plain.append(thaw(x))
    return plain
