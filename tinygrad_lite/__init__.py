"""A small autograd framework: plain NumPy in, exact gradients out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import ops as ops
from .arrays import hints as _hints
from .core.op import Op
from .core.value import Value
from .graph.groups import group
from .graph.modes import no_grad
from .ops.assignment import at
from .ops.special import gelu, log_softmax, logsumexp, relu, sigmoid, softmax, softplus

__version__ = "0.2.0"

# These load on first use, which keeps `import tinygrad_lite` quick.
_LAZY = {
    **dict.fromkeys(["nn", "optim"]),
    **dict.fromkeys(["load", "save"], ".checkpoint"),
    **dict.fromkeys(["cond", "scan", "while_loop"], ".loops"),
    **dict.fromkeys(["get_rng_state", "seed", "set_rng_state"], ".nn.random"),
    **dict.fromkeys(["custom_gradient", "elementwise", "primitive", "recompute"], ".extension"),
    **{name: f".views.{name}" for name in ["debug", "draw", "explain", "explore", "formula"]},
    **dict.fromkeys(["grad", "value_and_grad", "jacobian", "hessian", "hvp"], ".transforms"),
    **dict.fromkeys(["jvp", "vjp", "vmap", "gradcheck"], ".transforms"),
    "jit": ".compiler",
}

if TYPE_CHECKING:
    from . import nn, optim
    from .checkpoint import load, save
    from .compiler import jit
    from .extension import custom_gradient, elementwise, primitive, recompute
    from .loops import cond, scan, while_loop
    from .nn.random import get_rng_state, seed, set_rng_state
    from .transforms import grad, gradcheck, hessian, hvp, jacobian, jvp, value_and_grad, vjp, vmap
    from .views.debug import debug
    from .views.draw import draw
    from .views.explain import explain
    from .views.explore import explore
    from .views.formula import formula
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise _hints.missing(__name__, name, _hints.PACKAGE)
        module = import_module(_LAZY[name] or f".{name}", __name__)
        globals()[name] = found = getattr(module, name) if _LAZY[name] else module
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})


__all__ = [
    "Op",
    "Value",
    "at",
    "cond",
    "custom_gradient",
    "debug",
    "draw",
    "elementwise",
    "explain",
    "explore",
    "formula",
    "gelu",
    "get_rng_state",
    "grad",
    "gradcheck",
    "group",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "log_softmax",
    "logsumexp",
    "nn",
    "no_grad",
    "optim",
    "primitive",
    "recompute",
    "relu",
    "save",
    "scan",
    "seed",
    "set_rng_state",
    "sigmoid",
    "softmax",
    "softplus",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
