"""What to write in place of the names that people bring from micrograd, PyTorch and JAX.

These are errors and not aliases, so that there stays one way to say each thing. A class gets a
descriptor for each name, because a `__getattr__` would slow down all its other attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

C = TypeVar("C", bound=type)

# In each table, a key lists the names that share a remedy, and {} stands for the name used.
NO_DEVICES = "everything runs on the CPU, so leave the call out"
VALUE = {
    "label": "use .name",
    "_prev _children _op _backward grad_fn": (
        "the graph is in .op and .inputs; .backward() runs it and tl.draw(v) shows it"
    ),
    "zero_grad": "write v.grad = None, or call zero_grad() on an optimiser or a module",
    "requires_grad_": "assign to .requires_grad",
    "retain_grad": "every Value that you hold shows its .grad, so leave the call out",
    "numpy": "use .data",
    "to cpu cuda device": NO_DEVICES + "; for another dtype, use .astype(dtype)",
    "float double": "use .astype(np.float32) or .astype(np.float64)",
    "long int": "a Value holds floats; keep labels and indices in a plain array: .data.astype(int)",
    "view": "use .reshape(...)",
    "contiguous": "reshape works on any layout, so leave the call out",
    "unsqueeze": "use np.expand_dims(v, axis)",
    "permute": "use .transpose(*axes)",
    "t": "use .T",
    "expand expand_as": "use np.broadcast_to(v, shape)",
    "dim": "use .ndim",
    "numel": "use .size",
    "clone": "use .copy()",
    "clamp": "use .clip(low, high)",
    "pow": "use the operator **",
    "matmul mm bmm": "use the operator @",
    "norm": "use np.linalg.norm(v)",
    "gather": "use np.take_along_axis(v, indices, axis)",
    "masked_fill": "use np.where(mask, fill, v)",
    "softmax log_softmax logsumexp": "use tl.{}(v, axis)",
    "add_ sub_ mul_ zero_ fill_ copy_": "write v += w, v[...] = w or v.fill(c), or assign to .data",
    "at": "assign with v[i] = new; tl.at(v)[i].set(new) gives a changed copy",
}
MODULE = {
    "forward": "define the method forward(self, x)",
    "to cpu cuda": NO_DEVICES + "; for another dtype, give each layer dtype=",
    "float double": "give each layer dtype=",
    "children named_children": "use .modules() or .named_modules(), which go all the way down",
    "add_module register_parameter": "set an attribute",
}
PACKAGE = {
    "tensor Tensor as_tensor from_numpy": (
        "use tl.Value(data) for what needs a gradient, and a plain NumPy array for the rest"
    ),
    "rand randn randint randperm random": "draw from np.random.default_rng()",
    "manual_seed": "use tl.seed(n)",
    "cat": "use np.concatenate",
    "device cuda": NO_DEVICES,
    "compile": "use tl.jit",
    "inference_mode": "use tl.no_grad()",
    "jacfwd jacrev": "use tl.jacobian, which picks the mode",
    "stop_gradient": "use v.detach()",
    "custom_vjp custom_jvp": "use tl.custom_gradient",
    "remat": "use tl.recompute",
    "numpy": "import it: `import tinygrad_lite.numpy as np`",
    "draw_dot": "use tl.draw(v)",
}
OPTIM = {"lr_scheduler": "assign optimizer.lr between steps"}
COMPILED = {
    "parameters state_dict load_state_dict train eval": (
        "keep the model itself for that, and put tl.jit on the whole training step"
    )
}
NN = {
    "CrossEntropyLoss NLLLoss nll_loss": "call nn.cross_entropy(logits, labels)",
    "MSELoss": "call nn.mse_loss(output, target)",
    "L1Loss l1_loss": "write np.mean(abs(output - target))",
    "BCELoss BCEWithLogitsLoss binary_cross_entropy": (
        "call nn.binary_cross_entropy_with_logits(logits, target), with no sigmoid before it"
    ),
    "Softmax LogSoftmax": "use tl.softmax or tl.log_softmax; nn.cross_entropy needs neither",
    "relu gelu sigmoid softplus softmax log_softmax": "use tl.{}",
    "ModuleDict ParameterDict ParameterList": "a plain dict or list of them works",
    "MLP Layer Neuron": "use nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))",
    "RNN RNNCell LSTMCell GRUCell": "use nn.LSTM or nn.GRU, or run your own step with tl.scan",
    "init": "assign an array to layer.weight.data",
    "utils": "to clip gradients, use tl.optim.clip_grad_norm_",
}


def _by_name(table: Mapping[str, str]) -> dict[str, str]:
    return {name: remedy.format(name) for names, remedy in table.items() for name in names.split()}


def missing(module: str, name: str, table: Mapping[str, str]) -> AttributeError:
    """The error for a module's `__getattr__` to raise."""
    remedy = _by_name(table).get(name)
    if remedy is None and not name.startswith("_") and name in np.__all__:
        remedy = f"use np.{name}; NumPy's functions take Values"
    message = f"module {module!r} has no attribute {name!r}"
    return AttributeError(f"{message}: {remedy}" if remedy else message)


class Hint:
    """An attribute that is not there. An instance, a subclass or a mixin can still have it."""

    def __init__(self, home: Any, name: str, remedy: str) -> None:
        self.home, self.name, self.remedy = home, name, remedy

    def __get__(self, instance: Any, owner: type) -> Any:
        further = super(self.home, owner if instance is None else instance)
        if hasattr(further, self.name):
            return getattr(further, self.name)
        raise AttributeError(f"{owner.__name__} has no attribute {self.name!r}: {self.remedy}")


class SlotHint(Hint):
    """For a class with slots, where Python would answer an assignment with only "read-only"."""

    def __get__(self, instance: Any, owner: type) -> Any:
        own = getattr(instance, "__dict__", {})
        return own[self.name] if self.name in own else super().__get__(instance, owner)

    def __set__(self, instance: Any, value: Any) -> None:
        if not hasattr(instance, "__dict__"):
            self.__get__(instance, type(instance))  # which raises
        vars(instance)[self.name] = value


def with_hints(table: Mapping[str, str]) -> Callable[[C], C]:
    """A class decorator: each name in `table` raises an AttributeError with its remedy."""

    def decorate(cls: C) -> C:
        kind = SlotHint if "__slots__" in vars(cls) else Hint
        for name, remedy in _by_name(table).items():
            setattr(cls, name, kind(cls, name, remedy))
        cls.__dir__ = _without_hints  # type: ignore[assignment]
        return cls

    return decorate


def _without_hints(self: Any) -> list[str]:
    """Completion should not offer what only raises."""
    hinted = {n for cls in type(self).__mro__ for n, x in vars(cls).items() if isinstance(x, Hint)}
    return [name for name in object.__dir__(self) if name not in hinted or hasattr(self, name)]
