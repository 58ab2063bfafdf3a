"""Functions that turn a function into another: its gradient, its Jacobian, its batched form."""

from .check import gradcheck  # noqa: F401
from .derivatives import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp  # noqa: F401
from .vmap import vmap  # noqa: F401
