"""Losses. They never broadcast a target, since that would silently compare the wrong pairs."""

from __future__ import annotations

import numpy as np

from ..arrays.data import Array
from ..graph.groups import one_card
from ..ops.dispatch import array, real_floats
from ..ops.indexing import in_range
from ..ops.pieces import gather
from ..ops.special import log_softmax, softplus
from .arguments import converted, integers


def _reduce(losses: Array, reduction: str) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none': got {reduction!r}")
    return losses if reduction == "none" else getattr(losses, reduction)()


def _paired(input: Array, target: Array, loss: str) -> tuple[Array, Array]:
    x = real_floats(input)
    target = converted(target, x.dtype)
    if x.shape != target.shape:
        raise ValueError(
            f"{loss} got an input of shape {x.shape} and a target of shape {target.shape}; "
            "reshape one to match the other"
        )
    return x, target


def _factor(factor: Array, x: Array, name: str) -> Array:
    factor = converted(factor, x.dtype)
    if np.broadcast_shapes(factor.shape, x.shape) != x.shape:
        raise ValueError(f"{name} of shape {factor.shape} does not fit an input of shape {x.shape}")
    return factor


def _probabilities(target: Array) -> Array:
    if getattr(target, "requires_grad", False):
        return target  # a model's own output
    complaint = "a target probability must be from 0 to 1: got {}"
    return in_range(target, size=1 + 1e-6, complaint=complaint)


def _weighted(weight: Array, x: Array) -> Array:
    """weight * x, where a weight of 0 leaves out even an infinity or a NaN."""
    if type(finite := np.isfinite(x)) is np.ndarray and finite.all():
        return weight * x
    return weight * np.where((weight != 0) | finite, x, 0)


@one_card
def mse_loss(input: Array, target: Array, *, reduction: str = "mean") -> Array:
    """The mean of (input - target)². The shapes must be equal."""
    x, target = _paired(input, target, "mse_loss")
    return _reduce(np.square(x - target), reduction)


@one_card
def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array = None,
    *,
    reduction: str = "mean",
    pos_weight: Array = None,
) -> Array:
    """The log loss of sigmoid(input) for targets from 0 to 1, without overflow.

    `weight` scales each entry's loss, and `pos_weight` only the part due to a positive target.
    """
    x, target = _paired(input, target, "binary_cross_entropy_with_logits")
    target = _probabilities(target)
    positive = target if pos_weight is None else target * _factor(pos_weight, x, "pos_weight")
    losses = _weighted(positive, softplus(-x)) + _weighted(1 - target, softplus(x))
    if weight is not None:
        losses = _weighted(_factor(weight, x, "weight"), losses)
    return _reduce(losses, reduction)


@one_card
def cross_entropy(
    input: Array,
    target: Array,
    weight: Array = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The mean of -log softmax(input)[target], for logits of shape (C,), (N, C) or (N, C, ...).

    `target` holds integer labels, shaped like `input` without C; or probabilities, shaped like
    `input`. `weight` has an entry for each class. Labels equal to `ignore_index` do not count.
    """
    x, target, smoothing = real_floats(input), array(target), float(label_smoothing)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1: got {smoothing}")
    soft = target.shape == x.shape and target.dtype.kind == "f"
    shape = x.shape[:1] + x.shape[2:] if x.ndim > 1 else ()
    if not x.ndim or not (soft or target.shape == shape):
        swapped = "; the logits go first" if target.ndim > x.ndim else ""
        raise ValueError(
            f"for logits of shape {x.shape}, read as (batch, classes, ...), cross_entropy expects "
            f"integer labels of shape {shape} or float probabilities of shape {x.shape}: got "
            f"{target.dtype} of shape {target.shape}{swapped}"
        )
    log_p = log_softmax(_classes_last(x))
    classes = log_p.shape[-1]
    if weight is not None:
        weight = converted(weight, x.dtype)
        if weight.shape != (classes,):
            raise ValueError(f"weight has shape {weight.shape}, but there are {classes} classes")
        log_p = _weighted(weight, log_p)
    if soft:
        p = _probabilities(_classes_last(converted(target, x.dtype)))
        p = p * (1 - smoothing) + smoothing / classes
        return _reduce(-_weighted(p, log_p).sum(-1), reduction)

    labels = integers(target, "cross_entropy's labels")
    counts = labels != ignore_index
    everything_counts = type(counts) is np.ndarray and counts.all()
    complaint = f"label {{}} is out of range for {classes} classes (0 to {classes - 1})"
    labels = in_range(labels * counts, size=classes, complaint=complaint)
    picked = gather(log_p, *np.indices(shape, sparse=True), labels)
    if smoothing:
        picked = _weighted(1 - smoothing, picked) + log_p.mean(-1) * smoothing
    if not everything_counts:
        picked = np.where(counts, picked, 0)
    if reduction != "mean":
        return -_reduce(picked, reduction)
    shares = counts if weight is None else gather(weight, labels) * counts
    return picked.sum() / -shares.sum().astype(x.dtype)


def _classes_last(x: Array) -> Array:
    return np.moveaxis(x, 1, -1) if x.ndim > 2 else x
