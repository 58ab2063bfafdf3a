"""Where NumPy's calls arrive: each finds its implementation, or is refused with the remedy.

Also here is what every implementation starts with: registering, and reading its arguments.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ..arrays.data import Array, lift
from ..arrays.operand import TABLE, NotPlain, Operand
from ..core.op import Op, Params, Rule
from ..graph.facts import ForeignOp
from ..graph.modes import current_mode
from ..graph.zero_d import as_ndarray
from .define import elementwise

Function = Callable[..., Array]
Arguments = tuple[Array, ...]
DType: TypeAlias = DTypeLike | None
Ints: TypeAlias = int | Sequence[int]  # such as a shape, or some axes
F = TypeVar("F", bound=Function)

# The rules of `scipy.special`'s ufuncs, by name. Each becomes an op when it is first used.
SCIPY: dict[str, Sequence[Rule | None]] = {}


class Unsupported(TypeError):
    """An argument that an implementation cannot honour."""


class PlainArrayError(NotPlain):
    def __str__(self) -> str:
        return (
            "a plain array cannot hold a gradient, as `array[i] = value`, `array += value` and "
            "`out=array` would need. Make it with np.zeros_like(value), or `import "
            "tinygrad_lite.numpy as np`, or write `array = array + value`. With that import, an "
            "array that no function of np made inside the transform needs `array = np.array(array)`"
        )


def implements(*functions: Function, using: tuple[object, ...] = ()) -> Callable[[F], F]:
    """Make the decorated function what these NumPy functions do when given a Value.

    One function can serve a family, such as `np.sum` and `np.prod`. Then `using` holds its first
    arguments, which tell the members apart.
    """

    def register(ours: F) -> F:
        TABLE.update(dict.fromkeys(functions, functools.partial(ours, *using) if using else ours))
        return ours

    return register


def call(function: Function, *args: Array, **kwargs: Array) -> Array:
    """Our version of a NumPy function, even where NumPy would not have handed it over."""
    return TABLE[function](*args, **kwargs)


# Reading arguments


def only(**arguments: tuple[object, Collection[object]]) -> None:
    """Refuse each argument, given as `name=(value, allowed values)`, that is not allowed."""
    for name, (value, allowed) in arguments.items():
        if value not in allowed:
            raise Unsupported(
                f"{name}={value!r} is not supported on Values; use one of {list(allowed)}"
            )


def array(x: object) -> Array:
    """`lift`, but a Python number comes back as a NumPy scalar, which has a shape and a dtype."""
    if isinstance(x, Operand):
        return x
    x = lift(x)
    if type(x) is int and not -(2**63) <= x < 2**64:  # NumPy would keep it as an object
        x = float(x)
    return x if hasattr(x, "shape") else np.asarray(x)[()]


def cast(x: Array, dtype: DType) -> Array:
    """`x` as an array of `dtype`, if one is given."""
    x = np.asarray(x, dtype)[()] if type(x) is int and dtype is not None else array(x)
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def inexact(x: Array) -> Array:
    """`x` as an array that can hold fractions: integers and booleans become float64."""
    x = array(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


def real_floats(x: Array) -> Array:
    """The same, for a function that has no meaning for complex numbers."""
    x = array(x)
    if x.dtype.kind == "c":
        raise TypeError("this function takes real numbers, not complex ones; use .real or abs()")
    return x if x.dtype.kind == "f" else x.astype(float)


def double(x: Array) -> Array:
    """`x` in double precision, or more if it has more."""
    x = array(x)
    return cast(x, np.promote_types(x.dtype, float))


# NumPy's two protocols

# These make an array, and reach us through `like=value`.
_MAKERS: set[object] = {
    *(np.zeros, np.ones, np.empty, np.eye, np.identity, np.arange, np.tri, np.fromfunction),
    *(np.full, np.array, np.asarray, np.asanyarray, np.ascontiguousarray),
}
# These give integers, booleans or text, so they need no rule.
_NO_GRADIENT = {
    *(np.searchsorted, np.digitize, np.argwhere, np.flatnonzero, np.lexsort, np.isin),
    *(np.argpartition, np.nanargmax, np.nanargmin, np.array_equiv, np.linalg.matrix_rank),
    *(np.may_share_memory, np.shares_memory, np.can_cast, np.min_scalar_type, np.common_type),
    *(np.array2string, np.array_repr, np.array_str),
}


@implements(Operand.__array_function__)
def call_function(function: Function, args: Arguments, kwargs: Params, like: Array = None) -> Array:
    ours = TABLE.get(function)
    if ours is None:
        if function in _MAKERS:
            return _made_like(like, function, args, kwargs)
        return _without_rule(function, args, kwargs)
    if kwargs.get("out") is not None:
        return _into(kwargs.pop("out"), call_function(function, args, kwargs))
    try:
        return ours(*args, **kwargs)
    except Unsupported as refusal:
        return _without_rule(function, args, kwargs, f"{_name(function)}: {refusal}")
    except TypeError:
        if _bound(ours, args, kwargs):
            raise
    # Our signature lacks one of the arguments. That is no harm if it only repeats a default.
    args, kwargs = _essentials(function, args, kwargs)
    if "out" in kwargs or _bound(ours, args, kwargs):
        return call_function(function, args, kwargs)
    takes = inspect.signature(ours).parameters
    extra = ", ".join(name for name in kwargs if name not in takes) or "these arguments"
    reason = f"{_name(function)} on a Value does not take {extra}, only ({', '.join(takes)})"
    if "dim" in kwargs:
        reason += "; write axis= for dim="
    return _without_rule(function, args, kwargs, reason)


def _bound(function: Function, args: Arguments, kwargs: Params) -> inspect.BoundArguments | None:
    """The arguments by name, if they fit the function."""
    try:
        return inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):  # in older NumPy, some functions have no signature
        return None


def _essentials(function: Function, args: Arguments, kwargs: Params) -> tuple[Arguments, Params]:
    """The same call without the arguments that repeat NumPy's defaults, and with `out` by name."""
    given = _bound(function, args, kwargs)
    if given is None:
        return args, {name: value for name, value in kwargs.items() if value is not None}
    out = given.arguments.pop("out", None)
    for name, value in list(given.arguments.items()):
        default = given.signature.parameters[name].default
        if name == "subok" or (type(value) is type(default) and value == default):
            del given.arguments[name]
    return given.args, given.kwargs if out is None else {**given.kwargs, "out": out}


def _made_like(like: Array, function: Function, args: Arguments, kwargs: Params) -> Array:
    """`np.zeros(n, like=value)` and its kin."""
    if not _operands((args, tuple(kwargs.values()))):
        return as_ndarray(like._like(function(*args, **kwargs)))
    if function is np.full:
        given = inspect.signature(np.full).bind(*args, **kwargs).arguments
        fill = array(given["fill_value"])
        return call(np.full_like, fill, fill, given.get("dtype"), shape=given["shape"])
    x = cast(args[0], args[1] if args[1:] else kwargs.get("dtype"))
    return as_ndarray(x.copy("K")) if function is np.array else x


def _into(out: Array, result: Array, where: Array = True) -> Array:
    """What `out=` does."""
    if not isinstance(out, Operand) and isinstance(result, Operand):
        if _wanted([result]) or result._batched:
            raise PlainArrayError
        result = result._plain("`out=`")
    result = array(result)
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot store {result.dtype} in an array of {out.dtype}")
    if np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"a result of shape {result.shape} does not fit `out`, of {out.shape}")
    out[...] = result if where is True else np.where(where, result, out)
    return out


@implements(Operand._find_ufunc)
def find_ufunc(ufunc: np.ufunc) -> Function | None:
    if ufunc not in TABLE and ufunc.__name__ in SCIPY and _is_scipys(ufunc):
        TABLE[ufunc] = elementwise(ufunc, *SCIPY[ufunc.__name__])
    return TABLE.get(ufunc)


@implements(Operand.__array_ufunc__)
def call_ufunc(ufunc: np.ufunc, how: str, args: Arguments, kwargs: Params) -> Array:
    if "out" in kwargs:
        outs = kwargs.pop("out")
        where = kwargs.pop("where", True) if how == "__call__" else True
        results = getattr(ufunc, how)(*args, **kwargs)
        if len(outs) == 1:
            return _into(outs[0], results, where)
        pairs = zip(outs, results, strict=True)
        return tuple(y if out is None else _into(out, y, where) for out, y in pairs)
    if how == "at":
        return TABLE[np.ufunc.at](ufunc, *args)
    if how == "outer":
        a, b = map(array, args)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **kwargs)
    if how != "__call__":
        method = getattr(ufunc, how)
        if method in TABLE:
            return call_function(method, args, kwargs)
        return _without_rule(method, args, kwargs, f"{_name(method)} is not supported")
    if ufunc.signature and kwargs and ufunc in TABLE and not isinstance(TABLE[ufunc], Op):
        return call_function(ufunc, args, kwargs)  # such as np.vecdot(a, b, axis=0)
    if kwargs.get("dtype") is not None:  # it is the result's, from which NumPy works out the rest
        given, wanted = [array(x) for x in args], np.dtype(kwargs.pop("dtype"))
        dtypes = ufunc.resolve_dtypes(
            (*(x.dtype for x in given), *[None] * ufunc.nout),
            signature=(*[None] * ufunc.nin, *[wanted] * ufunc.nout),
            casting=kwargs.pop("casting", "same_kind"),
        )
        return ufunc(*(x.astype(t) for x, t in zip(given, dtypes, strict=False)), **kwargs)
    # These change nothing in the numbers.
    kwargs = {k: v for k, v in kwargs.items() if k not in ("dtype", "order", "subok", "casting")}
    if kwargs:
        reason = f"{_name(ufunc)} on a Value does not take {', '.join(kwargs)}; where= needs out="
        return _without_rule(ufunc, args, kwargs, reason)
    if op := find_ufunc(ufunc):
        return op(*args)
    if ufunc.nout == 1 and not ufunc.signature and (current_mode().in_rule or not _wanted(args)):
        return Op(ufunc, (None,) * ufunc.nin, ufunc.__name__, elementwise=True)(*args)
    return _without_rule(ufunc, args, kwargs)


# Calls that have no rule


def _operands(x: object) -> list[Operand]:
    if isinstance(x, list | tuple):
        return [operand for item in x for operand in _operands(item)]
    return [x] if isinstance(x, Operand) else []


def _replace(x: Array, arrays: Iterator[Array]) -> Array:
    """`x` with the next of `arrays` in place of each of its operands."""
    if type(x) in (list, tuple):
        return type(x)(_replace(item, arrays) for item in x)
    return next(arrays) if isinstance(x, Operand) else x


def _wanted(args: object) -> bool:
    """Whether a gradient should flow through these arguments."""
    wanted = (getattr(x, "requires_grad", False) for x in _operands(args))
    return current_mode().recording and any(wanted)


def _without_rule(function: Function, args: Arguments, kwargs: Params, reason: str = "") -> Array:
    """Let NumPy make the call, provided that this loses nothing."""
    everything, name = (args, tuple(kwargs.values())), _name(function)
    operands = _operands(everything)
    batched = any(x._batched for x in operands)
    if (batched or _wanted(everything)) and function not in _NO_GRADIENT:
        raise TypeError(reason or _how_to_add(function, len(args)))

    def run(*arrays: Array) -> Array:
        positional, keywords = _replace(everything, iter(arrays))
        return function(*positional, **dict(zip(kwargs, keywords, strict=True)))

    if batched:
        op = ForeignOp(lambda *xs: array(run(*xs)), (None,) * len(operands), name)
        return op(*operands)
    if trace := current_mode().trace:
        return trace.opaque(functools.wraps(function)(run), operands)
    if function in _NO_GRADIENT:
        return run(*(x._look(name) for x in operands))
    return run(*(x._plain(reason or name) for x in operands))


def _is_scipys(function: Function) -> bool:
    return getattr(sys.modules.get("scipy.special"), function.__name__, None) is function


def _name(function: Function) -> str:
    """As users write it."""
    name, owner = function.__name__, getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{_name(owner)}.{name}"
    if getattr(np, name, None) is function:
        return f"np.{name}"
    if _is_scipys(function):
        return f"scipy.special.{name}"
    module = getattr(function, "__module__", None)
    return f"{module.replace('numpy', 'np')}.{name}" if module else name


def _how_to_add(function: Function, count: int) -> str:
    name, op = _name(function), function.__name__
    arguments = "x" if count == 1 else ", ".join(f"x{k}" for k in range(count))
    rule, one_result = f"lambda g, y, {arguments}:", getattr(function, "nout", 1) == 1
    if isinstance(function, np.ufunc) and not function.signature and one_result:
        rules = ", ".join([f"{rule} g * ..."] * count)
        lines = f"    tl.elementwise({name}, {rules})\n\nFrom then on {name} works on Values."
    else:
        rules = ", ".join([f"{rule} ..."] * count)
        short = f"    {op} = tl.primitive({name}, {rules})\n\nOr, if it has several results:\n\n"
        lines = (
            f"{short if one_result else ''}"
            f"    @tl.custom_gradient\n    def {op}({arguments}, **options):\n"
            f"        y = {name}({arguments}, **options)\n"
            f"        return y, lambda g: ({', '.join(['...'] * count)},)\n\n"
            f"Then call {op} in its place, and test it with tl.gradcheck."
        )
    return (
        f"{name} has no derivative rule. Add one, which turns the gradient g of the result y into "
        f"the gradient of each argument:\n\n{lines} If no gradient should flow, pass `.data`."
    )
