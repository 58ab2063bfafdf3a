"""Layers and losses that a PyTorch user already knows, composed from the engine's ops."""

from typing import TYPE_CHECKING

from ..arrays import hints as _hints
from . import functional as functional
from .attention import MultiheadAttention, scaled_dot_product_attention
from .containers import ModuleList, Sequential
from .filters import Conv1d, Conv2d, conv1d, conv2d
from .layers import (
    GELU,
    Dropout,
    Embedding,
    Flatten,
    Identity,
    LeakyReLU,
    Linear,
    ReLU,
    Sigmoid,
    SiLU,
    Tanh,
    dropout,
    embedding,
    leaky_relu,
    linear,
    silu,
)
from .losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .module import Module, Parameter, functional_call
from .norms import BatchNorm1d, BatchNorm2d, LayerNorm, RMSNorm, layer_norm, rms_norm
from .pooling import (
    AdaptiveAvgPool2d,
    AvgPool2d,
    MaxPool2d,
    adaptive_avg_pool2d,
    avg_pool2d,
    max_pool2d,
)
from .recurrent import GRU, LSTM

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        raise _hints.missing(__name__, name, _hints.NN)


__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MaxPool2d",
    "Module",
    "ModuleList",
    "MultiheadAttention",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "functional_call",
    "layer_norm",
    "leaky_relu",
    "linear",
    "max_pool2d",
    "mse_loss",
    "rms_norm",
    "scaled_dot_product_attention",
    "silu",
]
