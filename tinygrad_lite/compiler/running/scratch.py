"""Give the scratch buffers their places in one block of memory. Each is reused once it is dead."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..lowering.statements import Buffer, Run, Step, flattened

LINE = 64  # bytes in a cache line
SMALL = 1024  # bytes; smaller buffers only take the place of one of their own size


class _Heap:
    """Hands out ranges of bytes: the smallest gap that fits, or else more at the end."""

    def __init__(self) -> None:
        self.end = 0
        self.gaps: list[tuple[int, int]] = []  # sizes and starts, in order
        self.ends: dict[int, int] = {}  # of the gaps, by their starts
        self.starts: dict[int, int] = {}  # and the other way round

    def take(self, size: int) -> int:
        k = bisect.bisect_left(self.gaps, (size, 0))
        start = self.gaps[k][1] if k < len(self.gaps) else self.starts.get(self.end, self.end)
        if (end := self._close(start)) > start + size:
            self.give_back(start + size, end - start - size)
        self.end = max(self.end, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
        end = self._close(start + size)
        self._close(start := self.starts.get(start, start))
        self.ends[start], self.starts[end] = end, start
        bisect.insort(self.gaps, (end - start, start))

    def _close(self, start: int) -> int:
        """Remove the gap that starts here, if there is one, and say where it ended."""
        end = self.ends.pop(start, start)
        if end > start:
            del self.starts[end], self.gaps[bisect.bisect_left(self.gaps, (end - start, start))]
        return end


def _room(buffer: Buffer) -> int:
    if buffer.nbytes < LINE:
        return 8 if buffer.nbytes <= 8 else LINE
    # One more line apart, or equal powers of two would all share cache sets.
    return -(-buffer.nbytes // LINE) * LINE + LINE * (buffer.nbytes >= SMALL)


def place_scratch(steps: Sequence[Step | Run]) -> int:
    """Returns the size of the block."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for k, step in enumerate(flattened(steps)):
        for buffer in step.buffers if isinstance(step, Run) else [v.buffer for v in step.views()]:
            first.setdefault(buffer, k)
            last[buffer] = k
    buffers = [buffer for buffer in first if buffer.is_scratch]
    dying = sorted(buffers, key=last.__getitem__, reverse=True)
    heap, below = _Heap(), 0  # small buffers lie below the heap, where they break up no gaps
    spare: dict[int, list[int]] = defaultdict(list)
    for buffer in buffers:
        while last[dying[-1]] < first[buffer]:
            dead = dying.pop()
            if dead.offset < 0:
                spare[_room(dead)].append(dead.offset)
            else:
                heap.give_back(dead.offset, _room(dead))
        if (size := _room(buffer)) >= SMALL:
            buffer.offset = heap.take(size)
            continue
        if not spare[size]:
            below += max(size, LINE)
            spare[size] += range(-below, max(size, LINE) - below, size)
        buffer.offset = spare[size].pop()
    margin = -(-max([0, *(buffer.margin for buffer in buffers)]) // LINE) * LINE
    block = np.zeros(below + heap.end + 2 * margin + LINE, np.uint8)
    block = block[-block.ctypes.data % LINE :]
    for buffer in buffers:
        buffer.array, buffer.offset = block, margin + below + buffer.offset
    return below + heap.end
