"""How each library runs a row. A library is imported only in the process that times it.

A form is a function of no arguments that returns the callable to time. A peer offers a form for
each way in which its users might write the row, and is credited with the fastest.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import networks
import numpy as np
from networks import Array
from workloads import Row

Forms = dict[str, Callable[[], Callable]]


class Library:
    name: str
    package: str
    compiled = False

    def inputs(self, row: Row, arguments: tuple) -> tuple:
        """One call's arguments in the library's own types, so that conversion is not timed."""
        return tuple(self.inputs(row, a) if type(a) is tuple else self.array(a) for a in arguments)

    def array(self, x: Array) -> Array:
        return x

    def forms(self, row: Row) -> Forms:
        raise NotImplementedError

    def versions(self, row: Row, xp: Any) -> dict[str, Callable]:
        """The row's function, and this library's own way to write it if there is one."""
        native = row.native.get(self.name)
        if isinstance(native, dict):
            return {f"{name} ": partial(f, xp) for name, f in native.items()}
        return {"": partial(row.function, xp)} | (
            {"native ": partial(native, xp)} if native else {}
        )


def scalar_layers(row: Row, value: Callable) -> tuple[list, list]:
    """The weights as `networks.scalar_loss` takes them, and in one flat list."""
    weights, layers = row.weights(), []
    for name in row.shapes:
        matrix = np.column_stack([w for key, w in weights.items() if key.startswith(f"{name}.")])
        layers.append([[value(w) for w in neuron] for neuron in matrix.tolist()])
    return layers, [w for layer in layers for neuron in layer for w in neuron]


def training_step(model: Callable, cross_entropy: Callable, optimizer: Any) -> Callable:
    def step(x: Array, labels: Array) -> Any:
        optimizer.zero_grad()
        loss = cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


class Ours(Library):
    name, package = "ours", "tinygrad-lite"

    def __init__(self) -> None:
        import tinygrad_lite

        self.tl = tinygrad_lite

    def inputs(self, row: Row, arguments: tuple) -> tuple:
        return tuple(arguments[0].tolist()) if row.kind == "scalar" else arguments

    def forms(self, row: Row) -> Forms:
        return {"plain": lambda: self.tl.jit(self.build(row)) if self.compiled else self.build(row)}

    def build(self, row: Row) -> Callable:
        tl, f = self.tl, partial(row.function, np)
        match row.kind:
            case "scalar":
                return self.scalar_step(row)
            case "adam":
                model = row.layers(tl.nn, tl.nn)
                model.load_state_dict(row.weights())
                optimizer = tl.optim.Adam(model.parameters(), lr=row.lr)
                return training_step(model, tl.nn.cross_entropy, optimizer)
            case "vjp":
                return lambda x, v: tl.vjp(f, x)[1](v)
            case "jvp":
                return lambda x, v: tl.jvp(f, (x,), (v,))
        return getattr(tl, row.kind)(f)

    def scalar_step(self, row: Row) -> Callable:
        layers, parameters = scalar_layers(row, self.tl.Value)
        activations = [getattr(self.tl.Value, name) if name else None for name in row.activations]
        optimizer = self.tl.optim.SGD(parameters, lr=row.lr)

        def step(*sample: float) -> Any:
            optimizer.zero_grad()
            loss = networks.scalar_loss(layers, activations, sample)
            loss.backward()
            optimizer.step()
            return loss

        return step


class OursJit(Ours):
    name, compiled = "ours.jit", True


class Micrograd(Library):
    name = package = "micrograd"
    inputs = Ours.inputs

    def forms(self, row: Row) -> Forms:
        return {"plain": partial(self.scalar_step, row)} if row.kind == "scalar" else {}

    def scalar_step(self, row: Row) -> Callable:
        from math import exp

        from micrograd.engine import Value

        def sigmoid(x: Value) -> Value:  # micrograd has none; this is how it writes its own ops
            y = Value(1 / (1 + exp(-x.data)), (x,), "sigmoid")

            def backward() -> None:
                x.grad += y.data * (1 - y.data) * y.grad

            y._backward = backward
            return y

        layers, parameters = scalar_layers(row, Value)
        activations = [{"sigmoid": sigmoid, "relu": Value.relu}.get(a) for a in row.activations]
        lr = row.lr

        def step(*sample: float) -> float:
            loss = networks.scalar_loss(layers, activations, sample)
            loss.backward()
            for p in parameters:
                p.data -= lr * p.grad
                p.grad = 0
            return loss.data

        return step


class Autograd(Library):
    name = package = "autograd"

    def __init__(self) -> None:
        import autograd
        import autograd.numpy as xp
        from autograd.scipy.special import erf, expit
        from autograd.tracer import getval

        def shifted(x: Array) -> Array:
            return x - getval(x).max(axis=-1, keepdims=True)

        self.autograd = autograd
        self.ops = SimpleNamespace(
            xp=xp,
            conv=networks.conv_as_product,
            sigmoid=expit,
            relu=lambda x: x * (x > 0),
            gelu=lambda x: 0.5 * x * (1 + erf(x * 0.5**0.5)),
            softmax=lambda x: (e := xp.exp(shifted(x))) / xp.sum(e, axis=-1, keepdims=True),
            log_softmax=lambda x: (z := shifted(x)) - xp.log(xp.sum(xp.exp(z), axis=1))[:, None],
        )

    def forms(self, row: Row) -> Forms:
        ag, f = self.autograd, partial(row.function, self.ops.xp)
        match row.kind:
            case "scalar" | "adam":
                return {"plain": partial(self.step, row)}
            case "vjp":
                return {"plain": lambda: lambda x, v: ag.make_vjp(f)(x)[0](v)}
            case "jvp":
                return {"plain": lambda: lambda x, v: ag.make_jvp(f)(x)(v)}
            case "hvp":
                return {"plain": lambda: ag.hessian_vector_product(f)}
            case "vmap":
                return {"loop": lambda: lambda xs: np.array([f(x) for x in xs])}
        return {"plain": lambda: getattr(ag, row.kind)(f)}

    def step(self, row: Row) -> Callable:
        loss_and_grad = self.autograd.value_and_grad(partial(row.function, self.ops))
        w, t = row.weights(), 0
        m, v = ({key: np.zeros_like(w[key]) for key in w} for _ in range(2))

        def step(*batch: Array) -> Array:
            nonlocal t
            loss, grads = loss_and_grad(w, *batch)
            t += 1
            for key, g in grads.items():
                if row.kind == "scalar":
                    w[key] -= row.lr * g
                else:
                    g = g.astype(row.dtype, copy=False)
                    w[key], m[key], v[key] = networks.adam(np, row.lr, t, w[key], g, m[key], v[key])
            return loss

        return step


class Torch(Library):
    name = package = "torch"

    def __init__(self) -> None:
        import torch

        self.torch = torch
        self.ops = SimpleNamespace(sigmoid=torch.sigmoid, relu=torch.relu)

    def array(self, x: Array) -> Array:
        return self.torch.tensor(np.asarray(x))

    def forms(self, row: Row) -> Forms:
        if row.kind == "scalar":
            return {"autograd": partial(self.scalar_step, row)}
        if row.kind == "adam":
            return {how: partial(self.adam_step, row, how) for how in ("fused", "foreach")}
        return {
            version + name: lambda form=form: form
            for version, f in self.versions(row, self.torch).items()
            for name, form in (self.func_forms(row, f) | self.autograd_forms(row, f)).items()
            if not version or name == "autograd"
        }

    def func_forms(self, row: Row, f: Callable) -> dict[str, Callable]:
        func = self.torch.func
        grad, grad_and_value = func.grad(f), func.grad_and_value(f)
        return {
            "grad": {"func": grad},
            "value_and_grad": {"func": lambda *args: grad_and_value(*args)[::-1]},
            "vjp": {"func": lambda x, v: func.vjp(f, x)[1](v)},
            "jvp": {"func": lambda x, v: func.jvp(f, (x,), (v,))},
            "jacobian": {"func reverse": func.jacrev(f), "func forward": func.jacfwd(f)},
            "hessian": {"func reverse": func.jacrev(grad), "func forward": func.hessian(f)},
            "hvp": {
                "func reverse": lambda x, v: func.vjp(grad, x)[1](v),
                "func forward": lambda x, v: func.jvp(grad, (x,), (v,))[1],
            },
            "vmap": {"func": func.vmap(f)},
        }[row.kind]

    def autograd_forms(self, row: Row, f: Callable) -> dict[str, Callable]:
        grad, functional = self.torch.autograd.grad, self.torch.autograd.functional

        def value_and_grad(p: Any, *data: Array) -> tuple:
            for leaf in p if type(p) is tuple else (p,):
                leaf.requires_grad_()
            y = f(p, *data)
            return y, grad(y, p)

        def matrix(of: Callable) -> Callable:
            return lambda x, *data: of(lambda x: f(x, *data), x, vectorize=True)

        form = {
            "grad": lambda *args: value_and_grad(*args)[1],
            "value_and_grad": value_and_grad,
            "vjp": lambda x, v: grad(f(x.requires_grad_()), x, v),
            "jvp": lambda x, v: functional.jvp(f, x, v),
            "jacobian": matrix(functional.jacobian),
            "hessian": matrix(functional.hessian),
            "hvp": lambda x, v: functional.vhp(f, x, v)[1],
        }.get(row.kind)
        return {"autograd": form} if form else {}

    def scalar_step(self, row: Row) -> Callable:
        torch = self.torch
        w = {key: torch.tensor(array, requires_grad=True) for key, array in row.weights().items()}
        parameters, data = list(w.values()), [p.data for p in w.values()]

        def step(sample: Array) -> Array:
            loss = row.function(self.ops, w, sample)
            torch._foreach_sub_(data, torch.autograd.grad(loss, parameters), alpha=row.lr)
            return loss

        return step

    def model(self, row: Row) -> Any:
        model = row.layers(self.torch.nn, self.torch.nn.functional)
        model.load_state_dict({key: self.torch.from_numpy(w) for key, w in row.weights().items()})
        return model

    def adam_step(self, row: Row, how: str) -> Callable:
        model = self.model(row)
        optimizer = self.torch.optim.Adam(model.parameters(), lr=row.lr, **{how: True})
        return training_step(model, self.torch.nn.functional.cross_entropy, optimizer)


class TorchCompile(Torch):
    """`backward` would break the graph, so a step compiled whole goes through `torch.func`."""

    name, compiled = "torch.compile", True

    def forms(self, row: Row) -> Forms:
        self.torch.compiler.reset()

        def compiled(f: Callable) -> Callable:
            return self.torch.compile(f, fullgraph=True, dynamic=False)

        def with_fused_adam() -> Callable:
            model, cross_entropy = self.model(row), self.torch.nn.functional.cross_entropy
            optimizer = self.torch.optim.Adam(model.parameters(), lr=row.lr, fused=True)
            return training_step(compiled(model), cross_entropy, optimizer)

        if row.shapes:
            whole = {"whole step": lambda: compiled(self.whole_step(row))}
            return whole | ({"model": with_fused_adam} if row.layers else {})
        forms = self.func_forms(row, lambda *args: row.function(self.torch, *args))
        return {name: partial(compiled, form) for name, form in forms.items()}

    def whole_step(self, row: Row) -> Callable:
        torch, t = self.torch, self.torch.zeros(())
        w = {key: torch.tensor(array) for key, array in row.weights().items()}
        m, v = ({key: torch.zeros_like(w[key]) for key in w} for _ in range(2))
        model = self.model(row) if row.layers else None

        def loss_of(w: dict, *batch: Array) -> Array:
            if model is None:
                return row.function(self.ops, w, *batch)
            logits = torch.func.functional_call(model, w, batch[0])
            return torch.nn.functional.cross_entropy(logits, batch[1])

        def step(*batch: Array) -> Array:
            grads, loss = torch.func.grad_and_value(loss_of)(w, *batch)
            if model is None:
                torch._foreach_sub_(list(w.values()), list(grads.values()), alpha=row.lr)
                return loss
            t.add_(1)
            for key, g in grads.items():
                new = networks.adam(torch, row.lr, t, w[key], g, m[key], v[key])
                torch._foreach_copy_([w[key], m[key], v[key]], new)
            return loss

        return step


class Jax(Library):
    name, package, compiled = "jax.jit", "jax", True

    def __init__(self) -> None:
        import jax
        import jax.flatten_util

        # Each call's result is awaited, so handing the call to another thread only adds time.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.jax = jax

    def array(self, x: Array) -> Array:
        return self.jax.device_put(np.asarray(x))

    def forms(self, row: Row) -> Forms:
        jax = self.jax
        jax.config.update("jax_enable_x64", row.dtype == "float64")
        if row.shapes:
            forms = {"tree": partial(self.step, row), "flat": partial(self.step, row, flat=True)}
            if any(len(shape) == 4 for shape in row.shapes.values()):
                forms["lax.conv"] = partial(self.step, row, conv=self.conv)
            return forms
        transforms = {
            "jacobian": {"reverse": jax.jacrev, "forward": jax.jacfwd},
            "hessian": {"reverse": lambda f: jax.jacrev(jax.grad(f)), "forward": jax.hessian},
        }.get(row.kind) or {"plain": getattr(jax, row.kind)}
        return {
            version + name: partial(self.awaited, transform(f))
            for version, f in self.versions(row, jax.numpy).items()
            for name, transform in transforms.items()
        }

    def awaited(self, f: Callable) -> Callable:
        f = self.jax.jit(f)

        def call(*arguments: Array) -> Any:
            result = last = f(*arguments)
            while type(last) is tuple:  # all become ready at once; this is cheaper than a tree walk
                last = last[-1]
            last.block_until_ready()
            return result

        return call

    def conv(self, xp: Any, x: Array, kernel: Array) -> Array:
        layout = "NHWC", "OIHW", "NHWC"
        return self.jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=layout
        )

    def step(self, row: Row, flat: bool = False, conv: Callable = networks.conv_as_product) -> Any:
        """`flat` keeps the weights in one vector, as a call costs more with each array it takes."""
        jax, nn, xp = self.jax, self.jax.nn, self.jax.numpy
        ops = SimpleNamespace(**vars(nn), xp=xp, conv=conv)
        ops.gelu = partial(nn.gelu, approximate=False)
        w = jax.device_put(row.weights())
        w, unravel = jax.flatten_util.ravel_pytree(w) if flat else (w, lambda w: w)
        m, v = (jax.tree.map(xp.zeros_like, w) for _ in range(2))
        state = (w,) if row.kind == "scalar" else (w, m, v, xp.zeros(()))

        @partial(jax.jit, donate_argnums=0)
        def update(state: tuple, *batch: Array) -> tuple:
            loss, g = jax.value_and_grad(lambda w: row.function(ops, unravel(w), *batch))(state[0])
            if row.kind == "scalar":
                return (jax.tree.map(lambda w, g: w - row.lr * g, state[0], g),), loss
            w, m, v, t = state
            new = jax.tree.map(partial(networks.adam, xp, row.lr, t + 1), w, g, m, v)
            return (*jax.tree.transpose(jax.tree.structure(w), None, new), t + 1), loss

        def step(*batch: Array) -> Array:
            nonlocal state
            state, loss = update(state, *batch)
            return loss.block_until_ready()

        return step


class NumPy(Library):
    """No derivatives, only a yardstick: a transform's function, or a step's matrix products."""

    name = package = "numpy"

    def forms(self, row: Row) -> Forms:
        if row.floor:
            return {"products": lambda: row.floor(np.random.default_rng(0))}
        if row.group != "transforms" or row.kind == "vmap":
            return {}
        f = partial(row.function, np)
        return {"function": lambda: (lambda x, v: f(x)) if row.kind in ("vjp", "jvp", "hvp") else f}


LIBRARIES = {
    library.name: library
    for library in (Ours, OursJit, Micrograd, Autograd, Torch, Jax, TorchCompile, NumPy)
}
