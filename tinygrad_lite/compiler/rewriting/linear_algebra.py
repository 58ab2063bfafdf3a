"""Quicker linear algebra, which is right unless a matrix is nearly singular or not finite.

Each shortcut checks what it assumes. If that is violated, the call runs the plain function, and
the next one compiles without shortcuts.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...arrays.data import Array
from ...core.op import Op
from ...graph.facts import ForeignOp
from ...graph.modes import switch
from ...ops.convolution import convolve, kernel_and_signal
from ...ops.elementwise import multiply, negative
from ...ops.linalg import cofactors, det, det_sign, inv, log_abs_det, solve
from ...ops.products import matmul
from ...ops.views import transpose
from ..tracing.terms import Term, constant
from ..tracing.tracer import TermWriter, Tracer

DOUBLE = np.dtype(np.float64)
MAX_ROWS = 160  # beyond this, LAPACK's blocking for the caches wins
DIAGONAL_FROM = 8  # rows; a smaller product costs no more than the check
# A pivot this small beside the largest entry might be 0 in LAPACK. Or the rows are badly scaled,
# and the transpose needs other pivots.
SMALL_PIVOT = 1e-8
CANCELLED = 1e-6  # a sum this small beside its terms has lost too many digits

# A copy of the first argument, changed in place by a routine of `elimination`.
eliminate = ForeignOp(NotImplemented, (None, None), "eliminate")


class Shortcuts(TermWriter):
    """Call `rewrite` on each term, inputs first."""

    def __init__(self) -> None:
        super().__init__()  # its index checks hold by construction, so nobody reads them
        self.violations: list[Term] = []  # booleans
        self.diagonals: dict[Term, Array] = {}  # for a matrix that is 0 elsewhere
        self.factors: dict[Term, Array] = {}

    def rewrite(self, term: Term) -> Term:
        if len(term.shape) == 2 and term.dtype.kind == "f":
            self._note_diagonal(term)
        rule = self.RULES.get(term.op)
        if rule is None or not all(x.size for x in term.inputs):
            return term
        if term.op not in (matmul, convolve) and term.inputs[0].shape[-1] > MAX_ROWS:
            return term
        with switch(trace=self):
            result = rule(self, *(Tracer(self, x) for x in term.inputs), **term.params)
            return term if result is None else result.astype(term.dtype).term

    def _assume(self, condition: Array) -> None:
        self.violations.append(np.max(~condition).term)

    # A Jacobian starts from an identity matrix, and elementwise rules keep that diagonal.

    def _note_diagonal(self, term: Term) -> None:
        n, known = term.shape[0], self.diagonals
        if term.shape[1] != n or n < DIAGONAL_FROM:
            return
        if term.is_constant:
            diagonal = term.value.diagonal()
            if np.count_nonzero(term.value) == np.count_nonzero(diagonal):
                known[term] = Tracer(self, constant(diagonal))
        elif term.op in (multiply, negative, transpose):
            others = [x for x in term.inputs if x not in known]
            if len(others) < len(term.inputs) and all(x.size in (1, n) for x in others):
                with switch(trace=self):
                    parts = [
                        known[x] if x in known else Tracer(self, x).ravel() for x in term.inputs
                    ]
                    result = parts[0] if term.op is transpose else term.op(*parts)
                    if result.dtype == term.dtype:
                        known[term] = result

    def _matmul(self, a: Array, b: Array) -> Array:
        if a.term in self.diagonals and b.ndim > 1:
            result = self.diagonals[a.term][:, None] * b
        elif b.term in self.diagonals:
            result = a * self.diagonals[b.term]
        else:
            return None
        self._assume(np.isfinite(result))  # or the zeros would spread NaN
        return result + 0.0  # a sum is not -0.0

    def _convolve(self, a: Array, b: Array, length: int) -> Array:
        kernel, padded = kernel_and_signal(a, b, length)
        self._assume(np.isfinite(kernel))  # or the padding's zeros would give NaN
        return (sliding_window_view(padded, kernel.shape[-1], -1) * kernel[..., None, :]).sum(-1)

    # One LU factorisation serves a matrix and its transpose. As in NumPy, it is in float64.

    def _factors(self, a: Array) -> Array:
        """The output of `elimination`'s routine, for `a` or for what it is the transpose of."""
        term, n = a.term.inputs[0] if _is_flipped(a.term) else a.term, a.shape[-1]
        if term not in self.factors:
            self.factors[term] = self._eliminate("factorise", (*a.shape[:-2], n + 3, n), term)
            least = SMALL_PIVOT * abs(Tracer(self, term).astype(DOUBLE)).max((-2, -1))
            self._assume(abs(_pivots(self.factors[term])).min(-1) > least + np.finfo(DOUBLE).tiny)
        return self.factors[term]

    def _eliminate(self, routine: str, shape: tuple[int, ...], *inputs: Term) -> Array:
        return Tracer(self, Term(eliminate, inputs, {"routine": routine}, shape, DOUBLE))

    def _solve(self, a: Array, b: Array) -> Array:
        factors, (n, m), flipped = self._factors(a), b.shape[-2:], _is_flipped(a.term)
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        lu, b = factors[..., :n, :], np.broadcast_to(b, (*batch, n, m))
        order = np.broadcast_to(factors[..., n + flipped, :, None], (*batch, n, 1)).astype(int)
        routines = ["substitute_unit", "substitute"]
        if flipped:
            lu, routines = lu.mT, routines[::-1]
        x: Array = b if flipped else np.take_along_axis(b, order, -2)
        for routine in routines:  # an upper triangle is a lower one, read from its end
            x = self._eliminate(routine, x.shape, x.term, lu.term)[..., ::-1, :]
            lu = lu[..., ::-1, ::-1]
        self._assume(np.isfinite(x))
        return np.take_along_axis(x, order, -2) if flipped else x

    def _inv(self, a: Array) -> Array:
        return self._solve(a, Tracer(self, constant(np.eye(a.shape[-1]))))

    def _log_abs_det(self, a: Array) -> Array:
        return np.log(abs(_pivots(self._factors(a)))).sum(-1)

    def _det_sign(self, a: Array) -> Array:
        factors = self._factors(a)
        return 1 - 2 * ((_pivots(factors) * factors[..., -1, :] < 0).sum(-1) & 1)

    def _det(self, a: Array) -> Array:
        if a.shape[-1] not in (2, 3):
            return self._det_sign(a) * np.exp(self._log_abs_det(a))
        rows = a.astype(DOUBLE)
        result = (rows[..., 0, :] * self._cofactors(rows)[..., 0, :]).sum(-1)
        self._assume(abs(result) > CANCELLED * math.prod(np.moveaxis(abs(rows).sum(-1), -1, 0)))
        return result

    def _cofactors(self, a: Array) -> Array:
        a, n = a.astype(DOUBLE), a.shape[-1]
        if n not in (2, 3):
            self._assume(abs(self._log_abs_det(a)) < 700)  # or the determinant is out of range
            return self._det(a)[..., None, None] * self._inv(a).mT

        def cofactor(i: int, j: int) -> Array:
            m = [[a[..., k, c] for c in range(n) if c != j] for k in range(n) if k != i]
            minor = m[0][0] if n == 2 else m[0][0] * m[1][1] - m[0][1] * m[1][0]
            return (-1) ** (i + j) * minor

        result = np.stack([cofactor(i, j) for i, j in np.ndindex(n, n)], -1).reshape(a.shape)
        self._assume(np.isfinite(result))
        return result

    RULES: dict[Op, Callable[..., Array]] = {
        matmul: _matmul,
        solve: _solve,
        inv: _inv,
        det: _det,
        cofactors: _cofactors,
        convolve: _convolve,
        log_abs_det: _log_abs_det,
        det_sign: _det_sign,
    }


def _is_flipped(term: Term) -> bool:
    n = len(term.shape)
    return term.op is transpose and term.params["axes"] == (*range(n - 2), n - 1, n - 2)


def _pivots(factors: Array) -> Array:
    diagonal = np.arange(factors.shape[-1])
    return factors[..., diagonal, diagonal]
