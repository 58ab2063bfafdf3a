"""`tl.explain`: the chain rule, written out with one graph's own numbers."""

from __future__ import annotations

import sys

import numpy as np

from ..arrays.data import Array, freeze, thaw
from ..core.value import Value
from ..graph.modes import switch
from .notation import describe
from .reading import Graph, Variables, input_of, spare_names
from .working import Working

HEADINGS = ("step", "value", "local derivative", "gradient × local derivative")
PLAIN = {"∂": "d", "−": "-", "ᵀ": ".T", "σ": "sigmoid", "⟨": "<", "⟩": ">", "…": "..."}
PLAIN |= {"·": "*", "×": "x", "²": "^2", "³": "^3", "“": '"', "”": '"'}


@switch(observer=None)
def explain(
    value: Value, wrt: Value, *, names: Variables | None = None, limit: int = 30
) -> Array | None:
    """Print how the gradient of the scalar `value` reaches `wrt`, step by step.

    Returns the total, which is what one `backward()` puts in `wrt.grad`: None if the two are not
    connected. `names=locals()` names Values after their variables. Of more than `limit` steps,
    the first and the last are shown.
    """
    graph = Graph([value], "explain", names)
    if value.size != 1 or value.dtype.kind == "c":
        raise ValueError(
            f"tl.explain needs a scalar that is real, but this Value is {value.dtype} of shape "
            f"{value.shape}; reduce it with .sum() or abs(), or pick one entry"
        )
    wanted = graph.dependents(wrt)
    top, leaf = value.node, wrt.node
    if top not in wanted or not wrt.requires_grad:
        result, source = graph.name_of(top) or "the result", graph.name_of(leaf) or "this Value"
        why = "no path leads from one to the other; look for .data, .detach() or no_grad()"
        if not wrt.requires_grad:
            why = "it has requires_grad=False"
        print(_encodable(f"{source} is not connected to {result}, so it gets no gradient: {why}."))
        return None

    graph.start_from({top: np.ones(value.shape, value.dtype)[()]}, wanted)
    spare = spare_names(graph.names)
    path = {node: graph.names.get(node) or next(spare) for node in reversed(graph.grads)}
    working = Working(graph, graph.names | path, path[top])
    lines = _table(working, limit)
    total, held = graph.grad(leaf), leaf.grad
    lines.append(f"total: {working.total(leaf)}")
    if held is not None and not np.allclose(held, total, atol=0, equal_nan=True):
        lines.append(
            f"({working.name(leaf)}.grad is {describe(held)}: it also holds another backward "
            "pass, or was changed since)"
        )
    print(_encodable("\n".join(lines)))
    return thaw(freeze(total))


def _table(working: Working, limit: int) -> list[str]:
    """A row for each edge on the way back, and a line wherever paths meet."""
    graph, grads = working.graph, working.graph.grads
    edges = [(y, i) for y in grads for i in y.wanted if y.inputs[i] in grads]
    rows: list[tuple[str, ...] | str] = [HEADINGS]
    half, skipped = limit // 2, len(edges) - limit
    for k, (node, i) in enumerate(edges):
        if not half <= k < half + skipped:
            cells = working.step(node), describe(graph.data[node]), *working.edge(node, i)
            rows.append(tuple(map(_encodable, cells)))
            x = input_of(node, i)
            if len(graph.paths[x]) > 1 and graph.paths[x][-1] == (node, i):
                rows.append("  " + working.meeting(x, [[use] for use in graph.paths[x]]))
        elif k == half:
            rows.append(f"… {skipped:,} steps left out; raise limit= to see them …")
    widths = [max(len(row[k]) for row in rows if type(row) is tuple) for k in range(4)]
    return [
        row if isinstance(row, str) else "   ".join(map(str.ljust, row, widths)).rstrip()
        for row in rows
    ]


def _encodable(text: str) -> str:
    """`text`, with plain signs for those that the output lacks, as a pipe on Windows does."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {
        ord(sign): plain for sign, plain in PLAIN.items() if not sign.encode(encoding, "ignore")
    }
    return text.translate(lacking).encode(encoding, "backslashreplace").decode(encoding)
