"""A small autograd framework: plain NumPy in, exact gradients out."""

from . import nn, optim
from . import ops as ops
from .checkpoint import load, save
from .core.modes import no_grad
from .core.op import Op, elementwise, primitive
from .core.value import Value
from .nn.random import get_rng_state, seed, set_rng_state
from .ops.indexing import at
from .ops.special import gelu, log_softmax, logsumexp, relu, sigmoid, softmax, softplus
from .transforms import grad, gradcheck, hessian, hvp, jacobian, jvp, value_and_grad, vjp, vmap

__all__ = [
    "Op",
    "Value",
    "at",
    "elementwise",
    "gelu",
    "get_rng_state",
    "grad",
    "gradcheck",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "load",
    "log_softmax",
    "logsumexp",
    "nn",
    "no_grad",
    "optim",
    "primitive",
    "relu",
    "save",
    "seed",
    "set_rng_state",
    "sigmoid",
    "softmax",
    "softplus",
    "value_and_grad",
    "vjp",
    "vmap",
]
