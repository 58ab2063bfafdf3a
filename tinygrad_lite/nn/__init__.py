"""Layers and losses that a PyTorch user already knows, composed from the engine's ops."""

from typing import TYPE_CHECKING, Any

from ..core import hints as _hints
from .containers import ModuleList, Sequential
from .functional import dropout, embedding, layer_norm, linear, scaled_dot_product_attention
from .images import conv2d, max_pool2d
from .layers import (
    GELU,
    BatchNorm2d,
    Conv2d,
    Dropout,
    Embedding,
    Flatten,
    LayerNorm,
    Linear,
    MaxPool2d,
    ReLU,
    Sigmoid,
    Tanh,
)
from .losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .module import Module, Parameter, functional_call

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        raise _hints.missing(__name__, name, _hints.NN)


__all__ = [
    "GELU",
    "BatchNorm2d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "Module",
    "ModuleList",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
    "binary_cross_entropy_with_logits",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "functional_call",
    "layer_norm",
    "linear",
    "max_pool2d",
    "mse_loss",
    "scaled_dot_product_attention",
]
