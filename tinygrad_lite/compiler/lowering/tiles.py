"""Sums of products, as kernels that keep a tile of the result in registers.

Each row of a tile is a store of its own, and the stores share their loads. Axes have names, as in
`einsum`, so that matrix products and convolutions differ only in their strides and loops.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from ...arrays.threads import cores
from ..machine import register_bytes
from .statements import Expr, Kernel, Shape, Store, View, dense, load

L1_BYTES = 32_768  # the first cache
REUSED = 4  # an operand that is read this often repays a copy

Sizes = dict[str, int]  # a number for each axis
Part = tuple[int, int, int]  # where it starts, how many tiles, and their length


class Indexed(NamedTuple):
    """An array whose axes have names."""

    start: View
    steps: Sizes  # in bytes
    sizes: Sizes
    slides: dict[str, tuple[str, int]] = {}  # for a loop that moves along an axis: which, how far

    @staticmethod
    def of(view: View, axes: Sequence[str], shape: Shape) -> Indexed:
        steps, sizes = (dict(zip(axes, x, strict=True)) for x in (view.full(len(axes)), shape))
        return Indexed(view.moved(()), steps, sizes)

    def step(self, loop: str) -> int:
        axis, times = (loop, 1) if loop in self.steps else self.slides.get(loop, (loop, 1))
        return self.steps.get(axis, 0) * times

    def load(self, loops: Sequence[str], **at: int) -> Expr:
        offset = sum(self.step(axis) * i for axis, i in at.items())
        return load(self.start.moved([self.step(loop) for loop in loops], offset))

    def cut(self, axis: str, part: Part, within: str) -> Indexed:
        """Now `axis` counts the tiles of this part, and `within` counts the entries of a tile."""
        (first, count, length), step = part, self.step(axis)
        return self._replace(
            start=self.start.moved((), first * step),
            steps=self.steps | {axis: step * length, within: step},
            sizes=self.sizes | {axis: count, within: length},
        )

    def packed(self, loops: Sequence[str], kernels: list[Kernel]) -> Indexed:
        """A copy that these loops read from front to back. Windows overlap in it as before."""
        moved = (self.slides.get(loop, (loop,))[0] for loop in loops)
        axes = [axis for axis in dict.fromkeys(moved) if self.step(axis)]
        shape = tuple(self.sizes[axis] for axis in axes)
        copy = Indexed.of(dense(shape, self.start.dtype), axes, shape)
        kernels.append(Kernel(shape, [Store(copy.load(axes), self.load(axes))], pinned=True))
        return copy._replace(slides=self.slides)


def parts(n: int, length: int) -> Iterator[Part]:
    """Whole tiles, then what is left."""
    if n >= length:
        yield 0, n // length, length
    if n % length:
        yield n - n % length, 1, n % length


def even_parts(n: int) -> list[Part]:
    """Tiles of nearly equal heights, since a low one wastes registers."""
    most = 8 if register_bytes() == 64 else 6  # such a processor also has twice the registers
    heights = range(most, most - 3, -1)
    count = next((n // height for height in heights if n % height == 0), math.ceil(n / most))
    low, higher = divmod(n, count)
    both = (0, higher, low + 1), (higher * (low + 1), count - higher, low)
    return [part for part in both if part[1]]


def tiles(
    result: Indexed,
    a: Indexed,
    b: Indexed,
    sizes: Sizes,
    outer: list[str],
    row: str,
    column: str,
    shared: Container[str] = (),
) -> list[Kernel]:
    """Kernels that loop over the `outer` axes, and sum `a * b` over the others.

    A tile has a few entries of `row`, on which `b` does not depend, and vectors along `column`.
    Different turns of the `shared` loops may reach the same entries, and add to what is there.
    """
    kernels: list[Kernel] = []
    dtype = result.start.dtype
    inner = [axis for axis in sizes if axis not in outer]
    depth = math.prod(sizes[axis] for axis in inner)
    along = next((axis for axis in reversed(inner) if sizes[axis] > 1), inner[-1])

    def scattered(x: Indexed, width: int) -> bool:
        """Whether a sum reads a strip of `x` whose pieces lie too far apart for the cache."""
        step = abs(x.step(along))
        return step > width * x.start.dtype.itemsize and depth * step > L1_BYTES

    width, rows = 2 * register_bytes() // dtype.itemsize, []
    for part in even_parts(sizes[row]):
        x = a.cut(row, part, "row")
        reused = a.slides or sizes[column] >= 2 * REUSED * width  # by windows, or by panels
        if scattered(x, part[2]) and reused and row not in a.slides:
            x = x.packed([*outer, *inner, "row"], kernels)
        rows.append((part, x))
    reads = math.prod(sizes[axis] for axis in outer if not b.step(axis)) // 6
    for columns in parts(sizes[column], width):
        y, lanes = b.cut(column, columns, "lane"), columns[2]
        reused = reads >= REUSED or b.start.buffer.is_fixed
        if y.step("lane") != y.start.dtype.itemsize or (scattered(y, lanes) and reused):
            y = y.packed([*outer, *inner, "lane"], kernels)
        for part, x in rows:
            x, z = x.cut(column, columns, "lane"), result.cut(column, columns, "lane")
            z, size = z.cut(row, part, "row"), sizes | {row: part[1], column: columns[1]}
            # Threads share out the first loop, so its turns must keep apart.
            apart = [axis for axis in outer if size[axis] > 1 and axis not in shared]
            first = ([axis for axis in apart if _shares_evenly(size[axis])] or apart)[:1]
            nest = {axis: size[axis] for axis in [*first, *outer]} | _merged(inner, size, x, y)
            loops = [*nest, "lane"]
            stores = [
                Store(
                    z.load(loops, row=i),
                    x.load(loops, row=i).cast(dtype) * y.load(loops).cast(dtype),
                    "add",
                    reduces=not shared,
                )
                for i in range(part[2])
            ]
            shape = (*nest.values(), lanes)
            kernels.append(Kernel(shape, stores, len(nest), lanes, True, serial=not first))
    return kernels


def _shares_evenly(turns: int) -> bool:
    return turns % cores() == 0 or turns >= 4 * cores()


def _merged(axes: list[str], sizes: Sizes, *operands: Indexed) -> Sizes:
    """Loops over these axes, where those that run on from each other are one."""
    loops: Sizes = {}
    for axis in axes:
        n, last = sizes[axis], next(reversed(loops), None)
        if last and n > 1 and all(x.step(last) == x.step(axis) * n for x in operands):
            n *= loops.pop(last)
        if n > 1:
            loops[axis] = n
    return loops
