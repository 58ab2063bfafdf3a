"""The net of "Backpropagation From Scratch" (2014) learns XOR.

It is a 2-2-2-1 sigmoid net with ten weights and no biases. The article works out its ten updates
by hand; here `backward` does. docs/tutorial.md matches each of its formulas to a `.grad`.
"""

from collections.abc import Sequence
from pathlib import Path

import tinygrad_lite as tl

# The article's own starting weights. Without biases, not every start converges.
START = [
    *(0.1678965, 0.817160249, -0.2929447, 0.3389285),
    *(-0.17890358, -0.000425376929, -0.360683948, 0.421956956),
    *(0.08515049, -0.816286266),
]
SAMPLES = [(0.0, 0.0, 0.0), (0.0, 1.0, 1.0), (1.0, 0.0, 1.0), (1.0, 1.0, 0.0)]  # x0, x1, target
EPOCHS = 10_000

Number = float | tl.Value


def net(w: Sequence[tl.Value], x0: Number, x1: Number) -> list[tl.Value]:
    """The outputs of the five neurons. The last is the net's answer."""
    h0 = tl.sigmoid(x0 * w[0] + x1 * w[1])
    h1 = tl.sigmoid(x0 * w[2] + x1 * w[3])
    h2 = tl.sigmoid(h0 * w[4] + h1 * w[5])
    h3 = tl.sigmoid(h0 * w[6] + h1 * w[7])
    output = tl.sigmoid(h2 * w[8] + h3 * w[9])
    return [h0, h1, h2, h3, output]


def train(epochs: int = EPOCHS, jit: bool = True) -> list[tl.Value]:
    """Gradient descent, one sample at a time. Returns the weights."""
    w = [tl.Value(start, name=f"w{i}") for i, start in enumerate(START)]
    optimizer = tl.optim.SGD(w, lr=0.5)

    def step(x0: float, x1: float, target: float) -> tl.Value:
        optimizer.zero_grad()
        loss = 0.5 * (target - net(w, x0, x1)[-1]) ** 2
        loss.backward()
        optimizer.step()
        return loss

    run = tl.jit(step) if jit else step  # the same results either way
    for epoch in range(1, epochs + 1):
        losses = [run(*sample) for sample in SAMPLES]
        if epoch % 1000 == 0:
            print(f"epoch {epoch:6,}   loss {sum(loss.item() for loss in losses):.5f}")
    return w


def draw(w: Sequence[tl.Value], path: Path) -> None:
    """Draw one more pass for the sample 1 XOR 1 = 0, and write a page that steps through it."""
    x0, x1 = tl.Value(1.0, requires_grad=False), tl.Value(1.0, requires_grad=False)
    h0, h1, h2, h3, output = net(w, x0, x1)
    loss = 0.5 * (0.0 - output) ** 2
    for weight in w:
        weight.grad = None
    loss.backward()
    tl.draw(loss, path, names=locals())
    tl.explore(loss, path.with_suffix(".html"), names=locals())


def main() -> None:
    w = train()
    print("\nx0  x1  target  output")
    for x0, x1, target in SAMPLES:
        print(f"{x0:2.0f}  {x1:2.0f}  {target:6.0f}  {net(w, x0, x1)[-1]:6.4f}")
    path = Path("xor.svg").resolve()
    try:
        draw(w, path)
        print(f"\nWrote the net's graph to {path}")
        print(f"To step through its backward pass, open {path.with_suffix('.html')}")
    except ImportError as error:
        print(f"\nNo picture: {error}")


if __name__ == "__main__":
    main()
