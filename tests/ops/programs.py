"""A Hypothesis strategy for random compositions of smooth ops.

`programs()` draws a `Program`, which has the same `name`, `f` and `args(seed, dtype)` as a row of
the table. `f(x, y)` returns one array. Its steps reuse earlier results, so paths fork and meet.
"""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import tinygrad_lite as tl

# Each keeps numbers of ordinary size at about that size, so finite differences stay accurate.
STEPS = [
    *("{a} + {b}", "{a} - {b}", "{a} * np.cos({b})", "{a} / (2 + np.sin({b}))", "0.5 * {a} - 1"),
    *("np.tanh({a}) * np.tanh({b})", "np.logaddexp({a}, {b})", "np.hypot({a}, 1)", "-{a}"),
    *("np.exp(-{a} ** 2)", "np.log(1 + {a} * {a})", "np.sqrt(1 + {a} ** 2)", "tl.sigmoid({a})"),
    *("np.where(np.sin(7 * {b} + 1) > 0.3, {a}, {b})", "np.maximum({a}, 0.123)", "{a}.T"),
    *("np.sum({a}, -1) / 2", "np.mean({a}, 0, keepdims=True)", "np.max({a}, -1)", "np.var({a})"),
    *("np.prod(np.cos({a}), 0)", "np.cumsum({a}, -1) / 2", "tl.softmax({a})", "tl.logsumexp({a})"),
    *("{a}[0]", "{a}[..., ::-1]", "{a}[None]", "{a}[[0, -1, 0]]", "{a}.reshape(-1)"),
    *("np.stack([{a}, np.sin({a})], -1)", "np.concatenate([{a}, {b}])", "np.roll({a}, 1)"),
    *("np.tanh({a} @ {b})", "np.sin({a}.T @ {a})", "np.outer({a}, np.cos({b}))"),
    *("tl.at({a})[0].set(np.mean({b}))", "tl.at({a})[[0, 0]].add(np.mean({b}))"),
]
MAX_SIZE = 64


class Program(NamedTuple):
    name: str  # the source of `f`
    f: object
    shapes: tuple

    def args(self, seed=0, dtype=np.float64):
        rng = np.random.default_rng(seed)
        return [rng.uniform(-1.5, 1.5, shape).astype(dtype) for shape in self.shapes]

    def __repr__(self):
        return f"{self.name}\non shapes {self.shapes}"


@st.composite
def programs(draw, max_steps=8):
    shapes = draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3)).input_shapes
    known = {"x": np.ones(shapes[0])[()], "y": np.ones(shapes[1])[()]}
    lines = ["def f(x, y):"]
    for _ in range(draw(st.integers(2, max_steps))):
        *_, last = known
        a, b = draw(st.permutations([last, draw(st.sampled_from(list(known)))]))
        step = draw(st.sampled_from(STEPS)).format(a=a, b=b)
        try:
            result = eval(step, {"np": np, "tl": tl, **known})
        except (ValueError, IndexError, TypeError):  # the shapes do not suit this step
            continue
        if result.size <= MAX_SIZE and result.ndim <= 4:
            lines.append(f"    v{len(known)} = {step}")
            known[f"v{len(known)}"] = result
    *earlier, last = known
    lines.append(f"    return {last} * np.cos(np.mean({draw(st.sampled_from(earlier))}))")
    source, scope = "\n".join(lines), {"np": np, "tl": tl}
    exec(source, scope)
    return Program(source, scope["f"], shapes)
