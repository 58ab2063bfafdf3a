"""Where NumPy's calls arrive: each finds its implementation, or is refused with the remedy."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..core.data import lift
from ..core.modes import current_mode
from ..core.op import Op
from ..core.operand import TABLE, Operand

F = TypeVar("F", bound=Callable[..., Any])

# What to do for a `scipy.special` ufunc, by name, once the user has imported SciPy.
SCIPY: dict[str, Callable[[Any], Any]] = {}
UFUNC_METHODS: dict[Any, Any] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.logical_or, "reduce"): np.any,
    (np.logical_and, "reduce"): np.all,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}


class Unsupported(TypeError):
    """An argument that an implementation cannot honour."""


def implements(*keys: Any) -> Callable[[F], F]:
    """Make the decorated function what these NumPy functions do when given a Value."""

    def register(function: F) -> F:
        TABLE.update(dict.fromkeys(keys, function))
        return function

    return register


def only(**arguments: tuple[Any, Any]) -> None:
    """Refuse each argument, given as `name=(value, allowed values)`, that is not allowed."""
    for name, (value, allowed) in arguments.items():
        if value not in allowed:
            raise Unsupported(
                f"{name}={value!r} is not supported on Values; use one of {list(allowed)}"
            )


def array(x: Any) -> Any:
    """`lift`, but a Python number comes back as a NumPy scalar, which has a shape and a dtype."""
    if isinstance(x, Operand):
        return x
    x = lift(x)
    return x if hasattr(x, "shape") else np.asarray(x)[()]


def call(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Our version of a NumPy function, even where NumPy would not have handed it over."""
    return TABLE[function](*args, **kwargs)


@implements("call function")
def call_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    implementation = TABLE.get(function)
    if implementation is None:
        return _without_rule(function, args, kwargs, None)
    try:
        return implementation(*args, **kwargs)
    except Unsupported as refusal:
        return _without_rule(function, args, kwargs, f"{_name(function)}: {refusal}")
    except TypeError:
        if _fits(implementation, args, kwargs):
            raise
    needed = _without_defaults(function, args, kwargs)
    if _fits(implementation, *needed):
        return call_function(function, *needed)
    takes = inspect.signature(implementation).parameters
    extra = ", ".join(name for name in needed[1] if name not in takes) or "these arguments"
    reason = f"{_name(function)} on a Value does not take {extra}, only ({', '.join(takes)})"
    reason += "; write axis= for dim=" * ("dim" in kwargs)
    return _without_rule(function, args, kwargs, reason)


def _fits(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        return bool(inspect.signature(function).bind(*args, **kwargs))
    except (TypeError, ValueError):  # in older NumPy, some functions have no signature
        return False


def _without_defaults(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The same call, less the arguments that only repeat NumPy's defaults."""
    if not _fits(function, args, kwargs):
        return args, {name: value for name, value in kwargs.items() if value is not None}
    bound = inspect.signature(function).bind(*args, **kwargs)
    parameters = bound.signature.parameters
    for name, value in list(bound.arguments.items()):
        default = parameters[name].default
        if type(value) is type(default) and value == default:
            del bound.arguments[name]
    return bound.args, {k: v for k, v in bound.kwargs.items() if k != "out" or v is not None}


@implements("find ufunc")
def find_ufunc(ufunc: np.ufunc) -> Any:
    if ufunc not in TABLE:
        name = ufunc.__name__.strip("_")
        if name in SCIPY and getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
            TABLE[ufunc] = SCIPY[name](ufunc)
    return TABLE.get(ufunc)


@implements("call ufunc")
def call_ufunc(ufunc: np.ufunc, how: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (ufunc, how) in UFUNC_METHODS:
        return call_function(UFUNC_METHODS[ufunc, how], args, {"axis": 0, **kwargs})
    if how == "outer":
        a, b = map(array, args)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **kwargs)
    if how != "__call__":
        method = getattr(ufunc, how)
        return _without_rule(method, args, kwargs, f"{_name(ufunc)}.{how} is not supported")
    if "out" in kwargs:
        out = kwargs["out"][0]
        if hasattr(out, "_write") and len(kwargs) == 1:  # a stand-in for a plain array
            return out._write(ufunc(*args))
        reason = (
            "a plain array cannot hold this result, so `array += value` and `out=` are not "
            "supported; write `array = array + value`"
        )
        if isinstance(out, Operand):
            raise TypeError("`out=` cannot write into a Value; use the result instead")
        return _without_rule(ufunc, args, kwargs, reason, opaque=False)
    if set(kwargs) == {"dtype"}:
        return ufunc(*(call(np.astype, array(x), kwargs["dtype"] or array(x).dtype) for x in args))
    if kwargs:
        reason = f"{_name(ufunc)} on a Value does not take {', '.join(kwargs)}; np.where selects"
        return _without_rule(ufunc, args, kwargs, reason)
    op = find_ufunc(ufunc)
    if op:
        return op(*args)
    if ufunc.nout == 1 and not ufunc.signature and (current_mode().in_rule or not _wanted(args)):
        return Op(ufunc, (None,) * ufunc.nin, ufunc.__name__, elementwise=True)(*args)
    return _without_rule(ufunc, args, kwargs, None)


def _operands(x: Any) -> list[Any]:
    if isinstance(x, list | tuple):
        return [operand for item in x for operand in _operands(item)]
    return [x] if isinstance(x, Operand) else []


def _replace(x: Any, new: Callable[[Any], Any]) -> Any:
    if type(x) in (list, tuple):
        return type(x)(_replace(item, new) for item in x)
    return new(x) if isinstance(x, Operand) else x


def _wanted(args: Any) -> bool:
    return current_mode().recording and any(
        getattr(x, "requires_grad", False) for x in _operands(args)
    )


def _without_rule(
    function: Any, args: Any, kwargs: dict[str, Any], reason: str | None, opaque: bool = True
) -> Any:
    """Let NumPy make the call, provided that this loses nothing."""
    everything = args, tuple(kwargs.values())
    operands = _operands(everything)
    if _wanted(everything) or any(x._traced for x in operands):
        raise TypeError(reason or _how_to_add(function))

    def run(*arrays: Any) -> Any:
        supply = iter(arrays)
        positional, keywords = _replace(everything, lambda _: next(supply))
        return function(*positional, **dict(zip(kwargs, keywords, strict=True)))

    trace = current_mode().trace
    if trace and opaque:
        return trace.opaque(functools.wraps(function)(run), operands)
    return run(*(x._plain(reason or _name(function)) for x in operands))


def _name(function: Any) -> str:
    name = function.__name__
    if getattr(np, name, None) is function:
        return f"np.{name}"
    if getattr(sys.modules.get("scipy.special"), name, None) is function:
        return f"scipy.special.{name}"
    module = getattr(function, "__module__", None)
    return f"{module.replace('numpy', 'np')}.{name}" if module else name


def _how_to_add(function: Any) -> str:
    name = _name(function)
    if isinstance(function, np.ufunc) and not function.signature:
        arguments = "x" if function.nin == 1 else ", ".join("abcdefgh"[: function.nin])
        rules = ", ".join([f"lambda g, y, {arguments}: g * ..."] * function.nin)
        lines = f"    tl.elementwise({name}, {rules})\n\nFrom then on {name} works on Values."
    else:
        op = function.__name__
        lines = (
            f"    {op} = tl.primitive({name}, lambda g, y, x: ...)\n    tl.gradcheck({op}, x)\n\n"
            f"Then call {op}(x) in its place."
        )
    return (
        f"{name} has no derivative rule. Add one, which turns the gradient g of the result y into "
        f"the gradient of the argument:\n\n{lines} If no gradient should flow, pass `.data`."
    )
