"""A training run with every kind of state. Version 2a7e960 ran this file to write the checkpoints
beside it: three steps, a save, and the state after three more. They are never to be written again.
"""

from pathlib import Path

import numpy as np

import tinygrad_lite as tl
from tinygrad_lite import nn

OPTIMIZERS = {
    "SGD": {"momentum": 0.9, "dampening": 0.2},
    "Adam": {"amsgrad": True},
    "AdamW": {"weight_decay": 0.3},
    "RMSprop": {"momentum": 0.5, "centered": True},
}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        conv = nn.Conv2d(1, 2, 2, bias=False)
        self.body = nn.Sequential(conv, nn.BatchNorm2d(2), nn.Flatten(), nn.Dropout())
        self.head = nn.Linear(18, 3)
        self.gain = nn.Parameter(np.ones(3, np.float32))  # after a child, and shaped like its bias

    def forward(self, x):
        return self.head(self.body(x)) * self.gain


def run(name, checkpoint=None, wrap=lambda step: step):
    model, rng = Net(), np.random.default_rng(0)
    settings = {} if checkpoint else {"lr": 0.05, **OPTIMIZERS[name]}
    optimizer = getattr(tl.optim, name)(model.parameters(), **settings)
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        tl.set_rng_state(checkpoint["dropout"])
        rng.bit_generator.state = checkpoint["batches"]

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        nn.cross_entropy(model(x), y).backward()
        optimizer.step()

    for _ in range(3):
        step(rng.random((8, 1, 4, 4)), rng.integers(3, size=8))
        optimizer.lr *= 0.9
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "dropout": tl.get_rng_state(),
        "batches": rng.bit_generator.state,
    }


if __name__ == "__main__":
    for name in OPTIMIZERS:
        tl.seed(0)
        saved = run(name)
        tl.save(Path(__file__).with_name(f"{name}.npz"), {**saved, "later": run(name, saved)})
