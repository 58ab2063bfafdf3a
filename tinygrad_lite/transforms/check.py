"""`gradcheck`: compare derivatives with finite differences, and explain any disagreement."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays.data import Array, Shape, differentiable
from ..core.op import Op, Params
from ..core.value import numbers_of
from ..graph.bundles import Joint, Several, unpack
from ..graph.facts import is_builtin
from ..ops.complex_parts import is_complex, join
from ..ops.dispatch import array
from ..ops.shape import concatenate
from .base import Function
from .derivatives import grad
from .recording import Recording
from .tree import flatten, unflatten

MAX_ENTRIES = 256  # of a larger argument or result, a fixed sample of this many is checked
SEED = 0.75  # not 1, or a rule that forgets `g` would pass
_COMPLEX = (
    "\n  The last index of a complex entry is 0 for its real part and 1 for its imaginary part. "
    "A rule is g * f'(z), with no conjugate."
)


def gradcheck(
    f: Function, *args: Array, order: int = 1, rtol: float = 1e-5, **params: Array
) -> None:
    """Check the derivatives of an op or a function at `args`, in reverse and in forward mode.

    Checks every order up to `order`, in float64. Raises an AssertionError that says what differs
    and what the likely cause is; otherwise returns nothing.
    """
    if order < 1:
        raise ValueError(f"order must be at least 1: got {order}")
    if any(isinstance(x, dict) for x in args):  # each array in it is checked as an argument
        leaves, structure = flatten([x if isinstance(x, dict) else [...] for x in args])
        others = iter(x for x in args if not isinstance(x, dict))

        @functools.wraps(f)
        def of_leaves(*xs: Array) -> Array:
            trees = unflatten(structure, xs)
            return f(*(x if isinstance(x, dict) else x[0] for x in trees), **params)

        leaves = [next(others) if x is ... else x for x in leaves]
        return gradcheck(of_leaves, *leaves, order=order, rtol=rtol)
    data: list[Array] = [x if isinstance(x, str | bool | None) else numbers_of(x) for x in args]
    if isinstance(f, Op) and not isinstance(f, Joint):
        chosen = [i for i in range(len(args)) if i >= len(f.rules) or f.rules[i]]
    else:
        floats = [i for i, x in enumerate(data) if differentiable(np.asarray(x).dtype)]
        chosen = floats or list(range(len(args)))
    if not chosen:
        raise ValueError("there is nothing to check: give the arguments at which to differentiate")
    given = [np.asarray(x) * np.float64(1) if i in chosen else x for i, x in enumerate(data)]
    data = [np.array(_as_real(x)) if i in chosen else x for i, x in enumerate(given)]
    split = [i for i in chosen if is_complex(given[i])]
    name = f.name if isinstance(f, Op) else getattr(f, "__name__", "the function")

    def function(*xs: Array) -> Array:
        xs = tuple(join(x[..., 0], x[..., 1]) if i in split else x for i, x in enumerate(xs))
        y = f(*xs, **params)
        return _as_real(_as_one(unpack(y) if isinstance(f, Several) else y))

    size = np.max(abs(numbers_of(function(*data))), initial=0)  # sets the scale of rounding errors
    for level in range(1, order + 1):
        for i in chosen:
            fault = _compare(_of_one(function, data, i), data[i], rtol, size)
            if fault:
                raise AssertionError(
                    f"gradcheck of {name} failed for argument {i}, order {level}, {fault}"
                    + _COMPLEX * bool(split)
                    + ("" if isinstance(f, Op) else _blame(f, given, chosen, params, level))
                )
        function = _along_a_direction(function, chosen)


def _as_real(x: Array) -> Array:
    """A complex number is checked as two real ones, along one more axis."""
    return np.stack([x.real, x.imag], -1) if is_complex(x) else x


def _as_one(result: Array) -> Array:
    """Several results, side by side in one array."""
    if not isinstance(result, tuple | dict):
        return array(result)
    parts = map(array, flatten(result)[0])
    return concatenate([y.ravel() for y in parts if differentiable(y.dtype)])


def _of_one(f: Function, args: list[Array], i: int) -> Function:
    return lambda x: f(*args[:i], x, *args[i + 1 :])


def _along_a_direction(f: Function, chosen: list[int]) -> Function:
    """A scalar mix of the first derivatives of `f`, whose own derivatives are the next order."""

    def mix(x: Array) -> Array:
        return np.sum(x * np.random.default_rng(np.size(x)).uniform(0.5, 1.5, np.shape(x)))

    def derivative(*args: Array) -> Array:
        grads = grad(lambda *xs: mix(f(*xs)), chosen)(*args)
        return array(sum(mix(g) * (1 + k / 3) for k, g in enumerate(grads)))

    return derivative


def _sample(size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(size)[:MAX_ENTRIES])


def _units(like: Array, entries: np.ndarray) -> Iterator[Array]:
    for k in entries:
        yield (np.arange(like.size) == k).reshape(like.shape) * SEED


class _Differences(NamedTuple):
    slope: np.ndarray
    noise: np.ndarray  # how far `slope` may be from the true derivative
    bend: np.ndarray  # the slope on the right less the slope on the left


def _differences(
    f: Function, x: np.ndarray, columns: Array, rows: Array, size: float
) -> _Differences:
    def at(point: Array) -> np.ndarray:
        return np.ravel(numbers_of(f(point)))[rows].astype(float)

    found, centre = [], at(x)
    for k, unit in zip(columns, _units(x, columns), strict=True):
        h = 1e-5 * (abs(x.flat[k]) if abs(x.flat[k]) > 1e-8 else 1)
        far_left, left, right, far_right = (at(x + n * h / SEED * unit) for n in (-2, -1, 1, 2))
        near, far = (right - left) / (2 * h), (far_right - far_left) / (4 * h)
        noise = (
            abs(near - far)
            + 1e-14 * (abs(centre) + max(abs(centre).max(), size)) / h
            + 1e-9 * abs(near).max()
        )
        found.append((near + (near - far) / 3, noise, (right - 2 * centre + left) / h))
    return _Differences(*np.transpose(found, (1, 2, 0)))


def _compare(f: Function, x: np.ndarray, rtol: float, size: float) -> str | None:
    """Describe the worst wrong entry of the Jacobian of `f` at `x`, if there is one."""
    recording = Recording(f, x)
    y = array(recording.outputs[0])
    rows, columns = _sample(y.size), _sample(x.size)
    if not (y.size and x.size):
        return None
    with np.errstate(all="ignore"):
        expected = _differences(f, x, columns, rows, size)
    for mode in ("reverse", "forward"):
        if mode == "reverse":
            lines = [recording.pull([unit])[0] for unit in _units(y, rows)]
        else:
            lines = [recording.push([unit])[0] for unit in _units(x, columns)]
        got = np.array([np.ravel(numbers_of(line)) for line in lines]) / SEED
        got = got[:, columns] if mode == "reverse" else got[:, rows].T
        excess = abs(got - expected.slope) - rtol * abs(expected.slope) - expected.noise
        if not np.all(excess <= 0):
            r, c = np.unravel_index(np.argmax(excess), excess.shape)
            return (
                f"in {mode} mode:\n  entry: d result{_index(rows[r], y)} / d argument"
                f"{_index(columns[c], x)}, at {x.flat[columns[c]]:.8g}\n"
                f"  the rules give:          {got[r, c]:.8g}\n"
                f"  finite differences give: {expected.slope[r, c]:.8g}\n"
                f"  likely cause: {_cause(got, expected, (r, c), x.shape, y.shape)}"
            )
    return None


def _index(k: int, like: Array) -> str:
    return str([int(i) for i in np.unravel_index(k, like.shape)]) if like.shape else ""


def _cause(got: Array, expected: _Differences, entry: tuple, x_shape: Shape, y_shape: Shape) -> str:
    slope = expected.slope

    def fits(candidate: np.ndarray) -> bool:
        return np.allclose(candidate, slope, 1e-4, 1e-6 * abs(slope).max())

    if not np.isfinite(slope[entry]):
        return "the function is not finite around the sample point; check at another one"
    if abs(expected.bend[entry]) > abs(got[entry] - slope[entry]) / 2:
        return "a kink at the sample point, where the two sides differ; check at another one"
    if fits(-got):
        return "the sign is wrong"
    if got.shape == (np.prod(y_shape), np.prod(x_shape)):  # nothing was left out by sampling
        full, n = got.reshape(y_shape + x_shape), len(y_shape)
        variants = [full, full.swapaxes(n - 2, n - 1)] if n > 1 else [full]
        variants += [v.swapaxes(-1, -2) for v in variants if len(x_shape) > 1]
        if any(map(fits, [v.reshape(got.shape) for v in variants[1:]])) or (
            got.shape == got.T.shape and fits(got.T)
        ):
            return "a transpose is missing, or there is one too many"
    if np.allclose(got * SEED, slope.sum(0), 1e-4):
        return "the rule does not multiply by the incoming gradient g"
    if got[entry] and slope[entry] and fits(got * slope[entry] / got[entry]):
        return f"a constant factor: the rule gives {got[entry] / slope[entry]:.6g} times the truth"
    return "none of the usual ones (sign, constant factor, transpose, kink); rederive the rule"


def _blame(f: Function, args: list[Array], chosen: list[int], params: Params, order: int) -> str:
    """Find the user's op at fault inside a function, by checking each where it was used."""

    def run(values: Array) -> Array:
        given = dict(zip(chosen, values, strict=True))
        return f(*(given.get(i, x) for i, x in enumerate(args)), **params)

    recording = Recording(run, [args[i] for i in chosen])
    for node in reversed(recording.steps):
        if node.op and not is_builtin(node.op):
            try:
                gradcheck(node.op, *node.saved[1:], order=order, **node.params)
            except AssertionError as fault:
                return f"\nThe fault is in the op {node.op.name}: {fault}"
    return ""
