"""Gradients through long loops: `tl.scan` under `tl.jit`, against `lax.scan` under `jax.jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from networks import Array
from workloads import Random, Row, normal

import tinygrad_lite as tl


def runge_kutta(rates: Callable, y: Array, dt: float) -> Array:
    k1 = rates(y)
    k2 = rates(y + dt / 2 * k1)
    k3 = rates(y + dt / 2 * k2)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + rates(y + dt * k3))


def predators(xp: Any, p: Array, counts: Array, scan: Callable) -> Array:
    a, b, c, d = 1 + p

    def rates(y: Array) -> Array:
        return xp.stack([y[0] * (a - b * y[1]), y[1] * (c * y[0] - d)])

    def step(y: Array, _: Array) -> tuple:
        return (y := runge_kutta(rates, y, 1e-3)), y

    return xp.mean((scan(step, xp.array([2.0, 1.0]), counts)[1] - counts) ** 2)


def oscillators(xp: Any, coupling: Array, speeds: Array, times: Array, scan: Callable) -> Array:
    def rates(angle: Array) -> Array:
        sin, cos = xp.sin(angle), xp.cos(angle)
        return speeds + cos * (coupling @ sin) - sin * (coupling @ cos)

    last, _ = scan(lambda angle, _: (runge_kutta(rates, angle, 2e-3), None), speeds, times)
    return xp.mean(xp.cos(last))


def garch(xp: Any, p: Array, returns: Array, scan: Callable) -> Array:
    base, shock, memory = xp.exp(p) * xp.array([0.1, 0.1, 0.6])

    def step(variance: Array, r: Array) -> tuple:
        return base + shock * r**2 + memory * variance, xp.log(variance) + r**2 / variance

    return xp.mean(scan(step, xp.var(returns), returns)[1])


def kalman(xp: Any, p: tuple, h: Array, ys: Array, scan: Callable) -> Array:
    a, q, r = p

    def step(state: tuple, y: Array) -> tuple:
        mean, cov = a @ state[0], a @ state[1] @ a.T + xp.diag(xp.exp(q))
        error, s = y - h @ mean, h @ cov @ h.T + xp.diag(xp.exp(r))
        gain = xp.linalg.solve(s, h @ cov).T
        cost = error @ xp.linalg.solve(s, error) + xp.linalg.slogdet(s)[1]
        return (mean + gain @ error, cov - gain @ h @ cov), cost

    return xp.mean(scan(step, (xp.zeros(len(a)), xp.eye(len(a))), ys)[1])


def hidden_markov(xp: Any, p: tuple, ys: Array, scan: Callable) -> Array:
    logits, means = p
    moves = xp.exp(logits) / xp.sum(xp.exp(logits), axis=1)[:, None]

    def step(belief: Array, y: Array) -> tuple:
        belief = (belief @ moves) * xp.exp(-0.5 * (y - means) ** 2)
        return belief / xp.sum(belief), xp.log(xp.sum(belief))

    return -xp.mean(scan(step, xp.ones(len(means)) / len(means), ys)[1])


def recurrent(xp: Any, p: tuple, xs: Array, scan: Callable) -> Array:
    u, w, b = p

    def step(h: Array, x: Array) -> tuple:
        return (h := xp.tanh(x @ u + h @ w + b)), h

    return xp.mean(scan(step, xp.zeros((*xs.shape[1:-1], len(w))), xs)[1] ** 2)


def burgers(xp: Any, u: Array, sources: Array, scan: Callable) -> Array:
    def step(u: Array, source: Array) -> tuple:
        left, right = xp.roll(u, 1), xp.roll(u, -1)
        return u + 0.2 * (left - 2 * u + right) - 0.05 * u * (right - left) + 0.01 * source, None

    return xp.mean(scan(step, u, sources)[0] ** 2)


def waves(xp: Any, speed: Array, sources: Array, scan: Callable) -> Array:
    def step(state: tuple, source: Array) -> tuple:
        old, u = state
        around = xp.pad(u, 1)
        curve = around[2:, 1:-1] + around[:-2, 1:-1] + around[1:-1, 2:] + around[1:-1, :-2] - 4 * u
        return (u, 2 * u - old + 0.1 * xp.exp(speed) * curve + source), u[3]

    return xp.mean(scan(step, (xp.zeros(speed.shape),) * 2, sources)[1] ** 2)


def lax_scan(step: Callable, init: Any, xs: Array, recompute: bool = False) -> tuple:
    import jax

    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False) if recompute else step, init, xs)


def row(name: str, function: Callable, arguments: Callable[[Random], tuple]) -> Row:
    forms = {"scan": lax_scan, "checkpointed scan": partial(lax_scan, recompute=True)}
    return Row(
        name,
        "value_and_grad",
        partial(function, scan=tl.scan),
        arguments,
        group="loops",
        native={"jax.jit": {how: partial(function, scan=scan) for how, scan in forms.items()}},
    )


def returns(rng: Random) -> tuple:
    return rng.normal(scale=0.1, size=3), rng.normal(size=100_000)


# fmt: off
ROWS = [
    row("ODE, 2 states, 20,000 steps", predators, normal(4, (20_000, 2), scale=0.1)),
    row("ODE, 32 states, 1,000 steps", oscillators, normal((32, 32), 32, 1000, scale=0.2)),
    row("GARCH, 100,000 steps", garch, returns),
    row("Kalman filter, 2,000 steps", kalman,
        normal([(4, 4), 4, 2], (2, 4), (2000, 2), scale=0.3)),
    row("hidden Markov model, 10,000 steps", hidden_markov, normal([(10, 10), 10], 10_000)),
    row("recurrent net, 1 x 32, 2,000 steps", recurrent,
        normal([(4, 32), (32, 32), 32], (2000, 4), scale=0.15)),
    row("recurrent net, 16 x 64, 200 steps", recurrent,
        normal([(16, 64), (64, 64), 64], (200, 16, 16), scale=0.1)),
    row("Burgers' equation, 512, 2,000 steps", burgers, normal(512, 2000, scale=0.5)),
    row("waves, 64 x 64, 300 steps", waves, normal((64, 64), 300, scale=0.2)),
]
# fmt: on
