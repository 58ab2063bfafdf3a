"""Train a convolutional classifier on handwritten digits.

The 1,797 images of 8 by 8 pixels are from E. Alpaydin and C. Kaynak's "Optical Recognition of
Handwritten Digits" (UCI Machine Learning Repository), and come with scikit-learn.

It needs: pip install "tinygrad-lite[all]"
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import tinygrad_lite as tl
from tinygrad_lite import nn

BATCH, LEARNING_RATE = 64, 5e-3


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def train(model: nn.Module, images: np.ndarray, labels: np.ndarray, steps: int) -> list[float]:
    optimizer = tl.optim.AdamW(model.parameters())

    @tl.jit
    def step(x: np.ndarray, y: np.ndarray) -> tl.Value:
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    rng, losses = np.random.default_rng(0), []
    for i in (progress := trange(steps, desc="training")):
        optimizer.lr = LEARNING_RATE * (1 - i / steps)
        batch = rng.choice(len(images), BATCH, replace=False)
        losses.append(step(images[batch], labels[batch]).item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def plot(losses: list[float], images: np.ndarray, labels: np.ndarray, p: np.ndarray) -> Figure:
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subfigures(1, 2)
    axes = left.subplots()
    axes.semilogy(losses, linewidth=0.8)
    axes.set(xlabel="step", ylabel="cross-entropy", title="Training loss")
    right.suptitle("The hardest held-out digits")
    hardest = np.argsort(p[np.arange(len(labels)), labels])
    for axes, i in zip(right.subplots(2, 4).flat, hardest, strict=False):
        axes.imshow(images[i, 0], cmap="gray_r")
        guess = p[i].argmax()
        colour = "black" if guess == labels[i] else "firebrick"
        axes.set_title(f"{labels[i]} read as {guess}", fontsize=10, color=colour)
        axes.set(xticks=[], yticks=[])
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=800, help="how many batches to train on")
    parser.add_argument("--seed", type=int, default=0, help="for the first weights and dropout")
    args = parser.parse_args()

    digits = load_digits()
    images, held_out, labels, answers = train_test_split(
        digits.images[:, None] / 16, digits.target, stratify=digits.target, random_state=0
    )
    tl.seed(args.seed)
    model = nn.Sequential(
        block(1, 32), block(32, 64), nn.Flatten(), nn.Dropout(0.25), nn.Linear(64 * 2 * 2, 10)
    )
    losses = train(model, images, labels, args.steps)

    model.eval()
    with tl.no_grad():
        p = tl.softmax(model(held_out)).data
    right = p.argmax(axis=1) == answers
    print(f"held-out accuracy: {right.mean():.1%} ({right.sum()} of {len(right)})")
    picture = Path("digits.png").resolve()
    plot(losses, held_out, answers, p).savefig(picture, dpi=120)
    print(f"wrote {picture}")


if __name__ == "__main__":
    main()
