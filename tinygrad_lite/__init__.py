"""A small autograd framework: plain NumPy in, exact gradients out."""

from . import ops as ops
from .core.modes import no_grad
from .core.op import Op, elementwise, primitive
from .core.value import Value
from .ops.indexing import at
from .ops.special import gelu, log_softmax, logsumexp, relu, sigmoid, softmax, softplus
from .transforms import grad, gradcheck, hessian, hvp, jacobian, jvp, value_and_grad, vjp, vmap

__all__ = [
    "Op",
    "Value",
    "at",
    "elementwise",
    "gelu",
    "grad",
    "gradcheck",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "log_softmax",
    "logsumexp",
    "no_grad",
    "primitive",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
    "value_and_grad",
    "vjp",
    "vmap",
]
