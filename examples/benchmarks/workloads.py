"""The rows of the benchmark. To add one, write a function of `xp` and list it in `ROWS`.

`xp` is the library's NumPy-like namespace, which for tinygrad-lite is NumPy itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import networks
import numpy as np
from networks import CONTEXT, VOCABULARY, Array

Random = np.random.Generator


@dataclass
class Row:
    name: str
    kind: str  # a transform's name, or a training step: "scalar" (SGD) or "adam"
    function: Callable
    arguments: Callable[[Random], tuple]  # of one call; successive calls get different ones
    group: str = "workloads"
    skipped_by: tuple[str, ...] = ()  # libraries that cannot run it
    # A peer's own way to write it. Several, by name, if `function` is not among its ways.
    native: dict[str, Callable | dict[str, Callable]] = field(default_factory=dict)
    floor: Callable[[Random], Callable] | None = None  # its matrix products alone
    # For training steps:
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    unbiased: tuple[str, ...] = ()
    layers: Callable | None = None
    activations: tuple[str, ...] = ()
    lr: float = 1e-3

    @property
    def dtype(self) -> str:
        return "float32" if self.kind == "adam" else "float64"

    def calls(self) -> list[tuple]:
        rng = np.random.default_rng(0)
        return [self.arguments(rng) for _ in range(8 if self.shapes else 2)]

    def weights(self) -> dict[str, np.ndarray]:
        """The starting weights, under their `state_dict` keys."""
        rng, weights = np.random.default_rng(1), {}
        for name, shape in self.shapes.items():
            weights[f"{name}.weight"] = rng.uniform(-1, 1, shape) / np.prod(shape[1:]) ** 0.5
            if name not in self.unbiased:
                weights[f"{name}.bias"] = rng.uniform(0, 0.2, shape[0])
        return {name: array.astype(self.dtype) for name, array in weights.items()}


def line_fit(xp: Any, p: tuple, x: Array, y: Array) -> Array:
    a, b = p
    return xp.mean((a * x + b - y) ** 2)


def rosenbrock(xp: Any, x: Array) -> Array:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def damped_wave(xp: Any, p: tuple, t: Array, y: Array) -> Array:
    height, decay, frequency, phase = p
    return xp.sum((height * xp.exp(-(decay**2) * t**2) * xp.sin(frequency * t + phase) - y) ** 2)


def logistic(xp: Any, w: Array, x: Array, y: Array) -> Array:
    z = x @ w
    return xp.mean(xp.log1p(xp.exp(z)) - y * z)


def mixture(xp: Any, p: tuple, x: Array) -> Array:
    logits, means, log_widths = p
    z = (x[:, None] - means) * xp.exp(-log_widths)
    density = xp.sum(xp.exp(logits - log_widths - 0.5 * z**2), axis=1) / xp.sum(xp.exp(logits))
    return -xp.mean(xp.log(density))


def gaussian_process(xp: Any, p: tuple, t: Array, y: Array, identity: Array) -> Array:
    height, rate, noise = p
    k = xp.exp(height - xp.exp(rate) * (t[:, None] - t) ** 2) + xp.exp(noise) * identity
    return y @ xp.linalg.solve(k, y) + xp.linalg.slogdet(k)[1]


def gravity(xp: Any, x: Array) -> Array:
    return xp.sum(1 / xp.sqrt(xp.sum((x[:, None] - x) ** 2, axis=2) + 0.01))


def gravity_torch(xp: Any, x: Array) -> Array:
    return 2 * xp.sum(xp.rsqrt(xp.pdist(x) ** 2 + 0.01)) + 10 * len(x)


def denoise(xp: Any, u: Array, image: Array) -> Array:
    down, right = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
    return xp.sum((u - image) ** 2) + xp.sum(xp.sqrt(down**2 + right**2 + 1e-3))


def factorise(xp: Any, p: tuple, users: Array, items: Array, ratings: Array) -> Array:
    return xp.mean((xp.sum(p[0][users] * p[1][items], axis=1) - ratings) ** 2)


def python_loop(body: Callable, state: Any, inputs: Array) -> Any:
    for x in inputs:
        state = body(state, x)
    return state


def jax_scan(body: Callable, state: Any, inputs: Array) -> Any:
    from jax import lax

    return lax.scan(lambda state, x: (body(state, x), None), state, inputs)[0]


def pendulums(xp: Any, angle: Array, forces: Array, loop: Callable = python_loop) -> Array:
    def advance(state: tuple, force: Array) -> tuple:
        angle, speed = state
        speed = speed + 0.05 * (force - xp.sin(angle))
        return angle + 0.05 * speed, speed

    return xp.sum(loop(advance, (angle, 0 * angle), forces)[0] ** 2)


def recurrent(xp: Any, p: tuple, h: Array, xs: Array, loop: Callable = python_loop) -> Array:
    u, w, b = p
    return xp.mean(loop(lambda h, x: xp.tanh(x @ u + h @ w + b), h, xs) ** 2)


def recurrent_torch(xp: Any, p: tuple, h: Array, xs: Array) -> Array:
    u, w, b = p  # the call that torch.nn.RNN makes
    _, h = xp.rnn_tanh(xs, h[None], [u.T, w.T, b, xp.zeros_like(b)], True, 1, 0, True, False, False)
    return xp.mean(h**2)


def kalman(xp: Any, p: tuple, h: Array, eye: Array, ys: Array, loop: Callable = python_loop) -> Any:
    a, q, r = p

    def advance(state: tuple, y: Array) -> tuple:
        mean, cov, cost = state
        mean, cov = a @ mean, a @ cov @ a.T + xp.exp(q) * eye
        error, s = y - h @ mean, h @ cov @ h.T + xp.exp(r) * eye[:2, :2]
        gain = xp.linalg.solve(s, h @ cov).T
        cost = cost + error @ xp.linalg.solve(s, error) + xp.linalg.slogdet(s)[1]
        return mean + gain @ error, cov - gain @ h @ cov, cost

    return loop(advance, (0 * eye[0], eye, 0 * q), ys)[2]


def hidden_markov(xp: Any, p: tuple, ys: Array, loop: Callable = python_loop) -> Array:
    logits, means = p
    moves = xp.exp(logits) / xp.sum(xp.exp(logits), axis=1)[:, None]

    def advance(state: tuple, density: Array) -> tuple:
        belief = (state[0] @ moves) * density
        total = xp.sum(belief, axis=1)
        return belief / total[:, None], state[1] - xp.log(total)

    densities = xp.exp(-0.5 * (ys[:, :, None] - means) ** 2)
    return xp.mean(loop(advance, (densities[0], 0 * ys[0]), densities[1:])[1])


def diffusion(xp: Any, u: Array, sources: Array, loop: Callable = python_loop) -> Array:
    def advance(u: Array, source: Array) -> Array:
        return u + 0.1 * (xp.roll(u, 1) - 2 * u + xp.roll(u, -1) + u - u**3 + source)

    return xp.mean(loop(advance, u, sources) ** 2)


def fixed_point(xp: Any, b: Array, a: Array) -> Array:
    old, new = b, xp.tanh(b)
    while xp.max(xp.abs(new - old)) > 1e-8:
        old, new = new, xp.tanh(a @ new + b)
    return xp.sum(new**2)


def fixed_point_jax(xp: Any, b: Array, a: Array) -> Array:
    """`lax.while_loop` has no reverse mode, so take enough steps, and stop changing when done."""

    def advance(state: tuple, _: Array) -> tuple:
        old, new = state
        moves = xp.max(xp.abs(new - old)) > 1e-8
        return xp.where(moves, new, old), xp.where(moves, xp.tanh(a @ new + b), new)

    return xp.sum(jax_scan(advance, (b, xp.tanh(b)), xp.zeros(32))[1] ** 2)


def layer(xp: Any, x: Array, a: Array) -> Array:
    return xp.tanh(a @ x) + x**2


def ripple(xp: Any, x: Array) -> Array:
    return xp.sin(x) * x + xp.exp(-(x**2))


def energy(xp: Any, x: Array) -> Array:
    return xp.log(xp.sum(ripple(xp, x) ** 2))


def one_at_a_time(xp: Any, x: Array) -> Array:
    return sum(x[i] ** 2 for i in range(0, len(x), 200))


def normal(*shapes: Any, scale: float = 1.0) -> Callable[[Random], tuple]:
    """Random arguments: a shape gives an array, `None` a float, and a list a tuple of those."""

    def draw(rng: Random, shape: Any) -> Any:
        if isinstance(shape, list):
            return tuple(draw(rng, part) for part in shape)
        return rng.normal(scale=scale, size=shape)

    return lambda rng: draw(rng, list(shapes))


def labelled(rng: Random, points: int, features: int) -> tuple:
    return *normal(features, (points, features), scale=0.5)(rng), rng.integers(2, size=points) * 1.0


def ratings(rng: Random) -> tuple:
    users, items = rng.integers(500, size=(2, 5000))
    return normal((500, 16), (500, 16))(rng), users, items, rng.normal(size=5000)


def xor_sample(rng: Random) -> tuple:
    a, b = rng.integers(2, size=2)
    return (np.array([a, b, a ^ b], float),)


def batch(classes: int, *shape: int) -> Callable[[Random], tuple]:
    return lambda rng: (rng.standard_normal(shape, "float32"), rng.integers(classes, size=shape[0]))


def text(rng: Random) -> tuple:
    tokens = rng.integers(VOCABULARY, size=(16, CONTEXT + 1))
    return tokens[:, :-1].copy(), tokens[:, 1:].ravel()


def wide_products(rng: Random) -> Callable:
    shapes = (128, 784), (256, 784), (128, 256), (10, 256), (128, 10)
    x, w1, h, w2, g = (rng.standard_normal(shape, "float32") for shape in shapes)
    return lambda *_: (x @ w1.T, h @ w2.T, g @ w2, g.T @ h, h.T @ x)


def scalar_step(
    name: str, samples: Callable, sizes: list[int], *activations: str, **more: Any
) -> Row:
    shapes = {str(i): (sizes[i + 1], sizes[i]) for i in range(len(activations))}
    loss = partial(networks.matrix_loss, activations)
    return Row(name, "scalar", loss, samples, shapes=shapes, activations=activations, **more)


def adam_step(name: str, network: Callable, layers: Callable, data: Callable, **more: Any) -> Row:
    return Row(name, "adam", partial(networks.cross_entropy, network), data, layers=layers, **more)


def transform(kind: str, function: Callable, shapes: Callable, *sizes: int) -> list[Row]:
    return [Row(f"{kind}, {n:,}", kind, function, normal(*shapes(n)), "transforms") for n in sizes]


# fmt: off
ROWS = [
    scalar_step("XOR step", xor_sample, [2, 2, 2, 1], "sigmoid", "sigmoid", "sigmoid",
                unbiased=("0", "1", "2"), lr=0.5),
    scalar_step("scalar MLP 3-4-4-1 step", normal(4), [3, 4, 4, 1], "relu", "relu", "", lr=0.01),
    *(Row(f"line fit, {n:,}", "grad", line_fit, normal([None] * 2, n, n)) for n in (100, 10**6)),
    *(Row(f"Rosenbrock, {n:,}", "grad", rosenbrock, normal(n)) for n in (100, 10**6)),
    adam_step("MLP 2-16-16-2 step", networks.small_mlp, networks.small_mlp_layers,
              batch(2, 100, 2), shapes={"0": (16, 2), "2": (16, 16), "4": (2, 16)}),
    adam_step("MLP 784-256-10 step", networks.wide_mlp, networks.wide_mlp_layers,
              batch(10, 128, 784), shapes={"0": (256, 784), "2": (10, 256)}, floor=wide_products),
    adam_step("CNN step", networks.cnn, networks.cnn_layers, batch(10, 64, 1, 8, 8),
              shapes={"0": (16, 1, 3, 3), "3": (32, 16, 3, 3), "7": (10, 128)}),
    adam_step("transformer step", networks.transformer, networks.transformer_layers, text,
              shapes=networks.transformer_shapes(), unbiased=("token", "position")),
    Row("Jacobian of a layer, 50", "jacobian", layer, normal(50, (50, 50), scale=0.3)),
    Row("Hessian of a likelihood, 20", "hessian", logistic, lambda rng: labelled(rng, 200, 20)),
    Row("curve fit, 1,000", "value_and_grad", damped_wave, normal([None] * 4, 1000, 1000)),
    Row("logistic likelihood, 1,000", "value_and_grad", logistic, lambda r: labelled(r, 1000, 20)),
    Row("mixture likelihood, 10,000", "value_and_grad", mixture, normal([5] * 3, 10**4, scale=0.5)),
    Row("Gaussian process, 100", "value_and_grad", gaussian_process,
        lambda rng: (*normal([None] * 3, 100, 100)(rng), np.eye(100))),
    *(Row(f"pairwise forces, {n}", "grad", gravity, normal((n, 3)), native={"torch": gravity_torch})
      for n in (32, 500)),
    Row("denoising, 256 x 256", "grad", denoise, normal((256, 256), (256, 256))),
    Row("factorisation, 5,000", "grad", factorise, ratings),
    Row("time stepping, 50 steps", "grad", pendulums, normal(64, 50),
        native={"jax.jit": partial(pendulums, loop=jax_scan)}),
    Row("recurrent net, 20 steps", "grad", recurrent,
        normal([(8, 32), (32, 32), 32], (16, 32), (20, 16, 8), scale=0.2),
        native={"jax.jit": partial(recurrent, loop=jax_scan), "torch": recurrent_torch}),
    Row("Kalman filter, 10 steps", "value_and_grad", kalman,
        lambda rng: (*normal([(4, 4), None, None], (2, 4), scale=0.4)(rng), np.eye(4),
                     rng.normal(size=(10, 2))),
        native={"jax.jit": partial(kalman, loop=jax_scan)}),
    Row("hidden Markov model, 20 steps", "value_and_grad", hidden_markov,
        normal([(8, 8), 8], (20, 32)), native={"jax.jit": partial(hidden_markov, loop=jax_scan)}),
    Row("diffusion, 20 steps", "grad", diffusion, normal(2000, 20, scale=0.5),
        native={"jax.jit": partial(diffusion, loop=jax_scan)}),
    Row("loop until converged", "grad", fixed_point, normal(20, (20, 20), scale=0.1),
        native={"jax.jit": {"masked scan": fixed_point_jax}}, skipped_by=("torch.compile",)),
    *transform("grad", energy, lambda n: [n], 10, 10**6),
    *transform("value_and_grad", energy, lambda n: [n], 10, 10**6),
    *transform("vjp", ripple, lambda n: [n, n], 10, 10**6),
    *transform("jvp", ripple, lambda n: [n, n], 10, 10**6),
    *transform("jacobian", layer, lambda n: [n, (n, n)], 10, 500),
    *transform("hessian", energy, lambda n: [n], 10, 500),
    *transform("hvp", energy, lambda n: [n, n], 10, 10**6),
    *transform("vmap", energy, lambda n: [(n, 100)], 10, 10**4),
    Row("grad, 1,000 entries of 200,000", "grad", one_at_a_time, normal(200_000), "transforms"),
]
# fmt: on
