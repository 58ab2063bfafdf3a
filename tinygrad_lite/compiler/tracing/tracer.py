"""The stand-in for a plain array or number. Computing with it writes down a term."""

from __future__ import annotations

import bisect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arrays.data import Array, Shape, differentiable, shape_of
from ...arrays.operand import StandIn
from ...core.op import Op, Params
from ...graph.bundles import Bundle, Several
from ...graph.facts import COMPOSITE, ForeignOp, is_builtin
from ...graph.modes import current_mode, switch, unwatched
from ...ops import elementwise as ew
from ...ops.complex_parts import imag, real
from ...ops.indexing import picked
from ...ops.pieces import broadcast, gather, scatter
from ...ops.plain_views import lend
from ...ops.views import Link
from ...ops.writes import add_at, put_at
from .errors import JitError, RunPlain, describe, escaped
from .selection import Selection
from .several import several
from .terms import Term, apply, constant, evaluate, kind_of

MAX_OBJECT_ARRAY = 10_000  # entries; `np.asarray(tracer)` makes a term for each
# On Python floats these give a Python float.
_ARITHMETIC = {ew.add, ew.subtract, ew.multiply, ew.divide, ew.power, ew.negative, ew.absolute}
_ARITHMETIC |= {real, imag, ew.floor_divide, ew.remainder}
_RAISING = {ew.divide, ew.power, ew.floor_divide, ew.remainder}  # on those, in place of inf or NaN
_FIRST_INDEX = {gather: 1, scatter: 1, put_at: 2, add_at: 2}  # among their arguments
_OF_MEMORY = {"flags", "setflags", "strides", "base", "data", "ctypes", "resize"}


class Alarms(NamedTuple):
    """Booleans. If one is true in some call, what compiled code has computed there is not used."""

    failures: list[Term]  # a check has failed, so the plain function has to run
    nans: list[Term]  # a quick backward pass has ended in NaN, which a careful one may avoid


class TermWriter:
    """All that Tracers need in order to write down terms, while it is the mode's `trace`.

    A Trace is one. A pass of the compiler uses a bare one, to write its new terms as NumPy code.
    """

    def __init__(self) -> None:
        self.alarms = Alarms([], [])
        self.closed: list[int] = []  # the orders at which bodies that are over began and ended

    def wrote(self, result: Tracer) -> None:
        """Called with the result of each op."""

    def require(self, condition: Tracer) -> None:
        """If any entry is false in some call, that call runs the plain function."""
        self.alarms.failures.append(np.max(~condition).term)


class Tracer(StandIn):
    """Behaves as the ndarray, NumPy scalar or (if `weak`) Python float that it stands for.

    It is `fixed` if it was computed from captured arrays alone. Python may then look at its
    numbers after all, at the price of comparing those arrays on each call.
    """

    __slots__ = (
        *("owner", "_term", "weak", "fixed", "exposed", "zero_d"),
        *("_link", "_seen", "layout", "__weakref__"),
    )

    def __init__(self, trace: Any, term: Term, weak: bool = False, fixed: bool = False) -> None:
        self.owner, self._term, self.weak, self.fixed = trace, term, weak, fixed
        self.exposed = False  # the user got it from `.data` or `.grad`, and may change it
        self.zero_d = False  # an array with no axes, which unlike a scalar can change in place
        self._link: Link | None = None  # for a view
        self.layout = term  # it lies in memory as this does, whatever is later written into it

    @property
    def shape(self) -> Shape:
        return self._term.shape

    @property
    def dtype(self) -> np.dtype:
        return self._term.dtype

    @property  # type: ignore[misc]
    def __class__(self) -> Array:
        """So that `isinstance(x, np.ndarray)` takes the branch that it takes without `jit`."""
        if self.weak:
            return type(self.dtype.type(1).item())
        if sys._getframe(1).f_code.co_name.endswith("mul_dispatch"):
            return Tracer  # a sparse matrix would take an ndarray straight to native code
        return np.ndarray if self.shape or self.zero_d else self.dtype.type

    @staticmethod
    @unwatched
    def _apply(op: Op, args: Sequence[Array], params: Params) -> Array:
        trace = current_mode().trace
        may_inline = trace and isinstance(op, ForeignOp) and op.may_be_traced
        if may_inline and (inlined := trace.inline(op, args, params)) is not None:
            return inlined
        if not is_builtin(op) and any(type(p) is Tracer for p in params.values()):
            return _with_params_as_arguments(op, args, params)
        tracers = [x for x in args if type(x) is Tracer]
        if any(x.owner is not trace for x in tracers):
            own = (x._stray() if type(x) is Tracer and x.owner is not trace else x for x in args)
            return op(*own, **params)
        if op in COMPOSITE:
            result = op.forward(*args, **params)
            aliases = any(result is x for x in args) or getattr(result, "_link", None)
            return result.copy("K") if aliases else result

        _check_indices(op, args, params)
        terms = [x.term if type(x) is Tracer else constant(x) for x in args]
        fixed = all(x.fixed for x in tracers)
        if isinstance(op, Several):
            call, results = several(op, terms, params)
            trace.wrote(Tracer(trace, call))
            return Bundle(Tracer(trace, term, fixed=fixed) for term in results)
        weak = [x.weak if type(x) is Tracer else type(x) in (int, float, complex) for x in args]
        if op.elementwise and any(x.weak for x in tracers):
            terms = _given_way(terms, weak)
        result = Tracer(trace, apply(op, terms, params), all(weak) and op in _ARITHMETIC, fixed)
        if result.weak and op in _RAISING and differentiable(result.dtype):
            trace.require(np.isfinite(result))
        trace.wrote(result)
        return result

    # Looking at the numbers

    def _plain(self, purpose: str) -> Array:
        if self.owner is not current_mode().trace:
            return self._stray()
        return self.owner.look(self, purpose)

    def _stray(self) -> Array:
        """To another thread, or after the trace, a captured array is just the array."""
        if not self.fixed:
            raise JitError("this stand-in is from a jit trace that is over; return it instead")
        return self._term.value if self._term.is_input else evaluate(self._term)

    def _is_symbolic(self) -> bool:
        most = 1 if current_mode().in_rule else MAX_OBJECT_ARRAY  # an op does better as a call
        return not self.fixed and differentiable(self.dtype) and self.size <= most

    def _select(self, x: Array) -> Selection | None:
        is_mask = self.dtype == bool and self.shape and self.shape == x.shape
        is_traced = not self.fixed and self.owner is current_mode().trace
        return Selection(x.copy("K"), self.copy("K")) if is_mask and is_traced else None

    def _selected_from(self, part: Array) -> Array:
        return part.whole if type(part) is Selection and part.fits(self) else None

    def _sample(self) -> Array:
        """The numbers of this call, for a check that must not decide the result."""
        self.owner.saw_layout = True
        if self.layout is self.term:
            return evaluate(self.term)
        sample = np.empty_like(evaluate(self.layout))
        sample[...] = evaluate(self.term)
        return sample

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        array = super().__array__(dtype, copy)
        if array.flags.writeable or self.owner is not current_mode().trace:
            return array
        self.owner.lent = True
        return array if array.dtype == object else lend(self, array.copy())

    def item(self, *index: int) -> Array:
        if self.size != 1 or index or self.dtype.kind != "f":
            return super().item(*index)
        number = self.reshape(()).astype(np.float64).copy()
        number.weak = True
        return number

    def __array_function__(
        self, function: Callable[..., Array], types: object, args: Array, kwargs: Params
    ) -> Array:
        if function is np.array2string and args and args[0] is self:
            rest = args[1:]
            return self._text(lambda x: function(np.asarray(x), *rest, **kwargs))
        return super().__array_function__(function, types, args, kwargs)

    def __bool__(self) -> bool:
        truth = self if self.dtype == bool else self != 0
        return bool(truth._plain("an `if`, `while` or bool()") if type(truth) is Tracer else truth)

    def __index__(self) -> int:
        if self.shape or differentiable(self.dtype):
            raise TypeError("only an integer scalar can be used as a Python index")
        return operator.index(self._plain("a Python index"))

    def __int__(self) -> int:
        if self.dtype.kind == "f" and abs(self) < 2.0**62:  # all that counts is the whole part
            return int(self.astype(np.int64))
        return int(self._plain("int()"))

    def __floor__(self) -> int:
        return int(np.floor(self))

    def __ceil__(self) -> int:
        return int(np.ceil(self))

    def __round__(self, digits: int | None = None) -> Array:
        return int(np.round(self)) if digits is None else np.round(self, digits)

    def __hash__(self) -> int:
        return hash(self._plain("a key of a dict or a set"))

    __trunc__ = __int__

    def _text(self, show: Callable[[Array], str]) -> str:
        if self.owner is not current_mode().trace:
            unknown = f"<{self.dtype}{list(self.shape)}, traced>"
            return show(self._stray()) if self.fixed else unknown
        return self.owner.effects.text(self, show)

    def __format__(self, spec: str) -> str:
        return self._text(lambda x: format(x, spec))

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if name == "view":
            raise AttributeError("under jit, an array has no .view; use .reshape(...)")
        if name in _OF_MEMORY and self.owner is current_mode().trace:
            raise RunPlain(f"it uses an array's .{name}, {describe()}")
        return getattr(self._plain(f".{name}"), name)

    def _require(self) -> None:
        self.owner.require(self)

    # Copies and changes in place. A term never changes; the tracer moves on to a new one.

    def copy(self, order: str = "C") -> Tracer:
        term = self.term
        if order != "K" and len(term.shape) > 1:
            return np.copy(self, order)  # type: ignore[call-overload]
        copy = Tracer(self.owner, term, self.weak, self.fixed)
        copy.layout, copy.zero_d = self.layout, self.zero_d
        return copy

    def __deepcopy__(self, memo: dict[int, object]) -> Tracer:
        return self.copy("K")

    def _like(self, array: np.ndarray) -> Tracer:
        return Tracer(self.owner, constant(array), fixed=True)

    def _thaw(self) -> Tracer:
        if self.exposed:
            return self
        public = self.copy("K")
        public.exposed, public.zero_d = True, False
        public.weak = not self.shape and self.dtype == np.float64
        return public

    def _follow(self, link: Link) -> None:
        self._link, self._seen, self.zero_d = link, link.base.term, not self.shape

    @property
    def term(self) -> Term:
        link = self._link
        if link and link.base.term is not self._seen:  # the base has changed
            if link.shares_memory():
                self._seen, self.fixed = link.base.term, self.fixed and link.base.fixed
                if link.op is picked:
                    with switch(trace=self.owner):
                        self._term = picked(link.base, **link.params).term
                else:
                    self._term = apply(link.op, [self._seen], link.params)
            else:
                self._link = None
        if bisect.bisect(self.owner.closed, self._term.order) % 2 and not self._term.is_input:
            raise escaped()
        return self._term

    def _become(self, new: Array) -> None:
        if self.owner is not current_mode().trace:
            np.copyto(self._stray(), new)
        else:
            new = new if type(new) is Tracer else self._like(new)
            self._term, self.fixed, self._link = new.term, new.fixed, None


def _given_way(terms: list[Term], weak: list[bool]) -> list[Term]:
    """Cast those that stand for Python numbers to the dtype that NumPy would give them."""
    pairs = list(zip(terms, weak, strict=True))
    dtype = np.result_type(*(t.dtype.type(1).item() if w else kind_of(t)(1) for t, w in pairs))
    return [
        apply(ew.astype, [t], {"dtype": dtype})
        if w and (differentiable(t.dtype) or not t.is_constant)
        else t
        for t, w in pairs
    ]


def _check_indices(op: Op, args: Sequence[Array], params: Params) -> None:
    if op in _FIRST_INDEX:
        shape = params.get("shape", shape_of(args[0]))
        for index, n in zip(args[_FIRST_INDEX[op] :], shape, strict=False):
            if type(index) is not Tracer:
                broadcast(False, shape=(n,))[index]  # NumPy raises if it is out of range
            elif index.size:
                index.owner.require((index >= -n) & (index < n))


def _with_params_as_arguments(op: Op, args: Sequence[Array], params: Params) -> Array:
    """A user's op whose keyword parameter is an input of the compiled function."""
    traced = {name: p for name, p in params.items() if type(p) is Tracer}
    weak, count = [p.weak for p in traced.values()], len(args)

    def forward(*arrays: Array) -> Array:
        now = [float(x) if w else x for x, w in zip(arrays[count:], weak, strict=True)]
        return op.forward(*arrays[:count], **params | dict(zip(traced, now, strict=True)))

    return ForeignOp(forward, (None,) * (count + len(traced)), op.name)(*args, *traced.values())
