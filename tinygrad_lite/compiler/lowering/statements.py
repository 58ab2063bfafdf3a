"""The program as loops over memory: buffers, views of them, expressions and statements."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...arrays.data import Shape
from ...core.node import history, next_order
from ...ops.pieces import Key
from ..tracing.terms import Term

BOOL, INDEX, DOUBLE = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)


class Varying(int):
    """A length or stride that a template gets anew in each run. It counts as its largest value."""

    position: int  # among the template's numbers

    def __new__(cls, largest: int, position: int) -> Varying:
        self = super().__new__(cls, largest)
        self.position = position
        return self

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__


def widest(*shapes: Shape) -> Shape:
    """As `np.broadcast_shapes`, which would forget that a length varies."""
    axes = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(next((n for n in lengths if n != 1), 1) for lengths in axes)[::-1]


@dataclass(eq=False)
class Buffer:
    """A block of memory: an input or output array, a constant, or else scratch space."""

    nbytes: int
    variable: str | None = None  # for an array that differs from call to call, its Python name
    array: np.ndarray | None = None  # for one that does not, the array
    offset: int = 0  # where in that array it starts
    is_fixed: bool = False  # a loop reads the same numbers from it in each step
    is_padded: bool = False  # it can be given a margin
    margin: int = 0  # how far beyond each end it is read, for numbers that a mask then discards

    @property
    def is_scratch(self) -> bool:
        return self.variable is None and self.array is None


class View(NamedTuple):
    """Where entries lie in a buffer, in bytes, as in NumPy.

    Strides are aligned to the last axis and leading zeros are left out, so that broadcasting
    leaves a view as it is. An axis of length 1 has stride 0.
    """

    buffer: Buffer
    dtype: np.dtype
    offset: int = 0
    strides: Shape = ()

    def full(self, ndim: int) -> Shape:
        return (0,) * (ndim - len(self.strides)) + self.strides

    def moved(self, strides: Sequence[int], by: int = 0) -> View:
        lead = next((k for k, stride in enumerate(strides) if stride), len(strides))
        return View(self.buffer, self.dtype, self.offset + by, tuple(strides[lead:]))

    def transposed(self, axes: Sequence[int], ndim: int) -> View:
        strides = self.full(ndim)
        return self.moved([strides[k] for k in axes])

    def indexed(self, shape: Shape, key: Key | Sequence[slice]) -> View:
        """`view[key]`, for integers, slices and Nones."""
        assert Varying not in map(type, self.strides)  # an offset cannot vary
        axes = zip(shape, self.full(len(shape)), strict=True)
        strides, by = [], 0
        for k in key:
            n, stride = (1, 0) if k is None else next(axes)
            chosen = range(n)[slice(None) if k is None else k]
            if isinstance(chosen, range):
                strides.append(chosen.step * stride if len(chosen) > 1 else 0)
            by += stride * (chosen.start if isinstance(chosen, range) else chosen)
        return self.moved(strides + [stride for _, stride in axes], by)

    def windows(self, shape: Shape) -> View:
        """Overlapping runs along the last axis, as `sliding_window_view` gives in this shape."""
        *outer, step = self.full(len(shape) - 1)
        return self.moved([*outer, *(step if n > 1 else 0 for n in shape[-2:])])

    def is_all(self, shape: Shape) -> bool:
        """Whether this shows each entry of its buffer once."""
        size = self.dtype.itemsize
        for stride, n in sorted(zip(map(abs, self.full(len(shape))), shape, strict=True)):
            if n > 1 and stride != size:
                return False
            size *= n
        return size == self.buffer.nbytes

    def reshaped(self, old: Shape, new: Shape) -> View:
        """The same entries in a new shape. Raises NeedsCopy if they are not evenly spaced."""
        axes = [(n, stride) for n, stride in zip(old, self.full(len(old)), strict=True) if n > 1]
        strides, left, stride = [], 1, 0  # `left` entries of an evenly spaced run are still unused
        for n in reversed(new):
            while left % n:
                length, step = axes.pop()
                if left > 1 and step != left * stride:
                    raise NeedsCopy
                left, stride = left * length, stride if left > 1 else step
            strides.append(stride if n > 1 else 0)
            left, stride = left // n, stride * n
        return self.moved(strides[::-1])


class NeedsCopy(Exception):
    """No strides describe the reshaped entries."""


def dense(shape: Shape, dtype: np.dtype, order: Iterable[int] | None = None, **kind: Any) -> View:
    """A new buffer for the axes in `order`, outermost first. Other axes get stride 0."""
    strides, size = [0] * len(shape), dtype.itemsize
    for k in reversed(list(range(len(shape)) if order is None else order)):
        strides[k], size = size if shape[k] > 1 else 0, size * shape[k]
    return View(Buffer(size, **kind), dtype).moved(strides)


# Rough cycles for each entry, where that is more than one.
_COSTS = {"load": 0, "number": 0, "varying": 0, "divide": 4, "sqrt": 6, "call": 16}


def _operator(kind: str) -> Callable[[Expr, Expr | float], Expr]:
    return lambda a, b: a.op(kind, b)


class Expr:
    """One entry of an array, as a function of the loop indices. Equal ones are the same object.

    `detail` is a load's view, a number's value or a call's function. A load's input, if it has
    one, is a further offset in bytes.
    """

    __slots__ = ("kind", "dtype", "inputs", "detail", "cost", "order", "__weakref__")
    _known: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()
    kind: str
    dtype: np.dtype
    inputs: tuple[Expr, ...]
    detail: Any
    cost: int
    order: int

    def __new__(cls, kind: str, dtype: np.dtype, *inputs: Expr, detail: Any = None) -> Expr:
        key = kind, dtype, inputs, repr(detail) if kind == "number" else detail
        self = cls._known.get(key)
        if self is None:
            self = cls._known[key] = object.__new__(cls)
            self.kind, self.dtype, self.inputs, self.detail = kind, dtype, inputs, detail
            self.cost = _COSTS.get(kind, 1) + sum(x.cost for x in set(inputs))
            self.order = next_order()
        return self

    @property
    def view(self) -> View:
        """That of a load."""
        return self.detail

    def op(self, kind: str, *others: Expr | float, dtype: np.dtype | None = None) -> Expr:
        inputs = [x if isinstance(x, Expr) else number(x, self.dtype) for x in others]
        return Expr(kind, dtype or self.dtype, self, *inputs)

    def test(self, kind: str, other: Expr | float) -> Expr:
        return self.op(kind, other, dtype=BOOL)

    def choose(self, yes: Expr, no: Expr | float) -> Expr:
        no = no if isinstance(no, Expr) else number(no, yes.dtype)
        return Expr("where", yes.dtype, self, yes, no)

    def cast(self, dtype: np.dtype) -> Expr:
        if dtype == self.dtype:
            return self
        if self.kind == "number":
            return number(self.detail, dtype)
        return self.test("not_equal", 0) if dtype == BOOL else Expr("cast", dtype, self)

    def call(self, function: str, *others: Expr) -> Expr:
        return Expr("call", self.dtype, self, *others, detail=function)

    __add__, __sub__ = _operator("add"), _operator("subtract")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")


def number(value: float, dtype: np.dtype) -> Expr:
    if type(value) is Varying:
        return Expr("varying", INDEX, detail=value).cast(dtype)
    with np.errstate(all="ignore"):
        return Expr("number", dtype, detail=np.asarray(value).astype(dtype).item())


def load(view: View, *offset: Expr) -> Expr:
    return Expr("load", view.dtype, *offset, detail=view)


def loads_in(exprs: Iterable[Expr]) -> list[Expr]:
    return [e for e in history(exprs) if e.kind == "load"]


def varying_in(shape: Shape, exprs: list[Expr]) -> list[Varying]:
    """The numbers that vary in these loops and expressions."""
    numbers = [*shape]
    for e in history(exprs):
        numbers += e.view.strides if e.kind == "load" else [e.detail]
    return sorted({n for n in numbers if type(n) is Varying}, key=lambda n: n.position)


def rebuild(exprs: Sequence[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """The expressions, with `change` applied to each load."""
    new: dict[Expr, Expr] = {}
    for e in history(exprs):
        inputs = tuple([new[x] for x in e.inputs])
        new[e] = e if inputs == e.inputs else Expr(e.kind, e.dtype, *inputs, detail=e.detail)
        if e.kind == "load":
            new[e] = change(new[e])
    return [new[e] for e in exprs]


def move(expr: Expr, how: Callable[[View], View]) -> Expr:
    """Transposing, slicing or reshaping an expression is doing that to each view that it loads."""
    return rebuild([expr], lambda e: load(how(e.view), *e.inputs))[0]


def part_of(expr: Expr, shape: Shape, key: Sequence[slice]) -> Expr:
    return move(expr, lambda view: view.indexed(shape, key))


@dataclass(eq=False)
class Store:
    """`target = value`, or with `combine`, `target = combine(target, value)`.

    The target is written as a load from the place to write to.
    """

    target: Expr
    value: Expr
    combine: str | None = None  # "add", "multiply", "maximum" or "minimum"
    reduces: bool = False  # it starts from `combine`'s identity, not from what the target holds
    running: bool = False  # it reduces the last loop, and stores the total so far at each turn
    overwrites: bool = False  # earlier statements may have written or read the target

    @property
    def view(self) -> View:
        return self.target.view

    @property
    def reads(self) -> list[Expr]:
        return [self.value, *self.target.inputs]


class Carry(Store):
    """Not a store: in its kernel's next round, a load of `target` gives `value`.

    The kernel has another round as long as the value of its last Carry is true.
    """


@dataclass(eq=False)
class Kernel:
    """Stores that run in one nest of loops."""

    shape: Shape
    stores: list[Store]
    vector_axis: int | None = None
    lanes: int = 1
    is_product: bool = False  # a matrix product, whose loops are already laid out
    pinned: bool = False  # a copy for the next kernels, which would waste memory if made sooner
    serial: bool = False  # turns of its first loop write to the same places
    chunk: int = 0  # threads share out `chunk_axis` in chunks this long; 0 for no threads
    chunk_axis: int = 0

    @property
    def roots(self) -> list[Expr]:
        return [e for store in self.stores for e in (store.target, store.value)]

    def change_views(self, how: Callable[[View], View]) -> None:
        self.change_loads(lambda e: load(how(e.view), *e.inputs))

    def change_loads(self, change: Callable[[Expr], Expr]) -> None:
        new = iter(rebuild(self.roots, change))
        for store in self.stores:
            store.target, store.value = next(new), next(new)

    def views(self) -> list[View]:
        return [e.view for e in loads_in(self.roots)]

    def varying(self) -> list[Varying]:
        return varying_in(self.shape, self.roots)

    @property
    def written(self) -> list[View]:
        return [store.view for store in self.stores]

    @property
    def is_routine(self) -> bool:
        """Whether each round of the loops calls a routine, which rewrites a whole matrix."""
        return self.stores[0].value.kind == "routine"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def chunks(self) -> int:
        return math.ceil(self.shape[self.chunk_axis] / self.chunk) if self.chunk else 1


@dataclass(eq=False)
class Call:
    """A step that NumPy does: the op of `term`, on these views or Python numbers."""

    term: Term
    inputs: list[View | float]
    result: View

    def views(self) -> list[View]:
        return [x for x in (*self.inputs, self.result) if type(x) is View]

    @property
    def written(self) -> list[View]:
        return [self.result]


@dataclass(eq=False)
class Loop:
    """Steps that are repeated, while the counter is in range and nothing has told them to stop."""

    body: list[Step]
    control: np.ndarray  # the counter, the count that it stays below, and whether to go on
    by: int  # how far the counter moves after each round
    work: int  # roughly, the entries that one round computes
    held: list[View]  # what must last from one round to the next
    written: list[View]

    def views(self) -> list[View]:
        return self.held


@dataclass(eq=False)
class Template:
    """Kernels that run many times, with other buffers in the places of `parameters`."""

    kernels: list[Kernel] = field(default_factory=list)
    parameters: list[Buffer] = field(default_factory=list)
    numbers: Sequence[int] = ()  # the values of what is `Varying` in them


class Run(NamedTuple):
    """One use of a template: for each parameter, a buffer and where in it to start."""

    template: Template
    buffers: list[Buffer]
    offsets: list[int]


Step = Kernel | Call | Loop


def flattened(steps: Iterable[Step | Run]) -> Iterator[Step | Run]:
    """The steps, with those inside loops. A loop itself stands at each end of its body."""
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from (*flattened(step.body), step)
