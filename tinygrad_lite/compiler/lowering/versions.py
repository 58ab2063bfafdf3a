"""Let each write into an array cost what it touches.

A write makes a new version of the array. That takes over the memory of the old version, after
saving the slices of it that are still to be read, as those of a backward pass are. If they come to
most of the array, the new version gets memory of its own instead.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.op import Op, Params
from ...ops.elementwise import add
from ...ops.pieces import broadcast
from ...ops.writes import add_at, put_at
from ..tracing.terms import Term
from .statements import Buffer, Shape, View, dense

COPY, INCREASE = broadcast, add  # as the op of an assignment: `target = x`, and `target += x`


class Version(Buffer):
    """What an array holds between two writes. Several versions may share one `memory`."""

    def __init__(self, nbytes: int, given: Buffer | None = None) -> None:
        self.nbytes, self.memory = nbytes, given or Buffer(nbytes, is_padded=True)
        self.is_given = given is not None  # an input, an output or a constant
        self.late_reads: dict[Place, int] = {}  # a part of it -> the last assignment to read that
        self.is_written = False  # the last write into it has been dealt with
        self.overwrites: _Overwrites | None = None  # if the next version takes over its memory


def version_of(view: View) -> Version:
    assert isinstance(view.buffer, Version)
    return view.buffer


@dataclass(eq=False, slots=True)
class Place:
    """A view of a version, and its shape."""

    view: View
    shape: Shape

    def distinct(self) -> Shape:
        """The shape without the repeats that broadcasting made."""
        strides = self.view.full(len(self.shape))
        return tuple([n if stride else 1 for n, stride in zip(self.shape, strides, strict=True)])

    def is_all(self) -> bool:
        """Whether this is each entry of a version of our own, once."""
        return self.view.is_all(self.shape) and not version_of(self.view).is_given


@dataclass(eq=False)
class Form:
    """A formula, without the places that it reads or their shapes. Equal ones are the same object.

    With no op, it is a `literal` number, or else reads the next place, which holds a `kind`.
    """

    op: Op | None
    dtype: np.dtype
    inputs: tuple[Form, ...] = ()
    params: Params = field(default_factory=dict)
    cost: int = 0
    is_rigid: bool = False  # it holds for one shape only
    literal: Term | None = None
    kind: type | None = None

    def __post_init__(self) -> None:
        self.cost += sum(x.cost for x in self.inputs)
        self.is_rigid |= any(x.is_rigid for x in self.inputs)


@dataclass(eq=False, slots=True)
class Assignment:
    """`target = form(*leaves)`; or with no form, a term on the leaves that is lowered `alone`."""

    form: Form | None
    leaves: tuple[Place, ...]
    target: View
    shape: Shape
    alone: tuple[Term, list[tuple[Term, View]]] | None = None  # the term, and its results
    changes: Version | None = None  # for a write, the version before it
    instead: Assignment | None = None  # one that fills all of the new version, in a single pass
    saves: Sequence[Place] | None = None  # what to copy first; None if the old version stays

    @property
    def is_scattered(self) -> bool:
        return self.form is not None and self.form.op in (put_at, add_at)


@functools.lru_cache(maxsize=1024)
def _dense(shape: Shape, dtype: np.dtype, order: Shape | None = None) -> View:
    return dense(shape, dtype, order)


def new_array(shape: Shape, dtype: np.dtype, order: Shape | None = None) -> View:
    view = _dense(shape, dtype, order)
    return View(Version(view.buffer.nbytes), dtype, 0, view.strides)


def in_place(assignments: list[Assignment], overread: list[Place]) -> Iterator[Assignment]:
    """The assignments, and the copies that they need. Read each one's places before the next."""
    for time in reversed(range(len(assignments))):
        assignment = assignments[time]
        for place in assignment.leaves:
            version_of(place.view).late_reads.setdefault(place, time)
        if assignment.changes:
            _take_over(assignments, time, assignment.changes)
    views = [place.view for assignment in assignments for place in assignment.leaves]
    uses = Counter([version_of(view).memory for view in views + [a.target for a in assignments]])

    # Masks may read astray only in scratch memory. And each use of an input or an output needs its
    # address filled in on each call, which for many uses costs more than a copy.
    scratch = {version_of(place.view).memory for place in overread if place.view.strides}
    scratch |= {m for m, count in uses.items() if m.array is None and 64 * count > m.nbytes + 4096}
    for version, dtype in {version_of(view): view.dtype for view in views}.items():
        if version.is_given and version.memory in scratch:
            source, version.memory = Version(version.nbytes, version.memory), Buffer(version.nbytes)
            yield _copy_all(source, version, dtype)
    needless = {a for a in assignments if _moves_to_output(a, scratch)}

    for assignment in assignments:
        for place in assignment.saves or ():
            here, place.view = place.view, new_array(place.distinct(), place.view.dtype)
            yield _copy(here, place.view, place.distinct())
        old, target = assignment.changes, assignment.target
        if old and assignment.saves is None and assignment.instead:
            yield assignment.instead
        elif old and assignment.saves is None:
            yield from (_copy_all(old, target.buffer, target.dtype), assignment)
        elif assignment not in needless:
            yield assignment


def _take_over(assignments: list[Assignment], time: int, old: Version) -> None:
    """Give a write the memory of the old version, if that pays."""
    write = assignments[time]
    if old.is_written:  # a later write needs it, to take over or to copy
        return
    old.is_written = True
    new = version_of(write.target)
    overwrites = new.overwrites or _Overwrites(new.nbytes // write.target.dtype.itemsize)
    overwrites.pending.append((time, write))
    saves, room = [], max(old.nbytes // write.target.dtype.itemsize // 2, 1)
    for place, last in old.late_reads.items():
        needed_until = last - _reads_in_step(assignments[last], place)
        if time <= needed_until and overwrites.first(place) <= needed_until:
            saves.append(place)
            room -= math.prod(place.distinct())
            if room < 0:
                return
    write.saves, old.overwrites, old.memory = saves, overwrites, new.memory


def _reads_in_step(write: Assignment, place: Place) -> bool:
    """Whether an assignment reads each entry of a place before it might overwrite that entry."""
    same = place.shape == write.shape and place.view[1:] == write.target[1:]
    return not write.is_scattered and (same or not write.shape)


class _Overwrites:
    """For each entry of an array, the time of the next write to it."""

    def __init__(self, size: int) -> None:
        self.size, self.times = size, np.empty(0, np.int32)
        self.pending: list[tuple[int, Assignment]] = []  # latest first; entered only on demand
        self.anywhere = np.iinfo(np.int32).max  # of the next write whose indices are arrays

    def first(self, place: Place) -> int:
        if not self.times.size:
            self.times = np.full(self.size, self.anywhere, np.int32)
        for time, write in self.pending:
            if write.is_scattered:
                self.anywhere = time
            else:
                self._part(write.target, write.shape)[...] = time
        self.pending.clear()
        part = self._part(place.view, place.shape)
        return min(self.anywhere, part.min() if part.ndim else part.item())

    def _part(self, view: View, shape: Shape) -> np.ndarray:
        size = view.dtype.itemsize
        strides = [4 * stride // size for stride in view.full(len(shape))]
        return np.ndarray(shape, np.int32, self.times, 4 * view.offset // size, strides)


def _moves_to_output(copy: Assignment, scratch: set[Buffer]) -> bool:
    """If this copies an array to an output, try to have the array computed there instead."""
    output = version_of(copy.target)
    if not (output.is_given and output.memory.variable):
        return False
    (place,) = copy.leaves
    version = version_of(place.view)
    free = version.memory.is_scratch and version.memory not in scratch and not version.overwrites
    if free and place.is_all() and place.view[1:] == copy.target[1:]:
        version.memory.variable = output.memory.variable
        return True
    return False


@functools.cache
def _copying(dtype: np.dtype) -> Form:
    return Form(COPY, dtype, (Form(None, dtype, kind=dtype.type),))


def _copy(source: View, target: View, shape: Shape) -> Assignment:
    return Assignment(_copying(source.dtype), (Place(source, shape),), target, shape)


def _copy_all(source: Buffer, target: Buffer, dtype: np.dtype) -> Assignment:
    flat = _dense(shape := (source.nbytes // dtype.itemsize,), dtype)
    return _copy(flat._replace(buffer=source), flat._replace(buffer=target), shape)
