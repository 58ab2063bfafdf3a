"""Likelihoods and posteriors."""

import numpy as np
from scipy import linalg, special, stats

rng = np.random.default_rng(4)
TIMES = np.linspace(0, 3, 6)
DATA = np.sin(TIMES) + 0.1 * rng.standard_normal(6)
COUNTS = np.array([2, 0, 3, 1, 4, 6])
GROUPS = np.array([0, 0, 1, 1, 2, 2])


def hierarchical_counts(theta):
    mu, tau, effects = theta[0], np.exp(theta[1]), theta[2:]
    log_p = stats.norm.logpdf(mu, 0, 5) + stats.gamma(2.0, scale=0.5).logpdf(tau)
    log_p += stats.t.logpdf(effects, df=4, loc=mu, scale=tau).sum()
    log_p += np.sum(stats.poisson.logpmf(COUNTS, np.exp(effects[GROUPS])))
    return log_p


def gaussian_process(theta):
    amplitude, length, noise = np.exp(theta)
    K = amplitude * np.exp(-0.5 * np.subtract.outer(TIMES, TIMES) ** 2 / length**2)
    K += noise * np.eye(len(TIMES))
    factor = linalg.cho_factor(K, lower=True)
    alpha = linalg.cho_solve(factor, DATA)
    return -0.5 * DATA.dot(alpha) - np.log(np.diag(factor[0])).sum()


def mixture(theta):
    weights = special.softmax(theta[:2])
    log_p = np.empty((len(DATA), 2))
    for k in range(2):
        log_p[:, k] = np.log(weights[k]) + stats.norm(theta[2 + k], 0.5).logpdf(DATA)
    return special.logsumexp(log_p, axis=1).sum() + stats.dirichlet.logpdf(weights, [2, 3])


def kalman_filter(theta, dt=0.6):
    q, r, damping = theta
    F = linalg.expm(dt * np.array([[0, 1], [-1, -damping]]))
    Q = np.diag([0.01, q])
    H = np.array([[1.0, 0.0]])
    x, P = np.zeros(2), np.eye(2)
    total = 0
    for z in DATA[:4]:
        x = F @ x
        P = F @ P @ F.T + Q
        S = H @ P @ H.T + r
        total += stats.multivariate_normal.logpdf([z], mean=H @ x, cov=S)
        gain = P @ H.T @ np.linalg.inv(S)
        x += gain @ (z - H @ x)
        P -= gain @ H @ P
    return total


def garch(theta):
    omega, alpha, beta = theta
    variance = np.full_like(DATA, DATA.var())
    for t in range(1, len(DATA)):
        variance[t] = omega + alpha * DATA[t - 1] ** 2 + beta * variance[t - 1]
    return 0.5 * np.sum(np.log(2 * np.pi * variance) + DATA**2 / variance)


STARTS = {
    hierarchical_counts: np.array([0.3, -0.2, 0.1, 0.6, 1.2]),
    gaussian_process: np.array([0.1, -0.3, -2.0]),
    mixture: np.array([0.2, -0.4, 0.1, 0.9]),
    kalman_filter: np.array([0.2, 0.1, 0.3]),
    garch: np.array([0.1, 0.2, 0.6]),
}
