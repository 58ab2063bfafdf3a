"""Train a small transformer to predict the next character of a text, then let it write.

It trains on the first nine tenths of the text. On the last tenth it is compared with a bigram
model, which sees only the previous character.

It needs: pip install "tinygrad-lite[all]"
"""

import argparse
import sys
import unicodedata
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import tinygrad_lite as tl
from tinygrad_lite import nn

CONTEXT, WIDTH, HEADS, BLOCKS = 32, 64, 4, 2
BATCH, LEARNING_RATE = 16, 6e-3
SHORTEST = 10 * (CONTEXT + 1)  # characters; the held-out tenth must fill one window


class Block(nn.Module):
    """Each position gathers from the earlier ones, and then works on what it has gathered."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        wide = 4 * WIDTH
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, wide), nn.GELU(), nn.Linear(wide, WIDTH)
        )

    def forward(self, x: tl.Value) -> tl.Value:
        h = self.norm(x)
        q, k, v = (
            layer(h).reshape(len(x), -1, HEADS, WIDTH // HEADS).swapaxes(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        gathered = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(gathered.swapaxes(1, 2).reshape(x.shape))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.token, self.position = nn.Embedding(symbols, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, symbols))

    def forward(self, tokens: np.ndarray) -> tl.Value:
        x = self.token(tokens) + self.position(np.arange(tokens.shape[1]))
        return self.head(self.blocks(x))

    def loss(self, windows: np.ndarray) -> tl.Value:
        logits = self(windows[:, :-1])
        return nn.cross_entropy(logits.reshape(-1, logits.shape[-1]), windows[:, 1:].ravel())


def windows_at(starts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    return tokens[starts[:, None] + np.arange(CONTEXT + 1)]


def bigram_loss(tokens: np.ndarray, windows: np.ndarray, symbols: int) -> float:
    """The held-out loss of counting pairs, with whichever smoothing suits it best."""
    counts = np.zeros((symbols, symbols))
    np.add.at(counts, (tokens[:-1], tokens[1:]), 1)
    pair, total = counts[windows[:, :-1], windows[:, 1:]], counts.sum(1)[windows[:, :-1]]
    return min(-np.log((pair + k) / (total + k * symbols)).mean() for k in np.logspace(-3, 0, 7))


def train(
    model: Transformer, tokens: np.ndarray, held_out: np.ndarray, steps: int
) -> tuple[list[float], dict[int, float]]:
    """Returns the loss of each step, and the held-out loss of some. Keeps the best weights."""
    optimizer = tl.optim.AdamW(model.parameters(), betas=(0.9, 0.99), weight_decay=0.1)

    @tl.jit
    def step(windows: np.ndarray) -> tl.Value:
        optimizer.zero_grad()
        loss = model.loss(windows)
        loss.backward()
        tl.optim.clip_grad_norm_(optimizer.params, 1.0)
        optimizer.step()
        return loss

    rng, losses, checks, best = np.random.default_rng(0), [], {}, model.state_dict()
    for i in (progress := trange(1, steps + 1, desc="training")):
        optimizer.lr = LEARNING_RATE * min(i / 20, 1.05 - i / steps)
        starts = rng.integers(len(tokens) - CONTEXT, size=BATCH)
        losses.append(step(windows_at(starts, tokens)).item())
        if i % 100 == 0 or i == steps:
            with tl.no_grad():
                checks[i] = model.loss(held_out).item()
            if checks[i] == min(checks.values()):  # a short text is soon learnt by heart
                best = model.state_dict()
            progress.set_postfix(held_out=f"{checks[i]:.3f}")
    model.load_state_dict(best)
    return losses, checks


@tl.no_grad()
def write(model: Transformer, start: np.ndarray, length: int) -> list[int]:
    rng, tokens = np.random.default_rng(0), start.tolist()
    for _ in range(length):
        logits = model(np.array([tokens[-CONTEXT:]])).data[0, -1]
        tokens.append(rng.choice(len(logits), p=tl.softmax(logits.astype(float) / 0.7)))
    return tokens


def plot(losses: list[float], checks: dict[int, float], bigram: float) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses, linewidth=0.6, alpha=0.6, label="training")
    axes.plot(list(checks), list(checks.values()), "o-", label="held out")
    axes.axhline(bigram, color="gray", linestyle="--", label="bigram model, held out")
    axes.set(xlabel="step", ylabel="cross-entropy per character")
    axes.legend()
    return figure


def main() -> None:
    source = sorted(Path(tl.__file__).parent.rglob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", type=Path, default=source, help="default: this library's source code"
    )
    parser.add_argument("--encoding", default="utf-8-sig", help="of the files; default: UTF-8")
    parser.add_argument("--steps", type=int, default=800, help="how many batches to train on")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    text = ""
    for file in args.files:
        try:
            text += unicodedata.normalize("NFC", file.read_text(args.encoding))
        except OSError as error:
            parser.error(f"cannot read {file}: {error.strerror}")
        except (UnicodeError, LookupError) as error:
            parser.error(f"cannot read {file}: {error}. Try --encoding utf-16 or --encoding cp1252")
    if len(text) < SHORTEST:
        parser.error(f"the text has {len(text)} characters; at least {SHORTEST} are needed")

    codes, tokens = np.unique(np.fromiter(map(ord, text), np.int32), return_inverse=True)
    print(f"{len(text):,} characters, {len(codes)} different")
    tokens, rest = np.split(tokens, [len(tokens) * 9 // 10])
    count = min(len(rest) // CONTEXT, 256)
    held_out = windows_at(np.linspace(0, len(rest) - CONTEXT - 1, count, dtype=int), rest)

    tl.seed(0)
    model = Transformer(len(codes))
    losses, checks = train(model, tokens, held_out, args.steps)
    bigram = bigram_loss(tokens, held_out, len(codes))
    sys.stdout.reconfigure(errors="replace")  # a terminal may lack some of the characters
    print("".join(map(chr, codes[write(model, rest[:CONTEXT], 300)])), end="\n\n")
    print(f"held-out loss: transformer {min(checks.values()):.3f}, bigram {bigram:.3f}")
    picture = Path("transformer.png").resolve()
    plot(losses, checks, bigram).savefig(picture, dpi=120)
    print(f"wrote {picture}")


if __name__ == "__main__":
    main()
