"""One table of every supported function, with sample inputs. It drives the tests of every mode.

Each `Row` of `ROWS` has

    row.name                the expression, such as "np.sum(x, axis=-1)"
    row.f                   that expression as a function of its arguments x, y, z
    row.args(seed, dtype)   fresh floating-point arrays to call it on, away from kinks and poles
    row.static              False if the result's shape or Python's control flow depends on the
                            data, which `vmap` and `jit` must refuse

`row.f` on plain arrays is NumPy's own answer. A result is an array or a sequence of arrays; some
are booleans or integers.
"""

import re
import zlib
from typing import NamedTuple

import numpy as np
import scipy.special as sp

import tinygrad_lite as tl
from tests.ops import complex_rows, scipy_rows

NAMES = {
    "np": np,
    "sp": sp,
    "tl": tl,
    "C": np.array([0.5, -1.25, 2.0], np.float32),
    "I": np.array([2, 0, 2, -1]),
    "MASK": np.array([[True, False, True], [False, False, True]]),
    "GRID": np.array([-2.0, -0.1, 0.05, 1.0, 1.9]),
    "TURN": np.array([[0, -9, 0], [20, 0, 0], [0, 0, 1]], np.float32),
    "planar": lambda parts: [part for z in parts for part in (np.real(z) * 1, np.imag(z) * 1)],
    "projector": lambda columns: columns @ columns.T.conj(),
    "sym": lambda a: a + np.swapaxes(a, -1, -2),
    "spd": lambda a: a @ np.swapaxes(a, -1, -2) + np.eye(a.shape[-1], dtype=a.dtype),
    "regular": lambda a: a + 5 * np.eye(a.shape[-1], dtype=a.dtype),
    "spoil": lambda a, bad=np.nan: np.where(a > 0.9, bad, a),
    "squares": lambda parts: [part**2 for part in parts],  # a singular vector's sign is arbitrary
}
ANY, POSITIVE, UNIT, ABOVE_ONE = (-2, 2), (0.3, 2.5), (0.1, 0.9), (1.2, 3)


class Row(NamedTuple):
    name: str
    f: object
    shapes: tuple
    domain: tuple
    static: bool

    def args(self, seed=0, dtype=np.float64):
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        return [rng.uniform(*self.domain, shape).astype(dtype) for shape in self.shapes]

    def __str__(self):
        return f"{self.name} {' '.join(map(str, self.shapes))}"


ROWS = []


def rows(expressions, *shapes, domain=ANY, static=True):
    """Add a row for each of the expressions, which semicolons or line ends separate."""
    for name in filter(None, map(str.strip, re.split("[;\n]", expressions))):
        f = eval(f"lambda {', '.join('xyz'[: len(shapes)])}: {name}", NAMES)
        ROWS.append(Row(name, f, shapes, domain, static))


def each(template, names):
    return ";".join(template.replace("#", name) for name in names.split())


V, M, T, SQUARE, STACK = (3,), (2, 3), (2, 3, 2), (3, 3), (2, 3, 3)

# Elementwise

rows(
    each(
        "np.#(x)",
        """negative positive square reciprocal cbrt exp exp2 expm1 sin cos arctan sinh cosh tanh
        arcsinh absolute fabs sign floor ceil trunc rint conjugate real imag deg2rad radians rad2deg
        degrees sinc copy round isnan isinf isfinite isposinf isneginf signbit logical_not""",
    ),
    M,
)
rows(each("np.#(x)", "sqrt log log2 log10 log1p"), M, domain=POSITIVE)
rows(each("np.#(x)", "tan arcsin arccos arctanh"), M, domain=UNIT)
rows("np.arccosh(x)", M, domain=ABOVE_ONE)
rows(
    each(
        "np.#(x, y)",
        """add subtract multiply divide hypot arctan2 logaddexp logaddexp2 maximum minimum fmax fmin
        remainder fmod floor_divide divmod copysign heaviside less less_equal greater greater_equal
        equal not_equal logical_and logical_or logical_xor isclose""",
    ),
    (2, 1),
    V,
)
rows("np.power(x, y); np.float_power(x, y); x ** y", (2, 1), V, domain=POSITIVE)
OPERATORS = "+ - * / // % ** < >= == !="
rows(each("x # 1.5; 1.5 # x; x # abs(C); abs(C) # x", OPERATORS), M, domain=POSITIVE)
rows(each("x # y", OPERATORS), (), (), domain=POSITIVE)
rows(each("x # 3; np.float32(2) # x", "+ - * / **"), (), domain=POSITIVE)
rows(
    """-x; +x; abs(x); divmod(x, 0.7); x ** 2; x ** 3; x ** -2; x ** 1; x ** 0; x ** [0, 1, 2]
    x * [1, 2, 3]; x * I[:3]; x * MASK; x * True; x ** I[:3]; np.sinc(x / 50)
    np.round(x, 1); np.around(x * 100, decimals=-1); x.round(2); x.conj(); x.real; x.copy()
    x.astype(np.float64); x.astype(int); x.astype(bool); np.astype(x, x.dtype, copy=False)
    np.copy(x, order="C"); np.add(x, 1, dtype=np.float64); np.multiply.outer(x, C)
    np.clip(x, -0.5, 1); np.clip(x, None, 0.3); x.clip(min=0); x.clip(-1, C); np.clip(x, 1, -1)
    np.clip(x, a_min=-1, a_max=None); np.clip((3 * x).astype(int), -1, 2) * x
    np.where(x > 0, x, 0); np.where(MASK, 1.0, x); np.where(x, x, 2); np.where(x > 0, 1, -1)
    np.maximum(x, 0); np.minimum(0.5, x); np.fmax(spoil(x), 0.2); np.fmin(0.2, spoil(x))
    np.nan_to_num(spoil(x)); np.nan_to_num(spoil(x, np.inf), posinf=3.0); np.heaviside(0 * C, x)
    np.bitwise_and(x > 0, x < 1); np.bitwise_or(x > 0, MASK); np.bitwise_xor(MASK, x > 0)
    np.invert(x > 0); (x > -1) & ~(x > 1) | MASK; np.isclose(spoil(x), spoil(x), equal_nan=True)
    np.allclose(x, x + 1e-9); np.array_equal(x, x); np.array_equal(x, C)""",
    M,
)
rows("np.clip(x, y - 1, z + 1); np.where(x > 0, y, z)", M, V, (2, 1))

# Beyond NumPy

rows(each("tl.#(x)", "sigmoid relu gelu softplus logsumexp softmax log_softmax"), M)
rows(
    """tl.gelu(x, approximate="tanh"); tl.logsumexp(x, axis=(0, -1), keepdims=True)
    tl.logsumexp(x, 1); tl.softmax(x, axis=0); tl.softmax(x, None); tl.log_softmax(x, (0, 1))""",
    T,
)
rows(each("sp.#(x)", "erf erfc expit log_expit ndtr log_ndtr"), M)
rows(each("sp.#(x)", "erfinv ndtri logit gamma gammaln psi"), M, domain=UNIT)
rows(each("sp.#(x, y)", "xlogy xlog1py betaln"), (2, 1), V, domain=POSITIVE)

# Reductions

rows(
    each(
        "np.#(x); np.#(x, -2); np.#(x, axis=(0, -1), keepdims=True)",
        "sum mean prod max min var std median average ptp nansum nanmean count_nonzero",
    ),
    T,
)
rows(each("x.#(); x.#(axis=0)", "sum mean prod max min var std cumsum cumprod argmax argmin"), M)
rows(each("np.#(x > 0); np.#(x, 1); (x > 0).#(axis=0, keepdims=True)", "any all"), M)
rows(each("np.#(x); np.#(x, -2); np.#(x, axis=None)", "cumsum cumprod sort argsort"), T)
rows(each("np.#(x, 1); np.#(x, keepdims=True); np.#(x, 0, keepdims=True)", "argmax argmin"), T)
rows(
    each(
        "[np.#.reduce(x), np.#.accumulate(x, 1)]",
        """add subtract multiply divide maximum minimum fmax fmin hypot logaddexp logaddexp2
        logical_and logical_or logical_xor""",
    )
    + """; np.hypot.reduce(x, axis=None, dtype=float, keepdims=True); np.vecdot(x, x, axis=0)
    np.maximum.accumulate(x.ravel(), dtype=float); np.logaddexp.reduce(x, 1, keepdims=True)
    np.maximum.reduce(x, 1, initial=0, where=MASK); np.add.reduce(x, (0, 1), initial=2)""",
    M,
)
rows(
    """np.amax(x, 0); np.amin(x, axis=-1); np.sum(x, ()); np.sum(x, 0, None, None, True)
    np.sum(x, dtype=np.float64); np.mean(x, 1, np.float64); np.cumsum(x, 0, np.float64)
    np.sum(a=x, axis=1, out=None); np.max(x, 1, None, True); np.mean(x > 0); np.sum(x > 0, 0)
    np.var(x, ddof=1); np.std(x, 1, ddof=1); np.std(x, 0, None, None, 1, True); x.argsort()
    x.var(0, None, None, 1); np.add.accumulate(x, 1); np.multiply.accumulate(x)
    np.logical_or.reduce(x > 0); np.logical_and.reduce(x > 0, axis=1); np.sort(x, kind="stable")
    np.nansum(spoil(x), 1); np.nanmean(spoil(x)); np.average(x, 1, abs(C), returned=True)
    np.quantile(x, 0.3); np.quantile(x, [0, 0.6, 1], axis=1, keepdims=True); np.percentile(x, 40, 0)
    np.diff(x); np.diff(x, 2); np.diff(x, axis=0); np.diff(x, 0); np.diff(x > 0)
    np.diff(x, prepend=x[0, 0], append=x[:, :1]); np.trapezoid(x); np.trapezoid(x, dx=0.1, axis=0)
    np.gradient(x); np.gradient(x, 0.5, axis=-1)""",
    M,
)
rows("np.average(x, weights=y); np.trapezoid(x, y, axis=0)", M, M, domain=POSITIVE)
rows("np.average(x, axis=-1, weights=y); np.trapezoid(x, x=y)", M, V, domain=POSITIVE)

rows(
    each("np.nan#(x); np.nan#(spoil(x), 1, keepdims=True)", "prod max min var std median")
    + ";"
    + each("np.#(x, 1, where=MASK)", "sum prod mean var std nansum nanprod nanmean nanvar nanstd")
    + ";"
    + each("np.#(x, 0, where=MASK, initial=0.5)", "sum prod max min nansum nanprod nanmax nanmin")
    + ";"
    + each("np.#(x, dtype=np.float64)", "prod cumprod var std nansum nanprod nanvar nanstd trace")
    + ";"
    + each("np.#(x, 1, correction=1, mean=x[:, :1])", "var std nanvar nanstd")
    + ";"
    + each("np.#(spoil(x)); np.#(x, 1, np.float64)", "nancumsum nancumprod")
    + ";"
    + each("np.#(x > 0, 1, where=MASK, keepdims=True)", "any all")
    + ";"
    + each("np.quantile(x, [0.3, 0.5], method='#')", "lower nearest midpoint hazen inverted_cdf"),
    M,
)
rows(
    """np.nanvar(spoil(x), ddof=1); np.nanstd(x, 0, ddof=1); np.nanmean(x, dtype=np.float64)
    np.nanquantile(spoil(x), [0.2, 1], 1, keepdims=True, method="linear")
    np.nanpercentile(spoil(x), 30, axis=0, keepdims=True, method="linear")
    np.percentile(x, [10, 80], 1, method="higher", keepdims=True); np.quantile(x, x[0, 0] ** 2 / 5)
    np.max(x[:0], 0, initial=1); np.sum(x > 0, 1, bool); np.sort(x, stable=True)
    np.argsort(x, kind="stable"); np.argsort(x, stable=True); np.average(x, 0, returned=True)
    np.partition(x, 1); np.partition(x, (0, -2), None, kind="introselect")
    np.partition(x, 0, 0)""",
    M,
)
if hasattr(np, "matvec"):  # these are newer than NumPy 2.0
    rows(
        each("np.cumulative_#(x, axis=1, dtype=float, include_initial=True)", "sum prod")
        + "; np.cumulative_sum(x[0]); np.unstack(x, axis=1); np.matvec(x, x); np.vecmat(x.T, x)"
        + "; np.reshape(x, 6, copy=True)",
        M,
    )

# Shape

rows(
    each("np.rot90(x, #)", "0 1 2 -1")
    + """; np.rot90(x, axes=(2, 1)); np.rollaxis(x, 2); np.rollaxis(x, 0, start=-1)
    np.diagflat(x[0], 1)
    np.roll(x, np.uint8(1)); np.linalg.matrix_transpose(x); np.triu(x, k=1)
    np.lib.stride_tricks.sliding_window_view(x, 2, axis=1, writeable=True)
    np.linalg.diagonal(x, offset=-1)
    np.lib.stride_tricks.sliding_window_view(x, (1, 2, 2))
    np.linalg.trace(x, offset=-1, dtype=float)
    np.meshgrid(x, C, copy=False); np.hstack([x, x], dtype=float); np.vstack([x, x], dtype=float)
    np.concatenate([x, x], dtype=float); np.zeros_like(x, float, "F", shape=2)
    np.full_like(x, 2, int, "F", False, shape=2)
    np.nan_to_num(spoil(x), copy=False)
    np.take_along_axis(x, np.argpartition(x, 1, 1), 1)[:, 1]""",
    T,
)
rows(
    each("np.pad(x, (1, 2), '#')", "maximum minimum mean median linear_ramp")
    + """; np.pad(x, 1, "mean", stat_length=2); np.pad(x, 2, "linear_ramp", end_values=(1, -1))
    np.pad(x, 1, "empty")[1:-1, 1:-1]""",
    M,
)

rows(
    """np.reshape(x, (3, -1)); np.reshape(x, (4, 3), "F"); x.reshape(-1); x.reshape(2, 6)
    x.reshape((6, 2), order="F"); np.ravel(x, "F"); x.ravel(); x[0, :, 0].ravel(); x.flatten()
    np.transpose(x); x.T
    x.mT
    np.transpose(x, (1, -1, 0)); x.transpose(2, 0, 1); x.transpose(); np.matrix_transpose(x)
    np.swapaxes(x, 0, -2); x.swapaxes(1, 2); np.moveaxis(x, 0, -1); np.moveaxis(x, (0, 1), (2, 0))
    np.squeeze(x[:1, :, :1]); x[:1, :, :1].squeeze(-1); np.expand_dims(x, (0, -1))
    np.flip(x); np.flip(x, (0, -1)); np.fliplr(x); np.flipud(x); np.roll(x, 2); np.roll(x, -1, 1)
    np.roll(x, (1, 5), axis=(0, -2)); np.split(x, 3, axis=1); np.split(x, [1, 5], -2)
    np.array_split(x, 2, 1); np.hsplit(x, [1]); np.vsplit(x, 2); np.dsplit(x, 2)
    np.diagonal(x); np.diagonal(x, 1, -1, 1); x.diagonal(-1, 1, 2); x.trace(); np.trace(x, 1, 2, 1)
    np.triu(x); np.tril(x, -1); list(x)""",
    T,
)
rows(
    """np.atleast_1d(x); np.atleast_2d(x); np.atleast_3d(x, C); np.broadcast_to(x, (2, 3))
    np.broadcast_arrays(x, MASK); np.diag(x); np.diag(x, -2); np.triu(x); np.hsplit(x, 3)
    np.tile(x, 2); np.tile(x, (2, 1, 2)); np.repeat(x, 2); np.meshgrid(x, x[:2])
    np.meshgrid(x, C, x, indexing="ij", sparse=True); np.hstack([x, x[0]]); np.column_stack([x, C])
    np.array([x[0] * x[1], np.sin(x[2]), x[0]]) * x; np.stack([x[0], x[1]]); np.append(x, C)""",
    V,
)
rows(
    """np.repeat(x, 2, axis=-1); x.repeat([1, 0, 2], 1); np.tile(x, 2); np.diag(x, 1); np.diag(x, 5)
    np.pad(x, 1); np.pad(x, ((0, 1), (2, 0)), constant_values=(1.5, -1)); np.pad(x, (1, 2), "edge")
    np.pad(x, 3, mode="reflect"); np.pad(x, 1, "symmetric"); np.pad(x, (0, 4), "wrap")
    np.zeros_like(x) + x; np.ones_like(x, int); np.empty_like(x, int, shape=0); np.full_like(x, 2.5)
    np.ones_like(x, shape=(2,)); np.full_like(x, x[0]); x * np.shape(x)[0]; x * np.ndim(x)
    x * np.size(x); x * np.size(x, 1); x * len(x); x.astype(np.result_type(x, 1.0))
    x * np.iscomplexobj(x); x * np.isrealobj(x)""",
    M,
)
rows(
    each("np.#([x, y])", "concatenate stack hstack vstack dstack column_stack block")
    + """; np.concatenate((x, y, x), axis=-1); np.concatenate([x, y], None); np.stack([x, y], -1)
    np.concatenate([x, [C]]); np.stack([x, y], dtype=np.float64); np.append(x, y, 0)
    np.block([[x, y], [y, x]])""",
    M,
    M,
)
rows("np.linspace(x, y, 4); np.linspace(x, 2, num=3, endpoint=False)", (), V)

# Indexing

rows(
    """x[0]; x[-1, 2, 0]; x[:, 1:]; x[..., ::-1]; x[None, 1, ..., None]; x[()]; x[np.int64(1)]
    x[:, 5:]; x[[1, 1, 0]]; x[:, I]; x[0, I]; x[[0, 1], :, [1, 1]]; x[:, I[:, None], [0, 1]]
    x[1, :, [0, 0]]; x[MASK]; x[..., [True, False]]; x[MASK, 1]; x[:, None, I]; x[True]; x[[]]
    x[np.argmax(x[:, 0, 0])]; x[:, np.argsort(x[0, :, 0])]; x[0] * x[1] + x[[0]] * x[:, I][:, :3]
    np.take(x, I); np.take(x, [[0], [2]], axis=1); x.take(1, -1); np.take(x, I * 9, mode="wrap")
    np.take(x, I * 9, 1, mode="clip"); np.take_along_axis(x, np.argsort(x, 1), 1)
    np.take_along_axis(x, I, None); np.delete(x, 1, axis=1); np.delete(x, [0, 5])""",
    T,
)
rows("np.insert(x, 0, 1); np.insert(x, 1, y, axis=0); np.insert(x, [0, 2, 2], y)", M, V)
rows("x[x > 0]; np.nonzero(x > 0); x.nonzero(); x[np.where(x > 0)]", M, static=False)
for how in ("set", "add"):
    rows(
        each(f"tl.at(x)[#].{how}(y)", "0 ... ::-1 [1,1] MASK :,::-1 np.argmax(x[:,0]) :,[0,0,2]"),
        M,
        V,
    )
    rows(each(f"tl.at(x)[#].{how}(y)", "0,1 x>0 MASK[:,0] :,I []"), M, ())
    rows(f"tl.at(x)[1:].{how}(2); tl.at(np.ones(3, x.dtype))[I[:3]].{how}(x)", V)
rows(each("x[np.#_indices_from(x)]", "triu tril diag"), SQUARE)
rows(each("x[np.#_indices_from(x, k=1)]", "triu tril"), M)

# Products

for pair in [(V, V), (M, V), (V, (3, 2)), (M, (3, 2)), (STACK, V), (V, T), (STACK, (3, 2)), (M, T)]:
    rows("x @ y; np.dot(x, y)", *pair)
rows("np.matmul(x, y)", (2, 1, 2, 3), T)
rows("x @ C; C @ x; x.dot(C); x @ x.T; [1, 2, 3] @ x; np.dot(x, 2.0); np.inner(2.0, x)", SQUARE)
rows(
    """np.inner(x, y); np.outer(x, y); np.vdot(x, y); np.vecdot(x, y); np.kron(x, y)
    np.kron(x[0], y); np.tensordot(x, y); np.tensordot(x, y, 0); np.tensordot(x, y, axes=(0, -2))
    np.tensordot(x, y.T, ([0, 1], [1, 0])); np.cross(x, y); np.cross(x.T, y.T, axis=0)
    np.cross(x.T, y[0], axisa=0, axisc=0); np.linalg.cross(x, y); np.linalg.multi_dot([x, y.T, x])
    np.cov(x, y); np.corrcoef(x[0], y[0]); np.einsum("ij,kj->ik", x, y); np.einsum("ij,ij", x, y)
    np.einsum("...j,...j->...", x, y); np.einsum("ij,kl->li", x, y); np.einsum("ij,ij->j", x, y[:1])
    np.einsum("ij,kj,k,j->i", x, y, x[:, 0], C, optimize=True); np.einsum("ba,ca", x, y)""",
    M,
    M,
)
rows(
    """np.einsum("ii,i->", x, x[0]); np.einsum("ii->i", x[:, : len(x)]); np.einsum("ji", x)
    np.einsum("ii", x)
    np.einsum("i...->...", x); np.cov(x); np.cov(x, rowvar=False, bias=True); np.cov(x[0], ddof=0)
    np.corrcoef(x)""",
    SQUARE,
)
for mode in ("full", "same", "valid"):
    rows(each(f"np.#(x, y, '{mode}'); np.#(y, x, mode='{mode}')", "convolve correlate"), (5,), (2,))
rows(
    """np.convolve(x, C); np.polyval(x, y); np.polyval(C, x); np.polyval(x, 2.0)
    np.interp(x, GRID[1:], y); np.interp(0.5, GRID[1:], y); np.interp(x, GRID[:4], GRID[1:])
    np.interp(x, np.sort(y), y * y, left=y[0], right=3)""",
    V,
    (4,),
)

# Choosing, counting and sampled functions

rows(
    """np.select([x > 1, x < 0], [x * x, C], default=x[0]); np.select([MASK], [x])
    np.piecewise(x, [x < -1, x > 0], [np.sin, 3, lambda v: v * v])
    np.piecewise(x, [np.eye(2, 3) > 0], [lambda v: v - v.mean()])
    np.piecewise(x, [x > 0], [np.ones_like, lambda v: np.polyval([1, 2], v)])
    np.piecewise(x, [x > 0], [lambda v, a, b: a * v**b], 2, b=3)
    np.apply_along_axis(np.prod, 0, x)
    np.apply_along_axis(lambda v, k: np.outer(v, v[:k]), 0, x, k=1); np.fix(x); np.modf(x)
    np.ldexp(x, I[:3]); np.copysign(1, x); np.array_equal(spoil(x), spoil(x), equal_nan=True)
    np.isclose(x, 1, rtol=0.5, atol=0.1); np.nan_to_num(spoil(x, -np.inf), nan=1, neginf=-5)
    np.clip(x, min=0, max=1); np.ediff1d(x); np.ediff1d(x, x[0, 0], to_begin=x[1])
    np.unwrap(x * 4); np.unwrap(x, 1.5, 0, period=2); np.interp(x, GRID, GRID**2, period=3)""",
    M,
)
rows(
    """np.bincount(I % 3, x); np.bincount((y > 0) * 2, weights=x, minlength=4)
    np.histogram(x, 3); np.histogram(x, GRID, weights=y); np.histogram(GRID[1:], 2, weights=y)
    np.histogram(x, 3, range=(-2, 1), weights=abs(y)); np.histogram(x, 2, None, True, abs(y))
    np.vander(x); np.vander(x, N=2, increasing=True); np.vander(x, 0)""",
    (4,),
    (4,),
)
rows(
    """np.gradient(x, 0.5, y[0]); np.gradient(x, edge_order=2); np.gradient(x, GRID[:3], GRID[1:])
    np.gradient(x, np.cumsum(y), axis=1, edge_order=2); np.gradient(x, [0, 2, 4], axis=0)
    np.trapezoid(x, dx=[[1], [10]], axis=0); np.trapezoid(x.T, y, axis=0)
    np.cov(x, dtype=np.float64); np.corrcoef(x, rowvar=False, dtype=np.float64)
    np.linspace(y[0], y, 3, retstep=True, axis=-1); np.linspace(y[0], 9, 4, dtype=int)
    np.linspace(y[0], 1, 1); np.logspace(y[0], y, 3, False, dtype=np.float64, axis=1)
    np.logspace(0, 1, 3, base=y)
    """,
    (3, 4),
    (4,),
    domain=POSITIVE,
)

# Linear algebra

for shape in (SQUARE, STACK):
    rows(
        """np.linalg.inv(regular(x)); np.linalg.det(x); np.linalg.slogdet(regular(x))
        np.linalg.cholesky(spd(x)); squares(np.linalg.eigh(sym(x))); np.linalg.eigvalsh(sym(x))
        np.linalg.matrix_power(x, 3); np.linalg.solve(regular(x), C)""",
        shape,
    )
rows(
    """np.linalg.cholesky(spd(x), upper=True); squares(np.linalg.eigh(sym(x), UPLO="U"))
    np.linalg.matrix_power(regular(x), -2); np.linalg.matrix_power(x, 0)
    np.linalg.inv(a=spd(x))""",
    SQUARE,
)
for pair in [(SQUARE, V), (SQUARE, (3, 2)), (STACK, (3, 1)), (SQUARE, T)]:
    rows("np.linalg.solve(regular(x), y)", *pair)
for shape in (SQUARE, M, T):
    rows("squares(np.linalg.svd(x)); squares(np.linalg.svd(x, full_matrices=False))", shape)
rows("projector(np.linalg.svd(x).U[:, 2:]); projector(np.linalg.svd(x.T).Vh[2:].T)", (4, 2))
rows("np.linalg.svd(x, compute_uv=False); np.linalg.svdvals(x)", M)
rows(each("np.linalg.norm(x, #)", "None 0 1 2 3 0.5 -1 np.inf -np.inf"), V)
rows(each("np.linalg.norm(x, #)", "None 'fro' 'nuc' 1 -1 2 -2 np.inf -np.inf"), M)
rows(
    """np.linalg.norm(x); np.linalg.norm(x, axis=1); np.linalg.norm(x, 3, -1, keepdims=True)
    np.linalg.norm(x, 1, (2, 1), True); np.linalg.norm(x, axis=(0, 2), keepdims=True)""",
    T,
)


rows(
    """np.linalg.vector_norm(x); np.linalg.vector_norm(x, axis=(0, 2), keepdims=True, ord=4)
    np.linalg.matrix_norm(x); np.linalg.matrix_norm(x, keepdims=True, ord=1); np.linalg.cond(x)
    np.linalg.pinv(x); np.linalg.pinv(x.mT); np.linalg.pinv(x, rcond=0.7)
    np.linalg.pinv(x, rtol=None)
    np.linalg.matmul(x, x.mT); np.linalg.tensordot(x, x, axes=3); np.linalg.vecdot(x, x, axis=1)
    np.linalg.outer(x[0, 0], x[1, 1]); np.linalg.cross(x, x[::-1], axis=1); np.cross(C, x, axisb=1)
    np.linalg.multi_dot([x[0, 0], x[0].T, x[1], x[0, 1]])
    np.einsum(x, [0, 1, 2], x, [0, 3, 2], [3, 1])
    np.einsum(x, [..., 30, 1]); np.einsum("ijk->j", x > 0)
    np.einsum("ijk,j", x, C, dtype=float)""",
    T,
)
for shape in (SQUARE, M, (4, 2), T):
    rows("np.linalg.qr(x); np.linalg.qr(x, 'complete'); np.linalg.qr(x, mode='r')", shape)
for shape in (SQUARE, STACK):  # real eigenvalues, then complex ones
    rows(
        """planar([np.linalg.eigvals(x + np.diag(C * 9))])
    planar(np.linalg.eig(x + np.diag(C * 9)))
        planar(np.linalg.eig(x + TURN)); planar([np.linalg.eigvals(x + TURN)])""",
        shape,
    )
rows(  # these read one triangle
    """np.linalg.cholesky(regular(x)); np.linalg.cholesky(regular(x), upper=True)
    np.linalg.eigvalsh(x); np.linalg.eigvalsh(x, "U"); np.linalg.eigh(x); np.linalg.eigh(x, "U")
    squares(np.linalg.svd(x, hermitian=True)); np.linalg.pinv(regular(x), hermitian=True)""",
    SQUARE,
)
rows(
    """np.linalg.cond(regular(x), 1); np.linalg.cond(x, -2); np.linalg.pinv(x, 0.5)
    np.linalg.tensorsolve(regular(x)[None], x[0], axes=(0,))""",
    SQUARE,
)
rows(
    """np.linalg.lstsq(x, y); np.linalg.lstsq(x, x[:, ::-1] ** 2, rcond=-1)
    np.linalg.lstsq(x.T, y[:2])
    np.linalg.lstsq(x, y, 0.9)[0]; np.polyfit(y, x, 1)
    np.polyfit(GRID, y, 2, rcond=1e-9, full=True)
    np.polyfit(x[:, 0], y, 1, w=abs(x[:, 1]) + 1, cov=True); np.polyfit(y, x, 1, cov="unscaled")""",
    (5, 2),
    (5,),
)

complex_rows.add_rows(rows, each, NAMES)
scipy_rows.add_rows(rows, each, NAMES)
