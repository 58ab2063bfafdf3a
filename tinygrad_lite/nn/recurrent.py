"""Recurrent networks, on `scan`.

As in PyTorch, a batch has shape (length, batch, features) unless `batch_first` is set.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ..arrays.data import Array, Shape
from ..core.value import Value
from ..loops import scan
from ..ops.special import sigmoid
from .arguments import as_given, converted, probability, time_first
from .layers import dropout, linear
from .module import Module
from .random import uniform

Weights = dict[str, Value]  # those of one layer and direction, by their names less the suffix
State = tuple[Array, ...]


class _Recurrent(Module):
    """Stacked layers, each of which carries a state along the sequence, in one or two directions.

    A subclass has `cell(w, state, x)`, which returns the next state and the output. Its `x` has
    already been through `weight_ih`, for all the steps at once.
    """

    gates: ClassVar[int]
    cell: Callable[[Weights, State, Array], tuple[State, Array]]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__()
        if min(input_size, hidden_size, num_layers) < 1:
            raise ValueError(
                f"got input_size={input_size}, hidden_size={hidden_size} and "
                f"num_layers={num_layers}; each must be 1 or more"
            )
        if proj_size and not (isinstance(self, LSTM) and 0 < proj_size < hidden_size):
            raise ValueError("only an LSTM takes a proj_size, which must be below hidden_size")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout = batch_first, probability(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        rows, width = self.gates * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            inputs = width * (1 + bidirectional) if layer else input_size
            shapes: dict[str, Shape] = {"weight_ih": (rows, inputs), "weight_hh": (rows, width)}
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for suffix in self._suffixes(layer):
                for name, shape in shapes.items():
                    setattr(self, name + suffix, uniform(shape, hidden_size**-0.5, dtype))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _run(self, input: Array, starts: Sequence[Array] | None, widths: list[int]) -> State:
        """The output and each part of the last state, given the first state's parts or None."""
        input = converted(input, vars(self)["weight_ih_l0"].dtype)
        x, count = time_first(input, self.batch_first, self), 1 + self.bidirectional
        batch = x.shape[1:2] if input.ndim == 3 else ()
        shapes = [(count * self.num_layers, *batch, width) for width in widths]
        if starts is None:
            starts = [np.zeros(shape) for shape in shapes]
        starts = [converted(s, x.dtype) for s in starts]
        if x.shape[2] != self.input_size or [s.shape for s in starts] != shapes:
            raise ValueError(
                f"{type(self).__name__} expects {self.input_size} features and a state of shapes "
                f"{shapes}: got {x.shape[2]} and {[s.shape for s in starts]}"
            )
        ends: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs: list[Array] = []
            for suffix in self._suffixes(layer):
                w = {n.removesuffix(suffix): p for n, p in vars(self).items() if n.endswith(suffix)}
                start = tuple(s[len(ends)].reshape(x.shape[1], s.shape[-1]) for s in starts)
                steps = linear(x, w["weight_ih"], w.get("bias_ih"))
                end, y = scan(
                    functools.partial(self.cell, w), start, steps, reverse="reverse" in suffix
                )
                ends.append(end)
                outputs.append(y)
            x = np.concatenate(outputs, -1)
        last = [np.stack([end[k] for end in ends]).reshape(s) for k, s in enumerate(shapes)]
        return as_given(x, input, self.batch_first), *last


class LSTM(_Recurrent):
    """Long short-term memory. `lstm(x)` or `lstm(x, (h, c))` returns `output, (h, c)`."""

    gates = 4

    def forward(
        self, input: Array, hx: tuple[Array, Array] | None = None
    ) -> tuple[Value, tuple[Value, Value]]:
        output, h, c = self._run(input, hx, [self.proj_size or self.hidden_size, self.hidden_size])
        return output, (h, c)

    @staticmethod
    def cell(w: Weights, state: State, x: Array) -> tuple[State, Array]:
        h, c = state
        write, keep, new, show = np.split(x + linear(h, w["weight_hh"], w.get("bias_hh")), 4, -1)
        c = sigmoid(keep) * c + sigmoid(write) * np.tanh(new)
        h = sigmoid(show) * np.tanh(c)
        h = linear(h, w["weight_hr"]) if "weight_hr" in w else h
        return (h, c), h


class GRU(_Recurrent):
    """Gated recurrent units. `gru(x)` or `gru(x, h)` returns `output, h`."""

    gates = 3

    def forward(self, input: Array, hx: Array = None) -> tuple[Value, Value]:
        output, h = self._run(input, None if hx is None else [hx], [self.hidden_size])
        return output, h

    @staticmethod
    def cell(w: Weights, state: State, x: Array) -> tuple[State, Array]:
        (h,) = state
        x_reset, x_keep, x_new = np.split(x, 3, -1)
        h_reset, h_keep, h_new = np.split(linear(h, w["weight_hh"], w.get("bias_hh")), 3, -1)
        new = np.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
        h = new + sigmoid(x_keep + h_keep) * (h - new)
        return (h,), h
