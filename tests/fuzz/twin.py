"""Run NumPy code on PyTorch, to get PyTorch's derivatives of it.

A `Twin` does each step twice: on an ndarray and on a tensor. NumPy alone decides dtypes, which
entries move where, and which arrays share memory, for PyTorch's rules on those differ. The tensor
stands for a whole block of memory, and a write replaces it by a new one.
"""

import functools
import operator

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin

torch.set_num_threads(1)
DTYPES = {"f": torch.float32, "d": torch.float64, "F": torch.complex64, "D": torch.complex128}


class NoReference(Exception):
    """The program meets NaN, inf or a kink, where libraries are free to differ."""


def _ordinary(data):
    """PyTorch's rules square and cube their operands, so those must not be extreme either."""
    limit, sizes = np.finfo(data.dtype).max ** 0.3, np.abs(data)
    if not np.all((sizes == 0) | ((sizes > 1 / limit) & (sizes < limit))):
        raise NoReference


def _address(array):
    return array.__array_interface__["data"][0]


def _method(function):
    return lambda self, *args: _call(function, (self, *args), {})


def _augmented(ufunc):
    """`+=` changes an array, but gives a new scalar."""
    return lambda self, other: ufunc(self, other, out=self if self.is_array else None)


class Twin(NDArrayOperatorsMixin):
    smooth_only = False  # second derivatives are wanted, so kinks have no reference

    def __init__(self, data, tensor=None, base=None):
        self.is_array, self.data = isinstance(data, np.ndarray), np.asarray(data)
        self.shape, self.dtype = data.shape, data.dtype
        self.ndim, self.size = data.ndim, data.size
        self.base = self if base is None else base
        _ordinary(data)
        if base is None:
            self.data = self.data.copy("K")
            self.first = _cast(tensor, data.dtype).expand(data.shape)

    def __bool__(self):
        return bool(self.data)

    def __len__(self):
        return len(self.data)

    def places(self):
        """Where each entry lies in the memory of the base."""
        places = np.full(self.shape, _address(self.data) - _address(self.base.data))
        for index, stride in zip(
            np.indices(self.shape, sparse=True), self.data.strides, strict=True
        ):
            places += index * stride
        return places // self.dtype.itemsize

    @functools.cached_property
    def memory(self):
        return _pick(self.first.reshape(-1), np.argsort(self.places().ravel()))

    @property
    def tensor(self):
        if self.base is self and "memory" not in vars(self):
            return self.first
        return _pick(self.base.memory, self.places())

    def __setitem__(self, key, new):
        self.data[key] = _plain(new)
        new, count = _cast(_tensor(new), self.dtype), len(self.base.memory)
        sources, here = np.arange(count), self.places()
        chosen = np.array(here)
        chosen[key] = count + np.arange(new.numel()).reshape(new.shape)
        sources[here] = chosen
        self.base.memory = _pick(torch.cat([self.base.memory, new.reshape(-1)]), sources)
        _ordinary(self.data)

    def fill(self, new):
        if self.is_array:
            self[...] = new

    def __array_ufunc__(self, ufunc, how, *args, out=(None,)):
        if how == "at":
            _, key, new = args
            places = np.arange(self.size).reshape(self.shape)[key]
            target, new = args[0], _cast(_tensor(new), self.dtype).expand(places.shape)
            flat = target.tensor.reshape(-1).index_add(0, _index(places).ravel(), new.reshape(-1))
            data = target.data.copy()
            np.add.at(data, key, _plain(args[2]))
            target[...] = Twin(data, flat.reshape(data.shape))
            return None
        result = _call(ufunc, args, {})
        if out[0] is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function, types, args, kwargs):
        if function in (np.shape, np.size, np.result_type):
            return function(*map(_plain, args))
        return _call(function, args, kwargs)

    def astype(self, dtype):
        data = _plain(self).astype(dtype)
        return Twin(data, self.tensor) if data.dtype.kind in "fc" else data

    def copy(self):
        return Twin(_plain(self).copy(), self.tensor)

    __getitem__, reshape, ravel = map(_method, (operator.getitem, np.reshape, np.ravel))
    T, real, imag = (property(_method(f)) for f in (np.transpose, np.real, np.imag))
    __iadd__, __isub__, __imul__ = map(_augmented, (np.add, np.subtract, np.multiply))
    __itruediv__, __ipow__ = map(_augmented, (np.divide, np.power))


class _Parts:
    """The memory of a complex array, seen as twice as many real numbers."""

    def __init__(self, whole):
        self.whole, self.data = whole, whole.data

    @property
    def memory(self):
        return torch.view_as_real(self.whole.memory).reshape(-1)

    @memory.setter
    def memory(self, parts):
        self.whole.memory = torch.view_as_complex(parts.reshape(-1, 2))


def _index(places):
    return torch.from_numpy(np.array(places))


def _pick(flat, places):
    return flat[_index(places).reshape(-1)].reshape(np.shape(places))


def _plain(x):
    if isinstance(x, list):
        return list(map(_plain, x))
    return (x.data if x.is_array else x.data[()]) if isinstance(x, Twin) else x


def _tensor(x):
    if isinstance(x, Twin):
        return x.tensor
    return torch.from_numpy(np.array(x, complex if np.iscomplexobj(x) else float))


def _cast(tensor, dtype):
    return (tensor if dtype.kind == "c" else tensor.real).to(DTYPES[dtype.char])


def _call(function, args, kwargs):
    data, name = function(*map(_plain, args), **kwargs), function.__name__
    if np.asarray(data).dtype.kind not in "fc":
        return data
    first = args[0]
    if name in ("real", "imag") and np.may_share_memory(data, first.data):
        return Twin(data, base=_Parts(first.base) if first.dtype.kind == "c" else first.base)
    if name in MOVES:
        if isinstance(first, Twin) and np.may_share_memory(data, first.data):
            return Twin(data, base=first.base)
        pool = [_cast(torch.zeros(1), data.dtype)]

        def numbered(x):
            start = sum(map(len, pool))
            pool.append(_cast(_tensor(x), data.dtype).reshape(-1))
            return start + np.arange(x.size).reshape(x.shape)

        numbers = list(map(numbered, first)) if isinstance(first, list) else numbered(first)
        return Twin(data, _pick(torch.cat(pool), function(numbers, *args[1:], **kwargs)))
    count = function.nin if isinstance(function, np.ufunc) else OPERANDS.get(name, 1)
    common = np.result_type(data.dtype, *[x.dtype for x in args if isinstance(x, Twin)])
    if function.__module__ == "numpy.fft" or name in ("real", "imag"):
        common = first.dtype
    operands = [x if isinstance(x, str) else _cast(_tensor(x), common) for x in args[:count]]
    _ordinary(data)
    if common.kind == "c" and name in REAL_ONLY:
        raise NoReference
    if not (data.size and all(x.size for x in args if isinstance(x, Twin))):
        return Twin(data, _tensor(data))
    rule = RULES.get(name) or getattr(torch.fft, name, None) or getattr(torch, name)
    return Twin(data, rule(*operands, *args[count:], **kwargs))


def _reduction(along_last):
    def reduce(x, axis=None, keepdims=False):
        axes = tuple(range(x.ndim)) if axis is None else tuple(np.atleast_1d(axis).tolist())
        shape = np.sum(np.empty(x.shape), axes, keepdims=keepdims).shape
        moved = x.movedim(axes, tuple(range(-len(axes), 0)))
        return along_last(moved.reshape(*moved.shape[: x.ndim - len(axes)], -1), -1).reshape(shape)

    return reduce


def _away_from_zero(length, always=False):
    if (always or Twin.smooth_only) and (length == 0).any():
        raise NoReference
    return length


def _variance(x, axis):
    deviations = x - x.mean(axis, keepdim=True)
    return (deviations * deviations.conj()).real.mean(axis)


def _sort(x, axis):
    ordered = x.sort(axis).values
    _away_from_zero(ordered.diff(dim=axis), always=True)
    return ordered


def _tanh(x):
    """PyTorch's own rule, 1 - y², loses the digits that this compares."""
    side = torch.where(x.real < 0, -1, 1)
    small = torch.exp(-2 * side * x)
    far = side * (1 - 2 * small / (1 + small))
    return torch.where(x.real.abs() < 1, torch.tanh(x), far)


def _convolve(a, b):
    products = torch.outer(a.ravel(), b.ravel())
    places = np.indices(products.shape).sum(0)
    return a.new_zeros(places.max() + 1).index_add(0, _index(places.ravel()), products.ravel())


def _last_axis(name):
    def transform(x, n=None, axis=-1, norm=None):
        return getattr(torch.fft, name)(x, n, axis, norm)

    return transform


MOVES = {
    *("getitem", "transpose", "reshape", "ravel", "swapaxes", "flip", "expand_dims", "concatenate"),
    *("stack", "roll", "tile", "pad", "repeat", "tril", "diagonal", "broadcast_to", "zeros_like"),
    *("triu", "take_along_axis", "fftshift"),
}
REAL_ONLY = {"maximum", "minimum", "max", "min", "clip", "sort", "rint"}  # in PyTorch
OPERANDS = dict.fromkeys(["where", "clip", "einsum"], 3)
OPERANDS |= dict.fromkeys(["dot", "outer", "vdot", "tensordot", "convolve", "solve"], 2)
RULES = {
    "power": torch.pow,
    "rint": torch.round,
    "sign": lambda x: torch.sgn(_away_from_zero(x, x.is_complex())),
    "conjugate": lambda x: x.conj().resolve_conj(),
    "imag": lambda x: x.imag if x.is_complex() else 0 * x,
    "angle": lambda x: _away_from_zero(x, always=True).angle(),
    "tanh": _tanh,
    "expm1": lambda x: x.exp() - x.exp().detach() + x.expm1().detach(),  # y + 1 cancels too
    "absolute": lambda x: _away_from_zero(x).abs(),
    "hypot": lambda a, b: _away_from_zero(torch.hypot(a, b), always=True),
    "arctan2": lambda a, b: torch.atan2(a, b) + 0 * RULES["hypot"](a, b).detach(),
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
    "clip": lambda x, low, high: torch.where(x <= low, low, torch.where(x >= high, high, x)),
    "nan_to_num": lambda x: x,
    "sum": _reduction(torch.sum),
    "mean": _reduction(torch.mean),
    "prod": _reduction(lambda x, axis: functools.reduce(torch.mul, x.unbind(axis))),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "var": _reduction(_variance),
    "std": _reduction(lambda x, axis: _away_from_zero(_variance(x, axis), always=True).sqrt()),
    "sort": _sort,
    "norm": lambda x, axis: _away_from_zero((x * x.conj()).real.sum(axis), always=True).sqrt(),
    "solve": lambda a, b: a.inverse() @ b,
    "convolve": _convolve,
    "diff": lambda x, axis: x.diff(dim=axis),
    "trace": lambda x: x.diagonal().sum(-1),
    "outer": lambda a, b: torch.outer(a.ravel(), b.ravel()),
    "vdot": lambda a, b: torch.vdot(a.ravel(), b.ravel()),
    "dot": lambda a, b: (
        torch.tensordot(a, b, ([-1], [max(b.ndim - 2, 0)])) if a.ndim and b.ndim else a * b
    ),
    **{name: _last_axis(name) for name in ("fft", "ifft", "rfft", "irfft", "hfft")},
}


def _pullback(ys, xs, seeds):
    """The sum of the gradients of `ys`, each weighted by its seed."""
    total = sum((y * seed.conj()).real.sum() for y, seed in zip(ys, seeds, strict=True))
    total = total + sum((0 * x).real.sum() for x in xs)
    return torch.autograd.grad(total, xs, create_graph=True)


def derivatives(kind, f, xs, pattern):
    """The "gradient", the "tangents" or the "curvature" of `f`, as the modes define them."""
    Twin.smooth_only = kind == "curvature"
    leaves = [torch.from_numpy(np.array(x)).requires_grad_() for x in xs]
    ys = f(*map(Twin, xs, leaves))
    if not ys:
        raise NoReference
    seeds = [torch.from_numpy(np.array(pattern(y))).requires_grad_() for y in ys]
    found = _pullback(list(map(_tensor, ys)), leaves, seeds)
    if kind != "gradient":
        directions = [_tensor(pattern(x)) for x in xs]
        found = _pullback(found, seeds if kind == "tangents" else leaves, directions)
    return [x.detach().resolve_conj().numpy() for x in found]
