"""The networks of the training rows, each as layers and as a function of its weights.

tinygrad-lite and PyTorch share the layers: `nn` holds the classes and `F` the functions.
JAX and HIPS autograd share the functions: `ops` holds NumPy's namespace and a few extras.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

Array = Any
Weights = dict[str, Array]
VOCABULARY, CONTEXT, WIDTH, HEADS, BLOCKS = 64, 32, 64, 4, 2


def scalar_loss(layers: list, activations: list[Callable | None], sample: Sequence[float]) -> Any:
    """One number at a time. A neuron is a list of weights, and then its bias if it has one."""
    *x, target = sample
    for neurons, activation in zip(layers, activations, strict=True):
        sums = [reduce(operator.add, map(operator.mul, neuron, x)) for neuron in neurons]
        if len(neurons[0]) > len(x):
            sums = [z + neuron[-1] for z, neuron in zip(sums, neurons, strict=True)]
        x = [activation(z) for z in sums] if activation else sums
    return 0.5 * (target - x[0]) ** 2


def matrix_loss(activations: Sequence[str], ops: Any, w: Weights, sample: Array) -> Array:
    """`scalar_loss` with a matrix per layer, as the array libraries would have it."""
    x = sample[:-1]
    for i, activation in enumerate(activations):
        x = w[f"{i}.weight"] @ x
        x = x + w[f"{i}.bias"] if f"{i}.bias" in w else x
        x = getattr(ops, activation)(x) if activation else x
    return 0.5 * (sample[-1] - x[0]) ** 2


def small_mlp_layers(nn: Any, F: Any) -> Any:
    return nn.Sequential(
        nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2)
    )


def small_mlp(ops: Any, w: Weights, x: Array) -> Array:
    return linear(w, "4", ops.xp.tanh(linear(w, "2", ops.xp.tanh(linear(w, "0", x)))))


def wide_mlp_layers(nn: Any, F: Any) -> Any:
    return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


def wide_mlp(ops: Any, w: Weights, x: Array) -> Array:
    return linear(w, "2", ops.relu(linear(w, "0", x)))


def cnn_layers(nn: Any, F: Any) -> Any:
    first = nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(128, 10))


def cnn(ops: Any, w: Weights, x: Array) -> Array:
    x = ops.xp.transpose(x, (0, 2, 3, 1))  # channels last is the faster layout on a CPU
    for name in "0", "3":
        x = ops.relu(ops.conv(ops.xp, x, w[f"{name}.weight"]) + w[f"{name}.bias"])
        batch, size, _, channels = x.shape
        x = ops.xp.max(x.reshape(batch, size // 2, 2, size // 2, 2, channels), axis=(2, 4))
    return linear(w, "7", ops.xp.transpose(x, (0, 3, 1, 2)).reshape(batch, -1))


def transformer_layers(nn: Any, F: Any) -> Any:
    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
            self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
            self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
            self.gelu = nn.GELU()

        def forward(self, x: Array) -> Array:
            h = self.norm1(x)
            q, k, v = split_heads(self.q(h)), split_heads(self.k(h)), split_heads(self.v(h))
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.swapaxes(1, 2).reshape(x.shape))
            return x + self.down(self.gelu(self.up(self.norm2(x))))

    class Transformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.token, self.position = (
                nn.Embedding(VOCABULARY, WIDTH),
                nn.Embedding(CONTEXT, WIDTH),
            )
            self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
            self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)

        def forward(self, tokens: Array) -> Array:
            x = self.blocks(self.token(tokens) + self.position.weight)
            return self.head(self.norm(x)).reshape(-1, VOCABULARY)

    return Transformer()


def transformer(ops: Any, w: Weights, tokens: Array) -> Array:
    xp = ops.xp
    x = (w["token.weight"][tokens] + w["position.weight"]).reshape(-1, WIDTH)
    future = xp.triu(xp.full((CONTEXT, CONTEXT), -1e30, dtype="float32"), 1)
    for block in (f"blocks.{i}." for i in range(BLOCKS)):
        h = layer_norm(xp, w, block + "norm1", x)
        q, k, v = (split_heads(linear(w, block + name, h)) for name in "qkv")
        mixed = ops.softmax(q @ k.swapaxes(2, 3) * (WIDTH // HEADS) ** -0.5 + future) @ v
        x = x + linear(w, block + "out", mixed.swapaxes(1, 2).reshape(x.shape))
        h = linear(w, block + "up", layer_norm(xp, w, block + "norm2", x))
        x = x + linear(w, block + "down", ops.gelu(h))
    return linear(w, "head", layer_norm(xp, w, "norm", x))


def transformer_shapes() -> dict[str, tuple[int, ...]]:
    block = {"norm1": (WIDTH,), "norm2": (WIDTH,), "up": (4 * WIDTH, WIDTH)}
    block |= {"down": (WIDTH, 4 * WIDTH)} | dict.fromkeys(["q", "k", "v", "out"], (WIDTH, WIDTH))
    shapes = {f"blocks.{i}.{name}": shape for i in range(BLOCKS) for name, shape in block.items()}
    shapes |= {"token": (VOCABULARY, WIDTH), "position": (CONTEXT, WIDTH)}
    return shapes | {"norm": (WIDTH,), "head": (VOCABULARY, WIDTH)}


def split_heads(x: Array) -> Array:
    return x.reshape(-1, CONTEXT, HEADS, WIDTH // HEADS).swapaxes(1, 2)


def linear(w: Weights, name: str, x: Array) -> Array:
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def layer_norm(xp: Any, w: Weights, name: str, x: Array) -> Array:
    x = x - xp.mean(x, axis=-1, keepdims=True)
    scale = 1 / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5)
    return x * scale * w[f"{name}.weight"] + w[f"{name}.bias"]


def conv_as_product(xp: Any, x: Array, kernel: Array) -> Array:
    """A padded 3 by 3 convolution, channels last, as one matrix product."""
    batch, size, _, channels = x.shape
    x = xp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="constant")
    shifts = [x[:, i : i + size, j : j + size] for i in range(3) for j in range(3)]
    patches = xp.concatenate(shifts, axis=3).reshape(-1, 9 * channels)
    kernel = xp.transpose(kernel, (2, 3, 1, 0)).reshape(9 * channels, -1)
    return (patches @ kernel).reshape(batch, size, size, -1)


def cross_entropy(network: Callable, ops: Any, w: Weights, x: Array, labels: Array) -> Array:
    log_p = ops.log_softmax(network(ops, w, x))
    return -ops.xp.mean(log_p[ops.xp.arange(len(labels)), labels])


def adam(xp: Any, lr: float, t: Array, w: Array, g: Array, m: Array, v: Array) -> tuple:
    """Step `t` of Adam for one array, with PyTorch's defaults."""
    m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * (g * g)
    return w - lr / (1 - 0.9**t) * m / (xp.sqrt(v) * (1 - 0.999**t) ** -0.5 + 1e-8), m, v
