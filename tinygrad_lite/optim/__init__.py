"""Optimisers, with PyTorch's names, defaults and arithmetic. Start with `algorithms.py`."""

from typing import TYPE_CHECKING

from ..arrays import hints as _hints
from .algorithms import SGD, Adam, AdamW, RMSprop, clip_grad_norm_
from .optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_grad_norm_"]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        raise _hints.missing(__name__, name, _hints.OPTIM)
