"""Functions that turn a function into another: its gradient, its Jacobian, its batched form."""

from .check import gradcheck
from .derivatives import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from .vmap import vmap

__all__ = [
    "grad",
    "gradcheck",
    "hessian",
    "hvp",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]
