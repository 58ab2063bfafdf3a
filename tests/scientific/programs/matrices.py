"""Linear algebra, written out in loops."""

import numpy as np
from numpy import dot, sqrt, zeros


def lu_with_pivoting(A):
    n = A.shape[0]
    U = np.array(A, dtype=float)
    L = np.eye(n)
    order = np.arange(n)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(U[k:, k]))
        if pivot != k:
            U[[k, pivot]] = U[[pivot, k]]
            L[[k, pivot], :k] = L[[pivot, k], :k]
            order[[k, pivot]] = order[[pivot, k]]
        for i in range(k + 1, n):
            L[i, k] = U[i, k] / U[k, k]
            U[i, k:] -= L[i, k] * U[k, k:]
    return L + U * order


def cholesky_by_rows(B):
    A = B @ B.T + np.identity(len(B))
    n = len(A)
    L = zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            s = sum(L[i, k] * L[j, k] for k in range(j))
            L[i, j] = sqrt(A[i, i] - s) if i == j else (A[i, j] - s) / L[j, j]
    return L


def gram_schmidt(A: np.ndarray) -> np.ndarray:
    if not isinstance(A, np.ndarray):
        raise TypeError("A must be an array")
    A = np.copy(A)
    m, n = A.shape
    Q = np.empty((m, n), dtype=A.dtype)
    R = zeros((n, n), A.dtype)
    for k in range(n):
        R[k, k] = sqrt(dot(A[:, k], A[:, k]))
        Q[:, k] = A[:, k] / R[k, k]
        for j in range(k + 1, n):
            R[k, j] = dot(Q[:, k], A[:, j])
            A[:, j] -= Q[:, k] * R[k, j]
    return np.r_[Q.ravel(), R[np.triu_indices(n)]]


def householder(A):
    R = np.asarray(A, float).copy()
    m, n = R.shape
    Q = np.eye(m)
    for k in range(n):
        v = R[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        H = np.eye(m)
        H[k:, k:] -= 2.0 * np.outer(v, v)
        R = H.dot(R)
        Q = Q.dot(H)
    return np.c_[Q, R]


def _thomas(lower, diagonal, upper, rhs):
    n = len(rhs)
    a, b, c, d = map(np.array, (lower, diagonal, upper, rhs))
    for i in range(1, n):
        w = a[i - 1] / b[i - 1]
        b[i] = b[i] - w * c[i - 1]
        d[i] = d[i] - w * d[i - 1]
    x = np.empty(n)
    x[-1] = d[-1] / b[-1]
    for i in reversed(range(n - 1)):
        x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
    return x


def spline_curvatures(y):
    knots = np.array([0.0, 0.5, 1.5, 2.0, 3.0, 3.5])
    h = np.diff(knots)
    inner = _thomas(h[1:-1], 2 * (h[:-1] + h[1:]), h[1:-1], 6 * np.diff(np.diff(y) / h))
    return np.concatenate(([0.0], inner, [0.0]))


def conjugate_gradients(shift):
    n = len(shift)
    A = np.diag(np.full(n, 2.0)) - np.eye(n, k=1) - np.eye(n, k=-1)
    A[np.diag_indices_from(A)] += shift
    b = np.ones(n)
    x = np.zeros_like(b)
    r = b - A.dot(x)
    p = r.copy()
    rr = r @ r
    for _ in range(3):
        Ap = A @ p
        alpha = rr / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rr, previous = r @ r, rr
        if np.sqrt(rr) < 1e-10:
            break
        p *= rr / previous
        p += r
    return x


random = np.random.default_rng(1).uniform
STARTS = {
    lu_with_pivoting: random(-1, 1, (4, 4)),
    cholesky_by_rows: random(-1, 1, (4, 4)),
    gram_schmidt: random(-1, 1, (4, 3)),
    householder: random(-1, 1, (4, 3)),
    spline_curvatures: random(-1, 1, 6),
    conjugate_gradients: random(0.1, 1, 5),
}
