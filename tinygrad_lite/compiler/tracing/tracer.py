"""The stand-in for a plain array or number. Computing with it writes down a term."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.data import dtype_of, lift, shape_of
from ...core.modes import current_mode
from ...core.op import Op
from ...core.operand import TABLE, Operand
from ...core.value import Value
from ...ops import elementwise as ew
from ...ops.indexing import gather, scatter
from ...ops.shape import reshape, select
from ...ops.writes import at
from .errors import JitError
from .terms import Term, apply, constant, evaluate, kind_of

MAX_OBJECT_ARRAY = 10_000  # entries; `np.asarray(tracer)` makes a term for each
# On Python floats these give a Python float.
_ARITHMETIC = {ew.add, ew.subtract, ew.multiply, ew.divide, ew.power, ew.negative, ew.absolute}
_NOTHING: frozenset[Term] = frozenset()


def _in_place(compute: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: (self._write if self._is_array else lift)(compute(self, other))


class Tracer(Operand):
    """Behaves as the ndarray, NumPy scalar or (if `weak`) Python float that it stands for.

    If it was computed from captured arrays alone, `captured` lists them. Python may then look at
    its numbers after all, at the price of comparing those arrays on each call.
    """

    __slots__ = ("owner", "_term", "weak", "captured", "exposed", "source", "zero_d")

    def __init__(
        self, trace: Any, term: Term, weak: bool = False, captured: frozenset[Term] | None = None
    ) -> None:
        self.owner, self._term, self.weak, self.captured = trace, term, weak, captured
        self.exposed = False  # the user got it from `.data` or `.grad`, and may change it
        self.zero_d = False  # an array with no axes, which unlike a scalar can change in place
        self.source: Any = None  # for a view: (base, op, params, the base's term at the time)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._term.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._term.dtype

    @property
    def _is_array(self) -> bool:
        return self.zero_d or bool(self.shape)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that `isinstance(x, np.ndarray)` takes the branch that it takes without `jit`."""
        return float if self.weak else np.ndarray if self._is_array else self.dtype.type

    @staticmethod
    def _apply(op: Op, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
        trace = current_mode().trace
        if not op.builtin and any(type(p) is Tracer for p in params.values()):
            return _with_params_as_arguments(op, args, params)
        tracers = [x for x in args if type(x) is Tracer]
        if any(x.owner is not trace for x in tracers):
            return op(
                *(x._stray() if type(x) is Tracer and x.owner is not trace else x for x in args),
                **params,
            )
        if op.composite:
            result = op.forward(*args, **params)
            return result.copy() if any(result is x for x in args) else result
        if op is gather or op is scatter:
            for index, n in zip(args[1:], params.get("shape", shape_of(args[0])), strict=False):
                _check_index(index, n)

        terms = [x.term if type(x) is Tracer else constant(x) for x in args]
        weak = [x.weak if type(x) is Tracer else type(x) in (int, float) for x in args]
        if op.elementwise and any(x.weak for x in tracers):
            kinds = [1.0 if w else kind_of(t)(1) for t, w in zip(terms, weak, strict=True)]
            cast = {"dtype": np.result_type(*kinds)}
            terms = [
                apply(ew.astype, [t], cast) if w and t.dtype.kind == "f" else t
                for t, w in zip(terms, weak, strict=True)
            ]
        captured = None
        if all(x.captured is not None for x in tracers):
            captured = _NOTHING.union(*(x.captured or () for x in tracers))
        result = Tracer(trace, apply(op, terms, params), all(weak) and op in _ARITHMETIC, captured)
        if result.weak and op in (ew.divide, ew.power):  # where Python raises an error
            np.isfinite(result)._require()
        if not op.builtin or op.module.endswith(("linalg", "decompositions")):
            trace.risky.append(result.term)
        if op.view and result.shape:
            result.source = args[0], op, params, terms[0]
        return result

    # Looking at the numbers

    def _plain(self, purpose: str) -> Any:
        if self.owner is not current_mode().trace:
            return self._stray()
        return self.owner.look(self, purpose)

    def _stray(self) -> Any:
        """To another thread, or after the trace, a captured array is just the array."""
        if self.captured is None:
            raise JitError(
                "this stand-in was kept from a jit trace that is over; return it instead"
            )
        return self._term.value if self._term.is_input else evaluate(self._term)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        symbolic = self.captured is None and self.dtype.kind == "f"
        if symbolic and (dtype is None or dtype.kind == "O") and self.size <= MAX_OBJECT_ARRAY:
            return self._entries()
        return super().__array__(dtype, copy)

    def __bool__(self) -> bool:
        truth = self if self.dtype == bool else self != 0
        return bool(truth._plain("an `if`, `while` or bool()") if type(truth) is Tracer else truth)

    def __index__(self) -> int:
        if self.shape or self.dtype.kind == "f":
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

    def __round__(self, digits: int | None = None) -> Any:
        return int(np.round(self)) if digits is None else np.round(self, digits)

    def __hash__(self) -> int:
        return hash(self._plain("a key of a dict or a set"))

    __trunc__ = __int__

    def _text(self, show: Callable[[Any], str]) -> str:
        if self.owner is not current_mode().trace:
            known = self.captured is not None
            return show(self._stray()) if known else f"<{self.dtype}{list(self.shape)}, traced>"
        return self.owner.text(self, show)

    def __format__(self, spec: str) -> str:
        return self._text(lambda x: format(x, spec))

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "flags" or not hasattr(np.ndarray, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if name == "view":
            raise AttributeError("under jit, an array has no .view; use .reshape(...)")
        return getattr(self._plain(f".{name}"), name)

    def _require(self) -> None:
        """If any entry is false in some call, that call runs the plain function."""
        self.owner.failures.append(np.max(~self).term)

    # Copies and changes in place. A term never changes; the tracer moves on to a new one.

    def copy(self, order: str = "K") -> Tracer:  # type: ignore[override]
        term = self.term
        return Tracer(self.owner, term, self.weak, self.captured)

    __copy__ = __deepcopy__ = copy

    def _like(self, array: Any) -> Tracer:
        return Tracer(self.owner, constant(array), captured=_NOTHING)

    def _thaw(self) -> Tracer:
        if self.exposed:
            return self
        public = self.copy()
        public.exposed, public.weak = True, not self.shape and self.dtype == np.float64
        return public

    @property
    def term(self) -> Term:
        if self.source:
            base, op, params, seen = self.source
            if base.term is not seen:  # the base has changed, and a view shows that
                self._check_is_view()
                self._term, self.captured = apply(op, [base.term], params), base.captured
                self.source = base, op, params, base.term
        return self._term

    def _check_is_view(self) -> None:
        if self.source[1] is reshape and self.source[0].source:
            raise JitError(
                "under jit, a reshaped view and its base cannot be changed in place, as NumPy may "
                "or may not have copied; write `x = x + ...`, or .copy() the reshaped array"
            )

    def _write(self, new: Any) -> Any:
        if isinstance(new, Value):
            raise TypeError("a plain array cannot hold a Value; write `array = array + value`")
        if self.owner is not current_mode().trace:
            np.copyto(self._stray(), new)
            return self._stray()
        if not np.can_cast(dtype_of(new), self.dtype, "same_kind"):
            raise TypeError(f"cannot store {dtype_of(new)} in an array of {self.dtype}")
        new = (new if type(new) is Tracer else self._like(new)).astype(self.dtype)
        new = new if new.shape == self.shape else np.broadcast_to(new, self.shape)
        if not self.source:
            self._term, self.captured = new.term, new.captured
            return self
        self._check_is_view()
        base, op, params, _ = self.source
        if op is select:
            base[params["key"]] = new
        else:  # the rule of a reshape or a transpose is its inverse
            base._write(op.rules[0](new, None, base, **params))
        return self

    def __setitem__(self, key: Any, values: Any) -> None:
        if isinstance(values, Value):
            values = values._plain("assignment into a plain array")
        self._write(at(self)[key].set(values))

    def fill(self, value: Any) -> None:
        self[...] = value

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __imod__, __ifloordiv__ = _in_place(operator.mod), _in_place(operator.floordiv)
    __iand__, __ior__, __ixor__ = map(_in_place, (operator.and_, operator.or_, operator.xor))


def _check_index(index: Any, n: int) -> None:
    if type(index) is Tracer:
        if index.size:
            ((index >= -n) & (index < n))._require()
    else:
        TABLE["broadcast"](False, shape=(n,))[index]  # NumPy raises if it is out of range


def _with_params_as_arguments(op: Op, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
    """A user's op whose keyword parameter is an input of the compiled function."""
    traced = {name: p for name, p in params.items() if type(p) is Tracer}
    weak, count = [p.weak for p in traced.values()], len(args)

    def forward(*arrays: Any) -> Any:
        now = [float(x) if w else x for x, w in zip(arrays[count:], weak, strict=True)]
        return op.compute(*arrays[:count], **params | dict(zip(traced, now, strict=True)))

    return Op(forward, (None,) * (count + len(traced)), op.name, module="")(*args, *traced.values())
