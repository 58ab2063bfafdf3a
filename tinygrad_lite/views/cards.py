"""What a picture shows: which nodes get a card, what folds into each, and what is left out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.backward import gradients
from ..core.graph import by_order
from ..core.value import Value, grad_of
from .reading import trouble


@dataclass(eq=False)
class Card:
    """A node, with the unnamed steps that only it uses."""

    node: Value
    module: str = ""
    steps: list[Value] = field(default_factory=list)  # oldest first, ending in `node`
    sources: dict[Value, list[Value]] = field(default_factory=dict)  # card -> weights on its edge
    bias: Value | None = None
    alarm: str = ""  # says that a NaN or an inf began here


def fold(
    nodes: Sequence[Value], roots: Sequence[Value], names: dict[Value, str], every_op: bool
) -> dict[Value, Card]:
    """The cards of a graph, oldest first."""
    users: dict[Any, list[Value]] = defaultdict(list)
    for node in nodes:
        for x in node.inputs:
            users[x].append(node)
    modules, alarms = _modules(nodes, names), _alarms(nodes)
    wanted = {*roots, *names, *alarms, *_module_ends(modules)}

    cards: dict[Value, Card] = {}
    home: dict[Value, Card] = {}
    for node in reversed(nodes):
        homes = {home[user] for user in users[node]}
        if node.op is None:
            stands_alone = every_op or node.requires_grad or bool(node.shape)
        else:
            stands_alone = len(homes) > 1 or (every_op and node.op.name != "identity")
        if stands_alone or node in wanted:
            card = cards[node] = Card(node, modules.get(node, ""), alarm=alarms.get(node, ""))
        elif node.op:
            (card,) = homes
        else:
            continue  # a constant, which formulas show as a number
        if node.op:
            home[node] = card
            card.steps.append(node)

    for card in cards.values():
        card.steps.reverse()
        card.sources = {x: [] for step in card.steps for x in step.inputs if x in cards}
    if not every_op:
        used_once = {x for x in names if len(users[x]) == 1 and x not in alarms}
        spare = {x for x in used_once if x.op is None and x.requires_grad and not x.shape}
        spare.difference_update(roots)
        for card in list(cards.values()):
            for parameter in _absorb_parameters(card, spare):
                del cards[parameter]
    return dict(reversed(cards.items()))


def _absorb_parameters(card: Card, spare: set[Value]) -> list[Value]:
    """Draw a neuron as one does on a board: weights on the edges, the bias inside."""
    absorbed = []
    for step in card.steps:
        if step is not card.node and _is(step, "multiply"):
            for w, x in (step.inputs, step.inputs[::-1]):
                if w in spare and x not in spare and x in card.sources and len(card.sources[x]) < 2:
                    card.sources[x].append(w)
                    absorbed.append(w)
    added = [x for step in card.steps if _is(step, "add") for x in step.inputs if x in spare]
    if absorbed and len(added) == 1:
        card.bias = added[0]
        absorbed.append(card.bias)
    for parameter in absorbed:
        del card.sources[parameter]
    return absorbed


def _is(node: Any, name: str) -> bool:
    return bool(node is not None and node.op and node.op.builtin and node.op.name == name)


def _modules(nodes: Sequence[Value], names: dict[Value, str]) -> dict[Value, str]:
    """A parameter "encoder.fc.weight" is in module "encoder.fc", as are the steps that use it."""
    modules, parameters = {}, set()  # a reshaped parameter still counts as one
    for node in nodes:
        if node.op is None:
            if path := re.fullmatch(r"((?:\w+\.)*\w+)\.[^\W\d]\w*", names.get(node, "")):
                modules[node] = path[1]
                parameters.add(node)
        elif used := [x for x in node.inputs if x in parameters]:
            modules[node] = modules[used[0]]
            if len(node.inputs) == 1:
                parameters.add(node)
            for x in node.inputs:  # such as the product between a norm layer's scale and shift
                if _is(x, "multiply") and modules[node] in map(modules.get, x.inputs):
                    modules.setdefault(x, modules[node])
    return modules


def _module_ends(modules: dict[Value, str]) -> set[Value]:
    """A module's last step gets a card, and so does what goes into its first."""
    inner = {x for node in modules for x in node.inputs if modules.get(x) == modules[node]}
    entering = {x for node in modules for x in node.inputs if x is not None and x not in modules}
    return (modules.keys() - inner) | {x for x in entering if x.op and not _is(x, "astype")}


def _alarms(nodes: Sequence[Value]) -> dict[Value, str]:
    """The nodes that made a NaN or an inf, forward or backward, out of finite numbers."""
    alarms = {}
    for node in nodes:
        inputs = [x for x in node.inputs if x is not None]
        if kind := trouble(node.saved[0] if node.op else None):
            if not any(x.op and trouble(x.saved[0]) for x in inputs):
                used = zip(node.inputs, node.saved[1:], strict=True)
                given = {x: trouble(data) for x, data in used if x is not None and trouble(data)}
                alarms.update({x: f"{k} begins here" for x, k in (given or {node: kind}).items()})
        elif any(trouble(grad_of(x)) for x in inputs) and not trouble(grad_of(node)):
            shares = flows(node, [node], inputs).values()
            if kind := max(map(trouble, shares), default=""):
                alarms[node] = f"{kind} gradient begins here"
    return alarms


def flows(node: Value, steps: Sequence[Value], sources: Sequence[Value]) -> dict[Value, Any]:
    """The part of each source's gradient that comes from `node`, by way of `steps`."""
    if grad_of(node) is None or not steps:
        return {}
    ends = [x for x in sources if x.requires_grad]
    steps = sorted({x for x in steps if x.requires_grad or x is node}, key=by_order, reverse=True)
    grads = gradients(steps, ends, {node: grad_of(node)}, {*ends, *steps})
    return {x: grads[x] for x in ends if x in grads}


def choose(cards: dict[Value, Card], roots: Sequence[Value], limit: int) -> set[Value]:
    """The cards to show: all of them if that is readable, else both ends and any alarm."""
    depth: dict[Value, int] = {}
    for node, card in cards.items():
        depth[node] = 1 + max((depth[x] for x in card.sources), default=0)
    edges = sum(len(card.sources) for card in cards.values())
    if len(cards) <= limit and edges <= 2 * limit and max(depth.values()) <= max(limit / 3, 8):
        return set(cards)

    across, back = max(limit // 20, 1), limit // 15
    layer = list(roots[:across])
    shown = set(layer)
    for _ in range(back):
        behind = dict.fromkeys(x for node in layer for x in cards[node].sources if x not in shown)
        layer = list(behind)[:across]
        shown.update(layer)
    leaves = [node for node in cards if node.op is None and node not in shown]
    alarms = [node for node, card in cards.items() if card.alarm]
    return shown.union(leaves[:across], alarms[:1], alarms[-1:])
