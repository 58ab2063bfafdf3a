"""Where NumPy's calls arrive: each finds its implementation, or is refused with the remedy."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..arrays.data import lift
from ..arrays.operand import TABLE, NotPlain, Operand
from ..core.op import Op
from ..graph.facts import ForeignOp
from ..graph.modes import current_mode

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


class PlainArrayError(NotPlain):
    def __str__(self) -> str:
        return (
            "a plain array cannot hold a gradient, as `array[i] = value`, `array += value` and "
            "`out=array` would need. Make it with np.zeros_like(value), or `import "
            "tinygrad_lite.numpy as np`, or write `array = array + value`"
        )


# These make an array, and reach us through `like=value`.
_MAKERS = (np.zeros, np.ones, np.empty, np.eye, np.identity, np.arange, np.tri, np.fromfunction)
_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
# These give integers, booleans or text, so they need no rule.
_NO_GRADIENT = {
    *(np.searchsorted, np.digitize, np.argwhere, np.flatnonzero, np.lexsort, np.isin),
    *(np.argpartition, np.nanargmax, np.nanargmin, np.array_equiv, np.linalg.matrix_rank),
    *(np.may_share_memory, np.shares_memory, np.can_cast, np.min_scalar_type, np.common_type),
    *(np.array2string, np.array_repr, np.array_str),
}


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


@implements(Operand.__array_function__)
def call_function(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], like: Any = None
) -> Any:
    implementation = TABLE.get(function)
    if implementation is None:
        if function in (*_MAKERS, *_CONVERTERS, np.full):
            return _made_like(like, function, args, kwargs)
        return _without_rule(function, args, kwargs, None)
    if kwargs.get("out") is not None:
        return _into(kwargs.pop("out"), call_function(function, args, kwargs))
    try:
        return implementation(*args, **kwargs)
    except Unsupported as refusal:
        return _without_rule(function, args, kwargs, f"{_name(function)}: {refusal}")
    except TypeError:
        if _fits(implementation, args, kwargs):
            raise
    given = (
        inspect.signature(function).bind(*args, **kwargs) if _fits(function, args, kwargs) else None
    )
    if given and given.arguments.get("out") is not None:  # it was given by position
        out = given.arguments.pop("out")
        return _into(out, call_function(function, given.args, given.kwargs))
    needed = _without_defaults(function, args, kwargs)
    if _fits(implementation, *needed):
        return call_function(function, *needed)
    takes = inspect.signature(implementation).parameters
    extra = ", ".join(name for name in needed[1] if name not in takes) or "these arguments"
    reason = f"{_name(function)} on a Value does not take {extra}, only ({', '.join(takes)})"
    reason += "; write axis= for dim=" * ("dim" in kwargs)
    return _without_rule(function, args, kwargs, reason)


def _made_like(like: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`np.zeros(n, like=value)` and its kin."""
    if not _operands((args, tuple(kwargs.values()))):
        return like._like(function(*args, **kwargs))
    if function is np.full:
        given = inspect.signature(np.full).bind(*args, **kwargs).arguments
        fill = array(given["fill_value"])
        return call(np.full_like, fill, fill, given.get("dtype"), shape=given["shape"])
    x, dtype = array(args[0]), args[1] if args[1:] else kwargs.get("dtype")
    return (
        x if function is not np.array and dtype in (None, x.dtype) else x.astype(dtype or x.dtype)
    )


def _into(out: Any, result: Any, where: Any = True) -> Any:
    """What `out=` does."""
    if not isinstance(out, Operand) and isinstance(result, Operand):
        if _wanted([result]) or result._traced:
            raise PlainArrayError
        result = result._plain("`out=`")
    result = array(result)
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot store {result.dtype} in an array of {out.dtype}")
    if np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"a result of shape {result.shape} does not fit `out`, of {out.shape}")
    out[...] = result if where is True else np.where(where, result, out)
    return out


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
        if name == "subok" or (type(value) is type(default) and value == default):
            del bound.arguments[name]
    return bound.args, {k: v for k, v in bound.kwargs.items() if k != "out" or v is not None}


@implements(Operand._find_ufunc)
def find_ufunc(ufunc: np.ufunc) -> Any:
    if ufunc not in TABLE:
        name = ufunc.__name__.strip("_")
        if name in SCIPY and getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
            TABLE[ufunc] = SCIPY[name](ufunc)
    return TABLE.get(ufunc)


@implements(Operand.__array_ufunc__)
def call_ufunc(ufunc: np.ufunc, how: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
    if how != "__call__" and getattr(ufunc, how) in TABLE:
        return call_function(getattr(ufunc, how), args, kwargs)
    if ufunc.signature and kwargs and ufunc in TABLE and not isinstance(TABLE[ufunc], Op):
        return call_function(ufunc, args, kwargs)  # such as np.vecdot(a, b, axis=0)
    if (ufunc, how) in UFUNC_METHODS:
        return call_function(UFUNC_METHODS[ufunc, how], args, {"axis": 0, **kwargs})
    if how == "outer":
        a, b = map(array, args)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **kwargs)
    if how != "__call__":
        method = getattr(ufunc, how)
        return _without_rule(method, args, kwargs, f"{_name(ufunc)}.{how} is not supported")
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


def _without_rule(function: Any, args: Any, kwargs: dict[str, Any], reason: str | None) -> Any:
    """Let NumPy make the call, provided that this loses nothing."""
    everything = args, tuple(kwargs.values())
    operands = _operands(everything)
    batched = any(x._traced for x in operands)
    if (batched or _wanted(everything)) and function not in _NO_GRADIENT:
        raise TypeError(reason or _how_to_add(function, len(args)))

    def run(*arrays: Any) -> Any:
        supply = iter(arrays)
        positional, keywords = _replace(everything, lambda _: next(supply))
        return function(*positional, **dict(zip(kwargs, keywords, strict=True)))

    if batched:
        return ForeignOp(lambda *xs: array(run(*xs)), (None,) * len(operands), _name(function))(
            *operands
        )
    trace = current_mode().trace
    if trace:
        return trace.opaque(functools.wraps(function)(run), operands)
    if function in _NO_GRADIENT:
        return run(*(x._look(_name(function)) for x in operands))
    return run(*(x._plain(reason or _name(function)) for x in operands))


def _name(function: Any) -> str:
    name = function.__name__
    if getattr(np, name, None) is function:
        return f"np.{name}"
    if getattr(sys.modules.get("scipy.special"), name, None) is function:
        return f"scipy.special.{name}"
    module = getattr(function, "__module__", None)
    return f"{module.replace('numpy', 'np')}.{name}" if module else name


def _how_to_add(function: Any, count: int) -> str:
    name, op = _name(function), function.__name__
    arguments = "x" if count == 1 else ", ".join(f"x{k}" for k in range(count))
    if isinstance(function, np.ufunc) and not function.signature and function.nout == 1:
        rules = ", ".join([f"lambda g, y, {arguments}: g * ..."] * count)
        lines = f"    tl.elementwise({name}, {rules})\n\nFrom then on {name} works on Values."
    else:
        rules = ", ".join([f"lambda g, y, {arguments}: ..."] * count)
        one = f"    {op} = tl.primitive({name}, {rules})\n\nOr, if it has several results:\n\n"
        lines = (
            f"{'' if getattr(function, 'nout', 1) > 1 else one}"
            f"    @tl.custom_gradient\n    def {op}({arguments}, **options):\n"
            f"        y = {name}({arguments}, **options)\n"
            f"        return y, lambda g: ({', '.join(['...'] * count)},)\n\n"
            f"Then call {op} in its place, and test it with tl.gradcheck."
        )
    return (
        f"{name} has no derivative rule. Add one, which turns the gradient g of the result y into "
        f"the gradient of each argument:\n\n{lines} If no gradient should flow, pass `.data`."
    )
