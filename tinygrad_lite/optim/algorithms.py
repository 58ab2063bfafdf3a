"""The algorithms. Each `update` turns a parameter `p` and its gradient `g` into the new `p`."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ..arrays.data import Array, freeze
from ..arrays.operand import Operand
from ..core.value import Value, current, grad_of
from ..graph.modes import current_mode
from ..ops.dispatch import array, call
from .optimizer import Optimizer, Parameters, distinct
from .stepping import Settings, State


def _is_on(setting: float | Operand) -> bool:
    """Whether it is not 0. `jit` has stand-ins only for the settings that are not."""
    return isinstance(setting, Operand) or setting != 0


class SGD(Optimizer):
    """Gradient descent, `p -= lr * p.grad`, optionally with momentum and weight decay."""

    settings = ("lr", "momentum", "dampening", "weight_decay", "nesterov")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and (not momentum or dampening):
            raise ValueError("nesterov=True needs a momentum above 0 and no dampening")
        super().__init__(params, lr, momentum, dampening, weight_decay, nesterov)

    def slots(self, group: Settings) -> list[str]:
        if not group["momentum"]:
            return []
        return ["momentum_buffer", "step"] if group["dampening"] else ["momentum_buffer"]

    def update(self, p: Array, g: Array, t: Array, state: State, group: Settings) -> Array:
        momentum, dampening = group["momentum"], group["dampening"]
        if _is_on(group["weight_decay"]):
            g = g + group["weight_decay"] * p
        if _is_on(momentum):
            if _is_on(dampening):
                is_first = 0.0 ** (t - 1)
                g = g * (1 - dampening * (1 - is_first))
            velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + g
            g = g + momentum * velocity if group["nesterov"] else velocity
        return p - group["lr"] * g

    def step(self, closure: Callable[[], Value] | None = None) -> Value | None:
        group, *others = self.param_groups
        params, settings = group.params, group.data
        plain = not (others or closure or current_mode().trace)
        plain = plain and not (settings["momentum"] or settings["weight_decay"])
        if not (plain and params and type(params[0]._data) is float):
            return super().step(closure)
        lr = settings["lr"]._data
        for p in params:  # the same, less the bookkeeping that would dwarf a float's update
            g = p.node.grad
            if g is not None and p.requires_grad:
                p._data = p._data - lr * g
        return None


class Adam(Optimizer):
    """Steps along the mean gradient over its root mean square (Kingma and Ba, 2015)."""

    settings = ("lr", "betas", "eps", "weight_decay", "amsgrad")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)

    def slots(self, group: Settings) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq"] + (["max_exp_avg_sq"] if group["amsgrad"] else [])

    def update(self, p: Array, g: Array, t: Array, state: State, group: Settings) -> Array:
        lr, (beta1, beta2), decay = group["lr"], group["betas"], group["weight_decay"]
        if _is_on(decay) and self.fixed["decoupled_weight_decay"]:
            p = p * (1 - lr * decay)
        elif _is_on(decay):
            g = g + decay * p
        m, v = state["exp_avg"], state["exp_avg_sq"]
        m += (1 - beta1) * (g - m)
        v *= beta2
        v += (1 - beta2) * g * g
        state.update(exp_avg=m, exp_avg_sq=v)
        if group["amsgrad"]:
            v = state["max_exp_avg_sq"] = np.maximum(state["max_exp_avg_sq"], v)
        # Both averages start at zero. The corrections for that go into the scalars.
        correction = (1 - beta2**t) ** 0.5
        step_size = lr * correction / (1 - beta1**t)
        return p - m / (np.sqrt(v) + group["eps"] * correction) * step_size


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter, 2019)."""

    fixed = {**Adam.fixed, "decoupled_weight_decay": True}

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)


class RMSprop(Optimizer):
    """Steps along the gradient over its recent root mean square."""

    settings = ("lr", "alpha", "eps", "weight_decay", "momentum", "centered")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        super().__init__(params, lr, alpha, eps, weight_decay, momentum, centered)

    def slots(self, group: Settings) -> list[str]:
        optional = {"momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return ["step", "square_avg", *(name for name, wanted in optional.items() if wanted)]

    def update(self, p: Array, g: Array, t: Array, state: State, group: Settings) -> Array:
        alpha, momentum = group["alpha"], group["momentum"]
        if _is_on(group["weight_decay"]):
            g = g + group["weight_decay"] * p
        v = state["square_avg"] = alpha * state["square_avg"] + (1 - alpha) * g * g
        if group["centered"]:
            m = state["grad_avg"] = state["grad_avg"] + (1 - alpha) * (g - state["grad_avg"])
            v = np.maximum(v - m * m, 0)  # rounding can take it below 0
        g = g / (np.sqrt(v) + group["eps"])
        if _is_on(momentum):
            g = state["momentum_buffer"] = momentum * state["momentum_buffer"] + g
        return p - group["lr"] * g


def clip_grad_norm_(parameters: Iterable[Value], max_norm: float, norm_type: float = 2.0) -> float:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns the old norm."""
    if not isinstance(max_norm, Operand) and not (max_norm >= 0 and norm_type > 0):
        raise ValueError(f"max_norm and norm_type must be positive: got {max_norm}, {norm_type}")
    grads = {p: array(grad_of(p)) for p in distinct(parameters) if grad_of(p) is not None}
    if not grads:
        return 0.0
    norms = [call(np.linalg.norm, g.ravel(), norm_type) for g in grads.values()]
    norm = call(np.linalg.norm, np.stack(norms), norm_type)
    scale = np.minimum(max_norm / (norm + 1e-6), 1)
    for p, g in grads.items():
        current().resolve(p).node.grad = freeze(g * scale.astype(g.dtype))
    return freeze(norm)
