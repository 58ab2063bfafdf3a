"""Nested lists, tuples and dicts, as a flat list of leaves and a structure to put them back in."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

LEAF = "*"
_NODES = dict, list, tuple, type(None)
Leaf = Any  # whatever is not a tuple, a list, a dict or None
Tree = Any  # numbers, arrays and Values, in nested tuples, lists and dicts
Structure = Any  # LEAF, None, or (type, a dict's keys, the children's structures)


def flatten(tree: Tree) -> tuple[list[Leaf], Structure]:
    if not isinstance(tree, _NODES):
        return [tree], LEAF
    leaves: list[Leaf] = []
    return leaves, _collect(tree, leaves)


def _collect(tree: Tree, leaves: list[Leaf]) -> Structure:
    if tree is None:
        return None
    keys, children = tuple(tree) if isinstance(tree, dict) else None, []
    for x in tree if keys is None else tree.values():
        if isinstance(x, _NODES):
            children.append(_collect(x, leaves))
        else:
            children.append(LEAF)
            leaves.append(x)
    return type(tree), keys, tuple(children)


def unflatten(structure: Structure, leaves: Iterable[Leaf]) -> Tree:
    leaves = iter(leaves)
    if type(structure) is not tuple:
        return None if structure is None else next(leaves)
    kind, keys, children = structure
    items = [next(leaves) if child is LEAF else unflatten(child, leaves) for child in children]
    return tuple(items) if kind is tuple else container(kind, keys, items)


def container(kind: type, keys: tuple[object, ...] | None, items: list[Tree]) -> Tree:
    if keys is not None:
        result = kind()
        result.update(zip(keys, items, strict=True))
        return result
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def leaves_like(
    structure: Structure, tree: Tree, what: str, spread: bool = False, blanks: bool = False
) -> list[Leaf]:
    """The part of `tree` for each leaf of `structure`. With `spread`, one part may serve many;
    with `blanks`, None may."""
    if type(structure) is not tuple:
        return [] if structure is None else [tree]
    _, keys, children = structure
    if (spread and not isinstance(tree, dict | list | tuple)) or (blanks and tree is None):
        parts = [tree] * len(children)
    elif keys is not None and isinstance(tree, dict) and set(tree) == set(keys):
        parts = [tree[key] for key in keys]
    elif keys is None and isinstance(tree, list | tuple) and len(tree) == len(children):
        parts = list(tree)
    else:
        wanted = f"a sequence of {len(children)}" if keys is None else f"a dict with keys {keys}"
        raise ValueError(f"{what} must be nested as what it goes with: {wanted}, not {tree!r:.80}")
    pairs = zip(children, parts, strict=True)
    return [
        leaf for child, part in pairs for leaf in leaves_like(child, part, what, spread, blanks)
    ]
