"""The functions of `tl.nn` alone, for those who import them as `F`, as in PyTorch."""

# ruff: noqa: F401
from typing import TYPE_CHECKING

from ..arrays import hints as _hints
from .attention import scaled_dot_product_attention
from .filters import conv1d, conv2d
from .layers import dropout, embedding, leaky_relu, linear, silu
from .losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from .norms import layer_norm, rms_norm
from .pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        raise _hints.missing(__name__, name, _hints.NN)
