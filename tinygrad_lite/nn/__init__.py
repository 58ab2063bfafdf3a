"""Layers and losses that a PyTorch user already knows, composed from the engine's ops."""

from typing import TYPE_CHECKING

from ..arrays import hints as _hints
from . import functional as functional
from .attention import MultiheadAttention as MultiheadAttention
from .attention import scaled_dot_product_attention as scaled_dot_product_attention
from .containers import ModuleList as ModuleList
from .containers import Sequential as Sequential
from .filters import Conv1d as Conv1d
from .filters import Conv2d as Conv2d
from .filters import conv1d as conv1d
from .filters import conv2d as conv2d
from .layers import GELU as GELU
from .layers import Dropout as Dropout
from .layers import Embedding as Embedding
from .layers import Flatten as Flatten
from .layers import Identity as Identity
from .layers import LeakyReLU as LeakyReLU
from .layers import Linear as Linear
from .layers import ReLU as ReLU
from .layers import Sigmoid as Sigmoid
from .layers import SiLU as SiLU
from .layers import Tanh as Tanh
from .layers import dropout as dropout
from .layers import embedding as embedding
from .layers import leaky_relu as leaky_relu
from .layers import linear as linear
from .layers import silu as silu
from .losses import binary_cross_entropy_with_logits as binary_cross_entropy_with_logits
from .losses import cross_entropy as cross_entropy
from .losses import mse_loss as mse_loss
from .module import Module as Module
from .module import Parameter as Parameter
from .module import functional_call as functional_call
from .norms import BatchNorm1d as BatchNorm1d
from .norms import BatchNorm2d as BatchNorm2d
from .norms import LayerNorm as LayerNorm
from .norms import RMSNorm as RMSNorm
from .norms import layer_norm as layer_norm
from .norms import rms_norm as rms_norm
from .pooling import AdaptiveAvgPool2d as AdaptiveAvgPool2d
from .pooling import AvgPool2d as AvgPool2d
from .pooling import MaxPool2d as MaxPool2d
from .pooling import adaptive_avg_pool2d as adaptive_avg_pool2d
from .pooling import avg_pool2d as avg_pool2d
from .pooling import max_pool2d as max_pool2d
from .recurrent import GRU as GRU
from .recurrent import LSTM as LSTM

__all__ = [name for name, x in dict(globals()).items() if callable(x)]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        raise _hints.missing(__name__, name, _hints.NN)
