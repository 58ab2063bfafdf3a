"""Write LLVM instructions, on single numbers or on vectors of them."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from ..lowering.statements import BOOL, Expr

_INTEGER = {"add": "add", "subtract": "sub", "multiply": "mul", "and": "and", "or": "or"}
_INTEGER |= {"xor": "xor", "shift_left": "shl", "shift_right": "lshr"}
_FLOAT = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_LOGIC = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_COMPARE = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_INTRINSICS = {"absolute": "fabs", "multiply_add": "fmuladd", "arctan2": "atan2"}
_INTRINSICS |= {"arcsin": "asin", "arccos": "acos", "arctan": "atan"}


class Register(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_of(dtype: np.dtype[Any], lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = "double" if dtype.itemsize == 8 else "float"
    else:
        element = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def literal(value: Any, dtype: np.dtype[Any]) -> Register:
    if dtype.kind == "f":
        return Register("0x" + struct.pack(">d", value).hex(), dtype)
    return Register(str(int(value)), dtype)


def helper_symbol(name: str, dtype: np.dtype[Any], lanes: int) -> str:
    return f"tl.{name}.{dtype}.{lanes}"


class Loop(NamedTuple):
    name: str
    head: int  # the line of its first phi
    came_from: str
    first: Any
    counter: str
    before: dict[Any, Register]  # what it carries from one round to the next: at the start,
    inside: dict[Any, Register]  # and in the current round


class Builder:
    """The lines of one function, and what it needs from the rest of the module."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.block = "entry"
        self.declarations: set[str] = set()
        self.helpers: set[tuple[str, np.dtype[Any], int]] = set()  # shared functions it calls

    def line(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {text}")
        return name

    def advance(self, pointer: str, by: Any) -> str:
        return self.line(f"getelementptr i8, ptr {pointer}, i64 {by}") if by else pointer

    def open_loop(self, first: Any, last: Any, carried: dict[Any, Register]) -> Loop:
        name, came_from = f"loop{len(self.lines)}", self.block
        self.lines += [f"  br label %{name}", f"{name}:"]
        head, i = len(self.lines), self.line("")
        inside = {key: x._replace(name=self.line("")) for key, x in carried.items()}
        more = self.line(f"icmp slt i64 {i}, {last}")
        self.lines += [f"  br i1 {more}, label %{name}.body, label %{name}.end", f"{name}.body:"]
        self.block = f"{name}.body"
        return Loop(name, head, came_from, first, i, carried, inside)

    def close_loop(self, loop: Loop, step: int, after: dict[Any, Register]) -> dict[Any, Register]:
        """Given what one round makes of the carried values, returns what they end as."""
        flows = [("i64", loop.first, self.line(f"add nsw i64 {loop.counter}, {step}"))]
        flows += [(x.type, x.name, after[key].name) for key, x in loop.before.items()]
        for k, (kind, start, again) in enumerate(flows, loop.head):
            self.lines[k] += f"phi {kind} [{start}, %{loop.came_from}], [{again}, %{self.block}]"
        self.lines += [f"  br label %{loop.name}", f"{loop.name}.end:"]
        self.block = f"{loop.name}.end"
        return loop.inside

    def widen(self, x: Register, lanes: int) -> Register:
        """A single number, in each lane of a vector."""
        if x.lanes == lanes:
            return x
        if not x.name.startswith("%"):
            return Register(f"splat ({x})", x.dtype, lanes)
        vector = type_of(x.dtype, lanes)
        first = Register(self.line(f"insertelement {vector} poison, {x}, i32 0"), x.dtype, lanes)
        return self.shuffle(first, first, [0] * lanes)

    def shuffle(self, a: Register, b: Register, picks: Any) -> Register:
        if len(picks) == 1:
            return self.lane(a, picks[0])
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {k}' for k in picks)}>"
        return Register(self.line(f"shufflevector {a}, {b}, {mask}"), a.dtype, len(picks))

    def lane(self, x: Register, k: int) -> Register:
        return x if x.lanes == 1 else Register(self.line(f"extractelement {x}, i32 {k}"), x.dtype)

    def resize(self, x: Register, lanes: int) -> Register:
        """The first lanes of a vector; or all of them, with the last one repeated."""
        if x.lanes in (1, lanes):
            return self.widen(x, lanes)
        return self.shuffle(x, x, [min(k, x.lanes - 1) for k in range(lanes)])

    def pad(self, x: Register, used: int, lanes: int, filler: Register) -> Register:
        """The first `used` lanes of `x`, and `filler` in the others."""
        x = self.resize(x, lanes)
        if used == lanes:
            return x
        picks = [k if k < used else lanes for k in range(lanes)]
        return self.shuffle(x, self.widen(filler, lanes), picks)

    def fold(self, combine: str, x: Register) -> Register:
        """Combine a vector's lanes into one number, half against half."""
        if x.dtype == BOOL and x.lanes > 1 and combine == "maximum":  # one instruction on most CPUs
            bits = self.line(f"bitcast {x} to i{x.lanes}")
            return Register(self.line(f"icmp ne i{x.lanes} {bits}, 0"), BOOL)
        while x.lanes > 1:
            half = x.lanes // 2
            halves = (self.shuffle(x, x, range(k, k + half)) for k in (0, half))
            x = self.op(combine, x.dtype, *halves)
        return x

    def compute(self, expr: Expr, inputs: list[Register]) -> Register:
        if expr.kind == "number":
            return literal(expr.detail, expr.dtype)
        if expr.kind == "call" and expr.detail in self.VECTORISED:
            x = inputs[0]
            if x.lanes > 1 or expr.detail == "expm1":  # which LLVM lacks
                lanes = max(4, x.lanes)
                self.helpers.add((expr.detail, x.dtype, lanes))
                wide = self.resize(x, lanes)
                function = f"fastcc {wide.type} @{helper_symbol(expr.detail, x.dtype, lanes)}"
                self.declarations.add(f"declare {function}({wide.type}) nounwind")
                y = wide._replace(name=self.line(f"call {function}({wide})"))
                return self.resize(y, x.lanes)
        return self.op(expr.detail or expr.kind, expr.dtype, *inputs)

    VECTORISED = {"exp", "expm1", "log", "sin", "cos", "tanh"}

    def op(self, kind: str, dtype: np.dtype[Any], *inputs: Register) -> Register:
        lanes = max(x.lanes for x in inputs)
        inputs = tuple(self.widen(x, lanes) for x in inputs)
        a, b, family = inputs[0], inputs[-1], inputs[0].dtype.kind
        if kind == "cast":
            return self._cast(a, dtype)
        if kind in ("maximum", "minimum") and family != "b":  # as in NumPy, NaN wins
            wins = self.op("greater" if kind == "maximum" else "less", BOOL, a, b)
            if family == "f":
                wins = self.op("or", BOOL, wins, self.op("not_equal", BOOL, a, a))
            return self.op("where", dtype, wins, a, b)
        if kind == "where":
            text = f"select {a}, {inputs[1]}, {b}"
        elif kind == "bits":
            text = f"bitcast {a} to {type_of(dtype, lanes)}"
        elif kind in _COMPARE or kind in ("equal", "not_equal", "below"):
            text = f"{_comparison(kind, family)} {a}, {b.name}"
        elif kind == "negative":
            text = f"fneg {a}" if family == "f" else f"sub {a.type} zeroinitializer, {a.name}"
        elif family != "f":
            text = f"{(_INTEGER | _LOGIC if family == 'b' else _INTEGER)[kind]} {a}, {b.name}"
        elif kind in _FLOAT:
            text = f"{_FLOAT[kind]} {a}, {b.name}"
        else:
            suffix = ("" if lanes == 1 else f"v{lanes}") + f"f{8 * dtype.itemsize}"
            function = f"{a.type} @llvm.{_INTRINSICS.get(kind, kind)}.{suffix}"
            self.declarations.add(f"declare {function}({', '.join(x.type for x in inputs)})")
            text = f"call {function}({', '.join(map(str, inputs))})"
        return Register(self.line(text), dtype, lanes)

    def _cast(self, x: Register, dtype: np.dtype[Any]) -> Register:
        if type_of(dtype) == type_of(x.dtype):
            return x._replace(dtype=dtype)
        if x.dtype.kind == "f" and dtype.kind != "f":
            return self._to_integer(x, dtype)
        grows, signed = x.dtype == BOOL or dtype.itemsize > x.dtype.itemsize, x.dtype.kind == "i"
        if x.dtype.kind == "f":
            how = "fpext" if grows else "fptrunc"
        elif dtype.kind == "f":
            how = "sitofp" if signed else "uitofp"
        else:
            how = ("sext" if signed else "zext") if grows else "trunc"
        return Register(self.line(f"{how} {x} to {type_of(dtype, x.lanes)}"), dtype, x.lanes)

    def _to_integer(self, x: Register, dtype: np.dtype[Any]) -> Register:
        """As NumPy does: to a signed integer that has room, and then wrap around."""

        def convert(how: str, to: np.dtype[Any]) -> Register:
            y = Register(self.line(f"{how} {x} to {type_of(to, x.lanes)}"), to, x.lanes)
            # Out of range, LLVM's result is "poison", which could defeat a later bounds check.
            return y._replace(name=self.line(f"freeze {y}"))

        y = convert("fptosi", np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64))
        if dtype == np.uint64:
            negative = self.op("less", BOOL, x, literal(0.0, x.dtype))
            return self.op("where", dtype, negative, y, convert("fptoui", dtype))
        return self._cast(y, dtype)


def _comparison(kind: str, family: str) -> str:
    if kind in _COMPARE:
        return {"f": "fcmp o", "i": "icmp s"}.get(family, "icmp u") + _COMPARE[kind]
    if family == "f":
        return "fcmp oeq" if kind == "equal" else "fcmp une"
    return {"equal": "icmp eq", "not_equal": "icmp ne", "below": "icmp ult"}[kind]
