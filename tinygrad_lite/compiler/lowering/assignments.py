"""Cut a long program into assignments to memory, for `versions` and `templates`.

There may be a million terms, so this pass does little for each. A view is worked out to a place in
memory, and elementwise terms gather into formulas over such places.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...arrays.data import zeros_view
from ...core.node import by_order
from ...core.op import Op, Params
from ...graph.facts import is_builtin
from ...ops.elementwise import add, power
from ...ops.pieces import Key, assemble, broadcast, gather, scatter
from ...ops.products import matmul
from ...ops.views import reshape, select
from ...ops.writes import add_at, put, put_at
from ..rewriting.writes import box_of, has_rest
from ..tracing.loops.terms import result
from ..tracing.terms import REDUCTIONS, Term, as_number, is_huge, kind_of, leaf
from .boxes import MASKED_FROM, is_most
from .formulas import formula
from .lower import CHEAP, LONG, VIEWS, is_thin, needs_blas, viewed
from .statements import NeedsCopy, Shape, View, dense, load
from .versions import (
    COPY,
    INCREASE,
    Assignment,
    Form,
    Place,
    Version,
    in_place,
    new_array,
    version_of,
)

MANY = 16  # uses of a term, or pieces of an array
FAR = 32  # terms; a scalar or a running total whose last use is this far off goes into memory


class Formula(NamedTuple):
    """How to compute a term. For one in memory, the form has no op and there is one leaf."""

    form: Form
    leaves: tuple[Place, ...]


def assignments(
    terms: list[Term], inputs: dict[Term, View], outputs: list[tuple[Term, View]]
) -> Iterator[Assignment]:
    """The assignments that fill the outputs' views, in order."""
    plan = _Plan(terms, inputs)
    for term, view in outputs:
        if term.size:
            plan.place(term)
            plan.assign(COPY, [plan.formulas[term]], _given(view), term.shape)
    return in_place(plan.assignments, plan.overread)


class _Plan:
    def __init__(self, terms: list[Term], inputs: dict[Term, View]) -> None:
        self.assignments: list[Assignment] = []
        self.formulas: dict[Term, Formula] = {}
        self.forms: dict[object, Form] = {}
        self.overread: list[Place] = []  # what masks read past the ends of
        self.unfinished: dict[Term, View] = {}  # arrays that are being assembled
        self.uses = Counter([x for term in terms for x in term.inputs])
        self.user = {x: term for term in terms for x in term.inputs}
        self.results: dict[Term, list[Term]] = {}  # of each op that has several
        for term in terms:
            if term.op is result:
                self.results.setdefault(term.inputs[0], []).append(term)
        self.orders = _orders(terms)
        self.masked = _masked_pieces(terms)
        self.awaited = self._awaited_pieces(terms)
        for term in terms:
            if term.op is None:
                value = None if term.is_input else np.ascontiguousarray(term.value)
                view = inputs.get(term) or dense(term.shape, term.dtype, array=value)
                self.settle(term, _given(view))
                if term.shape in self.orders and self.uses[term] > MANY:
                    self.settle(term, self.copy(term))
            elif term.op is result:
                pass  # it came with the others
            elif not (is_builtin(term.op) and term.size and all(x.size for x in term.inputs)):
                self._alone(term)
            elif term.op.elementwise:
                self._elementwise(term)
            else:
                self.RULES.get(term.op, _Plan._alone)(self, term)
            for whole, k in self.awaited.get(term, ()):
                self._add_piece(whole, k)

    def form(
        self,
        op: Op,
        dtype: np.dtype,
        parts: list[Formula],
        params: Params | None = None,
        is_rigid: bool = False,
    ) -> Form:
        inputs = tuple([part.form for part in parts])
        key = op, dtype, repr(params) if params else "", is_rigid, inputs
        if key not in self.forms:
            self.forms[key] = Form(op, dtype, inputs, params or {}, 1, is_rigid)
        return self.forms[key]

    def settle(self, term: Term, view: View) -> None:
        """From now on, the term is read from this view."""
        kind = kind_of(term)
        if kind not in self.forms:
            self.forms[kind] = Form(None, term.dtype, kind=kind)
        self.formulas[term] = Formula(self.forms[kind], (Place(view, term.shape),))

    def place(self, term: Term) -> Place:
        """Where a term is in memory, after putting it there if need be."""
        if self.formulas[term].form.op:
            self.settle(term, self.copy(term))
        return self.formulas[term].leaves[0]

    def new(self, term: Term) -> View:
        return new_array(term.shape, term.dtype, self.orders.get(term.shape))

    def copy(self, term: Term, view: View | None = None) -> View:
        view = view or self.new(term)
        self.assign(COPY, [self.formulas[term]], view, term.shape)
        return view

    def assign(
        self, op: Op, parts: list[Formula], target: View, shape: Shape, *how: Any
    ) -> Assignment:
        new = Assignment(self.form(op, target.dtype, parts, *how), _leaves(parts), target, shape)
        self.assignments.append(new)
        return new

    def _alone(self, term: Term) -> None:
        """A term that gets no template, such as a call to NumPy."""
        leaves = tuple(map(self.place, term.inputs))
        results = [(t, new_array(t.shape, t.dtype)) for t in self.results.get(term, [term])]
        self.assignments.append(Assignment(None, leaves, results[0][1], (), (term, results)))
        for t, view in results:
            self.settle(t, view)

    def _compute(self, term: Term) -> None:
        if term.op is matmul and needs_blas(term):
            return self._alone(term)
        if term.op not in REDUCTIONS:
            self.place(term.inputs[0])
        view, parts = new_array(term.shape, term.dtype), [self.formulas[x] for x in term.inputs]
        # The tiles of a matrix product are laid out for its lengths.
        is_rigid = term.op is matmul and not is_thin(term)
        params = term.params if term.op in REDUCTIONS else {}
        self.assign(term.op, parts, view, term.shape, params, is_rigid)
        self.settle(term, view)

    def _elementwise(self, term: Term) -> None:
        parts = [self.formulas[x] for x in term.inputs]
        for k, x in enumerate(term.inputs):
            # Other numbers are read from memory, so steps that differ only in those share code.
            if x.is_constant and not x.shape and (is_huge(x) or (term.op is power and k == 1)):
                parts[k] = self._literal(x)
        inputs = tuple([part.form for part in parts])
        key = term.op, term.dtype, inputs, *term.params.values()
        form = self.forms.get(key)
        if form is None:
            if (cost := _cost(term)) is None:
                return self._alone(term)
            form = self.forms[key] = Form(term.op, term.dtype, inputs, term.params, cost)
        self._gather_up(term, form, parts)

    def _literal(self, term: Term) -> Formula:
        key = term.dtype, repr(term.value)
        return Formula(self.forms.setdefault(key, Form(None, term.dtype, literal=term)), ())

    def _gather_up(self, term: Term, form: Form, parts: list[Formula]) -> None:
        """Leave the term a formula, unless computing it at each use would cost more."""
        self.formulas[term] = Formula(form, _leaves(parts))
        uses, user = self.uses[term], self.user.get(term, term)
        is_far = user.order > term.order + FAR
        if uses > 1:
            keep = form.cost > CHEAP or uses > MANY or (is_far and not term.shape)
        else:
            keep = form.cost > LONG or (is_far and term.op is user.op is add)
        if keep:
            self.place(term)

    def _view(self, term: Term) -> None:
        (x,) = term.inputs
        try:
            self.settle(term, viewed(self.place(x).view, term))
        except NeedsCopy:
            self.settle(term, viewed(self.copy(x, new_array(x.shape, x.dtype)), term))

    # Writes

    def changeable(self, term: Term) -> View:
        """All of a version that holds the term, and that a write might take over."""
        form, leaves = self.formulas[term]
        return leaves[0].view if form.op is None and leaves[0].is_all() else self.copy(term)

    def write(self, op: Op, parts: list[Formula], old: View, shape: Shape, key: Key) -> View:
        """The next version after `old`, an array of `shape` whose part at `key` changes."""
        new = View(Version(old.buffer.nbytes), *old[1:])
        extent = zeros_view(shape, old.dtype)[key].shape
        self.assign(op, parts, new.indexed(shape, key), extent).changes = version_of(old)
        return new

    def _put(self, term: Term) -> None:
        x, values = term.inputs
        if term in self.masked:
            return self._masked_put(term)
        parts = [self.formulas[values]]
        self.settle(term, self.write(COPY, parts, self.changeable(x), term.shape, **term.params))

    def _masked_put(self, term: Term) -> None:
        """A write to most of an array. If it cannot be in place, one pass makes the new version."""
        x, values = term.inputs
        fill = as_number(values)
        old, new = self.formulas[x], self._literal(fill) if fill else self.formulas[values]
        form = self.form(put, term.dtype, [old, new], term.params, is_rigid=True)
        if fill:
            return self._gather_up(term, form, [old, new])
        self.overread += new.leaves
        whole = self.formulas[term] = Formula(form, old.leaves + new.leaves)
        if old.form.op or not old.leaves[0].is_all():
            return self.settle(term, self.copy(term))
        view = self.write(COPY, [new], self.changeable(x), term.shape, **term.params)
        copying = self.form(COPY, term.dtype, [whole])
        self.assignments[-1].instead = Assignment(copying, whole.leaves, view, term.shape)
        self.settle(term, view)

    def _write_at(self, term: Term) -> None:
        old, parts = self.changeable(term.inputs[0]), [self.formulas[x] for x in term.inputs[1:]]
        self.settle(term, self.write(term.op, parts, old, term.shape, ()))

    def _assemble(self, term: Term) -> None:
        masked = self.masked.get(term, ())
        if masked:
            parts = [self.formulas[term.inputs[k]] for k in masked]
            keys = tuple(term.params["keys"][k] for k in masked)
            self.overread += _leaves([p for p, key in zip(parts, keys, strict=True) if key])
            view = self.unfinished[term] = self.new(term)
            new = self.assign(assemble, parts, view, term.shape, term.params | {"keys": keys}, True)
            form, (rest, *_) = parts[0]
            is_alike = rest.shape == term.shape and rest.view[1:] == view[1:]
            if form.op in (None, put) and is_alike and rest.is_all():  # it may be overwritten
                new.instead, new.changes = dataclasses.replace(new), version_of(rest.view)
        for k in range(has_rest(term), len(term.inputs)):
            if k not in masked and not self._is_early(term, k):
                self._add_piece(term, k)
        self.settle(term, self.unfinished.get(term) or self.copy(term.inputs[0]))

    def _add_piece(self, whole: Term, k: int) -> None:
        view, tiles = self.unfinished.get(whole), whole.params["tiles"]
        if view is None and has_rest(whole):
            view = self.changeable(whole.inputs[0])
        elif view is None:
            view = self.new(whole)
            if not tiles:
                self.assign(COPY, [self._literal(leaf(whole.dtype.type(0)))], view, whole.shape)
        piece, key = self.formulas[whole.inputs[k]], whole.params["keys"][k]
        op = COPY if tiles else INCREASE
        self.unfinished[whole] = self.write(op, [piece], view, whole.shape, key)

    def _is_early(self, whole: Term, k: int) -> bool:
        """Whether a piece is added as soon as it can be, so that it need not be kept."""
        piece = whole.inputs[k]
        waits = not (whole.params["tiles"] or as_number(piece)) and piece.order + FAR < whole.order
        return (waits or len(whole.inputs) > MANY) and whole not in self.masked

    def _awaited_pieces(self, terms: list[Term]) -> dict[Term, list[tuple[Term, int]]]:
        """The early pieces, by the last term that each must wait for."""
        awaited = defaultdict(list)
        for term in terms:
            if term.op is assemble:
                rest = term.inputs[: has_rest(term)]
                for k in range(len(rest), len(term.inputs)):
                    if self._is_early(term, k):
                        awaited[max([*rest, term.inputs[k]], key=by_order)].append((term, k))
        return awaited

    RULES: dict[Op, Callable[[_Plan, Term], None]] = {
        put: _put,
        assemble: _assemble,
        **dict.fromkeys([put_at, add_at], _write_at),
        **dict.fromkeys([*VIEWS, broadcast], _view),
        **dict.fromkeys([*REDUCTIONS, matmul, gather, scatter], _compute),
    }


def _given(view: View) -> View:
    return View(Version(view.buffer.nbytes, view.buffer), *view[1:])


def _leaves(parts: list[Formula]) -> tuple[Place, ...]:
    return tuple([place for part in parts for place in part.leaves])


def _cost(term: Term) -> int | None:
    """Of an elementwise op alone; or None if NumPy must compute it."""
    expr = formula(term, [load(dense((), x.dtype)) for x in term.inputs])
    squares = term.op is power and term.inputs[1].is_constant and np.all(term.inputs[1].value == 2)
    return None if expr is None else 1 if squares else max(expr.cost, 1)


def _orders(terms: list[Term]) -> dict[Shape, Shape]:
    """Arrays of a shape that is mostly cut into columns get their last axis first in memory."""
    cuts: Counter[tuple[Shape, bool]] = Counter()
    for term in terms:
        if term.op is reshape:  # which would have to copy
            cuts[term.inputs[0].shape, False] += term.size
        elif term.op is select and term.size > 1:
            shape, key = term.inputs[0].shape, term.params["key"]
            entries = [k for k in key if k is not None]
            if any(picks := [type(k) is int for k in entries]):
                cuts[shape, len(entries) == len(shape) and picks[-1]] += term.size
    return {
        shape: (len(shape) - 1, *range(len(shape) - 1))
        for (shape, are_columns), entries in cuts.items()
        if are_columns and entries > 2 * cuts[shape, False] + math.prod(shape)
    }


def _masked_pieces(terms: list[Term]) -> dict[Term, list[int]]:
    """Of writes that cover most of an array, the pieces that do.

    A mask holds for one box only, so it pays only where the same write comes again and again.
    """
    alike: dict[object, list[Term]] = defaultdict(list)
    large: dict[Term, list[int]] = {}
    for term in terms:
        if term.op is put or (term.op is assemble and not term.params["tiles"]):
            half = max(term.size, MASKED_FROM) / 2
            pieces = [k for k, x in enumerate(term.inputs) if x.size >= half]
            if any(keys := [_keys(term)[k] for k in pieces]) and len(pieces) <= 2 * MANY:
                alike[term.op, term.shape, term.dtype, repr(keys), *pieces].append(term)
                large[term] = pieces
    masked: dict[Term, list[int]] = {}
    for term, *others in alike.values():
        boxes = (box_of(term.shape, _keys(term)[k]) for k in large[term])
        if len(others) > 1 and all(is_most(box, term.shape, term.dtype) for box in boxes):
            masked |= dict.fromkeys([term, *others], large[term])
    return masked


def _keys(term: Term) -> tuple[Key, ...]:
    return term.params["keys"] if term.op is assemble else ((), term.params["key"])
