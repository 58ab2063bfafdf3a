"""Spread a gradient over shards of data with Dask.

The gradient of a sum is the sum of the gradients, and models and transformed functions pickle,
so Dask needs no help from us. The data are scikit-learn's handwritten digits (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository).

It needs: pip install "tinygrad-lite[all]"
"""

import argparse

import numpy as np
from dask.distributed import Client
from sklearn.datasets import load_digits

import tinygrad_lite as tl
from tinygrad_lite import nn


def loss(weights: dict, model: nn.Module, x: np.ndarray, y: np.ndarray) -> tl.Value:
    return nn.cross_entropy(nn.functional_call(model, weights, x), y, reduction="sum")


def connect(scheduler: str | None) -> Client:
    if scheduler:
        return Client(scheduler)
    return Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheduler", help="such as tcp://host:8786; default: a local cluster")
    parser.add_argument("--shards", type=int, default=4)
    args = parser.parse_args()

    x, y = load_digits(return_X_y=True)
    x = x / 16
    tl.seed(0)
    model = nn.Sequential(
        nn.Linear(64, 32, dtype=np.float64), nn.Tanh(), nn.Linear(32, 10, dtype=np.float64)
    )
    gradient, weights = tl.grad(loss), model.state_dict()

    with connect(args.scheduler) as client:
        shards = zip(np.array_split(x, args.shards), np.array_split(y, args.shards), strict=True)
        parts = client.gather([client.submit(gradient, weights, model, *s) for s in shards])
    spread = {name: sum(part[name] for part in parts) for name in weights}

    single = gradient(weights, model, x, y)
    gap = max(abs(spread[name] - single[name]).max() for name in weights)
    print(f"{args.shards} shards against one process: the gradients differ by at most {gap:.1e}")
    for name in weights:
        np.testing.assert_allclose(spread[name], single[name], atol=1e-9, rtol=0)


if __name__ == "__main__":
    main()
