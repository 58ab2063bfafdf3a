"""Models written as plain NumPy, with no thought for derivatives, through `grad` and `hessian`."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import tinygrad_lite as tl
from tests.ops import checks

rng = np.random.default_rng(0)
T = np.linspace(0, 3, 8)
Y = np.sin(2 * T) + 0.1 * rng.normal(size=8)
PATIENTS = pd.DataFrame(
    {
        "dose": rng.uniform(size=12),
        "age": rng.normal(size=12),
        "visits": rng.poisson(3, 12),
        "ward": rng.integers(0, 3, 12),
        "time": rng.exponential(size=12),
        "event": rng.uniform(size=12) < 0.7,
    },
    index=range(100, 112),
)


def negative_binomial(theta):
    beta, wards, r = theta[:2], theta[2:5], np.exp(theta[-1])
    mu = np.exp(PATIENTS[["dose", "age"]] @ beta + wards[PATIENTS.ward])
    k = PATIENTS["visits"]
    terms = special.gammaln(k + r) - special.gammaln(r) - special.gammaln(k + 1)
    return -np.sum(terms + r * np.log(r / (r + mu)) + special.xlogy(k, mu / (r + mu)))


def cox_regression(beta):
    beta = np.asarray(beta)
    data = PATIENTS.sort_values("time", ascending=False)
    score = data[["dose", "age"]].to_numpy().dot(beta)
    at_risk = np.cumsum(np.exp(score))
    return -(score - np.log(at_risk))[data.event.values].sum() + 0.1 * np.linalg.norm(beta) ** 2


def censored_regression(theta):
    a, b, log_sigma = theta
    mean, sigma = a + PATIENTS.dose * b, np.exp(log_sigma)
    z = (PATIENTS.time - mean) / sigma
    return -np.mean(np.where(PATIENTS.event, -0.5 * z**2 - log_sigma, special.log_ndtr(-z)))


def gaussian_process(theta):
    amplitude, scale, noise = np.exp(theta)
    r = np.sqrt(3) * np.abs(np.subtract.outer(T / scale, T / scale))
    K = amplitude * (1 + r) * np.exp(-r)
    K += noise * np.eye(len(T))
    L = np.linalg.cholesky(K)
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, Y))
    return 0.5 * Y.dot(alpha) + np.log(np.diag(L)).sum()


def kalman_filter(theta):
    damping, q, r = theta[0], np.exp(theta[1]), np.exp(theta[2])
    F, H = np.array([[1, 0.4], [0, damping]]), np.array([[1.0, 0.0]])
    Q = np.diag([0.1 * q, q])
    x, P, total = np.zeros(2), np.eye(2), 0.0
    for y in Y:
        x, P = F @ x, F @ P @ F.T + Q
        S = H @ P @ H.T + r * np.eye(1)
        residual = y - H @ x
        gain = P @ H.T @ np.linalg.inv(S)
        x = x + gain @ residual
        P = (np.eye(2) - gain @ H) @ P
        total += 0.5 * (np.linalg.slogdet(S)[1] + residual @ np.linalg.solve(S, residual))
    return total


def hidden_markov_model(theta):
    transition = np.exp(theta[:4]).reshape(2, 2)
    transition /= transition.sum(axis=1, keepdims=True)
    emission = -0.5 * (Y[:, np.newaxis] - theta[4:]) ** 2
    alpha = np.zeros((len(Y), 2))
    alpha = tl.at(alpha)[0].set(np.log(0.5) + emission[0])
    for t in range(1, len(Y)):
        paths = alpha[t - 1][:, None] + np.log(transition)
        alpha = tl.at(alpha)[t].set(np.logaddexp.reduce(paths, axis=0) + emission[t])
    return -np.logaddexp.reduce(alpha[-1])


def gaussian_mixture(theta):
    logits, means, widths = np.split(np.asarray(theta), 3)
    weights = np.exp(logits - np.max(logits))
    weights /= weights.sum()
    density = np.zeros_like(Y)
    for w, m, s in zip(weights, means, np.exp(widths), strict=True):
        density = density + w * np.exp(-((Y - m) ** 2) / (2 * s**2)) / np.sqrt(2 * np.pi * s**2)
    return -np.log(np.clip(density, 1e-300, None)).mean()


def lennard_jones(flat):
    positions = flat.reshape(-1, 3) + 1.2 * np.eye(3)
    r = np.linalg.norm(positions[:, None] - positions[None, :], axis=-1)
    r = r[np.triu_indices_from(r, k=1)]
    return 4 * np.sum(r**-12 - r**-6)


def pendulum(theta):
    def rates(state):
        angle, speed = state
        return np.array([speed, -np.exp(theta[0]) * np.sin(angle) - theta[1] * speed * abs(speed)])

    state, path = np.array([1.0 + theta[2], 0.1]), []
    for dt in np.diff(T):
        state += dt * rates(state + dt / 2 * rates(state))
        path.append(state[0])
    return np.mean(np.square(np.stack(path) - Y[1:]))


def heat_equation(theta):
    grid = np.linspace(0, 1, 9)
    conductivity = np.interp(grid, [0, 0.4, 1], np.exp(theta))
    u = np.sin(np.pi * grid)
    for _ in range(5):
        flux = (conductivity[1:] + conductivity[:-1]) / 2 * np.diff(u)
        u = tl.at(u)[1:-1].add(0.2 * np.diff(flux))
    return np.trapezoid(u**2, grid)


def garch(theta):
    omega, alpha, beta = special.expit(theta)
    variance = [np.var(Y)]
    for y in Y[:-1]:
        variance.append(max(omega + alpha * y**2 + beta * variance[-1], 1e-8))
    variance = np.array(variance[1:])
    return 0.5 * np.sum(np.log(variance) + Y[1:] ** 2 / variance)


def normal_modes(theta):
    springs = np.exp(theta)
    K = np.diag(springs[:-1] + springs[1:]) - np.diag(springs[1:-1], 1) - np.diag(springs[1:-1], -1)
    squares, shapes = np.linalg.eigh(K)
    return np.sum((np.sqrt(squares) - [0.8, 1.4, 1.9]) ** 2) + shapes[0, 0] ** 2


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (negative_binomial, 6),
        (cox_regression, 2),
        (censored_regression, 3),
        (gaussian_process, 3),
        (kalman_filter, 3),
        (hidden_markov_model, 6),
        (gaussian_mixture, 6),
        (lennard_jones, 9),
        (pendulum, 3),
        (heat_equation, 3),
        (garch, 3),
        (normal_modes, 4),
    ],
)
def test_model(model, size):
    theta = np.random.default_rng(1).uniform(-0.3, 0.3, size)
    value, gradient = tl.value_and_grad(model)(theta)
    assert value == pytest.approx(model(theta), 1e-12)
    checks.assert_near(
        gradient, np.ravel([checks.slope(model, [theta], [e]) for e in np.eye(size)])
    )
    rows = [checks.slope(tl.grad(model), [theta], [e])[0] for e in np.eye(size)]
    checks.assert_near(tl.hessian(model)(theta), np.array(rows))
