"""Time one AdamW step of ResNet-18 and of a transformer beside PyTorch, and measure its memory.

Each library runs in a fresh process, from the same weights, and all must reach the same loss.
Memory is the most that the process ever held, less what it held once the library was imported: it
counts weights, moments, compiling and the allocator's waste. This needs Linux or macOS.
"""

import argparse
import resource
import sys
from time import perf_counter
from typing import Any

import numpy as np
from run import hardware, new_process

LIBRARIES = ["torch", "torch.channels_last", "ours", "ours.jit"]
VOCABULARY, CONTEXT, WIDTH, HEADS, BLOCKS = 1000, 128, 384, 6, 6


def resnet18(nn: Any, F: Any) -> Any:
    def conv(before: int, after: int, size: int, stride: int) -> Any:
        filters = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
        return nn.Sequential(filters, nn.BatchNorm2d(after))

    class Block(nn.Module):
        def __init__(self, before: int, after: int) -> None:
            super().__init__()
            stride, self.relu = after // before, nn.ReLU()
            self.first, self.second = conv(before, after, 3, stride), conv(after, after, 3, 1)
            self.shortcut = nn.Identity() if stride == 1 else conv(before, after, 1, stride)

        def forward(self, x: Any) -> Any:
            return self.relu(self.second(self.relu(self.first(x))) + self.shortcut(x))

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)


def transformer(nn: Any, F: Any) -> Any:
    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
            self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
            wide = nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
            self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), *wide)

        def forward(self, x: Any) -> Any:
            qkv = self.qkv(self.norm(x)).reshape(*x.shape[:2], 3, HEADS, -1)
            q, k, v = (qkv[:, :, i].swapaxes(1, 2) for i in range(3))
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.swapaxes(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    class Transformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
            head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)
            self.layers = nn.Sequential(*(Block() for _ in range(BLOCKS)), *head)

        def forward(self, tokens: Any) -> Any:
            return self.layers(self.tokens(tokens) + self.places.weight).reshape(-1, VOCABULARY)

    return Transformer()


def images(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((8, 3, 224, 224), np.float32), rng.integers(1000, size=8)


def text(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return rng.integers(VOCABULARY, size=(8, CONTEXT)), rng.integers(VOCABULARY, size=8 * CONTEXT)


MODELS = {"resnet18": (resnet18, images), "transformer": (transformer, text)}


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def prepare(name: str, library: str) -> tuple[Any, float]:
    """A function that takes one training step, and the memory in use before the model was made."""
    if library.startswith("torch"):
        import torch

        nn, F, convert = torch.nn, torch.nn.functional, torch.from_numpy
        adamw = lambda params: torch.optim.AdamW(params, 1e-4, fused=True)  # noqa: E731
        adamw([torch.zeros(1)])  # the first one imports much more
    else:
        import tinygrad_lite as tl

        nn, F, convert = tl.nn, tl.nn, np.asarray
        adamw = lambda params: tl.optim.AdamW(params, 1e-4)  # noqa: E731
        if library == "ours.jit":
            tl.jit(np.exp)(np.ones(2))  # this loads LLVM
    (build, batch), rng, idle = MODELS[name], np.random.default_rng(0), peak_megabytes()
    model = build(nn, F)
    for path, p in sorted(model.named_parameters()):
        bound = np.prod(p.shape[1:]) ** -0.5 if p.ndim > 1 else 0.1
        centre = p.ndim == 1 and path.endswith("weight")  # a norm's scale starts near 1
        p.data = convert(rng.uniform(centre - bound, centre + bound, p.shape).astype(np.float32))
    if library == "torch.channels_last":
        model.to(memory_format=torch.channels_last)
    optimizer, (x, y) = adamw(model.parameters()), map(convert, batch(rng))

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    run = tl.jit(step) if library == "ours.jit" else step
    return lambda: run(x, y).item(), idle


def measure(name: str, library: str, steps: int) -> dict[str, float]:
    step, idle = prepare(name, library)
    losses, times = [], []
    for _ in range(1 + steps):
        began = perf_counter()
        losses.append(step())
        times.append(perf_counter() - began)
    memory = peak_megabytes() - idle
    return {"time": min(times[1:]), "first": times[0], "memory": memory, "loss": losses[1]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--steps", type=int, default=5, help="of which the best counts")
    parser.add_argument("--rounds", type=int, default=5, help="of which the median counts")
    args = parser.parse_args()

    print("| Model | Library | Step | First step | Memory | Loss after a step |")
    print("|---|---|--:|--:|--:|--:|")
    agree = True
    for name in args.models:
        takes_images = MODELS[name][1] is images
        libraries = [x for x in args.libraries if takes_images or x != "torch.channels_last"]
        runs: dict[str, list[dict[str, float]]] = {library: [] for library in libraries}
        for library in libraries * args.rounds:  # in turns, as the machine's speed drifts
            with new_process() as process:
                runs[library].append(process.submit(measure, name, library, args.steps).result())
        for library, rounds in runs.items():
            figures = {key: np.median([run[key] for run in rounds]) for key in rounds[0]}
            cells = "{time:.3f} s | {first:.1f} s | {memory:,.0f} MB | {loss:.4f}".format(**figures)
            print(f"| {name} | {library} | {cells} |", flush=True)
        losses = [run["loss"] for rounds in runs.values() for run in rounds]
        agree &= np.allclose(losses, losses[0], rtol=1e-3)
    print("", hardware(), *["The losses disagree."] * (not agree), sep="\n")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
