"""Write LLVM instructions with Python's operators, on single numbers or on vectors of them.

A `Register` names a number that the native code will have. So `a * b + 1` computes nothing: it adds
two instructions to the function that is being written.
"""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..lowering.statements import BOOL, INDEX
from ..machine import share

POINTER = np.dtype(object)

_INTEGER = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "sdiv", "and": "and"}
_INTEGER |= {"or": "or", "xor": "xor", "shift_left": "shl", "shift_right": "lshr"}
_LOGIC = _INTEGER | {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_FLOAT = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_INTRINSICS = {"absolute": "fabs", "multiply_add": "fmuladd", "arctan2": "atan2"}
_INTRINSICS |= {"arcsin": "asin", "arccos": "acos", "arctan": "atan"}
_COMPARISONS = {  # for floats, for signed integers and for the rest
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "below": ("", "icmp ult", "icmp ult"),  # 0 <= a < b
}

Key = TypeVar("Key", bound=Hashable)
Variables = dict[Key, "Register"]  # a register never changes, but which one a key stands for may


@functools.cache
def type_of(dtype: np.dtype, lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = "double" if dtype.itemsize == 8 else "float"
    else:
        element = {"b": "i1", "O": "ptr"}.get(dtype.kind, f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _operator(kind: str) -> Callable[[Register, Register | float], Register]:
    return lambda a, b: a.op(kind, b)


@dataclass(eq=False, slots=True)
class Register:
    code: Builder
    name: str
    dtype: np.dtype = INDEX
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __sub__, __mul__ = _operator("add"), _operator("subtract"), _operator("multiply")
    __rmul__, __truediv__ = __mul__, _operator("divide")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__, __ge__ = _operator("less"), _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]

    def op(self, kind: str, *others: Register | float) -> Register:
        """The operation that NumPy calls `kind`. A single number goes with each lane."""
        inputs = _widened(self, *(self.code.number(x, self.dtype) for x in others))
        a, b, family = inputs[0], inputs[-1], self.dtype.kind
        if kind in _COMPARISONS:
            how = _COMPARISONS[kind]["fi".find(family)]
            return self.code.new(f"{how} {a}, {b.name}", BOOL, a.lanes)
        if kind in ("maximum", "minimum") and family != "b":
            wins = a > b if kind == "maximum" else a < b
            return (wins | (a != a) if family == "f" else wins).choose(
                a, b
            )  # as in NumPy, NaN wins
        if kind == "negative":
            text = f"fneg {a}" if family == "f" else f"sub {a.type} zeroinitializer, {a.name}"
        elif family != "f":
            text = f"{(_LOGIC if family == 'b' else _INTEGER)[kind]} {a}, {b.name}"
        elif kind in _FLOAT:
            text = f"{_FLOAT[kind]} {a}, {b.name}"
        else:
            suffix = ("" if a.lanes == 1 else f"v{a.lanes}") + f"f{8 * a.dtype.itemsize}"
            return a.call(f"llvm.{_INTRINSICS.get(kind, kind)}.{suffix}", *inputs[1:])
        return self.code.new(text, a.dtype, a.lanes)

    def choose(self, yes: Register, no: Register | float) -> Register:
        """`np.where(self, yes, no)`."""
        test, yes, no = _widened(self, yes, self.code.number(no, yes.dtype))
        return self.code.new(f"select {test}, {yes}, {no}", yes.dtype, yes.lanes)

    def call(self, function: str, *others: Register, convention: str = "ccc") -> Register:
        """`function(self, *others)`, which returns the type of its first argument."""
        head, inputs = f"{convention} {self.type} @{function}", (self, *others)
        self.code.declarations.add(f"declare {head}({', '.join(x.type for x in inputs)}) nounwind")
        return self.code.new(f"call {head}({', '.join(map(str, inputs))})", self.dtype, self.lanes)

    # Types

    def convert(self, how: str, dtype: np.dtype) -> Register:
        return self.code.new(f"{how} {self} to {type_of(dtype, self.lanes)}", dtype, self.lanes)

    def cast(self, dtype: np.dtype) -> Register:
        """As NumPy's `astype`."""
        if type_of(dtype) == type_of(self.dtype):
            return Register(self.code, self.name, dtype, self.lanes)
        if dtype == BOOL:
            return self != 0
        grows = self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize
        signed = self.dtype.kind == "i"
        if self.dtype.kind == dtype.kind == "f":
            return self.convert("fpext" if grows else "fptrunc", dtype)
        if self.dtype.kind == "f":
            return self._to_integer(dtype)
        if dtype.kind == "f":
            return self.convert("sitofp" if signed else "uitofp", dtype)
        return self.convert(("sext" if signed else "zext") if grows else "trunc", dtype)

    def _to_integer(self, dtype: np.dtype) -> Register:
        """As NumPy does: to a signed integer that has room, and then wrap around."""
        roomy = np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
        y = self.convert("fptosi", roomy)
        if dtype == np.uint64:
            y = (self < 0).choose(y, self.convert("fptoui", dtype))
        # Out of range, LLVM's result is "poison", which could defeat a later bounds check.
        return self.code.new(f"freeze {y}", roomy, y.lanes).cast(dtype)

    # Vectors

    def shuffle(self, picks: Sequence[int], more: Register | None = None) -> Register:
        """These lanes of a vector. The numbers go on into the lanes of `more`."""
        if len(picks) == 1:
            return self.lane(picks[0])
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {k}' for k in picks)}>"
        text = f"shufflevector {self}, {more or self}, {mask}"
        return self.code.new(text, self.dtype, len(picks))

    def lane(self, k: Register | int) -> Register:
        if self.lanes == 1:
            return self
        return self.code.new(f"extractelement {self}, {self.code.number(k)}", self.dtype)

    def with_lane(self, k: Register | int, x: Register) -> Register:
        text = f"insertelement {self}, {x}, {self.code.number(k)}"
        return self.code.new(text, self.dtype, self.lanes)

    def resize(self, lanes: int) -> Register:
        """The first lanes of a vector; or all of them, with the last one repeated."""
        if self.lanes == lanes:
            return self
        if self.lanes > 1:
            return self.shuffle([min(k, self.lanes - 1) for k in range(lanes)])
        if not self.name.startswith("%"):  # a constant
            return Register(self.code, f"splat ({self})", self.dtype, lanes)
        return (
            Register(self.code, "poison", self.dtype, lanes).with_lane(0, self).shuffle([0] * lanes)
        )

    def pad(self, used: int, lanes: int, filler: Register) -> Register:
        """The first `used` lanes, and `filler` in the others."""
        picks = [k if k < used else lanes for k in range(lanes)]
        x = self.resize(lanes)
        return x if used == lanes else x.shuffle(picks, filler.resize(lanes))

    def fold(self, combine: str) -> Register:
        """Combine a vector's lanes into one number, half against half."""
        if self.lanes == 1:
            return self
        if self.dtype == BOOL and combine == "maximum":  # one instruction on most processors
            bits = self.code.new(f"bitcast {self} to i{self.lanes}").name
            return self.code.new(f"icmp ne i{self.lanes} {bits}, 0", BOOL)
        low, high = range(self.lanes // 2), range(self.lanes // 2, self.lanes)
        return self.shuffle(low).op(combine, self.shuffle(high)).fold(combine)

    # Pointers

    def advance(self, nbytes: Register | int) -> Register:
        if not nbytes:
            return self
        return self.code.new(f"getelementptr i8, {self}, {self.code.number(nbytes)}", POINTER)

    def load(self, dtype: np.dtype, lanes: int = 1) -> Register:
        return self.code.new(f"load {type_of(dtype, lanes)}, {self}, align 1", dtype, lanes)

    def store(self, value: Register) -> None:
        self.code.add(f"store {value}, {self}, align {value.dtype.itemsize}")

    # An integer as the address of 64-bit words, which several threads may share

    def word(self, k: Register | int) -> Register:
        return self.convert("inttoptr", POINTER).advance(8 * k)

    def __getitem__(self, k: Register | int) -> Register:
        return self.code.new(f"load atomic i64, {self.word(k)} acquire, align 8")

    def __setitem__(self, k: Register | int, value: Register | int) -> None:
        self.code.add(f"store atomic {self.code.number(value)}, {self.word(k)} release, align 8")

    def increase(self, k: int, by: int) -> Register:
        """Add to a word, with no other thread in between. Returns what it held before."""
        return self.code.new(f"atomicrmw add {self.word(k)}, i64 {by} acq_rel")

    def __call__(self, *words: Register | int) -> Register:
        """Call the C function at this address."""
        arguments = ", ".join(str(self.code.number(x)) for x in words)
        return self.code.new(f"call i64 {self.word(0).name}({arguments})")


def _widened(*inputs: Register) -> list[Register]:
    lanes = max(x.lanes for x in inputs)
    return [x.resize(lanes) for x in inputs]


def _phi(a: Register, block_a: str, b: Register, block_b: str) -> str:
    """`a` or `b`, depending on which of the blocks ran last."""
    return f"phi {a.type} [{a.name}, %{block_a}], [{b.name}, %{block_b}]"


class Builder:
    """The lines of one function, and the declarations of the functions that it calls."""

    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.block = "entry"
        self.declarations: set[str] = set()

    def add(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def new(self, instruction: str, dtype: np.dtype = INDEX, lanes: int = 1) -> Register:
        name = f"%v{len(self.lines)}"
        self.add(f"{name} = {instruction}")
        return Register(self, name, dtype, lanes)

    def number(self, x: Register | float, dtype: np.dtype = INDEX) -> Register:
        """A Python number as a constant. A register stays as it is."""
        if isinstance(x, Register):
            return x
        if dtype.kind == "f":
            return Register(self, "0x" + struct.pack(">d", dtype.type(x)).hex(), dtype)
        return Register(self, str(int(x)), dtype)

    def stack(self, words: int) -> Register:
        """The address of so many words, which last until the function returns."""
        return self.new(f"alloca i64, i64 {words}", POINTER).convert("ptrtoint", INDEX)

    def share(
        self, name: str, inputs: list[Register], result: Register, convention: str = "ccc"
    ) -> int:
        """Compile the function, so that all later code can call it. Returns its address."""
        head = (
            f"define {convention} {result.type} @{name}({', '.join(map(str, inputs))}) nounwind {{"
        )
        lines = [head, *self.lines, f"  ret {result}", "}", *self.declarations]
        return share(name, "\n".join(lines)).address(name)

    # Branches and loops

    def _end_block(self, instruction: str, next_block: str) -> str:
        """Returns the name of the block that has ended."""
        self.lines += [f"  {instruction}", f"{next_block}:"]
        ended, self.block = self.block, next_block
        return ended

    def _go_on_if(self, condition: Register, otherwise: str) -> None:
        block = f"then{len(self.lines)}"
        self._end_block(f"br {condition}, label %{block}, label %{otherwise}", block)

    @contextlib.contextmanager
    def when(self, condition: Register, changed: Variables[Key] | None = None) -> Iterator[None]:
        """`if condition`. Whatever the block puts in `changed` holds afterwards, if it has run."""
        changed = changed or {}
        end, came_from, before = f"end{len(self.lines)}", self.block, dict(changed)
        self._go_on_if(condition, end)
        yield
        last = self._end_block(f"br label %{end}", end)
        for key, x in before.items():
            changed[key] = self.new(_phi(x, came_from, changed[key], last), x.dtype, x.lanes)

    def leave(self, result: Register) -> None:
        """Return early."""
        self._end_block(f"ret {result}", f"unreachable{len(self.lines)}")

    @contextlib.contextmanager
    def loop(self, carried: Variables[Key]) -> Iterator[Callable[[Register], None]]:
        """Repeat the block, for as long as the conditions hold that it passes to what this yields.

        The block updates `carried` for the next round. Afterwards it is as the last round found it.
        """
        name, before = f"loop{len(self.lines)}", dict(carried)
        came_from, head = self._end_block(f"br label %{name}", name), len(self.lines)
        inside = {key: self.new("", x.dtype, x.lanes) for key, x in before.items()}
        carried |= inside
        yield lambda condition: self._go_on_if(condition, f"{name}.end")
        last = self._end_block(f"br label %{name}", f"{name}.end")
        for k, (key, x) in enumerate(before.items(), head):
            self.lines[k] += _phi(x, came_from, carried[key], last)
        carried |= inside

    @contextlib.contextmanager
    def each(
        self,
        first: Register | int,
        end: Register | int,
        step: int = 1,
        carried: Variables | None = None,
    ) -> Iterator[Register]:
        """`for i in range(first, end, step)`, with `carried` as in `loop`."""
        carried, counter = {} if carried is None else carried, object()
        carried[counter] = self.number(first)
        with self.loop(carried) as go_on_if:
            i = carried.pop(counter)
            go_on_if(i < end)
            yield i
            carried[counter] = self.new(f"add nsw {i}, {step}")
        del carried[counter]
